"""The effects of groups, against the closed forms of a linear mixed model."""

import json

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import tensorflow as tf

import tfp_banana as banana
from tests.helpers import LOGITS, SHORT_RUN, compiled, mlp, quick, summary_of
from tfp_banana import likelihoods
from tfp_banana.callbacks import MAP, SGHMC, Enforce
from tfp_banana.estimators import BayesianClassifier, BayesianRegressor
from tfp_banana.inference import density
from tfp_banana.inference.centring import Centring
from tfp_banana.knowledge import Bounds, Ignore, Invariant, Monotone, Order, Parity

SPREADS = np.linspace(0.005, 4, 400)


def schools(seed=0, slope=0.0):
    """Twelve groups, of 1 to 12 rows."""
    rng, school = np.random.default_rng(seed), np.repeat(np.arange(12), np.arange(1, 13))
    x = pd.DataFrame({"age": rng.normal(size=len(school)), "school": 100 + school})
    y = (0.5 + slope * rng.normal(size=12)[school]) * x.age + rng.normal(0, 0.8, 12)[school]
    return x, (y + rng.normal(0, 0.5, len(x))).to_numpy()


def linear(groups="school", loss=None, outputs=1, **arguments):
    net = keras.Sequential([keras.Input((1,)), keras.layers.Dense(outputs)])
    loss = loss or likelihoods.Gaussian(0.5)
    return compiled(net, loss, prior=banana.priors.Isotropic(1.0), target=None, groups=groups, **arguments)


@pytest.fixture(scope="module")
def model():
    (model := linear()).fit(*schools(), callbacks=[SGHMC(draws=250, thin=24)], verbose=0)
    return model


@pytest.fixture(scope="module")
def exact():
    """The weight of each of the `SPREADS`, and for each the Gaussian over the slope, the bias and the effects."""
    x, y = schools()
    design, logs, means, covariances = np.c_[x.age, np.ones(len(x)), np.eye(12)[x.school - 100]], [], [], []
    for spread in SPREADS:
        prior = np.r_[1, 1, np.full(12, spread**2)]
        evidence = scipy.stats.multivariate_normal(cov=design * prior @ design.T + np.eye(len(x)) / 4)
        logs.append(evidence.logpdf(y) - spread**2 / 2)
        covariances.append(np.linalg.inv(4 * design.T @ design + np.diag(1 / prior)))
        means.append(covariances[-1] @ design.T @ y * 4)
    weights = scipy.special.softmax(logs)
    mean = weights @ means
    covariance = np.tensordot(weights, covariances + np.einsum("si,sj->sij", means - mean, means - mean), 1)
    return weights, mean, covariance


def test_the_spread_and_the_effects_are_those_of_the_closed_form(model, exact):
    """1,000 draws are worth over 400, so a mean is within a fifth of a standard deviation, and that within 15%."""
    (weights, mean, covariance), draws = exact, model.posterior_draws()["school spread"]
    spread = np.sqrt(weights @ (SPREADS - weights @ SPREADS) ** 2)
    assert abs(draws.mean() - weights @ SPREADS) < spread / 5 and draws.std() == pytest.approx(spread, rel=0.15)
    table, sizes = model.group_effects(), np.sqrt(np.diag(covariance))[2:]
    assert list(table) == ["column", "group", "effect", "lower", "upper", "rows"]
    assert table.group.tolist() == list(range(100, 112)) and table.rows.tolist() == list(range(1, 13))
    assert np.all(np.abs(table.effect - mean[2:]) < sizes / 5)
    np.testing.assert_allclose(table.upper - table.lower, 3.29 * sizes, rtol=0.15)
    assert "Groups, school spread: " in summary_of(model)


def test_a_new_group_gets_a_fresh_effect_that_its_rows_share(model, exact):
    weights, mean, covariance = exact
    rows = pd.DataFrame({"age": 0.0, "school": [7, 7, 8, 111]})
    draws = model.predict_draws(rows)[..., 0]
    assert draws[:, 0].var() == pytest.approx(covariance[1, 1] + weights @ SPREADS**2, rel=0.15)
    np.testing.assert_array_equal(draws[:, 0], draws[:, 1])
    assert np.cov(draws[:, 0], draws[:, 2])[0, 1] == pytest.approx(covariance[1, 1], abs=0.1)
    np.testing.assert_allclose(draws.mean(0), mean[1] + [0, 0, 0, mean[-1]], atol=0.06)
    np.testing.assert_allclose(model.predict_draws(rows[2:3].astype(float))[:, 0, 0], draws[:, 2], atol=1e-6)
    np.testing.assert_allclose(np.ravel(model.predict_distribution(rows).mean()), draws.mean(0), atol=1e-5)


