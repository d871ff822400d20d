"""Notices when an optimizer trains a layer's weights while nothing weighs their prior."""

import traceback
from collections.abc import Callable

import keras
import tensorflow as tf

from tfp_banana.network import carrying
from tfp_banana.support import checks

_OWN_LOOP = "In a train_step or loop of your own, add banana.layers.kl_divergence(net) / rows to the mean loss."


def _outermost_graph() -> tf.Graph:
    graph = tf.compat.v1.get_default_graph()
    while graph.building_function and graph.outer_graph.building_function:
        graph = graph.outer_graph
    return graph


class Guard(keras.constraints.Constraint):
    """The constraint of one variable, since a Keras optimizer calls that in each update that it runs or traces.

    Attributes:
        inner: The user's own constraint.
    """

    def __init__(self, inner: Callable[[tf.Tensor], tf.Tensor] | None, was_read: Callable[[], bool]) -> None:
        self.inner, self._was_read = inner, was_read
        self._weighed_in: int | None = None
        self._warned = False

    def weigh(self) -> None:
        """Notes that the step which is being made takes the gradient of the prior's weight."""
        self._weighed_in = id(_outermost_graph())

    def __call__(self, value: tf.Tensor) -> tf.Tensor:
        if carrying.taken() is None and self._weighed_in != id(_outermost_graph()):
            if any(frame.f_code is keras.Model.train_step.__code__ for frame, _ in traceback.walk_stack(None)):
                raise ValueError(
                    "The model has layers of banana.layers, and nothing in this `fit` weighs their prior against the "
                    f"labels. Pass callbacks=[banana.callbacks.SGHMC()], or SGLD or Variational. {_OWN_LOOP}"
                )
            if self._weighed_in is None and not self._was_read() and not self._warned:
                self._warned = True
                checks.warn(f"A layer of banana.layers is being trained without its prior. {_OWN_LOOP}")
        return value if self.inner is None else self.inner(value)
