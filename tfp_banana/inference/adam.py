"""Adam as a pure function, so that its state is checkpointed with the rest of a phase's."""

from typing import Any

import numpy as np
import tensorflow as tf

_MOMENTUM, _SQUARES = 0.9, 0.97


def init(parameters: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    slots = {f"{name}.{slot}": np.zeros_like(value) for name, value in parameters.items() for slot in "mv"}
    return {**parameters, **slots}


def update(
    state: dict[str, tf.Tensor], gradients: dict[str, tf.Tensor], step: tf.Tensor, rate: tf.Tensor
) -> dict[str, tf.Tensor]:
    """One step on the parameters that `gradients` names. `step` counts from 0."""
    state = dict(state)
    for name, gradient in gradients.items():
        count = tf.cast(step + 1, gradient.dtype)
        m = state[f"{name}.m"] = _MOMENTUM * state[f"{name}.m"] + (1 - _MOMENTUM) * gradient
        v = state[f"{name}.v"] = _SQUARES * state[f"{name}.v"] + (1 - _SQUARES) * tf.square(gradient)
        state[name] -= rate * m / (1 - _MOMENTUM**count) / (tf.sqrt(v / (1 - _SQUARES**count)) + 1e-12)
    return state


def decay(step: tf.Tensor, length: Any, dtype: str) -> tf.Tensor:
    """A factor on the learning rate: 1 for the first half of `length` steps, then a cosine down to 0.02."""
    late = tf.clip_by_value(2 * tf.cast(step, dtype) / tf.cast(length, dtype) - 1, 0, 1)
    return 0.02 + 0.49 * (1 + tf.cos(np.pi * late))
