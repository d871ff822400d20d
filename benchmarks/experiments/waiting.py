"""How long small jobs take beside plain Keras and each other, and whether 500 fits hold memory level.

Each case runs in a process of its own, so that its first fit finds nothing compiled.
"""

import ctypes
import functools
import gc
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import costs, networks, tables

_FITS, _WIDTHS = 500, 20


def _seconds(job: Callable[..., object], *arguments: object, **options: object) -> float:
    return costs.timed(functools.partial(job, *arguments, **options))[1]


def _keras_seconds(width: int) -> float:
    """Those of 100 epochs."""
    (plain := networks.mlp(width, 32, 1)).compile("adam", networks.BINARY)
    rows = np.random.default_rng(0).normal(size=(tables.LABELS, width)), np.arange(tables.LABELS) % 2
    return _seconds(plain.fit, *rows, epochs=100, verbose=0)


def _pretraining(seed: int) -> dict[str, float]:
    tabular = banana.preprocessing.Tabular().adapt(tables.load("credit", 0, True).x)

    def fit(seed: int) -> float:
        table = tables.load("credit", seed, True)
        learning = banana.callbacks.PretrainPrior(tables.knowledge(table.signs, {}, []))
        model = banana.BayesianModel(networks.mlp(tabular.width, 32, 1), seed=seed, preprocess=tabular)
        model.compile(loss=networks.BINARY)
        return _seconds(model.fit, table.x.iloc[table.few], table.y[table.few], callbacks=[learning], verbose=0)

    first, second, plain = fit(2 * seed), fit(2 * seed + 1), _keras_seconds(tabular.width)
    return {"first fit": first / plain, "second fit": second / plain}


def _estimator(seed: int, guarantee: bool = False) -> dict[str, float]:
    """On made-up rows with 30 columns, six of them monotone."""
    rng, kind = np.random.default_rng(seed), banana.estimators.BayesianClassifier
    x = pd.DataFrame(rng.normal(size=(1470, 30))).add_prefix("c")
    y, rising = x.iloc[:, :6].sum(axis=1) / 2 + rng.logistic(size=len(x)) > 0, banana.knowledge.Monotone(list(x)[:6])
    estimator = kind(rising, guarantee=guarantee, random_state=seed)
    first, second = (_seconds(estimator.fit, x[:rows], y[:rows], x_unlabeled=x) for rows in (100, 103))
    plain = _keras_seconds(x.shape[1])
    return {"first fit": first / plain, "second fit": second / plain}


def _held() -> tuple[float, int]:
    """The megabytes and the memory maps of this process, once the allocator has given back what is free."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    pages, maps = (Path("/proc/self", name).read_text() for name in ("statm", "maps"))
    return int(pages.split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20, len(maps.splitlines())


def _search(seed: int, plain: bool = False) -> dict[str, float]:
    """The rows, labels and bounds change with every fit, and the width of the network with every tenth.

    There are more widths than graphs are kept, so each change of width compiles.
    """
    rng, held = np.random.default_rng(seed), []
    for fit in range(_FITS // 2 if plain else _FITS):
        x, net = rng.normal(size=(rng.integers(65, 128), 3)), networks.mlp(3, 2 + fit // 10 % _WIDTHS, 1)
        bounds = banana.callbacks.Enforce(banana.knowledge.Bounds(*rng.uniform(5, 9, 2) * [-1, 1]))
        callbacks = [] if plain else [bounds, banana.callbacks.SGHMC(chains=2, burn_in=20, draws=4, thin=10)]
        (model := net if plain else banana.BayesianModel(net, seed=fit)).compile(loss="mse")
        model.fit(x, x[:, 0] + rng.normal(size=len(x)), callbacks=callbacks, verbose=0)
        model.predict(x, verbose=0)
        if fit % 10 == 9:
            held.append((fit, *_held()))
    (first, *before), (last, *after) = held[-1 - _WIDTHS], held[-1]  # Both have the same widths behind them.
    megabytes, maps = np.subtract(after, before) / (last - first)
    return {"MB gained by a fit": megabytes, "maps gained by a fit": maps, "MB": after[0], "maps": after[1]}


def _intervals(seed: int) -> dict[str, float]:
    """The time for counts near a million, in that for counts near ten."""
    rng, found = np.random.default_rng(seed), {}
    x = rng.normal(size=(2100, 3))
    for likelihood in (banana.likelihoods.Poisson(), banana.likelihoods.NegativeBinomial()):
        seconds = []
        for level in (10, 10**6):
            (model := banana.BayesianModel(networks.mlp(3, 8, 1), seed=seed)).compile(loss=likelihood)
            model.fit(x[:100], rng.poisson(level * np.exp(x[:100, 0] / 4)), verbose=0)
            seconds.append(_seconds(model.predict_interval, x[100:]))
        found[type(likelihood).__name__] = seconds[1] / seconds[0]
    return found


def _queries(seed: int) -> dict[str, float]:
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


CASES = {
    "PretrainPrior": _pretraining,
    "estimator": _estimator,
    "guarantee": functools.partial(_estimator, guarantee=True),
    "intervals": _intervals,
    "queries": _queries,
    "search": _search,
    "search, plain Keras": functools.partial(_search, plain=True),
}


def run(runner: Runner) -> None:
    def measure(case: str, seed: int) -> dict[str, Any]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(CASES[case], seed).result()

    fits = runner.table("waiting", list(CASES)[:3], measure)
    intervals, _, search, plain = (runner.table("waiting", [case], measure, 1) for case in list(CASES)[3:])
    if runner.only:
        return
    fits = fits.groupby(level=0).mean()
    for case, limits in {"PretrainPrior": (1, 0.25), "estimator": (2, 0.5)}.items():
        for (fit, ratio), limit in zip(fits.loc[case].items(), limits, strict=False):
            report.verdict(f"{case}: the {fit} takes at most {limit} times 100 Keras epochs", ratio, ratio <= limit)
    ratio = (fits.loc["guarantee"] / fits.loc["estimator"]).iloc[:2].max()
    report.verdict("a guarantee is no slower than Enforce", ratio, ratio <= 1)
    ratio = intervals.iloc[0, :2].max()
    report.verdict("intervals for large counts take at most three times as long", ratio, ratio <= 3)
    megabytes, maps = search.iloc[0, :2]
    report.verdict("a fit gains no more memory than one of plain Keras", megabytes, megabytes <= plain.iloc[0, 0])
    report.verdict("a fit gains under one map", maps, maps < 1)
