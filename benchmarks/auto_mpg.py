"""Fuel economy from 30 labelled cars, knowing that heavier and stronger cars use more and newer cars less."""

from typing import Any

import numpy as np

import tfp_banana as banana
from benchmarks import harness, models, tasks

KNOWLEDGE = banana.knowledge.Monotone(["year"], ["horsepower", "weight"])
# At equal weight and power, these two have next to no effect, so insisting on one costs accuracy.
TOO_MUCH = banana.knowledge.Monotone(["year"], ["horsepower", "weight", "cylinders", "displacement"])
CASES = (*models.WAYS, "monotone boosting", "learned prior, with engine size too")


def main() -> None:
    options = harness.arguments(__doc__)
    pool, held = tasks.split(tasks.auto_mpg(options.data), options.validation)

    def measure(case: str, seed: int) -> dict[str, Any]:
        few = tasks.labelled(pool, 30, seed)
        if "boosting" in case:
            return {"RMSE": np.sqrt(np.mean((models.boosting(few, KNOWLEDGE, False).predict(held.x) - held.y) ** 2))}
        model = models.bayesian(case, TOO_MUCH if "engine" in case else KNOWLEDGE, few, pool, "mse", seed)
        lower, upper = (bound[:, 0] for bound in model.predict_interval(held.x, 0.9))
        return {
            "RMSE": np.sqrt(np.mean((model.predict(held.x)[:, 0] - held.y) ** 2)),
            "wrong slopes, %": 100 * banana.audit(model, KNOWLEDGE, held.x, draws=1).violation[0],
            "90% coverage, %": 100 * np.mean((lower <= held.y) & (held.y <= upper)),
        }

    table = harness.Results("auto_mpg", options).run(CASES, measure)
    if not options.only:
        means = table.groupby(level=0).mean()
        for way in models.WAYS[1:]:
            rmse, wrong, coverage = means.loc[way, ["RMSE", "wrong slopes, %", "90% coverage, %"]]
            harness.verdict(f"{way}: under 1% of slopes the wrong way", wrong, wrong < 1)
            harness.verdict(
                f"{way}: RMSE no worse than the others'",
                rmse,
                rmse <= means.RMSE[["plain prior", "monotone boosting"]].min(),
            )
            harness.verdict(f"{way}: coverage from 85% to 95%", coverage, 85 <= coverage <= 95)


if __name__ == "__main__":
    main()
