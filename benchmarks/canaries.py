"""Seeded fits of a few seconds, on made-up data. A stored result is stale when a canary of its experiment has moved.

`python -m benchmarks.canaries [SEEDS]` prints the mean of each over some seeds, and its standard deviation. A seed
changes only the fit, so that is its Monte Carlo error, and each tolerance is about five times as large.
"""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow_probability as tfp

import tfp_banana as banana
from benchmarks.tasks.networks import BINARY, LOGITS, mlp
from tfp_banana import callbacks, knowledge

_RNG = np.random.default_rng(0)
X, NOISE = _RNG.standard_normal((3000, 4)).astype("float32"), _RNG.standard_normal((3000, 3))
CURVED = np.abs(X[:, 0]) + X[:, 1] + 0.3 * NOISE[:, 0]
CLASSES, SICK = (2 * X[:, :3] + NOISE).argmax(1), X[:, 0] + X[:, 3] + NOISE[:, 0] > 1
LEAKY = np.c_[X[:, :3], np.where(np.arange(3000) < 1000, CLASSES - 1, X[:, 3])].astype("float32")
SIGNAL = np.c_[X, _RNG.standard_normal((3000, 60))].astype("float32")  # Too many inputs for a table.
IGNORE = knowledge.Ignore(np.arange(4) == 3)


def _fitted(net: keras.Model, loss: Any, x: Any, y: Any, seed: int, *requests: Any, prior: Any = None) -> Any:
    model = banana.BayesianModel(net, prior, seed)
    model.compile(loss=loss)
    model.fit(x, y, callbacks=list(requests), verbose=0)
    return model


def _loss(outputs: int, loss: Any, x: Any, y: Any, rows: int, seed: int, *requests: Any, **options: Any) -> float:
    """On the last thousand rows, after a fit to the first `rows`."""
    net = options.pop("net", None) or mlp(4, 8, outputs)
    model = _fitted(net, loss, x[:rows], y[:rows], seed, *requests, **options)
    return float(model.evaluate(x[2000:], y[2000:], verbose=0))


def _estimator(seed: int, guarantee: bool) -> float:
    frame, rising = pd.DataFrame(X, columns=list("abcd")), knowledge.Monotone(["a", "d"])
    estimator = banana.estimators.BayesianClassifier(rising, hidden=8, guarantee=guarantee, random_state=seed)
    return float(estimator.fit(frame[:60], SICK[:60]).model_.evaluate(frame[2000:], SICK[2000:], verbose=0))


def _groups(seed: int) -> float:
    frame = pd.DataFrame(X, columns=list("abcd")).assign(group=np.arange(3000) % 20)
    y = CURVED + NOISE[frame.group, 1]
    estimator = banana.estimators.BayesianRegressor(hidden=8, groups="group", treatment="b", random_state=seed)
    return float(estimator.fit(frame[:150], y[:150]).model_.evaluate(frame[2000:], y[2000:], verbose=0))


def _batches(seed: int) -> float:
    (model := banana.BayesianModel(mlp(4, 8, 3), seed=seed)).compile(loss=LOGITS)
    model.fit(X[:1000], CLASSES[:1000], batch_size=64, verbose=0)
    return float(model.evaluate(X[2000:], CLASSES[2000:], verbose=0))


def _repair(seed: int) -> float:
    net = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    net.set_weights([np.vstack([np.eye(3), [-2, 0, 2]]), np.zeros(3)])
    learning, centred = callbacks.PretrainPrior(IGNORE, LEAKY[:1000]), banana.priors.FanIn(0.1, "weights")
    return _loss(3, LOGITS, LEAKY, CLASSES, 60, seed, learning, net=net, prior=centred)


