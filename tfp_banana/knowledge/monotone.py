"""Knowledge of the direction of an effect."""

from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana.data import tables
from tfp_banana.knowledge import differences
from tfp_banana.knowledge.function import Function
from tfp_banana.knowledge.rows import Column, Rows, as_columns


class Monotone(differences.Signed):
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
    argument_names = ("increasing", "decreasing")

    def __init__(self, increasing: Any = (), decreasing: Any = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.increasing = as_columns("increasing", increasing)
        self.decreasing = as_columns("decreasing", decreasing)
        if both := [column for column in self.increasing if column in self.decreasing]:
            raise ValueError(f"Monotone is contradictory: {both} cannot be both increasing and decreasing.")
        if not self.signs:
            raise ValueError("Monotone needs at least one column in `increasing` or `decreasing`.")

    @property
    def signs(self) -> dict[Column, int]:
        return {**dict.fromkeys(self.increasing, 1), **dict.fromkeys(self.decreasing, -1)}

    @property
    def copies_per_row(self) -> int:  # type: ignore[override]
        return 1 + len(self.signs)

    @property
    def _parts(self) -> list[Column]:
        return list(self.signs)

    def default_name(self) -> str:
        return f"Monotone({', '.join(('+' if sign > 0 else '-') + str(c) for c, sign in self.signs.items())})"

    def contradiction_with(self, rows: Rows, other: Any, other_rows: Rows) -> str | None:
        if not isinstance(other, Monotone) or rows.selection != other_rows.selection:
            return None
        theirs = {rows.locate(column): sign for column, sign in other.signs.items()}
        opposed = [column for column, sign in self.signs.items() if theirs.get(rows.locate(column)) == -sign]
        return f"they point {opposed} in opposite directions" if opposed else None

    def _step(self, rows: Rows, column: Column, values: np.ndarray, whole: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The column's moved values, and +1 or -1 for the way that they moved."""
        if not (order := rows.order(rows.locate(column)[0])):
            if tables.is_text(values):
                raise ValueError(
                    f"{self} needs {column!r} to hold one number per row, or an ordered pandas categorical, so that it "
                    f"has an order. Or give the order, as Order({column!r}, [...])."
                )
            return differences.neighbours(rows, column, values, whole)
        levels = np.array(order, values.dtype)
        ranks = (pd.Index(levels).get_indexer(column) for column in (values, whole))
        there, way = differences.neighbours(rows, column, *(np.where(rank < 0, np.nan, rank) for rank in ranks))
        moved = values.copy()
        moved[way != 0] = levels[np.minimum(there[way != 0], len(levels) - 1).astype(int)]
        return moved, way

    def prepare_rows(self, rows: Rows) -> dict[str, Any]:
        both, ways = (rows.raw(), rows.everyone().raw()), []
        moves: list[differences.Move] = [None]
        for column, sign in self.signs.items():
            moved, way = self._step(rows, column, *(differences.values_of(rows, raw, column) for raw in both))
            moves.append((column, moved))
            ways.append(way * sign)
        return {"features": differences.features_of(rows, moves), "way": np.stack(ways, 1)}

    def observe(self, f: Function, data: dict[str, Any]) -> dict[str, tf.Tensor]:
        score = self._scores(f, data["features"])
        slope = (score[:, 1:] - score[:, :1]) * data["way"][:, :, None]
        return self._judged(slope, differences.FLAT * differences.size_of(score), tf.abs(data["way"]))

    def conflict_with_labels(self, rows: Rows, labels: np.ndarray) -> str | None:
        features = differences.standardised((data := self.prepare_rows(rows))["features"])
        directions = np.mean((features[:, 1:] - features[:, :1]) * data["way"][:, :, None], 0)
        directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-12)
        return self._against(features[:, 0], labels, directions)
