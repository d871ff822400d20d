"""The callbacks under Keras' own `fit`."""

import warnings

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_banana as banana
from tests.helpers import BINARY, LAST, LOGITS, classes, mlp, pretrain
from tests.keras_fit.plain import LINE_X, LINE_Y, X, Y, endless, fit, linear, network
from tfp_banana import layers
from tfp_banana.callbacks import MAP, SGHMC, SWAG, Enforce, PretrainPrior, SummaryLikelihood, Variational
from tfp_banana.exceptions import SamplingWarning
from tfp_banana.knowledge import Ignore

from_fitted = banana.BayesianModel.from_fitted
HELD = classes(500, seed=1)
DECOYED = np.column_stack([X[:, :3], 2.0 * Y - 2]).astype("float32")


def accuracy(model):
    return np.mean(model.predict(HELD[0], verbose=0).argmax(1) == HELD[1])


def steps(net):
    return from_fitted(net)._state.checkpoint.state.step


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning", "error::tfp_banana.exceptions.SamplingWarning")
def test_a_prior_from_knowledge_and_draws_come_from_keras_own_loop():
    net, batches = network(), []
    count = keras.callbacks.LambdaCallback(on_train_batch_begin=lambda batch, logs: batches.append(batch))
    history = fit(net, count, pretrain(), x=DECOYED, validation_data=HELD, validation_freq=4, steps_per_epoch=400)
    assert batches == [*range(400)] * 4 and len(history.history["accuracy"]) == 4 and history.pretraining["violation"]
    model = from_fitted(net)
    assert min(accuracy(model), accuracy(net)) > 0.88
    assert history.history["val_accuracy"][-1] == pytest.approx(accuracy(net))
    assert model.evaluate(*HELD, verbose=0, return_dict=True)["accuracy"] == pytest.approx(accuracy(model))
    assert banana.audit(model, Ignore(LAST), HELD[0]).holds.all()
    np.testing.assert_array_equal(net.predict(X, verbose=0), net.predict(X, verbose=0))

    before, taken = model.predict(X), steps(net)
    again = fit(net, pretrain(), x=DECOYED, epochs=1)
    assert steps(net) == taken + 200 and not again.pretraining
    np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "last", "method"),
    [
        (keras.layers.Dense, layers.Dense, SGHMC),
        (layers.Dense, keras.layers.Dense, SGHMC),
        (keras.layers.Dense, layers.Dense, Variational),
        (keras.layers.Dense, layers.Dense, SWAG),
    ],
)
def test_the_optimizer_trains_ordinary_layers_and_the_draws_belong_to_the_result(first, last, method):
    net = network(first, last, keras.optimizers.Adam(0.01))
    ordinary = net.layers[0 if first is keras.layers.Dense else 1]
    before = ordinary.kernel.numpy()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit(net, method=method)
        model = from_fitted(net)
    assert not [own.message for own in caught if own.category is UserWarning]
    assert np.abs(ordinary.kernel.numpy() - before).max() > 0.3 and accuracy(model) > 0.88
    assert model.posterior_draws(weights=True)["weights"].shape[2] == (27 if ordinary is net.layers[0] else 40)

    ordinary.kernel.assign(before)
    with pytest.warns(UserWarning, match="ordinary or frozen weights have changed"):
        np.testing.assert_array_equal(from_fitted(net).predict(X), model.predict(X))


@pytest.mark.extra
@pytest.mark.parametrize("last", [layers.Dense, keras.layers.Dense])
def test_a_summary_moves_the_mean_score_to_the_prevalence(last):
    x, population = np.random.default_rng(0).standard_normal((2, 1000, 2)).astype("float32")
    x, y = x[:60], (x[:60, 0] + np.random.default_rng(1).logistic(size=60) > 0).astype("float32")
    net = keras.Sequential([keras.Input((2,)), layers.Dense(4, "tanh"), last(1)])
    net.compile(keras.optimizers.Adam(0.01), BINARY)
    fit(net, SummaryLikelihood(banana.summary.from_prevalence(0.15), population), x=x, y=y)
    assert y.mean() > 0.4 and from_fitted(net).predict_proba(population).mean() == pytest.approx(0.15, abs=0.03)


@pytest.mark.extra
@pytest.mark.filterwarnings("ignore:The posterior missed")  # The ordinary layer stops halfway, near the tolerance.
def test_enforce_reaches_an_ordinary_layer_that_alone_can_obey():
    net = network(keras.layers.Dense, optimizer=keras.optimizers.Adam(0.01))
    history = fit(net, Enforce(Ignore(LAST)), x=DECOYED, steps_per_epoch=600)
    assert accuracy(from_fitted(net)) > 0.85 and history.history["violation"][-1] < 0.01


class Subclassed(keras.Model):
    """Its `call` takes no `training`, and uses one layer twice."""

    def __init__(self):
        super().__init__()
        self.first, self.twice, self.last = keras.layers.Dense(8), layers.Dense(8, "relu"), layers.Dense(3)

    def call(self, inputs):
        return self.last(self.twice(self.twice(self.first(inputs))))


@pytest.mark.slow
def test_a_subclassed_model_with_a_shared_layer():
    net = Subclassed()
    net.compile(keras.optimizers.Adam(0.01), LOGITS)
    fit(net)
    model = from_fitted(net)
    assert accuracy(model) > 0.85 and model.posterior_draws(weights=True)["weights"].shape[2] == 72 + 27


