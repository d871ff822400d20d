"""Income and employment in Alabama, with parity between Black and White people."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.tasks.splits import split
from tfp_banana import datasets
from tfp_banana.datasets import Task
from tfp_banana.knowledge import Parity

PARITY = Parity("race", between=["Black", "White"])


def _income(data: Path) -> Task:
    """Folktables' income task in Alabama, with occupations and birthplaces in broad groups."""
    x = pd.read_csv(data / "acs_pums" / "acsincome_2018_al_40pct.csv.gz")
    y = x.pop("PINCP").to_numpy()
    x["OCCP"] //= 500
    x["POBP"] = np.digitize(x.POBP, [2, 57])  # Alabama, another state, abroad.
    race = x.RAC1P.map({0: "White", 1: "Black"}).fillna("Other")
    return Task(x.assign(race=race), y, list(x), ["RAC1P", "POBP", "SEX", "OCCP", "RELP", "COW", "MAR"])


def load(name: str, data: Path, validation: bool) -> tuple[Task, Task]:
    """The pool and the held-out rows of "income" or "employment"."""
    return split(_income(data) if name == "income" else datasets.acs_employment(data / "acs_pums"), validation)
