"""Conformal sets for each class or group, and the files and exports of both corrections."""

import zipfile

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_banana as banana
from tests.helpers import BINARY, fitted, mlp
from tfp_banana.calibration import Conformal, TemperatureScaling

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(12_000, 2)).astype("float32"), columns=["a", "b"])
X["site"], X["ward"] = RNG.choice(["calm", "wild"], len(X), p=[0.8, 0.2]), RNG.choice([3, 7], len(X))
AMOUNT = X.a + RNG.normal(size=len(X)) * np.where(X.site == "wild", 3, 0.5)
RARE = X.a - 2 + RNG.logistic(size=len(X)) > 0
FIT, HELD, TEST = slice(200), slice(200, 6000), slice(6000, None)


@pytest.fixture(scope="module")
def regressor():
    return fitted(mlp(2, 1), X[FIT], AMOUNT[FIT], loss="mse", inputs=["a", "b"])


@pytest.fixture(scope="module")
def classifier():
    return fitted(mlp(2, 1), X[FIT], RARE[FIT], loss=BINARY, inputs=["a", "b"])


def assert_covers(inside, by):
    for _, own in pd.Series(np.ravel(inside)).groupby(np.asarray(by)):
        assert own.mean() == pytest.approx(0.9, abs=4 * np.sqrt(2 * 0.09 / len(own)))  # Both samples have an error.


def served(correction, rows, folder):
    correction.export(folder / "served")
    module = tf.saved_model.load(str(folder / "served"))
    return module.serve({name: rows[name].to_numpy() for name in rows})


def reopened(correction, folder):
    correction.save(folder / "saved.keras")
    return banana.calibration.load(folder / "saved.keras")


@pytest.mark.slow
def test_each_group_is_covered_in_python_in_a_file_and_in_the_export(regressor, tmp_path):
    conformal, y = Conformal(regressor, X[HELD], AMOUNT[HELD], groups="site"), AMOUNT[TEST].to_numpy()[:, None]
    lower, upper = conformal.predict_interval(X[TEST])
    assert_covers((lower <= y) & (y <= upper), X.site[TEST])
    pooled = Conformal(regressor, X[HELD], AMOUNT[HELD]).predict_interval(X[TEST])
    assert ((pooled[0] <= y) & (y <= pooled[1]))[X.site[TEST] == "wild"].mean() < 0.7
    np.testing.assert_array_equal(reopened(conformal, tmp_path).predict_interval(X[TEST])[1], upper)

    rows = X[TEST][["a", "b", "site"]][:20].copy()
    rows.iloc[0, 2] = "new"
    found = served(conformal, rows, tmp_path)["upper"].numpy()
    np.testing.assert_allclose(found, np.r_[[[np.inf]], upper[1:20]], atol=1e-3)
    with pytest.raises(ValueError, match="'new'.*no held-out row"):
        conformal.predict_interval(rows)


def test_each_class_is_covered_within_each_group(classifier, tmp_path):
    conformal, y = Conformal(classifier, X[HELD], RARE[HELD], per_class=True, groups="ward"), RARE[TEST].astype(int)
    sets = conformal.predict_set(X[TEST])
    assert_covers(sets[np.arange(len(y)), y], y + 10 * X.ward[TEST])
    assert Conformal(classifier, X[HELD], RARE[HELD]).predict_set(X[TEST])[y == 1, 1].mean() < 0.7
    np.testing.assert_array_equal(reopened(conformal, tmp_path).predict_set(X[TEST]), sets)
    rows = X[TEST][["a", "b", "ward"]][:50].astype({"ward": float})
    np.testing.assert_array_equal(served(conformal, rows, tmp_path)["set"], sets[:50])


def test_a_temperature_is_saved_and_exported(classifier, tmp_path):
    scaling = TemperatureScaling(classifier, X[HELD], X.a[HELD] > 2)
    p = scaling.predict_proba(X[FIT])
    assert np.abs(p - classifier.predict_proba(X[FIT])).max() > 0.05
    np.testing.assert_array_equal(reopened(scaling, tmp_path).predict_proba(X[FIT]), p)
    found = served(scaling, X[FIT][["a", "b"]], tmp_path)
    np.testing.assert_allclose([found["probability"], tf.sigmoid(found["prediction"])], [p, p], atol=1e-5)
    with pytest.warns(UserWarning, match="calibration.load"):
        banana.load_model(tmp_path / "saved.keras")


def test_what_cannot_be_promised_is_refused(classifier, regressor, tmp_path):
    with pytest.raises(ValueError, match="9 held-out rows of class 1"):
        Conformal(classifier, X[200:230], RARE[200:230], per_class=True)
    with pytest.raises(ValueError, match="for classifiers"):
        Conformal(regressor, X[HELD], AMOUNT[HELD], per_class=True)
    with pytest.raises(ValueError, match="in every row"):
        Conformal(regressor, X[HELD].assign(ward=np.nan), AMOUNT[HELD], groups="ward")
    regressor.save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match="no calibration"):
        banana.calibration.load(tmp_path / "model.keras")
    with zipfile.ZipFile(tmp_path / "model.keras", "a") as archive:
        archive.writestr("calibration.json", '{"class": "Conf')
    with pytest.raises(ValueError, match="damaged"):
        banana.calibration.load(tmp_path / "model.keras")
