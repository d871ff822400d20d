"""`Binomial` and `Hurdle`, against SciPy."""

import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats
import tensorflow as tf

import tfp_banana as banana
from tfp_banana.estimators import BayesianRegressor
from tfp_banana.knowledge import Monotone
from tfp_banana.likelihoods import Binomial, Gamma, Gaussian, Hurdle, NegativeBinomial, Poisson, catalogue

LINK = {"link shift": 0.0, "link scale": 1.0}


@pytest.mark.parametrize("trials", [1, 12, 3_000_000])
def test_binomial(trials):
    reference = scipy.stats.binom(trials, 0.3)
    y = np.r_[0, reference.ppf([0.01, 0.5, 0.9]), trials][:, None].astype("float32")
    arguments = tf.fill(y.shape, scipy.special.logit(0.3).astype("float32")), {"n": tf.fill(y.shape, float(trials))}
    np.testing.assert_allclose(Binomial("n").log_prob(y, *arguments), reference.logpmf(y), rtol=1e-4)
    np.testing.assert_allclose(Binomial("n").cdf(y, *arguments), reference.cdf(y), atol=1e-4)


@pytest.mark.parametrize(
    ("beyond", "given", "reference"),
    [
        (Gamma(), {"shape": 3.0}, scipy.stats.gamma(3, scale=0.5)),
        (Poisson(), {}, scipy.stats.poisson(1.5)),
        (NegativeBinomial(), {"dispersion": 0.5}, scipy.stats.nbinom(2, 2 / 3.5)),
    ],
)
def test_hurdle(beyond, given, reference):
    hurdle, y = catalogue.restore(catalogue.describe(Hurdle(beyond))), np.float32([[0], [1], [4]])
    output = tf.constant([[np.log(1.5), scipy.special.logit(0.4)]] * 3, tf.float32)
    distribution = hurdle.distribution(output, {name: tf.constant(value) for name, value in {**given, **LINK}.items()})
    factor, density = 0.4 / reference.sf(0), reference.pdf if isinstance(beyond, Gamma) else reference.pmf
    np.testing.assert_allclose(distribution.prob(y), np.where(y > 0, factor * density(y), 0.6), rtol=1e-4)
    np.testing.assert_allclose(distribution.cdf(y), 1 - factor * reference.sf(y), atol=1e-5)
    mean, variance = factor * 1.5, factor * reference.moment(2) - (factor * 1.5) ** 2
    np.testing.assert_allclose([distribution.mean()[0, 0], distribution.variance()[0, 0]], [mean, variance], rtol=1e-4)
    samples = distribution.sample(3000, seed=(1, 2)).numpy()
    assert np.abs(np.mean(samples.ravel() <= y, 1) - distribution.cdf(y)[:, 0]).max() < 0.02  # Four standard errors.


@pytest.mark.parametrize(
    ("likelihood", "n", "y", "message"),
    [
        (Binomial("n"), [5, 5], [2, 6], "6 at row 1 .* more successes than the column 'n' has trials"),
        (Binomial("n"), [5, 5], [2, 0.4], "multiply it by the column 'n'"),
        (Binomial("n"), [5, 0], [2, 0], "'n' of `x` has 0 at row 1"),
        (Binomial("n"), [5, 2.5], [2, 0], "'n' of `x` has 2.5"),
        (Hurdle(Gamma()), [1, 2], [0, -1], "0 or more"),
        (Hurdle(Poisson()), [1, 2], [0, 0], "only zeros"),
    ],
)
def test_bad_labels_are_refused(likelihood, n, y, message):
    with pytest.raises(ValueError, match=message):
        BayesianRegressor(likelihood=likelihood).fit(pd.DataFrame({"dose": [1, 2], "n": n}), y)


def test_a_hurdle_needs_positive_labels_beyond_it():
    with pytest.raises(TypeError, match="Hurdle takes Gamma"):
        Hurdle(Gaussian())


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("is_hurdle", [True, False])
def test_a_default_fit_is_right(is_hurdle, tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"dose": rng.uniform(-2, 2, 1300), "n": rng.integers(1, 30, 1300)})
    chance = scipy.special.expit(x.dose)
    if is_hurdle:
        likelihood, mean, y = Hurdle(Gamma()), 900 * chance, rng.gamma(3, 300, 1300) * (rng.random(1300) < chance)
    else:
        likelihood, mean, y = Binomial("n"), x.n * chance, rng.binomial(x.n, chance)
    estimator = BayesianRegressor(Monotone("dose"), likelihood, random_state=0, inputs=["dose"]).fit(x[:300], y[:300])
    lower, upper = estimator.predict_interval(x)
    assert np.abs(estimator.predict(x) / mean - 1).mean() < 0.15 and lower.min() == 0
    assert 0.88 < banana.measures.coverage(y, lower, upper) < 0.98
    assert (banana.check(estimator, x[300:], y[300:]).verdict == "ok").all()
    np.testing.assert_allclose(
        estimator.model_.predict_distribution(x[:3]).mean()[:, 0], estimator.predict(x[:3]), 1e-4
    )
    estimator.model_.export(tmp_path / "served")
    inputs = {name: tf.constant(x[name][:9], tf.float32) for name in (["dose"] if is_hurdle else x)}
    exported = tf.saved_model.load(str(tmp_path / "served"))
    np.testing.assert_allclose(exported.serve(inputs)["lower"][:, 0], lower[:9], 1e-3)
