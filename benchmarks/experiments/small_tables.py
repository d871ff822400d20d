"""Twelve tables with 100 labels: `Tabular`, 32 ReLUs and default settings, against three tuned simple models."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

import tfp_banana as banana
from benchmarks import report
from benchmarks.baselines import simple
from benchmarks.runner import Runner
from benchmarks.tasks import networks, tables

BASELINES = ("linear", "boosting", "forest")


def loss(table: tables.Table, predicted: np.ndarray) -> float:
    y = table.y[table.held]
    return (
        metrics.log_loss(y, np.clip(predicted, 1e-3, 1 - 1e-3))
        if table.binary
        else np.mean((y - predicted) ** 2) ** 0.5
    )


def ours(table: tables.Table, seed: int) -> np.ndarray:
    tabular = banana.preprocessing.Tabular().adapt(table.x)
    model = banana.BayesianModel(networks.mlp(tabular.width, 32, 1), seed=seed, preprocess=tabular)
    model.compile(loss=networks.BINARY if table.binary else "mse")
    model.fit(table.x.iloc[table.few], table.y[table.few], verbose=0)
    return model.predict_mean(table.x.iloc[table.held])[:, 0]


def theirs(kind: str, table: tables.Table, seed: int) -> np.ndarray:
    """On the network's own features. Boosting alone is told the directions of the effects."""
    tabular, raw = banana.preprocessing.Tabular().adapt(table.x), table.x.copy()
    for name in raw.select_dtypes(exclude="number"):
        raw[name] = raw[name].fillna("").astype(str)
    x = np.asarray(tabular({name: raw[name].to_numpy() for name in raw}))
    signs = np.zeros(x.shape[1], int)
    for name, sign in table.signs.items():
        moved = np.asarray(
            tabular({own: raw[own].to_numpy() + 1 if own == name else raw[own].to_numpy() for own in raw})
        )
        signs[(moved > x).any(0)] = sign
    model = simple.tuned(kind, x[table.few], table.y[table.few], table.binary, signs, seed)
    return model.predict_proba(x[table.held])[:, 1] if table.binary else model.predict(x[table.held])


def run(runner: Runner) -> None:
    def measure(case: str, seed: int) -> dict[str, Any]:
        name, kind = case.split(", ")
        table = tables.load(runner.data, name, seed, runner.validation)
        return {"loss": loss(table, ours(table, seed) if kind == "ours" else theirs(kind, table, seed))}

    cases = [f"{name}, {kind}" for name in tables.tasks(runner.data) for kind in ("ours", *BASELINES)]
    found = runner.table("small_tables", cases, measure)
    if not runner.only:
        means = found.loss.groupby(level=0, sort=False).mean()
        losses = means.set_axis(pd.MultiIndex.from_tuples([tuple(case.split(", ")) for case in means.index])).unstack()
        losses["ratio"] = losses.ours / losses[list(BASELINES)].min(axis=1)
        print(report.grid(["", *losses], [[name, *(f"{v:.3g}" for v in row)] for name, row in losses.iterrows()]))
        ratio, warned = np.exp(np.log(losses.ratio).mean()), (found.warnings.filter(like="ours") > 0).mean()
        report.verdict("the geometric mean of the ratios is at most 0.99", ratio, ratio <= 0.99)
        report.verdict("at most one fit in twenty warns", warned, warned <= 0.05)
