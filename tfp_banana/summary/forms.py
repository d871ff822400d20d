"""The forms that a summary takes: a partition of the predictions, and the mass that each cell should have."""

import dataclasses
from typing import Any

import numpy as np
import scipy.special
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_banana.prediction.heads import Head
from tfp_banana.support import checks

_FLOOR = 1e-4
"""Added to each concentration, and the least mass of a cell: an empty one has no density."""


def checked_mass(name: str, values: Any) -> np.ndarray:
    try:
        mass = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        mass = np.zeros(0)
    if mass.ndim != 1 or len(mass) < 2 or not np.isfinite(mass).all() or mass.min() < 0:
        raise ValueError(f"`{name}` must list two or more shares, none negative. Received: {values!r:.80}")
    if abs(mass.sum() - 1) > 1e-3:
        raise ValueError(f"`{name}` must sum to one, and sums to {mass.sum():.4g}. Divide it by its sum.")
    mass = np.maximum(mass, _FLOOR)
    return mass / mass.sum()


def log_density(mass: np.ndarray | tf.Tensor, predicted: tf.Tensor, alpha: float | tf.Tensor) -> tf.Tensor:
    return tfd.Dirichlet(alpha * tf.cast(predicted, tf.float64) + _FLOOR).log_prob(mass)


@dataclasses.dataclass(frozen=True, eq=False)
class Summary:
    """What is known of the predictions over a population. Make one with a `from_*` function.

    Attributes:
        mass: The share of each cell, s₀.
    """

    mass: np.ndarray

    def log_prob(self, predicted: Any, alpha: float) -> tf.Tensor:
        """log Dirichlet(s₀; α·predicted + 1e-4), where `predicted` is the model's share of each cell."""
        return log_density(self.mass, tf.convert_to_tensor(predicted), checks.positive("alpha", alpha))

    def _classes(self) -> int:
        return 2

    def _check(self, head: Head) -> None:
        classes = head.width if head.is_softmax else 2
        if not head.classifies or len(head.shape) > 1:
            raise ValueError("A summary needs a classifier with one class per row. Call `compile(loss=...)` with one.")
        if not head.is_softmax and head.width > 1:
            raise ValueError(f"A summary needs one class per row, and the network has {head.width} sigmoids.")
        if classes != self._classes():
            raise ValueError(
                f"The summary is for {self._classes()} classes, and the network has {classes}. For more than two, "
                "use from_class_fractions or from_confidence, with one entry per class."
            )

    def _cells(self, logits: tf.Tensor, softness: float | tf.Tensor) -> tf.Tensor:
        """How much each row belongs to each cell, from logits `(rows, classes)`."""
        raise NotImplementedError


def _above(log_odds: tf.Tensor, probability: Any, softness: float | tf.Tensor) -> tf.Tensor:
    # Soft in log-odds, so that an edge at 0.99 is as sharp for its bin as one at 0.5.
    return tf.sigmoid((log_odds - tf.constant(scipy.special.logit(probability), log_odds.dtype)) / softness)


@dataclasses.dataclass(frozen=True, eq=False)
class Fractions(Summary):
    """The mean probability of each class."""

    def _classes(self) -> int:
        return len(self.mass)

    def _cells(self, logits: tf.Tensor, softness: float | tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(logits)


@dataclasses.dataclass(frozen=True, eq=False)
class Histogram(Summary):
    """Binary scores in bins. The outer bins are open, so a saturated score counts whole."""

    edges: np.ndarray

    def _cells(self, logits: tf.Tensor, softness: float | tf.Tensor) -> tf.Tensor:
        above = _above(logits[:, 1:] - logits[:, :1], self.edges[1:-1], softness)
        ones = tf.ones_like(above[:, :1])
        return tf.concat([ones, above], 1) - tf.concat([above, 0 * ones], 1)


@dataclasses.dataclass(frozen=True, eq=False)
class Regions(Summary):
    """2K + 1 cells: each class above 0.95, each class from 0.85 to 0.95, and the rest."""

    def _classes(self) -> int:
        return len(self.mass) // 2

    def _cells(self, logits: tf.Tensor, softness: float | tf.Tensor) -> tf.Tensor:
        log_p = tf.minimum(tf.nn.log_softmax(logits), -1e-6)
        log_odds = log_p - tf.math.log(-tf.math.expm1(log_p))
        sure, likely = (_above(log_odds, level, softness) for level in (0.95, 0.85))
        return tf.concat([sure, likely - sure, tf.nn.relu(1 - tf.reduce_sum(likely, 1, keepdims=True))], 1)
