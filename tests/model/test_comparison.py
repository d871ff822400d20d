"""Out-of-fold losses, and the verdict on two of them."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import tfp_banana as banana
from tests.helpers import compiled, mlp, pretrain, quick
from tests.inference.conjugate import NOISE, ROWS, problem
from tfp_banana.knowledge import Ignore


def scores(loss):
    return pd.DataFrame({"fold": np.arange(len(loss)) % 5, "weight": 1.0, "loss": loss})


@pytest.mark.every_case
def test_the_losses_are_those_of_the_closed_form_without_each_fold():
    task = problem("isotropic")
    model, design = task.model(), np.c_[task.x, np.ones(ROWS)]
    found = banana.cross_validate(model, task.x, task.y, [quick(draws=500, thin=10)], folds=3)
    for fold, rows in found.groupby("fold"):
        (mean, covariance), own = task.exact(weights=(found.fold != fold).to_numpy()), design[rows.index]
        spread = np.sqrt(NOISE**2 + np.sum(own @ covariance * own, 1))
        expected = -scipy.stats.norm.logpdf(task.y[rows.index], own @ mean, spread)
        assert np.abs(rows.loss - expected).mean() < 0.01
    with pytest.raises(ValueError, match="no posterior"):
        model.predict(task.x)


@pytest.mark.extra
def test_true_knowledge_helps_and_false_knowledge_harms():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 24)).astype("float32")
    y, model = x[:, :4].sum(1) + 0.3 * rng.normal(size=40), compiled(mlp(24, 1), "mse", prior=banana.priors.FanIn())
    plain, true, false = (
        banana.cross_validate(model, x, y, [*callbacks, quick(burn_in=1000, draws=50)])
        for callbacks in ([], [pretrain(Ignore(np.arange(24) >= 4))], [pretrain(Ignore(np.arange(24) < 4))])
    )
    assert banana.compare(true, plain).verdict == "first is better"
    assert banana.compare(false, plain).verdict == "second is better"
    assert str(banana.compare(plain, plain)).startswith("Cannot tell")


def test_it_rarely_claims_a_difference_that_is_not_there_even_one_of_whole_folds():
    rng = np.random.default_rng(0)
    for by_fold, rate in ((0, 0.046), (1, 0.116)):  # Beyond 2 in a normal distribution, and in Student's with 4.
        losses = (rng.normal(size=100) + by_fold * np.tile(rng.normal(size=5), 20) for _ in range(400))
        verdicts = [banana.compare(scores(loss), scores(np.zeros(100))).verdict for loss in losses]
        assert np.mean(np.array(verdicts) != "cannot tell") < rate + 3 * np.sqrt(rate / 400)


def test_the_standard_error_is_the_paired_one():
    difference = np.repeat(np.random.default_rng(0).normal(size=20), 5)  # Alike in every fold.
    found = banana.compare(scores(3 + difference), scores(np.full(100, 3.0)))
    assert (found.difference, found.std_error) == pytest.approx((difference.mean(), scipy.stats.sem(difference)))
    with pytest.raises(ValueError, match="same rows"):
        banana.compare(scores(difference), scores(difference[:50]))
