"""Rounds numbers of rows up to a few sizes, since a graph is compiled anew for every shape."""

from typing import Any

import numpy as np
import tensorflow as tf

_SPARE_WORK, _MOST_WORK = 2**18, 2**24  # The multiplications of the added rows, and of all rows.


def _power_below(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1


def size(rows: int, row_cost: int, least: int = 64) -> int:
    """A multiple of `least`, and later four sizes for each doubling; but finer where the added rows would cost much."""
    if rows * row_cost > _MOST_WORK:
        return rows
    step = min(max(least, _power_below(rows) // 4), _power_below(_SPARE_WORK // max(row_cost, 1)))
    return rows + -rows % step


def padded(data: Any, weights: tf.Tensor, row_cost: int) -> tuple[Any, tf.Tensor]:
    """A nest of tensors by row and the rows' weights, followed by copies of the first rows that have no weight."""
    rows = len(weights)
    if (total := size(rows, row_cost)) == rows:
        return data, weights
    index = np.arange(total) % rows
    return tf.nest.map_structure(lambda part: tf.gather(part, index), data), tf.pad(weights, [(0, total - rows)])
