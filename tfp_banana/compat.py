"""Every private part of Keras and TensorFlow that the package relies on. tests/test_compat.py tries each.

Private modules are imported only where they are used, so that a change to one cannot break `import tfp_banana`.
"""

import contextlib
import inspect
import traceback
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf


def flatten_layers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """The layer and all that it contains, in a fixed order."""
    return layer._flatten_layers()


def unfrozen_variables(layer: keras.layers.Layer) -> list[keras.Variable]:
    """The layer's own variables that are trainable unless the layer is frozen."""
    return layer._trainable_variables


def call_context(layer: keras.layers.Layer) -> dict[str, Any]:
    """Storage that lasts for one call of the outermost model."""
    return vars(layer._get_call_context())


def keras_mask(tensor: tf.Tensor | keras.KerasTensor) -> tf.Tensor | None:
    return getattr(tensor, "_keras_mask", None)


def keras_logits(output: tf.Tensor) -> tf.Tensor | None:
    """What went into the softmax or sigmoid that returned `output`."""
    return getattr(output, "_keras_logits", None)


def model_graph(model: keras.layers.Layer) -> tuple[keras.Function, list[Any], Any] | None:
    """The graph of a Sequential or Functional model, its nodes from the inputs on, and its nest of outputs."""
    graph = model._functional if isinstance(model, keras.Sequential) else model
    if not isinstance(graph, keras.Function):
        return None
    by_depth = graph._nodes_by_depth
    return graph, [node for depth in sorted(by_depth, reverse=True) for node in by_depth[depth]], graph._outputs_struct


def global_seed_state() -> keras.Variable:
    """That of the generator behind `keras.random` when it is given no seed."""
    from keras.src.random import seed_generator

    with tf.init_scope():
        return seed_generator.global_seed_generator().state


def run_nodes(nodes: Sequence[Any], values: dict[int, tf.Tensor], training: bool) -> dict[int, tf.Tensor]:
    """The `values` of symbolic tensors, by id, with those that some `nodes` of a `model_graph` compute from them.

    A `keras.Function` cannot start at every tensor, and would leave an augmenting layer to act as in training.
    """
    for node in nodes:
        operation, (arguments, options) = node.operation, node.arguments.fill_in(values)
        if isinstance(operation, keras.layers.Layer) and "training" in inspect.signature(operation.call).parameters:
            options = {**options, "training": training}
        outputs = keras.tree.flatten(operation(*arguments, **options))
        values = {**values, **dict(zip(map(id, node.outputs), outputs, strict=True))}
    return values


class WatchedVariable(keras.Variable):
    """Not trainable for Keras, and yet watched by a gradient tape."""

    def __init__(self, initializer: Callable[..., np.ndarray], shape: Sequence[int], dtype: str, name: str) -> None:
        super().__init__(initializer, shape, dtype, trainable=False, autocast=False, name=name)

    def _initialize(self, value: object) -> None:
        self.trainable = True
        super()._initialize(value)
        self.trainable = False


@contextlib.contextmanager
def patched(target: object, name: str, value: object) -> Iterator[None]:
    """Shadows an attribute of a layer or a model. Another thread that calls it meanwhile would see the change."""
    attributes = vars(target)
    before = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(before)


def metric_direction(metric: keras.metrics.Metric) -> str | None:
    """Either "up" or "down", if the metric says which is better."""
    return getattr(metric, "_direction", None)


def takes_logits(metric: keras.metrics.Metric) -> bool:
    """AUC leaves `from_logits` out of its configuration."""
    return isinstance(metric, keras.metrics.AUC) and metric._from_logits


def direction_hints(directions: Mapping[str, str]) -> keras.metrics.Metric:
    """An entry for a model's `metrics` that measures nothing, and tells `EarlyStopping` which way is better."""
    from keras.src.trainers.compile_utils import MetricsList

    hints = MetricsList([types.SimpleNamespace(name=name, _direction=way) for name, way in directions.items()])
    hints.reset_state, hints.result = lambda: None, dict
    return hints


def save_backup(callback: keras.callbacks.BackupAndRestore) -> None:
    callback._save_model()


def has_loss_weights(model: keras.Model) -> bool:
    return model.loss is not None and model._compile_loss._user_loss_weights is not None


def set_initial_epoch(model: keras.Model, epoch: int | None) -> None:
    """Moves the first epoch of a `fit` whose callbacks have just begun. None undoes that."""
    model._initial_epoch = epoch


def replace_next_step(model: keras.Model, step: Callable[[Iterator[Any]], dict[str, Any]]) -> None:
    """Has Keras' `fit` call `step` once in place of its own."""
    usual = model.train_function

    def once(iterator: Iterator[Any]) -> dict[str, Any]:
        vars(model)["train_function"] = usual  # At once, so that no error or interrupt leaves the model changed.
        return step(iterator)

    vars(model)["train_function"] = once


def fit_arguments(model: keras.Model) -> dict[str, Any] | None:
    """Those of the call of Keras' `fit` that is running on `model`, after any `validation_split`."""
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "fit")
    for frame in frames:
        if (variables := frame.f_locals).get("self") is model and frame.f_globals["__name__"].startswith("keras."):
            batches = variables["epoch_iterator"]
            named = ("x", "y", "sample_weight", "class_weight", "epochs", "steps_per_epoch", "verbose")
            return {
                **{name: variables[name] for name in named},
                "batch_size": batches.data_adapter.batch_size,
                "num_batches": batches.num_batches,
                "callbacks": variables["callbacks"].callbacks,
            }
    return None


@contextlib.contextmanager
def outside_strategy() -> Iterator[None]:
    """Steps out of any `strategy.scope()`, so that variables made here are plain ones. Also a decorator."""
    if not tf.distribute.has_strategy():
        yield
        return
    from tensorflow.python.distribute import distribute_lib

    graph = tf.compat.v1.get_default_graph()
    creators, graph._variable_creator_stack = graph._variable_creator_stack, []
    distribute_lib._push_per_thread_mode(distribute_lib._get_default_replica_mode())
    try:
        yield
    finally:
        distribute_lib._pop_per_thread_mode()
        graph._variable_creator_stack = creators


def is_stateful(operation: str) -> bool:
    from tensorflow.python.framework import op_def_registry

    return bool(op_def_registry.get(operation).is_stateful)


def session_call(session: tf.compat.v1.Session, feeds: list[str], fetches: list[str]) -> Callable[..., Any]:
    """A function from the arrays for `feeds` to those of `fetches`. `make_callable` costs milliseconds in each call."""
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    return session._make_callable_from_options(CallableOptions(feed=feeds, fetch=fetches))
