"""Users' data in any accepted form, read into one: named arrays of equal length."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import pandas as pd

from tfp_banana.data import misreadings, streams
from tfp_banana.support import checks

ARRAY = "inputs"
"""The name of the only column of a table that was given as one array."""

_NUMERIC = ("integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty")


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of data. `kind` is how the user wrote them: "array", "list" or "named".

    `sample_of` is the identity of a stream that was too long to hold, if these rows stand for one.
    """

    kind: str
    columns: dict[str, np.ndarray]
    streamed: bool = False
    levels: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    sample_of: str | None = None

    @property
    def identity(self) -> Any:
        """What tells this data from other data."""
        return self.sample_of or self.columns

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


def read(data: Any, name: str = "x") -> Table:
    """Reads an array, a list of arrays, a dict, a DataFrame or a data set of any of them."""
    if isinstance(data, Table):
        return data
    if streams.is_stream(data):
        return unpack(streams.whole(data, name), name)[0]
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
    if isinstance(data, pd.DataFrame):
        misreadings.check_frame(data, name)
    return table


def unpack(chunk: Any, name: str) -> tuple[Table, Any, Any]:
    """The inputs, labels and weights in rows from a stream of `x`, `(x, y)` or `(x, y, sample_weight)`."""
    x, y, weight = keras.utils.unpack_x_y_sample_weight(chunk)
    return dataclasses.replace(read(x, name), streamed=True), y, weight


def unpack_sample(survey: streams.Survey) -> tuple[Table, Any, Any]:
    table, y, weight = unpack(survey.sample, survey.name)
    return dataclasses.replace(table, sample_of=None if survey.held else survey.identity), y, weight


def sample(data: Any, name: str = "x") -> Table:
    """Like `read`, but of a long stream only a uniform sample."""
    return unpack_sample(streams.survey(data, name, count=False))[0] if streams.is_stream(data) else read(data, name)


def pieces(data: Any, name: str = "x", steps: int | None = None) -> Iterator[Table]:
    """Like `read`, but a stream comes a chunk at a time."""
    if streams.is_stream(data):
        return (unpack(chunk, name)[0] for chunk in streams.chunks(data, name, steps))
    return iter([read(data, name)])


def check_finite(values: np.ndarray, what: str, remedy: str, *, allow_missing: bool = False) -> None:
    if values.dtype.kind != "f":
        return
    bad = np.isinf(values) if allow_missing else ~np.isfinite(values)
    if bad.any():
        first = np.unravel_index(bad.argmax(), bad.shape)
        kind = "NaN (a missing value)" if np.isnan(values[first]) else "infinity"
        place = f"row {first[0]}" + (f", position {', '.join(map(str, first[1:]))}" if first[1:] else "")
        raise ValueError(f"{what} has {kind} at {place} ({bad.sum()} such values in all). {remedy}")
