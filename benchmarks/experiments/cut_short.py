"""Whether a fit says so when it gets a tenth of the steps that the default took, on energy and yacht."""

import warnings
from typing import Any

from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import uci
from tfp_banana.callbacks import SGHMC
from tfp_banana.exceptions import SamplingWarning


def run(runner: Runner) -> None:
    def measure(name: str, seed: int) -> dict[str, Any]:
        split = uci.load(runner.data, name, seed, runner.validation)
        tenth, found = uci.steps(uci.fitted(split, seed)) // 10, {}
        ways = {
            "max_steps": SGHMC(max_steps=tenth),
            "burn_in and thin": SGHMC(burn_in=tenth // 2, thin=-(-tenth // 100)),
        }
        for way, sampler in ways.items():
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                uci.fitted(split, seed, sampler)
            found[f"warns when cut by {way}"] = float(any(own.category is SamplingWarning for own in caught))
        return {"steps": tenth, **found}

    warned = runner.table("cut_short", ("energy", "yacht"), measure).filter(like="warns when").to_numpy().mean()
    report.verdict("every cut fit warns", warned, warned == 1)
