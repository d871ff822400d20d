"""The hourly hypotension task of Banana's Appendix G.3, from MIMIC-IV's own tables."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from tfp_banana.datasets import sources
from tfp_banana.datasets.sources import Task
from tfp_banana.support import checks, files, randomness

CLINICAL_RULE = "(lactate > 2.2 and bicarbonate < 22) or (creatinine > 1.2 and bun > 20 and urine < 30)"
"""Where the paper says to intervene. It gives the first two thresholds. The others are the usual upper
limits of creatinine and urea nitrogen, in mg/dL, and oliguria, in mL/h."""

_DEMO_URL = "https://physionet.org/files/mimic-iv-demo/2.2/"
_TABLES = (
    "hosp/patients",
    "hosp/admissions",
    "hosp/labevents",
    "icu/icustays",
    "icu/chartevents",
    "icu/outputevents",
    "icu/inputevents",
)
_INPUTS = ["map", "age", "urine", "weight", "creatinine", "lactate", "bicarbonate", "bun"]
_CHART = {220052: "map", 220181: "map", 225312: "map", 226512: "weight", 224639: "weight"}
_LABS = {50813: "lactate", 50882: "bicarbonate", 50912: "creatinine", 51006: "bun"}
_URINE = [*range(226557, 226562), *range(226563, 226566), 226567, 226584, 227489]
_IRRIGANT = 227488
_VASOPRESSORS = [
    221906,  # Norepinephrine
    *(221289, 229617),  # Epinephrine
    *(221749, 229630, 229631, 229632),  # Phenylephrine
    222315,  # Vasopressin
    *(229709, 229764),  # Angiotensin II
    *(221662, 221653),  # Dopamine and dobutamine
]
_POSSIBLE = {
    "map": (20, 200),
    "weight": (25, 350),
    "lactate": (0.1, 30),
    "bicarbonate": (2, 60),
    "creatinine": (0.1, 30),
    "bun": (1, 300),
}
_HOUR = pd.Timedelta(hours=1)
_MIN_HOURS, _URINE_HOURS = 24, 6


def _checksums(folder: Path) -> dict[str, str]:
    listing = folder / "SHA256SUMS.txt"
    lines = listing.read_text().splitlines() if listing.exists() else []
    return {line.split()[-1]: line.split()[0] for line in lines if line.strip()}


def _download_demo() -> Path:
    folder = sources.cache_folder() / "mimic-iv-demo-2.2"
    sources.download(_DEMO_URL + "SHA256SUMS.txt", folder / "SHA256SUMS.txt")
    sums = _checksums(folder)
    for name in (f"{table}.csv.gz" for table in _TABLES):
        sources.download(_DEMO_URL + name, folder / name, sums.get(name, "not listed"))
    return folder


def _locate(folder: Path, chartevents: files.PathLike | None) -> dict[str, Path]:
    paths, sums = {}, _checksums(folder)
    for table in _TABLES:
        options = [folder / f"{table}.csv.gz", folder / f"{table}.csv"]
        if table == "icu/chartevents" and chartevents is not None:
            options = [Path(chartevents)]
        path = next((option for option in options if option.is_file()), None)
        if path is None:
            other = " If it is elsewhere, pass chartevents=." if table == "icu/chartevents" else ""
            raise FileNotFoundError(f"There is no {options[0]}. Pass the folder that holds hosp/ and icu/.{other}")
        paths[table.partition("/")[2]] = path
    for name, expected in sums.items():
        if folder / name in paths.values() and sources.sha256(folder / name) != expected:
            raise ValueError(f"{folder / name} does not match SHA256SUMS.txt. Download it again.")
    return paths


def _cohort(paths: dict[str, Path]) -> pd.DataFrame:
    """The first stay of each patient, if they are 18 to 89 and it lasts a day, by `subject_id`."""
    stays = sources.read_table(paths["icustays"], ["subject_id", "hadm_id", "stay_id"], ["intime", "outtime"])
    stays = stays.sort_values("intime").drop_duplicates("subject_id")
    stays = stays.merge(sources.read_table(paths["patients"], ["subject_id", "anchor_age", "anchor_year"]))
    stays = stays.merge(sources.read_table(paths["admissions"], ["hadm_id"], ["admittime"]))
    stays["age"] = stays.anchor_age + stays.admittime.dt.year - stays.anchor_year
    stays["hours"] = np.ceil((stays.outtime - stays.intime) / _HOUR)
    chosen = stays[stays.age.between(18, 89) & (stays.hours >= _MIN_HOURS)]
    if chosen.empty:
        raise ValueError(f"{paths['icustays']} has no first stay of an adult that lasts {_MIN_HOURS} hours.")
    return chosen.astype({"subject_id": int, "hours": int}).set_index("subject_id").sort_index()


def _events(
    path: Path, cohort: pd.DataFrame, items: list[int], numbers: list[str], times: list[str], lead: int
) -> Iterator[pd.DataFrame]:
    """The cohort's events up to `lead` hours before their stay, with times in hours since it began."""
    for chunk in sources.read_chunks(path, ["subject_id", "itemid", *numbers], times, items):
        chunk = chunk[chunk.subject_id.isin(cohort.index)].dropna().astype({"subject_id": int})
        stay = cohort.loc[chunk.subject_id]
        chunk = chunk.assign(
            **{
                t: (chunk[t].to_numpy("datetime64[s]") - stay.intime.to_numpy("datetime64[s]")) / np.timedelta64(1, "h")
                for t in times
            }
        )
        chunk = chunk[(chunk[times[-1]] >= -lead) & (chunk[times[0]] < stay.hours.to_numpy())]
        yield chunk.assign(hour=np.floor(chunk[times[0]]).astype(int))


