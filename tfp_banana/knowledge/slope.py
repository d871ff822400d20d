"""Knowledge of the size of an effect."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_banana.knowledge import differences
from tfp_banana.knowledge.base import average
from tfp_banana.knowledge.function import Function
from tfp_banana.knowledge.monotone import Monotone
from tfp_banana.knowledge.rows import Column, Rows, one_column
from tfp_banana.knowledge.selection import Selection
from tfp_banana.support import checks

_LEEWAY = 0.05


class Slope(differences.Differences):
    """One more unit of a column changes the prediction by an amount in this range, all else being equal.

    Both are in your own units: those of `y` or a probability, and those of the column, which for dates are seconds.
    Slopes are taken as in `Monotone`. The measure is the share of them outside the range, and the default tolerances
    are the same.

    Args:
        column: A numeric column, by name or index.
        low: The least slope, if any.
        high: The greatest slope, if any. If it equals `low`, 5% either way is allowed.
        **kwargs: `tolerance`, `name` and `output`; see `Knowledge`.
    """

    unit = "share of slopes outside"
    argument_names = ("column", "low", "high")
    needs_units, copies_per_row = True, 2

    def __init__(self, column: Column, low: float | None = None, high: float | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.column = one_column(column)
        self.low = checks.optional(checks.finite, "low", low)
        self.high = checks.optional(checks.finite, "high", high)
        if low == high == 0:
            raise ValueError(f"A slope of exactly 0 is no range. Use Ignore({column!r}).")
        if (low is None and high is None) or self._range[0] > self._range[1]:
            raise ValueError(
                f"Slope needs `low`, `high`, or both with `low` not above `high`. Received: {low=}, {high=}"
            )

    @property
    def _range(self) -> tuple[float, float]:
        low, high = -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high
        return (low - _LEEWAY * abs(low), high + _LEEWAY * abs(high)) if low == high else (low, high)

    @property
    def _parts(self) -> list[Column]:
        return [self.column]

    def default_name(self) -> str:
        return f"Slope({self.column}, {self._range[0]:g}, {self._range[1]:g})"

    def contradiction_with(self, rows: Rows, other: Any, other_rows: Rows) -> str | None:
        if not isinstance(other, Slope | Monotone) or rows.selection != other_rows.selection:
            return None
        if isinstance(other, Slope):
            ranges = {other.column: other._range}
        else:
            ranges = {column: (0, math.inf) if sign > 0 else (-math.inf, 0) for column, sign in other.signs.items()}
        for column, (low, high) in ranges.items():
            if rows.locate(column) == rows.locate(self.column) and (low > self._range[1] or high < self._range[0]):
                return f"no slope along {self.column!r} meets both"
        return None

    def prepare_rows(self, rows: Rows) -> dict[str, Any]:
        values, whole = (differences.numbers_of(rows, sample.raw(), self.column) for sample in (rows, rows.everyone()))
        moved, way = differences.neighbours(rows, self.column, values, whole)
        per_unit = np.divide(1, moved.astype(np.float64) - values, np.zeros(len(rows)), where=way != 0)
        # The penalty counts in the size of the bounds; or if those are 0, in a slope that would matter.
        head = rows.selection.only_head(str(self))
        with tf.init_scope():
            ends = np.asarray(head.output_map.to_user(tf.constant([[-0.5], [0.5]], tf.float64)))
        size = max(abs(self.low or 0), abs(self.high or 0)) or np.mean(ends[1] - ends[0]) / (np.nanstd(whole) or 1)
        features = differences.features_of(rows, [None, (self.column, moved)])
        shared = {"size": np.full(1, size, np.float64), "range": np.clip(self._range, -1e30, 1e30)}
        return {"features": features, "per_unit": per_unit[:, None], "shared": shared}

    def observe(self, f: Function, data: dict[str, Any]) -> dict[str, tf.Tensor]:
        means = f.selection.means(f._read(differences.as_rows(data["features"])))
        here, there = tf.unstack(tf.reshape(means, (-1, 2, means.shape[1])), axis=1)
        slope, counted = (there - here) * data["per_unit"], tf.abs(tf.sign(data["per_unit"]))
        low, high = tf.unstack(data["shared"]["range"])
        excess = (tf.nn.relu(low - slope) + tf.nn.relu(slope - high)) * counted
        wrong = tf.cast(excess > differences.FLAT / 4 * tf.abs(here * data["per_unit"]), slope.dtype)
        parts = {"excess": tf.math.log1p(excess / data["shared"]["size"]), "wrong": wrong, "slope": slope}
        return {
            "counted": counted,
            **{name: tf.reduce_mean(values, 1, keepdims=True) for name, values in parts.items()},
        }

    def penalty_from(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        return tf.reduce_mean(average(seen["excess"], seen["weight"]))

    def audit_detail(self, seen: dict[str, tf.Tensor], selection: Selection) -> str:
        slopes = np.asarray(seen["slope"])[np.asarray(seen["counted"]) > 0]
        return f"slopes from {slopes.min():.4g} to {slopes.max():.4g}" if len(slopes) else ""

    def conflict_with_labels(self, rows: Rows, labels: np.ndarray) -> str | None:
        features = differences.standardised((data := self.prepare_rows(rows))["features"])
        if not differences.is_testable(features, labels) or not (count := np.count_nonzero(data["per_unit"])):
            return None
        direction = np.sum((features[:, 1] - features[:, 0]) * data["per_unit"], 0, keepdims=True) / count
        (slope,), (error,) = differences.linear_effects(features[:, 0], labels, direction)
        # A straight line gives only roughly the mean slope of a curve.
        if abs(slope - np.clip(slope, *self._range)) > 3 * error + 0.1 * abs(slope):
            return f"their slope is {slope:.3g} ± {error:.2g} in a linear fit"
        return None
