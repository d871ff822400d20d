"""Knowledge of the direction of an effect."""

from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana.data import tables
from tfp_banana.data.tables import Table
from tfp_banana.knowledge.base import Staged, average, share
from tfp_banana.knowledge.function import Function
from tfp_banana.knowledge.rows import Column, Rows, as_columns
from tfp_banana.knowledge.selection import Selection

_STEP_SHARE = 0.03
_FLAT = 1e-6  # Of the size of the output.
_MAX_TESTED_FEATURES = 500


class Monotone(Staged):
    """The output moves one way with these columns, all else being equal.

    A slope is the change of the output when a row's value moves to a slightly higher one that occurs in the
    data, so it works through any `preprocess`, and for counts, flags, dates and ordered categories. The measure
    is the share of slopes that point the wrong way: in the worst column for `Enforce` and `audit`, and on average over
    the columns in pretraining. The penalty is their share of the total slope, which flattening the function
    does not lower. The default tolerance is 0.1 in a prior and 0.02 with `Enforce`.

    Args:
        increasing: Columns, by name or index, that never lower the output.
        decreasing: Columns that never raise it.
        **kwargs: `tolerance`, `name` and `output`; see `Knowledge`.
    """

    unit = "share of slopes the wrong way"
    _arguments = ("increasing", "decreasing")
    _guarded = _scale_free = _counts_rows = True

    def __init__(self, increasing: Any = (), decreasing: Any = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.increasing, self.decreasing = (as_columns("increasing", increasing), as_columns("decreasing", decreasing))
        if both := [column for column in self.increasing if column in self.decreasing]:
            raise ValueError(f"Monotone is contradictory: {both} cannot be both increasing and decreasing.")
        if not self._signs:
            raise ValueError("Monotone needs at least one column in `increasing` or `decreasing`.")

    @property
    def _signs(self) -> dict[Column, int]:
        return {**dict.fromkeys(self.increasing, 1), **dict.fromkeys(self.decreasing, -1)}

    @property
    def _copies(self) -> int:  # type: ignore[override]
        return 1 + len(self._signs)

    def _describe(self) -> str:
        return f"Monotone({', '.join(('+' if sign > 0 else '-') + str(c) for c, sign in self._signs.items())})"

    def _is_data(self) -> bool:
        return True

    def _default_tolerance(self, baseline: float, enforcing: bool, selection: Selection) -> float:
        return 0.02 if enforcing else 0.1

    def _reference(self, rows: Rows, spread: float) -> float | None:
        return 1.0

    def _select(self, selection: Selection) -> Selection:
        return selection.directed(str(self))

    def _contradiction(self, rows: Rows, other: Any, other_rows: Rows) -> str | None:
        if not isinstance(other, Monotone) or rows.selection != other_rows.selection:
            return None
        theirs = {rows.locate(column): sign for column, sign in other._signs.items()}
        opposed = [column for column, sign in self._signs.items() if theirs.get(rows.locate(column)) == -sign]
        return f"they point {opposed} in opposite directions" if opposed else None

    def _step(
        self, rows: Rows, raw: dict[str, np.ndarray], everyone: dict[str, np.ndarray], column: Column
    ) -> tuple[str, np.ndarray, np.ndarray]:
        """An input's name, its values with one column moved, and +1 or -1 for the way that the output must go."""
        name, place = rows.locate(column)
        moved, order = raw[name].copy(), rows.order(name)
        if (tables.is_text(moved) and not order) or (place is None and moved.size != len(moved)):
            raise ValueError(
                f"{self} needs {column!r} to hold one number per row, or an ordered pandas categorical, so that it has "
                "an order."
            )
        values, whole = (own.reshape(len(own), -1)[:, place or 0] for own in (moved, everyone[name]))
        if order:
            levels = np.array(order, moved.dtype)
            ranks = (pd.Index(levels).get_indexer(own) for own in (values, whole))
            there, way = self._neighbours(column, *(np.where(own < 0, np.nan, own) for own in ranks))
            values[way != 0] = levels[np.minimum(there[way != 0], len(levels) - 1).astype(int)]
        else:
            values[:], way = self._neighbours(column, values, whole)
        return name, moved, way * self._signs[column]

    def _neighbours(self, column: Column, values: np.ndarray, whole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each value a slightly higher one of `whole`, or at the top a lower one; and +1 or -1 for which."""
        ordered = np.sort(whole[whole == whole])
        if not len(ordered):
            raise ValueError(f"{self} finds no values in the column {column!r}: all are missing.")
        reach, last = int(_STEP_SHARE * len(ordered)), len(ordered) - 1
        above = ordered[np.minimum(np.searchsorted(ordered, values, "right") + reach, last)]
        below = ordered[np.maximum(np.searchsorted(ordered, values, "left") - 1 - reach, 0)]
        if ordered[0] == ordered[-1]:
            above = values + np.maximum(np.abs(values) / 100, 1).astype(values.dtype)
        way = np.where(above > values, 1.0, -1.0) * (values == values)  # A missing value has no slope.
        return np.where(way > 0, above, np.where(way < 0, below, values)), way

    def _prepare(self, rows: Rows) -> dict[str, Any]:
        raw, everyone = rows.raw(), rows.everyone().raw()
        # All copies of the rows go through `preprocess` at once, since each call costs time for every column.
        copies, ways = {name: np.repeat(values[:, None], self._copies, 1) for name, values in raw.items()}, []
        for i, column in enumerate(self._signs, 1):
            name, moved, way = self._step(rows, raw, everyone, column)
            copies[name][:, i] = moved
            ways.append(way)
        flat = {name: values.reshape(-1, *values.shape[2:]) for name, values in copies.items()}
        features = rows.encoder.features(Table(rows.whole.kind, flat), "x_unlabeled")
        features = tf.nest.map_structure(lambda part: part.reshape(len(rows), -1, *part.shape[1:]), features)
        return {"features": features, "way": np.stack(ways, 1)}

    def _observe(self, f: Function, data: dict[str, Any]) -> dict[str, tf.Tensor]:
        flat = tf.nest.map_structure(lambda part: tf.reshape(part, (-1, *part.shape[2:])), data["features"])
        score = f._scores(flat)
        score = tf.reshape(score, (-1, 1 + len(self._signs), score.shape[1]))
        slope = (score[:, 1:] - score[:, :1]) * data["way"][:, :, None]
        size = tf.maximum(tf.abs(score[:, :1]), tf.minimum(tf.reduce_mean(tf.abs(score)), 1))
        wrong = tf.cast(slope < -_FLAT * size, slope.dtype)
        parts = {"against": tf.nn.relu(-slope), "total": tf.abs(slope), "wrong": wrong}
        return {"counted": tf.abs(data["way"]), **{name: tf.reduce_mean(part, 2) for name, part in parts.items()}}

    def _penalty(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        against, total = (average(seen[name], seen["weight"]) for name in ("against", "total"))
        # Some of the other columns' slope counts too, or a column with no effect would have to be given one.
        wrong = share(against, total + tf.reduce_mean(total) / 2)
        # Where every slope is wrong the share is flat, and the only way out is to shrink them through zero.
        return tf.reduce_mean(wrong + wrong**2 * tf.math.log1p(10 * against) / 4)

    def _each(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        return share(average(seen["wrong"], seen["weight"]), average(seen["counted"], seen["weight"]))

    def _measure(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        return (tf.reduce_max if self._by_worst else tf.reduce_mean)(self._each(seen))

    def _support(self, seen: dict[str, tf.Tensor]) -> np.ndarray:
        return np.asarray(seen["weight"][:, None] * seen["counted"])

    def _detail(self, seen: dict[str, tf.Tensor], selection: Selection) -> str:
        return ", ".join(f"{c} {value:.3g}" for c, value in zip(self._signs, self._each(seen).numpy(), strict=True))

    def _conflict(self, rows: Rows, labels: np.ndarray) -> str | None:
        """Tests the slopes of a ridge regression on all the features, one at a time and together."""
        data = self._prepare(rows)
        parts = [part.reshape(*part.shape[:2], -1) for part in tf.nest.flatten(data["features"])]
        features = np.concatenate(parts, 2).astype(np.float64)
        if features.shape[2] > _MAX_TESTED_FEATURES or len(rows) < 10 or not labels[:, 0].std():
            return None
        features = (features - features[:, 0].mean(0)) / np.maximum(features[:, 0].std(0), 1e-12)
        x, y = features[:, 0], labels[:, 0] - labels[:, 0].mean()
        directions = np.mean((features[:, 1:] - features[:, :1]) * data["way"][:, :, None], 0)
        directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-12)
        solver = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T)
        noise = np.linalg.norm(y - x @ (solver @ y)) / np.sqrt(max(len(y) - 1 - np.sum(x * solver.T), 1))
        contrasts = np.vstack([directions, directions.sum(0)]) @ solver
        *each, together = contrasts @ y / np.maximum(noise * np.linalg.norm(contrasts, axis=1), 1e-12)
        if together > -2 and min(each) > -3:
            return None
        against = [column for column, z in zip(self._signs, each, strict=True) if z < min(0, min(each) / 2)]
        return f"they move the other way with {against} (z = {min(together, *each):.1f} in a linear fit)"
