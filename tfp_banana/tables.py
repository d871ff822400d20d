"""Users' data in any accepted form, read into one: named arrays of equal length."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana import checks

ARRAY = "inputs"
"""The name of the only column of a table that was given as one array."""

_NUMERIC = ("integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty")


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of data. `kind` is how the user wrote them: "array", "list" or "named"."""

    kind: str
    columns: dict[str, np.ndarray]
    streamed: bool = False
    levels: dict[str, list[Any]] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def take(self, rows: np.ndarray | slice) -> "Table":
        return dataclasses.replace(self, columns={k: v[rows] for k, v in self.columns.items()})

    def replace(self, changed: dict[str, np.ndarray]) -> "Table":
        return dataclasses.replace(self, columns={**self.columns, **changed})

    def column(self, name: str, needed_by: str) -> np.ndarray:
        if self.kind != "named":
            raise ValueError(
                f"{needed_by} names the column {name!r}, but the data has no column names. Pass a DataFrame or a dict."
            )
        if name not in self.columns:
            raise ValueError(
                f"{needed_by} needs the column {name!r}, which the data lacks. " + checks.suggest(name, self.columns)
            )
        return self.columns[name]


def as_given(kind: str, columns: dict[str, Any]) -> Any:
    """Columns in the structure that the user's own functions expect."""
    if kind == "array":
        return columns[ARRAY]
    return [columns[f"input_{i}"] for i in range(len(columns))] if kind == "list" else dict(columns)


def is_text(values: np.ndarray) -> bool:
    return values.dtype.kind == "O"


def to_array(values: Any) -> np.ndarray:
    """Numbers (NaN where missing), or an object array of `str` ("" where missing)."""
    if isinstance(values, pd.DataFrame):
        return np.stack([to_array(column) for _, column in values.items()], axis=1)
    if isinstance(values, pd.Series | pd.api.extensions.ExtensionArray) and not isinstance(values.dtype, np.dtype):
        values = values.astype(object)
    array = np.asarray(values)
    if array.dtype.kind not in "OUS":
        return array
    flat = array.astype(object).ravel()
    missing = pd.isna(flat)
    if pd.api.types.infer_dtype(flat[~missing]) in _NUMERIC:
        return np.where(missing, np.nan, flat).astype(np.float64).reshape(array.shape)
    text = [item.decode() if isinstance(item, bytes) else str(item) for item in np.where(missing, "", flat)]
    return np.array(text, object).reshape(array.shape)


def levels_of(values: Any) -> list[Any]:
    dtype = getattr(values, "dtype", None)
    return to_array(list(dtype.categories)).tolist() if isinstance(dtype, pd.CategoricalDtype) else []


def read(data: Any, name: str = "x", sort: bool = False) -> Table:
    """Reads an array, a list of arrays, a dict, a DataFrame or a data set of any of them."""
    if isinstance(data, Table):
        return data
    if is_stream(data):
        return read_stream(data, name, sort=sort)[0]
    if data is None:
        raise ValueError(f"`{name}` is None. Pass an array, a dict, a DataFrame or a tf.data.Dataset.")
    if isinstance(data, pd.DataFrame | Mapping):
        kind, items = "named", [(str(key), values) for key, values in data.items()]
    elif isinstance(data, list | tuple) and data and all(getattr(part, "ndim", 0) >= 2 for part in data[:1]):
        kind, items = "list", [(f"input_{i}", part) for i, part in enumerate(data)]
    else:
        kind, items = "array", [(ARRAY, data)]
    if kind == "list" and len(items) == 1:
        kind, items = "array", [(ARRAY, items[0][1])]
    columns = {key: to_array(values) for key, values in items}
    if len(columns) < len(items):
        names = [key for key, _ in items]
        repeated = sorted({key for key in names if names.count(key) > 1})
        raise ValueError(f"`{name}` has more than one column named {repeated}. Rename or drop the extras.")
    if not columns or any(values.ndim == 0 for values in columns.values()):
        raise ValueError(f"`{name}` must hold arrays with one entry per row. Received: {data!r:.80}")
    lengths = {key: len(values) for key, values in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The parts of `{name}` have unequal lengths: {lengths}. Give each the same rows.")
    table = Table(kind, columns, levels={key: levels_of(values) for key, values in items})
    if not len(table):
        raise ValueError(f"`{name}` has no rows.")
    return table


def is_stream(data: Any) -> bool:
    return isinstance(data, tf.data.Dataset | keras.utils.PyDataset)


def read_stream(
    stream: Any, name: str, rows: int | None = None, steps: int | None = None, sort: bool = False
) -> tuple[Any, ...]:
    """Reads batches of `x`, `(x, y)` or `(x, y, sample_weight)` into memory, and returns all three.

    Reading stops after `rows` rows or `steps` batches, if given. `sort` puts the rows in an order that
    depends only on their content, so that a data set that shuffles is the same data at every reading.
    """
    if isinstance(stream, keras.utils.PyDataset):
        source: Any = (stream[i] for i in range(len(stream)))
    elif stream.cardinality() == tf.data.INFINITE_CARDINALITY and rows is None and steps is None:
        raise ValueError(
            f"`{name}` repeats forever, so its rows cannot be counted. Drop `.repeat()`, or, for the "
            "labelled data of `fit`, pass num_examples=."
        )
    else:
        source = stream.as_numpy_iterator()
    parts: list[Any] = []
    seen = size = 0
    for batch in source:
        leaves = tf.nest.flatten(batch)
        if any(np.ndim(leaf) == 0 for leaf in leaves) or len({len(leaf) for leaf in leaves}) > 1:
            raise ValueError(f"`{name}` must yield batches of rows. Add `.batch(128)` to it.")
        parts.append(batch)
        seen += len(leaves[0])
        size += sum(np.asarray(leaf).nbytes for leaf in leaves)
        checks.within_memory(f"Reading `{name}`", size, "Pass fewer rows, with `.take()`.")
        if seen >= (rows or math.inf) or len(parts) == steps:
            break
    if not seen:
        raise ValueError(f"`{name}` has no rows.")
    if rows is not None and seen < rows:
        raise ValueError(f"num_examples={rows}, but `{name}` has only {seen} rows. Leave num_examples out.")
    whole = tf.nest.map_structure(lambda *leaves: np.concatenate(leaves)[:rows], *parts)
    if sort:
        order = _content_order(tf.nest.flatten(whole))
        whole = tf.nest.map_structure(lambda leaf: leaf[order], whole)
    x, y, weight = keras.utils.unpack_x_y_sample_weight(whole)
    return dataclasses.replace(read(x, name), streamed=True), y, weight


def _content_order(leaves: list[np.ndarray]) -> np.ndarray:
    def content(row: np.ndarray) -> bytes:
        return repr(row.tolist()).encode() if is_text(row) else row.tobytes()

    rows = (b"".join(content(leaf[i : i + 1]) for leaf in leaves) for i in range(len(leaves[0])))
    return np.argsort([hashlib.sha256(row).digest()[:16] for row in rows])


def check_finite(values: np.ndarray, what: str, remedy: str, *, allow_missing: bool = False) -> None:
    if values.dtype.kind != "f":
        return
    bad = np.isinf(values) if allow_missing else ~np.isfinite(values)
    if bad.any():
        first = np.unravel_index(bad.argmax(), bad.shape)
        kind = "NaN (a missing value)" if np.isnan(values[first]) else "infinity"
        place = f"row {first[0]}" + (f", position {', '.join(map(str, first[1:]))}" if first[1:] else "")
        raise ValueError(f"{what} has {kind} at {place} ({bad.sum()} such values in all). {remedy}")
