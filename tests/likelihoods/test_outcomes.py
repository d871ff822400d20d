"""Counts, amounts, grades and times, from `fit` to the export."""

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfp_banana as banana
from tests.helpers import affine, compiled, fitted, line, mlp, pretrain, quick
from tests.likelihoods.outcomes import GRADES, NAMES, simulate
from tfp_banana import likelihoods
from tfp_banana.callbacks import MAP, SGHMC, SGLD, SWAG, Enforce, Variational
from tfp_banana.exceptions import KnowledgeWarning
from tfp_banana.knowledge import Bounds, Ignore, Monotone

INPUTS = list("abc")
RIGHT, REVERSED = Monotone("a", "b"), Monotone("b", "a")
LITE = ("Heteroscedastic", "known noise", "Ordinal")
pytestmark = pytest.mark.filterwarnings("error::tfp_banana.exceptions.SamplingWarning")


def fit(outcome, *callbacks, net=None, **kwargs):
    net = net or mlp(3, outcome.likelihood.outputs or 1)
    return fitted(net, outcome.x, outcome.y, *callbacks, loss=outcome.likelihood, inputs=INPUTS, **kwargs)


def linear(outputs=1, bias=True):
    return keras.Sequential([keras.Input((3,)), keras.layers.Dense(outputs, use_bias=bias)])


def numbers(outcome):
    return outcome.y.map(GRADES.index) if isinstance(outcome.likelihood, likelihoods.Ordinal) else outcome.y


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_default_fit_with_knowledge_is_right_and_is_saved_and_served(name, tmp_path):
    outcome, new = simulate(name, 500), simulate(name, 1000, seed=1)
    net = mlp(3, 2) if name == "Heteroscedastic" else linear(bias=name != "Ordinal")
    model = fit(outcome, SGHMC(), Enforce(RIGHT, rows=64), net=net)
    check_unknowns_and_intervals(name, model, outcome, new)
    check_audit_file_and_export(name, model, outcome, tmp_path)


def check_unknowns_and_intervals(name, model, outcome, new):
    draws = model.posterior_draws()
    assert set(draws) == set(outcome.unknowns)
    for key, truth in outcome.unknowns.items():
        assert (np.abs(draws[key].mean((0, 1)) - truth) < 3 * draws[key].std((0, 1))).all()
        assert (draws[key].std((0, 1)) < 0.25 * np.maximum(np.abs(truth), 1)).all()
    lower, upper = (own[:, 0] for own in model.predict_interval(new.x, 0.8))
    if name == "Survival":  # Those who were censored early say nothing of a later time.
        early = new.y.days < 100
        assert model.predict_survival(new.x, 100).mean() == pytest.approx(1 - early.mean(), abs=0.025)
        assert banana.measures.concordance(new.y, model.predict(new.x)) > 0.7
    elif name in ("NegativeBinomial", "Ordinal"):  # An interval of a few whole numbers holds more than it must.
        assert (
            ((lower < numbers(new)) & (numbers(new) < upper)).mean() < 0.8 < numbers(new).between(lower, upper).mean()
        )
    else:
        assert new.y.between(lower, upper).mean() == pytest.approx(0.8, abs=0.06)


def check_audit_file_and_export(name, model, outcome, tmp_path):
    x = outcome.x
    assert banana.audit(model, [RIGHT, REVERSED, Ignore("a")], x, draws=2).holds.tolist() == [True, False, False]
    model.summary(print_fn=lambda line: None)
    model.save(tmp_path / "model.keras")
    loaded, prediction = banana.load_model(tmp_path / "model.keras"), model.predict(x)
    np.testing.assert_array_equal(loaded.predict(x), prediction)
    assert loaded.evaluate(x, outcome.y, verbose=0) == model.evaluate(x, outcome.y, verbose=0)
    np.testing.assert_allclose(model.predict_distribution(x[:5]).mean(), model.predict_mean(x[:5]), rtol=1e-3)

    model.export(tmp_path / "served")
    inputs = {key: x[key].to_numpy("float32") for key in (*INPUTS, *outcome.likelihood.columns)}
    exported = tf.saved_model.load(str(tmp_path / "served"))
    served = [exported.serve(inputs)]
    if name in LITE:
        lite = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "served")).convert()
        served.append(Interpreter(model_content=lite).get_signature_runner()(**inputs))
    for found in served:
        np.testing.assert_allclose(found["prediction"], prediction, rtol=1e-4, atol=1e-6)
        np.testing.assert_allclose([found["lower"], found["upper"]], model.predict_interval(x), rtol=1e-3)
        assert (np.asarray(found["std"]) > 0).all() and ("probability" in found) == (name == "Ordinal")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method"), [("Poisson", MAP), ("Gamma", Variational), ("Ordinal", SWAG), ("Survival", SGLD)]
)
def test_other_methods_fit_it_as_well_as_the_sampler(name, method):
    outcome, new = simulate(name, 200), simulate(name, 500, seed=1)
    models = (fit(outcome, own, net=linear(outcome.likelihood.outputs or 1)) for own in (method(), quick(draws=50)))
    ours, samplers = (model.evaluate(new.x, new.y, verbose=0) for model in models)
    assert ours == pytest.approx(samplers, abs=0.05)


