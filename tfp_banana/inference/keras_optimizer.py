"""The optimizer of `compile`, for the methods that optimise."""

from collections.abc import Mapping

import keras
import tensorflow as tf

from tfp_banana.inference.kernel import Arrays
from tfp_banana.network import definitions
from tfp_banana.support import randomness


class KerasOptimizer:
    """A copy of a Keras optimizer as a pure function, like `adam`, for parameters of these `shapes`.

    Attributes:
        first_rate: Its learning rate, or None if that has a schedule.
    """

    def __init__(
        self, optimizer: keras.optimizers.Optimizer, shapes: Mapping[str, tuple[int, ...]], dtype: str
    ) -> None:
        optimizer = getattr(optimizer, "inner_optimizer", optimizer)  # Gradients are scaled already.
        self._optimizer = optimizer.from_config(optimizer.get_config())
        self._variables = {name: keras.Variable("zeros", shape, dtype, name=name) for name, shape in shapes.items()}
        self._optimizer.build(list(self._variables.values()))
        self._slots = {
            "rate" if variable.name == "learning_rate" else f"slot.{i}": variable
            for i, variable in enumerate(self._optimizer.variables)
        }
        self.first_slots = {name: variable.numpy() for name, variable in self._slots.items() if name != "rate"}
        self.first_rate = float(self._slots["rate"]) if "rate" in self._slots else None

    def update(self, state: Arrays, gradients: Arrays) -> Arrays:
        """The new parameters and slots. The `state` has the old ones, and the learning "rate"."""
        variables = {**self._slots, **self._variables}
        for name, variable in variables.items():
            variable.assign(tf.reshape(tf.cast(state[name], variable.dtype), variable.shape))
        shaped = [tf.reshape(gradients[name], variable.shape) for name, variable in self._variables.items()]
        self._optimizer.apply(shaped, list(self._variables.values()))
        moved = {name: variable.value.read_value() for name, variable in variables.items() if name != "rate"}
        return {name: tf.cast(value, state[name].dtype) for name, value in moved.items()}


def hashes(optimizer: keras.optimizers.Optimizer | None) -> list[str | None]:
    """For `Method.code_hashes`."""
    if optimizer is None:
        return []
    config = keras.saving.serialize_keras_object(optimizer)
    described = config["class_name"], {**config["config"], "name": None}
    return [None if definitions.users_code(config) else randomness.digest(described)]


def steering_obstacle(optimizer: keras.optimizers.Optimizer | None) -> str | None:
    has_schedule = optimizer is not None and isinstance(optimizer.get_config().get("learning_rate"), dict)
    return "the optimizer has a schedule. Give it a number" if has_schedule else None
