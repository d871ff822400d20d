"""A double pendulum from 50 labels, knowing that its energy cannot grow: simulated, and measured."""

from typing import Any

import numpy as np

import tfp_banana as banana
from benchmarks import harness, models, tasks

SETTINGS = ("simulated 0.005 s", "simulated 0.1 s", "measured 0.1 s")


def main() -> None:
    options = harness.arguments(__doc__)

    def measure(case: str, seed: int) -> dict[str, Any]:
        if "measured" in case:
            parts, energy = tasks.measured_pendulum(options.data), tasks.measured_energy
        else:
            parts, energy = banana.datasets.pendulum(float(case.split()[1])), banana.datasets.pendulum_energy
        pool, held = parts[0], parts[1 if options.validation else 2]
        change = np.zeros_like(held.y)
        if "copy" not in case:
            law = banana.knowledge.NonIncreasing(energy, change=True)
            change = models.bayesian(case, law, tasks.labelled(pool, 50, seed), pool, "mse", seed).predict(held.x)
        before, after = (energy({name: x[name].to_numpy() for name in x}).numpy() for x in (held.x, held.x + change))
        return {"L1": np.abs(change - held.y).mean(), "mean energy gain, J": np.maximum(after - before, 0).mean()}

    cases = [f"{setting}, {way}" for setting in SETTINGS for way in (*models.WAYS, "copy the input")]
    table = harness.Results("pendulum", options).run(cases, measure)
    if not options.only:
        means = table.groupby(level=0).mean()
        plain, copy = (means.loc[f"{SETTINGS[0]}, {way}"] for way in ("plain prior", "copy the input"))
        for way in models.WAYS[1:]:
            ours = means.loc[f"{SETTINGS[0]}, {way}"]
            harness.verdict(f"{way}: L1 below 0.010 and below copying", ours.L1, min(0.010, copy.L1) > ours.L1)
            times = plain["mean energy gain, J"] / max(ours["mean energy gain, J"], 1e-30)
            harness.verdict(f"{way}: energy gain at least 10 times below the plain prior's", times, times >= 10)


if __name__ == "__main__":
    main()
