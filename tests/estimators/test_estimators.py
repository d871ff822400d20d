"""The estimators on raw tables, and among scikit-learn's tools."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics, model_selection, pipeline, preprocessing
from sklearn.utils.estimator_checks import check_estimator

import tfp_banana as banana
from tests.estimators.tables import QUICK, SIZES, loans, statuses
from tests.likelihoods.outcomes import GRADES, simulate
from tfp_banana import likelihoods
from tfp_banana.estimators import BayesianClassifier, BayesianRegressor
from tfp_banana.exceptions import KnowledgeWarning
from tfp_banana.knowledge import Monotone, Order
from tfp_banana.network import compiler

pytestmark = pytest.mark.filterwarnings("ignore:.*never saw")
X, RISK = loans()
NEW, NEW_RISK = loans(500, seed=1)
STATUS = statuses(RISK)

EXEMPT = {
    "check_sample_weight_equivalence_on_dense_data": "It asks for seven equal digits. Weights give the likelihood of "
    "repeated rows, but each row counts once in the scaling of the inputs, and draws have Monte Carlo error."
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [BayesianClassifier, BayesianRegressor])
def test_scikit_learns_own_checks_pass(kind):
    """With the method that compiles fastest, since the checks have dozens of shapes."""
    results = check_estimator(kind(callbacks=[banana.callbacks.MAP(steps=200)]), expected_failed_checks=EXEMPT)
    assert sum(own["status"] == "passed" for own in results) >= 45


@pytest.mark.extra
def test_a_cross_validation_with_knowledge_compiles_once():
    compiled = []

    def score(estimator, x, y):
        compiled.append(set(compiler.SHARED))
        return metrics.roc_auc_score(y == "bad", estimator.predict_proba(x)[:, 0])

    compiler.SHARED.clear()
    classifier = BayesianClassifier(Order("size", SIZES), pos_label="bad", random_state=0)
    scores = model_selection.cross_val_score(classifier, X, STATUS, cv=2, scoring=score, error_score="raise")
    assert scores.mean() > 0.85
    assert compiled[0] and compiled[0] == compiled[-1]


def test_a_classifier_takes_text_and_gaps_and_survives_joblib(tmp_path):
    good, bad = (BayesianClassifier(pos_label=own, **QUICK).fit(X, STATUS) for own in (None, "bad"))
    assert good.classes_.tolist() == bad.classes_.tolist() == ["bad", "good"]
    assert good.score(NEW, statuses(NEW_RISK)) > 0.8
    np.testing.assert_allclose(good.predict_proba(NEW).mean(0), bad.predict_proba(NEW).mean(0), atol=0.05)
    np.testing.assert_allclose(bad.model_.predict_proba(NEW)[:, 0], bad.predict_proba(NEW)[:, 0], atol=1e-6)
    joblib.dump(bad, tmp_path / "bad.joblib")
    loaded, shuffled = joblib.load(tmp_path / "bad.joblib"), NEW[NEW.columns[::-1]].assign(extra=1)
    np.testing.assert_array_equal(loaded.predict_proba(shuffled), bad.predict_proba(NEW))
    assert not banana.audit(loaded, Monotone(decreasing="debt"), NEW, draws=2).holds[0]


def test_knowledge_about_the_other_class_is_in_conflict_and_names_it():
    with pytest.raises(KnowledgeWarning, match=r"Monotone\(\+debt\) for pos_label='good' is in conflict"):
        BayesianClassifier(Monotone("debt")).fit(X, STATUS)


@pytest.mark.slow
def test_a_regressor_has_intervals_and_is_tuned_in_a_pipeline():
    y, new = (own + np.random.default_rng(0).normal(0, 0.5, len(own)) for own in (RISK, NEW_RISK))
    steps = pipeline.make_pipeline(preprocessing.FunctionTransformer(), BayesianRegressor(**QUICK))
    grid = {"bayesianregressor__inputs": [["town", "since"], ["debt", "income", "size"]]}
    best = model_selection.GridSearchCV(steps, grid, cv=2, error_score="raise").fit(X, y).best_estimator_[-1]
    assert "debt" in best.inputs and best.score(NEW, new) > 0.85
    lower, upper = best.set_params(callbacks=None).fit(X, y).predict_interval(NEW, 0.8)
    assert new.between(lower, upper).mean() == pytest.approx(0.8, abs=0.1)
    np.testing.assert_allclose(best.predict_quantile(NEW, [0.1, 0.9]), [lower, upper], rtol=1e-5)


@pytest.mark.extra
def test_columns_without_names_go_by_position_in_the_model_too():
    rows = X[["debt", "income"]].to_numpy()
    regressor = BayesianRegressor(**QUICK).fit(rows, RISK)
    assert not hasattr(regressor, "feature_names_in_")
    np.testing.assert_allclose(
        regressor.model_.predict(rows)[:, 0], regressor.predict(X[["debt", "income"]]), atol=1e-5
    )
    mixed = X[["debt", "size"]].to_numpy()
    assert regressor.fit(mixed, RISK).score(mixed.tolist(), RISK) > 0.7


@pytest.mark.slow
def test_grades_exposures_and_times():
    grades = simulate("Ordinal")
    classifier = BayesianClassifier(likelihood=grades.likelihood, **QUICK).fit(grades.x, grades.y)
    assert classifier.classes_.tolist() == sorted(GRADES)
    loss = metrics.log_loss(grades.y, classifier.predict_proba(grades.x))
    assert loss == pytest.approx(classifier.model_.evaluate(grades.x, grades.y, verbose=0), rel=1e-4)

    counts = simulate("Poisson")
    regressor = BayesianRegressor(likelihood=counts.likelihood, **QUICK).fit(counts.x, counts.y)
    longer = counts.x.assign(years=2 * counts.x.years)
    np.testing.assert_allclose(regressor.predict(longer), 2 * regressor.predict(counts.x), rtol=1e-4)

    times = simulate("Survival")
    regressor = BayesianRegressor(likelihood=times.likelihood, **QUICK).fit(times.x, times.y)
    assert regressor.score(times.x, times.y[["died", "days"]].to_records(index=False)) > 0.7


def test_what_does_not_vary_in_the_labelled_rows_is_zero_there_and_so_no_bias():
    x = pd.DataFrame({"kind": [*"aaabbc"], "flag": [0, 0, 0, 0, 1, 1], "dose": [1, 2, 3, 4, np.nan, 6]})
    tabular = banana.preprocessing.Tabular(pad=True).adapt(x, labelled=x[:4])
    features = np.asarray(tabular({name: x[name].to_numpy() for name in x}))
    assert np.flatnonzero(features[:4].any(0)).tolist() == [*tabular.places("kind", "ab"), *tabular.places("dose")]
    assert features.shape == (6, 8) and features[4:, :6].any(0).all() and not features[:, 6:].any()


def test_a_fit_that_fails_leaves_the_last_one():
    classifier = BayesianClassifier(**QUICK).fit(X, STATUS)
    before = classifier.predict(X)
    with pytest.raises(ValueError, match="unequal lengths"):
        classifier.fit(X[["debt"]], [1, 2, 3])
    np.testing.assert_array_equal(classifier.predict(X), before)


GRADED = likelihoods.Ordinal(["good", "bad"])
REFUSALS = {
    "missing label.*row 4.*x_unlabeled": lambda: BayesianClassifier().fit(X, STATUS.mask(STATUS.index == 4)),
    "only one class": lambda: BayesianClassifier().fit(X, ["bad"] * 100),
    r"pos_label='Bad'.*\['bad', 'good'\]": lambda: BayesianClassifier(pos_label="Bad").fit(X, STATUS),
    "use BayesianRegressor": lambda: BayesianClassifier(likelihood=likelihoods.Poisson()).fit(X, STATUS),
    "use BayesianClassifier": lambda: BayesianRegressor().fit(X, STATUS),
    "cross_val_predict numbers": lambda: BayesianClassifier(likelihood=GRADED).fit(X, 1 * (STATUS == "good")),
    "`inputs` names 'Debt'.*Did you mean 'debt'": lambda: BayesianRegressor(inputs=["Debt"]).fit(X, RISK),
    r"`x_unlabeled` lacks the columns \['town'\]": lambda: BayesianRegressor().fit(
        X, RISK, None, X.drop(columns="town")
    ),
    "more than one column named": lambda: BayesianRegressor().fit(pd.concat([X, X.debt], axis=1), RISK),
    "column 'risk' of `X` is the label": lambda: BayesianRegressor().fit(X.assign(risk=RISK), RISK.rename("risk")),
    "'x0', which the network never": lambda: BayesianRegressor(Monotone(0)).fit(np.c_[RISK * np.nan, X.debt], RISK),
    "`hidden` must be": lambda: BayesianRegressor(hidden=0).fit(X, RISK),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_input_is_refused_with_a_remedy(message):
    with pytest.raises(ValueError, match=message):
        REFUSALS[message]()
