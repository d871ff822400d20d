"""An unknown constant of a differential equation from 20 noisy points, against its exact posterior."""

from typing import Any

import keras
import numpy as np

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks.equations import PROBLEMS
from tfp_banana.callbacks import Enforce


def measure(case: str, seed: int) -> dict[str, Any]:
    name, number = case.split(", ")
    problem, rng = PROBLEMS[name], np.random.default_rng([seed, int(number), 1])
    (x, y), region, beyond = problem.labels(rng), problem.rows(2000, rng), problem.rows(500, rng, (problem.labelled, 1))
    scaling, errors = keras.layers.Normalization(), []
    scaling.adapt(region)
    for callbacks in ([], [Enforce(problem.equation, region)]):
        hidden = [keras.layers.Dense(32, "tanh") for _ in range(2)]
        net = keras.Sequential([keras.Input(x.shape[1:]), *hidden, keras.layers.Dense(1)])
        model = banana.BayesianModel(net, preprocess=scaling, seed=seed)
        model.compile(loss="mse")
        model.fit(x, y, callbacks=callbacks, verbose=0)
        errors.append(np.sqrt(np.mean(np.square(model.predict(beyond, verbose=0)[:, 0] - problem.solution(beyond)))))
    draws, (mean, std) = model.posterior_draws()[problem.name], problem.exact(x, y)
    return {
        "distance, in exact deviations": abs(draws.mean() - mean) / std,
        "width, as a share of the exact": draws.std() / std,
        "error beyond, plain": errors[0],
        "error beyond": errors[1],
        "audit holds": float(banana.audit(model, problem.equation, problem.rows(1000, rng)).holds[0]),
    }


def run(runner: Runner) -> None:
    """Each seed has two data sets."""
    table = runner.table("equations", [f"{name}, {number}" for name in PROBLEMS for number in (1, 2)], measure)
    for name, own in table.groupby(lambda index: index[0].split(",")[0]) if not runner.only else ():
        distance, width, plain, error = (own.iloc[:, i] for i in range(4))
        report.verdict(f"{name}: within one deviation in 8 of 10", (distance < 1).mean(), (distance < 1).mean() >= 0.8)
        worst = max(width.max(), 1 / width.min())
        report.verdict(f"{name}: the width is always within a factor of two", worst, worst < 2)
        ratio = error.mean() / plain.mean()
        report.verdict(f"{name}: the error beyond the data is a tenth of the plain fit's", ratio, ratio < 0.1)
