"""Knowledge of how the categories of a column rank."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana.data import tables
from tfp_banana.knowledge import differences
from tfp_banana.knowledge.function import Function
from tfp_banana.knowledge.rows import Column, Rows, one_column
from tfp_banana.support import checks

_MOST_LEVELS = 50


class Order(differences.Signed):
    """The output rises along these categories of a column, all else being equal.

    Every row is given each level in turn, so a rare level counts as much as a common one. The measure is the share of
    rows in which the output falls from one level to the next: at the worst step for `Enforce` and `audit`, and on
    average in pretraining. The penalty and the default tolerances are those of `Monotone`.

    Args:
        column: Its name or index.
        levels: 2 to 50 of its values, from the lowest output to the highest. Any others are left free.
        **kwargs: `tolerance`, `name` and `output`; see `Knowledge`.
    """

    unit = "share of steps the wrong way"
    argument_names = ("column", "levels")

    def __init__(self, column: Column, levels: Sequence[Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if isinstance(levels, str | set) or not np.iterable(levels):
            raise TypeError(f"`levels` must list the levels in their order. Received: {levels!r:.60}")
        self.column = one_column(column)
        self.levels = tables.to_array(checks.distinct("levels", levels, _MOST_LEVELS)).tolist()

    @property
    def _parts(self) -> list[str]:
        return [f"{low} to {high}" for low, high in itertools.pairwise(self.levels)]

    @property
    def copies_per_row(self) -> int:  # type: ignore[override]
        return len(self.levels)

    def default_name(self) -> str:
        return f"Order({self.column}: {' < '.join(map(str, self.levels))})"

    def contradiction_with(self, rows: Rows, other: Any, other_rows: Rows) -> str | None:
        same = isinstance(other, Order) and rows.locate(other.column) == rows.locate(self.column)
        if not same or rows.selection != other_rows.selection:
            return None
        ours, theirs = ([level for level in a.levels if level in b.levels] for a, b in ((self, other), (other, self)))
        return None if ours == theirs else f"they rank {ours} differently"

    def stratify(self, rows: Rows) -> None:
        values, name = differences.values_of(rows, rows.raw(), self.column), rows.locate(self.column)[0]
        known = [level for level in dict.fromkeys([*rows.categories(name), *pd.unique(values).tolist()]) if level != ""]
        for level in self.levels:
            typed = level if isinstance(level, str) or tables.is_text(values) else values.dtype.type(level).item()
            if level not in known and typed not in known:
                raise ValueError(
                    f"{self} names the level {level!r}, which no row has. Correct it, leave it out, or pass "
                    "x_unlabeled with rows that have it. " + checks.available(str(level), map(str, known))
                )

    def _moves(self, rows: Rows) -> list[differences.Move]:
        return [(self.column, np.full(len(rows), level, object)) for level in self.levels]

    def prepare_rows(self, rows: Rows) -> dict[str, Any]:
        return {"features": differences.features_of(rows, self._moves(rows))}

    def observe(self, f: Function, data: dict[str, Any]) -> dict[str, tf.Tensor]:
        score = self._scores(f, data["features"])
        step = score[:, 1:] - score[:, :-1]
        return self._judged(step, differences.FLAT * differences.size_of(score), tf.ones_like(step[:, :, 0]))

    def conflict_with_labels(self, rows: Rows, labels: np.ndarray) -> str | None:
        features = differences.standardised(differences.features_of(rows, [None, *self._moves(rows)]))
        steps = np.diff(features[:, 1:], axis=1).mean(0)
        # As a trend over all the levels, in which a step counts by the rows that lie on each side of it.
        values = differences.values_of(rows, rows.raw(), self.column)
        below = np.cumsum([np.sum(values == level) for level in self.levels])
        sides = below[:-1] * (below[-1] - below[:-1]) / max(below[-1], 1) ** 2
        return self._against(features[:, 0], labels, steps * sides[:, None])
