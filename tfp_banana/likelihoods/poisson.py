"""Counts of independent events."""

import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_banana.likelihoods.base import Given
from tfp_banana.likelihoods.counts import Counts
from tfp_banana.likelihoods.linked import gamma_cdf, tame_exp, widened


class Poisson(Counts):
    """Counts whose variance equals their mean. The network's output is the logarithm of the rate.

    Most real counts vary more than that, and need `NegativeBinomial` for their intervals to be wide enough.

    Args:
        exposure: The name of a column of `x` that the mean count is proportional to, such as years at risk.
            `predict` gives the count for each row's exposure, and knowledge speaks of the rate.
    """

    def distribution(self, output: tf.Tensor, given: Given) -> tfd.Distribution:
        return tfd.Poisson(log_rate=self._log_typical(output, given))

    def log_prob(self, y: tf.Tensor, output: tf.Tensor, given: Given) -> tf.Tensor:
        log_mean, y = self._log_typical(*widened(output, given)), tf.cast(y, tf.float64)
        return y * log_mean - (y + 1) * tame_exp(log_mean - tf.math.log1p(y)) - tf.math.lgamma(y + 1)

    def cdf(self, y: tf.Tensor, output: tf.Tensor, given: Given) -> tf.Tensor:
        y = tf.floor(tf.cast(y, tf.float64))
        return tf.where(
            y < 0, tf.zeros_like(y), 1 - gamma_cdf(tf.maximum(y, 0) + 1, self.mean(*widened(output, given)))
        )