def test_a_total_has_the_spread_of_the_closed_form(model, exact):
    (weights, _, covariance), rows = exact, pd.DataFrame({"age": np.ones(400), "school": np.arange(400) % 20})
    variance = 400**2 * covariance[:2, :2].sum() + 20 * 20**2 * weights @ SPREADS**2 + 400 / 4
    samples = model.predict_samples(rows, 2000)
    assert samples.shape == (2000, 400, 1) and samples.sum(1).std() == pytest.approx(np.sqrt(variance), rel=0.12)
    np.testing.assert_array_equal(model.predict_samples(rows[:3], 2), model.predict_samples(rows[:3], 2))
    assert np.all(model.predict_samples(rows[:3], 2) != model.predict_samples(rows[:3], 2, seed=1))


def test_a_file_the_weights_and_the_export_predict_the_same(model, tmp_path):
    rows = pd.DataFrame({"age": [0.0, 1, 30], "school": [100, 5, 111]})
    model.save(tmp_path / "model.keras")
    model.save_weights(tmp_path / "model.weights.h5")
    (other := linear()).load_weights(tmp_path / "model.weights.h5")
    for loaded in (banana.load_model(tmp_path / "model.keras"), other):
        np.testing.assert_array_equal(loaded.predict_draws(rows), model.predict_draws(rows))
        pd.testing.assert_frame_equal(loaded.group_effects(), model.group_effects())
    model.export(tmp_path / "served")
    tensors = {"age": tf.constant(rows[["age"]], tf.float32), "school": tf.constant(rows.school, tf.float64)}
    exported = tf.saved_model.load(str(tmp_path / "served"))
    served = exported.serve(tensors)
    np.testing.assert_allclose(served["upper"], model.predict_interval(rows)[1], rtol=1e-4)
    np.testing.assert_allclose(model(tensors), model.predict(rows), atol=1e-5)
    assert served["unseen"].numpy().tolist() == [False, True, False]
    assert served["outside"].numpy().tolist() == [False, False, True]
    described = json.loads((tmp_path / "served" / "schema.json").read_text("utf-8"))
    assert described["inputs"]["school"]["categories"] == list(range(100, 112))
    with pytest.raises(ValueError, match="One network cannot stand"):
        model.export(tmp_path / "small", distill=schools()[0])


def test_an_audit_sees_the_effects(model):
    x = schools()[0].assign(age=0.0)
    x["side"] = model.predict(x)[:, 0] > np.median(model.predict(x))
    gap = np.ptp(pd.Series(model.predict(x)[:, 0]).groupby(x.side).mean())
    assert banana.audit(model, Parity("side"), x).violation[0] == pytest.approx(gap, rel=0.05)
    for piece in (Ignore("school"), Invariant(lambda rows: {"age": -rows["age"], "school": rows["school"][::-1]})):
        with pytest.raises(ValueError, match="'school', whose levels are groups"):
            banana.audit(model, piece, schools()[0])


def test_the_samplers_coordinates_have_the_jacobian_that_they_claim():
    x, model = schools()[0], linear({"school": "age"}, LOGITS, 2)
    predictor = model._state.build(table := banana.data.tables.read(x))
    model._state.learn_groups(table)
    centring, rng = Centring(predictor), np.random.default_rng(0)
    logs = []
    for position in tf.constant(rng.normal(size=(2, 1, predictor.layout.size)), tf.float32):
        with tf.GradientTape() as tape:
            tape.watch(position)
            mapped, claimed = centring(position)
        logs.append(np.linalg.slogdet(tape.jacobian(mapped, position)[0, :, 0])[1] - float(claimed[0]))
    assert logs[0] == pytest.approx(logs[1], abs=1e-3)