@pytest.mark.slow
def test_a_chain_that_falls_fast_does_not_end_on_the_wall_of_the_exponential():
    outcome = simulate("Poisson", 200, seed=4)
    model = fit(outcome, Enforce(RIGHT, weight=3), quick(burn_in=600), seed=2)
    assert model.predict_draws(outcome.x[:1]).shape[0] == 16
    assert model.predict(outcome.x).sum() == pytest.approx(outcome.y.sum(), rel=0.02)


@pytest.mark.parametrize("name", ["NegativeBinomial", "Ordinal", "Survival"])
def test_reversed_knowledge_is_in_conflict_with_the_labels(name):
    with pytest.raises(KnowledgeWarning, match="in conflict with the labels"):
        fit(simulate(name), Enforce(REVERSED))


@pytest.mark.slow
def test_a_prior_keeps_its_link_and_bounds_speak_of_the_rate(tmp_path):
    outcome, bounds = simulate("NegativeBinomial", 200), Bounds(high=2)
    model = fit(outcome, pretrain(bounds), Enforce(bounds), quick(burn_in=600))
    rates = model.predict(outcome.x)[:, 0] / outcome.x.years
    assert 1.3 < np.quantile(rates, 0.98) < 2 and banana.audit(model, bounds, outcome.x, draws=2).violation[0] < 0.02
    model.prior.save(tmp_path / "prior.keras")
    again = compiled(mlp(3, 1), outcome.likelihood, prior=banana.load_prior(tmp_path / "prior.keras"))
    np.testing.assert_allclose(*(own.predict_draws(outcome.x, "prior") for own in (model, again)), rtol=1e-4)
    again.compile(loss="mse")
    with pytest.raises(ValueError, match="only one of their likelihoods has a log link"):
        again.fit(outcome.x, outcome.y)


@pytest.mark.slow
def test_the_poisson_loss_is_ours_and_the_target_map_follows_the_likelihood():
    outcome = simulate("Poisson")
    counts = outcome.y.to_numpy() * 1000
    model = fitted(linear(), outcome.x[INPUTS], counts, loss="mse")
    with pytest.warns(UserWarning, match="posterior is dropped"):
        model.compile(loss="poisson")
    model.fit(outcome.x[INPUTS], counts, callbacks=[SGHMC()], verbose=0)
    assert model.predict(outcome.x[INPUTS]).sum() == pytest.approx(counts.sum(), rel=0.01)


def test_a_trained_network_of_log_rates_keeps_its_predictions():
    outcome, net = simulate("Poisson"), affine([0.7, -0.4, 0], np.log(40))
    model = fit(outcome, quick(draws=32), net=net, prior=banana.priors.FanIn(0.001, "weights"))
    expected = outcome.x.years * np.exp(net.predict(outcome.x[INPUTS], verbose=0)[:, 0])
    np.testing.assert_allclose(model.predict(outcome.x)[:, 0], expected, rtol=0.02)


def test_each_is_a_loss_for_a_plain_model():
    output, cases = tf.constant([[0.3], [1.2]]), [([3, 0], likelihoods.Poisson()), ([1, 0], likelihoods.Ordinal(2))]
    exact = [scipy.stats.poisson.logpmf([3, 0], np.exp([0.3, 1.2])), np.log(scipy.stats.logistic.cdf([0.3, -1.2]))]
    np.testing.assert_allclose([own(np.float32(y), output) for y, own in cases], np.negative(exact), rtol=1e-5)
    hazard = np.log(2) * (2 / np.exp([0.3, 1.2])) ** 2
    np.testing.assert_allclose(likelihoods.Survival()([[2.0, 0], [2, 0]], output), hazard, rtol=1e-5)


@pytest.mark.slow
def test_wild_labels_sway_neither_a_student_t_nor_its_target_map(recwarn):
    x, y = line(200)
    wild = np.where(np.arange(200) % 20 == 0, 1e7, y)
    model = fitted(mlp(4, 1), x, wild, quick(burn_in=600), loss=likelihoods.StudentT())
    assert np.sqrt(np.mean((model.predict(x)[:, 0] - y) ** 2)) < 25
    assert not [own for own in recwarn if "far beyond" in str(own.message)]


@pytest.mark.every_case
def test_metrics_of_levels_get_probabilities_or_the_mean_level():
    outcome = simulate("Ordinal")
    model = fit(outcome, metrics=["accuracy", "mae", "sparse_categorical_crossentropy"])
    found, p = model.evaluate(outcome.x, outcome.y, verbose=0), model.predict_proba(outcome.x)
    y = numbers(outcome)
    nll = banana.measures.nll(y, p)
    np.testing.assert_allclose(found, [nll, np.mean(p.argmax(1) == y), np.abs(p @ range(4) - y).mean(), nll], 1e-4)


