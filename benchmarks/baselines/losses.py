"""The paper's φ for each task. `f` maps features to raw outputs, and `rows` holds the features and side columns."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_banana import datasets

Function = Callable[[tf.Tensor], tf.Tensor]
Phi = Callable[[Function, dict[str, Any]], tf.Tensor]


def background(f: Function, rows: dict[str, Any]) -> tf.Tensor:
    """The squared gradient of the summed log-probabilities, on the masked pixels."""
    x = tf.convert_to_tensor(rows["features"])
    with tf.GradientTape() as tape:
        tape.watch(x)
        total = tf.nn.log_softmax(f(x))
    return tf.reduce_sum(tf.cast(rows["mask"], x.dtype) * tf.square(tape.gradient(total, x)), 1)


def fairness(f: Function, rows: dict[str, Any]) -> tf.Tensor:
    """The squared gap between the two groups' mean scores."""
    p = tf.sigmoid(f(rows["features"])[:, 0])
    first, second = (tf.math.divide_no_nan(tf.reduce_sum(rows[g] * p), tf.reduce_sum(rows[g])) for g in ("a", "b"))
    return tf.square(first - second)


def clinical(f: Function, rows: dict[str, Any]) -> tf.Tensor:
    """1 - p where the rule holds."""
    return rows["holds"] * tf.sigmoid(-f(rows["features"])[:, 0])


def damping(shift: np.ndarray, scale: np.ndarray) -> Phi:
    """The gain in energy, where shift + scale · output is the change of state."""

    def phi(f: Function, rows: dict[str, Any]) -> tf.Tensor:
        after = rows["state"] + shift.astype("float32") + scale.astype("float32") * f(rows["features"])
        return tf.nn.relu(datasets.pendulum_energy(after) - datasets.pendulum_energy(rows["state"]))

    return phi
