"""The numbers in the pictures of what a model has learned."""

import keras
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from tests.estimators.tables import QUICK, SIZES, loans, statuses
from tests.helpers import SHORT_RUN, classes, fitted, mlp
from tests.likelihoods.outcomes import simulate
from tfp_banana import plots
from tfp_banana.estimators import BayesianClassifier, BayesianRegressor

pytestmark = SHORT_RUN
X, RISK = loans()


def drawn(picture, *arguments, **options):
    ax = picture(*arguments, ax=Figure().subplots(), **options)
    ax.figure.draw_without_rendering()
    return ax


def bars(ax):
    return {label.get_text(): bar.get_width() for label, bar in zip(ax.get_yticklabels(), ax.patches, strict=True)}


@pytest.fixture(scope="module")
def regressor():
    x = X.assign(size=pd.Categorical(X["size"], SIZES, ordered=True))
    return BayesianRegressor(**QUICK).fit(x, RISK + np.random.default_rng(0).normal(0, 0.3, 100))


def test_an_effect_is_the_mean_prediction_in_raw_units(regressor):
    ax = drawn(plots.effect, regressor, X, "debt")
    debt, risk = ax.lines[0].get_data()
    assert risk[7] == pytest.approx(regressor.predict(X.assign(debt=debt[7])).mean(), abs=1e-4)
    assert np.polyfit(debt, risk, 1)[0] == pytest.approx(1 / 600, rel=0.15)

    ax = drawn(plots.effect, regressor, X, "size")
    assert [label.get_text() for label in ax.get_xticklabels()] == SIZES
    np.testing.assert_allclose(np.diff(ax.lines[0].get_ydata()), 1, atol=0.35)
    heights = np.array([bar.get_height() for bar in ax.patches])
    np.testing.assert_allclose(heights / heights.sum(), X["size"].value_counts(normalize=True)[SIZES])


def test_dates_give_one_effect_however_they_are_written(regressor):
    dates, text = (drawn(plots.effect, regressor, x, "since").lines[0] for x in (X, X.astype({"since": str})))
    assert dates.get_xdata()[0] == text.get_xdata()[0] == X.since.min()
    np.testing.assert_allclose(dates.get_ydata(), text.get_ydata(), atol=1e-5)


def test_importance_is_the_spread_that_a_column_causes_and_may_be_none(regressor):
    found = bars(ax := drawn(plots.importance, regressor, X))
    assert list(found)[0] == "debt" and set(list(found)[3:]) == {"town", "since"}
    assert found["debt"] == pytest.approx(X.debt.std() / 600, rel=0.15)
    lowest = [segment[0, 0] for segment in ax.collections[0].get_segments()]
    assert min(lowest[:3]) > 0.3 and max(lowest[3:]) < 0.1


def test_the_shares_of_an_explanation_add_up_to_the_prediction(regressor):
    found = bars(drawn(plots.explanation, regressor, X, 7))
    assert "income = missing" in found and found == bars(drawn(plots.explanation, regressor, X[::-1], X.iloc[7]))
    assert sum(found.values()) == pytest.approx(regressor.predict(X)[7] - regressor.predict(X).mean(), abs=0.15)
    assert found[f"debt = {X.debt[7]:.6g}"] == pytest.approx((X.debt[7] - X.debt.mean()) / 600, abs=0.3)
    assert list(bars(drawn(plots.explanation, regressor, X, 7, most=2)))[2] == "3 more"


@pytest.mark.extra
def test_a_classifiers_pictures_name_the_class_and_text_stays_text():
    x = X.rename(columns={"debt": "$ owed ^_ in $"})
    ax = drawn(plots.effect, BayesianClassifier(pos_label="bad", **QUICK).fit(x, statuses(RISK)), x, 0)
    assert ax.get_ylabel() == "probability of 'bad'" and np.diff(ax.lines[0].get_ydata()).sum() > 0.5


def test_a_model_of_several_classes_on_an_array_needs_an_output():
    x, y = classes()
    model = fitted(mlp(), x, y)
    with pytest.raises(ValueError, match="output=0"):
        plots.importance(model, x)
    total = sum(drawn(plots.effect, model, x, 1, output=own).lines[0].get_ydata() for own in range(3))
    np.testing.assert_allclose(total, 1, atol=1e-5)


@pytest.mark.slow
def test_survival_curves_are_the_models_own():
    outcome, net = simulate("Survival"), keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model = fitted(net, outcome.x, outcome.y, loss=outcome.likelihood)
    lines = drawn(plots.survival, model, outcome.x[:3]).lines
    expected = model.predict_survival(outcome.x[:3], lines[0].get_xdata())
    np.testing.assert_allclose([line.get_ydata() for line in lines], expected, atol=1e-6)
    assert expected[:, -1].max() == pytest.approx(0.5, abs=0.01)


def test_mistakes_are_named(regressor):
    with pytest.raises(ValueError, match="names 'Debt'.*'debt'"):
        plots.effect(regressor, X, "Debt")
    with pytest.raises(ValueError, match="must be one row"):
        plots.explanation(regressor, X, X[:2])
    with pytest.raises(ValueError, match=r"need Survival\(\)"):
        plots.survival(regressor, X[:2])
    with pytest.raises(TypeError, match="a fitted estimator"):
        plots.importance(BayesianRegressor(), X)
