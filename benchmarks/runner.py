"""Runs cases over seeds. Each result is a line of a file, with a hash of the source code that made it."""

import argparse
import functools
import json
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

import tfp_banana as banana
from benchmarks import report
from tfp_banana.support import files, randomness

ROOT = Path(__file__).parent.parent
RESULTS, RUNS = ROOT / "benchmarks" / "results", ROOT / "benchmarks" / "runs"

Entry = dict[str, Any]


def use_device(name: str) -> str:
    if name not in ("cpu", "gpu") or (name == "gpu" and not tf.config.list_physical_devices("GPU")):
        raise argparse.ArgumentTypeError(f"TensorFlow finds no device {name!r}. Use cpu, or gpu where there is one.")
    for device in tf.config.list_physical_devices("GPU"):
        tf.config.experimental.set_memory_growth(device, True)  # Leaves room for the peers.
    if name == "cpu":
        tf.config.set_visible_devices([], "GPU")
    return name


@functools.cache
def source() -> str:
    paths = [*sorted(Path(banana.__file__).parent.rglob("*.py")), *sorted((ROOT / "benchmarks").rglob("*.py"))]
    return randomness.digest([path.read_text("utf-8") for path in paths])[:12]


class Ledger:
    """The result files in `folder`. Several processes may write different ones at once.

    If it is `measuring`, it runs what is missing or stale, and so resumes where it stopped. Otherwise it only reads,
    and notes in `stale` which of the lines that it gave out come from other source code.
    """

    def __init__(self, folder: Path, measuring: bool) -> None:
        self.folder, self.measuring, self.stale = folder, measuring, set[str]()

    def entries(self, file: str) -> list[Entry]:
        path = self.folder / f"{file}.jsonl"
        return [json.loads(line) for line in path.read_text("utf-8").splitlines()] if path.exists() else []

    def entry(self, file: str, method: str, settings: Entry, seed: int, measure: Callable[[], Entry]) -> Entry | None:
        key = {"method": method, "settings": settings, "seed": seed}
        found = next((entry for entry in self.entries(file) if key.items() <= entry.items()), None)
        if found is not None and found.get("source") == source():
            return found
        if not self.measuring:
            self.stale |= {f"{file} {key}"} if found else set()
            return found
        found = {**key, **_measured(measure, seed), "source": source()}
        others = [entry for entry in self.entries(file) if not key.items() <= entry.items()]
        lines = [json.dumps(e, ensure_ascii=False, default=lambda v: np.asarray(v).tolist()) for e in (*others, found)]
        with files.replacing(self.folder / f"{file}.jsonl") as scratch:
            scratch.write_text("\n".join(lines) + "\n", "utf-8")
        found = json.loads(lines[-1])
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
        self.ledger = Ledger(folder, measuring=not options.report)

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
                own = {k: v for k, v in found.items() if k not in ("method", "settings", "seed", "source", "seconds")}
                rows[case, seed] = {**own, "warnings": len(found["warnings"]), "seconds": found["seconds"]}
        table = pd.DataFrame.from_dict(rows, orient="index")
        if rows:
            print(report.markdown(table.select_dtypes("number")))
        return table
