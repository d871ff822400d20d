"""Twelve tables with 30, 100 and 1,000 labels: the estimators with default settings, against three tuned models.

"ours" has each task's knowledge, "no knowledge" has none, and "guarantee" has its `Monotone` and `Order` built in.
"""

from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

import tfp_banana as banana
from benchmarks import report
from benchmarks.baselines import simple
from benchmarks.runner import Runner
from benchmarks.tasks import tables
from tfp_banana.estimators import BayesianClassifier, BayesianRegressor

BASELINES = ("linear", "boosting", "forest")
_FEWEST_HELD = 30
_LINEAR_WITHIN = 3.0  # Standard deviations. A linear model does better if the tails beyond are logarithmic.


def loss(table: tables.Table, predicted: np.ndarray) -> float:
    y = table.y[table.held]
    return (
        metrics.log_loss(y, np.clip(predicted, 1e-3, 1 - 1e-3))
        if table.binary
        else np.mean((y - predicted) ** 2) ** 0.5
    )


def ours(table: tables.Table, seed: int, knowledge: list[Any], guarantee: bool = False) -> np.ndarray:
    """The inputs of all rows serve as unlabeled ones, as they do for the baselines' scaling."""
    model = (BayesianClassifier if table.binary else BayesianRegressor)(knowledge, None, guarantee, seed)
    model.fit(table.x.iloc[table.few], table.y[table.few], x_unlabeled=table.x)
    held = table.x.iloc[table.held]
    return model.predict_proba(held)[:, 1] if table.binary else model.predict(held)


def theirs(kind: str, table: tables.Table, seed: int) -> np.ndarray:
    """On the network's own features. Each also gets the ranks of ordered levels, and boosting the directions."""
    ranks = {name: table.x[name].map({own: i for i, own in enumerate(levels)}) for name, levels in table.orders.items()}
    suffix = " rank" if kind == "linear" else ""  # Trees get them in place of the levels.
    raw = table.x.assign(**{name + suffix: own.astype(float) for name, own in ranks.items()})
    tabular = banana.preprocessing.Tabular().adapt(raw)
    for encoding in tabular.encodings.values():
        encoding["reach"] = _LINEAR_WITHIN
    for name in raw.select_dtypes(exclude="number"):
        raw[name] = raw[name].fillna("").astype(str)
    x = np.asarray(tabular({name: raw[name].to_numpy() for name in raw}))
    signs = np.zeros(x.shape[1], int)
    for name, sign in {**table.signs, **{name + suffix: 1 for name in ranks}}.items():
        signs[tabular.places(name)] = sign
    model = simple.tuned(kind, x[table.few], table.y[table.few], table.binary, signs, seed)
    return model.predict_proba(x[table.held])[:, 1] if table.binary else model.predict(x[table.held])


def predicted(kind: str, table: tables.Table, seed: int) -> np.ndarray:
    if kind in BASELINES:
        return theirs(kind, table, seed)
    knowledge = tables.knowledge(table.signs, table.orders, table.concave if kind == "ours" else [])
    return ours(table, seed, [] if kind == "no knowledge" else knowledge, kind == "guarantee" and bool(knowledge))


def mean_losses(found: pd.DataFrame) -> pd.DataFrame:
    """Over the seeds, with a column for the last part of each case's name."""
    means = found.loss.groupby(level=0, sort=False).mean()
    return means.set_axis(pd.MultiIndex.from_tuples([tuple(case.split(", ")) for case in means.index])).unstack()


def geometric_mean(ratios: pd.Series) -> float:
    return float(np.exp(np.log(ratios).mean()))


def run(runner: Runner) -> None:
    def measure(case: str, seed: int) -> dict[str, Any]:
        labels, name, kind = case.split(", ")
        table = tables.load(name, seed, runner.validation, int(labels.split()[0]))
        return {"loss": loss(table, predicted(kind, table, seed))}

    rows = {name: len(tables.read(name)) for name in tables.PLAIN}
    cases = [
        f"{labels} labels, {name}, {kind}"
        for labels in (100, 30, 1000)
        for name in rows
        for kind in ("ours", *(("no knowledge", "guarantee") if labels == 100 else ()), *BASELINES)
        if rows[name] >= labels + _FEWEST_HELD
    ]
    found = runner.table("small_tables", cases, measure)
    if runner.only:
        return
    losses = mean_losses(found)
    losses["ratio"] = losses.ours / (best := losses[list(BASELINES)].min(axis=1))
    print(report.grid(["", *losses], [[", ".join(key), *(f"{v:.3g}" for v in row)] for key, row in losses.iterrows()]))
    for labels, own in losses.ratio.groupby(level=0):
        print(f"{labels}: the geometric mean is {geometric_mean(own):.3f}, and we win {sum(own < 1)} of {len(own)}")
    few = losses.loc["100 labels"]
    print(f"Without knowledge it is {geometric_mean(few['no knowledge'] / best['100 labels']):.3f} at 100 labels")
    ratio, wins, cost = geometric_mean(few.ratio), np.mean(few.ratio < 1), geometric_mean(few.guarantee / few.ours)
    report.verdict("with 100 labels the geometric mean of the ratios is at most 0.97", ratio, ratio <= 0.97)
    report.verdict("we win at least two tables in three", wins, wins >= 2 / 3)
    report.verdict("the guarantee's loss is within 3% of the soft fit's", cost, cost <= 1.03)
    warned = (found.warnings.filter(like="ours") > 0).mean()
    report.verdict("at most one fit in twenty warns", warned, warned <= 0.05)
