"""Intensive care with 100 labels: death in PhysioNet 2012, and hypotension in the MIMIC-IV demo."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

import tfp_banana as banana
from benchmarks import harness, models, tasks
from tfp_banana.datasets import CLINICAL_RULE, Task
from tfp_banana.knowledge import Monotone, Rule
from tfp_banana.knowledge.conditions import Condition

# Textbook directions of risk that also hold in the training split with the other measurements held equal.
RISES, FALLS = ["age", "lactate", "bun"], ["urine", "bicarbonate"]
DEATH = (*models.WAYS, "learned prior and Enforce", "logistic regression", "monotone boosting", "reversed, Enforce")
HYPOTENSION = (*models.WAYS, "reversed, learned prior")


def holds(condition: str, task: Task) -> np.ndarray:
    return Condition(condition)(lambda name: task.x[name].to_numpy())


def death_knowledge(pool: Task, reverse: bool = False) -> list[Any]:
    """Directions, and the training split's death rates, give or take a third, where the paper's rule holds
    and overall."""
    inside = holds(CLINICAL_RULE, pool)
    high, overall = (pool.y[~inside if reverse else inside].mean(), pool.y.mean())
    rules = [
        Rule(when, rate=np.round([rate * 2 / 3, rate * 4 / 3], 2), name=name)
        for when, rate, name in ((CLINICAL_RULE, high, "the rule's rate"), (None, overall, "the overall rate"))
    ]
    return [Monotone(FALLS, RISES) if reverse else Monotone(RISES, FALLS), *rules]


def watching(fit: Any) -> tuple[Any, bool]:
    """The result of `fit()`, and whether it reported a conflict with the labels."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = fit()
    for warning in caught:
        warnings.warn(warning.message, stacklevel=1)
    return model, any("in conflict with the labels" in str(warning.message) for warning in caught)


def main() -> None:
    options = harness.arguments(__doc__)

    def death(case: str, seed: int) -> dict[str, Any]:
        pool, held = tasks.intensive_care(options.data, options.validation)
        few, knowledge = tasks.labelled(pool, 100, seed), death_knowledge(pool, "reversed" in case)
        if case.endswith(("regression", "boosting")):
            model = (
                models.logistic(few, pool) if "logistic" in case else models.boosting(few, knowledge[0], classify=True)
            )
            return models.binary_scores(held.y, model.predict_proba(held.x)[:, 1])
        model, conflict = watching(lambda: models.bayesian(case, knowledge, few, pool, models.BINARY, seed))
        wrong = banana.audit(model, Monotone(RISES, FALLS), held.x, draws=1).violation[0]
        scores = models.binary_scores(held.y, model.predict_proba(held.x)[:, 0])
        return {**scores, "wrong slopes, %": 100 * wrong, "conflict reported": float(conflict)}

    def hypotension(case: str, seed: int) -> dict[str, Any]:
        pool, held = tasks.hypotension(options.data, options.validation, seed)
        rule = Rule(CLINICAL_RULE, then=0 if "reversed" in case else 1)
        few = tasks.labelled(pool, 100, seed)
        model, conflict = watching(lambda: models.bayesian(case, rule, few, pool, models.BINARY, seed))
        p = model.predict_proba(held.x)[:, 0]
        phi = np.mean(holds(CLINICAL_RULE, held) * (1 - p))
        return {**models.binary_scores(held.y, p), "φ_clinical": phi, "conflict reported": float(conflict)}

    tables = [
        harness.Results("death", options).run([f"death, {case}" for case in DEATH], death),
        harness.Results("hypotension", options).run([f"hypotension, {case}" for case in HYPOTENSION], hypotension),
    ]
    if options.only:
        return
    means = pd.concat(tables).groupby(level=0).mean()
    simple = means.loc[["death, logistic regression", "death, monotone boosting"]]
    for way in DEATH[1:4]:
        ours = means.loc[f"death, {way}"]
        gain = ours.AUROC - means.AUROC["death, plain prior"]
        harness.verdict(f"{way}: adds at least 0.03 AUROC", gain, gain >= 0.03)
        harness.verdict(
            f"{way}: AUROC above both simple models", ours.AUROC - simple.AUROC.max(), simple.AUROC.max() < ours.AUROC
        )
        harness.verdict(
            f"{way}: NLL below both simple models", ours.NLL - simple.NLL.min(), simple.NLL.min() > ours.NLL
        )
    plain, learned = means.loc["hypotension, plain prior"], means.loc["hypotension, learned prior"]
    cut = 1 - learned["φ_clinical"] / plain["φ_clinical"]
    harness.verdict("hypotension: the prior cuts φ_clinical by a third", cut, cut >= 1 / 3)
    harness.verdict("hypotension: with no loss of AUROC", learned.AUROC - plain.AUROC, learned.AUROC >= plain.AUROC)
    for case in ("death, reversed, Enforce", "hypotension, reversed, learned prior"):
        reported = means["conflict reported"][case]
        harness.verdict(f"{case}: share of seeds with the conflict reported", reported, reported == 1)


if __name__ == "__main__":
    main()
