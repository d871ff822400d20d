"""Tunes each method on validation rows, and then fits it with every seed."""

import dataclasses
import functools
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.experiments.evidence import methods, scoring, setups
from benchmarks.runner import Ledger
from tfp_banana.exceptions import DivergenceError


@dataclasses.dataclass(frozen=True)
class Case:
    """A method on a task. `mask`, `labels` and `hidden` are DecoyMNIST's; `settings` are fixed, and never tuned."""

    task: str
    method: str
    mask: str = "corners"
    labels: int = 500
    hidden: int = 8
    settings: tuple[tuple[str, Any], ...] = ()

    def shared(self) -> "Case":
        """A method that knows no mask is run once for both."""
        blind = self.mask == "blank" and not methods.ALL[self.method].informed
        return dataclasses.replace(self, mask="corners") if blind else self

    @property
    def file(self) -> str:
        variant = f"-{self.mask}-{self.labels}-{self.hidden}" if self.task == "DecoyMNIST" else ""
        return f"{self.task}{variant}"


@functools.lru_cache(5)
def _setup(task: str, data: Path | None, seed: int, *variant: Any) -> setups.Setup:
    return setups.images(data, seed, *variant) if task == "DecoyMNIST" else setups.table(task, data, seed)


class Study:
    """The cases in a ledger, which has one file for each task."""

    def __init__(self, ledger: Ledger, data: Path | None, seeds: int, quick: bool = False) -> None:
        self._ledger, self._data, self.seeds, self._quick = ledger, data, seeds, quick

    def _entry(self, case: Case, settings: dict[str, Any], seed: int) -> dict[str, Any] | None:
        return self._ledger.entry(case.file, case.method, settings, seed, lambda: self._fit(case, settings, seed))

    def _fit(self, case: Case, settings: dict[str, Any], seed: int) -> dict[str, Any]:
        setup = _setup(case.task, self._data, seed, case.mask, case.labels, case.hidden)
        start, found = time.process_time(), {"validation": None}
        try:
            fitted = methods.ALL[case.method].fit(methods.Run(setup, seed, self._quick), **settings)
        except DivergenceError:
            fitted = None
        seconds = round(time.process_time() - start, 1)
        if fitted is not None and np.isfinite(goal := scoring.goal(setup, fitted)):
            found = {key: float(f"{v:.6g}") for key, v in {"validation": goal, **scoring.scores(setup, fitted)}.items()}
        return {**found, "seconds": seconds, "validation labels": len(setup.validation["y"])}

    def tuned(self, case: Case) -> dict[str, Any] | None:
        """The settings with the best validation score at seed 0; None if some have not been tried."""
        method, fixed = methods.ALL[case.method], dict(case.settings)
        case = case.shared()
        if method.after is not None:
            if (earlier := self.tuned(dataclasses.replace(case, method=method.after, settings=()))) is None:
                return None
            fixed.update(earlier)
        best = self._best(case, [{**settings, **fixed} for settings in method.grid])
        if best is None or method.after is None:
            return best
        return self._best(case, [{**best, **settings} for settings in methods.ALL[method.after].grid])

    def _best(self, case: Case, grid: list[dict[str, Any]]) -> dict[str, Any] | None:
        if len(grid) == 1 or self._quick:
            return grid[0]
        trials = [self._entry(case, settings, 0) for settings in grid]
        if None in trials:
            return None
        return max(trials, key=lambda t: -np.inf if t["validation"] is None else t["validation"])["settings"]

    def results(self, case: Case) -> pd.DataFrame:
        """One row for each seed that has been run, with the tuned settings."""
        case, settings = case.shared(), self.tuned(case)
        entries = [] if settings is None else [self._entry(case, settings, seed) for seed in range(self.seeds)]
        return pd.DataFrame([entry for entry in entries if entry is not None])
