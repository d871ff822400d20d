"""DecoyMNIST through `banana.layers` under Keras' own `fit`, against `BayesianModel`; and the time of a step."""

import time
from types import ModuleType
from typing import Any

import keras
import numpy as np

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import decoy, problems
from tfp_banana.callbacks import SGHMC, PretrainPrior
from tfp_banana.network import compiler

CASES = ("BayesianModel", "layers")
TIMED = {"a step, 500 rows": (500, 1000), "a step, 30,000 rows": (30_000, 17)}  # Rows and epochs, for 5,000 steps.
_HIDDEN, _BATCH, _EPOCHS = 16, 100, 1000


def _net(kind: ModuleType, problem: problems.Problem) -> keras.Model:
    net = keras.Sequential([keras.Input(problem.shape[:1]), kind.Dense(_HIDDEN, "relu"), kind.Dense(10)])
    net.compile("adam", problem.loss)
    return net


def _seconds(net: keras.Model, x: np.ndarray, y: np.ndarray, epochs: int, *callbacks: object) -> float:
    start = time.perf_counter()
    net.fit(x, y, _BATCH, epochs, verbose=0, callbacks=list(callbacks))
    return time.perf_counter() - start


def run(runner: Runner) -> None:
    def measure(case: str, seed: int) -> dict[str, Any]:
        problem = problems.decoy_mnist(runner.data, runner.validation, seed)
        (x, y), callbacks, found = problem.held, [PretrainPrior(problem.knowledge, problem.unlabeled), SGHMC()], {}
        if case == "layers":
            _seconds(net := _net(banana.layers, problem), *problem.few, _EPOCHS, *callbacks)
            model, one = banana.BayesianModel.from_fitted(net), net.predict(x, batch_size=2500, verbose=0)
            found["accuracy of net.predict, %"] = 100 * np.mean(one.argmax(1) == y)
        else:
            (model := problem.model(problem.net(_HIDDEN), seed)).fit(*problem.few, callbacks=callbacks, verbose=0)
        accuracy = 100 * np.mean(model.predict(x).argmax(1) == y)
        return {"accuracy, %": accuracy, "NLL": model.evaluate(x, y, verbose=0), **found}

    def timed(case: str, seed: int) -> dict[str, Any]:
        """Whole fits, with tuning and without pretraining. Only the first compiles the sampler's steps."""
        problem, (rows, epochs) = problems.decoy_mnist(runner.data, True, seed), TIMED[case]
        split = decoy.split(runner.data, seed)
        x, y = (own[split.unlabeled[:rows]] for own in (split.images.x_train, split.images.y_train))
        compiler.SHARED.clear()
        plain = _seconds(_net(keras.layers, problem), x, y, epochs)
        first, ours = (_seconds(_net(banana.layers, problem), x, y, epochs, SGHMC()) for _ in range(2))
        found = {"ordinary, ms": plain, "layers, ms": ours}
        found = {name: 1000 * own * _BATCH / (epochs * rows) for name, own in found.items()}
        return {**found, "ratio": ours / plain, "ratio with compilation": first / plain}

    table, times = runner.table("layers", CASES, measure), runner.table("layers_time", TIMED, timed, seeds=1)
    if not runner.only:
        lost = table["accuracy, %"]["BayesianModel"].mean() - table["accuracy, %"]["layers"].mean()
        report.verdict("the layers are within a point of BayesianModel", lost, lost <= 1)
        for case, ratio in times.ratio.groupby(level=0).mean().items():
            report.verdict(f"{case}: at most twice the time of ordinary layers", ratio, ratio <= 2)