def _measurements(path: Path, cohort: pd.DataFrame, names: dict[int, str], lead: int) -> pd.DataFrame:
    """The last possible value of each measurement in each hour. Each chunk is reduced before the next is read."""

    def latest(events: pd.DataFrame) -> pd.DataFrame:
        return events.sort_values(["charttime", "itemid", "valuenum"]).drop_duplicates(
            ["subject_id", "name", "hour"], keep="last"
        )

    reduced = []
    for chunk in _events(path, cohort, list(names), ["valuenum"], ["charttime"], lead):
        name = chunk.itemid.map(names).astype(pd.CategoricalDtype(list(_POSSIBLE)))
        low, high = np.array(list(_POSSIBLE.values()))[name.cat.codes].T
        reduced.append(latest(chunk.assign(name=name)[chunk.valuenum.between(low, high)]))
    return latest(pd.concat(reduced))


def _hourly(paths: dict[str, Path], cohort: pd.DataFrame, carry_hours: int) -> tuple[pd.DataFrame, np.ndarray]:
    starts = cohort.hours.cumsum() - cohort.hours
    subject = np.repeat(cohort.index.to_numpy(), cohort.hours)
    x = pd.DataFrame({"patient": subject, "hour": np.arange(len(subject)) - np.repeat(starts.to_numpy(), cohort.hours)})
    x["age"] = x.patient.map(cohort.age)

    def carried(events: pd.DataFrame, column: str, hours: int) -> np.ndarray:
        known = events[["subject_id", "hour", column]].rename(columns={"subject_id": "patient"}).sort_values("hour")
        joined = pd.merge_asof(
            x[["patient", "hour"]].reset_index().sort_values("hour"), known, on="hour", by="patient", tolerance=hours
        )
        return joined.set_index("index")[column].sort_index().to_numpy(np.float64)

    seen = pd.concat(
        [
            _measurements(paths[table], cohort, names, 24)
            for table, names in (("chartevents", _CHART), ("labevents", _LABS))
        ]
    )
    for name in ("map", *_LABS.values()):
        x[name] = carried(seen[seen["name"] == name], "valuenum", min(carry_hours, 2) if name == "map" else carry_hours)
    x["weight"] = x.patient.map(seen[seen["name"] == "weight"].groupby("subject_id").valuenum.first())

    volume, charted = np.zeros(len(x)), np.zeros(len(x))
    for chunk in _events(paths["outputevents"], cohort, [*_URINE, _IRRIGANT], ["value"], ["charttime"], 0):
        rows = starts[chunk.subject_id].to_numpy() + chunk.hour.to_numpy()
        np.add.at(volume, rows, np.where(chunk.itemid == _IRRIGANT, -1, 1) * chunk.value.to_numpy())
        charted[rows] = 1
    window = (
        pd.DataFrame({"volume": volume, "charted": charted})
        .groupby(subject)
        .rolling(_URINE_HOURS, min_periods=1)
        .mean()
    )
    x["urine"] = np.where(window.charted > 0, window.volume.clip(0, 1500), np.nan)

    change = np.zeros(len(x) + 1)
    for chunk in _events(paths["inputevents"], cohort, _VASOPRESSORS, [], ["starttime", "endtime"], 0):
        offset, hours = starts[chunk.subject_id].to_numpy(), cohort.hours[chunk.subject_id].to_numpy()
        first = np.maximum(chunk.hour.to_numpy(), 0)
        np.add.at(change, offset + first, 1)
        np.add.at(change, offset + np.clip(np.ceil(chunk.endtime.to_numpy()), first, hours).astype(int), -1)
    return x[[*_INPUTS, "patient", "hour"]], (np.cumsum(change)[:-1] > 0).astype(np.int64)


def mimic_hypotension(
    folder: files.PathLike | None = None,
    *,
    chartevents: files.PathLike | None = None,
    carry_hours: int = 24,
    seed: int = 0,
) -> tuple[Task, Task, Task]:
    """Whether a vasopressor runs in an hour of intensive care, from eight measurements in raw units.

    Returns the training, validation and test rows, with 70%, 15% and 15% of the patients: no patient is in
    two. Hours that lack a measurement are dropped. `patient` and `hour` are side columns. The event tables
    are streamed, so the full database fits in memory.

    Args:
        folder: Holds MIMIC-IV's `hosp/` and `icu/`, which are checked against its `SHA256SUMS.txt` if that
            is there. None downloads the open demo of 100 patients.
        chartevents: A file to read in place of `icu/chartevents`.
        carry_hours: How long a laboratory value stands for later hours. Arterial pressure stands 2 at most.
        seed: Chooses the split.
    """
    carry_hours, seed = checks.count("carry_hours", carry_hours, 0), checks.count("seed", seed, 0)
    paths = _locate(_download_demo() if folder is None else Path(folder), chartevents)
    x, y = _hourly(paths, _cohort(paths), carry_hours)
    task = Task(x, y, list(_INPUTS)).take(np.flatnonzero(x.notna().all(axis=1)))
    patients = randomness.generator(seed, "patients").permutation(task.x.patient.unique())
    if len(patients) < 3:
        raise ValueError(
            f"Only {len(patients)} patients have all eight measurements in some hour. Raise `carry_hours`."
        )
    held = max(1, round(0.15 * len(patients)))
    test, validation, train = (
        task.take(np.flatnonzero(task.x.patient.isin(p))) for p in np.split(patients, [held, 2 * held])
    )
    return train, validation, test
