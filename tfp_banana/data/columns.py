"""Which columns a user means by a name, a place or a mask."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfp_banana.support import checks

Column = str | int


def positional_names(count: int) -> list[str]:
    """scikit-learn's names for columns that have none. A model with these inputs also takes a plain array."""
    return [f"x{place}" for place in range(count)]


def is_numbered(names: Sequence[str]) -> bool:
    """Whether these are the labels 0, 1, ... that pandas gives to columns that have no names, in any order."""
    return set(names) == set(map(str, range(len(names))))


def listed(columns: Any) -> list[Any]:
    """One column or several as a list of plain values. A mask that has the names as its index gives those names."""
    if isinstance(columns, pd.Series) and pd.api.types.is_bool_dtype(columns):
        return list(map(str, columns.index[columns]))
    given = [columns] if isinstance(columns, str) or not np.iterable(columns) else columns
    return [column.item() if isinstance(column, np.generic) else column for column in given]


def name_of(column: Column, names: Sequence[str], owner: str) -> str:
    """A number is a place among `names`, or the label of a column whose label is a number."""
    by_place = names[column] if isinstance(column, int) and -len(names) <= column < len(names) else None
    by_label = str(column) if str(column) in names else None
    if by_place is not None and by_label not in (None, by_place):
        raise ValueError(
            f"{owner} names column {column}, which may be the one with that label or the one at that place, "
            f"{by_place!r}. Give the label as text, such as {by_label!r}."
        )
    if (name := by_label if by_place is None else by_place) is None:
        raise ValueError(
            f"{owner} names {column!r}, which is none of the {len(names)} columns. "
            + checks.available(str(column), names)
        )
    return name


def names_of(columns: Any, names: Sequence[str], owner: str) -> list[str]:
    """Of one column, a list of names and places, or a boolean mask over `names`."""
    given = listed(columns)
    if not any(isinstance(column, bool) for column in given):
        return [name_of(column, names, owner) for column in given]
    if len(given) != len(names) or not all(isinstance(flag, bool) for flag in given):
        raise ValueError(f"{owner} is a mask, and so needs True or False for each of the {len(names)} columns.")
    return [name for name, flag in zip(names, given, strict=True) if flag]
