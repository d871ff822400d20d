"""Positive amounts."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_banana.data import scaling
from tfp_banana.likelihoods import linked
from tfp_banana.likelihoods.base import BadLabel, Columns, Given, Moments, Units
from tfp_banana.support.unknown import Shape, Unknown


class Gamma(linked.Linked):
    """Positive amounts, such as costs, whose noise grows with them. The network's output is the mean's logarithm.

    The "shape" is inferred: a label's standard deviation is its mean divided by the square root of that.
    """

    def unknowns(self, shape: Shape) -> Sequence[Unknown]:
        return [linked.noise("shape", shape)]

    def distribution(self, output: tf.Tensor, given: Given) -> tfd.Distribution:
        return tfd.Gamma(given["shape"], log_rate=tf.math.log(given["shape"]) - self._log_typical(output, given))

    def check_labels(self, y: np.ndarray, shape: Shape) -> np.ndarray:
        y = super().check_labels(y, shape)
        remedy = "If an amount can be 0, use Hurdle(Gamma())."
        BadLabel.refuse(y, y <= 0, f"Gamma needs positive amounts. {remedy}")
        return y

    def log_prob(self, y: tf.Tensor, output: tf.Tensor, given: Given) -> tf.Tensor:
        (output, given), log_y = linked.widened(output, given), tf.math.log(tf.cast(y, tf.float64))
        shape, above = given["shape"], log_y - self._log_typical(output, given)
        return shape * (tf.math.log(shape) + above - linked.tame_exp(above)) - tf.math.lgamma(shape) - log_y

    def mean(self, output: tf.Tensor, given: Given) -> tf.Tensor:
        return tf.exp(self._log_typical(output, given))

    def cdf(self, y: tf.Tensor, output: tf.Tensor, given: Given) -> tf.Tensor:
        (output, given), y = linked.widened(output, given), tf.maximum(tf.cast(y, tf.float64), 0)
        return linked.gamma_cdf(given["shape"], given["shape"] * y / self.mean(output, given))

    def _in_units(self, given: Given, units: Units) -> Given:
        return {**super()._in_units(given, units), "shape": linked.log_noise(given["shape"], units) ** -2}

    def _log_moments(self, y: np.ndarray, weights: np.ndarray, columns: Columns) -> Moments:
        return np.log(scaling.moments(y, weights)[0]), scaling.moments(np.log(y), weights)[1]
