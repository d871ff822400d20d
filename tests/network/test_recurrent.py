"""Where Keras sees a GPU, recurrent layers still have second derivatives, and their export still runs on a CPU."""

import importlib

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfp_banana as banana
from tests.helpers import compiled, fitted
from tfp_banana.callbacks import MAP
from tfp_banana.knowledge import Ignore

X = np.random.default_rng(0).normal(size=(32, 4, 2)).astype("float32")
LAYERS = {"LSTM": lambda: keras.layers.LSTM(3), "both ways": lambda: keras.layers.Bidirectional(keras.layers.GRU(2))}


def network(layer):
    return keras.Sequential([keras.Input((4, 2)), layer, keras.layers.Dense(1)])


def see_a_gpu(monkeypatch):
    # Not by its dotted name, since under Keras 3.10 a function hides the module.
    monkeypatch.setattr(importlib.import_module("keras.src.backend.tensorflow.rnn"), "_is_gpu_available", lambda: True)


def has_cudnn(folder):
    return b"CudnnRNN" in (folder / "saved_model.pb").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
def test_knowledge_of_a_gradient_and_the_export(name, monkeypatch, tmp_path):
    net = network(LAYERS[name]())
    see_a_gpu(monkeypatch)
    hold = banana.callbacks.Enforce(Ignore(np.tile([False, True], (4, 1))), weight=1.0)
    model = fitted(net, X, X[:, -1, 0], MAP(steps=5), hold, loss="mse")
    model.export(tmp_path / "export")
    assert not has_cudnn(tmp_path / "export") and all(vars(own).get("use_cudnn", 1) for own in net._flatten_layers())
    served = tf.saved_model.load(tmp_path / "export")
    np.testing.assert_allclose(served.serve(X)["prediction"], model.predict(X), atol=1e-4)


def test_only_our_own_calls_leave_cudnn(monkeypatch):
    plain, wrapped = network(keras.layers.GRU(2)), network(banana.layers.Bayesian(keras.layers.GRU(2)))
    ours = compiled(plain, "mse")._state.network
    see_a_gpu(monkeypatch)
    calls = plain, wrapped, lambda x: ours(tf.zeros(ours.size), x)
    graphs = (tf.function(call).get_concrete_function(X).graph.as_graph_def() for call in calls)
    assert [b"CudnnRNN" in graph.SerializeToString() for graph in graphs] == [True, False, False]
