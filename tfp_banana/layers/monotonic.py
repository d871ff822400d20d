"""A small network that is monotone by construction."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_banana.support import checks

_GAIN = 0.3


def _places(name: str, given: Any) -> list[int]:
    return [checks.count(name, place, 0) for place in (given if np.iterable(given) else [given])]


@keras.saving.register_keras_serializable("tfp_banana")
class Monotonic(keras.layers.Layer):
    """A network with one hidden layer, whose outputs move one way with some inputs, whatever its weights are.

    So that holds in every draw, for every input, and in the export. The other inputs are free, and may change how
    steep an effect is. Half of the units are ReLUs and half level off at both ends, so an effect can be convex, concave
    or S-shaped. Use it as the whole network, on inputs of a size near 1.

    Args:
        outputs: How many it has.
        increasing: The places of the inputs that never lower an output. `Tabular.places` finds those of a column.
        decreasing: Those that never raise one.
        orders: For each one-hot column that has an order, the places of its levels from the lowest output to the
            highest. An input counts as on if it is positive.
        hidden: The number of hidden units.
        free_outputs: The places of outputs that obey none of this, such as the noise of `Heteroscedastic`.

    Examples:
        >>> layer = Monotonic(1, increasing=tabular.places("area"), decreasing=tabular.places("age"))
        >>> model = BayesianModel(keras.Sequential([keras.Input((tabular.width,)), layer]), preprocess=tabular)
    """

    def __init__(
        self,
        outputs: int = 1,
        increasing: Sequence[int] = (),
        decreasing: Sequence[int] = (),
        orders: Sequence[Sequence[int]] = (),
        *,
        hidden: int = 32,
        free_outputs: Sequence[int] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.outputs, self.hidden = checks.count("outputs", outputs), checks.count("hidden", hidden)
        self.increasing, self.decreasing = _places("increasing", increasing), _places("decreasing", decreasing)
        self.orders = [_places("orders", order) for order in orders]
        self.free_outputs = _places("free_outputs", free_outputs)
        named = self._named
        if not named or len(set(named)) < len(named):
            raise ValueError(f"Monotonic needs inputs in `increasing`, `decreasing` or `orders`, each once: {named}.")
        if not set(self.free_outputs) < set(range(self.outputs)):
            raise ValueError(f"`free_outputs` must name some but not all of the {outputs} outputs, from 0.")

    @property
    def _named(self) -> list[int]:
        return [*self.increasing, *self.decreasing, *(place for order in self.orders for place in order)]

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if len(input_shape) != 2 or max(self._named) >= (width := input_shape[1] or 0):
            raise ValueError(f"Monotonic names input {max(self._named)}, and its inputs have the shape {input_shape}.")
        self.kernel = self.add_weight(shape=(width, self.hidden), name="kernel")
        self.bias = self.add_weight(shape=(self.hidden,), initializer="zeros", name="bias")
        self.linear_kernel = self.add_weight(shape=(self.hidden, self.outputs), name="linear_kernel")
        self.output_kernel = self.add_weight(shape=(self.hidden, self.outputs), name="output_kernel")
        self.output_bias = self.add_weight(shape=(self.outputs,), initializer="zeros", name="bias")

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape[0], self.outputs

    def _split(self, inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The free inputs, and the others as ones that must raise the output. Each has zeros for the rest.

        A level of an order becomes whether it or any later one is on. For the first that is free, as all have it.
        """
        width, dtype = inputs.shape[1], inputs.dtype.name
        signs, later = np.zeros(width, dtype), np.zeros((width, width), dtype)
        signs[list(self.increasing)], signs[list(self.decreasing)] = 1, -1
        for order in map(list, self.orders):
            signs[order[1:]], later[np.ix_(order, order)] = 1, np.tri(len(order))
        if self.orders:
            # Counted from the middle level. A rare end is then 0 in all other rows, and cannot serve them as a bias.
            centres = (1 + np.sign(2 * later.sum(0) - (later + later.T > 0).sum(0))) / 2
            steps = tf.matmul(tf.cast(inputs > 0, dtype), later) - centres.astype(dtype)
            inputs = tf.where(later.any(0), steps, inputs)
        return inputs * (signs == 0).astype(dtype), inputs * signs

    def _activation(self, units: tf.Tensor) -> tf.Tensor:
        levels_off = np.arange(self.hidden) % 2 == 1
        return tf.where(levels_off, tf.clip_by_value(units, -1, 1), tf.nn.relu(units))

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        (free, rising), kernel = self._split(inputs), tf.convert_to_tensor(self.kernel)
        # Squares leave most weights near 0, so that their sum is not a steep slope in every draw.
        # Each input's are divided by their own size, or a learned scale would count twice.
        positive = (
            _GAIN * tf.square(kernel) * tf.math.rsqrt(tf.reduce_mean(tf.square(kernel), 1, keepdims=True) + 1e-12)
        )
        base, lift, slopes = free @ kernel + self.bias, rising @ positive, kernel @ self.linear_kernel
        # A unit with a negative output weight gets the inputs reversed, so that it too raises the output.
        up, down = self._activation(base + lift), self._activation(base - lift)
        held = up @ tf.nn.relu(self.output_kernel) - down @ tf.nn.relu(-self.output_kernel) + rising @ tf.abs(slopes)
        if self.free_outputs:
            loose = self._activation(base + rising @ kernel) @ self.output_kernel + rising @ slopes
            held = tf.where(np.isin(np.arange(self.outputs), list(self.free_outputs)), loose, held)
        return held + free @ slopes + self.output_bias

    def get_config(self) -> dict[str, Any]:
        lists = {name: list(getattr(self, name)) for name in ("increasing", "decreasing", "free_outputs")}
        settings = {"outputs": self.outputs, "hidden": self.hidden, "orders": list(map(list, self.orders))}
        return {**super().get_config(), **settings, **lists}
