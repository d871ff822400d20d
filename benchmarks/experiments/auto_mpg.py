"""Fuel economy from 30 labelled cars, knowing that heavier and stronger cars use more and newer cars less."""

from typing import Any

import numpy as np

import tfp_banana as banana
from benchmarks import report
from benchmarks.baselines import simple
from benchmarks.runner import Runner
from benchmarks.tasks import fuel, networks, splits
from benchmarks.tasks.fuel import KNOWLEDGE, TOO_MUCH

CASES = (*networks.WAYS, "monotone boosting", "learned prior, with engine size too")


def run(runner: Runner) -> None:
    pool, held = fuel.load(runner.data, runner.validation)

    def measure(case: str, seed: int) -> dict[str, Any]:
        few = splits.labelled(pool, 30, seed)
        if "boosting" in case:
            return {"RMSE": np.sqrt(np.mean((simple.boosting(few, KNOWLEDGE, False).predict(held.x) - held.y) ** 2))}
        model = networks.bayesian(case, TOO_MUCH if "engine" in case else KNOWLEDGE, few, pool, "mse", seed)
        lower, upper = (bound[:, 0] for bound in model.predict_interval(held.x, 0.9))
        return {
            "RMSE": np.sqrt(np.mean((model.predict(held.x)[:, 0] - held.y) ** 2)),
            "wrong slopes, %": 100 * banana.audit(model, KNOWLEDGE, held.x, draws=1).violation[0],
            "90% coverage, %": 100 * np.mean((lower <= held.y) & (held.y <= upper)),
        }

    table = runner.table("auto_mpg", CASES, measure)
    if not runner.only:
        means = table.groupby(level=0).mean()
        for way in networks.WAYS[1:]:
            rmse, wrong, coverage = means.loc[way, ["RMSE", "wrong slopes, %", "90% coverage, %"]]
            report.verdict(f"{way}: under 1% of slopes the wrong way", wrong, wrong < 1)
            report.verdict(
                f"{way}: RMSE no worse than the others'",
                rmse,
                rmse <= means.RMSE[["plain prior", "monotone boosting"]].min(),
            )
            report.verdict(f"{way}: coverage from 85% to 95%", coverage, 85 <= coverage <= 95)
