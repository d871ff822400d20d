"""A graph that runs in a session of its own, so that what XLA has compiled for it is freed with it.

TensorFlow's eager context keeps all compiled code for ever. On a CPU each graph holds hundreds of memory maps, and a
process crashes when it has about 65,000.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_banana import compat

_V1 = tf.compat.v1


def _config() -> tf.compat.v1.ConfigProto:
    config = _V1.ConfigProto(
        device_count={"GPU": 0},
        allow_soft_placement=True,
        intra_op_parallelism_threads=tf.config.threading.get_intra_op_parallelism_threads(),
        inter_op_parallelism_threads=tf.config.threading.get_inter_op_parallelism_threads(),
    )
    config.graph_options.rewrite_options.disable_meta_optimizer = True  # XLA does all of that again.
    return config


def _view(value: tf.Tensor | np.ndarray) -> np.ndarray:
    """`np.asarray` would copy a tensor."""
    return np.asarray(memoryview(value) if isinstance(value, tf.Tensor) else value)


class _Copy(NamedTuple):
    """A session cannot reach a variable of the eager context. Whoever has this `handle` reads the fed `value`."""

    handle: tf.Tensor
    value: tf.Tensor


def _copy_of(variable: tf.Variable) -> _Copy:
    value = _V1.placeholder(variable.dtype, variable.shape, "copied")
    handle = tf.raw_ops.VarHandleOp(dtype=variable.dtype, shape=variable.shape, shared_name=value.op.name)
    with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=handle, value=value)]):
        return _Copy(tf.identity(handle, "copy"), value)


class Executable:
    """Runs a traced `function` that calls XLA on a CPU. It may read variables, and must change none."""

    def __init__(self, function: tf.types.experimental.ConcreteFunction) -> None:
        traced, self._structure = function.graph, function.structured_outputs
        captured = {inner.name: outer for outer, inner in traced.captures}
        by_handle = {id(variable.handle): variable for variable in traced.variables}
        variables = {name: by_handle[id(outer)] for name, outer in captured.items() if outer.dtype == tf.resource}
        with tf.Graph().as_default() as graph:
            copies = {name: _copy_of(variable) for name, variable in variables.items()}
            tf.graph_util.import_graph_def(traced.as_graph_def(), {n: c.handle for n, c in copies.items()}, name="")
        given = [tensor.name for tensor in traced.inputs if tensor.name not in captured]
        constants = {name: value for name, value in captured.items() if name not in variables}
        feeds = [*given, *constants, *(copy.value.name for copy in copies.values())]
        self._constants, self._variables = list(constants.values()), list(variables.values())
        session = _V1.Session(graph=graph, config=_config())
        self._run = compat.session_call(session, feeds, [tensor.name for tensor in traced.outputs])

    def __call__(self, *arrays: tf.Tensor | np.ndarray) -> object:
        fed = *arrays, *self._constants, *(variable.value() for variable in self._variables)
        return tf.nest.pack_sequence_as(self._structure, self._run(*map(_view, fed)))
