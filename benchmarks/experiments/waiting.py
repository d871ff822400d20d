"""How long small jobs take beside plain Keras and each other, and whether fifty fits hold memory level.

Run it alone in its process: the first fit must find nothing compiled.
"""

import gc
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import networks, tables

_FITS = 50


def _seconds(job: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.perf_counter()
    job(*arguments, **options)
    return time.perf_counter() - start


def _megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def _fits(data: Path) -> dict[str, float]:
    tabular = banana.preprocessing.Tabular().adapt(tables.load(data, "credit", 0, True).x)

    def fit(seed: int) -> float:
        table = tables.load(data, "credit", seed, True)
        knowledge = banana.knowledge.Monotone(*([c for c, own in table.signs.items() if own == s] for s in (1, -1)))
        model = banana.BayesianModel(networks.mlp(tabular.width, 32, 1), seed=seed, preprocess=tabular)
        model.compile(loss=networks.BINARY)
        rows = table.x.iloc[table.few], table.y[table.few]
        return _seconds(model.fit, *rows, callbacks=[banana.callbacks.PretrainPrior(knowledge)], verbose=0)

    first, second, plain = fit(0), fit(1), networks.mlp(tabular.width, 32, 1)
    plain.compile("adam", networks.BINARY)
    rows = np.random.default_rng(0).normal(size=(tables.LABELS, tabular.width)), np.arange(tables.LABELS) % 2
    keras_time = _seconds(plain.fit, *rows, epochs=100, verbose=0)
    held = [(fit(seed), _megabytes())[1] for seed in range(2, _FITS)]
    return {
        "first fit, in 100 Keras epochs": first / keras_time,
        "second model, in 100 Keras epochs": second / keras_time,
        "second model, in first fits": second / first,
        "MB gained by a fit": np.polyfit(np.arange(len(held)), held, 1)[0],
    }


def _queries() -> dict[str, float]:
    audits = []
    for columns in (5, 50):
        x = pd.DataFrame(np.random.default_rng(0).normal(size=(20_000, columns))).add_prefix("c")
        tabular = banana.preprocessing.Tabular().adapt(x)
        model = banana.BayesianModel(networks.mlp(columns, 32, 1), seed=0, preprocess=tabular)
        model.compile(loss="mse")
        model.fit(x[:100], x[:100].sum(axis=1) + x.c0[100:200].to_numpy(), verbose=0)
        audits.append(_seconds(banana.audit, model, banana.knowledge.Monotone(list(x)), x[:2000]))
    interval = _seconds(model.predict_interval, x) / _seconds(model.predict, x)
    return {"predict_interval, in predicts": interval, "audit of 50 columns, in audits of 5": audits[1] / audits[0]}


def run(runner: Runner) -> None:
    def measure(case: str, seed: int) -> dict[str, Any]:
        return {**_fits(runner.data), **_queries()}

    first, second, _, gained = runner.table("waiting", ["credit"], measure, 1).iloc[0, :4]
    report.verdict("a first fit takes at most 100 Keras epochs", first, first <= 1)
    report.verdict("a second model takes at most half as many", second, second <= 0.5)
    report.verdict("a fit gains under 1 MB", gained, gained < 1)
