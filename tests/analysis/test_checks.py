"""Which likelihood `check` rejects, and which it names."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import tfp_banana as banana
from tests.helpers import SHORT_RUN, classes, fitted, mlp
from tfp_banana.estimators import BayesianRegressor
from tfp_banana.exceptions import LikelihoodWarning
from tfp_banana.fitting import misfit
from tfp_banana.fitting.residuals import Residuals
from tfp_banana.likelihoods import Gaussian, NegativeBinomial, Poisson

ROWS = 600
U = np.linspace(-1, 1, ROWS)


def residuals(likelihood, distribution, y, rng):
    """Under a model that is sure of this distribution."""
    is_whole = likelihood._whole
    upper, lower = distribution.cdf(y), distribution.cdf(y - is_whole)
    scores = np.clip(scipy.stats.norm.ppf(lower + (upper - lower) * rng.random(len(y))), -5, 5)
    zeros = np.full((2, len(y)), distribution.cdf(0)) if is_whole else None
    return Residuals(likelihood, False, y, np.stack([scores] * 2), zeros, {"the prediction": U[: len(y)]})


def normal(y, rng):
    return residuals(Gaussian(), scipy.stats.norm(y.mean(), y.std()), y, rng)


def poisson(y, rng):
    return residuals(Poisson(), scipy.stats.poisson(y.mean()), y, rng)


@pytest.mark.parametrize(
    ("fit", "labels", "aspect", "remedy"),
    [
        (normal, lambda rng: rng.normal(size=ROWS) * (1.2 + U), "spread", "Heteroscedastic()"),
        (
            normal,
            lambda rng: rng.normal(size=ROWS) + 9 * np.resize([1, *[0] * 24, -1, *[0] * 24], ROWS),
            "tails",
            "StudentT()",
        ),
        (normal, lambda rng: rng.gamma(2, size=ROWS), "skew", "Gamma()"),
        (normal, lambda rng: rng.gamma(9, size=ROWS) * (rng.random(ROWS) < 0.7), "zeros", "Hurdle(Gamma())"),
        (normal, lambda rng: rng.normal(size=ROWS) + U, "trend", "widen the network"),
        (poisson, lambda rng: rng.negative_binomial(2, 0.3, ROWS), "dispersion", "NegativeBinomial()"),
        (poisson, lambda rng: rng.binomial(5, 0.7, ROWS), "dispersion", "Conformal"),
    ],
)
def test_each_misfit_is_found_and_has_its_remedy(fit, labels, aspect, remedy):
    rng = np.random.default_rng(0)
    line = misfit.table(fit(labels(rng), rng)).loc[aspect]
    assert line.verdict == "rejected" and remedy in line.remedy


def test_right_models_are_seldom_rejected():
    rng, rejected = np.random.default_rng(0), 0
    for rows in np.tile([30, 100, 600], 20):
        both = normal(rng.normal(size=rows), rng), poisson(rng.poisson(2, rows), rng)
        rejected += sum(any(aspect.is_rejected for aspect in misfit.aspects(each)) for each in both)
    assert rejected <= 6


def test_many_new_rows_do_not_reject_a_fit_for_the_error_that_its_draws_admit():
    """A line is fitted to 20 rows. Its exact posterior is off by far more than 4,000 new rows can resolve."""
    rng, rejected, u = np.random.default_rng(0), 0, np.linspace(-1.7, 1.7, 4000)
    for _ in range(40):
        y, draws = rng.normal(size=4000), (rng.normal(size=2) + rng.normal(size=(40, 2))) / np.sqrt(20)
        lines = draws[:, :1] + draws[:, 1:] * u
        scores = np.vstack([(y - lines.mean(0)) / np.sqrt(1 + lines.var(0)), y - lines])
        aspects = misfit.aspects(Residuals(Gaussian(), False, y, scores, None, {"the prediction": u}))
        rejected += any(aspect.is_rejected for aspect in aspects)
    assert rejected <= 2


@SHORT_RUN
def test_a_classifier_is_checked_for_a_trend():
    (x, y), new = classes(), classes(400, 1)
    model = fitted(mlp(), x, y)
    assert banana.check(model, *new).verdict.to_dict() == {"trend": "ok"}
    assert banana.check(model, new[0], (new[1] + 1) % 3).verdict.item() == "rejected"
    with pytest.raises(ValueError, match="20 labels or more"):
        banana.check(model, x[:5], y[:5])


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_default_fit_names_a_likelihood_that_then_passes():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"height": rng.normal(size=400), "years": rng.uniform(1, 3, 400)})
    y = rng.negative_binomial(1, 1 / (1 + x.years * np.exp(1 + 0.5 * x.height)))
    with pytest.warns(LikelihoodWarning, match=r"Use likelihoods.NegativeBinomial\(exposure='years'\)"):
        wrong = BayesianRegressor(likelihood=Poisson("years"), random_state=0).fit(x[:200], y[:200])
    right = BayesianRegressor(likelihood=NegativeBinomial("years"), random_state=0).fit(x[:200], y[:200])
    assert (banana.check(right, x[200:], y[200:]).verdict == "ok").all()
    assert "dispersion" in banana.plots.check(wrong, x[200:], y[200:]).get_title()
