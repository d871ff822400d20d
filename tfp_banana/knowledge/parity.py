"""Knowledge that groups are scored alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana.data import tables
from tfp_banana.exceptions import KnowledgeWarning
from tfp_banana.knowledge.base import Staged, share, variance
from tfp_banana.knowledge.function import Function
from tfp_banana.knowledge.rows import ByRow, Rows
from tfp_banana.knowledge.selection import Selection
from tfp_banana.support import checks

_MAX_GROUPS, _FEW_ROWS = 50, 20


class Parity(Staged):
    """The mean score is the same in every group: demographic parity.

    The measure is the largest gap between two groups' mean probabilities (or means, for regression). The
    penalty is the gap in units of the output's spread, so shrinking the output does not lower it. The
    default tolerance is a fifth of the base prior's gap in a prior, and a tenth with `Enforce`. In the `audit` of a
    model it is a tenth of the spread of its predictions.

    Args:
        groups: Each row's group: a column (which need not be an input), a function of the batch, or an
            aligned array. A list of columns compares the groups of each on its own. Rows with a missing group are
            left out.
        between: The groups to compare; by default all that occur.
        **kwargs: `tolerance`, `name` and `output`; see `Knowledge`.
    """

    moves_mean = False
    unit = "gap in mean score"
    _arguments = ("groups", "between")
    _reference_rows = 4096

    def __init__(self, groups: ByRow, between: Sequence[Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.groups = groups
        self.between = None if between is None else tables.to_array(list(between)).tolist()
        if isinstance(between, str) or (self.between is not None and len(set(self.between)) < 2):
            raise ValueError(f"`between` must list two or more different groups. Received: {between!r}")
        if between is not None and len(self._names) > 1:
            raise ValueError("`between` lists the groups of one column. Give a Parity for each column.")

    @property
    def _names(self) -> list[str]:
        """The columns that `groups` names. As the groups of rows, a list of text would repeat itself."""
        listed: list[Any] = list(self.groups) if isinstance(self.groups, list | tuple) else [self.groups]
        return listed if all(isinstance(own, str) for own in listed) and len(set(listed)) == len(listed) else []

    @property
    def _specs(self) -> list[ByRow]:
        return [*self._names] or [self.groups]

    def _describe(self) -> str:
        return f"Parity({', '.join(self._names) or 'groups'})"

    def _is_data(self) -> bool:
        return bool(self._names)

    def _default_tolerance(self, baseline: float, enforcing: bool, selection: Selection) -> float:
        return baseline / (10 if enforcing else 5)

    def _reference(self, rows: Rows, spread: float) -> float | None:
        return spread

    def _codes(self, rows: Rows) -> np.ndarray:
        """`(rows, columns)`: the number of each row's group, or -1."""
        pairs = zip(self._specs, self._levels, strict=True)
        return np.stack([pd.Index(levels).get_indexer(rows.vector(spec, "groups")) for spec, levels in pairs], 1)

    def _strata(self, rows: Rows) -> np.ndarray:
        self._levels, self._missing = zip(*(self._groups_of(rows, own) for own in self._specs), strict=True)
        codes = self._codes(rows)
        return np.where((codes < 0).all(1), -1, np.unique(codes, axis=0, return_inverse=True)[1].ravel())

    def _groups_of(self, rows: Rows, spec: ByRow) -> tuple[list[Any], int]:
        """Those that are compared, and how many rows have none."""
        values = rows.vector(spec, "groups")
        known = values != "" if tables.is_text(values) else ~pd.isna(values)
        present = np.unique(values[known]).tolist()
        levels = self.between or present
        if absent := [level for level in levels if level not in present]:
            raise ValueError(
                f"{self} has no rows in the group {absent[0]!r}. " + checks.suggest(str(absent[0]), map(str, present))
            )
        if not 2 <= len(levels) <= _MAX_GROUPS:
            raise ValueError(
                f"{self} compares 2 to {_MAX_GROUPS} groups, and the rows have {len(present)}: {present[:5]}. Add "
                "rows of any group that has no rows; bin a continuous column."
            )
        codes = pd.Index(levels).get_indexer(values)
        counts = dict(zip(levels, np.bincount(codes[codes >= 0]).tolist(), strict=True))
        if self.between is None:
            counts = {**dict.fromkeys(rows.declared_levels(spec), 0), **counts}
        if few := {level: count for level, count in counts.items() if count < _FEW_ROWS}:
            checks.warn(
                f"{self} has groups with few or no rows, whose means say little: {few}. Add rows, or name the "
                "groups to compare with between=[...].",
                KnowledgeWarning,
            )
        return levels, int(np.sum(~known))

    def _may_have_floor(self, rows: Rows) -> bool:
        return True

    def _prepare(self, rows: Rows) -> dict[str, Any]:
        pairs = zip(self._codes(rows).T, self._levels, strict=True)
        member = np.hstack([codes[:, None] == np.arange(len(levels)) for codes, levels in pairs])
        return {"features": rows.features(), "member": member.astype(float)}

    def _observe(self, f: Function, data: dict[str, Any]) -> dict[str, tf.Tensor]:
        score, mean = f._scores_and_means(data["features"])
        return {"score": score, "mean": mean, "member": data["member"]}

    def _penalty(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        # Probabilities alone could be evened out by saturating them; logits alone do not even them out.
        def gap(values: tf.Tensor) -> tf.Tensor:
            between = tf.add_n([tf.math.reduce_variance(own, 0) for own in self._by_group(values, seen)])
            return share(tf.reduce_sum(between), tf.reduce_sum(variance(values, seen["weight"])))

        return gap(seen["mean"]) + gap(seen["score"]) / 4

    def _by_group(self, values: tf.Tensor, seen: dict[str, tf.Tensor]) -> list[tf.Tensor]:
        """For each column, the means of its groups."""
        member = seen["member"] * seen["weight"][:, None]
        means = tf.matmul(tf.math.divide_no_nan(member, tf.reduce_sum(member, 0)), values, transpose_a=True)
        return list(tf.split(means, list(map(len, self._levels))))

    def _measure(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        gaps = [tf.reduce_max(own, 0) - tf.reduce_min(own, 0) for own in self._by_group(seen["mean"], seen)]
        return tf.reduce_max(tf.stack(gaps))

    def _support(self, seen: dict[str, tf.Tensor]) -> np.ndarray:
        return np.asarray(seen["member"] * seen["weight"][:, None])

    def _detail(self, seen: dict[str, tf.Tensor], selection: Selection) -> str:
        parts = {"mean score": seen["mean"]}
        if all(head.classifies for head in selection.heads.values()):
            parts["share above 0.5"] = tf.cast(seen["mean"] > 0.5, seen["mean"].dtype)
        gaps = np.array([np.ptp(own, axis=0) for own in self._by_group(seen["mean"], seen)])
        column, output = np.unravel_index(gaps.argmax(), gaps.shape)
        words = [f"the worst column is {self._names[column]}"] if len(self._levels) > 1 else []
        for title, values in parts.items():
            pairs = zip(self._levels[column], self._by_group(values, seen)[column].numpy()[:, output], strict=True)
            words.append(f"{title}: {', '.join(f'{level} {value:.3g}' for level, value in pairs)}")
        missing = max(self._missing)
        return "; ".join(words + [f"{missing:,} rows with a missing group are left out"] * bool(missing))
