"""Writes the sample files of the current format version: `python -m tests.files.make`.

Run it once per version, on the oldest supported Keras. The files of a released version never change.
"""

from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
import tensorflow_probability as tfp

import tfp_banana as banana
from tests.helpers import LOGITS, classes, compiled, fitted, line, mlp, pretrain, quick
from tfp_banana.knowledge import Bounds, Equation, Ignore, Monotone, Parity, Rule
from tfp_banana.support import files

ROWS = pd.DataFrame({"dose": np.linspace(0, 50, 60), "site": ["a", "b", "c"] * 20, "sex": ["f", "m"] * 30})
KNOWLEDGE = [
    Monotone("dose"),
    Ignore("site", tolerance=0.05),
    Bounds(0, 400, "dose > 5"),
    Parity("sex", tolerance=5),
    Rule("dose < 2", then=100, tolerance=30),
]


def fit(model):
    model.fit(ROWS, 100 + 3 * ROWS.dose + 9 * np.sin(ROWS.dose), callbacks=[pretrain(KNOWLEDGE), quick()], verbose=0)


def write_model(folder):
    tabular = banana.preprocessing.Tabular().adapt(ROWS[["dose", "site"]])
    model = compiled(mlp(tabular.width, 1), "mse", ["mae"], preprocess=tabular)
    fit(model)
    model.save(folder / "model.keras")
    model.prior.save(folder / "prior.keras")
    expected = {"draws": model.predict_draws(ROWS), "upper": model.predict_interval(ROWS)[1]}
    np.savez(folder / "expected.npz", prior=model.predict_draws(ROWS, "prior", draws=5), **expected)


def write_mixture(folder):
    prior = banana.priors.Mixture([banana.priors.FanIn(), banana.priors.Isotropic(0.3)])
    model = fitted(mlp(), *classes(), swag(), prior=prior)
    model.save(folder / "swag.keras")
    model.prior.save(folder / "mixture.keras")
    np.savez(folder / "mixture.npz", draws=model.predict_draws(classes(5)[0]), density=model.prior(np.ones(67)))


@keras.saving.register_keras_serializable("samples")
class Heavy(banana.likelihoods.Likelihood):
    """A user's likelihood, which files hold from version 3 on."""

    uses_target = True

    def __init__(self, df):
        self.df = df

    def unknowns(self, shape):
        return [banana.likelihoods.Unknown("scale", (), tf.exp)]

    def distribution(self, output, given):
        return tfp.distributions.StudentT(self.df, output, given["scale"])


def write_own(folder):
    model = fitted(mlp(outputs=1), *line(), loss=Heavy(4.0))
    model.save(folder / "own.keras")
    np.savez(folder / "own.npz", upper=model.predict_interval(line(5)[0])[1], **model.posterior_draws())


def write_calibrated(folder):
    model = fitted(mlp(), *classes(), quick(calibrate=True))
    conformal, x = banana.calibration.Conformal(model, *classes(seed=1), per_class=True), classes(seed=2)[0]
    conformal.save(folder / "conformal.keras")
    np.savez(folder / "conformal.npz", probability=model.predict_proba(x), sets=conformal.predict_set(x))


def write_layers(folder):
    """A learned prior with a rank, an ordinary layer, a wrapped one, and a likelihood as the loss."""
    inner = [
        banana.layers.Dense(4, "tanh", rank=4),
        keras.layers.Dense(3),
        banana.layers.Bayesian(keras.layers.Dense(1)),
    ]
    net, x = keras.Sequential([keras.Input((4,)), *inner]), classes()[0]
    net.compile("adam", banana.likelihoods.Gaussian(0.5))
    net.fit(x, x[:, 0], epochs=100, callbacks=[pretrain(rank=None), quick()], verbose=0)
    net.save(folder / "layers.keras")
    expected = {"draws": banana.BayesianModel.from_fitted(net).predict_draws(x[:5]), "one": net(x[:5])}
    np.savez(folder / "layers.npz", density=banana.layers.get_prior(net)(np.zeros(24)), **expected)


