"""Normal noise."""

import math

import numpy as np
import scipy.special
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_banana.likelihoods.base import Given, cdf_of, log_mean_exp
from tfp_banana.likelihoods.noise import Noise

_NODES = np.linspace(0.3, 1, 50)
_SCALED_TAIL = np.polyfit(_NODES, scipy.special.erfcx(4 * (1 / _NODES - 1) / math.sqrt(2)) / 2, 8).tolist()
"""P(Z > d)·exp(d²/2) as a polynomial in 1 / (1 + d/4), as exact as float32 is. LiteRT has no erf."""


class Gaussian(Noise):
    """Normal noise around the output: the likelihood of the squared error.

    Args:
        scale: The standard deviation of the noise in the units of `y` (of log `y` with `target="log"`).
            None infers one for each output. The name of a column of `x` gives one for each row, and new rows then
            need that column too.
    """

    def distribution(self, output: tf.Tensor, given: Given) -> tfd.Distribution:
        return tfd.Normal(output, given["scale"])


@cdf_of.register(tfd.Normal)
def _cdf(distribution: tfd.Normal, y: tf.Tensor) -> tf.Tensor:
    if distribution.dtype == tf.float64:
        return distribution.cdf(y)
    if tf.executing_eagerly():  # No export is being made, and few operations are faster.
        return tf.math.erfc((distribution.loc - y) / (math.sqrt(2) * distribution.scale)) / 2
    z = (y - distribution.loc) / distribution.scale
    tail = tf.exp(-z * z / 2) * tf.math.polyval(_SCALED_TAIL, 1 / (1 + tf.abs(z) / 4))
    return tf.where(z < 0, tail, 1 - tail)


@log_mean_exp.register(tfd.Normal)
def _log_mean_exp(distribution: tfd.Normal, power: tf.Tensor) -> tf.Tensor:
    return (power * distribution.stddev()) ** 2 / 2
