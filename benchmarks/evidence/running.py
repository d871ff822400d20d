"""Runs, tunes and remembers. Each finished fit is a line of a result file, so a run resumes where it stopped."""

import dataclasses
import functools
import json
import time
import warnings
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd

from benchmarks.evidence import methods, scoring, setups
from tfp_banana.exceptions import DivergenceError
from tfp_banana.support import files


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
        return f"{self.task}{variant}.jsonl"


@functools.lru_cache(5)
def _setup(task: str, data: Path | None, seed: int, *variant: Any) -> setups.Setup:
    return setups.decoy(data, seed, *variant) if task == "DecoyMNIST" else setups.table(task, data, seed)


class Ledger:
    """The result files in `folder`, one for each task. Several processes may write different ones at once."""

    def __init__(self, folder: Path, data: Path | None, seeds: int, quick: bool = False) -> None:
        self._folder, self._data, self.seeds, self._quick = folder, data, seeds, quick

    def _entries(self, case: Case) -> list[dict[str, Any]]:
        path = self._folder / case.file
        return [json.loads(line) for line in path.read_text("utf-8").splitlines()] if path.exists() else []

    def _entry(self, case: Case, settings: dict[str, Any], seed: int, run: bool) -> dict[str, Any] | None:
        key = {"method": case.method, "settings": settings, "seed": seed}
        found = next((entry for entry in self._entries(case) if key.items() <= entry.items()), None)
        if found is None and run:
            found = {**key, **self._fit(case, settings, seed)}
            lines = [json.dumps(entry, ensure_ascii=False) + "\n" for entry in (*self._entries(case), found)]
            with files.replacing(self._folder / case.file) as scratch:
                scratch.write_text("".join(lines), "utf-8")
            print(
                case.file,
                case.method,
                settings,
                f"seed {seed}: validation {found['validation']}, {found['seconds']} s",
                flush=True,
            )
        return found

    def _fit(self, case: Case, settings: dict[str, Any], seed: int) -> dict[str, Any]:
        setup = _setup(case.task, self._data, seed, case.mask, case.labels, case.hidden)
        keras.utils.set_random_seed(seed)
        start, found = time.process_time(), {"validation": None}
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                fitted = methods.ALL[case.method].fit(methods.Run(setup, seed, self._quick), **settings)
            except DivergenceError:
                fitted = None
        seconds = round(time.process_time() - start, 1)
        if fitted is not None and np.isfinite(goal := scoring.goal(setup, fitted)):
            found = {key: float(f"{v:.6g}") for key, v in {"validation": goal, **scoring.scores(setup, fitted)}.items()}
        said = sorted({str(w.message).partition(":")[0][:60] for w in caught if "tfp_banana" in w.category.__module__})
        return {**found, "seconds": seconds, "validation labels": len(setup.validation["y"]), "warnings": said}

    def tuned(self, case: Case, run: bool) -> dict[str, Any] | None:
        """The settings with the best validation score at seed 0; None if some have not been tried."""
        method, fixed = methods.ALL[case.method], dict(case.settings)
        case = case.shared()
        if method.after is not None:
            if (earlier := self.tuned(dataclasses.replace(case, method=method.after, settings=()), run)) is None:
                return None
            fixed.update(earlier)
        grid = [{**settings, **fixed} for settings in method.grid[: 1 if self._quick else None]]
        if len(grid) == 1:
            return grid[0]
        trials = [self._entry(case, settings, 0, run) for settings in grid]
        if None in trials:
            return None
        return max(trials, key=lambda t: -np.inf if t["validation"] is None else t["validation"])["settings"]

    def results(self, case: Case, run: bool = False) -> pd.DataFrame:
        """One row for each seed that has been run, with the tuned settings. With `run`, it runs what is missing."""
        case, settings = case.shared(), self.tuned(case, run)
        entries = [] if settings is None else [self._entry(case, settings, seed, run) for seed in range(self.seeds)]
        return pd.DataFrame([entry for entry in entries if entry is not None])
