"""Runs cases over seeds. Each result is a line of a file, with the commit, the versions and the data that made it."""

import argparse
import functools
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from benchmarks import canaries, report
from tfp_banana.datasets.sources import sha256
from tfp_banana.support import files, randomness

ROOT = Path(__file__).parent.parent
RESULTS, RUNS = ROOT / "benchmarks" / "results", ROOT / "benchmarks" / "runs"

Entry = dict[str, Any]
BASELINES = {
    *("linear", "boosting", "forest", "linear model", "logistic regression", "monotone boosting", "copy the input"),
    *("Lagrangian", "Lagrangian ensemble", "MC dropout", "deep ensemble", "as trained", "fine-tuned on the penalty"),
    *("mixed model", "statsmodels", "boosted mixed model", "Gaussian process"),
}
"""How the name of a case ends if it is none of this library's methods."""
NOT_SCORES = ("method", "settings", "seed", "seconds", "commit", "versions", "data", "canaries")


def use_device(name: str) -> str:
    if name not in ("cpu", "gpu") or (name == "gpu" and not tf.config.list_physical_devices("GPU")):
        raise argparse.ArgumentTypeError(f"TensorFlow finds no device {name!r}. Use cpu, or gpu where there is one.")
    for device in tf.config.list_physical_devices("GPU"):
        tf.config.experimental.set_memory_growth(device, True)  # Leaves room for the peers.
    if name == "cpu":
        tf.config.set_visible_devices([], "GPU")
    return name


@functools.cache
def provenance() -> Entry:
    """The commit ends in "-dirty" if the code had changed since."""
    git = ["git", "-C", str(ROOT)]
    commit = subprocess.run([*git, "rev-parse", "--short", "HEAD"], capture_output=True, text=True).stdout.strip()
    changed = subprocess.run([*git, "status", "--porcelain", "*.py"], capture_output=True).stdout
    versions = {module.__name__: module.__version__ for module in (tf, keras, np)}
    return {"commit": commit + "-dirty" * bool(changed) or None, "versions": versions}


@functools.cache
def folder_hash(folder: Path) -> str:
    return randomness.digest([sha256(path) for path in sorted(folder.rglob("*")) if path.is_file()])[:12]


class Ledger:
    """The result files in `folder`. Several processes may write different ones at once.

    If it is `measuring`, it runs what is missing or stale, and so resumes where it stopped. Otherwise it only reads,
    and notes in `stale` which of the lines that it gave out are so. A result is stale if a data set has changed, or
    if one of the `watched` canaries has moved since. A baseline does not run this library's fit, and has no canary.
    """

    def __init__(self, folder: Path, measuring: bool, watched: Sequence[str] = (), data: Path | None = None) -> None:
        self.folder, self.measuring, self.stale = folder, measuring, set[str]()
        self._watched, self._data, self._opened = watched, data and data.resolve(), set[str]()
        if self._data and measuring:
            sys.addaudithook(self._note_opened)

    def _note_opened(self, event: str, arguments: tuple) -> None:
        is_path = event == "open" and isinstance(arguments[0], str | Path)
        if is_path and self._data and (path := Path(arguments[0]).resolve()).parent.is_relative_to(self._data):
            self._opened.add(path.relative_to(self._data).parts[0])

    def is_stale(self, entry: Entry) -> bool:
        hashes = entry.get("data", {}) if self._data else {}
        folders = {self._data / name: digest for name, digest in hashes.items()}
        return any(folder.is_dir() and folder_hash(folder) != digest for folder, digest in folders.items()) or any(
            canaries.has_moved(name, value) for name, value in entry["canaries"].items() if name in self._watched
        )

    def _record(self, method: str) -> Entry:
        watched = [] if method.rpartition(", ")[2] in BASELINES else self._watched
        data = {name: folder_hash(self._data / name) for name in sorted(self._opened) if self._data}
        return {**provenance(), "data": data, "canaries": {name: canaries.value(name) for name in watched}}

    def entries(self, file: str) -> list[Entry]:
        path = self.folder / f"{file}.jsonl"
        return [json.loads(line) for line in path.read_text("utf-8").splitlines()] if path.exists() else []

    def _write(self, file: str, entries: Iterable[Entry]) -> None:
        lines = (json.dumps(entry, ensure_ascii=False, default=lambda v: np.asarray(v).tolist()) for entry in entries)
        with files.replacing(self.folder / f"{file}.jsonl") as scratch:
            scratch.write_text("".join(f"{line}\n" for line in lines), "utf-8")

    def forget(self, file: str, case: str) -> None:
        """Drops the results of a case, for a change that no canary and no hash of the data would show."""
        self._write(file, [entry for entry in self.entries(file) if entry["method"] != case])

    def entry(self, file: str, method: str, settings: Entry, seed: int, measure: Callable[[], Entry]) -> Entry | None:
        key = {"method": method, "settings": settings, "seed": seed}
        found = next((entry for entry in self.entries(file) if key.items() <= entry.items()), None)
        if found is not None and not self.is_stale(found):
            return found
        if not self.measuring:
            self.stale |= {f"{file} {key}"} if found else set()
            return found
        found = {**key, **_measured(measure, seed), **self._record(method)}
        self._write(file, [*(entry for entry in self.entries(file) if not key.items() <= entry.items()), found])
        found = self.entries(file)[-1]
        shown = {name: f"{value:.4g}" for name, value in found.items() if isinstance(value, float)}
        print(file, method, settings or "", f"seed {seed}", shown, *found["warnings"], flush=True)
        return found


def _measured(measure: Callable[[], Entry], seed: int) -> Entry:
    keras.utils.set_random_seed(seed)
    start = time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = measure()
    said = {str(own.message).partition(":")[0][:60] for own in caught if "tfp_banana" in own.category.__module__}
    return {"seconds": time.perf_counter() - start, **found, "warnings": sorted(said)}


class Runner:
    """The command's options, and the ledger that they choose. Only results on test rows and a CPU are committed."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.data, self.validation, self.only = options, options.data, options.validation, options.only
        variant = "-".join(["validation"] * options.validation + ["gpu"] * (options.device == "gpu"))
        self.pictures: Path = options.folder or RUNS
        folder = self.pictures / variant if variant else options.folder or RESULTS
        self.ledger = Ledger(folder, not options.report, canaries.of(options.experiment), options.data)

    def table(
        self, name: str, cases: Iterable[str], measure: Callable[[str, int], Entry], seeds: int | None = None
    ) -> pd.DataFrame:
        """`measure(case, seed)` for each, printed and returned with the index (case, seed)."""
        rows = {}
        for case in (case for case in cases if self.only in case):
            for seed in range(seeds or self.options.seeds):
                found = self.ledger.entry(name, case, {}, seed, functools.partial(measure, case, seed))
                if found is None:
                    raise SystemExit(f"{name} has no result for {case!r} with seed {seed}. Leave --report out.")
                own = {k: v for k, v in found.items() if k not in NOT_SCORES}
                rows[case, seed] = {**own, "warnings": len(found["warnings"]), "seconds": found["seconds"]}
        table = pd.DataFrame.from_dict(rows, orient="index")
        if rows:
            print(report.markdown(table.select_dtypes("number")))
        return table
