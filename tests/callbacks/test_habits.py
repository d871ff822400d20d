"""What a Keras user does without thinking works, or is named."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfp_banana as banana
from tests.helpers import affine, classes, compiled, fitted
from tfp_banana.callbacks import MAP, SGHMC, SWAG
from tfp_banana.likelihoods import FromLoss

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::tfp_banana.exceptions.SamplingWarning")
X, Y = classes()
EPOCHS = {"epochs": 4, "steps_per_epoch": 5, "verbose": 0}


def test_early_stopping_knows_which_way_each_metric_improves():
    best = {"val_accuracy": max, "val_sparse_categorical_crossentropy": min, "likelihood": min}
    callbacks = [keras.callbacks.EarlyStopping(name, patience=9) for name in best]
    model = compiled(affine(np.zeros((4, 3))), metrics=["accuracy", "sparse_categorical_crossentropy"])
    history = model.fit(X, Y, validation_split=0.3, callbacks=[MAP(), *callbacks], **EPOCHS).history
    assert all(np.ptp(history[name]) for name in best)
    assert [own.best for own in callbacks] == [pick(history[name]) for name, pick in best.items()]


@pytest.mark.parametrize("optimizer", [None, "sgd"])
def test_a_callback_steers_the_learning_rate(optimizer):
    model, seen = banana.BayesianModel(affine(np.zeros(4)), seed=0), []
    model.compile(optimizer, "mse")
    halting = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * (epoch < 2))
    watch = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(model.predict(X)))
    rates = model.fit(X, X[:, 0], callbacks=[MAP(), halting, watch], **EPOCHS).history["learning_rate"]
    assert rates == pytest.approx([0.01 if optimizer else 0.03] * 2 + [0, 0])
    assert np.abs(seen[1] - seen[0]).max() > 0.01 > 1000 * np.abs(seen[3] - seen[1]).max()


@pytest.mark.parametrize("method", [SGHMC, SWAG])
def test_a_method_that_sets_its_own_step_refuses_one(method):
    with pytest.raises(ValueError, match="ReduceLROnPlateau has no learning rate"):
        fitted(affine(np.zeros((4, 3))), X, Y, method(), keras.callbacks.ReduceLROnPlateau())


class Custom(keras.Sequential):
    def train_step(self, data):
        return super().train_step(data)


@pytest.mark.parametrize(
    ("kind", "options", "optimizer", "message"),
    [
        (Custom, {}, None, "own `train_step`"),
        (keras.Sequential, {"kernel_constraint": "non_neg"}, None, "constraint NonNeg"),
        (keras.Sequential, {"bias_regularizer": "l2"}, None, "regularizer L2"),
        (keras.Sequential, {"activity_regularizer": "l1"}, None, "activity_regularizer or add_loss"),
        (keras.Sequential, {}, keras.optimizers.Adam(use_ema=True), "use_ema"),
    ],
)
def test_what_a_posterior_cannot_honour_is_named(kind, options, optimizer, message):
    model = banana.BayesianModel(kind([keras.Input((4,)), keras.layers.Dense(1, **options)]))
    model.compile(optimizer, "mse")
    with pytest.raises(UserWarning, match=message):
        model.fit(X, X[:, 0], callbacks=[MAP()])


def test_a_loss_that_pairs_every_label_with_every_output_is_refused():
    with pytest.raises(ValueError, match="broadcast against every label"):
        fitted(affine(np.zeros(4)), X, X[:, 0], loss=FromLoss(lambda y, output: tf.square(y - output[:, 0])))
