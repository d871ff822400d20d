"""Seeded runs of each method, and what a released version made of them: `python -m tests.model.pinned`.

Run that only after a change that is meant to give other draws. The runs are short and smooth, so that the rounding of
another processor or TensorFlow version stays far below any real change.
"""

import warnings
from pathlib import Path

import keras
import numpy as np

import tfp_banana as banana
from tests.helpers import LAST, LOGITS, classes, compiled, line, mlp, pretrain
from tfp_banana.callbacks import MAP, SGHMC, SGLD, SWAG, Enforce, SummaryLikelihood, Variational
from tfp_banana.knowledge import Bounds, Ignore, Invariant, Monotone, Parity, Rule

FOLDER = Path(__file__).with_name("released")
X, Y = classes(60)
AMOUNTS = line(60)[1]
SHORT = {"chains": 2, "burn_in": 40, "draws": 3, "thin": 4}


def smooth(outputs=3, last=None):
    return mlp(outputs=outputs, hidden=4, activation="tanh", last=last)


def two_heads():
    inputs = keras.Input((4,))
    hidden = keras.layers.Dense(4, "tanh")(inputs)
    return keras.Model(inputs, [keras.layers.Dense(size, name=name)(hidden) for name, size in (("a", 3), ("b", 1))])


def run(model, y, *callbacks, **arguments):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # No run is long enough to meet a tolerance.
        model.fit(X, y, callbacks=list(callbacks), verbose=0, **arguments)
    return model


def draws(model, source="posterior"):
    found = model.predict_draws(X[:4], source, draws=3 if source == "prior" else None)
    return np.concatenate([part / part.std() for part in found], -1) if isinstance(found, list) else found


def terms():
    return [
        Enforce([Ignore(LAST, relative=False), Bounds(high=0.9, output=0), Monotone(1, output=1)]),
        Enforce([Rule(X[:, 0] > 1, then=0), Rule(None, rate=0.3, output=1), Parity(X[:, 3] > 0)], rows=40),
        SummaryLikelihood(banana.summary.from_class_fractions([0.2, 0.3, 0.5]), alpha=50, representative=True),
    ]


def with_terms(model=None):
    return run(model or compiled(smooth()), Y, SGHMC(1e-4, **SHORT), *terms())


def with_optimizer():
    model = banana.BayesianModel(smooth(1), seed=0)
    model.compile(keras.optimizers.SGD(0.01), banana.likelihoods.FromLoss(keras.losses.Huber()))
    return run(model, X[:, 0], MAP(steps=30))


def variational(model=None):
    model = model or compiled(two_heads(), [LOGITS, "mse"], target="log")
    return run(model, [Y, AMOUNTS], Variational(2, steps=30, draws=4))


def transferred():
    transfer = banana.PriorTransfer(banana.priors.Isotropic(0.5), smooth(), source_net=smooth(), rank=2, seed=0)
    transfer.fit(X, epochs=1, steps_per_epoch=10, verbose=0)
    return draws(compiled(smooth(), prior=transfer.prior), "prior")


def learned(knowledge, **settings):
    return draws(run(compiled(smooth()), None, pretrain(knowledge, steps=20, **settings)), "prior")


def mixture():
    return banana.priors.Mixture([banana.priors.FanIn(), banana.priors.Isotropic(0.3)], weighted=False)


RUNS = {
    # With learned scales, or for longer, a tuned SGHMC magnifies rounding.
    "SGHMC": lambda: draws(run(compiled(smooth(), prior=banana.priors.FanIn()), Y, SGHMC(**{**SHORT, "burn_in": 30}))),
    "SGLD on batches": lambda: draws(run(compiled(smooth(1), "mse"), AMOUNTS, SGLD(**SHORT), batch_size=16)),
    "cycles on raw weights": lambda: draws(
        run(
            compiled(smooth(last="softmax"), "sparse_categorical_crossentropy", prior=mixture()),
            Y,
            SGLD(1e-3, cycle_length=6, temperature=0.5, beta=0.7, precondition=None, **SHORT),
        )
    ),
    "terms": lambda: draws(with_terms()),
    "Variational": lambda: draws(variational()),
    "MAP": lambda: draws(with_optimizer()),
    "SWAG": lambda: draws(
        run(
            compiled(smooth(1), banana.likelihoods.Gaussian(50)),
            AMOUNTS,
            SWAG(2, rank=2, warm_up=20, steps=12, thin=3, draws=2),
        )
    ),
    "pretraining": lambda: learned([Ignore(LAST), Invariant(lambda x: -x), lambda f, x: f.mean(x)[:, 0] ** 2]),
    "the paper's pretraining": lambda: learned(Ignore(LAST, relative=False), beta=1, sigma=0.1),
    "a learned mixture": lambda: learned(Ignore(LAST), components=2),
    "transfer": transferred,
}

CONTINUED = {"terms": with_terms, "variational": variational}
"""Each has a file of version 2, and the draws of a second `fit` of it."""

if __name__ == "__main__":
    found = {name: make() for name, make in RUNS.items()}
    for name, fit in CONTINUED.items():
        if not (path := FOLDER / f"{name}.keras").exists():
            fit().save(path)
        found[path.name] = draws(fit(banana.load_model(path)))
    np.savez(FOLDER / "draws.npz", **found)
