"""Data sets that only the benchmarks use. Each test split is fixed, and tuning never sees it."""

import csv
import functools
import io
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana.datasets import Task, mimic_hypotension


def split(task: Task, validation: bool, held: float = 0.5) -> tuple[Task, Task]:
    """The rows to learn from and those to score on. To tune, the first part is split again."""
    order = np.random.default_rng(2024).permutation(len(task.y))
    test, train = np.split(order, [int(held * len(order))])
    return split(task.take(train), False, 0.35) if validation else (task.take(train), task.take(test))


def labelled(task: Task, count: int, seed: int) -> Task:
    return task.take(np.random.default_rng(seed).permutation(len(task.y))[:count])


def acs_income(data: Path) -> Task:
    """Folktables' income task in Alabama, with occupations and birthplaces in broad groups."""
    x = pd.read_csv(data / "acs_pums" / "acsincome_2018_al_40pct.csv.gz")
    y = x.pop("PINCP").to_numpy()
    x["OCCP"] //= 500
    x["POBP"] = np.digitize(x.POBP, [2, 57])  # Alabama, another state, abroad.
    race = x.RAC1P.map({0: "White", 1: "Black"}).fillna("Other")
    return Task(x.assign(race=race), y, list(x), ["RAC1P", "POBP", "SEX", "OCCP", "RELP", "COW", "MAR"])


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


def intensive_care(data: Path, validation: bool) -> tuple[Task, Task]:
    """Set a to learn from and set b to score on; to tune, two halves of set a."""
    return split(physionet(data, "a"), False) if validation else (physionet(data, "a"), physionet(data, "b"))


@functools.cache
def hypotension(data: Path, validation: bool, seed: int) -> tuple[Task, Task]:
    """Hours of the MIMIC-IV demo. A test split has only ten patients, so each seed takes another."""
    folder = data / "mimic_iv_demo"
    subset = folder / "derived" / "chartevents_subset.csv.gz"
    parts = mimic_hypotension(folder, chartevents=subset if subset.exists() else None, seed=seed)
    return parts[0], parts[1 if validation else 2]


def auto_mpg(data: Path) -> Task:
    names = ["mpg", "cylinders", "displacement", "horsepower", "weight", "acceleration", "year", "origin", "name"]
    x = pd.read_csv(data / "auto_mpg" / "auto-mpg.data", sep=r"\s+", names=names, na_values="?").drop(columns="name")
    y = x.pop("mpg").to_numpy()
    return Task(x, y, list(x), ["origin"])


def measured_pendulum(data: Path) -> tuple[Task, Task, Task]:
    """A real swing, 0.1 s ahead, with angles from the lowest point. Its seconds are dealt out in turn.

    The swing dies down, so a split in time order would test only on the smallest motions.
    """
    x = pd.read_csv(data / "double_pendulum" / "free_swing_100hz.csv").drop(columns="t") - [np.pi, 0, np.pi, 0]
    task = Task(x.iloc[:-10], (x.shift(-10) - x).to_numpy()[:-10], list(x))
    second, tick = np.divmod(np.arange(len(task.y)), 100)
    train, validation, test = (
        task.take(np.flatnonzero(np.isin(second % 5, own) & (tick < 90))) for own in ([0, 2, 4], [1], [3])
    )
    return train, validation, test


def measured_energy(state: dict[str, Any]) -> tf.Tensor:
    """Joules, with the rigid arms' masses, lengths and moments of inertia as the data set gives them."""
    m1, m2, a1, a2, length, i1, i2, g = (
        0.093844,
        0.137596,
        0.108565,
        0.116779,
        0.172719,
        4.37529e-4,
        1.26883e-3,
        9.80858,
    )
    t1, w1, t2, w2 = (state[name] for name in ("theta1", "omega1", "theta2", "omega2"))
    kinetic = ((m1 * a1**2 + m2 * length**2 + i1) * w1**2 + (m2 * a2**2 + i2) * w2**2) / 2
    kinetic += m2 * length * a2 * w1 * w2 * tf.cos(t1 - t2)
    return kinetic + g * ((m1 * a1 + m2 * length) * (1 - tf.cos(t1)) + m2 * a2 * (1 - tf.cos(t2)))
