"""Quantiles of a mixture, by bisection. TFP has none for mixtures, nor for most distributions of counts."""

import math
from collections.abc import Callable

import tensorflow as tf

_MOST_STEPS = 60

_Bracket = tuple[tf.Tensor, tf.Tensor, tf.Tensor]  # The two ends, and whether any row needs another step.


def of_mixture(cdf: Callable[[tf.Tensor], tf.Tensor], typical: tf.Tensor, probability: float, whole: bool) -> tf.Tensor:
    """The least y at which the mean of `cdf(y)` over its first axis reaches `probability`.

    `typical` has a value within the support of each component. With `whole`, only whole numbers have any probability.
    """
    typical = tf.where(tf.abs(typical) < math.inf, typical, tf.zeros_like(typical))

    def below(y: tf.Tensor) -> tf.Tensor:
        found = cdf(tf.floor(y) if whole else y)
        found = tf.where(tf.math.is_nan(found), tf.cast(y > typical, found.dtype), found)  # Outside the support.
        return tf.reduce_mean(found, 0) < probability

    def widen(low: tf.Tensor, high: tf.Tensor) -> _Bracket:
        down, up, reach = ~below(low), below(high), 3 * (high - low)
        return tf.where(down, low - reach, low), tf.where(up, high + reach, high), tf.reduce_any(down | up)

    def halve(low: tf.Tensor, high: tf.Tensor) -> _Bracket:
        middle = (low + high) / 2
        up, wide = below(middle), high - low > 0.5 if whole else (low < middle) & (middle < high)
        return tf.where(up, middle, low), tf.where(up, high, middle), tf.reduce_any(wide)

    margin = 1 + 1e-6 * tf.reduce_max(tf.abs(typical), 0)
    ends = tf.reduce_min(typical, 0) - margin, tf.reduce_max(typical, 0) + margin
    for step in (widen, halve):
        start = (*ends, tf.constant(True))
        ends = tf.while_loop(lambda *s: s[2], lambda *s, f=step: f(*s[:2]), start, maximum_iterations=_MOST_STEPS)[:2]
    return tf.floor(ends[1]) if whole else ends[1]
