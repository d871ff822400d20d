"""The base priors, and what the priors refuse."""

import keras
import numpy as np
import pytest

import tfp_banana as banana
from tests.helpers import mlp
from tfp_banana.priors import FanIn, Isotropic, LowRank


def spreads(*layers, shape, prior=None):
    net = keras.Sequential([keras.Input(shape), *layers])
    distribution = banana.BayesianModel(net, prior).prior.distribution
    starts = np.cumsum([0, *(np.prod(v.shape) for v in net.trainable_weights)])[:-1]
    return distribution.mean().numpy()[starts], distribution.stddev().numpy()[starts]


def test_fan_in_scales_each_kind_of_layer():
    layers = keras.layers
    stack = [
        layers.Conv2D(4, 3),
        layers.BatchNormalization(),
        layers.DepthwiseConv2D(2, use_bias=False),
        layers.Conv2DTranspose(7, 2, use_bias=False),
        layers.GlobalAveragePooling2D(),
        layers.Dense(2),
    ]
    mean, spread = spreads(*stack, shape=(8, 8, 2), prior=FanIn(2))
    np.testing.assert_allclose(mean, [0, 0, 1, 0, 0, 0, 0, 0])
    kernels = np.sqrt(2 / np.array([18, 4, 16, 7]))
    np.testing.assert_allclose(spread[[0, 4, 5, 6]], 2 * kernels, rtol=1e-6)
    einsum = layers.EinsumDense("abc,cde->abde", (5, 2, 3))
    np.testing.assert_allclose(
        spreads(layers.Embedding(9, 6), einsum, shape=(5,))[1], [1, (2 * np.log2(3) / 6) ** 0.5], rtol=1e-6
    )


def test_centring_on_weights_and_isotropic():
    net, given = mlp(), FanIn(0.1, center="weights")
    model = banana.BayesianModel(net, given)
    np.testing.assert_array_equal(
        model.prior.distribution.mean(), np.concatenate([w.ravel() for w in net.get_weights()])
    )
    assert not given.weights and isinstance(model.prior, keras.layers.Layer) and model.prior.weights
    np.testing.assert_allclose(banana.BayesianModel(net, Isotropic(0.3)).prior.distribution.stddev(), 0.3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Isotropic(0), "must be positive"),
        (lambda: FanIn(center="mean"), "must be one of"),
        (lambda: LowRank.from_covariance(np.zeros(3), 0, np.ones((3, 1))), "`sigma` must be positive"),
        (lambda: LowRank.from_covariance(np.zeros(3), 1, np.ones((1, 3))), r"\(weights, rank\)"),
        (lambda: LowRank(np.zeros(3), 1, np.ones((3, 1)), [2]), "orthonormal"),
        (lambda: LowRank([0, np.nan], 1), "NaN"),
        (lambda: FanIn().distribution, "no size until"),
        (lambda: banana.BayesianModel(mlp(), LowRank(np.zeros(3), 1)), "covers 3 weights"),
    ],
)
def test_bad_priors_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
