"""Measures, calibration and plots."""

import numpy as np
import pytest
import scipy.signal
import scipy.special
import scipy.stats
import sklearn.calibration
import sklearn.metrics
from matplotlib.figure import Figure

from tests.helpers import classes, fitted, line, mlp, quick
from tfp_banana import likelihoods, measures, plots, summary
from tfp_banana.calibration import Conformal, TemperatureScaling
from tfp_banana.exceptions import SamplingWarning
from tfp_banana.inference import convergence


def noisy(rows, seed):
    """Labels drawn from softmax(x), which is far less sure than a fit to clean labels."""
    x = classes(rows, seed)[0]
    return x, (x[:, :3] + np.random.default_rng(seed + 99).gumbel(size=(rows, 3))).argmax(1)


@pytest.fixture(scope="module")
def classifier():
    return fitted(mlp(), *classes(), quick(draws=32))


@pytest.fixture(scope="module")
def regressor():
    return fitted(mlp(outputs=1), *line(), loss=likelihoods.Gaussian(3))


def test_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    p, y = rng.dirichlet([1, 1, 1], 500), rng.integers(3, size=500)
    assert measures.nll(np.eye(3)[y], p) == pytest.approx(sklearn.metrics.log_loss(y, p))
    assert measures.brier(y == 1, p[:, 1]) == pytest.approx(sklearn.metrics.brier_score_loss(y == 1, p[:, 1]))
    assert measures.brier([0], [[0.5, 0.3, 0.2]]) == pytest.approx(0.38)
    for events, scores, found in (
        (y == 1, p[:, 1], measures.ece(y == 1, p[:, 1:2])),
        (p.argmax(1) == y, p.max(1), measures.ece(y, p)),
    ):
        observed, predicted = sklearn.calibration.calibration_curve(events, scores, n_bins=10, strategy="uniform")
        counts = np.histogram(scores, 10, (0, 1))[0]
        assert found == pytest.approx(np.average(np.abs(observed - predicted), weights=counts[counts > 0]))
    assert measures.coverage([1, 2, 3], [[0], [0], [0]], [2, 2, 2]) == pytest.approx(2 / 3)
    with pytest.raises(ValueError, match="predict_proba"):
        measures.nll(y, np.log(p))


def test_entropy_splits(classifier):
    x = classes(30, 1)[0]
    p, found = scipy.special.softmax(classifier.predict_draws(x), -1), measures.entropy(classifier, x)
    np.testing.assert_allclose(found.total, scipy.stats.entropy(p.mean(0), axis=1), atol=1e-5)
    np.testing.assert_allclose(found.epistemic, scipy.stats.entropy(p, p.mean(0), axis=2).mean(0), atol=1e-5)


def test_r_hat_and_ess_of_known_chains():
    chains = scipy.signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(5000, 4, 10)), axis=0)
    assert convergence.effective_sample_size(chains).mean() == pytest.approx(20_000 * 0.2 / 1.8, rel=0.1)
    assert convergence.r_hat(chains).max() < 1.01
    chains[:, 0] += 5
    assert convergence.r_hat(chains).min() > 1.4


NOISE = np.random.RandomState(0).normal(size=(400, 4))


@pytest.mark.parametrize(
    ("chains", "r_hat", "size"),
    [
        pytest.param(NOISE, 1.001065, 1592.9, id="independent"),
        pytest.param(scipy.signal.lfilter([1], [1, -0.9], NOISE, axis=0), 1.063790, 53.47, id="slow"),
        pytest.param(scipy.signal.lfilter([1], [1, 0.3], NOISE, axis=0), 0.999984, 3064.3, id="alternating"),
        pytest.param(NOISE * [1, 1, 1, 0.1], 1.322529, 1481.1, id="one hardly moves"),
        pytest.param(NOISE**3 / np.abs(NOISE[::-1]) + [0, 0, 0, 3], 1.097987, 32.73, id="heavy tails"),
    ],
)
def test_r_hat_and_ess_are_those_of_arviz(chains, r_hat, size):
    """The figures are from arviz-stats 0.8, which ends the sum of the correlations a little differently."""
    assert convergence.r_hat(chains) == pytest.approx(r_hat, abs=1e-6)
    assert convergence.effective_sample_size(chains) == pytest.approx(size, rel=0.02)


def test_fit_warns_when_chains_disagree():
    assert measures.diagnose(fitted(mlp(), *classes(), quick(draws=50)), classes()[0]).r_hat.median() < 1.2
    with pytest.warns(SamplingWarning, match="chains disagree"):
        stuck = fitted(mlp(), *classes(), quick(step_size=1e-8, burn_in=0))
    assert measures.diagnose(stuck, classes()[0]).r_hat.median() > 2


@pytest.mark.every_case
def test_conformal_sets_and_intervals_cover_although_the_models_do_not(classifier, regressor):
    # 2,000 rows to calibrate and 4,000 to test give a standard error of 0.008.
    x, y = noisy(4000, 2)
    assert Conformal(classifier, *noisy(2000, 1)).predict_set(x)[np.arange(4000), y].mean() == pytest.approx(
        0.9, abs=0.025
    )
    x, y = line(4000, 2)
    assert measures.coverage(y, *regressor.predict_interval(x)) < 0.7
    assert measures.coverage(y, *Conformal(regressor, *line(2000, 1)).predict_interval(x)) == pytest.approx(
        0.9, abs=0.025
    )
    with pytest.raises(ValueError, match="at least 9 held-out rows"):
        Conformal(classifier, *noisy(8, 1))


def test_temperature_scaling_finds_a_planted_temperature(classifier):
    x = classes(8000, 3)[0]
    y = (classifier.predict(x) / 2.5 + np.random.default_rng(0).gumbel(size=(8000, 3))).argmax(1)
    scaled = TemperatureScaling(classifier, x, y)
    assert scaled.temperature == pytest.approx(2.5, rel=0.07)
    assert measures.ece(y, scaled.predict_proba(x)) < measures.ece(y, classifier.predict_proba(x)) / 4


def test_plots_show_the_numbers(classifier, regressor):
    (x, y), panels = classes(), Figure().subplots(5)
    p = classifier.predict_proba(x)
    histogram = plots.score_histogram(classifier, x, summary.from_class_fractions([0.2, 0.3, 0.5]), panels[0])
    np.testing.assert_allclose(
        [patch.get_data().values for patch in histogram.patches], [p.mean(0), p.mean(0), [0.2, 0.3, 0.5]], atol=1e-5
    )
    observed = plots.reliability(y, p, ax=panels[1]).lines[1].get_ydata().astype(float)
    np.testing.assert_allclose(observed, measures.reliability(y, p).observed)
    assert [len(chain.get_ydata()) for chain in plots.traces(classifier, x, panels[2]).lines] == [32, 32]
    assert np.argmin([bar.get_height() for bar in plots.saliency(classifier, x, ax=panels[3]).patches]) == 3
    np.testing.assert_allclose(
        plots.bands(regressor, x, ax=panels[4]).lines[0].get_ydata(), regressor.predict(x)[x[:, 0].argsort(), 0]
    )
