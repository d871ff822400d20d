"""Mixtures: their density, their files, and inference on each component."""

import numpy as np
import pytest
import scipy.special
import scipy.stats

import tfp_banana as banana
from tests.helpers import LAST, classes, compiled, fitted, mlp, pretrain, quick
from tests.inference import conjugate
from tfp_banana.demo import digits
from tfp_banana.knowledge import Ignore
from tfp_banana.priors import FanIn, Isotropic, LowRank, Mixture

X, Y = classes()


def two_problems():
    """The same data under two priors of different ranks, whose posteriors are far apart."""
    first, mean = conjugate.problem("low rank"), np.full(5, -1.0)
    return first, conjugate.Problem(first.x, first.y, LowRank(mean, 0.05), mean, 0.05**2 * np.eye(5))


def test_density_and_file(tmp_path):
    problems = two_problems()
    Mixture([problem.prior for problem in problems]).save(tmp_path / "mixture.keras")
    prior = banana.load_prior(tmp_path / "mixture.keras")
    points = prior.distribution.sample(50, seed=0).numpy()
    each = [scipy.stats.multivariate_normal(p.prior_mean, p.prior_covariance).logpdf(points) for p in problems]
    np.testing.assert_allclose(prior(points), scipy.special.logsumexp(each, 0) - np.log(2), atol=1e-3)
    for part, problem in zip(prior.components, problems, strict=True):
        assert float(part.kl_divergence(problem.prior)) == pytest.approx(0, abs=1e-4)
    assert len(Mixture([prior, problems[0].prior]).components) == 3


@pytest.mark.parametrize("method", ["SGHMC", pytest.param("Variational", marks=pytest.mark.slow), "MAP"])
def test_each_component_gets_its_own_posterior(method, recwarn):
    problems = two_problems()
    exact = [problem.exact() for problem in problems]
    problems[0].prior = Mixture([problem.prior for problem in problems], weighted=False)
    model = problems[0].model()
    arguments = {"SGHMC": {"chains": 4, "draws": 250}, "Variational": {"rank": 5, "draws": 1000}, "MAP": {}}[method]
    model.fit(problems[0].x, problems[0].y, callbacks=[getattr(banana.callbacks, method)(**arguments)], verbose=0)
    draws = conjugate.weights_of(model)
    nearest = np.argmin([np.linalg.norm(draws - mean, axis=1) for mean, _ in exact], 0)
    assert nearest.mean() == 0.5
    for k, (mean, covariance) in enumerate(exact):
        standard = (draws[nearest == k] - mean) / np.sqrt(np.diag(covariance))
        assert np.abs(standard.mean(0)).max() < 0.25  # 4.5 standard errors at an effective size of 330.
        assert method == "MAP" or np.abs(standard.var(0) - 1).max() < 0.35
    if method == "SGHMC":
        assert banana.measures.diagnose(model, problems[0].x[:8]).r_hat.max() < 1.05
        assert not [w for w in recwarn if "disagree" in str(w.message)]


@pytest.mark.slow
def test_a_model_with_unsized_components_saves_and_goes_on(tmp_path):
    model = fitted(mlp(), X, Y, prior=Mixture([FanIn(), Isotropic(0.1)]))
    model.save(tmp_path / "model.keras")
    loaded = banana.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.fit(X, Y, callbacks=[quick()], verbose=0)
    np.testing.assert_allclose(loaded.predict_draws(X), model.predict_draws(X), atol=1e-4)
    assert len(loaded.prior.components) == 2 and np.mean(loaded.predict(X).argmax(1) == Y) > 0.85


@pytest.mark.slow
def test_a_learned_mixture_knows_and_can_still_learn(tmp_path):
    model = compiled(mlp())
    model.fit(X, callbacks=[pretrain(components=3, rank=10, steps=1000)], verbose=0)
    model.prior.save(tmp_path / "prior.keras")
    prior = banana.load_prior(tmp_path / "prior.keras")
    assert len(prior.components) == 3
    assert banana.audit(prior, Ignore(LAST), X).draws_mean.iloc[0] < 0.03
    assert np.mean(fitted(mlp(), X, Y, prior=prior).predict(X).argmax(1) == Y) > 0.9


@pytest.mark.slow
def test_every_component_spares_all_but_the_masked_inputs():
    data, model = digits(), compiled(mlp(256, 10))
    before = model.prior.distribution.stddev().numpy()
    model.fit(data.x_train, callbacks=[pretrain(Ignore(data.corners), components=2, batch_size=64)], verbose=0)
    masked = np.pad(np.repeat(data.corners, 8), (0, 98))
    for part in model.prior.components:
        kept = part.distribution.stddev().numpy() / before
        assert np.median(kept[masked]) < 0.15 and kept[~masked].min() > 0.6


def test_components_that_do_not_belong_together_are_refused():
    with pytest.raises(ValueError, match=r"\[3, 4\] weights"):
        Mixture([LowRank(np.zeros(3), 1.0), LowRank(np.zeros(4), 1.0)])
    with pytest.raises(ValueError, match="layers"):
        Mixture([compiled(mlp(activation=name)).prior for name in ("relu", "tanh")])
    with pytest.raises(TypeError, match="one or more priors"):
        Mixture([])
