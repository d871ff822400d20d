"""Which categories have so many levels that an estimator treats them as groups."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from tfp_banana.data import columns, groups, tables, text, times
from tfp_banana.data.groups import Grouping
from tfp_banana.data.tables import Table
from tfp_banana.fitting.plan import Plan
from tfp_banana.knowledge import Bounds, Ignore, Monotone, Order, Parity, Rule
from tfp_banana.knowledge.differences import Differences

_MANY_LEVELS = 30
_REPEATED, _SHARE = 3, 0.2  # Text is a category, and no identifier, if this share of the rows has values that common.


def _named(piece: Any) -> list[Any] | None:
    """The categories that it needs the network to see. None if that may be any."""
    if isinstance(piece, Order | Monotone):
        return [piece.column] if isinstance(piece, Order) else list(piece.signs)
    if type(piece) is Ignore:
        return piece.where if isinstance(piece.where, list) else None
    return [] if isinstance(piece, Differences | Bounds | Rule | Parity) else None


def _has_many_levels(table: Table, name: str, is_listed: bool) -> bool:
    values = table.columns[name]
    is_declared, is_text = is_listed or bool(table.levels.get(name)), tables.is_text(values)
    if values.ndim != 1 or name in table.ordered or not (is_text or (is_declared and groups.are_whole(values))):
        return False
    counts = pd.Series(values[~tables.is_missing(values)]).value_counts()
    if is_declared or len(counts) <= _MANY_LEVELS:
        return len(counts) > _MANY_LEVELS
    if times.is_time(values):
        return False
    text.refuse_numbers(name, sorted(counts.index))
    return bool(counts[counts >= _REPEATED].sum() >= _SHARE * counts.sum())


def categories(inputs: Table, listed: list[str], pieces: list[Any], plan: Plan, names: Sequence[str]) -> list[Grouping]:
    """Those among the `inputs`, unless the method cannot infer their effects or knowledge may speak of them.

    `listed` are the user's `categorical`, and `names` all the columns in their order.
    """
    by_piece = [_named(piece) for piece in (*pieces, *plan.enforced, *(p for each in plan.priors for p in each.pieces))]
    if None in by_piece or not (plan.method is None or plan.method.infers_groups):
        return []
    spoken_of = {columns.name_of(column, names, "The knowledge") for named in by_piece for column in named or []}
    pooled = (
        name for name in inputs.columns if name not in spoken_of and _has_many_levels(inputs, name, name in listed)
    )
    return [Grouping(name, is_category=True) for name in pooled]
