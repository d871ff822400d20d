"""A frozen backbone runs once for each row, and changes no result."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfp_banana as banana
from tests.helpers import LAST, classes, compiled, fitted, mlp, pretrain, quick
from tfp_banana.network.network import Network

X, Y = classes()
LOOSE = banana.knowledge.Ignore(LAST, tolerance=0.03)  # Each feature holds some of the last input.


class Counting(keras.layers.Dense):
    rows = 0

    def call(self, x):
        def count(rows):
            Counting.rows += int(rows)
            return np.float32(0)

        return super().call(x) + tf.ensure_shape(tf.numpy_function(count, [tf.shape(x)[0]], tf.float32), [])


def with_backbone(kind=keras.layers.Dense):
    start = keras.initializers.GlorotNormal(0)
    backbone = keras.Sequential([keras.Input((4,)), kind(12, "tanh", kernel_initializer=start)])
    backbone.trainable = False
    x = keras.Input((4,))
    return keras.Model(x, mlp(12)(backbone(x))), backbone


@pytest.mark.slow
def test_rows_pass_it_once_whatever_the_draws_and_steps():
    model, Counting.rows = compiled(with_backbone(Counting)[0]), 0
    model.fit(X, Y, callbacks=[pretrain(LOOSE), quick()], verbose=0)
    assert Counting.rows < 40 * len(X)  # Once for each draw and step would be 4,000 times.
    Counting.rows = 0
    assert len(model.predict_draws(X)) == 16 and Counting.rows < 2 * len(X)


def test_a_graph_behind_it_reads_none_of_its_weights():
    network, weights = Network(with_backbone()[0]), tf.zeros(mlp(12).count_params())
    assert network.find_backbone(X[:2])
    reads = (tf.function(network).get_concrete_function(weights, x).variables for x in (X, network.cache(X)))
    assert list(map(len, reads)) == [2, 0]


@pytest.mark.slow
def test_it_gives_the_draws_of_a_head_on_its_features(tmp_path):
    net, backbone = with_backbone()
    whole = fitted(net, X, Y, prior=banana.priors.FanIn())
    head = fitted(mlp(12), np.asarray(backbone(X)), Y, prior=banana.priors.FanIn())
    np.testing.assert_allclose(whole.predict_draws(X), head.predict_draws(np.asarray(backbone(X))), atol=1e-3)
    whole.save(tmp_path / "model.keras")
    np.testing.assert_allclose(banana.load_model(tmp_path / "model.keras").predict(X), whole.predict(X), atol=1e-5)
    whole.export(tmp_path / "served")
    served = tf.saved_model.load(str(tmp_path / "served")).signatures["serving_default"](inputs=tf.constant(X))
    np.testing.assert_allclose(served["probability"], whole.predict_proba(X), atol=1e-5)


@pytest.mark.slow
def test_ignore_swaps_by_default_and_can_still_take_gradients():
    model = compiled(with_backbone()[0])
    model.fit(X, callbacks=[pretrain(LOOSE, rank=24)], verbose=0)
    pieces = [banana.knowledge.Ignore(LAST, method=method) for method in (None, "swap", "gradient")]
    default, swap, gradient = (banana.audit(model.prior, piece, X).draws_mean.iloc[0] for piece in pieces)
    assert default == pytest.approx(swap, rel=0.3) and default != gradient and max(swap, gradient) < 0.05


def test_a_prior_is_refused_behind_other_frozen_weights():
    prior, (net, backbone) = compiled(with_backbone()[0]).prior, with_backbone()
    backbone.set_weights([2 * weight for weight in backbone.get_weights()])
    with pytest.raises(ValueError, match="frozen weights differ"):
        compiled(net, prior=prior)
