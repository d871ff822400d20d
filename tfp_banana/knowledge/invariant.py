"""Knowledge of a symmetry."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana.data import tables
from tfp_banana.knowledge import changes
from tfp_banana.knowledge.rows import Rows


class Invariant(changes.Unchanged):
    """The output is the same for `transform(x)` as for `x`.

    The measure is the share of the output's variance that the transform moves: 0 if it changes nothing, 1
    if it might as well give another row. Shrinking the output does not lower it. The default tolerance is a
    tenth of the base prior's, and pretraining goes far below it if a few directions are enough.

    Args:
        transform: Takes a batch of raw inputs, as NumPy arrays, and returns one. It runs once on each row,
            before any step, so it may be random and may use any library.
        **kwargs: `tolerance`, `name` and `output`; see `Knowledge`.
    """

    argument_names = ("transform",)

    def __init__(self, transform: Callable[[Any], Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not callable(transform):
            raise TypeError(f"`transform` must be a function of a batch. Received: {transform!r:.60}")
        self.transform = transform

    def prepare_rows(self, rows: Rows) -> dict[str, Any]:
        what = f"the result of the transform of {self}"
        moved = rows.encoder.schema.align(tables.read(self.transform(copy.deepcopy(rows.batch())), what), what)
        if len(moved) != len(rows):
            raise ValueError(f"The transform of {self} returns {len(moved)} rows for {len(rows)}. Keep every row.")
        if moved.kind == "named":
            for name in moved.columns:
                rows.whole.column(name, f"The transform of {self}")
        table = rows.table.replace(moved.columns)
        for name in (grouping.name for grouping in rows.encoder.groupings if grouping.name in moved.columns):
            if not pd.Series(moved.columns[name]).equals(pd.Series(rows.column(name))):
                rows.refuse_group(name)
        rows.returned.extend(rows.encoder.raw(table, what).values())
        features, changed = rows.features(), rows.encoder.features(table, what)
        pairs = zip(tf.nest.flatten(features), tf.nest.flatten(changed), strict=True)
        if all(np.array_equal(*pair) for pair in pairs):
            raise ValueError(f"The transform of {self} changes no input of the network, so it says nothing.")
        return changes.prepare(rows, features, changed)
