"""The estimators with `groups=`, beside mixed models, for further rows of known groups and for new groups.

The loss is the RMSE, for classes the log loss, and for counts the Poisson deviance.
"""

import functools
import resource
from typing import Any

import pandas as pd
import scipy.stats
from sklearn import metrics

import tfp_banana as banana
from benchmarks import report
from benchmarks.baselines import mixed
from benchmarks.runner import Runner
from benchmarks.tasks import grouped
from benchmarks.tasks.grouped import Grouped

_TABLES = ["sleep", "ticks", "trial", "contraception", "exams", "maths", "curved", "chemistry", "lectures"]
_SEEDS = {"trial": 4, "chemistry": 2, "lectures": 1}
_LOSSES = {"real": metrics.root_mean_squared_error, "count": metrics.mean_poisson_deviance}
_PEERS = {"mixed model": mixed.linear, "statsmodels": mixed.with_statsmodels, "boosted mixed model": mixed.boosted}


def fitted(table: Grouped, seed: int, **arguments: Any) -> Any:
    kind = banana.estimators.BayesianClassifier if table.kind == "binary" else banana.estimators.BayesianRegressor
    likelihood = banana.likelihoods.NegativeBinomial() if table.kind == "count" else None
    return kind(likelihood=likelihood, groups=table.groups, random_state=seed, **arguments).fit(table.x, table.y)


def _load(name: str, seed: int) -> Grouped:
    return grouped.curved(seed) if name == "curved" else grouped.load(name)


def _scores(runner: Runner, case: str, seed: int) -> dict[str, float]:
    name, method = case.split(", ")
    train, known, new = grouped.split(_load(name, seed), seed, runner.validation)
    scores, loss = {}, _LOSSES.get(train.kind, functools.partial(metrics.log_loss, labels=[0, 1]))
    if method in _PEERS:
        predict = _PEERS[method](train)
    else:
        model = fitted(train, seed)
        predict = lambda x: model.model_.predict_mean(x)[:, 0]  # noqa: E731
        scores["spread"] = model.model_.posterior_draws()[f"{train.groups[0]} spread"].mean()
        if train.kind != "binary":
            scores["new groups covered, %"] = 100 * banana.measures.coverage(new.y, *model.predict_interval(new.x))
    return {"known groups": loss(known.y, predict(known.x)), "new groups": loss(new.y, predict(new.x)), **scores}


def _size(case: str, seed: int) -> dict[str, float]:
    """With a share of the students. The smaller shares come first, since the peak of memory is the process's."""
    table = grouped.load("lectures")
    table = table.take((table.x.s % (100 // int(case.split()[0].rstrip("%"))) == 0).to_numpy())
    steps = fitted(table, seed).model_._fitted().posterior.diagnostics.steps
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return {"rows": len(table.y), "groups": table.x[table.groups].nunique().sum(), "steps": steps, "GB": peak}


def run(runner: Runner) -> None:
    sizes = runner.table("groups_sizes", [f"{share}% of the students" for share in (25, 100)], _size, 1)
    parts = []
    for name in _TABLES:
        is_plain = (table := _load(name, 0)).kind == "real" and len(table.groups) == 1
        left_out = ["statsmodels"] * (not is_plain) + ["boosted mixed model"] * (name == "lectures")  # For its time.
        cases = [f"{name}, {method}" for method in ("tfp_banana", *_PEERS) if method not in left_out]
        seeds = min(runner.options.seeds, _SEEDS.get(name, 5))
        parts.append(runner.table("groups", cases, functools.partial(_scores, runner), seeds))
    if runner.only:
        return
    means = pd.concat(parts).groupby(level=0).mean()
    ours, theirs = (
        means.loc[[f"{name}, {m}" for name in _TABLES]].set_axis(_TABLES) for m in ("tfp_banana", "mixed model")
    )
    ratios = (ours / theirs)[["known groups", "new groups"]]
    print(ratios.round(3))
    for column, real in ratios.drop("curved").items():
        report.verdict(f"{column}: no more loss than the mixed model", mean := scipy.stats.gmean(real), mean <= 1)
        report.verdict(f"{column}: never 3% more", real.max(), real.max() <= 1.03)
    off = (ours["new groups covered, %"] - 90).abs().max()
    report.verdict("90% intervals for new groups are within five points", off, off <= 5)
    report.verdict("a curved effect beats the mixed model", worst := ratios.loc["curved"].max(), worst < 1)
    report.verdict("its spread is recovered", found := ours.spread["curved"], abs(found / grouped.SPREAD - 1) < 0.1)
    report.verdict("all lectures take under five minutes", seconds := sizes.seconds.iloc[-1], seconds < 300)
    report.verdict("and under 3 GB", sizes.GB.iloc[-1], sizes.GB.iloc[-1] < 3)
