"""Likelihoods as a user writes them, with public names alone."""

import json

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from tensorflow_probability import distributions as tfd

import tfp_banana as banana
from tests.helpers import LOGITS, classes, compiled, fitted, line, mlp, quick, run_python
from tfp_banana.callbacks import MAP, SWAG, Enforce, PretrainPrior, Variational
from tfp_banana.knowledge import Bounds, Monotone
from tfp_banana.likelihoods import FromDistribution, FromLoss, Likelihood, Unknown

SHAPE = 4.0


@keras.saving.register_keras_serializable("claims")
class Costs(Likelihood):
    """Positive amounts, in proportion to a column, whose skew is unknown."""

    def __init__(self, per):
        self.per = per

    @property
    def columns(self):
        return (self.per,)

    def unknowns(self, shape):
        return [Unknown("shape", (), lambda z: 2 * tf.exp(z))]

    def distribution(self, output, given):
        return tfd.Gamma(given["shape"], given["shape"] / (given[self.per] * tf.exp(output)))


def claims(rows, seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"age": rng.normal(size=rows), "power": rng.normal(size=rows), "years": rng.uniform(1, 9, rows)})
    mean = (x.years * np.exp(0.5 - 0.6 * x.age + 0.3 * x.power)).to_numpy()
    return x, rng.gamma(SHAPE, mean / SHAPE), mean


def linear(inputs, outputs=1):
    return keras.Sequential([keras.Input((inputs,)), keras.layers.Dense(outputs)])


def costs_model():
    return compiled(linear(2), Costs("years"), ["mae"], inputs=["age", "power"])


@pytest.fixture(scope="module")
def costs():
    model = costs_model()
    model.fit(*claims(500, 0)[:2], callbacks=[quick(burn_in=500, draws=50, thin=20)], verbose=0)
    return model


@pytest.mark.slow
def test_it_finds_its_unknown_and_its_intervals_cover(costs):
    (x, y, mean), draws = claims(4000, 1), costs.posterior_draws()
    assert {name: own.shape for name, own in draws.items()} == {"shape": (2, 50)}
    # From n rows, a Gamma's shape has a standard error of about shape·sqrt(2 / n).
    assert draws["shape"].std() == pytest.approx(SHAPE * (2 / 500) ** 0.5, rel=0.35)
    assert abs(draws["shape"].mean() - SHAPE) < 3 * draws["shape"].std()
    # That error moves the coverage by a point, and 4,000 rows add half of one.
    assert banana.measures.coverage(y, *costs.predict_interval(x, 0.9)) == pytest.approx(0.9, abs=0.035)
    np.testing.assert_allclose(
        np.mean(y[:, None] <= costs.predict_quantile(x, [0.1, 0.5]), (1, 2)), [0.1, 0.5], atol=0.05
    )
    assert costs.predict_mean(x).sum() == pytest.approx(mean.sum(), rel=0.07)
    loss, error = costs.evaluate(x, y, verbose=0)
    assert loss == pytest.approx(-scipy.stats.gamma.logpdf(y, SHAPE, scale=mean / SHAPE).mean(), abs=0.02)
    assert error == pytest.approx(np.abs(costs.predict(x)[:, 0] - y).mean(), rel=1e-4)


def test_it_is_audited_for_one_unit_of_its_column(costs):
    x = claims(300, 1)[0]
    found = banana.audit(costs, [Monotone("power", "age"), Monotone("age"), Bounds(high=2)], x, draws=5)
    assert found.holds.tolist() == [True, False, False]
    assert found.violation[2] == pytest.approx(np.mean(costs.predict(x.assign(years=1)) > 2), abs=0.01)


@pytest.mark.slow
def test_it_is_saved_and_exported_and_its_prior_loads_without_it(costs, tmp_path):
    x = claims(9, 1)[0]
    costs.save(tmp_path / "model.keras")
    costs.prior.save(tmp_path / "prior.keras")
    loaded = banana.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded.predict_interval(x), costs.predict_interval(x))
    np.testing.assert_equal(loaded.posterior_draws(True), costs.posterior_draws(True))
    loaded.fit(*claims(500, 0)[:2], verbose=0)
    assert loaded.posterior_draws()["shape"].shape == (2, 100)

    costs.export(tmp_path / "served", level=0.8)
    assert list(json.loads((tmp_path / "served" / "schema.json").read_text())["inputs"]) == list(x)
    served = tf.saved_model.load(str(tmp_path / "served"))
    found = served.signatures["serving_default"](**{name: tf.constant(x[name], tf.float32) for name in x})
    expected = costs.predict(x), *costs.predict_interval(x, 0.8), costs.predict_distribution(x).stddev()
    np.testing.assert_allclose([found[name] for name in ("prediction", "lower", "upper", "std")], expected, rtol=1e-4)
    np.testing.assert_allclose(costs({name: tf.constant(x[name], tf.float32) for name in x}), expected[0], rtol=1e-5)


