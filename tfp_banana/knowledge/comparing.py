"""How a condition compares two values: numbers up to their rounding, dates as dates, categories in their order."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tfp_banana.data import tables, times
from tfp_banana.support import checks

UNKNOWN = 0.5
"""Truth is 0, this or 1, so that `and` is the minimum, `or` the maximum, and `not` keeps unknown unknown."""

Test = Callable[[Any, Any], Any]
DATE_FORM = "Write a date in quotes and with the year first, as '2024-11-19'."


class Value(NamedTuple):
    """A column, a constant, or arithmetic on them.

    Attributes:
        error: How far rounding may have moved each number.
        levels: The categories that a column is declared to have. If it is `ordered`, they run from low to high.
    """

    values: np.ndarray
    error: np.ndarray | float = 0.0
    levels: Sequence[Any] = ()
    ordered: bool = False


def _rounding(values: np.ndarray) -> np.ndarray:
    return np.where(values % 1 == 0, 0, np.finfo(values.dtype).eps * np.abs(values))


def read(values: np.ndarray, levels: Sequence[Any] = (), ordered: bool = False) -> Value:
    error = _rounding(values) if values.dtype.kind == "f" else 0.0
    return Value(values.astype(np.float64) if values.dtype.kind in "biuf" else values, error, levels, ordered)


def computed(operation: np.ufunc, left: Value, right: Value) -> Value:
    if {left.values.dtype.kind, right.values.dtype.kind} != {"f"}:
        raise ValueError("text or a date is used in arithmetic.")
    result = np.asarray(operation(left.values, right.values))
    moved = operation(left.values + left.error, right.values), operation(left.values, right.values + right.error)
    return Value(result, np.nan_to_num(sum(np.abs(other - result) for other in moved) + _rounding(result)))


def truth(test: Test, left: Value, right: Value) -> np.ndarray:
    orders, sides = test not in (operator.eq, operator.ne), (left.values, right.values)
    if all(map(times.is_time, sides)) and (left.values.dtype.kind == "m") == (right.values.dtype.kind == "m"):
        left, right = (Value(times.seconds(np.atleast_1d(side), "")) for side in sides)
    elif any(side.dtype.kind in "Mm" for side in sides):
        raise ValueError(f"a date or a duration is compared with something else. {DATE_FORM}")
    elif tables.is_text(left.values) != tables.is_text(right.values):
        raise ValueError("text is compared with a number.")
    elif orders and (order := _order(left, right)):
        left, right = _ranks(left, order), _ranks(right, order)
    elif not orders:
        _refuse_unknown(left, right)
        _refuse_unknown(right, left)

    if tables.is_text(left.values):
        if orders:
            raise ValueError("text is ordered. Test it with ==, != and `in`, or make it an ordered pandas categorical.")
        return np.where((left.values == "") | (right.values == ""), UNKNOWN, test(left.values, right.values))
    equal = np.abs(left.values - right.values) <= left.error + right.error
    results = np.where(equal, test(0, 0), test(left.values, right.values))
    return np.where(np.isnan(left.values) | np.isnan(right.values), UNKNOWN, results)


def _order(*sides: Value) -> Sequence[Any]:
    """That of the categories, unless it is the order that numbers have anyway."""
    ordered = (side for side in sides if side.ordered)
    return next((o.levels for o in ordered if tables.is_text(o.values) or sorted(o.levels) != o.levels), ())


def _ranks(value: Value, order: Sequence[Any]) -> Value:
    ranks = pd.Index(order).get_indexer(value.values.ravel())
    if value.values.ndim == 0 and ranks[0] < 0:
        raise ValueError(f"{value.values.item()!r} is none of the ordered categories {list(order)[:30]}.")
    return Value(np.where(ranks < 0, np.nan, ranks))


def _refuse_unknown(column: Value, constant: Value) -> None:
    if constant.values.ndim or not column.values.ndim or not (column.levels or tables.is_text(column.values)):
        return
    if (value := constant.values.item()) not in (known := {*column.levels, *pd.unique(column.values).tolist()}):
        names = sorted(f"{level:g}" if isinstance(level, float) else str(level) for level in known)
        shown = repr(value) if isinstance(value, str) else f"{value:g}"
        raise ValueError(f"no row has the value {shown}. {checks.available(str(value), names)}")
