"""The parts of a piece of knowledge that are judged on their own, so that none can hide among the others."""

import copy
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana.knowledge import Equation, Ignore, catalogue, changes
from tfp_banana.knowledge.base import Knowledge, Staged
from tfp_banana.knowledge.binding import Binding
from tfp_banana.knowledge.function import Function
from tfp_banana.knowledge.laws import Law
from tfp_banana.knowledge.rows import Rows
from tfp_banana.knowledge.selection import Selection
from tfp_banana.prediction.heads import Head

_MOST_UNNAMED = 16  # More inputs of an array than this, such as pixels, are swapped together.
_FEW_VALUES = 16
_STEEPER = 4  # A network's squared gradient can be this many times its variance, and a share of it as much smaller.

Parts = dict[str, Knowledge]
"""Under the words that a report has for each."""


def by_output(piece: Knowledge, heads: list[Head]) -> Parts:
    """The classes of a softmax stay together, and so do the values of a state."""
    if not catalogue.is_built_in(piece) or isinstance(piece, Law | Equation):
        return {"": piece}
    selection, parts = copy.copy(piece).select_outputs(Selection.of(heads, piece.output, str(piece))), Parts()
    for head in selection.heads.values() if selection.column is None else []:
        apart = head.width > 1 and not head.is_softmax and head.mean_shape == head.shape
        for column in range(head.width) if apart else [None]:
            words = [head.name] * bool(head.prefix) + (
                [] if column is None else [(head.names or range(head.width))[column]]
            )
            part = parts[f"the worst output is {' '.join(map(str, words))}"] = copy.copy(piece)
            part.output = head.name if column is None else (head.name, column)
    return parts if len(parts) > 1 else {"": piece}


class Change(Staged):
    """The share of the output's variance that moves when one column takes other values.

    Each value of a flag or a category is as likely as any other, so that a rare one counts in full.
    """

    unit = "share of variance"

    def __init__(self, name: str, place: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._input, self._place = name, place

    def _column(self, raw: dict[str, np.ndarray]) -> np.ndarray:
        return raw[self._input].reshape(len(raw[self._input]), -1)[:, self._place]

    def _values(self, rows: Rows) -> np.ndarray:
        values = self._column(rows.everyone().raw())
        if len(levels := pd.unique(values)) > _FEW_VALUES and values.dtype.kind in "fiu":
            return values
        if len(levels) > 1:
            return levels
        is_flag = levels[0] in (0, 1)
        return np.array(rows.categories(self._input) or ([0, 1] if is_flag else levels), values.dtype)

    def prepare_rows(self, rows: Rows) -> dict[str, Any]:
        moved = {self._input: rows.raw()[self._input].copy()}
        self._column(moved)[:] = rows.rng.choice(values := self._values(rows), len(rows))
        self._varies = len(values) > 1
        return {"features": rows.features(), "changed": rows.features(moved)}

    def observe(self, f: Function, data: dict[str, Any]) -> dict[str, tf.Tensor]:
        return changes.observe(f, data)

    def measure_from(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        return changes.measure(seen)

    def row_support(self, seen: dict[str, tf.Tensor]) -> np.ndarray:
        return super().row_support(seen) * self._varies

    def audit_detail(self, seen: dict[str, tf.Tensor], selection: Selection) -> str:
        return "" if self._varies else "no row has another value"


def by_change(binding: Binding, tolerance: float) -> Parts:
    """For `Ignore`. A gradient misses a step, and columns that are swapped together can cancel."""
    piece, rows = binding.knowledge, binding.source.take(slice(_FEW_VALUES))
    if type(piece) is not Ignore or not piece.relative:
        return {}
    masks, by_gradient = piece._masks(rows, raw := rows.raw()), "changed" not in binding.data
    if any((mask != mask[:1]).any() for mask in masks.values()):
        return {}
    options: dict[str, Any] = {"tolerance": tolerance * (_STEEPER if by_gradient else 1), "output": piece.output}
    places = [(name, int(place)) for name, mask in masks.items() for place in np.flatnonzero(mask[0])]
    if sum(raw[name][0:1].size > 1 for name, _ in places) > _MOST_UNNAMED:
        everyone = binding.source.raw()
        varies = any((values != values[:1])[:, masks[name][0]].any() for name, values in everyone.items())
        return {"found by swapping them": Ignore(piece.where, "swap", **options)} if by_gradient and varies else {}
    parts = {
        f"found by changing {name if raw[name][0:1].size == 1 else f'{name}[{place}]'}": Change(name, place, **options)
        for name, place in places
    }
    # Where a column cannot be changed, a gradient has still judged it.
    return {words: part for words, part in parts.items() if not by_gradient or len(part._values(binding.source)) > 1}
