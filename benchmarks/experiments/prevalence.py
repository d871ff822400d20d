"""Known rates as summaries over unlabeled rows, when the 200 labelled rows are not typical.

For death in intensive care they are balanced between the classes. For income they are chosen by schooling,
and the rate is known for each of its three levels. They are "matched", with as many high incomes as low ones at each
level, or come only from people with "no degree".
"""

import functools
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import census, hospital, networks, splits
from tfp_banana.callbacks import SummaryLikelihood
from tfp_banana.datasets import Task
from tfp_banana.summary import from_prevalence

SCHOOLING = ("SCHL < 20", "SCHL >= 20 and SCHL <= 21", "SCHL > 21")
CASES = [
    *(f"death, {way}" for way in ("plain", "summary", "summary as in the paper", "shifted log-odds")),
    *(
        f"{labels}, {way}"
        for labels in ("matched", "no degree")
        for way in ("plain", "summaries", "shifted log-odds", "shifted in each group")
    ),
]


def fitted(pool: Task, rows: np.ndarray, terms: list[SummaryLikelihood], seed: int) -> banana.BayesianModel:
    model, few = networks.untrained(pool, networks.BINARY, seed), pool.take(rows)
    model.fit(few.x, few.y, callbacks=terms, verbose=0)
    return model


def death(way: str, pool: Task, held: Task, seed: int) -> np.ndarray:
    order, rate = np.random.default_rng(seed).permutation(len(pool.y)), float(pool.y.mean())
    rows = np.concatenate([order[pool.y[order] == label][:100] for label in (0, 1)])
    terms = [SummaryLikelihood(from_prevalence(rate), pool.x, representative="paper" in way)] * ("summary" in way)
    return fitted(pool, rows, terms, seed).predict(held.x)[:, 0] + scipy.special.logit(rate) * ("shifted" in way)


def income(matched: bool, way: str, pool: Task, held: Task, seed: int) -> np.ndarray:
    order = np.random.default_rng(seed).permutation(len(pool.y))
    rates = {when: pool.y[splits.holds(when, pool.x)].mean() for when in SCHOOLING}
    terms = [SummaryLikelihood(from_prevalence(rate), pool.x, when=when) for when, rate in rates.items()]
    levels = [order[splits.holds(when, pool.x)[order]] for when in SCHOOLING]
    pairs = np.concatenate([own[pool.y[own] == label][:33] for own in levels for label in (0, 1)])
    model = fitted(pool, pairs if matched else levels[0][:200], terms * (way == "summaries"), seed)
    logits, known = (model.predict(own.x)[:, 0].astype(float) for own in (held, pool))
    for when in {"shifted log-odds": ["SCHL > 0"], "shifted in each group": SCHOOLING}.get(way, ()):
        inside = splits.holds(when, pool.x)
        logits[splits.holds(when, held.x)] += shift_to(pool.y[inside].mean(), known[inside])
    return logits


def shift_to(rate: float, logits: np.ndarray) -> float:
    """What brings the mean probability to `rate`."""
    return scipy.optimize.brentq(lambda shift: scipy.special.expit(logits + shift).mean() - rate, -30, 30)


def run(runner: Runner) -> None:
    people = census.load("income", runner.data, runner.validation)
    tasks: dict[str, Any] = {
        "death": (death, hospital.death(runner.data, runner.validation)),
        "matched": (functools.partial(income, True), people),
        "no degree": (functools.partial(income, False), people),
    }

    def measure(case: str, seed: int) -> dict[str, Any]:
        name, way = case.split(", ")
        predict, (pool, held) = tasks[name]
        p = scipy.special.expit(predict(way, pool, held, seed))
        return {**report.binary_scores(held.y, p), "ECE": banana.measures.ece(held.y, p)}

    table = runner.table("prevalence", CASES, measure)
    if not runner.only:
        excess = (table.ECE["death, summary"] - table.ECE["death, shifted log-odds"]).mean()
        report.verdict("the ECE is within 0.01 of the shift's", excess, excess <= 0.01)
        gain = table.NLL["matched, shifted log-odds"] - table.NLL["matched, summaries"]
        errors = gain.mean() / gain.sem()
        report.verdict("the summaries beat the shift in NLL by two standard errors", errors, errors >= 2)
