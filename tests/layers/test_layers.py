"""The layers and their part of the prior."""

import keras
import numpy as np
import pytest
import scipy.stats
import tensorflow as tf

import tfp_banana as banana
from tests.helpers import mlp
from tests.keras_fit.plain import X, network
from tfp_banana import layers
from tfp_banana.priors import FanIn, Isotropic, LowRank, Mixture

SIZE = 40 + 27


def low_rank(size=SIZE, seed=0):
    rng = np.random.default_rng(seed)
    basis = np.linalg.qr(rng.standard_normal((size, 3)))[0]
    return LowRank(rng.standard_normal(size), rng.uniform(0.5, 2, size), basis, [1e-3, 0.5, 4])


def dense(prior):
    mean, scale, basis, stretch = prior.arrays()
    return mean, scale * (np.eye(len(mean)) + (basis * (stretch**2 - 1)) @ basis.T) * scale[:, None]


def stacked(first, second=None):
    return keras.Sequential([keras.Input((4,)), layers.Dense(8, "relu", prior=first), layers.Dense(3, prior=second)])


CASES = {
    "Dense": (lambda kind: kind.Dense(3, "tanh", use_bias=False), X),
    "Conv1D": (lambda kind: kind.Conv1D(2, 2, padding="causal"), X[..., None]),
    "Conv2D": (lambda kind: kind.Conv2D(2, 2, strides=2), X.reshape(-1, 2, 2, 1)),
    "Embedding": (lambda kind: kind.Embedding(5, 2, mask_zero=True), np.arange(8).reshape(2, 4) % 5),
    "LSTM": (lambda kind: getattr(kind, "Bayesian", lambda own: own)(keras.layers.LSTM(2)), X[..., None]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_layer_is_keras_own_except_in_a_training_call(name, tmp_path):
    make, x = CASES[name]
    ours, theirs = (keras.Sequential([keras.Input(x.shape[1:]), make(kind)]) for kind in (layers, keras.layers))
    theirs.set_weights([own.numpy() for own in ours.trainable_weights if own.name != "log_scale"])
    np.testing.assert_allclose(ours(x), theirs(x), atol=1e-6)
    assert np.any(ours(x, training=True) != ours(x, training=True))
    np.testing.assert_array_equal(*(banana.BayesianModel(net).prior.arrays()[1] for net in (ours, theirs)))
    ours.save(tmp_path / "net.keras")
    np.testing.assert_array_equal(keras.models.load_model(tmp_path / "net.keras")(x), ours(x))


@pytest.mark.filterwarnings("ignore:Layer .* does not support masking")  # Keras says so of a plain GRU too.
def test_the_wrapper_passes_on_masks_arguments_statistics_and_losses():
    words, start = np.array([[1, 2, 0, 0], [1, 2, 0, 0]]), keras.Input((None,), dtype="int32")
    norm, attention = keras.layers.BatchNormalization(), keras.layers.MultiHeadAttention(1, 2)
    text = layers.Embedding(3, 2, mask_zero=True)(start)
    text = layers.Bayesian(keras.layers.GRU(2))(layers.Bayesian(attention)(text, text))
    text = layers.Bayesian(keras.layers.Dense(2, bias_initializer="ones", activity_regularizer="l2"))(text)
    net = keras.Model(start, layers.Bayesian(norm)(text))
    np.testing.assert_allclose(net(words), net(words[:, :2]), atol=1e-6)
    net(words, training=True)
    assert np.all(norm.moving_mean.numpy()) and len(net.losses) == 1


def test_a_shared_layer_takes_one_draw_in_a_call():
    shared, start = layers.Dense(3), keras.Input((4,))
    net = keras.Model(start, [shared(start), shared(keras.layers.Identity()(start))])
    for call in (net, tf.function(net)):
        first, second = call(X, training=True)
        assert np.array_equal(first, second) and not np.array_equal(first, net(X)[0])


def test_each_layer_has_the_marginal_of_one_prior_which_bayesian_model_takes_whole():
    net, prior = network(), low_rank()
    layers.set_prior(net, prior)
    (mean, covariance), w = dense(prior), prior.sample(np.random.default_rng(0), 5)
    for found in (layers.get_prior(net), banana.BayesianModel(net).prior, banana.BayesianModel(mlp(), prior).prior):
        np.testing.assert_allclose(found(w), scipy.stats.multivariate_normal(mean, covariance).logpdf(w), rtol=1e-4)
    for layer, rows in zip(net.layers, (slice(40), slice(40, None)), strict=True):
        marginal, own = scipy.stats.multivariate_normal(mean[rows], covariance[rows, rows]), layer.prior.distribution
        np.testing.assert_allclose(own.log_prob(w[:, rows]), marginal.logpdf(w[:, rows]), rtol=1e-5)
        np.testing.assert_allclose(own.variance(), np.diag(marginal.cov), rtol=1e-5)
        assert own.entropy().numpy() == pytest.approx(marginal.entropy(), rel=1e-5)
        white = np.linalg.solve(np.linalg.cholesky(marginal.cov), (own.sample(20_000, seed=0) - mean[rows]).numpy().T)
        assert np.abs(np.cov(white) - np.eye(len(white))).max() < 6 / np.sqrt(20_000)


@pytest.mark.parametrize("prior", [None, FanIn(0.5), Isotropic(0.3)])
def test_a_rule_gives_the_same_prior_through_either_door(prior):
    net = stacked(prior, prior)
    ours, theirs = banana.BayesianModel(net).prior, banana.BayesianModel(mlp(), prior).prior
    w = theirs.sample(np.random.default_rng(0), 3)
    assert type(ours) is type(theirs) and ours.record.learns_scales == theirs.record.learns_scales
    np.testing.assert_array_equal(ours(w), theirs(w))
    np.testing.assert_allclose(net.layers[0].prior(w[:, :40]) + net.layers[1].prior(w[:, 40:]), theirs(w), rtol=1e-5)


def test_priors_of_single_layers_are_independent_and_one_of_the_network_finds_its_rows():
    first, second = low_rank(40), low_rank(27, 1)
    w = np.hstack([own.sample(np.random.default_rng(0), 3) for own in (first, second)])
    np.testing.assert_allclose(layers.get_prior(stacked(first, second))(w), first(w[:, :40]) + second(w[:, 40:]), 1e-4)
    known = banana.BayesianModel(mlp(), low_rank()).prior
    np.testing.assert_array_equal(layers.get_prior(stacked(known, known))(w), known(w))


def test_ordinary_layers_get_the_default_prior_in_a_bayesian_model():
    net = keras.Sequential([keras.Input((4,)), layers.Dense(8, "relu", prior=Isotropic(0.1)), keras.layers.Dense(3)])
    scale, usual = (banana.BayesianModel(own).prior.arrays()[1] for own in (net, mlp()))
    np.testing.assert_array_equal(scale, np.append([0.1] * 40, usual[40:]))


def test_a_gradient_reaches_the_prior_and_what_it_learns_is_the_models_prior():
    class Lazy(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(1, rank=1)

        def call(self, inputs):
            return self.dense(inputs)

    net, rng = Lazy(), np.random.default_rng(0)
    net(keras.KerasTensor((None, 2)))
    w = (1 + 0.5 * rng.standard_normal((4000, 3)) + rng.standard_normal((4000, 1)) * [2, -2, 1]).astype("float32")
    prior, optimizer = net.dense.prior, keras.optimizers.Adam(0.05)
    assert len(prior.trainable_weights) == 3 and not set(map(id, prior.weights)) & set(map(id, net.trainable_weights))

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(prior.distribution.log_prob(w))
        optimizer.apply(tape.gradient(loss, prior.trainable_weights), prior.trainable_weights)

    for _ in range(600):
        step()
    mean, covariance = dense(banana.BayesianModel(net).prior)
    np.testing.assert_allclose(mean, w.mean(0), atol=0.03)
    np.testing.assert_allclose(covariance, np.cov(w.T), atol=0.1)


def test_a_trained_layer_can_be_the_centre_of_its_prior():
    trained = mlp().layers[0]
    net = keras.Sequential([keras.Input((4,)), layers.Bayesian(trained, FanIn(0.1, center="weights"))])
    centre = np.append(trained.kernel, trained.bias)
    np.testing.assert_array_equal(layers.get_prior(net).arrays()[0], centre)
    trained.kernel.assign(trained.kernel + 1)
    assert np.array_equal((prior := layers.get_prior(net)).arrays()[0], centre) and prior.is_centred


def mapped():
    model = banana.BayesianModel(mlp(), low_rank(), target=(100, 10))
    model.predict_draws(X, "prior", draws=1)
    return model.prior


REFUSALS = {
    "covers 67 weights.*40 in all.*set_prior": lambda: stacked(low_rank()),
    "covers 40 weights, and the network has 67": lambda: layers.set_prior(network(), low_rank(40)),
    "the layers.*tanh": lambda: layers.set_prior(
        network(), banana.BayesianModel(mlp(activation="tanh"), low_rank()).prior
    ),
    "target map": lambda: layers.set_prior(network(), mapped()),
    "one Gaussian": lambda: layers.Dense(1, prior=Mixture([low_rank(), low_rank()])),
    "one of banana.priors": lambda: layers.Dense(1, prior=0.1),
    "`rank` must": lambda: layers.Dense(1, rank=-1),
    "no trainable weights": lambda: layers.Bayesian(keras.layers.Flatten())(X),
    "carries a prior already": lambda: layers.Bayesian(layers.Dense(1)),
    "no weights yet": lambda: layers.get_prior(keras.Sequential([layers.Dense(1)])),
    "cloned without its prior": lambda: layers.get_prior(keras.models.clone_model(stacked(low_rank(40)))),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_input_names_the_remedy(message):
    with pytest.raises((ValueError, TypeError), match=message):
        REFUSALS[message]()
