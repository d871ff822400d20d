"""Users' data in any accepted form, read into one: named arrays of equal length."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import pandas as pd

from tfp_banana.data import alignment, frames, streams
from tfp_banana.support import checks

ARRAY = "inputs"
"""The name of the only column of a table that was given as one array."""

_NUMERIC = ("integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty")


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of data. `kind` is how the user wrote them: "array", "list" or "named".

    Attributes:
        levels: The categories of each pandas categorical. Those named in `ordered` have them from low to high.
        sample_of: The identity of a stream that was too long to hold, if these rows stand for one.
        index: That of pandas.
        weights: How many rows each counts as, unless each counts as one.
        checked: Whether the values have been compared with those that the model was built on.
    """

    kind: str
    columns: dict[str, np.ndarray]
    streamed: bool = False
    levels: dict[str, list[Any]] = dataclasses.field(default_factory=dict)
    sample_of: str | None = None
    ordered: tuple[str, ...] = ()
    index: pd.Index | None = None
    weights: np.ndarray | None = None
    checked: bool = False

    @property
    def identity(self) -> Any:
        """What tells this data from other data."""
        if self.sample_of or (self.weights is None and not self.ordered):
            return self.sample_of or self.columns
        return self.columns, self.weights, [self.levels[name] for name in self.ordered]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def take(self, rows: np.ndarray | slice) -> "Table":
        index, weights = (values if values is None else values[rows] for values in (self.index, self.weights))
        columns = {name: values[rows] for name, values in self.columns.items()}
        return dataclasses.replace(self, columns=columns, index=index, weights=weights)

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self)) if self.weights is None else self.weights

    def weighted(self, sample_weight: object, part: bool = False) -> "Table":
        """With these weights, checked. Those of a `part` of the data may all be zero.

        A row of weight zero may hold anything, so it gets the values of the first row that counts.
        """
        if sample_weight is None:
            return self
        weights = to_array(alignment.by_index(sample_weight, self.index, "`sample_weight`"))
        if weights.dtype.kind not in "biuf" or weights.shape not in ((len(self),), (len(self), 1)):
            raise ValueError(
                f"`sample_weight` must hold one number for each of the {len(self)} rows. Received shape "
                f"{weights.shape}. To leave out some labels of a row, pass `y` as a NumPy masked array."
            )
        check_finite(weights, "`sample_weight`", "Give those rows the weight 0.")
        if weights.min() < 0 or not (part or weights.any()):
            raise ValueError("`sample_weight` counts rows, so it cannot be negative or all zero.")
        weights, rows = weights.astype(np.float64).ravel(), self
        if weights.any() and not weights.all():
            rows = self.take(np.where(weights > 0, np.arange(len(self)), np.argmax(weights > 0)))
        return dataclasses.replace(rows, index=self.index, weights=None if np.all(weights == 1) else weights)

    def counted(self) -> "Table":
        """Without the rows of weight zero."""
        return self if self.weights is None or self.weights.all() else self.take(np.flatnonzero(self.weights))

    def replace(self, changed: dict[str, np.ndarray]) -> "Table":
        return dataclasses.replace(self, columns={**self.columns, **changed})

    def renamed(self, names: Mapping[str, str]) -> "Table":
        """The columns that `names` has as keys, under their new names."""
        return dataclasses.replace(
            self,
            columns={new: self.columns[old] for old, new in names.items()},
            levels={new: self.levels.get(old, []) for old, new in names.items()},
            ordered=tuple(names[old] for old in self.ordered if old in names),
        )

    def column(self, name: str, needed_by: str) -> np.ndarray:
        if self.kind != "named":
            raise ValueError(
                f"{needed_by} names the column {name!r}, but the data has no column names. Pass a DataFrame or a dict."
            )
        if name not in self.columns:
            raise ValueError(
                f"{needed_by} needs the column {name!r}, which the data lacks. " + checks.available(name, self.columns)
            )
        return self.columns[name]


def as_given(kind: str, columns: dict[str, Any]) -> Any:
    """Columns in the structure that the user's own functions expect."""
    if kind == "array":
        return columns[ARRAY]
    return [columns[f"input_{i}"] for i in range(len(columns))] if kind == "list" else dict(columns)


def is_text(values: np.ndarray) -> bool:
    return values.dtype.kind == "O"


def is_missing(values: np.ndarray) -> np.ndarray:
    return values == "" if is_text(values) else pd.isna(values)


def _is_single(dtype: pd.api.extensions.ExtensionDtype) -> bool:
    """Widened, a float32 0.1 would no longer be known for a rounded number."""
    return (dtype.categories.dtype if isinstance(dtype, pd.CategoricalDtype) else dtype).name in ("Float32", "float32")


