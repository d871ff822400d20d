"""A straight path from a few inputs to the outputs, whose prior is wide and fixed."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

_GAIN = 4.0  # The prior's spread is then 2: twice that of the labels, for a standard deviation of an input.


@keras.saving.register_keras_serializable("tfp_banana")
class MainEffect(keras.layers.Layer):
    """Its weights are one vector, since the scale that the labels set for a matrix would shrink a small effect."""

    def __init__(self, places: Sequence[int], outputs: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.places, self.outputs = list(places), outputs

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        self.effects = self.add_weight(shape=(len(self.places) * self.outputs,), initializer="zeros", name="effects")

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape[0], self.outputs

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return _GAIN * tf.gather(inputs, list(self.places), axis=1) @ tf.reshape(self.effects, (-1, self.outputs))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "places": list(self.places), "outputs": self.outputs}
