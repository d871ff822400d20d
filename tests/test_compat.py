"""Each private part of Keras and TensorFlow still does what the package needs of it."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import ROOT, mlp
from tfp_banana import compat
from tfp_banana.keras_fit.arguments import FitArguments

X = np.ones((10, 4), "float32")


def fit(model=None, begin=lambda model: None, batch=lambda model: None, **arguments):
    model = model or mlp(outputs=1)
    model.compile("sgd", "mse", run_eagerly=True)
    hooks = {"on_train_begin": lambda logs: begin(model), "on_train_batch_begin": lambda number, logs: batch(model)}
    callbacks = [keras.callbacks.LambdaCallback(**hooks), *arguments.pop("callbacks", [])]
    return model.fit(X, X[:, 0], callbacks=callbacks, verbose=0, **arguments)


def test_flatten_layers():
    inner = keras.Sequential([dense := keras.layers.Dense(1)])
    assert compat.flatten_layers(outer := keras.Sequential([inner])) == [outer, inner, dense]


def test_unfrozen_variables():
    (layer := keras.layers.BatchNormalization()).build((None, 2))
    layer.trainable = False
    assert [variable.name for variable in compat.unfrozen_variables(layer)] == ["gamma", "beta"]


def test_call_context():
    class Counting(keras.layers.Layer):
        def call(self, x):
            context = compat.call_context(self)
            context["calls"] = context.get("calls", 0) + 1
            return x + context["calls"]

    model = keras.Sequential([keras.Input((1,)), Counting(), Counting()])
    assert [float(model(np.zeros((1, 1)))[0, 0]) for _ in range(2)] == [1 + 2, 1 + 2]


def test_keras_mask():
    output = keras.layers.Embedding(3, 2, mask_zero=True)(np.array([[1, 0]]))
    assert np.asarray(compat.keras_mask(output)).tolist() == [[True, False]] and compat.keras_mask(output + 1) is None


@pytest.mark.parametrize("activation", [keras.activations.softmax, keras.activations.sigmoid])
def test_keras_logits(activation):
    np.testing.assert_array_equal(compat.keras_logits(activation(tf.constant(X))), X)
    assert compat.keras_logits(tf.constant(X)) is None


def test_model_graph():
    graph, nodes, outputs = compat.model_graph(model := mlp())
    assert [node.operation for node in nodes[1:]] == model.layers and tf.nest.flatten(outputs) == graph.outputs
    assert compat.model_graph(keras.layers.Dense(1)) is None


def test_global_seed_state():
    def drawn(seed):
        with keras.StatelessScope([(compat.global_seed_state(), tf.constant([seed, 0]))]):
            return float(keras.random.uniform(()))

    assert drawn(1) == drawn(1) != drawn(2)


@pytest.mark.parametrize("training", [False, True])
def test_run_nodes(training):
    start = keras.Input((100,))
    _, nodes, end = compat.model_graph(keras.Model(start, 2 * keras.layers.Dropout(0.5)(start)))
    values = compat.run_nodes(nodes[1:], {id(start): tf.ones((1, 100))}, training)
    assert np.all(values[id(end)] == 2) != training


def test_WatchedVariable():
    variable = compat.WatchedVariable(lambda shape, dtype: np.ones(shape), (), "float32", "watched")
    with tf.GradientTape() as tape:
        loss = 3 * variable.value
    assert tape.gradient(loss, variable.value) == 3 and not variable.trainable


def test_patched():
    layer, images = keras.layers.Conv2D(1, 1, use_bias=False, kernel_initializer="ones"), np.ones((1, 2, 1, 1))
    with compat.patched(layer, "convolution_op", lambda inputs, kernel: 5 * inputs):
        assert np.sum(layer(images)) == 10
    with compat.patched(layer, "call", lambda inputs: 0 * inputs):
        assert np.sum(layer(images)) == 0
    assert np.sum(layer(images)) == 2 and vars(keras.layers.LSTM(1))["use_cudnn"]


def test_metric_direction():
    assert [compat.metric_direction(kind()) for kind in (keras.metrics.AUC, keras.metrics.MeanSquaredError)] == [
        "up",
        "down",
    ]


def test_takes_logits():
    assert [compat.takes_logits(keras.metrics.AUC(from_logits=flag)) for flag in (True, False)] == [True, False]


@pytest.mark.parametrize(("way", "improves"), [("up", True), ("down", False)])
def test_direction_hints(way, improves):
    class Hinted(keras.Model):
        metrics = property(lambda self: [compat.direction_hints({"odd": way})])

    (stopping := keras.callbacks.EarlyStopping("val_odd")).set_model(Hinted())
    stopping.on_train_begin()
    for epoch in range(2):
        stopping.on_epoch_end(epoch, {"val_odd": epoch})
    assert stopping.best == improves


def test_save_backup(tmp_path):
    backup, saved = keras.callbacks.BackupAndRestore(str(tmp_path)), []
    fit(batch=lambda model: saved.append(compat.save_backup(backup) or sorted(tmp_path.iterdir())), callbacks=[backup])
    assert [path.name for path in saved[0]] == ["latest.weights.h5", "training_metadata.json"]


@pytest.mark.parametrize("weights", [None, 2.0])
def test_has_loss_weights(weights):
    (model := mlp()).compile("sgd", "mse", loss_weights=weights)
    assert compat.has_loss_weights(model) == (weights is not None)


def test_set_initial_epoch():
    assert fit(begin=lambda model: compat.set_initial_epoch(model, 2), epochs=3).epoch == [2]


def test_replace_next_step():
    model, seen = mlp(outputs=1), []
    before = model.get_weights()[-1]
    fit(
        model,
        batch=lambda model: compat.replace_next_step(model, lambda rows: seen.append(next(rows)) or {}),
        batch_size=4,
    )
    assert len(seen) == 3 and model.get_weights()[-1] == before
    model.fit(X, X[:, 0], verbose=0)
    assert model.get_weights()[-1] != before


def test_fit_arguments():
    seen = []
    fit(begin=lambda model: seen.append(FitArguments.of(model)), batch_size=3, validation_split=0.2)
    assert len(seen[0].x) == len(seen[0].y) == 8 and seen[0].sizes(8) == (3, 3) and compat.fit_arguments(mlp()) is None
    with pytest.raises(RuntimeError, match="hide its validation split"):
        seen[0].sizes(10)


def test_outside_strategy():
    with tf.distribute.MirroredStrategy(["CPU:0"]).scope():
        with compat.outside_strategy():
            assert not tf.distribute.has_strategy() and not isinstance(tf.Variable(0), tf.distribute.DistributedValues)
        assert isinstance(tf.Variable(0), tf.distribute.DistributedValues)


def test_is_stateful():
    assert compat.is_stateful("RandomUniform") and not compat.is_stateful("AddV2")


def test_session_call():
    with tf.Graph().as_default() as graph:
        doubled = 2 * (given := tf.compat.v1.placeholder(tf.float32))
    call = compat.session_call(tf.compat.v1.Session(graph=graph), [given.name], [doubled.name])
    np.testing.assert_array_equal(call(X), [2 * X])


def test_each_has_a_test_and_no_other_file_imports_a_private_module():
    names = [name for name, item in vars(compat).items() if getattr(item, "__module__", "") == compat.__name__]
    assert names and not [name for name in names if f"test_{name}" not in globals()]
    private = re.compile(r"^(from|import) (keras\.src|tensorflow\.(python|core))", re.M)
    assert not [path for path in (ROOT / "tfp_banana").rglob("*.py") if private.search(path.read_text("utf-8"))]
