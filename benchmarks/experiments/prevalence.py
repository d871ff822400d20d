"""200 class-balanced ICU stays, corrected by the population's death rate as a summary over unlabeled stays."""

from typing import Any

import numpy as np
import scipy.special

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import hospital, networks


def run(runner: Runner) -> None:
    pool, held = hospital.death(runner.data, runner.validation)
    rate = float(pool.y.mean())

    def measure(case: str, seed: int) -> dict[str, Any]:
        order = np.random.default_rng(seed).permutation(len(pool.y))
        few = pool.take(np.concatenate([order[pool.y[order] == label][:100] for label in (0, 1)]))
        term = banana.callbacks.SummaryLikelihood(banana.summary.from_prevalence(rate), pool.x)
        model = networks.untrained(pool, networks.BINARY, seed)
        model.fit(few.x, few.y, callbacks=[term] if case == "summary" else [], verbose=0)
        shift = scipy.special.logit(rate) if "shift" in case else 0
        p = scipy.special.expit(model.predict(held.x)[:, 0] + shift)
        return {**report.binary_scores(held.y, p), "ECE": banana.measures.ece(held.y, p)}

    table = runner.table("prevalence", ["plain", "summary", "plain, shifted log-odds"], measure)
    if not runner.only:
        plain, ours = table.loc["plain"].mean(), table.loc["summary"].mean()
        report.verdict("ECE at most halved", ours.ECE / plain.ECE, ours.ECE <= plain.ECE / 2)
        report.verdict("AUROC within 0.01", ours.AUROC - plain.AUROC, abs(ours.AUROC - plain.AUROC) <= 0.01)
