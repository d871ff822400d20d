"""Intensive care: death in PhysioNet 2012, and hypotension in the MIMIC-IV demo."""

import csv
import functools
import io
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.tasks.splits import holds, split
from tfp_banana.datasets import CLINICAL_RULE, Task, mimic_hypotension
from tfp_banana.knowledge import Knowledge, Monotone, Rule

# Textbook directions of risk that also hold in the training split with the other measurements held equal.
RISES, FALLS = ["age", "lactate", "bun"], ["urine", "bicarbonate"]


@functools.cache
def physionet(data: Path, part: str) -> Task:
    """Death in hospital, for the stays of set `part` that have all eight measurements in their first 48 h.

    Laboratory values are the last ones, pressure is the mean, and urine is in mL/h.
    """
    names = {"Age": "age", "Weight": "weight", "MAP": "map", "NIMAP": "map", "Urine": "urine"}
    names |= {"Creatinine": "creatinine", "Lactate": "lactate", "HCO3": "bicarbonate", "BUN": "bun"}
    summaries = {"weight": lambda v: v[0], "map": np.mean, "urine": lambda v: sum(v) / 48}
    rows = {}
    with tarfile.open(data / "physionet2012" / f"set-{part}.tar.gz") as archive:
        for member in archive:
            if (file := archive.extractfile(member)) is not None:
                seen: dict[str, list[float]] = {}
                for _, parameter, value in csv.reader(io.TextIOWrapper(file)):
                    if parameter in names and float(value) > (-1 if parameter == "Urine" else 0):
                        seen.setdefault(names[parameter], []).append(float(value))
                rows[int(Path(member.name).stem)] = {k: summaries.get(k, lambda v: v[-1])(v) for k, v in seen.items()}
    x = pd.DataFrame.from_dict(rows, orient="index")[list(dict.fromkeys(names.values()))].dropna().sort_index()
    outcomes = pd.read_csv(data / "physionet2012" / f"Outcomes-{part}.txt", index_col="RecordID")
    return Task(x.reset_index(drop=True), outcomes.loc[x.index, "In-hospital_death"].to_numpy(), list(x))


def death(data: Path, validation: bool) -> tuple[Task, Task]:
    """Set a to learn from and set b to score on; to tune, two halves of set a."""
    return split(physionet(data, "a"), False) if validation else (physionet(data, "a"), physionet(data, "b"))


@functools.cache
def hypotension(data: Path, validation: bool, seed: int) -> tuple[Task, Task]:
    """Hours of the MIMIC-IV demo. A test split has only ten patients, so each seed takes another."""
    folder = data / "mimic_iv_demo"
    subset = folder / "derived" / "chartevents_subset.csv.gz"
    parts = mimic_hypotension(folder, chartevents=subset if subset.exists() else None, seed=seed)
    return parts[0], parts[1 if validation else 2]


def death_knowledge(pool: Task, reverse: bool = False) -> list[Knowledge]:
    """Directions, and the training split's death rates, give or take a third, where the paper's rule holds
    and overall."""
    inside = holds(CLINICAL_RULE, pool.x)
    high = pool.y[~inside if reverse else inside].mean()
    overall = pool.y.mean()
    rules = [
        Rule(when, rate=np.round([rate * 2 / 3, rate * 4 / 3], 2), name=name)
        for when, rate, name in ((CLINICAL_RULE, high, "the rule's rate"), (None, overall, "the overall rate"))
    ]
    return [Monotone(FALLS, RISES) if reverse else Monotone(RISES, FALLS), *rules]