def _transfer(seed: int) -> float:
    """The share of its spread that the weights of the last input have kept."""
    source = banana.priors.LowRank(np.zeros(67), np.where(np.arange(67) // 8 == 3, 0.01, 0.6))
    transfer = banana.PriorTransfer(source, mlp(4, 12, 3), source_net=mlp(4, 8, 3), rank=2, seed=seed)
    transfer.fit(X[:128], epochs=1, steps_per_epoch=150, verbose=0)
    spread = np.reshape(transfer.prior.distribution.stddev()[:48], (4, 12)).mean(1)
    return float(spread[3] / spread[:3].mean())


def _layers(seed: int) -> float:
    keras.utils.set_random_seed(seed)
    net = keras.Sequential([keras.Input((4,)), banana.layers.Dense(8, "relu"), banana.layers.Dense(3)])
    net.compile("adam", LOGITS, steps_per_execution=100)
    net.fit(X[:2000], CLASSES[:2000], batch_size=20, epochs=50, callbacks=[callbacks.SGHMC()], verbose=0)
    return float(banana.BayesianModel.from_fitted(net).evaluate(X[2000:], CLASSES[2000:], verbose=0))


def _equation(seed: int) -> float:
    t, prior = np.linspace(0, 2, 20)[:, None], {"rate": tfp.distributions.Gamma(2.0, 1.0)}
    law = knowledge.Equation(lambda f, t, rate: f.derivative(t, 0) + rate * f.mean(t), prior)
    net = keras.Sequential([keras.Input((1,)), keras.layers.Dense(6, "tanh"), keras.layers.Dense(1)])
    model = _fitted(net, "mse", t, np.exp(-t) + 0.02 * NOISE[:20, :1], seed, callbacks.Enforce(law))
    return float(model.posterior_draws()["rate"].mean())


def _ensemble(seed: int) -> float:
    stack = [keras.layers.Dense(16), keras.layers.BatchNormalization(), keras.layers.ReLU(), keras.layers.Dropout(0.2)]
    net = keras.Sequential([keras.Input((4,)), *stack, keras.layers.Dense(3)])
    return _loss(3, LOGITS, X, CLASSES, 2000, seed, callbacks.DeepEnsemble(), net=net)


def _parity(seed: int) -> float:
    return _loss(1, BINARY, X, SICK, 200, seed, callbacks.Enforce(knowledge.Parity(X[:200, 3] > 0)))


def _shortcut(seed: int) -> float:
    return _loss(3, LOGITS, LEAKY, CLASSES, 60, seed, callbacks.PretrainPrior(IGNORE, X[:1000]))


def _summary(seed: int) -> float:
    rate = callbacks.SummaryLikelihood(banana.summary.from_prevalence(0.4), X[:500])
    return _loss(1, BINARY, X, SICK, 100, seed, rate, callbacks.Variational())


def _mixture(seed: int) -> float:
    prior = banana.priors.Mixture([banana.priors.FanIn(), banana.priors.Isotropic(0.1)])
    return _loss(3, LOGITS, X, CLASSES, 100, seed, callbacks.SWAG(2), prior=prior)


CANARIES: dict[str, tuple[Callable[[int], float], float]] = {
    "regression": (lambda seed: _loss(1, "mse", X, CURVED, 150, seed), 0.016),
    "batches": (_batches, 0.01),
    "signal": (lambda seed: _loss(3, LOGITS, SIGNAL, CLASSES, 200, seed, net=mlp(64, 8, 3)), 0.01),
    "counts": (lambda seed: _loss(1, "poisson", X, np.round(np.exp(CURVED / 2)), 150, seed), 0.012),
    "estimator": (lambda seed: _estimator(seed, False), 0.01),
    "guarantee": (lambda seed: _estimator(seed, True), 0.012),
    "shortcut": (_shortcut, 0.018),
    "parity": (_parity, 0.02),
    "groups": (_groups, 0.02),
    "repair": (_repair, 0.005),
    "transfer": (_transfer, 0.002),
    "layers": (_layers, 0.01),
    "equation": (_equation, 0.009),
    "summary": (_summary, 0.016),
    "ensemble": (_ensemble, 0.02),
    "mixture": (_mixture, 0.03),
}
"""Each has its function of a seed, and its tolerance. Most give a loss on new rows."""

_EXPERIMENTS = {
    "regression": "ablation cut_short microcanonical nuts outcomes pendulum uci",
    "batches": "ablation decoy_mnist devices efficiency microcanonical scale serving speed uci",
    "signal": "decoy_mnist directions efficiency evidence layers mixtures repair transfer_downstream",
    "counts": "ablation outcomes",
    "estimator": "auto_mpg intensive_care pendulum shapes small_tables waiting",
    "guarantee": "guarantee small_tables",
    "shortcut": "backgrounds decoy_mnist directions efficiency evidence layers mixtures saved_priors",
    "parity": "evidence fairness odds",
    "groups": "effects groups suggestions",
    "repair": "repair shortcuts",
    "transfer": "devices transfer_downstream transfer_tables",
    "layers": "layers",
    "equation": "equations",
    "summary": "prevalence score_histograms summary_elbo",
    "ensemble": "artefacts real_networks shortcuts text",
    "mixture": "evidence mixtures",
}


def of(experiment: str) -> list[str]:
    return [name for name, experiments in _EXPERIMENTS.items() if experiment in experiments.split()]


@functools.cache
def value(name: str, seed: int = 0) -> float:
    with warnings.catch_warnings(action="ignore"):
        return round(CANARIES[name][0](seed), 5)


def has_moved(name: str, stored: float) -> bool:
    return not abs(value(name) - stored) <= CANARIES[name][1]


if __name__ == "__main__":
    for name in CANARIES:
        values = [value(name, seed) for seed in range(int(sys.argv[1]) if sys.argv[1:] else 5)]
        print(f"{name}: {np.mean(values):.4f} ± {np.std(values, ddof=1):.4f}", flush=True)
