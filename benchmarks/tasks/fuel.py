"""Fuel economy: heavier and stronger cars use more, and newer cars less."""

from pathlib import Path

import pandas as pd

from benchmarks.tasks.splits import split
from tfp_banana.datasets import Task
from tfp_banana.knowledge import Monotone

KNOWLEDGE = Monotone(["year"], ["horsepower", "weight"])
# At equal weight and power, these two have next to no effect, so insisting on one costs accuracy.
TOO_MUCH = Monotone(["year"], ["horsepower", "weight", "cylinders", "displacement"])


def load(data: Path, validation: bool) -> tuple[Task, Task]:
    names = ["mpg", "cylinders", "displacement", "horsepower", "weight", "acceleration", "year", "origin", "name"]
    x = pd.read_csv(data / "auto_mpg" / "auto-mpg.data", sep=r"\s+", names=names, na_values="?").drop(columns="name")
    y = x.pop("mpg").to_numpy()
    return split(Task(x, y, list(x), ["origin"]), validation)
