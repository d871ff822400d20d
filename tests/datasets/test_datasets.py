"""The readers, on small files made here and on the real ones where they are at hand."""

import gzip
import hashlib
import struct
import zipfile

import numpy as np
import pandas as pd
import pytest

from tests.helpers import real_data
from tfp_banana import datasets
from tfp_banana.datasets import acs, mimic, sources


def write_mnist(folder, rows=40):
    for prefix in ("train", "t10k"):
        images = struct.pack(">4I", 0x803, rows, 28, 28) + bytes(rows * 784)
        (folder / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (folder / f"{prefix}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2I", 0x801, rows) + bytes(i % 10 for i in range(rows))
        )


def test_the_decoy_gives_the_label_away_only_in_training(tmp_path):
    write_mnist(tmp_path)
    data = datasets.decoy_mnist(tmp_path)
    np.testing.assert_allclose(255 * data.x_train.max(1), 255 - 25 * data.y_train, atol=1e-3)
    assert np.mean(np.isclose(data.x_test.max(1), data.x_train.max(1))) < 0.3
    assert ((data.x_train > 0).sum(1) == 16).all() and data.corners.sum() == 64
    np.testing.assert_array_equal(data.x_train.any(0), data.corners)
    path = tmp_path / "t10k-images-idx3-ubyte.gz"
    path.write_bytes(path.read_bytes()[:30])
    with pytest.raises(ValueError, match="t10k-images.*truncated"):
        datasets.decoy_mnist(tmp_path)


PERSONS = pd.DataFrame({name: [1, 1, 2] for name in acs._CODES}).assign(
    AGEP=[40, 2, 70], SCHL=[21, None, 16], ESR=[1, None, 6], RT="P"
)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: PERSONS.to_csv(path, index=False),
        lambda path: PERSONS.rename(columns=str.lower).to_csv(path, sep=";", decimal=",", encoding="utf-8-sig"),
        lambda path: PERSONS.to_csv(path, sep="\t", encoding="utf-16"),
        lambda path: path.write_text("Alabama\n\n" + PERSONS.to_csv(index=False) + "," * 17 + "\n\n"),
        lambda path: PERSONS.to_csv(path, compression="gzip"),
    ],
)
def test_the_employment_task(tmp_path, write):
    write(tmp_path / "psam_p01.csv")
    task = datasets.acs_employment(tmp_path)
    assert task.y.tolist() == [1, 0, 0] and task.x.race.tolist() == ["White", "White", "Black"]
    np.testing.assert_array_equal(task.x.SCHL, [21, np.nan, 16])
    assert len(task.inputs) == 16 and "ESR" not in task.x


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (PERSONS.drop(columns="RELP"), r"lacks the columns \['RELP'\]"),
        (PERSONS.assign(AGEP=["40", "old", "3"]), "'old' as AGEP in data row 2"),
        (PERSONS.assign(RAC1P=0), "RAC1P = 0"),
        (PERSONS[:0], "no rows"),
        (PERSONS.assign(ESR=np.nan), "no value of ESR"),
    ],
)
def test_a_bad_person_file_is_named(tmp_path, table, message):
    table.to_csv(tmp_path / "file.csv")
    with pytest.raises(ValueError, match=message):
        datasets.acs_employment(tmp_path / "file.csv")