@pytest.mark.parametrize(
    ("change", "groups", "message"),
    [
        ({}, "schol", "'schol', which the data lacks. Did you mean 'school'"),
        ({"school": np.r_[1, np.nan, np.arange(76) % 3]}, "school", "'school' of `x` has no group at row 1"),
        ({"school": np.arange(78)}, "school", "'school' every row is its own group"),
        ({"school": np.arange(78) % 3 / 2}, "school", "'school' of `x` has numbers that are not whole"),
        ({"school": ["Eton", "eton "] * 39}, "school", "differ only in letter case"),
        ({"age": 1.0}, {"school": ["age"]}, "'age' never varies"),
        ({}, ["school", "school"], "each column once"),
    ],
)
def test_bad_groups_are_refused(change, groups, message):
    with pytest.raises(ValueError, match=message):
        linear(groups).fit(schools()[0].assign(**change), schools()[1], verbose=0)


def test_what_cannot_serve_groups_is_refused(model):
    x, y = schools()
    with pytest.raises(ValueError, match="MAP needs a model without `groups`"):
        linear().fit(x, y, callbacks=[MAP()], verbose=0)
    with pytest.raises(ValueError, match="'school' of `x` held numbers when the model was fitted"):
        model.predict(x.astype({"school": str}))
    tabular = banana.preprocessing.Tabular().adapt(x)
    with pytest.raises(ValueError, match="in `groups` and in the Tabular too"):
        compiled(mlp(tabular.width, 1), "mse", preprocess=tabular, groups="school").fit(x, y, verbose=0)
    with pytest.raises(ValueError, match="'age' is the `treatment` or has a slope"):
        BayesianRegressor(Monotone("age"), guarantee=True, groups={"school": ["age"]}).fit(x, y)


def prepared(x, y=None, **arguments):
    estimator = BayesianRegressor(**arguments)._prepared(x, np.arange(len(x)) if y is None else y, None, None)[0]
    return [grouping.name for grouping in estimator.model_._state.spec.groupings]


def test_which_categories_are_pooled():
    number = np.arange(9000)
    x = pd.DataFrame({"age": number % 50, "job": [f"job {i % 3000}" for i in number], "code": number % 40})
    assert prepared(x) == ["job"] and prepared(x, categorical=["code"], knowledge=Monotone("age")) == ["job", "code"]
    few = x[["age", "code"]].astype({"code": "category"})
    assert prepared(few) == ["code"] and not prepared(few[few.code.astype(int) < 30])
    for arguments in ({"knowledge": Order("code", [0, 1])}, {"knowledge": Ignore("code")}, {"callbacks": [MAP()]}):
        assert not prepared(few, **arguments)


@pytest.mark.slow
def test_slopes_and_crossed_groups_are_recovered():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(
        {"days": rng.uniform(0, 9, 900), "subject": np.arange(900) // 15, "item": rng.integers(20, size=900)}
    )
    levels, slopes = rng.multivariate_normal([0, 0], [[900, 90], [90, 25]], 60).T
    items = rng.normal(0, 20, 20)
    y = 300 + levels[x.subject] + (10 + slopes[x.subject]) * (x.days - x.days.mean()) + items[x.item]
    estimator = BayesianRegressor(groups={"subject": ["days"], "item": []}, random_state=0)
    estimator.fit(x, y + rng.normal(0, 10, 900))
    truth = {"subject spread": levels.std(), "subject spread of days": slopes.std(), "item spread": items.std()}
    truth["subject correlation of days"] = np.corrcoef(levels, slopes)[0, 1]
    for name, value in truth.items():
        draws = estimator.model_.posterior_draws()[name]
        assert abs(draws.mean() - value) < 1.5 * draws.std() < value / 2
    found = estimator.group_effects().query("term == 'days'")
    assert np.mean((found.lower < slopes - slopes.mean()) & (slopes - slopes.mean() < found.upper)) > 0.8


@pytest.mark.slow
def test_a_pooled_category_alone_serves_a_classifier(tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"town": rng.choice([None, *(f"town {i}" for i in range(40))], 1200)})
    chances = x.town.fillna("").map(lambda town: 0.85 if town[-1:] in "02468" else 0.15)
    estimator = BayesianClassifier(random_state=0).fit(x, np.where(rng.random(1200) < chances, "yes", "no"))
    rows = pd.DataFrame({"town": ["town 2", "town 3", None, "elsewhere"]})
    np.testing.assert_allclose(estimator.predict_proba(rows)[:, 1], [0.85, 0.15, 0.85, 0.5], atol=0.17)
    assert set(estimator.predict_samples(rows, 50).ravel()) == {"yes", "no"}
    estimator.model_.export(tmp_path / "served")
    exported = tf.saved_model.load(str(tmp_path / "served"))
    served = exported.serve({"town": tf.constant(rows.town.fillna(""))})
    np.testing.assert_allclose(served["probability"][:, 0], estimator.predict_proba(rows)[:, 1], atol=1e-5)


