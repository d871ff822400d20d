"""Known death rates in intensive care, as summaries over unlabeled stays, when the 200 labelled stays are not typical.

They are "balanced" between the classes, or "chosen" by an input: only patients under 65 have labels.
"""

from typing import Any

import numpy as np
import pandas as pd
import scipy.optimize
import scipy.special

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import hospital, networks
from tfp_banana.callbacks import SummaryLikelihood
from tfp_banana.summary import from_prevalence

BANDS = ("age < 65", "age >= 65 and age < 80", "age >= 80")
CASES = [
    *(f"balanced, {way}" for way in ("plain", "summary", "summary as in the paper", "shifted log-odds")),
    *(f"chosen, {way}" for way in ("plain", "summaries", "shifted log-odds", "shifted in each group")),
]


def shift_to(rate: float, logits: np.ndarray) -> float:
    """What brings the mean probability to `rate`."""
    return scipy.optimize.brentq(lambda shift: scipy.special.expit(logits + shift).mean() - rate, -30, 30)


def run(runner: Runner) -> None:
    pool, held = hospital.death(runner.data, runner.validation)
    rate, groups = float(pool.y.mean()), {when: hospital.holds(when, pool) for when in BANDS}
    terms = {
        "summary": [SummaryLikelihood(from_prevalence(rate), pool.x)],
        "summary as in the paper": [SummaryLikelihood(from_prevalence(rate), pool.x, representative=True)],
        "summaries": [
            SummaryLikelihood(from_prevalence(pool.y[groups[when]].mean()), pool.x, when=when) for when in BANDS
        ],
    }

    def measure(case: str, seed: int) -> dict[str, Any]:
        (labels, way), order = case.split(", "), np.random.default_rng(seed).permutation(len(pool.y))
        balanced = np.concatenate([order[pool.y[order] == label][:100] for label in (0, 1)])
        few = pool.take(balanced if labels == "balanced" else order[groups[BANDS[0]][order]][:200])
        model = networks.untrained(pool, networks.BINARY, seed)
        model.fit(few.x, few.y, callbacks=terms.get(way, []), verbose=0)
        logits, known = (model.predict(own.x)[:, 0].astype(float) for own in (held, pool))
        if way == "shifted log-odds":
            logits += (
                scipy.special.logit(rate) - scipy.special.logit(few.y.mean())
                if labels == "balanced"
                else shift_to(rate, known)
            )
        for when, inside in groups.items() if way == "shifted in each group" else ():
            logits[hospital.holds(when, held)] += shift_to(pool.y[inside].mean(), known[inside])
        p = scipy.special.expit(logits)
        return {**report.binary_scores(held.y, p), "ECE": banana.measures.ece(held.y, p)}

    table = runner.table("prevalence", CASES, measure)
    if not runner.only:
        excess = (table.ECE["balanced, summary"] - table.ECE["balanced, shifted log-odds"]).mean()
        report.verdict("the ECE is within 0.01 of the shift's", excess, excess <= 0.01)
        gain: pd.Series = table.NLL["chosen, shifted log-odds"] - table.NLL["chosen, summaries"]
        errors = gain.mean() / gain.sem()
        report.verdict("the summaries beat the shift in NLL by two standard errors", errors, errors >= 2)
