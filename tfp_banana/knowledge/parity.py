"""Knowledge that groups are scored alike."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana.data import tables
from tfp_banana.exceptions import KnowledgeWarning
from tfp_banana.knowledge.base import Staged, is_plain, share, variance
from tfp_banana.knowledge.function import Function
from tfp_banana.knowledge.rows import ByRow, Rows
from tfp_banana.knowledge.selection import Selection
from tfp_banana.support import checks

_MAX_GROUPS, _MAX_CONDITIONS, _FEW_ROWS = 50, 20, 20


class _Comparison(NamedTuple):
    """The groups of one of the columns, among the rows with one value of `given`."""

    column: int
    within: Any
    levels: list[Any]


def _known(values: np.ndarray) -> np.ndarray:
    return values != "" if tables.is_text(values) else ~pd.isna(values)


class Parity(Staged):
    """The mean score is the same in every group: demographic parity, or with `given` a conditional one.

    The measure is the largest gap between two groups' mean probabilities (or means, for regression). The
    penalty is the gap in units of the output's spread, so shrinking the output does not lower it. The
    default tolerance is a fifth of the base prior's gap in a prior, and a tenth with `Enforce`. In the `audit` of a
    model it is a tenth of the spread of its predictions.

    Args:
        groups: Each row's group: a column (which need not be an input), a function of the batch, or an
            aligned array. A list of columns compares the groups of each on its own. Rows with a missing group are
            left out.
        between: The groups to compare; by default all that occur.
        given: Parity holds among the rows that share a value of this, which is written like `groups`. Given the
            label it is equalised odds, and the rows then need labels. Rows in which it is missing are left out.
        **kwargs: `tolerance`, `name` and `output`; see `Knowledge`.
    """

    moves_mean = False
    unit = "gap in mean score"
    argument_names = ("groups", "between", "given")
    population_rows = 4096
    given: ByRow | None = None

    def __init__(
        self, groups: ByRow, between: Sequence[Any] | None = None, *, given: ByRow | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.groups, self.given = groups, given
        self.between = None if between is None else tables.to_array(list(between)).tolist()
        if isinstance(between, str) or (self.between is not None and len(set(self.between)) < 2):
            raise ValueError(
                f"`between` must list two or more different groups. "
                f"A column to condition on is passed by name, as given=. Received: {between!r}"
            )
        if between is not None and len(self._names) > 1:
            raise ValueError("`between` lists the groups of one column. Give a Parity for each column.")

    @property
    def _names(self) -> list[str]:
        """The columns that `groups` names. As the groups of rows, a list of text would repeat itself."""
        listed: list[Any] = list(self.groups) if isinstance(self.groups, list | tuple) else [self.groups]
        return listed if all(isinstance(name, str) for name in listed) and len(set(listed)) == len(listed) else []

    @property
    def _specs(self) -> list[ByRow]:
        return [*self._names] or [self.groups]

    def default_name(self) -> str:
        given = "" if self.given is None else f" given {self.given if isinstance(self.given, str) else 'values'}"
        return f"Parity({', '.join(self._names) or 'groups'}{given})"

    def is_plain_data(self) -> bool:
        return bool(self._names) and is_plain(self.given)

    def default_tolerance(self, baseline: float, enforcing: bool, selection: Selection) -> float:
        return baseline / (10 if enforcing else 5)

    def audit_baseline(self, rows: Rows, spread: float) -> float | None:
        return spread

    def _codes(self, rows: Rows) -> np.ndarray:
        """`(rows, comparisons)`: the number of each row's group, or -1."""
        values, given = [rows.vector(spec, "groups") for spec in self._specs], self._given(rows)
        codes = [pd.Index(comparison.levels).get_indexer(values[comparison.column]) for comparison in self._comparisons]
        return np.where(given[:, None] == [each.within for each in self._comparisons], np.stack(codes, 1), -1)

    def _given(self, rows: Rows) -> np.ndarray:
        return np.zeros(len(rows)) if self.given is None else rows.vector(self.given, "given")

    def stratify(self, rows: Rows) -> np.ndarray:
        given, self._comparisons, self._missing = self._given(rows), list[_Comparison](), 0
        if not 0 < len(conditions := np.unique(given[_known(given)]).tolist()) <= _MAX_CONDITIONS:
            raise ValueError(
                f"{self} takes 1 to {_MAX_CONDITIONS} values of `given`, and the rows have {len(conditions)}. Bin a "
                "continuous column."
            )
        for column, spec in enumerate(self._specs):
            values = rows.vector(spec, "groups")
            levels, unused = self._groups_of(values), rows.declared_levels(spec) if self.between is None else []
            self._missing = max(self._missing, int(np.sum(~(_known(values) & _known(given)))))
            for within in conditions:
                inside = values[given == within]
                counts = {level: int(np.sum(inside == level)) for level in [*unused, *levels]}
                if few := {level: count for level, count in counts.items() if count < _FEW_ROWS}:
                    checks.warn(
                        f"{self} has groups with few or no rows{self._where(within)}, whose means say little: {few}. "
                        "Add rows, or name the groups to compare with between=[...].",
                        KnowledgeWarning,
                    )
                if len(present := [level for level in levels if counts[level]]) > 1:
                    self._comparisons.append(_Comparison(column, within, present))
        if not self._comparisons:
            raise ValueError(f"{self} finds no two groups that share a value of `given`. Condition on another column.")
        codes = self._codes(rows)
        return np.where((codes < 0).all(1), -1, np.unique(codes, axis=0, return_inverse=True)[1].ravel())

    def _where(self, within: Any) -> str:
        return "" if self.given is None else f" where it is given {within!r}"

    def _groups_of(self, values: np.ndarray) -> list[Any]:
        """Those that are compared."""
        present = np.unique(values[_known(values)]).tolist()
        levels = self.between or present
        if absent := [level for level in levels if level not in present]:
            raise ValueError(
                f"{self} has no rows in the group {absent[0]!r}. " + checks.available(str(absent[0]), map(str, present))
            )
        if not 2 <= len(levels) <= _MAX_GROUPS:
            raise ValueError(
                f"{self} compares 2 to {_MAX_GROUPS} groups, and the rows have {len(present)}: {present[:5]}. Add "
                "rows of any group that has no rows; bin a continuous column."
            )
        return levels

    def may_have_floor(self, rows: Rows) -> bool:
        return True

    def prepare_rows(self, rows: Rows) -> dict[str, Any]:
        pairs = zip(self._codes(rows).T, self._comparisons, strict=True)
        member = np.hstack([codes[:, None] == np.arange(len(comparison.levels)) for codes, comparison in pairs])
        return {"features": rows.features(), "member": member.astype(float)}

    def observe(self, f: Function, data: dict[str, Any]) -> dict[str, tf.Tensor]:
        score, mean = f.scores_and_means(data["features"])
        return {"score": score, "mean": mean, "member": data["member"]}

    def penalty_from(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        # Probabilities alone could be evened out by saturating them; logits alone do not even them out.
        def gap(values: tf.Tensor) -> tf.Tensor:
            between = tf.add_n([tf.math.reduce_variance(means, 0) for means in self._by_group(values, seen)])
            return share(tf.reduce_sum(between), tf.reduce_sum(variance(values, seen["weight"])))

        return gap(seen["mean"]) + gap(seen["score"]) / 4

    def _by_group(self, values: tf.Tensor, seen: dict[str, tf.Tensor]) -> list[tf.Tensor]:
        """For each comparison, the means of its groups."""
        member = seen["member"] * seen["weight"][:, None]
        means = tf.matmul(tf.math.divide_no_nan(member, tf.reduce_sum(member, 0)), values, transpose_a=True)
        return list(tf.split(means, [len(comparison.levels) for comparison in self._comparisons]))

    def measure_from(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        gaps = [tf.reduce_max(means, 0) - tf.reduce_min(means, 0) for means in self._by_group(seen["mean"], seen)]
        return tf.reduce_max(tf.stack(gaps))

    def row_support(self, seen: dict[str, tf.Tensor]) -> np.ndarray:
        return np.asarray(seen["member"] * seen["weight"][:, None])

    def audit_detail(self, seen: dict[str, tf.Tensor], selection: Selection) -> str:
        parts = {"mean score": seen["mean"]}
        if all(head.classifies for head in selection.heads.values()):
            parts["share above 0.5"] = tf.cast(seen["mean"] > 0.5, seen["mean"].dtype)
        gaps = np.array([np.ptp(means, axis=0) for means in self._by_group(seen["mean"], seen)])
        worst, output = np.unravel_index(gaps.argmax(), gaps.shape)
        column, within, levels = self._comparisons[worst]
        words = [f"the worst column is {self._names[column]}"] if len(self._specs) > 1 else []
        words += [f"the gap is widest{self._where(within)}"] if self.given is not None else []
        for title, values in parts.items():
            pairs = zip(levels, self._by_group(values, seen)[worst].numpy()[:, output], strict=True)
            words.append(f"{title}: {', '.join(f'{level} {value:.3g}' for level, value in pairs)}")
        return "; ".join(words + [f"{self._missing:,} rows with a missing group are left out"] * bool(self._missing))
