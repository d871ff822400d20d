"""Microcanonical Langevin dynamics against the default kernel on one budget, at the tuned step and a longer one."""

from typing import Any

import tfp_banana as banana
from benchmarks.baselines import microcanonical
from benchmarks.runner import Runner
from benchmarks.tasks import uci

KERNELS = {"Langevin": microcanonical.Longer, "microcanonical": microcanonical.Microcanonical}
CASES = [f"{name}, {kind}, {reach}" for name in ("energy", "concrete") for kind in KERNELS for reach in (1, 2)]
_BUDGET = 6200  # The shortest default fit.


def run(runner: Runner) -> None:
    def measure(case: str, seed: int) -> dict[str, Any]:
        name, kind, reach = case.split(", ")
        split = uci.load(runner.data, name, seed, runner.validation)
        model = uci.fitted(split, seed, microcanonical.sampler(KERNELS[kind], float(reach), _BUDGET))
        return {**uci.scores(model, split), "median ESS": banana.measures.diagnose(model, split.x_test).ess.median()}

    runner.table("microcanonical", CASES, measure)