@pytest.mark.slow
def test_a_process_without_the_class_opens_the_prior_and_the_export_and_names_what_the_model_lacks(costs, tmp_path):
    costs.save(tmp_path / "model.keras")
    costs.prior.save(tmp_path / "prior.keras")
    costs.export(tmp_path / "served")
    code = """
import pandas as pd, pytest, tensorflow as tf
x = {"age": [0.0], "power": [0.0], "years": [2.0]}
served = tf.saved_model.load("served")
print(float(served.serve(x)["upper"][0, 0]))
import tfp_banana as banana
assert banana.load_prior("prior.keras").distribution.event_shape == [3]
model = banana.load_model("model.keras")
with pytest.raises(ValueError, match="Costs.* is missing. Call `compile"):
    model.predict(pd.DataFrame({**x, "years": [2.0]}))
from tests.likelihoods.test_own_likelihood import Costs
model.compile(loss=Costs("years"))
print(model.predict_interval(pd.DataFrame(x))[1][0, 0])
"""
    expected = costs.predict_interval(pd.DataFrame({"age": [0.0], "power": [0.0], "years": [2.0]}))[1][0, 0]
    np.testing.assert_allclose(list(map(float, run_python(code, cwd=tmp_path).split())), expected, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [Variational(steps=1000), MAP(steps=1000), SWAG(steps=500)], ids=["Variational", "MAP", "SWAG"]
)
def test_every_method_infers_its_unknown(method):
    model = costs_model()
    model.fit(*claims(500, 0)[:2], callbacks=[method], verbose=0)
    assert model.posterior_draws()["shape"].mean() == pytest.approx(SHAPE, abs=3 * SHAPE * (2 / 500) ** 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("callback", [PretrainPrior, Enforce])
def test_knowledge_speaks_of_the_mean_although_that_falls_with_the_output(callback):
    x = classes(200)[0]
    y = np.random.default_rng(0).exponential(np.exp(0.5 * x[:8, 0]))
    model = compiled(mlp(outputs=1), FromDistribution(lambda output: tfd.Exponential(tf.exp(output))))
    model.fit(x[:8], y, callbacks=[callback(Monotone(0), x), quick(burn_in=1000)], verbose=0)
    assert np.mean(model.predict_mean(x + [0.3, 0, 0, 0]) > model.predict_mean(x)) > 0.9


@pytest.mark.slow
def test_large_counts_do_not_throw_the_chains_off():
    x = classes(1200)[0]
    rate = 100 * np.exp(0.6 * x[:, 0] + 0.5 * np.sin(2 * x[:, 1]))
    y = np.random.default_rng(0).poisson(rate)
    model = fitted(mlp(4, 1, 32), x[:200], y[:200], banana.callbacks.SGHMC(), loss=FromDistribution(poisson))
    assert model.evaluate(x[200:], y[200:], verbose=0) < 0.4 - scipy.stats.poisson.logpmf(y, rate)[200:].mean()


def test_a_distribution_gives_the_mode_of_the_built_in_likelihood_that_it_spells_out(tmp_path):
    x, mode = classes()[0], MAP(steps=800)
    expected = fitted(linear(4, 2), x, x[:, :2], mode, loss=banana.likelihoods.Gaussian(0.5), target=None)
    model = fitted(linear(4, 2), x, x[:, :2], mode, loss=FromDistribution(lambda output: tfd.Normal(output, 0.5)))
    np.testing.assert_allclose(model.predict_interval(x), expected.predict_interval(x), atol=5e-3)

    with pytest.warns(UserWarning, match="cannot hold the likelihood.*named function"):
        model.save(tmp_path / "model.keras")
    loaded = banana.load_model(tmp_path / "model.keras")
    with pytest.raises(ValueError, match="is missing"):
        loaded.predict(x)
    loaded.compile(loss=FromDistribution(lambda raw: tfd.Normal(raw, 0.5)))
    np.testing.assert_array_equal(loaded.predict_interval(x), model.predict_interval(x))
    with pytest.warns(UserWarning, match="not the code that the draws were fitted with"):
        banana.load_model(tmp_path / "model.keras").compile(loss=FromDistribution(lambda raw: tfd.Normal(raw, 5.0)))
    with pytest.raises(TypeError, match="must return a TFP distribution"):
        model.compile(loss=FromDistribution(tf.exp))
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x))
    with pytest.warns(UserWarning, match="posterior is dropped"):
        model.compile(loss=FromDistribution(lambda output: tfd.Normal(output, 5.0)))