def to_array(values: Any) -> np.ndarray:
    """Numbers (NaN where missing), or an object array of `str` ("" where missing)."""
    if isinstance(values := frames.to_pandas(values), pd.DataFrame):
        return np.stack([to_array(column) for _, column in values.items()], axis=1)
    if np.ma.isMaskedArray(values):
        return np.ma.filled(values.astype(float), np.nan) if values.dtype.kind in "biuf" else to_array(values.tolist())
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, pd.api.extensions.ExtensionDtype):
        if _is_single(dtype):
            return np.asarray(values.to_numpy(np.float32, na_value=np.nan))
        values = values.astype(object)
    array = np.asarray(values)
    if array.dtype.kind not in "OUS":
        return array
    flat = np.asarray(values, object).ravel()  # Not from `array`, in which a NaN among text has become text too.
    missing = pd.isna(flat)
    if pd.api.types.infer_dtype(flat[~missing]) in _NUMERIC:
        return np.where(missing, np.nan, flat).astype(np.float64).reshape(array.shape)
    text = [item.decode() if isinstance(item, bytes) else str(item) for item in np.where(missing, "", flat)]
    return np.array(text, object).reshape(array.shape)


def levels_of(values: Any) -> list[Any]:
    dtype = getattr(frames.to_pandas(values), "dtype", None)
    return to_array(list(dtype.categories)).tolist() if isinstance(dtype, pd.CategoricalDtype) else []


def read(data: Any, name: str = "x") -> Table:
    """Reads an array, a list of arrays, a dict, a DataFrame or a data set of any of them."""
    if isinstance(data, Table):
        return data
    if streams.is_stream(data):
        return unpack(streams.whole(data, name), name)[0]
    if data is None:
        raise ValueError(f"`{name}` is None. Pass an array, a dict, a DataFrame or a tf.data.Dataset.")
    given, data = data, frames.to_pandas(data)
    if isinstance(data, pd.DataFrame | Mapping):
        kind, items = "named", [(str(key), values) for key, values in data.items()]
    elif isinstance(data, list | tuple) and data and all(getattr(part, "ndim", 0) >= 2 for part in data[:1]):
        kind, items = "list", [(f"input_{i}", part) for i, part in enumerate(data)]
    else:
        kind, items = "array", [(ARRAY, data)]
    if kind == "list" and len(items) == 1:
        kind, items = "array", [(ARRAY, items[0][1])]
    index = next((keys for _, values in items if (keys := alignment.index_of(values)) is not None), None)
    index = index if data is given else None
    columns = {key: to_array(alignment.by_index(values, index, f"{key!r} in `{name}`")) for key, values in items}
    if len(columns) < len(items):
        names = [key for key, _ in items]
        repeated = sorted({key for key in names if names.count(key) > 1})
        raise ValueError(f"`{name}` has more than one column named {repeated}. Rename or drop the extras.")
    if not columns or any(values.ndim == 0 for values in columns.values()):
        raise ValueError(f"`{name}` must hold arrays with one entry per row. Received: {data!r:.80}")
    lengths = {key: len(values) for key, values in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The parts of `{name}` have unequal lengths: {lengths}. Give each the same rows.")
    items = [(key, frames.to_pandas(values)) for key, values in items]
    ordered = tuple(key for key, values in items if getattr(getattr(values, "dtype", None), "ordered", False))
    table = Table(kind, columns, levels={key: levels_of(column) for key, column in items}, ordered=ordered, index=index)
    if not len(table):
        raise ValueError(f"`{name}` has no rows.")
    if isinstance(data, pd.DataFrame):
        frames.check_frame(data, name)
    return table


def joined(first: Table, second: Table) -> Table:
    """The columns of `first`, with the rows of `second` below its own."""
    columns = {}
    for name, above in first.columns.items():
        parts = [part for part in (above, second.columns[name]) if not is_missing(part).all()] or [above]
        if len({part.dtype.kind if part.dtype.kind in "OMm" else "f" for part in parts}) > 1:
            raise ValueError(
                f"The column {name!r} holds {parts[0][0]!r} in the labelled rows, and {parts[1][0]!r} in "
                "`x_unlabeled`. Give it one type in both."
            )
        gap = np.array({"O": "", "M": "NaT", "m": "NaT"}.get(parts[0].dtype.kind, np.nan))
        gap = gap.astype(parts[0].dtype) if parts[0].dtype.kind in "OMm" else gap
        both = (np.full(len(part), gap) if is_missing(part).all() else part for part in (above, second.columns[name]))
        columns[name] = np.concatenate(list(both))
    return Table(first.kind, columns, levels=first.levels, ordered=first.ordered)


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
