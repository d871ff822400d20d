"""Yes or no."""

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_banana.likelihoods.base import Given
from tfp_banana.likelihoods.classification import Classification
from tfp_banana.support.unknown import Shape


class Bernoulli(Classification):
    """Yes or no, for each output on its own. Labels are 0 and 1, or probabilities.

    Args:
        from_logits: Whether the network returns logits; otherwise it ends in a sigmoid.
        label_smoothing: How far each label is moved towards one half.
    """

    def distribution(self, output: tf.Tensor, given: Given) -> tfp.distributions.Distribution:
        return tfp.distributions.Bernoulli(logits=self._logits(output))

    def check_labels(self, y: np.ndarray, shape: Shape) -> np.ndarray:
        bad = (y < 0) | (y > 1)
        if bad.any():
            raise ValueError(
                f"`y` has the label {y[bad][0]:g}, which is out of range: binary labels lie from 0 to 1. "
                "Recode them, or use a categorical loss."
            )
        return super().check_labels(y, shape)

    def log_prob(self, y: tf.Tensor, output: tf.Tensor, given: Given) -> tf.Tensor:
        y = y * (1 - self.label_smoothing) + self.label_smoothing / 2
        return -tf.nn.sigmoid_cross_entropy_with_logits(y, self._logits(output))

    def score(self, output: tf.Tensor) -> tf.Tensor:
        return self._logits(output)

    def _squash(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(logits)

    def _unsquash(self, probability: tf.Tensor) -> tf.Tensor:
        return tf.math.log(tf.maximum(probability, 1e-30)) - tf.math.log(tf.maximum(1 - probability, 1e-7))

    def _average(self, logits: tf.Tensor) -> tf.Tensor:
        yes, no = tf.math.log_sigmoid(logits), tf.math.log_sigmoid(-logits)
        return tf.reduce_logsumexp(yes, axis=0) - tf.reduce_logsumexp(no, axis=0)

    def _votes(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.cast(logits > 0, logits.dtype)
