"""The benchmarks' baselines, on cases with a known answer."""

import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats
import tensorflow as tf

from benchmarks.baselines import evidential, losses, other_priors, training
from benchmarks.experiments.evidence import methods
from benchmarks.tasks.equations import PROBLEMS
from tests.helpers import mlp
from tfp_banana.network.network import Network

RNG = np.random.default_rng(0)
SIZES, X = (4, 8, 3), RNG.standard_normal((30, 4)).astype("float32")
WEIGHTS = RNG.standard_normal(67).astype("float32")


def test_the_evidential_loss_is_a_bayes_risk_plus_the_kl_of_wrong_evidence():
    outputs = np.array([[3.0, -1.0, 0.5]])
    concentration = 1 + np.logaddexp(0, outputs[0])
    errors = np.square(scipy.stats.dirichlet(concentration).rvs(200_000, 0) - [1, 0, 0]).sum(1)
    risk, weighted = (evidential.loss(tf.constant([0]), tf.constant(outputs, tf.float32), w)[0] for w in (0.0, 1.0))
    assert abs(risk - errors.mean()) < 4 * scipy.stats.sem(errors)
    kl = -scipy.stats.dirichlet([1, *concentration[1:]]).entropy() - np.log(2)  # The flat density is 2.
    np.testing.assert_allclose(weighted - risk, kl, rtol=1e-4)


def test_the_flat_network_is_the_librarys():
    np.testing.assert_allclose(training.network(SIZES, WEIGHTS, X), Network(mlp())(WEIGHTS, X), atol=1e-5)


def test_the_lagrangian_and_weight_decay_find_their_closed_form():
    """On inputs of zero only the last bias acts: it minimises (b - y)²/2 + λb² + decay·b²/2."""
    rows = {"features": np.zeros((5, 4), "float32"), "y": np.tile(np.float32([1, -0.5, 0]), (5, 1))}
    penalty = 0.75, lambda f, free: tf.reduce_sum(f(free["features"]) ** 2, 1), {"features": rows["features"]}
    early, late = training.train(SIZES, rows, 0, [1, 600], members=2, decay=0.5, penalty=penalty)
    np.testing.assert_allclose(late[:, -3:], rows["y"][:2] / 3, atol=2e-3)
    assert not np.allclose(*early)


def test_dropout_has_the_mean_and_variance_of_its_masks():
    outputs = np.array([member(X[:1])[0] for member in methods.dropped(SIZES, 0.2, 1000, WEIGHTS[None])])
    parts = np.maximum(X[0] @ WEIGHTS[:32].reshape(4, 8) + WEIGHTS[32:40], 0)[:, None] * WEIGHTS[40:64].reshape(8, 3)
    variance = np.sum(parts**2, 0) * 0.2 / 0.8
    assert np.all(np.abs(outputs.mean(0) - parts.sum(0) - WEIGHTS[64:]) < 4 * np.sqrt(variance / 1000))
    np.testing.assert_allclose(outputs.var(0), variance, rtol=0.25)


def test_the_laplace_steps_maximise_the_exact_evidence_of_a_linear_model():
    design, y, precision = np.c_[X, np.ones(30)], X @ [0.5, -0.2, 0, 0.1] + 0.3 * RNG.standard_normal(30), 1.0
    spectrum = other_priors.kronecker_spectrum(X, np.eye(1) / 0.3**2)
    for _ in range(50):
        mode = np.linalg.solve(design.T @ design + 0.3**2 * precision * np.eye(5), design.T @ y)
        precision, _ = other_priors.evidence_step(spectrum, mode, precision)

    def surprise(log_precision):
        return -scipy.stats.multivariate_normal.logpdf(
            y, cov=design @ design.T / np.exp(log_precision) + 0.09 * np.eye(30)
        )

    assert precision == pytest.approx(np.exp(scipy.optimize.minimize_scalar(surprise).x), rel=1e-3)


def test_the_networks_kernel_is_its_covariance_and_matching_recovers_its_scales():
    scales, count = np.array([0.5**0.5, 0.6, 0.4, 0.9]), 100_000
    shapes = [(count, 4, 8), (count, 1, 8), (count, 8, 1), (count, 1, 1)]
    first, first_bias, second, second_bias = (
        s * RNG.standard_normal(shape) for s, shape in zip(scales, shapes, strict=True)
    )
    outputs = (np.maximum(X[:3] @ first + first_bias, 0) @ second + second_bias)[..., 0]
    products, kernel = outputs[:, :, None] * outputs[:, None], other_priors.network_kernel(X.astype(float), 8, scales)
    assert np.all(np.abs(products.mean(0) - kernel[:3, :3]) < 4 * scipy.stats.sem(products))
    np.testing.assert_allclose(other_priors.matching_scales(X.astype(float), 8, kernel), scales, rtol=0.01)


def test_the_prior_around_a_checkpoint_is_swag_inflated():
    path = RNG.standard_normal((6, 4))
    covariance = 3 * (np.diag(path.var(0)) + np.cov(path.T)) / 2 + 0.1 * np.eye(4)
    expected = scipy.stats.multivariate_normal.logpdf(X, path.mean(0), covariance)
    np.testing.assert_allclose(other_priors.around_checkpoint(path, 3, 0.1)(X), expected, rtol=1e-4)


def test_the_papers_losses():
    kernel, mask = WEIGHTS[:12].reshape(4, 3), np.array([True, False, False, True])
    slopes = (1 - 3 * scipy.special.softmax(X @ kernel, 1)) @ kernel.T
    found = losses.background(lambda x: x @ kernel, {"features": X, "mask": mask})
    np.testing.assert_allclose(found, np.sum(slopes[:, mask] ** 2, 1), rtol=1e-3, atol=1e-6)
    logits = scipy.special.logit(np.float32([[0.9], [0.7], [0.5], [0.1]]))
    rows = {"features": logits, **dict(zip(["a", "b"], np.float32([[1, 1, 0, 0], [0, 0, 1, 0]]), strict=True))}
    assert float(losses.fairness(tf.identity, rows)) == pytest.approx(0.3**2, rel=1e-4)
    np.testing.assert_allclose(losses.clinical(tf.identity, {**rows, "holds": rows["a"]}), [0.1, 0.3, 0, 0], atol=1e-6)
    rows = {"state": np.float32([[0, 0, 0, 1]] * 2), "features": np.float32([[0, 0, 0, 0.5], [0, 0, 0, -0.5]])}
    np.testing.assert_allclose(losses.damping(np.zeros(4), np.full(4, 2))(tf.identity, rows), [5 * (4 - 1) / 2, 0])


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_exact_posterior_of_a_constant_is_near_its_least_squares(name):
    problem = PROBLEMS[name]
    x, y = problem.labels(np.random.default_rng([0, 1, 1]))

    def solution(_, constant, *amplitudes):
        fixed, shapes = problem.solve(x, constant)
        return fixed + shapes @ np.array(amplitudes)

    best, covariance = scipy.optimize.curve_fit(solution, None, y, [problem.truth, *problem.amplitudes])
    mean, std = problem.exact(x, y)
    assert mean == pytest.approx(best[0], abs=0.2 * std) and std == pytest.approx(covariance[0, 0] ** 0.5, rel=0.2)