def test_concordance_counts_the_pairs_that_can_be_ranked():
    y = [[1, 1], [2, 0], [3, 1], [3, 0], [4, 1]]  # The first precedes four rows, and the third two.
    assert banana.measures.concordance(y, [2, 1, 3, 3, 5]) == pytest.approx((3 + 1.5) / 6)


def two_heads():
    start = keras.Input((3,))
    return keras.Model(start, {name: keras.layers.Dense(1)(start) for name in ("grade", "time")})


@pytest.mark.slow
def test_a_missing_label_among_several_outputs_is_left_out():
    grades, times = simulate("Ordinal"), simulate("Survival")
    x, odd = grades.x[INPUTS], np.arange(100) % 2 == 1
    gappy = {"grade": grades.y.mask(odd), "time": times.y.assign(days=times.y.days.mask(~odd))}
    masked = {"grade": np.ma.array(numbers(grades), mask=odd), "time": np.ma.array(times.y.astype(float))}
    masked["time"][~odd] = np.ma.masked
    loss = {"grade": grades.likelihood, "time": times.likelihood}
    first, second = (fitted(two_heads(), x, y, loss=loss) for y in (gappy, masked))
    np.testing.assert_array_equal(first.predict(x)["time"], second.predict(x)["time"])
    assert np.isfinite(first.evaluate(x[1:2], {key: own[1:2] for key, own in gappy.items()}, verbose=0))
    with pytest.raises(ValueError, match=r"`y\['grade'\]` has only missing labels"):
        fitted(two_heads(), x, {**gappy, "grade": np.full(100, np.nan)}, loss=loss)


@pytest.mark.every_case
def test_a_column_of_labels_with_gaps_is_fitted_on_the_rest():
    x, y = line(200)
    labels = pd.DataFrame({"all": y, "few": np.where(np.arange(200) % 5, np.nan, -y)})
    model = fitted(mlp(4, 2), x, labels, quick(burn_in=600), loss="mse")
    assert np.sqrt(np.mean((model.predict(x)[:, 1] + y) ** 2)) < 40


def spoiled(name, column, value, rows=7, **kwargs):
    outcome = simulate(name)
    x, y = outcome.x, pd.DataFrame(outcome.y * 1).astype(object)
    (x if column in x else y).loc[rows, column] = value
    return fitted(mlp(3, 1), x, y.infer_objects(), loss=outcome.likelihood, inputs=INPUTS, **kwargs)


def swapped():
    outcome = simulate("Survival")
    return fitted(mlp(3, 1), outcome.x[INPUTS], outcome.y[["died", "days"]], loss=outcome.likelihood)


REFUSALS = {
    "column 'outcome' of `y` has -1 at row 7.*cannot be negative": lambda: spoiled("Poisson", "outcome", -1),
    "column 'outcome' of `y` has 2.5 .*whole number.*exposure=": lambda: spoiled("NegativeBinomial", "outcome", 2.5),
    "column 'years' of `x` has 0 at row 7.*exposure must be positive": lambda: spoiled("Poisson", "years", 0),
    "column 'years' of `x` has NaN.*Drop or fill": lambda: spoiled("Poisson", "years", np.nan),
    "column 'years' of `x` has -1 .*noise must be positive": lambda: spoiled("known noise", "years", -1),
    "column 'outcome' of `y` has 0 .*positive amounts.*Hurdle": lambda: spoiled("Gamma", "outcome", 0),
    "column 'days' of `y` has 0 .*time must be positive.*half a day": lambda: spoiled("Survival", "days", 0),
    "column 'died' of `y` has 0 .*the time, and then": swapped,
    "column 'died' of `y` has 2 .*no flag.*Recode": lambda: spoiled("Survival", "died", 2),
    "column 'died' of `y` has no event at all": lambda: spoiled("Survival", "died", 0, slice(None)),
    "holds text or dates.*== 'dead'": lambda: spoiled("Survival", "died", "dead", slice(None)),
    "`y` has NaN.*Drop those rows": lambda: spoiled("Survival", "days", np.nan),
    "'mae' would take a censored time": lambda: spoiled("Survival", "days", 5, metrics=["mae"]),
    "column 'outcome' of `y` has 'Good' at row 7.*add it to `levels`": lambda: spoiled("Ordinal", "outcome", "Good"),
    r"needs 2 outputs.*Dense\(2\)": lambda: fit(simulate("Heteroscedastic"), net=mlp(3, 1)),
    r"needs 1 output .*Dense\(1\)": lambda: fit(simulate("Ordinal"), net=mlp(3, 4)),
    "never negative. Remove the last activation": lambda: fit(simulate("Poisson"), net=mlp(3, 1, last="softplus")),
    "Numeric `levels` must rise": lambda: likelihoods.Ordinal([3, 2, 1]),
    "2 to 100 different levels": lambda: likelihoods.Ordinal(["a", "a"]),
    "`df` must be above 2": lambda: likelihoods.StudentT(df=1),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_input_is_refused_with_its_column_and_a_remedy(message):
    with pytest.raises(ValueError, match=message):
        REFUSALS[message]()
