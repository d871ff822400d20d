"""The coordinates in which a prior is standard normal."""

import tensorflow as tf

from tfp_banana.priors.distribution import stretch_along
from tfp_banana.priors.prior import Prior


class Whitening:
    """The map w = mean + L z of a prior, on the last axis, in the network's precision.

    A learned prior's condition number reaches 1e6. In z it is 1, so one step size suits every direction.
    """

    def __init__(self, prior: Prior) -> None:
        parts = (tf.cast(variable.value, prior.dtype) for variable in prior._require())
        self.mean, self.scale, self.basis, self.stretch = parts

    def to_weights(self, z: tf.Tensor) -> tf.Tensor:
        return self.mean + self.scale * stretch_along(z, self.basis, self.stretch)

    def to_white(self, w: tf.Tensor) -> tf.Tensor:
        return stretch_along((w - self.mean) / self.scale, self.basis, 1 / self.stretch)

    def gradient_to_white(self, gradient: tf.Tensor) -> tf.Tensor:
        return stretch_along(gradient * self.scale, self.basis, self.stretch)

    def gradient_to_weights(self, gradient: tf.Tensor) -> tf.Tensor:
        return stretch_along(gradient, self.basis, 1 / self.stretch) / self.scale
