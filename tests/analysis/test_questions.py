"""Contrasts, effects, importance, novelty and suggestions, mostly on one fitted trial."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.stats

import tfp_banana as banana
from tests.helpers import ROOT, SHORT_RUN, classes, compiled, fitted, mlp, quick
from tfp_banana import measures
from tfp_banana.analysis.suggestion import log_improvement
from tfp_banana.estimators import BayesianRegressor
from tfp_banana.exceptions import SamplingWarning
from tfp_banana.prediction.corrections import Correction
from tfp_banana.prediction.footprint import Footprint


def trial(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"age": rng.normal(50, 10, rows), "noise": rng.normal(size=rows), "old": np.arange(rows) % 4 // 2})
    x = x.assign(arm=np.resize(["drug", "placebo"], rows), clinic=[f"clinic {i}" for i in rng.integers(40, size=rows)])
    return x, 100 + 2 * x.age + 5 * (x.arm == "drug") + rng.normal(0, 20, rows)


X, Y = trial()


@pytest.fixture(scope="module")
def estimator():
    return BayesianRegressor(treatment="arm", random_state=0).fit(X, Y)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_contrast_is_that_of_least_squares(estimator):
    """The effect is a quarter of the noise, which the usual prior would shrink."""
    design = np.c_[X.arm == "drug", X.age, np.ones(len(X))]
    (effect, *_), (squares,), *_ = np.linalg.lstsq(design, Y)
    error = np.sqrt(squares / (len(X) - 3) * np.linalg.inv(design.T @ design)[0, 0])
    found = banana.contrast(estimator, X, "arm", "drug", "placebo")
    assert list(found) == ["mean", "lower", "upper", "p_positive"] and abs(found["mean"].item() - effect) < error / 3
    assert (found.upper - found.lower).item() == pytest.approx(3.29 * error, rel=0.2)
    assert found.p_positive.item() == pytest.approx(scipy.stats.norm.cdf(effect / error), abs=0.1)


def test_a_contrast_by_a_column_is_the_mean_difference_of_the_predictions(estimator):
    x = X.assign(ward=np.resize(["b", "a", None], len(X)))
    differences = pd.Series(estimator.predict(X.assign(age=60)) - estimator.predict(X.assign(age=40)))
    found = banana.contrast(estimator, x, "age", 60, 40, by="ward")
    assert found.index.tolist() == ["", "a", "b"]
    np.testing.assert_allclose(found["mean"], differences.groupby(x.ward.fillna("")).mean(), rtol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("arm", "Drug", "placebo"), "'arm' has no level 'Drug'. Did you mean 'drug'"),
        (("old", 2, 1), "'old' has no level 2"),
        (("clinic", "clinic 1", "none"), "'clinic' has no level 'none'"),
        (("age", "old", 40), "'age' holds numbers"),
        (("arms", "drug", "placebo"), "Did you mean 'arm'"),
        (("arm", "drug", "placebo", "sex"), "`by` names 'sex'"),
    ],
)
def test_a_bad_contrast_names_its_column(estimator, arguments, message):
    with pytest.raises(ValueError, match=message):
        banana.contrast(estimator, X, *arguments)


def test_a_treatment_must_be_an_input_that_varies():
    for estimator, x in (
        (BayesianRegressor(treatment="old"), X.assign(old=1)),
        (BayesianRegressor(treatment="old", inputs=["age"]), X),
    ):
        with pytest.raises(ValueError, match="`treatment` 'old' must be"):
            estimator.fit(x, Y)


def test_effects_and_importance_are_tables(estimator):
    table = measures.effect(estimator, X, ["arm", "age"])
    assert table.loc["arm"].rows.tolist() == [100, 100] and (table.lower < table["mean"]).all()
    age = table.loc["age"].index[7]
    assert table.loc["age"]["mean"].iloc[7] == pytest.approx(estimator.predict(X.assign(age=age)).mean(), rel=1e-5)
    found = measures.importance(estimator, X)
    assert found.index[0] == "age" and found["mean"]["age"] == pytest.approx(20, rel=0.2)
    assert found.important["age"] and not found.important[["noise", "clinic", "old"]].any()


@SHORT_RUN
def test_contrasts_and_samples_agree_with_calibrated_probabilities():
    x, y = classes()
    state = (model := fitted(mlp(), x, y, quick(draws=20)))._state
    state.commit(state.checkpoint, state.posterior.replace(corrections=[Correction(2.0)]))
    high, low = (np.c_[np.full(len(x), value), x[:, 1:]] for value in (1.0, 0.0))
    expected = model.predict_proba(high)[:, 0].mean(), model.predict_proba(low)[:, 0].mean()
    assert banana.contrast(model, x, 0, 1, 0, output=0)["mean"].item() == pytest.approx(
        np.subtract(*expected), abs=2e-3
    )
    shares = np.eye(3)[model.predict_samples(x[:9], 4000)].mean(0)
    np.testing.assert_allclose(shares, model.predict_proba(x[:9]), atol=0.03)  # Four standard errors.
    stuck = np.repeat(state.posterior.draws[::10], 10, 0)
    state.commit(state.checkpoint, dataclasses.replace(state.posterior, draws=stuck))
    with pytest.warns(SamplingWarning, match="The contrast in 0 rests on draws that are worth only"):
        banana.contrast(model, x, 0, 1, 0, output=0)


@pytest.mark.parametrize("z", [-30, -3, 0, 0.5, 50])
def test_the_expected_improvement_is_its_integral(z):
    top = scipy.stats.norm.logpdf(min(z, 0))
    integral = scipy.integrate.quad(lambda y: y * np.exp(scipy.stats.norm.logpdf(y - z) - top), 0, max(z, 0) + 9)[0]
    assert log_improvement(np.array(2.0 * z + 1), 2.0, 1.0) == pytest.approx(np.log(2 * integral) + top, abs=1e-6)


def test_suggestions_follow_the_goal_and_a_batch_adds_less(estimator):
    candidates = trial(50, 1)[0].set_axis(range(100, 150))
    best, worst = (banana.suggest(estimator, candidates, 3, goal) for goal in ("max", "min"))
    assert list(best) == [*X, "prediction", "expected_improvement"] and best.index.is_unique
    assert best.index[0] in candidates.age.nlargest(3).index and worst.index[0] in candidates.age.nsmallest(3).index
    np.testing.assert_allclose(worst.prediction, estimator.predict(candidates.loc[worst.index]), rtol=1e-4)
    gains = np.maximum(Y.min() - estimator.predict_samples(worst[list(X)][:1], 100_000), 0)
    assert worst.expected_improvement.iloc[0] == pytest.approx(gains.mean(), rel=0.2)
    with pytest.raises(ValueError, match="only 50 candidates"):
        banana.suggest(estimator, candidates, 51)


def test_novelty_marks_rows_that_are_far_and_few_others(estimator):
    new = trial(2000, 1)[0]
    assert (measures.novelty(estimator, new) > 1).mean() < 0.03
    assert (measures.novelty(estimator, new[5:50].assign(age=130)) > 1).all()
    with pytest.raises(ValueError, match="a fit by this release"):
        measures.novelty(banana.load_model(ROOT / "tests" / "files" / "v3" / "swag.keras"), classes()[0])


def test_a_footprint_sees_gaps_and_broken_ties_and_keeps_no_row():
    rng = np.random.default_rng(0)
    first = rng.uniform(2, 4, 500) * rng.choice([-1, 1], 500)
    rows = np.c_[first, 100 * first + rng.normal(size=500)].astype("float32")
    footprint = Footprint.of(rows, True)
    assert (footprint(np.float32([[3, 300], [0, 0], [3, -300]])) > 1).numpy().tolist() == [False, True, True]
    assert len(footprint.centres) <= 24 and Footprint.of(np.zeros((50, 4, 4), "float32"), False) is None


@SHORT_RUN
@pytest.mark.slow
def test_importance_takes_any_number_of_columns():
    x = np.random.default_rng(0).normal(size=(400, 210)).astype("float32")
    (model := compiled(mlp(210, 1, 4), "mse")).fit(x, 3 * x[:, 205], callbacks=[quick(burn_in=600)], verbose=0)
    table = measures.importance(model, x)
    assert len(table) == 210 and table.index[0] == 205
