"""Runs pretraining, sampling, a transfer and the export on a GPU (--device gpu), and compares each with the CPU.

Each device gets a process of its own. The CPU's process also serves what the other has exported. No data is needed.
"""

import concurrent.futures
import contextlib
import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner, use_device
from benchmarks.tasks import networks
from tfp_banana.demo import digits

NETWORKS = ("dense", "recurrent")
_LABELS, _STEPS, _SIDE = 300, 2000, 16
_POINTS = 3.0  # Of accuracy. Chains on two devices part ways, and then differ as two seeds do.


def _net(kind: str) -> keras.Model:
    if kind == "dense":
        return networks.mlp(_SIDE**2, 16, 10)
    rows = [keras.layers.Reshape((_SIDE, _SIDE)), keras.layers.LSTM(16)]
    return keras.Sequential([keras.Input((_SIDE**2,)), *rows, keras.layers.Dense(10)])


def _on(device: str, kind: str, folder: Path, other: Path | None) -> dict[str, float]:
    """The times and results of one device. It leaves its export in `folder`, and serves that in `other`."""
    use_device(device)
    data, found = digits(), dict[str, float]()
    corners, x = banana.knowledge.Ignore(data.corners), data.x_test

    @contextlib.contextmanager
    def timed(name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        found[f"{name}, s"] = time.perf_counter() - start

    model = banana.BayesianModel(_net(kind), seed=0)
    model.compile(loss=networks.LOGITS)
    with timed("pretraining"):
        model.fit(data.x_train, callbacks=[banana.callbacks.PretrainPrior(corners)], verbose=0)
    with timed("sampling"):
        sampler = banana.callbacks.SGHMC(max_steps=3 * _STEPS, calibrate=False)
        model.fit(data.x_train[:_LABELS], data.y_train[:_LABELS], callbacks=[sampler], verbose=0)
    with timed("transfer"):
        transfer = banana.PriorTransfer(model.prior, networks.mlp(_SIDE**2, 24, 10), seed=0)
        transfer.fit(data.x_train, verbose=0)
    with timed("export"):
        model.export(folder / "export")
    np.save(folder / "predicted.npy", predicted := model.predict_proba(x))
    for name, prior in (("learned", model.prior), ("moved", transfer.prior)):
        found[f"violation of the {name} prior"] = banana.audit(prior, corners, x).draws_mean.iloc[0]
    found["KL of the learned prior"] = model.prior.report["kl"]
    found["accuracy, %"] = 100 * np.mean(predicted.argmax(1) == data.y_test)
    if other is not None:
        loaded = tf.saved_model.load(other / "export")
        served = loaded.serve(x)["probability"]
        found["served"] = float(np.abs(served - np.load(other / "predicted.npy")).max())
    return found


def _apart(*arguments: object) -> dict[str, float]:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_on, *arguments).result()


def run(runner: Runner) -> None:
    if (device := runner.options.device) == "cpu":
        print("NO GPU IS USED: the CPU is compared with itself. Pass --device gpu.")
    for kind in (own for own in NETWORKS if runner.only in own):
        with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
            ours = _apart(device, kind, Path(first), None)
            cpu = _apart("cpu", kind, Path(second), Path(first))
        served = cpu.pop("served")
        print(kind, pd.DataFrame({f"on {device}": ours, "reference, on cpu": cpu}).to_string(), sep="\n")
        gap = abs(ours["accuracy, %"] - cpu["accuracy, %"])
        report.verdict(f"{kind}: accuracy is within {_POINTS:g} points of the CPU's", gap, gap <= _POINTS)
        ratio = ours["KL of the learned prior"] / cpu["KL of the learned prior"]
        report.verdict(f"{kind}: the prior's KL is within a tenth of the CPU's", ratio, abs(ratio - 1) <= 0.1)
        for name in ("violation of the learned prior", "violation of the moved prior"):
            report.verdict(f"{kind}: the {name} is the CPU's, within 0.01", ours[name], ours[name] <= cpu[name] + 0.01)
        report.verdict(f"{kind}: a CPU serves the export's probabilities to 0.002", served, served <= 0.002)
