"""Runs cases over seeds, resumes after an interruption, and prints means with standard errors."""

import argparse
import json
import os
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
from tfp_banana.support import files, randomness

ROOT = Path(__file__).parent.parent
RUNS = ROOT / "benchmarks" / "runs"


def use_device(name: str) -> str:
    if name not in ("cpu", "gpu") or (name == "gpu" and not tf.config.list_physical_devices("GPU")):
        raise argparse.ArgumentTypeError(f"TensorFlow finds no device {name!r}. Use cpu, or gpu where there is one.")
    for device in tf.config.list_physical_devices("GPU"):
        tf.config.experimental.set_memory_growth(device, True)  # Leaves room for the peers.
    if name == "cpu":
        tf.config.set_visible_devices([], "GPU")
    return name


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    default = os.environ.get("TFP_BANANA_DATA", ROOT.parent / "shared" / "data")
    parser.add_argument("--data", type=Path, default=default, help="the folder of data sets; see docs/results.md")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--validation", action="store_true", help="score on validation rows, to tune")
    parser.add_argument("--only", default="", help="run only the cases whose name contains this")
    parser.add_argument("--device", type=use_device, default="cpu", help="cpu or gpu")
    return parser


def arguments(description: str | None) -> argparse.Namespace:
    return parser(description).parse_args()


def mlp(inputs: int, hidden: int | tuple[int, ...], outputs: int) -> keras.Model:
    layers = [*(keras.layers.Dense(int(width), "relu") for width in np.ravel(hidden)), keras.layers.Dense(outputs)]
    return keras.Sequential([keras.Input((inputs,)), *layers])


class Results:
    """The results of one benchmark. A result is reused only if the code has not changed since."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self._options = options
        sources = sorted([*Path(banana.__file__).parent.rglob("*.py"), *(ROOT / "benchmarks").rglob("*.py")])
        version = randomness.digest(
            [path.read_text() for path in sources], str(options.data), options.validation, options.device
        )
        self._path = RUNS / f"{name}-{version[:8]}.json"
        self._found: dict[str, dict[str, Any]] = json.loads(self._path.read_text()) if self._path.exists() else {}

    def run(
        self, cases: Iterable[str], measure: Callable[[str, int], dict[str, Any]], seeds: int | None = None
    ) -> pd.DataFrame:
        """`measure(case, seed)` for each, printed and returned with the index (case, seed)."""
        rows = {}
        for case in (case for case in cases if self._options.only in case):
            for seed in range(seeds or self._options.seeds):
                key = f"{case} / seed {seed}"
                if key not in self._found:
                    keras.utils.set_random_seed(seed)
                    start = time.perf_counter()
                    with warnings.catch_warnings(record=True) as caught:
                        warnings.simplefilter("always")
                        found = measure(case, seed)
                    said = [str(w.message) for w in caught if w.category.__module__.startswith("tfp_banana")]
                    self._found[key] = {**found, "warnings": len(said), "seconds": time.perf_counter() - start}
                    with files.replacing(self._path) as scratch:
                        scratch.write_text(json.dumps(self._found, default=lambda value: np.asarray(value).tolist()))
                    shown = {k: f"{v:.4g}" for k, v in self._found[key].items() if np.ndim(v) == 0}
                    print(key, shown, *said, flush=True)
                rows[case, seed] = self._found[key]
        table = pd.DataFrame.from_dict(rows, orient="index")
        if rows:
            print(markdown(table.select_dtypes("number")))
        return table


def markdown(table: pd.DataFrame) -> str:
    """Mean ± standard error over seeds, one row per case."""

    def cell(values: pd.Series) -> str:
        if values.isna().all():
            return ""
        if values.name in ("seconds", "warnings"):
            return f"{values.mean():.0f}" if values.name == "seconds" else f"{(values > 0).sum()}/{len(values)}"
        error = f" ± {values.sem():.2g}" if len(values) > 1 else ""
        return f"{values.mean():.3g}{error}"

    lines = [["", *table.columns], ["---"] * (len(table.columns) + 1)]
    for case, rows in table.groupby(level=0, sort=False):
        lines.append([str(case), *(cell(rows[column]) for column in table.columns)])
    return "\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def verdict(claim: str, value: float, holds: bool) -> None:
    print(f"{'met   ' if holds else 'MISSED'} {claim}: {value:.4g}")
