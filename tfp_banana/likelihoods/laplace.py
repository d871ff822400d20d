"""Noise with exponential tails."""

import math

import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_banana.likelihoods.base import Given, cdf_of, log_mean_exp
from tfp_banana.likelihoods.noise import Noise


class Laplace(Noise):
    """Laplace noise around the output: the likelihood of the absolute error.

    Args:
        scale: The mean absolute noise in the units of `y` (of log `y` with `target="log"`). None infers
            one for each output, and the name of a column of `x` gives one for each row.
    """

    _unit_variance = 2.0

    def distribution(self, output: tf.Tensor, given: Given) -> tfd.Distribution:
        return tfd.Laplace(output, given["scale"])


@cdf_of.register(tfd.Laplace)
def _cdf(distribution: tfd.Laplace, y: tf.Tensor) -> tf.Tensor:
    """TFP's own loses the far tail, and needs an operation that LiteRT lacks."""
    z = (y - distribution.loc) / distribution.scale
    tail = tf.exp(-tf.abs(z)) / 2
    return tf.where(z < 0, tail, 1 - tail)


@log_mean_exp.register(tfd.Laplace)
def _log_mean_exp(distribution: tfd.Laplace, power: tf.Tensor) -> tf.Tensor:
    square = power**2 * distribution.variance() / 2
    series = square + square**2 / 2  # The log1p of LiteRT is inexact near 0.
    finite = tf.where(square < 1e-3, series, -tf.math.log1p(-square))
    return tf.where(square < 1, finite, tf.constant(math.inf, square.dtype))
