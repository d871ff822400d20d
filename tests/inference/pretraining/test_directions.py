"""Pretraining finds the directions that the knowledge is about, and as many as it needs."""

import keras
import numpy as np
import pytest
import scipy.optimize
import tensorflow as tf

import tfp_banana as banana
from tests.helpers import BINARY, compiled, fitted, mlp, pretrain, quick
from tfp_banana.callbacks import PretrainPrior
from tfp_banana.exceptions import KnowledgeWarning
from tfp_banana.gaussian.kronecker import KroneckerBlock, Root
from tfp_banana.inference.pretraining import rank_allocation
from tfp_banana.knowledge import Ignore, Invariant, Knowledge
from tfp_banana.network.network import Network

WIDTH = 24
PATTERNS = np.linalg.qr(np.random.default_rng(0).standard_normal((WIDTH, 2)))[0].T.astype("float32")
X = np.random.default_rng(1).standard_normal((600, WIDTH)).astype("float32")


def marked(patterns):
    def add(x):
        return x + np.random.default_rng(0).normal(size=(len(x), len(patterns))).astype("float32") @ patterns

    return Invariant(add)


def learned(net, knowledge, x=X, **settings):
    model = compiled(net, BINARY)
    model.fit(x, callbacks=[PretrainPrior(knowledge, **settings)], verbose=0)
    return model.prior


def first_layer(prior, rows, units):
    """Draws of the weights into each unit, in standard deviations of the plain prior."""
    kernels = prior.sample(np.random.default_rng(0), 500)[:, : rows * units].reshape(-1, rows, units)
    return kernels.swapaxes(1, 2).reshape(-1, rows) / np.sqrt(2 / rows)


def test_the_draws_and_the_kl_of_sheets_are_those_of_the_dense_gaussian():
    rng, sheet = np.random.default_rng(0), KroneckerBlock(start=1, rows=3, units=2, width=2)
    log_scale, factor = -np.repeat(rng.random(5), [1, 2, 2, 2, 1]), 3 * rng.standard_normal((3, 2))
    root = Root(tf.constant(log_scale), [sheet], [tf.constant(factor)])
    covariance = np.linalg.inv(np.diag(np.exp(-2 * log_scale)) + (own := sheet.spread(factor, factor[0], 8)[0]) @ own.T)
    images = (root.scale * root.unscaled(tf.eye(12, dtype=tf.float64))).numpy()
    np.testing.assert_allclose(images.T @ images, covariance, atol=1e-6)
    np.testing.assert_allclose(root.gradient_to_noise(tf.eye(8, dtype=tf.float64)), images.T, atol=1e-6)
    assert float(root.kl()) == pytest.approx((np.trace(covariance) - 8 - np.linalg.slogdet(covariance)[1]) / 2, 1e-5)


class Quadratic(Knowledge):
    def __init__(self, rows, values, tolerance):
        super().__init__(tolerance)
        self.rows, self.values = rows.astype("float32"), values[:, None].astype("float32")

    def penalty(self, f, batch):
        return tf.reduce_sum(tf.square(f(self.rows) - self.values))


@pytest.mark.parametrize(
    ("size", "count", "offset", "tolerance"), [(40, 3, 0, 0.4), pytest.param(200, 20, 1, None, marks=pytest.mark.slow)]
)
def test_a_quadratic_penalty_costs_the_kl_of_the_closed_form(size, count, offset, tolerance):
    """For φ = (w − c)ᵀH(w − c) under N(0, I), the best Gaussian has the covariance Σ = (I + λH)⁻¹ and mean c − Σc."""
    rng = np.random.default_rng(0)
    rows, centre = (
        rng.standard_normal((count, size)) * np.geomspace(1, 0.1, count)[:, None],
        offset * rng.normal(size=size),
    )
    _, lengths, axes = np.linalg.svd(rows, full_matrices=False)
    net = keras.Sequential([keras.Input((size,)), keras.layers.Dense(1, use_bias=False)])
    model = compiled(net, "mse", prior=banana.priors.Isotropic(1.0), target=None)
    model.fit(np.eye(size), callbacks=[PretrainPrior(Quadratic(rows, rows @ centre, tolerance))], verbose=0)
    mean, scale, basis, stretch = model.prior.arrays()
    root = scale[:, None] * (np.eye(size) + basis * (stretch - 1) @ basis.T)
    violation = np.sum((rows @ root) ** 2) + np.sum((rows @ (mean - centre)) ** 2)

    def best(multiplier):
        variances, along = 1 / (1 + multiplier * lengths**2), axes @ centre
        kl = np.sum(variances - 1 - np.log(variances) + ((1 - variances) * along) ** 2) / 2
        return lengths**2 @ (variances + (variances * along) ** 2), kl

    ratio = model.prior.report["kl"] / best(scipy.optimize.brentq(lambda own: best(own)[0] - violation, 0, 1e6))[1]
    print(f"KL over the optimum's: {ratio:.4f}, at rank {model.prior.rank}")
    assert 0.999 < ratio < 1.1 and model.prior.report["knowledge"][0]["met"]


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2])
def test_each_pattern_is_shut_out_of_every_unit_and_nothing_else_is(count):
    prior = learned(mlp(WIDTH, 1, hidden=4), marked(PATTERNS[:count]))
    weights = first_layer(prior, WIDTH, 4)
    assert prior.rank == 4 * count and (weights @ PATTERNS[:count].T).std() < 0.35
    assert np.linalg.svd(weights / np.sqrt(len(weights)), compute_uv=False)[-count - 1] > 0.8


