"""A double pendulum from 50 labels, knowing that its energy cannot grow: simulated, and measured."""

from typing import Any

import numpy as np

from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import networks, splits, swing

SETTINGS = ("simulated 0.005 s", "simulated 0.1 s", "measured 0.1 s")


def run(runner: Runner) -> None:
    def measure(case: str, seed: int) -> dict[str, Any]:
        parts, law = swing.load(runner.data, None if "measured" in case else float(case.split()[1]))
        pool, held = parts[0], parts[1 if runner.validation else 2]
        change = np.zeros_like(held.y)
        if "copy" not in case:
            change = networks.bayesian(case, law, splits.labelled(pool, swing.LABELS, seed), pool, "mse", seed).predict(
                held.x
            )
        before, after = (
            law.quantity({name: x[name].to_numpy() for name in x}).numpy() for x in (held.x, held.x + change)
        )
        return {"L1": np.abs(change - held.y).mean(), "mean energy gain, J": np.maximum(after - before, 0).mean()}

    cases = [f"{setting}, {way}" for setting in SETTINGS for way in (*networks.WAYS, "copy the input")]
    table = runner.table("pendulum", cases, measure)
    if not runner.only:
        means = table.groupby(level=0).mean()
        plain, copy = (means.loc[f"{SETTINGS[0]}, {way}"] for way in ("plain prior", "copy the input"))
        for way in networks.WAYS[1:]:
            ours = means.loc[f"{SETTINGS[0]}, {way}"]
            report.verdict(f"{way}: L1 below 0.010 and below copying", ours.L1, min(0.010, copy.L1) > ours.L1)
            report.verdict(f"{way}: L1 no worse than the plain prior's", ours.L1 / plain.L1, ours.L1 <= plain.L1)
            times = plain["mean energy gain, J"] / max(ours["mean energy gain, J"], 1e-30)
            report.verdict(f"{way}: energy gain at least 10 times below the plain prior's", times, times >= 10)
