"""Intensive care with 100 labels: death in PhysioNet 2012, and hypotension in the MIMIC-IV demo."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

import tfp_banana as banana
from benchmarks import report
from benchmarks.baselines import simple
from benchmarks.runner import Runner
from benchmarks.tasks import hospital, networks, splits
from benchmarks.tasks.hospital import FALLS, RISES, death_knowledge
from tfp_banana.datasets import CLINICAL_RULE
from tfp_banana.knowledge import Monotone, Rule

DEATH = (*networks.WAYS, "learned prior and Enforce", "logistic regression", "monotone boosting", "reversed, Enforce")
HYPOTENSION = (*networks.WAYS, "reversed, learned prior")


def watching(fit: Any) -> tuple[Any, bool]:
    """The result of `fit()`, and whether it reported a conflict with the labels."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = fit()
    for warning in caught:
        warnings.warn(warning.message, stacklevel=1)
    return model, any("in conflict with the labels" in str(warning.message) for warning in caught)


def run(runner: Runner) -> None:
    def death(case: str, seed: int) -> dict[str, Any]:
        pool, held = hospital.death(runner.data, runner.validation)
        few, knowledge = splits.labelled(pool, 100, seed), death_knowledge(pool, "reversed" in case)
        if case.endswith(("regression", "boosting")):
            model = (
                simple.logistic(few, pool) if "logistic" in case else simple.boosting(few, knowledge[0], classify=True)
            )
            return report.binary_scores(held.y, model.predict_proba(held.x)[:, 1])
        model, conflict = watching(lambda: networks.bayesian(case, knowledge, few, pool, networks.BINARY, seed))
        wrong = banana.audit(model, Monotone(RISES, FALLS), held.x, draws=1).violation[0]
        scores = report.binary_scores(held.y, model.predict_proba(held.x)[:, 0])
        return {**scores, "wrong slopes, %": 100 * wrong, "conflict reported": float(conflict)}

    def hypotension(case: str, seed: int) -> dict[str, Any]:
        pool, held = hospital.hypotension(runner.data, runner.validation, seed)
        rule = Rule(CLINICAL_RULE, then=0 if "reversed" in case else 1)
        few = splits.labelled(pool, 100, seed)
        model, conflict = watching(lambda: networks.bayesian(case, rule, few, pool, networks.BINARY, seed))
        p = model.predict_proba(held.x)[:, 0]
        phi = np.mean(splits.holds(CLINICAL_RULE, held.x) * (1 - p))
        return {**report.binary_scores(held.y, p), "φ_clinical": phi, "conflict reported": float(conflict)}

    tables = [
        runner.table("death", [f"death, {case}" for case in DEATH], death),
        runner.table("hypotension", [f"hypotension, {case}" for case in HYPOTENSION], hypotension),
    ]
    if runner.only:
        return
    means = pd.concat(tables).groupby(level=0).mean()
    others = means.loc[["death, logistic regression", "death, monotone boosting"]]
    for way in DEATH[1:4]:
        ours = means.loc[f"death, {way}"]
        gain = ours.AUROC - means.AUROC["death, plain prior"]
        report.verdict(f"{way}: adds at least 0.03 AUROC", gain, gain >= 0.03)
        report.verdict(
            f"{way}: AUROC above both simple models", ours.AUROC - others.AUROC.max(), others.AUROC.max() < ours.AUROC
        )
        report.verdict(f"{way}: NLL below both simple models", ours.NLL - others.NLL.min(), others.NLL.min() > ours.NLL)
    plain, learned = means.loc["hypotension, plain prior"], means.loc["hypotension, learned prior"]
    cut = 1 - learned["φ_clinical"] / plain["φ_clinical"]
    report.verdict("hypotension: the prior cuts φ_clinical by a third", cut, cut >= 1 / 3)
    report.verdict("hypotension: with no loss of AUROC", learned.AUROC - plain.AUROC, learned.AUROC >= plain.AUROC)
    for case in ("death, reversed, Enforce", "hypotension, reversed, learned prior"):
        reported = means["conflict reported"][case]
        report.verdict(f"{case}: share of seeds with the conflict reported", reported, reported == 1)
