"""A model with layers that carry a prior goes wherever a Keras model does."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfp_banana as banana
from tests.helpers import LAST, LOGITS, classes, fitted, mlp, pretrain, run_python
from tests.keras_fit.plain import LINE_X, LINE_Y, X, Y, fit, linear, network
from tfp_banana import layers
from tfp_banana.knowledge import Ignore, Invariant

from_fitted = banana.BayesianModel.from_fitted

pytestmark = pytest.mark.slow


def knowing():
    """Its prior has a rank, which changes the shapes of the layers' variables."""
    return pretrain(Invariant(lambda x: x + np.float32([1, 1, 1, 0]) * x[:, 3:]), rank=8)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    keras.utils.set_random_seed(0)
    net, path = network(), tmp_path_factory.mktemp("checkpoints") / "last.keras"
    fit(net, knowing(), keras.callbacks.ModelCheckpoint(path))
    assert layers.get_prior(net).rank
    return net, path


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_checkpoint_and_a_file_of_weights_hold_the_prior_and_the_draws(trained, tmp_path):
    (net, path), fresh = trained, network()
    net.save_weights(tmp_path / "net.weights.h5")
    fresh.optimizer.build(fresh.trainable_variables)
    fresh.load_weights(tmp_path / "net.weights.h5")
    for own in (keras.models.load_model(path), fresh):
        np.testing.assert_array_equal(own.predict(X, verbose=0), net.predict(X, verbose=0))
        np.testing.assert_array_equal(from_fitted(own).predict(X), from_fitted(net).predict(X))
        assert layers.get_prior(own).report == layers.get_prior(net).report


def test_a_clone_takes_the_weights_and_with_them_the_prior(trained):
    net, clone = trained[0], keras.models.clone_model(trained[0])
    clone.set_weights(net.get_weights())
    np.testing.assert_array_equal(clone(X), net(X))
    assert abs(layers.get_prior(clone).kl_divergence(layers.get_prior(net))) < 1e-3


def test_both_doors_export_and_the_average_is_saved_on_its_own(trained, tmp_path):
    net, model = trained[0], from_fitted(trained[0])
    net.export(tmp_path / "one", verbose=False)
    model.export(tmp_path / "all")
    model.save(tmp_path / "model.keras")
    one, every = (tf.saved_model.load(tmp_path / name) for name in ("one", "all"))
    np.testing.assert_allclose(one.serve(X), net(X), atol=1e-5)
    np.testing.assert_allclose(every.serve(X)["prediction"], model(X), atol=1e-5)
    np.testing.assert_array_equal(banana.load_model(tmp_path / "model.keras").predict(X), model.predict(X))


def test_draws_are_refused_once_the_prior_has_changed(trained):
    net = keras.models.load_model(trained[1])
    net.layers[0].prior.scale.assign(2 * net.layers[0].prior.scale)
    with pytest.raises(ValueError, match="prior has changed"):
        from_fitted(net)


def test_a_new_process_needs_no_custom_objects(trained, tmp_path):
    line = linear()
    fit(line, x=LINE_X, y=LINE_Y)
    line.save(tmp_path / "line.keras")
    np.savez(tmp_path / "rows.npz", X, LINE_X)
    code = """
import sys, keras, numpy as np, tfp_banana as banana
for path, x in zip(sys.argv[1:], np.load("rows.npz").values()):
    np.save(f"{len(x)}.npy", banana.BayesianModel.from_fitted(keras.models.load_model(path)).predict(x))
"""
    run_python(code, trained[1], "line.keras", cwd=tmp_path)
    for net, x in ((trained[0], X), (line, LINE_X)):
        np.testing.assert_allclose(np.load(tmp_path / f"{len(x)}.npy"), from_fitted(net).predict(x), atol=1e-6)


class Interrupt(keras.callbacks.Callback):
    def __init__(self, epoch):
        super().__init__()
        self.epoch = epoch

    def on_epoch_begin(self, epoch, logs=None):
        if epoch == self.epoch:
            raise KeyboardInterrupt


@pytest.mark.filterwarnings("error:The backup is of no use")
@pytest.mark.parametrize("epoch", [0, 3])
def test_a_backup_resumes_to_the_same_draws(trained, epoch, tmp_path):
    keras.utils.set_random_seed(0)
    stop = Interrupt(epoch) if epoch else keras.callbacks.LambdaCallback(on_train_batch_begin=lambda batch, logs: 1 / 0)
    with pytest.raises((KeyboardInterrupt, ZeroDivisionError)):
        fit(network(), knowing(), keras.callbacks.BackupAndRestore(tmp_path), stop)
    keras.utils.set_random_seed(1)
    history = fit(net := network(), knowing(), keras.callbacks.BackupAndRestore(tmp_path))
    assert history.epoch == [*range(epoch, 4)] and not history.pretraining
    np.testing.assert_array_equal(from_fitted(net).predict(X), from_fitted(trained[0]).predict(X))


