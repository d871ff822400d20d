"""The default fit against NumPyro's NUTS, on energy and concrete. Compilation counts for both."""

import time
from typing import Any

import numpy as np
import scipy.special
import scipy.stats

from benchmarks import report
from benchmarks.baselines import with_numpyro
from benchmarks.runner import Runner
from benchmarks.tasks import uci
from tfp_banana.network import compiler

NAMES = ("energy", "concrete")
RIVALS = {"NUTS": True, "NUTS with fixed scales": False}


def _log_likelihood(y: np.ndarray, means: np.ndarray, noises: np.ndarray) -> float:
    """Of the draws as they are, or smoothed as the library smooths its own: whichever is higher."""
    smoothed = means.mean(0) + (means - means.mean(0)) / np.sqrt(2), np.sqrt(noises**2 + means.var(0) / 2)
    each = (scipy.stats.norm.logpdf(y, *own) for own in ((means, noises), smoothed))
    return max(np.mean(scipy.special.logsumexp(own, 0) - np.log(len(means))) for own in each)


def run(runner: Runner) -> None:
    def measure(name: str, seed: int) -> dict[str, Any]:
        split = uci.load(runner.data, name, seed, runner.validation)
        compiler.SHARED.clear()
        start = time.perf_counter()
        ours = uci.scores(uci.fitted(split, seed), split)["log-likelihood"]
        found, seconds = {"log-likelihood": ours}, time.perf_counter() - start
        for rival, learned in RIVALS.items():
            start = time.perf_counter()
            draws = with_numpyro.nuts(split.x, split.y, split.x_test, split.units, learned, seed)
            found[rival] = _log_likelihood(split.y_test, *draws)
            found[f"share of the time of {rival}"] = seconds / (time.perf_counter() - start)
        return found

    for name, rows in runner.table("nuts", NAMES, measure).groupby(level=0):
        for rival in RIVALS:
            behind, share = np.mean(rows[rival] - rows["log-likelihood"]), rows[f"share of the time of {rival}"].mean()
            report.verdict(f"{name}: at most 0.15 behind {rival}", behind, behind <= 0.15)
            report.verdict(f"{name}: at most a tenth of the time of {rival}", share, share <= 0.1)
