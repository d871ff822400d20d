"""Time and peak memory at 1 and 10 times the weights, rows and draws. Each case runs in a process of its own."""

import concurrent.futures
import multiprocessing
import resource
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner, use_device
from benchmarks.tasks import networks
from tfp_banana.callbacks import SGHMC, SGLD, PretrainPrior

Stages = dict[str, Callable[[], Any]]


def _rows(count: int, width: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    x = np.random.default_rng(seed).standard_normal((count, width), np.float32)
    return x, x[:, :10].argmax(1)


def _model(width: int, hidden: int) -> banana.BayesianModel:
    model = banana.BayesianModel(networks.mlp(width, hidden, 10), seed=0)
    model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def _stream(count: int, width: int) -> tf.data.Dataset:
    def batch(number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        x = tf.random.stateless_normal((1000, width), tf.stack([number, 0]))
        return x, tf.argmax(x[:, :10], 1)

    return tf.data.Dataset.range(count // 1000).map(batch)


def weights(times: int, folder: Path) -> Stages:
    """100,000 weights at rank 30, with the default 4 chains and 200 draws. Only the numbers of steps are cut."""
    model, (x, y) = _model(784, 126 * times), _rows(2000, 784)
    learn = PretrainPrior(banana.knowledge.Ignore(np.arange(784) >= 720), steps=30)
    return {
        "pretrain": lambda: model.fit(x, callbacks=[learn], verbose=0),
        "sample": lambda: model.fit(x, y, epochs=25, callbacks=[SGHMC(burn_in=40)], verbose=0),
        "predict": lambda: model.predict(x[:500]),
        "save": lambda: (model.prior.save(folder / "prior.keras"), model.save(folder / "model.keras")),
        "export": lambda: model.export(folder / "served"),
    }


def streamed_rows(times: int, folder: Path) -> Stages:
    """A stream of 500,000 rows (200 MB), as the unlabeled rows and for one pass of sampling."""
    model, data = _model(100, 32), _stream(500_000 * times, 100)
    learn = PretrainPrior(banana.knowledge.Ignore(np.arange(100) >= 90), data, steps=100)
    return {
        "pretrain": lambda: model.fit(next(iter(data))[0], callbacks=[learn], verbose=0),
        "sample": lambda: model.fit(data, epochs=1, callbacks=[SGHMC(burn_in=200)], verbose=0),
    }


def predicted_rows(times: int, folder: Path) -> Stages:
    """`predict` under 200 draws, on a stream of 100,000 rows."""
    model = _model(100, 32)
    model.fit(*_rows(100, 100), callbacks=[SGLD(1e-4, burn_in=0, thin=1)], verbose=0)
    return {"predict": lambda: model.predict(_stream(100_000 * times, 100))}


def draws(times: int, folder: Path) -> Stages:
    """2,000 draws of 6,370 weights, every step kept."""
    model, (x, y) = _model(784, 8), _rows(200, 784)
    sampler = SGLD(1e-4, burn_in=0, thin=1, draws=500 * times)
    return {
        "sample": lambda: model.fit(x, y, callbacks=[sampler], verbose=0),
        "predict": lambda: model.predict(x),
        "save": lambda: model.save(folder / "model.keras"),
    }


CASES = {function.__name__.replace("_", " "): function for function in (weights, streamed_rows, predicted_rows, draws)}


def _peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts KiB.


def _measure(case: str, device: str) -> dict[str, float]:
    use_device(device)
    warnings.simplefilter("ignore")  # The runs are too short to converge.
    name, times = case.split(" × ")
    found, idle = {}, _peak()
    with tempfile.TemporaryDirectory() as folder:
        for stage, run in CASES[name](int(times), Path(folder)).items():
            start = time.perf_counter()
            run()
            found[f"{stage}, s"] = time.perf_counter() - start
            print(f"{case}: {_peak():.2f} GB after {stage}", flush=True)
    return {**found, "total, s": sum(found.values()), "peak GB": _peak(), "above idle": _peak() - idle}


def run(runner: Runner) -> None:
    def measure(case: str, seed: int) -> dict[str, float]:
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(_measure, case, runner.options.device).result()

    cases = [f"{name} × {times}" for name in CASES for times in (1, 10)]
    table = runner.table("scale", cases, measure, seeds=1).droplevel(1)
    if runner.only:
        return
    for name in CASES:
        for column, what in (("total, s", "time"), ("above idle", "memory")):
            ratio = table[column][f"{name} × 10"] / table[column][f"{name} × 1"]
            most = 1.5 if what == "memory" and "rows" in name else 12
            report.verdict(f"10 times the {name}: at most {most} times the {what}", ratio, ratio <= most)
    peak = table["peak GB"]["weights × 10"]
    report.verdict("a million weights at rank 30 within 4 GB", peak, peak <= 4)