@pytest.mark.slow
def test_embeddings_convolutions_and_wrapped_layers_with_batch_normalization():
    rng = np.random.default_rng(0)
    words, image = rng.integers(1, 5, (200, 6)), rng.standard_normal((200, 4, 4, 1)).astype("float32")
    y, inputs = words[:, -1] % 2 == 0, [keras.Input((6,), dtype="int32"), keras.Input((4, 4, 1))]
    text = layers.Bayesian(keras.layers.GRU(4))(layers.Conv1D(4, 1)(layers.Embedding(5, 4)(inputs[0])))
    norm = keras.layers.BatchNormalization(momentum=0.9)
    picture = keras.layers.GlobalAveragePooling2D()(norm(layers.Conv2D(2, 3)(inputs[1])))
    net = keras.Model(inputs, layers.Dense(1)(keras.layers.Dropout(0.1)(keras.ops.concatenate([text, picture], 1))))
    net.compile("adam", BINARY)
    fit(net, x=(words, image), y=y.astype("float32"), method=MAP, steps_per_epoch=60)
    model = from_fitted(net)
    assert np.mean((model.predict([words, image])[:, 0] > 0) == y) > 0.95 and norm.moving_variance.numpy().max() != 1
    np.testing.assert_allclose(model.predict([words, image]), net.predict([words, image], verbose=0), atol=1e-4)


@pytest.mark.every_case
def test_without_labels_only_the_prior_is_learned_within_the_layers_rank():
    net = network(lambda *arguments: layers.Dense(*arguments, rank=3))
    history = net.fit(pd.DataFrame(X), callbacks=[pretrain(Ignore(["3"]), rank=None)], verbose=0)
    scale = np.reshape(net.layers[0].prior.scale[:32], (4, 8))
    assert scale[3].max() < 0.1 * scale[:3].min() and net.layers[0].prior.factor.shape == (40, 3)
    assert history.pretraining and layers.get_prior(net).knowledge
    with pytest.raises(ValueError, match="made no draws"):
        from_fitted(net)


@pytest.mark.slow
def test_too_few_steps_and_an_early_stop_are_warned_of():
    net = linear()
    with pytest.warns(SamplingWarning, match="20 steps are too few.*Fit for 100 epochs"):
        net.fit(LINE_X, LINE_Y, callbacks=[SGHMC()], verbose=0)
    stop = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(net, "stop_training", True))
    with pytest.warns(SamplingWarning, match="stopped after 20 steps, and the first draw comes after 100"):
        net.fit(LINE_X, LINE_Y, epochs=10, callbacks=[SGHMC(), stop], verbose=0)
    with pytest.warns(SamplingWarning) as caught:
        net.fit(LINE_X, LINE_Y, callbacks=[SGHMC(burn_in=50)], verbose=0)
    assert "too few for burn_in=50" in str(caught[0].message)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_constraint_and_a_learning_rate_that_play_no_part_are_named():
    with pytest.raises(UserWarning, match="constraint NonNeg of .*kernel"):
        fit(network(lambda *arguments: layers.Dense(*arguments, kernel_constraint="non_neg")))
    with pytest.raises(UserWarning, match="ReduceLROnPlateau steers the optimizer of ordinary layers"):
        fit(network(), keras.callbacks.ReduceLROnPlateau("loss"))


def ordinary():
    net = mlp()
    net.compile("adam", LOGITS)
    return net


def subclassed():
    net = Subclassed()
    net.compile("adam", LOGITS)
    return net


def frozen():
    net = network(keras.layers.Dense)
    net.layers[1].trainable = False
    return net


REFUSALS = {
    "banana.layers.Dense": lambda: fit(ordinary()),
    "repeats forever.*num_examples": lambda: network().fit(endless(), steps_per_epoch=3, callbacks=[SGHMC()]),
    "generator": lambda: network().fit(((X, Y) for _ in range(9)), callbacks=[SGHMC()]),
    "frozen": lambda: fit(frozen()),
    "one Gaussian": lambda: fit(network(), PretrainPrior(Ignore(LAST), components=2)),
    "use_ema": lambda: fit(network(optimizer=keras.optimizers.Adam(use_ema=True))),
    "loss_weights": lambda: fit(network(loss_weights=2.0)),
    "max_steps": lambda: network().fit(X, Y, callbacks=[SGHMC(max_steps=500)]),
    "only under its `fit`": lambda: keras.callbacks.CallbackList([SGHMC()], model=network()).on_train_begin(),
    "hold no posterior": lambda: from_fitted(network()),
    "no layer of banana.layers": lambda: from_fitted(ordinary()),
}


@pytest.mark.parametrize("message", REFUSALS)
@pytest.mark.filterwarnings("ignore:`shuffle=True` was passed")
def test_bad_input_names_the_remedy(message):
    with pytest.raises((ValueError, TypeError), match=message):
        REFUSALS[message]()


class Stop(Exception):
    pass


def test_an_interrupt_leaves_the_model_as_keras_made_it():
    def stop(batch, logs):
        raise Stop

    net = network(keras.layers.Dense)
    with pytest.raises(Stop):
        fit(net, keras.callbacks.LambdaCallback(on_train_batch_end=stop))
    with pytest.warns(UserWarning, match="without its prior.*SGHMC"):
        net.fit(tf.constant(X), Y, verbose=0)
