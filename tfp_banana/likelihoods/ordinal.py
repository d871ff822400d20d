"""Grades, which have an order and no distances."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_banana.data import tables
from tfp_banana.likelihoods.base import BadLabel, Given, Likelihood
from tfp_banana.support import checks
from tfp_banana.support.unknown import Shape, Unknown

_MOST_LEVELS = 100
_SPAN, _CENTRE = 5.0, 2.0  # In log-odds: the usual range of the cut points, and the spread of their mean.


class Ordinal(Likelihood):
    """One of several ordered levels, from one output and the inferred "cut_points" between the levels.

    The log-odds of a level above a cut point are the output less that point. `predict` gives the probability of each
    level. Means, quantiles and knowledge speak of the levels' numbers, which for text are their places from 0.

    Args:
        levels: From the lowest to the highest, as text or rising numbers; or how many there are, for the labels 0, 1
            and so on. There can be 100 at most.
    """

    outputs, start_spread = 1, 1.0

    def __init__(self, levels: int | Sequence[str] | Sequence[float]) -> None:
        if isinstance(levels, str | set):
            raise TypeError(f"`levels` must list the levels in their order. Received: {levels!r:.60}")
        given = levels if np.iterable(levels) else range(checks.count("levels", levels, 2))
        listed = tables.to_array(checks.distinct("levels", given, _MOST_LEVELS))
        if not tables.is_text(listed) and not (np.diff(listed.astype(float)) > 0).all():
            raise ValueError(f"Numeric `levels` must rise. If they are codes, make them text. Received: {levels!r:.80}")
        self.levels: list[str] | list[float] = listed.tolist()

    @property
    def _values(self) -> np.ndarray:
        """The number that stands for each level."""
        return np.array(range(len(self.levels)) if isinstance(self.levels[0], str) else self.levels, np.float64)

    @property
    def _some_label(self) -> float:
        return float(self._values[0])

    def unknowns(self, shape: Shape) -> Sequence[Unknown]:
        def constrain(z: tf.Tensor) -> tf.Tensor:
            steps = tf.cumsum(_SPAN / len(self.levels) * tf.exp(z[..., 1:]), -1)
            points = tf.concat([tf.zeros_like(z[..., :1]), steps], -1) if len(self.levels) > 2 else tf.zeros_like(z)
            return points - tf.reduce_mean(points, -1, keepdims=True) + _CENTRE * z[..., :1]

        return [Unknown("cut_points", (len(self.levels) - 1,), constrain)]

    def distribution(self, output: tf.Tensor, given: Given) -> tfd.Distribution:
        return tfd.FiniteDiscrete(tf.constant(self._values, output.dtype), self._log_chances(output, given)[:, None])

    def check_labels(self, y: np.ndarray, shape: Shape) -> np.ndarray:
        y = super().check_labels(y, shape)
        self._refuse(y, ~np.isin(np.float32(y), np.float32(self._values)))
        return self._values[self._places(y)]

    def log_prob(self, y: tf.Tensor, output: tf.Tensor, given: Given) -> tf.Tensor:
        chosen = tf.equal(tf.cast(y, output.dtype), tf.constant(self._values, output.dtype))
        return tf.reduce_sum(tf.cast(chosen, output.dtype) * self._log_chances(output, given), 1, keepdims=True)

    def mean(self, output: tf.Tensor, given: Given) -> tf.Tensor:
        steps = tf.constant(np.diff(self._values), output.dtype)
        return self._values[0] + tf.reduce_sum(steps * tf.sigmoid(output - given["cut_points"]), 1, keepdims=True)

    def _bracket(self, y: tf.Tensor, output: tf.Tensor, given: Given) -> tuple[tf.Tensor, tf.Tensor]:
        chances, levels = tf.exp(self._log_chances(output, given)), tf.constant(self._values, output.dtype)
        lower, upper = (tf.where(flags, chances, tf.zeros_like(chances)) for flags in (levels < y, levels <= y))
        return tf.reduce_sum(lower, 1, keepdims=True), tf.reduce_sum(upper, 1, keepdims=True)

    def _log_chances(self, output: tf.Tensor, given: Given) -> tf.Tensor:
        """`(rows, levels)`. As a product, the difference of two sigmoids stays exact far out in the tails."""
        above, zeros = output - (points := given["cut_points"]), tf.zeros_like(output)
        between = tf.concat([zeros, tf.math.log_sigmoid(above)], 1) + tf.concat([tf.math.log_sigmoid(-above), zeros], 1)
        if len(self.levels) == 2:
            return between
        widths = tf.math.log(1 + 1e-7 - tf.exp(points[..., :-1] - points[..., 1:]))
        return between + tf.concat([zeros, zeros + widths, zeros], 1)

    def _places(self, y: np.ndarray) -> np.ndarray:
        return np.abs(np.ma.getdata(y)[..., None] - self._values).argmin(-1)

    def _numbers(self, y: np.ndarray) -> np.ndarray:
        places = pd.Index(self.levels).get_indexer(y.ravel()).reshape(y.shape)
        self._refuse(y, (places < 0) & (y != ""))
        return np.where(places < 0, np.nan, places)

    def _refuse(self, y: np.ndarray, bad: np.ndarray) -> None:
        BadLabel.refuse(y, bad, f"the levels are {self.levels}. Correct the label, or add it to `levels`.")

    def _link(self, typical: tf.Tensor) -> tf.Tensor:
        """The log-odds of the mean's place between the ends, which is nearly the output."""
        share = (typical - self._values[0]) / np.ptp(self._values)
        inside = tf.clip_by_value(share, 1e-6, 1 - 1e-6)
        return tf.math.log(inside / (1 - inside)) + share - inside
