"""Small tables from R packages, with few labels. `tasks.json` names their targets and what is known of them."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_banana.knowledge import Concave, Knowledge, Monotone, Order

LABELS, _HELD = 100, 2000


class Table(NamedTuple):
    """`x` has the inputs of every row, and `few` and `held` number those with a label and those to score on."""

    x: pd.DataFrame
    y: np.ndarray
    few: np.ndarray
    held: np.ndarray
    binary: bool
    signs: dict[str, int]
    orders: dict[str, list[str]]
    concave: list[str]


def described(data: Path) -> dict[str, Any]:
    return json.loads((data / "tables" / "tasks.json").read_text("utf-8"))


def read(data: Path, name: str) -> pd.DataFrame:
    """The rows that have a label."""
    x = pd.read_csv(data / "tables" / f"{name}.csv.gz")
    return x[x[described(data)[name]["target"]].notna()].reset_index(drop=True)


def signs_of(task: dict[str, Any]) -> dict[str, int]:
    return {**dict.fromkeys(task.get("increasing", []), 1), **dict.fromkeys(task.get("decreasing", []), -1)}


def knowledge(signs: dict[str, int], orders: dict[str, list[str]], concave: list[str]) -> list[Knowledge]:
    up, down = ([name for name in signs if signs[name] == sign] for sign in (1, -1))
    shapes = ([Monotone(up, down)] if signs else []) + [Order(*own) for own in orders.items()]
    return [*shapes, Concave(concave)] if concave else shapes


def tasks(data: Path) -> dict[str, Any]:
    """Those with a binary, real or positive label."""
    return {name: task for name, task in described(data).items() if task["kind"] in ("binary", "real", "positive")}


def load(data: Path, name: str, seed: int, validation: bool, labels: int = LABELS) -> Table:
    """A positive label is replaced by its logarithm. For `validation`, other rows get labels and are scored."""
    task, x = tasks(data)[name], read(data, name)
    y = x.pop(task["target"])
    y = y == task["positive"] if task["kind"] == "binary" else np.log(y) if task["kind"] == "positive" else y
    order = np.random.default_rng([seed, validation]).permutation(len(x))
    known = signs_of(task), task.get("order", {}), task.get("concave", [])
    return Table(x, y.to_numpy(float), order[:labels], order[labels:][:_HELD], task["kind"] == "binary", *known)