def poisson(output):
    return tfd.Poisson(log_rate=output)


class Shifted(Likelihood):
    """Rebuilt from its attributes, it would be shifted twice."""

    def __init__(self, shift):
        self.shift = shift + 1

    def distribution(self, output, given):
        return tfd.Normal(output + self.shift, 1.0)


class Doubled(keras.layers.Layer):
    def call(self, x):
        return 2 * x


def behind(layer):
    return keras.Sequential([keras.Input((4,)), layer, keras.layers.Dense(1)])


@pytest.mark.filterwarnings("ignore:(?s).*serialized includes a `lambda`")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: compiled(mlp(), FromDistribution(poisson)), r"names \['poisson'\].*custom_objects"),
        (lambda: compiled(mlp(), Shifted(1)), "cannot hold the likelihood Shifted.*get_config"),
        (lambda: compiled(behind(Doubled())), r"names \['Doubled'\].*custom_objects"),
        (lambda: compiled(behind(keras.layers.Lambda(lambda x: x))), "will refuse this file.*lambda"),
        (lambda: compiled(mlp(), prior=type("Wide", (banana.priors.Isotropic,), {})()), "Wide is a subclass"),
    ],
)
def test_a_model_that_would_not_load_says_so_when_it_is_saved(make, message, tmp_path):
    with pytest.warns(UserWarning, match=message):
        make().save(tmp_path / "model.keras")


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("loss", ["mse", LOGITS, FromLoss("huber"), Costs("years")])
def test_one_that_would_load_says_nothing(loss, tmp_path):
    model = banana.BayesianModel(mlp(activation="gelu"))
    model.compile("adam", loss, metrics=["mae", keras.metrics.mean_squared_error, keras.metrics.AUC()])
    model.save(tmp_path / "model.keras")
    assert (
        banana.load_model(tmp_path / "model.keras").get_compile_config()["loss"] == model.get_compile_config()["loss"]
    )


@pytest.mark.every_case
def test_counts_with_a_function_that_is_handed_to_load_model(tmp_path):
    x = classes(200)[0]
    y = np.random.default_rng(0).poisson(np.exp(x[:, 0]))
    model = fitted(linear(4), x, y, loss=FromDistribution(poisson))
    with pytest.warns(UserWarning, match="custom_objects"):
        model.save(tmp_path / "model.keras")
    lower, upper = banana.load_model(tmp_path / "model.keras", {"poisson": poisson}).predict_interval(x)
    np.testing.assert_array_equal([lower, upper], model.predict_interval(x))
    assert not np.any([lower % 1, upper % 1]) and banana.measures.coverage(y, lower, upper) > 0.9
    assert banana.measures.coverage(y, *banana.calibration.Conformal(model, x, y, 0.5).predict_interval(x)) >= 0.5


@pytest.mark.slow
def test_a_normal_whose_noise_varies_converts_to_tensorflow_lite(tmp_path):
    x = classes()[0]
    loss = FromDistribution(lambda output: tfd.Normal(output[:, 0], tf.nn.softplus(output[:, 1])))
    model = fitted(mlp(outputs=2), x, x[:, 0] + np.exp(x[:, 1]) * x[::-1, 2], loss=loss)
    model.export(tmp_path / "1")
    content = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path / "1")).convert()
    found = Interpreter(model_content=content).get_signature_runner()(inputs=x)
    np.testing.assert_allclose([found["lower"], found["upper"]], model.predict_interval(x), atol=1e-3)


@pytest.mark.slow
def test_several_outputs_name_their_unknowns_and_report_the_noise_in_the_labels_units():
    inputs, (x, y), (table, cost, _) = keras.Input((4,), name="x"), line(200), claims(200, 0)
    net = keras.Model({"x": inputs}, {name: keras.layers.Dense(1)(inputs) for name in ("amount", "cost")})
    rows = {"x": x, "years": table.years}
    losses = {"amount": "mse", "cost": Costs("years")}
    model = fitted(net, rows, {"amount": y, "cost": cost}, quick(burn_in=2000), loss=losses)
    draws = model.posterior_draws(weights=True)
    shapes = {"amount_scale": (2, 8, 1), "cost_shape": (2, 8), "weights": (2, 8, 10)}
    assert {name: own.shape for name, own in draws.items()} == shapes
    assert draws["amount_scale"].mean() == pytest.approx(20, rel=4 / 400**0.5)
    assert model.predict_quantile(rows, [0.1, 0.5, 0.9])["cost"].shape == (3, 200, 1)
