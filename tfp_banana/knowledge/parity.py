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
    default tolerance is a fifth of the base prior's gap in a prior, and a tenth with `Enforce`.

    Args:
        groups: Each row's group: a column (which need not be an input), a function of the batch, or an
            aligned array. Rows with a missing group are left out.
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

    def _describe(self) -> str:
        return f"Parity({self.groups if isinstance(self.groups, str) else 'groups'})"

    def _is_data(self) -> bool:
        return isinstance(self.groups, str)

    def _default_tolerance(self, baseline: float, enforcing: bool, selection: Selection) -> float:
        return baseline / (10 if enforcing else 5)

    def _strata(self, rows: Rows) -> np.ndarray:
        values = rows.vector(self.groups, "groups")
        known = values != "" if tables.is_text(values) else ~pd.isna(values)
        present = np.unique(values[known]).tolist()
        self._levels = self.between or present
        if absent := [level for level in self._levels if level not in present]:
            raise ValueError(
                f"{self} has no rows in the group {absent[0]!r}. " + checks.suggest(str(absent[0]), map(str, present))
            )
        if not 2 <= len(self._levels) <= _MAX_GROUPS:
            raise ValueError(
                f"{self} compares 2 to {_MAX_GROUPS} groups, and the rows have {len(present)}: {present[:5]}. Add "
                "rows of any group that has no rows; bin a continuous column."
            )
        strata = pd.Index(self._levels).get_indexer(values)
        counts = dict(zip(self._levels, np.bincount(strata[strata >= 0]).tolist(), strict=True))
        if self.between is None:
            counts = {**dict.fromkeys(rows.declared_levels(self.groups), 0), **counts}
        if few := {level: count for level, count in counts.items() if count < _FEW_ROWS}:
            checks.warn(
                f"{self} has groups with few or no rows, whose means say little: {few}. Add rows, or name the "
                "groups to compare with between=[...].",
                KnowledgeWarning,
            )
        return strata

    def _may_have_floor(self, rows: Rows) -> bool:
        return True

    def _prepare(self, rows: Rows) -> dict[str, Any]:
        codes = pd.Index(self._levels).get_indexer(rows.vector(self.groups, "groups"))
        return {"features": rows.features(), "member": np.eye(len(self._levels))[codes]}

    def _observe(self, f: Function, data: dict[str, Any]) -> dict[str, tf.Tensor]:
        score, mean = f._scores_and_means(data["features"])
        return {"score": score, "mean": mean, "member": data["member"]}

    def _penalty(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        # Probabilities alone could be evened out by saturating them; logits alone do not even them out.
        def gap(values: tf.Tensor) -> tf.Tensor:
            between = tf.math.reduce_variance(_by_group(values, seen), 0)
            return share(tf.reduce_sum(between), tf.reduce_sum(variance(values, seen["weight"])))

        return gap(seen["mean"]) + gap(seen["score"]) / 4

    def _measure(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        means = _by_group(seen["mean"], seen)
        return tf.reduce_max(tf.reduce_max(means, 0) - tf.reduce_min(means, 0))

    def _detail(self, seen: dict[str, tf.Tensor], selection: Selection) -> str:
        means = _by_group(seen["mean"], seen).numpy()
        worst = int(np.ptp(means, axis=0).argmax())
        parts = {"mean score": means}
        if all(head.classifies for head in selection.heads.values()):
            parts["share above 0.5"] = _by_group(tf.cast(seen["mean"] > 0.5, means.dtype), seen).numpy()
        return "; ".join(
            f"{title}: "
            + ", ".join(f"{level} {value:.3g}" for level, value in zip(self._levels, found[:, worst], strict=True))
            for title, found in parts.items()
        )


def _by_group(values: tf.Tensor, seen: dict[str, tf.Tensor]) -> tf.Tensor:
    member = seen["member"] * seen["weight"][:, None]
    return tf.matmul(tf.math.divide_no_nan(member, tf.reduce_sum(member, 0)), values, transpose_a=True)