@pytest.mark.parametrize("rows", ["51.279;1.500\n7;0,25", "51,279;1,500\n7;0.25", "51279;1.500,0\n7;,25"])
def test_other_numbers_tell_thousands_from_decimals(rows, tmp_path):
    (path := tmp_path / "events.csv").write_text(f"itemid;value\n{rows}\n")
    assert sources.read_table(path, ["itemid", "value"]).to_numpy().tolist() == [[51279, 1500], [7, 0.25]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [("1;1.500\n7;30", "decimals or thousands"), ("1;1.5\n7;2,5", "decimals or"), ("1;1\n2;2\n3;3", "cuts a file off")],
)
def test_what_a_spreadsheet_has_left_unclear_is_named(rows, message, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_SHEET_ROWS", 3)
    (path := tmp_path / "events.csv").write_text(f"itemid;value\n{rows}\n")
    with pytest.raises(ValueError, match=message):
        sources.read_table(path, ["itemid", "value"])


def test_every_vasopressor_of_the_dictionary_is_known():
    items = pd.read_csv(real_data("mimic_iv_demo") / "icu" / "d_items.csv.gz").query("linksto == 'inputevents'")
    named = items.label.str.contains(
        "epinephrine|phenylephrine|vasopressin|angiotensin|dopamine|dobutamine", case=False
    )
    assert set(items.itemid[named]) == set(mimic._VASOPRESSORS)


def test_a_download_is_checked_and_a_bad_one_is_not_kept(tmp_path, monkeypatch):
    remote = tmp_path / "remote.zip"
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(acs, "_URL", remote.as_uri())
    with pytest.raises(OSError, match="Could not download"):
        datasets.acs_employment()
    remote.write_text("<html>an error page</html>")
    with pytest.raises(ValueError, match="incomplete"):
        datasets.acs_employment()
    with zipfile.ZipFile(remote, "w") as archive:
        archive.writestr("psam_p01.csv", PERSONS.to_csv())
    assert datasets.acs_employment().y.tolist() == [1, 0, 0]


def write_mimic(folder):
    """Patients 1 to 4 are alike. Patient 5 is too old, and patient 1 has a second stay."""
    start, ids = pd.Timestamp("2150-01-01 10:30"), [1, 2, 3, 4, 5]

    def at(hours):
        return start + pd.Timedelta(hours=hours)

    def events(rows, columns):
        return pd.DataFrame(
            [(i, item, at(hours), value) for i in ids for item, hours, value in rows],
            columns=["subject_id", "itemid", *columns],
        )

    stays = pd.DataFrame(
        {"subject_id": [*ids, 1], "hadm_id": [*ids, 9], "stay_id": [*ids, 9], "intime": [start] * 5 + [at(500)]}
    )
    chart = [
        (226512, 5, 80),
        (224639, 20, 90),
        (220052, 0.2, 60),
        (220181, 0.8, 65),
        (220052, 0.9, 801),
        (220052, 4.5, 70),
        (220052, 501, 99),
    ]
    labs = [
        (50813, -2, 3.0),
        (50882, 0.1, 20),
        (50912, 0.1, 1.0),
        (51006, 0.1, 15),
        (50813, 5.2, 1.5),
        (51277, 1, 15.4),
    ]
    tables = {
        "hosp/patients": pd.DataFrame({"subject_id": ids, "anchor_age": [60] * 4 + [88], "anchor_year": 2147}),
        "hosp/admissions": pd.DataFrame({"hadm_id": [*ids, 9], "admittime": start}),
        "hosp/labevents": events(labs, ["charttime", "valuenum"]),
        "icu/icustays": stays.assign(outtime=stays.intime + pd.Timedelta(hours=30)),
        "icu/chartevents": events(chart, ["charttime", "valuenum"]),
        "icu/outputevents": events([(226559, 0.5, 100), (227488, 1.5, 40)], ["charttime", "value"]),
        "icu/inputevents": events([(221906, 1.5, at(4)), (225798, 5, at(6))], ["starttime", "endtime"]),
    }
    sums = []
    for name, table in tables.items():
        path = folder / f"{name}.csv.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(path, index=False)
        sums.append(f"{hashlib.sha256(path.read_bytes()).hexdigest()} {name}.csv.gz")
    (folder / "SHA256SUMS.txt").write_text("\n".join(sums))


@pytest.mark.parametrize("chunk_rows", [3, 1000])
def test_the_hypotension_task_hour_by_hour(tmp_path, monkeypatch, chunk_rows):
    write_mimic(tmp_path / "remote")
    monkeypatch.setattr(sources, "CHUNK_ROWS", chunk_rows)
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(mimic, "_DEMO_URL", (tmp_path / "remote").as_uri() + "/")
    parts = datasets.mimic_hypotension()
    assert sorted(patient for part in parts for patient in set(part.x.patient)) == [1, 2, 3, 4]
    x, y = parts[2].x, parts[2].y
    assert x.hour.tolist() == [0, 1, 2, 4, 5, 6] and y.tolist() == [0, 1, 1, 0, 0, 0]
    assert x["map"].tolist() == [65, 65, 65, 70, 70, 70] and x.lactate.tolist() == [3, 3, 3, 3, 1.5, 1.5]
    assert x.urine.tolist() == pytest.approx([100, 30, 20, 12, 10, 0])
    assert set(x.age) == {63} and set(x.weight) == {80}


def test_a_damaged_or_missing_table_is_named(tmp_path):
    write_mimic(tmp_path)
    path = tmp_path / "hosp" / "labevents.csv.gz"
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="labevents.csv.gz does not match"):
        datasets.mimic_hypotension(tmp_path)
    (tmp_path / "SHA256SUMS.txt").unlink()
    with pytest.raises(ValueError, match="labevents.csv.gz is truncated"):
        datasets.mimic_hypotension(tmp_path)
    (tmp_path / "icu" / "chartevents.csv.gz").unlink()
    with pytest.raises(FileNotFoundError, match="chartevents="):
        datasets.mimic_hypotension(tmp_path)


@pytest.mark.every_case
def test_the_pendulum_loses_the_energy_that_friction_takes():
    train, validation, test = datasets.pendulum(0.1)
    assert [len(part.y) for part in (train, validation, test)] == [18_000, 3000, 9000]
    np.testing.assert_allclose((train.x + train.y)[:-1], train.x[1:], atol=1e-6)
    energy = datasets.pendulum_energy(train.x).numpy()
    lost = 0.1 * 0.001 * (train.x.omega1**2 + train.x.omega2**2).sum()
    assert energy[0] - energy[-1] == pytest.approx(lost, rel=1e-3) and np.diff(energy).max() < 1e-8
    assert np.abs(datasets.pendulum()[2].y).mean() == pytest.approx(0.0044, abs=1e-4)


def test_the_real_files():
    assert datasets.decoy_mnist(real_data("mnist")).x_train.shape == (60_000, 784)
    assert len(datasets.acs_employment(real_data("acs_pums")).y) == 5000
    folder = real_data("mimic_iv_demo")
    parts = datasets.mimic_hypotension(folder, chartevents=folder / "derived" / "chartevents_subset.csv.gz")
    patients = [set(part.x.patient) for part in parts]
    assert len(set.union(*patients)) == sum(map(len, patients)) > 30
    assert 0.1 < parts[0].y.mean() < 0.6 and parts[0].x["map"].between(20, 200).all()