def write_equation(folder):
    t = np.linspace(0, 2, 20)[:, None]
    law = Equation(
        lambda f, t, rate: f.derivative(t, 0) + rate * f.mean(t), {"rate": tfp.distributions.Gamma(2.0, 1.0)}
    )
    callbacks = banana.callbacks.Enforce(law), banana.callbacks.GaussNewton(chains=2, draws=3)
    model = fitted(mlp(1, 1, 4, "tanh"), t, np.exp(-t) + 0.02 * np.sin(99 * t), *callbacks, loss="mse")
    model.save(folder / "equation.keras")
    np.savez(folder / "equation.npz", t=t, draws=model.predict_draws(t), rate=model.posterior_draws()["rate"])


SITES = pd.DataFrame({"dose": [5.0, np.nan, 500.0], "site": ["new", "a", "c"]})


def write_classifier(folder):
    """Text labels, a column that is left out, a category with no labelled row, and rows with unknown values."""
    rows = ROWS[["dose", "site"]].assign(empty=np.nan)
    few = rows[rows.site != "c"]
    classifier = banana.estimators.BayesianClassifier(pos_label="high", callbacks=[quick()], random_state=0)
    model = classifier.fit(few, np.where(few.dose > 20, "high", "low"), x_unlabeled=rows).model_
    model.save(folder / "classifier.keras")
    loss = model.evaluate(SITES, ["low", "low", "high"], verbose=0)
    np.savez(folder / "classifier.npz", draws=model.predict_draws(SITES), loss=loss)


def write_scaled(folder):
    model = fitted(mlp(), 500 + 100 * classes()[0], classes()[1])
    model.save(folder / "scaled.keras")
    np.savez(folder / "scaled.npz", draws=model.predict_draws(500 + 100 * classes(5)[0]))


def write_gaussian(folder):
    """Its draws are not in the file, and come from a key."""
    net, (x, y) = keras.Sequential([mlp(4, 44, 44), keras.layers.Dense(3)]), classes()
    net.compile("adam", LOGITS)
    net.fit(x, y, epochs=5, verbose=0)
    model = fitted(net, x, y, banana.callbacks.Laplace("all", draws=4))
    model.save(folder / "gaussian.keras")
    np.savez(folder / "gaussian.npz", draws=model.predict_draws(x[:5]))


def write_ensemble(folder):
    """Each member has its own batch statistics and Gaussian, and their average has a temperature."""
    inner = [keras.layers.Dense(8), keras.layers.BatchNormalization(), keras.layers.ReLU(), keras.layers.Dense(3)]
    (x, y), new = classes(300), classes(5, seed=1)[0]
    model = fitted(keras.Sequential([keras.Input((4,)), *inner]), x, y, banana.callbacks.DeepEnsemble(2, draws=6))
    model.save(folder / "ensemble.keras")
    np.savez(folder / "ensemble.npz", draws=model.predict_draws(new), probability=model.predict_proba(new))


CLINICS = pd.DataFrame({"dose": [5.0, 20.0, 500.0], "site": ["new", "a", "c"], "sex": ["f", "m", "f"]})


def write_groups(folder):
    """Slopes by group, a treatment, a hurdle and a footprint. The effects of a new group come from its name."""
    hurdle = banana.likelihoods.Hurdle(banana.likelihoods.Gamma())
    options = {"groups": {"site": ["dose"]}, "treatment": "sex", "hidden": 4, "callbacks": [quick()]}
    estimator = banana.estimators.BayesianRegressor(likelihood=hurdle, random_state=0, **options)
    model = estimator.fit(ROWS, ROWS.dose * (ROWS.index % 4 > 0)).model_
    model.save(folder / "groups.keras")
    expected = {"effects": model.group_effects().effect, "novelty": banana.measures.novelty(model, CLINICS)}
    np.savez(folder / "groups.npz", draws=model.predict_draws(CLINICS), **expected)


def swag():
    return banana.callbacks.SWAG(2, rank=3, warm_up=200, steps=100, draws=3)


if __name__ == "__main__":
    folder = Path(__file__).parent / f"v{files.FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    writers = {"model": write_model, "mixture": write_mixture, "own": write_own, "conformal": write_calibrated}
    writers.update(layers=write_layers, equation=write_equation, classifier=write_classifier, scaled=write_scaled)
    writers.update(gaussian=write_gaussian, ensemble=write_ensemble, groups=write_groups)
    for name, write in writers.items():
        if not (folder / f"{name}.keras").exists():
            write(folder)