@pytest.mark.extra
def test_a_bare_phi_finds_the_brightness_in_a_convolution():
    layers = [keras.layers.Conv2D(3, 2, activation="relu"), keras.layers.Flatten(), keras.layers.Dense(1)]
    net, images = keras.Sequential([keras.Input((6, 4, 1)), *layers]), X.reshape(-1, 6, 4, 1)
    prior = learned(net, lambda f, x: tf.square(f(x + 1) - f(x)), images, batch_size=64)
    weights = first_layer(prior, 4, 3)
    assert weights.sum(1).std() / 2 < 0.12 and (weights @ [1, -1, 1, -1]).std() / 2 > 0.8


@pytest.mark.parametrize("last, places", [(keras.layers.Flatten, 15), (keras.layers.GlobalMaxPooling2D, 1)])
def test_a_matrix_pays_once_for_all_the_places_of_a_map(last, places):
    layers = [keras.layers.Conv2D(3, 2), keras.layers.BatchNormalization(), last(), keras.layers.Dense(6)]
    network = Network(keras.Sequential([keras.Input((6, 4, 1)), *layers, keras.layers.Dense(1)]))
    expected = np.repeat([1, places, 1], [15 + 6, 3 * places * 6, 6 + 7])
    np.testing.assert_array_equal(rank_allocation.discounts(network), expected)


@pytest.mark.slow
def test_a_flat_patch_is_ignored_where_it_lies_and_the_filters_keep_their_sums():
    images, corner = np.random.default_rng(0).normal(size=(600, 12, 12, 1)), np.pad(np.ones((2, 2), bool), (0, 10))
    images[:, corner] = 3 * images[:, :1, 0]
    layers = [keras.layers.Conv2D(3, 2, 2, activation="relu"), keras.layers.Flatten(), keras.layers.Dense(4)]
    prior = learned(keras.Sequential([keras.Input((12, 12, 1)), *layers]), Ignore(corner), images, batch_size=64)
    assert prior.report["knowledge"][0]["met"] and first_layer(prior, 4, 3).sum(1).std() / 2 > 0.5


@pytest.mark.extra
def test_the_prior_defeats_a_watermark_and_so_does_its_transfer(recwarn):
    rng = np.random.default_rng(0)
    x, pattern = rng.standard_normal((3000, 100)).astype("float32"), np.float32(rng.choice([-0.1, 0.1], (1, 100)))
    x[:, :2] *= 4
    y = x[:, 0] + x[:, 1] + rng.standard_normal(len(x)) > 0
    x += np.float32(np.where(np.concatenate([y[:1000], rng.permutation(y[1000:])]), 10, -10))[:, None] * pattern
    net, wider, knowledge = mlp(100, 1, hidden=4), mlp(100, 1, hidden=8), marked(10 * pattern)
    transfer = banana.PriorTransfer(prior := learned(net, knowledge, x[:1000]), wider, seed=0)
    transfer.fit(x[:1000], epochs=2, verbose=0)
    assert not recwarn.list
    plain, direct, moved = (
        np.mean(
            (fitted(own, x[:150], y[:150], quick(burn_in=600), loss=BINARY, prior=given).predict(x[1000:])[:, 0] > 0)
            == y[1000:]
        )
        for own, given in ((net, None), (net, prior), (wider, transfer.prior))
    )
    assert plain < 0.65 and direct > 0.85 and moved > 0.85

    other = keras.Sequential(
        [keras.Input((100,)), keras.layers.Reshape((10, 10)), keras.layers.Conv1D(1, 10), keras.layers.Flatten()]
    )
    with pytest.warns(KnowledgeWarning, match="shuts out 1 mixtures.*first layer of another kind"):
        banana.PriorTransfer(prior, other, seed=0).fit(x[:100], epochs=1, steps_per_epoch=1, verbose=0)


@pytest.mark.extra
def test_a_limit_that_is_too_low_is_reported_and_one_that_just_suffices_is_not(recwarn):
    knowledge = marked(PATTERNS)
    knowledge.tolerance = 0.002
    with pytest.warns(KnowledgeWarning, match="limit on the rank was too low.*rank=16"):
        assert learned(mlp(WIDTH, 1, hidden=4), knowledge, rank=4).rank == 4
    assert learned(mlp(WIDTH, 1, hidden=4), knowledge, rank=8).rank == 8 and not recwarn.list


@pytest.mark.slow
def test_an_ignored_input_needs_no_direction():
    model = compiled(mlp(WIDTH))
    model.fit(X, callbacks=[pretrain(Ignore([3]), rank=None, steps=1000, batch_size=64)], verbose=0)
    assert model.prior.rank == 0