@pytest.mark.extra
@pytest.mark.filterwarnings("error:The backup is of no use")
def test_a_backup_resumes_although_ordinary_layers_have_moved(tmp_path):
    def mixed():
        return network(lambda units, _: keras.layers.Dense(units, lambda x: tf.nn.relu(x)))

    with pytest.raises(KeyboardInterrupt):
        fit(mixed(), keras.callbacks.BackupAndRestore(tmp_path), Interrupt(3))
    fit(net := mixed(), keras.callbacks.BackupAndRestore(tmp_path))
    assert from_fitted(net)._state.checkpoint.state.step == 800 - 160  # A fifth went to the warm start.


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision(policy):
    keras.mixed_precision.set_global_policy(policy)
    try:
        net = network(keras.layers.Dense, optimizer=keras.optimizers.Adam(0.01))
        fit(net)
        with tf.GradientTape() as tape:
            loss = LOGITS(Y, net(X, training=True)) + layers.kl_divergence(net) / len(X)
        gradients, (x, y) = tape.gradient(loss, net.trainable_weights), classes(500, 1)
        assert all(np.isfinite(own).all() and np.any(own) for own in gradients)
        assert net(X).dtype.name == policy.removeprefix("mixed_")
        assert np.mean(from_fitted(net).predict(x).argmax(1) == y) > 0.88
    finally:
        keras.mixed_precision.set_global_policy("float32")


@pytest.mark.slow
def test_two_replicas(tmp_path):
    code = """
import keras, numpy as np, tensorflow as tf
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
import tfp_banana as banana
from tests.helpers import classes, pretrain
from tests.keras_fit.plain import X, fit, network
keras.utils.set_random_seed(0)
strategy, (x, y) = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), classes(500, 1)
with strategy.scope():
    net = network(last=keras.layers.Dense, optimizer=keras.optimizers.Adam(0.01))
fit(net, pretrain(steps=200), steps_per_epoch=100)
net.save("net.keras")
model = banana.BayesianModel.from_fitted(keras.models.load_model("net.keras"))
assert np.array_equal(*net.layers[0].kernel.value.values) and "compute_loss" not in vars(net)
print(np.mean(model.predict(x).argmax(1) == y))
"""
    assert float(run_python(code, cwd=tmp_path).split()[-1]) > 0.85


@pytest.mark.parametrize("last", [layers.Dense, keras.layers.Dense])
def test_a_prior_from_layers_is_saved_transferred_and_loaded_back_into_layers(last, tmp_path):
    net = network(last=last)
    net.fit(X, callbacks=[pretrain()], verbose=0)
    layers.get_prior(net).save(tmp_path / "prior.keras")
    wider = keras.Sequential([keras.Input((4,)), layers.Dense(12, "relu"), last(3)])
    transfer = banana.PriorTransfer(banana.load_prior(tmp_path / "prior.keras"), wider, seed=0)
    transfer.fit(X, verbose=0)
    layers.set_prior(wider, transfer.prior)
    found = banana.audit(banana.BayesianModel(wider, seed=0), Ignore(LAST), X, source="prior")
    assert found.draws_mean.iloc[0] < 0.03  # The default prior has 0.25.


def test_a_fitted_model_is_a_layer_of_a_larger_one(tmp_path):
    model = fitted(mlp(), X, Y)
    start = keras.Input((4,))
    outer = keras.Model(start, keras.layers.Dense(1)(model(keras.layers.Dense(4)(start))))
    np.testing.assert_allclose(keras.Sequential([start, model]).predict(X, verbose=0), model.predict(X), atol=1e-5)
    before, first = model.predict(X), outer.layers[1].kernel.numpy()
    outer.compile("adam", "mse")
    outer.fit(X, X[:, 0], verbose=0)
    assert len(outer.trainable_weights) == 4 and np.any(outer.layers[1].kernel != first)
    np.testing.assert_array_equal(model.predict(X), before)
    outer.save(tmp_path / "outer.keras")
    outer.export(tmp_path / "outer", verbose=False)
    np.testing.assert_allclose(keras.models.load_model(tmp_path / "outer.keras")(X), outer(X), atol=1e-6)
    served = tf.saved_model.load(tmp_path / "outer")
    np.testing.assert_allclose(served.serve(X), outer(X), atol=1e-5)