class Own(likelihoods.Likelihood):
    def unknowns(self, shape):
        return [likelihoods.Unknown("scale", (), tf.exp)]

    def distribution(self, output, given):
        return likelihoods.Gaussian().distribution(output, given)


@SHORT_RUN
@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "outputs", "label"),
    [
        (LOGITS, 3, lambda y: np.digitize(y, [-0.5, 0.5])),
        (likelihoods.Ordinal(3), 1, lambda y: np.digitize(y, [-0.5, 0.5])),
        (likelihoods.Survival(), 1, lambda y: np.c_[np.exp(y), np.arange(len(y)) % 5 > 0]),
        (likelihoods.Hurdle(likelihoods.Poisson()), 2, lambda y: np.round(np.exp(1 + y)) * (y > -1)),
        (likelihoods.Heteroscedastic(), 2, lambda y: y),
        (Own(), 1, lambda y: y),
    ],
)
def test_groups_help_under_every_kind_of_likelihood(loss, outputs, label):
    (x, y), losses = schools(), []
    (model := linear(loss=loss, outputs=outputs)).fit(x, label(y), callbacks=[quick(burn_in=400)], verbose=0)
    for rows in (x, x.assign(school=0)):
        losses.append(model.evaluate(rows, label(y), verbose=0))
    assert losses[0] < losses[1] - 0.1 and len(model.group_effects()) == 12 * outputs
    assert np.isfinite(model.predict_samples(x[:2], 20)).all() and len(banana.check(model, x, label(y)))


@pytest.mark.slow
def test_enforced_bounds_hold_with_the_effects():
    x, y = schools()
    bounds = Bounds(high=np.quantile(y, 0.97), tolerance=0.002)
    (model := linear()).fit(x, y, callbacks=[Enforce(bounds, x.assign(age=x.age + 2))], verbose=0)
    assert np.mean(model.predict(x.assign(age=x.age + 2)) > np.quantile(y, 0.97)) < 0.05


@pytest.mark.slow
def test_a_guarantee_holds_in_every_group_and_beside_a_treatment():
    (x, y), rising = schools(), Monotone("age")
    x["treated"] = np.arange(len(x)) % 2
    estimator = BayesianRegressor(rising, guarantee=True, groups="school", treatment="treated", random_state=0)
    draws = [
        estimator.fit(x, y + x.treated).model_.predict_draws(x),
        estimator.model_.predict_draws(x.assign(age=x.age + 1)),
    ]
    assert np.all(draws[1] >= draws[0]) and "construction" in banana.audit(estimator, rising, x).to_string()
    assert banana.contrast(estimator, x, "treated", 1, 0)["mean"].item() == pytest.approx(1, abs=0.3)


@SHORT_RUN
@pytest.mark.slow
def test_folds_keep_groups_whole_and_score_them_as_new():
    (x, y), estimator = schools(), BayesianRegressor(groups="school", callbacks=[quick(draws=25)], random_state=0)
    whole, mixed = (banana.cross_validate(estimator, x, y, folds=3, groups=groups) for groups in ("school", None))
    assert whole.fold.groupby(x.school).nunique().max() == 1 and whole.fold.value_counts().min() >= 25
    assert mixed.loss.mean() + 0.1 < whole.loss.mean() < 2 and not hasattr(estimator, "model_")
    with pytest.raises(ValueError, match="'school' has 12"):
        banana.cross_validate(estimator, x, y, folds=13, groups="school")


@SHORT_RUN
def test_many_rows_are_summed_in_chunks_to_the_same_gradient(monkeypatch):
    monkeypatch.setattr(density, "_CHUNK_ROWS", 17)
    (model := linear()).compile(loss=likelihoods.Gaussian(0.5), run_eagerly=True)
    model.fit(*schools(), callbacks=[quick(chains=1, burn_in=0, draws=1, thin=1, step_size=1e-5)], verbose=0)
    (own,) = model._state.cache.density.values()
    blank, draw = own.batches.blank(), tf.random.stateless_normal([own.layout.size], (0, 1))
    arguments = draw, blank.data, blank.units, tf.zeros(0), blank.key
    for chunked, whole in zip(own._in_chunks(*arguments), own._one_draw(*arguments), strict=True):
        np.testing.assert_allclose(chunked, whole, rtol=1e-4, atol=1e-3)
