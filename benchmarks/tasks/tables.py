"""Small tables from R packages, with 100 labels each. `tasks.json` names their targets and what is known of them."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

LABELS, _HELD = 100, 2000


class Table(NamedTuple):
    """`x` has the inputs of every row, and `few` and `held` number those with a label and those to score on."""

    x: pd.DataFrame
    y: np.ndarray
    few: np.ndarray
    held: np.ndarray
    binary: bool
    signs: dict[str, int]


def tasks(data: Path) -> dict[str, Any]:
    """Those with a binary, real or positive label."""
    described = json.loads((data / "tables" / "tasks.json").read_text("utf-8"))
    return {name: task for name, task in described.items() if task["kind"] in ("binary", "real", "positive")}


def load(data: Path, name: str, seed: int, validation: bool) -> Table:
    """A positive label is replaced by its logarithm. For `validation`, other rows get labels and are scored."""
    task, x = tasks(data)[name], pd.read_csv(data / "tables" / f"{name}.csv.gz")
    x = x[x[task["target"]].notna()].reset_index(drop=True)
    y = x.pop(task["target"])
    y = y == task["positive"] if task["kind"] == "binary" else np.log(y) if task["kind"] == "positive" else y
    order = np.random.default_rng([seed, validation]).permutation(len(x))
    signs = {**dict.fromkeys(task.get("increasing", []), 1), **dict.fromkeys(task.get("decreasing", []), -1)}
    return Table(x, y.to_numpy(float), order[:LABELS], order[LABELS:][:_HELD], task["kind"] == "binary", signs)
