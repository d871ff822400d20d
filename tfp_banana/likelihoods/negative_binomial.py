"""Counts that vary more than chance alone would make them."""

from collections.abc import Sequence

import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_banana.likelihoods import linked
from tfp_banana.likelihoods.base import Given, Units
from tfp_banana.likelihoods.counts import Counts
from tfp_banana.support.unknown import Shape, Unknown

_LARGE = 1000.0


def _normal_limit(a: tf.Tensor, b: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """Camp and Paulson's, in which a cube root is normal."""
    root = (b * x / (a * tf.maximum(1 - x, 1e-30))) ** (1 / 3)
    z = 3 * (root * (1 - 1 / (9 * b)) - 1 + 1 / (9 * a)) * tf.math.rsqrt(root**2 / b + 1 / a)
    return tf.math.erfc(-z / 2**0.5) / 2


def _gamma_limit(a: tf.Tensor, b: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    return tf.math.igamma(a, -(b + (a - 1) / 2) * tf.math.log1p(-x))


def beta_cdf(a: tf.Tensor, b: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """TensorFlow's is slow for a large `b`, and wrong for a huge `a`. A limit serves where it is within 1e-5."""
    is_normal = tf.minimum(a, b) > _LARGE
    is_gamma = (b > _LARGE) & (tf.square(a + 1) * tf.sqrt(a + 1) < 2e-4 * tf.square(b)) & ~is_normal
    way = tf.cast(is_normal, tf.int32) + 2 * tf.cast(is_gamma, tf.int32)
    places, *parts = (
        tf.dynamic_partition(tf.reshape(v, [-1]), tf.reshape(way, [-1]), 3) for v in (tf.range(tf.size(x)), a, b, x)
    )
    values = [cdf(*part) for cdf, *part in zip((tf.math.betainc, _normal_limit, _gamma_limit), *parts, strict=True)]
    return tf.reshape(tf.dynamic_stitch(places, values), tf.shape(x))


class NegativeBinomial(Counts):
    """Counts with the variance mean + dispersion × mean². The network's output is the logarithm of the rate.

    The "dispersion" is inferred. Near 0 it gives `Poisson`, so this is the safe choice for counts.

    Args:
        exposure: As for `Poisson`.
    """

    def unknowns(self, shape: Shape) -> Sequence[Unknown]:
        return [linked.noise("dispersion", shape)]

    def distribution(self, output: tf.Tensor, given: Given) -> tfd.Distribution:
        dispersion = given["dispersion"]
        logits = self._log_typical(output, given) + tf.math.log(dispersion)
        return tfd.NegativeBinomial(1 / dispersion, logits, require_integer_total_count=False)

    def cdf(self, y: tf.Tensor, output: tf.Tensor, given: Given) -> tf.Tensor:
        """TFP's own is many times slower."""
        (output, given), y = linked.widened(output, given), tf.floor(tf.cast(y, tf.float64))
        share = 1 / (1 + given["dispersion"] * self.mean(output, given))
        zeros = tf.zeros_like(share + y)
        probability = beta_cdf(zeros + 1 / given["dispersion"], zeros + tf.maximum(y, 0) + 1, zeros + share)
        return tf.where(y < 0, zeros, probability)

    def _in_units(self, given: Given, units: Units) -> Given:
        return {**super()._in_units(given, units), "dispersion": linked.log_noise(given["dispersion"], units) ** 2}
