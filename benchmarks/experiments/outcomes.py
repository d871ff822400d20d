"""Counts, grades and times against each field's own tool; noise that changes; and wild labels.

The estimator has default settings and each task's knowledge. A table gets 100 labels, and then half of all. Of
the 64 rows of claims, 48 get labels.
"""

from typing import Any

import numpy as np
from sklearn import metrics, model_selection

from benchmarks import report
from benchmarks.baselines import classical
from benchmarks.runner import Runner
from benchmarks.tasks import tables
from tfp_banana import likelihoods, measures
from tfp_banana.estimators import BayesianRegressor

_IMPACT, _WILD_SHARE, _WILD_SIZE = 14.0, 0.05, 10  # Milliseconds; and standard deviations of the labels.
_TRAINING = {"visits": (100, 2203), "claims": (48,), "poverty": (100, 2690), "breast_cancer": (100, 343)}


def beside_the_tool(runner: Runner, case: str, seed: int) -> dict[str, Any]:
    name, labels = case.split(", ")
    task, x = tables.TASKS[name], tables.read(name)
    y = x[[task["target"], task["event"]]] if "event" in task else x[task["target"]]
    x = x.drop(columns=[task["target"], task.get("event", task["target"])])
    x = x.astype(dict.fromkeys(task.get("categorical", []), str))
    few, held = np.split(np.random.default_rng([seed, runner.validation]).permutation(len(x)), [int(labels.split()[0])])
    likelihood = {
        "visits": likelihoods.NegativeBinomial(),
        "claims": likelihoods.Poisson(task.get("exposure")),
        "poverty": likelihoods.Ordinal(task.get("levels", 2)),
        "breast_cancer": likelihoods.Survival(),
    }[name]
    knowledge = tables.knowledge(tables.signs_of(task), task.get("order", {}), [])
    model = BayesianRegressor(knowledge, likelihood, random_state=seed).fit(x.iloc[few], y.iloc[few], x_unlabeled=x)
    found = {"ours": -model.model_.evaluate(x.iloc[held], y.iloc[held], verbose=0)}
    if name == "breast_cancer":
        found["theirs"], cox = classical.weibull_and_cox(x, y, few, held)
        found["our concordance"] = model.score(x.iloc[held], y.iloc[held])
        found["Cox's"] = measures.concordance(y.iloc[held], cox)
    elif name == "claims":
        found["theirs"] = classical.poisson(x, y, few, held, task["exposure"])
    elif name == "poverty":
        found["theirs"] = classical.ordered_logit(x, y, few, held, task["levels"])
    else:
        found["theirs"] = classical.negative_binomial(x, y, few, held)
    return found


def coverage(runner: Runner, case: str, seed: int) -> dict[str, Any]:
    """Of 90% intervals on motorcycle, with each row held out once."""
    x, inside = tables.read("motorcycle"), []
    y, likelihood = x.pop("accel"), getattr(likelihoods, case)()
    folds = list(model_selection.KFold(5, shuffle=True, random_state=2 * seed + runner.validation).split(x))
    for few, held in folds:
        model = BayesianRegressor(likelihood=likelihood, random_state=seed).fit(x.iloc[few], y.iloc[few])
        inside += y.iloc[held].between(*model.predict_interval(x.iloc[held])).tolist()
    before = x.times.to_numpy()[np.concatenate([held for _, held in folds])] < _IMPACT
    return {"before": np.mean(inside, where=before), "after": np.mean(inside, where=~before)}


def wild(runner: Runner, case: str, seed: int) -> dict[str, Any]:
    table = tables.load(case, seed, runner.validation)
    y, rng = table.y[table.few], np.random.default_rng(seed)
    spoiled, count = y.copy(), round(_WILD_SHARE * len(y))
    spoiled[:count] += _WILD_SIZE * y.std() * rng.choice([-1, 1], count)

    def error(likelihood: likelihoods.Likelihood, labels: np.ndarray) -> float:
        model = BayesianRegressor(likelihood=likelihood, random_state=seed)
        model.fit(table.x.iloc[table.few], labels, x_unlabeled=table.x)
        return metrics.root_mean_squared_error(table.y[table.held], model.predict(table.x.iloc[table.held]))

    clean = error(likelihoods.Gaussian(), y)
    return {name: error(getattr(likelihoods, name)(), spoiled) / clean for name in ("StudentT", "Gaussian")}


def run(runner: Runner) -> None:
    def table(name: str, cases: list[str], measure: Any) -> Any:
        return runner.table(name, cases, lambda case, seed: measure(runner, case, seed))

    cases = [f"{name}, {labels} labels" for name, sizes in _TRAINING.items() for labels in sizes]
    tools = table("outcomes", cases, beside_the_tool)
    covered = table("noise", ["Heteroscedastic", "Gaussian"], coverage)
    errors = table("wild_labels", ["motorcycle", "colleges", "houses"], wild)
    if runner.only:
        return
    for case, own in tools.groupby(level=0, sort=False):
        for ours, theirs in [("ours", "theirs"), ("our concordance", "Cox's")][: 1 + ("cancer" in case)]:
            gain = own[ours] - own[theirs]
            what = f"{case}: {ours} less {theirs} is above minus two standard errors"
            report.verdict(what, gain.mean(), gain.mean() > -2 * gain.sem())
    for part, share in covered.loc["Heteroscedastic"][["before", "after"]].mean().items():
        report.verdict(f"{part} the impact, 80% to 97% are covered", share, 0.8 <= share <= 0.97)
    for case, ratio in errors.StudentT.groupby(level=0).mean().items():
        report.verdict(f"{case}: StudentT's RMSE is within 15% of the clean fit's", ratio, ratio <= 1.15)
