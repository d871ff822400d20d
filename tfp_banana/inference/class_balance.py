"""The logits of labelled rows that may have been sampled by class.

Such sampling adds a constant to the logit of each class, and changes nothing else. The constants are set to those that
fit the labels best, so the labels say how rows differ, and leave the share of each class to a summary.
"""

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

_ROUNDS = 8  # Each leaves as much of the error as the share of the labels' variance that the network explains.
_ADDED = 1e-3  # To the share of each class, which a batch may lack.


def column_for(condition: str) -> str:
    """The name, among the columns of a batch, of the flags that say where a condition holds."""
    return f"when {condition}"


class Balance(NamedTuple):
    """A head whose shares of the classes a summary sets: in the rows where a `condition` holds, or else in all."""

    head: int
    condition: str | None

    def apply(self, logits: tf.Tensor, y: tf.Tensor, weights: tf.Tensor, columns: Mapping[str, tf.Tensor]) -> tf.Tensor:
        if self.condition is None:
            return _rebalanced(logits, y, weights)
        inside = columns[column_for(self.condition)]
        return tf.where(inside[:, None] > 0, _rebalanced(logits, y, weights * inside), logits)


def _rebalanced(logits: tf.Tensor, y: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """`(rows, classes)`, or `(rows, 1)` for a sigmoid, shifted so that their mean probability is the labels' mean."""
    width = logits.shape[1]
    y = tf.one_hot(y, width, dtype=logits.dtype) if y.dtype.is_integer else y
    y = tf.reshape(y, tf.shape(logits))
    if width == 1:
        logits, y = tf.concat([tf.zeros_like(logits), logits], 1), tf.concat([1 - y, y], 1)
    weights = tf.math.divide_no_nan(weights, tf.reduce_sum(weights))[:, None]
    wanted = tf.math.log(tf.reduce_sum(weights * y, 0) + _ADDED)
    for _ in range(_ROUNDS):
        logits += wanted - tf.math.log(tf.reduce_sum(weights * tf.nn.softmax(logits), 0) + _ADDED)
    return logits[:, 1:] - logits[:, :1] if width == 1 else logits
