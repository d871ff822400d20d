"""Any TFP distribution as a likelihood."""

from collections.abc import Callable
from typing import Any, Self

import keras
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_banana.likelihoods.base import Given, Likelihood


class FromDistribution(Likelihood):
    """The label follows the TFP distribution that `make` builds from the network's output.

    Labels reach it as they are, with no target map. The output is near 1 in size under the default prior, so scale
    it inside `make` if the labels are not. For unknowns beside the weights, subclass `Likelihood`.

    Args:
        make: Takes the raw output, `(rows, ...)`, and returns a distribution with the rows on its first axis. A file
            holds only its name, so register it with `keras.saving.register_keras_serializable`.

    Examples:
        >>> model.compile(loss=FromDistribution(lambda output: tfp.distributions.Poisson(log_rate=output)))
    """

    def __init__(self, make: Callable[[tf.Tensor], tfd.Distribution]) -> None:
        if not callable(make):
            raise TypeError(
                f"`make` must be a function from the network's output to a distribution. Received: {make!r:.80}"
            )
        self.make = make

    def distribution(self, output: tf.Tensor, given: Given) -> tfd.Distribution:
        return self.make(output)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """Keras has written `make` by its name, if this was the loss of a plain model."""
        return cls(keras.saving.deserialize_keras_object(config["make"]))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(make={getattr(self.make, '__name__', type(self.make).__name__)})"
