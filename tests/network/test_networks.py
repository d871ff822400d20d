"""Every kind of Keras model goes through pretraining, sampling, a file and the export."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfp_banana as banana
from tests.helpers import BINARY, LAST, LOGITS, classes, compiled, fitted, mlp, pretrain, quick
from tfp_banana.knowledge import Ignore


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.hidden, self.drop, self.last = layers.Dense(8, "tanh"), layers.Dropout(0.5), layers.Dense(3)

    def call(self, x):
        return self.last(self.drop(self.hidden(x)))


@keras.saving.register_keras_serializable("tests")
class TwoHeads(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.hidden, self.kind, self.size = layers.Dense(16, "relu"), layers.Dense(3), layers.Dense(1)

    def call(self, inputs):
        hidden = self.hidden(keras.ops.concatenate([inputs["a"], inputs["b"]], 1))
        return {"kind": self.kind(hidden), "size": self.size(hidden)}


def functional():
    x = keras.Input((4,))
    hidden = layers.Dropout(0.5)(layers.ReLU()(layers.BatchNormalization()(layers.Dense(8)(x))))
    return keras.Model(
        x, layers.Dense(3, kernel_regularizer=keras.regularizers.L2(100))(layers.Concatenate()([hidden, x]))
    )


def frozen_backbone():
    backbone = keras.Sequential(
        [keras.Input((4,)), layers.Dense(4, kernel_initializer="identity"), layers.BatchNormalization()]
    )
    backbone.trainable = False
    return keras.Sequential([keras.Input((4,)), backbone, layers.Dense(3)])


def round_trip(model, x, folder):
    model.save(folder / "model.keras")
    loaded = keras.models.load_model(folder / "model.keras")
    tf.nest.map_structure(np.testing.assert_array_equal, loaded.predict_draws(x), model.predict_draws(x))
    loaded.export(folder / "served")
    served = tf.saved_model.load(str(folder / "served"))
    return served.serve(x)


@pytest.mark.extra
@pytest.mark.parametrize(
    "make",
    [functional, frozen_backbone, Subclassed, lambda: keras.Sequential([layers.Dense(8, "relu"), layers.Dense(3)])],
)
def test_dense_networks(make, tmp_path):
    (x, y), (x_test, y_test) = classes(), classes(300, 1)
    net = make()
    model = compiled(net)
    model.predict_draws(x, "prior", draws=1)
    before = [v.numpy() for v in net.variables], [v.trainable for v in net.variables]
    model.fit(x, y, callbacks=[pretrain(), quick()], verbose=0)
    predicted = model.predict(x_test)
    assert np.mean(predicted.argmax(1) == y_test) > 0.88
    np.testing.assert_equal(([v.numpy() for v in net.variables], [v.trainable for v in net.variables]), before)
    np.testing.assert_allclose(round_trip(model, x_test, tmp_path)["prediction"], predicted, atol=1e-5)
    # Later changes to the network do not reach the draws.
    net.set_weights([w + 1 for w in net.get_weights()])
    net.trainable = False
    np.testing.assert_array_equal(model.predict(x_test), predicted)


@pytest.mark.slow
def test_a_convolutional_network_with_a_mask_over_channels(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=60)
    x = rng.standard_normal((60, 5, 5, 2)).astype("float32") + (2 * y - 1).astype("float32")[:, None, None, None] / 2
    net = keras.Sequential(
        [
            keras.Input((5, 5, 2)),
            layers.Conv2D(3, 2),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.Flatten(),
            layers.Dense(1),
        ]
    )
    mask = np.zeros((5, 5), bool)
    mask[0, 0] = True
    model = fitted(net, x, y, pretrain(Ignore(mask), draws=2), quick(), loss=BINARY, metrics=["accuracy"])
    assert model.evaluate(x, y, verbose=0)[1] > 0.9 and model.prior.report["knowledge"][0]["met"]
    np.testing.assert_allclose(round_trip(model, x, tmp_path)["probability"], model.predict_proba(x), atol=1e-5)


@pytest.mark.slow
def test_batch_normalisation_takes_its_statistics_from_the_data_and_the_prior_carries_them(tmp_path):
    def make():
        return keras.Sequential(
            [keras.Input((4,)), layers.BatchNormalization(), layers.Dense(8, "relu"), layers.Dense(3)]
        )

    x, y = classes()
    x = 1000 + 300 * x
    model = fitted(make(), x, y, pretrain(), quick())
    assert np.mean(model.predict(x).argmax(1) == y) > 0.9
    model.prior.save(tmp_path / "prior.keras")
    other = compiled(make(), prior=banana.load_prior(tmp_path / "prior.keras"))
    np.testing.assert_array_equal(other.predict_draws(x, "prior"), model.predict_draws(x, "prior"))


@pytest.mark.extra
def test_dict_inputs_and_two_outputs(tmp_path):
    x, y = classes()
    inputs, labels = {"a": x[:, :2], "b": x[:, 2:]}, {"kind": y, "size": 100 + 10 * x[:, 0]}
    callbacks = pretrain(Ignore({"b": LAST[2:]})), quick(burn_in=600)
    metrics = {"kind": ["accuracy"], "size": ["mae"]}
    model = fitted(TwoHeads(), inputs, labels, *callbacks, loss={"kind": LOGITS, "size": "mse"}, metrics=metrics)
    scores = model.evaluate(inputs, labels, return_dict=True, verbose=0)
    assert scores["kind_accuracy"] > 0.9 and scores["size_mae"] < 1
    assert model.predict_proba(inputs)["size"] is None
    served = round_trip(model, inputs, tmp_path)
    np.testing.assert_allclose(served["size_lower"], model.predict_interval(inputs)[0]["size"], rtol=1e-5)
    np.testing.assert_allclose(served["kind_prediction"], model.predict(inputs)["kind"], atol=1e-5)


@pytest.mark.every_case
def test_list_inputs(tmp_path):
    x, y = classes()
    first, second = keras.Input((3,)), keras.Input((1,))
    net = keras.Model([first, second], layers.Dense(3)(layers.Concatenate()([first, second])))
    model = fitted(net, [x[:, :3], x[:, 3]], y)
    assert np.mean(round_trip(model, [x[:, :3], x[:, 3:]], tmp_path)["prediction"].numpy().argmax(1) == y) > 0.9


@pytest.mark.slow
def test_tokens_are_swapped_and_their_gradient_is_refused():
    x = np.random.default_rng(0).integers(5, size=(100, 4))
    net = keras.Sequential(
        [keras.Input((4,), dtype="int32"), layers.Embedding(5, 3), layers.Flatten(), layers.Dense(1)]
    )
    with pytest.raises(ValueError, match='Use method="swap"'):
        compiled(net, BINARY).fit(x, callbacks=[pretrain(Ignore(LAST, "gradient"))])
    model = fitted(net, x, x[:, 0] > 2, pretrain(rank=8), quick(), loss=BINARY)
    changed = np.c_[x[:, :3], 4 - x[:, 3]]
    draws = model.predict_draws(x, "prior")
    assert np.var(draws - model.predict_draws(changed, "prior")) < 0.02 * np.var(draws, 1).mean()
    assert np.mean((model.predict(x)[:, 0] > 0) == (x[:, 0] > 2)) > 0.95


@pytest.mark.extra
def test_input_gradients_of_an_lstm():
    x = np.random.default_rng(0).standard_normal((64, 3, 4)).astype("float32")
    net = keras.Sequential([keras.Input((3, 4)), layers.LSTM(4), layers.Dense(1)])
    model = fitted(net, x, x[:, 2, 0] > 0, pretrain(Ignore(np.tile(LAST, (3, 1))), draws=2), quick(), loss=BINARY)
    assert model.prior.report["knowledge"][0]["met"]
    assert np.mean((model.predict(x)[:, 0] > 0) == (x[:, 2, 0] > 0)) > 0.85


def test_a_softmax_network_has_the_posterior_of_its_logits():
    x, y = classes()
    short = quick(burn_in=0, step_size=1e-4)
    squashed = fitted(mlp(last="softmax"), x, y, short, loss="sparse_categorical_crossentropy")
    one_hot = fitted(mlp(), x, np.eye(3)[y], short, loss=keras.losses.CategoricalCrossentropy(from_logits=True))
    np.testing.assert_allclose(squashed.predict(x), one_hot.predict_proba(x), atol=1e-3)
