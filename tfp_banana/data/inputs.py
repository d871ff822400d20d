"""How a user's columns become the network's inputs: by name, checked, and through `preprocess`."""

import collections
import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_banana.data import columns, frames, tables, times
from tfp_banana.data.categories import adaptation
from tfp_banana.data.groups import Grouping
from tfp_banana.data.tables import Table
from tfp_banana.data.tabular import Tabular
from tfp_banana.network.network import call_layer, layers_of
from tfp_banana.support import checks

_TAKES_INTEGERS = (keras.layers.Embedding, keras.layers.IntegerLookup, keras.layers.CategoryEncoding)
_CHUNK_VALUES = 2**22
MOST_COLUMNS = 60
"""More inputs than this, told apart only by a number, are a signal such as pixels, and no table."""


@dataclasses.dataclass(frozen=True)
class Field:
    """One named input: its type, and the shape of one row, with None for an axis of any length.

    A date or a duration becomes seconds, and `time` is then what `times.kind_of` calls it.
    """

    name: str
    dtype: str
    shape: tuple[int | None, ...]
    time: str | bool = False

    def read(self, values: np.ndarray, what: str, allow_missing: bool = False) -> np.ndarray:
        if self.time and values.dtype.kind in "OMm":
            values = times.seconds(values, what)
        if self.dtype == "string":
            if not tables.is_text(values):
                if values.dtype.kind != "f" or not np.isnan(values).all():
                    raise ValueError(
                        f"{what} held text when the model was built, and holds numbers now. Read it as text, with "
                        "dtype=str."
                    )
                values = np.full(values.shape, "", object)
        elif values.dtype.kind in "Mm":
            raise ValueError(
                f"{what} holds dates or durations, where the network needs a number. Convert them, or pass "
                "preprocess=banana.preprocessing.Tabular() that was adapted on dates."
            )
        elif values.dtype.kind not in "biuf":
            culprit = _first_non_number(values)
            raise ValueError(
                f"{what} holds {culprit!r}, where the network needs a number. {frames.number_remedy(culprit)} Leave "
                "real text out with inputs=[...], or pass preprocess=banana.preprocessing.Tabular()."
            )
        else:
            integers = self.dtype.startswith(("int", "uint", "bool"))
            remedy = "Drop or fill those rows, or impute with preprocess=banana.preprocessing.Tabular()."
            with np.errstate(over="ignore"):
                values = values if integers else values.astype(self.dtype, copy=False)
            tables.check_finite(values, what, remedy, allow_missing=allow_missing and not integers)
            values = values.astype(self.dtype, copy=False)
        if values.shape[1:] == (*self.shape, 1):
            values = values[..., 0]
        elif self.shape[-1:] == (1,) and values.ndim == len(self.shape):
            values = values[..., None]
        if not tf.TensorShape(self.shape).is_compatible_with(values.shape[1:]):
            raise ValueError(
                f"{what} has rows of shape {values.shape[1:]}, and the model takes {self.shape}. Reshape it."
            )
        return values


def _first_non_number(values: np.ndarray) -> str:
    for value in values.flat:
        try:
            float(value or 0)
        except (TypeError, ValueError):
            return str(value)
    return str(values.flat[0])


@dataclasses.dataclass(frozen=True)
class Schema:
    """The model's inputs.

    `kind` is how the user writes them (see `Table`). `layout` is how the first layer takes them: as a
    "dict", a "list", one "tensor", or a "matrix" that has the fields side by side. `given` names the columns
    of the user's frame in order, if not all of them are inputs. Any `shift` and `scale` standardise the last axis of
    the features.
    """

    kind: str
    layout: str
    fields: tuple[Field, ...]
    given: tuple[str, ...] = ()
    shift: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    @property
    def places(self) -> list[str]:
        """The name of the column at each place, for those that are given by their place or in a mask."""
        return list(self.given) or self.names

    @property
    def is_table(self) -> bool:
        """Whether each input is a column with a meaning of its own."""
        if any(len(field.shape) > 1 or None in field.shape for field in self.fields):
            return False
        stems = collections.Counter[str]()
        for field in self.fields:
            stems[re.sub(r"\d+", "", field.name)] += sum(size or 0 for size in field.shape) or 1
        return max(stems.values()) <= MOST_COLUMNS

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Schema":
        fields = tuple(Field(f["name"], f["dtype"], tuple(f["shape"]), f.get("time", False)) for f in config["fields"])
        return cls(
            config["kind"],
            config["layout"],
            fields,
            *(tuple(config.get(key, ())) for key in ("given", "shift", "scale")),
        )

    @classmethod
    def infer(cls, table: Table, names: Sequence[str] | None, first: Any, floats: str) -> "Schema":
        """Matches `table` to `first`, the layer that receives it."""
        if isinstance(first, Tabular):
            dtypes = first._dtypes(floats)
            if names is not None and not set(dtypes) <= set(names) <= set(first._given):
                raise ValueError(
                    f"`preprocess` was adapted on the columns {list(dtypes)}, and the inputs are {list(names)}. Adapt "
                    "it on just the inputs."
                )
            fields = tuple(Field(name, dtypes[name], (), first.encodings[name].get("time", False)) for name in dtypes)
            return cls("named", "dict", fields, () if first._given == list(dtypes) else tuple(first._given))
        declared = declared_inputs(first)
        if isinstance(declared, list) and table.kind == "named":
            by_name = {tensor.name: tensor for tensor in declared}
            declared = by_name if set(by_name) <= set(table.columns) else declared
        if isinstance(declared, Mapping):
            for name in declared:
                table.column(name, "The network")
            fields = tuple(_declared_field(name, spec, floats) for name, spec in declared.items())
            return cls("named", "dict" if isinstance(declared_inputs(first), Mapping) else "list", fields)
        if names is not None:
            table = Table("named", {name: table.column(name, "`inputs`") for name in names})
        if isinstance(declared, list) and len(declared) == len(table.columns) > 1:
            pairs = zip(table.columns, declared, strict=True)
            return cls(table.kind, "list", tuple(_declared_field(n, s, floats) for n, s in pairs))
        if declared is not None and len(declared) > 1:
            raise ValueError(
                f"The network takes the inputs {[tensor.name for tensor in declared]}, and the data has "
                f"{list(table.columns)}. Pass a dict with those keys, or a list in that order."
            )
        if declared is not None and len(table.columns) == 1:
            return cls(table.kind, "tensor", (_declared_field(next(iter(table.columns)), declared[0], floats),))

        integers = _looks_up(first)
        flat = table.kind == "named" and all(values.ndim == 1 for values in table.columns.values())
        if flat and declared is not None:
            width = declared[0].shape[-1]
            if width not in (None, len(table.columns)):
                raise ValueError(
                    f"The network takes {width} inputs, and the data has {len(table.columns)} columns: "
                    f"{list(table.columns)}. Choose the network's columns with inputs=[...]."
                )
            return cls("named", "matrix", tuple(Field(name, floats, ()) for name in table.columns))

        def field(name: str, values: np.ndarray) -> Field:
            shape = (1,) if values.ndim == 1 and table.kind != "named" else values.shape[1:]
            if tables.is_text(values):
                return Field(name, "string", shape)
            return Field(name, "int64" if integers and values.dtype.kind in "iu" else floats, shape)

        layout = {"array": "tensor", "list": "list", "named": "dict"}[table.kind]
        return cls(table.kind, layout, tuple(field(*item) for item in table.columns.items()))

    def alternative(self, floats: str) -> "Schema | None":
        """Named inputs as one tensor, for a layer that declares nothing and cannot take a dict."""
        if self.layout != "dict":
            return None
        if all(field.shape == () for field in self.fields):
            return Schema("named", "matrix", tuple(Field(name, floats, ()) for name in self.names))
        return dataclasses.replace(self, layout="tensor") if len(self.fields) == 1 else None

    def align(self, table: Table, name: str = "x") -> Table:
        """`table` under this schema's names, where one side has no names and goes by position."""
        numbered = self.places == columns.positional_names(len(self.places))
        if numbered and table.kind == "named" and columns.is_numbered(list(table.columns)):
            return table.renamed({label: f"x{label}" for label in table.columns})
        if table.kind == self.kind:
            return table
        parts = list(table.columns.values())
        if table.kind == "named" and self.kind == "array":
            if columns.is_numbered(list(table.columns)):
                parts = [table.columns[label] for label in sorted(table.columns, key=int)]
            stacked = parts[0] if len(parts) == 1 else np.stack(parts, axis=1)
            return dataclasses.replace(table, kind="array", columns={tables.ARRAY: stacked}, ordered=())
        if (self.layout == "matrix" or numbered) and table.kind == "array" and parts[0].ndim == 2:
            parts = list(parts[0].T)
        if (self.layout == "dict" and not numbered) or len(parts) != len(self.places):
            raise ValueError(f"The model takes the inputs {self.places}, which `{name}` does not hold.")
        return dataclasses.replace(
            table, kind=self.kind, columns=dict(zip(self.places, parts, strict=True)), ordered=()
        )

    def assemble(self, raw: Mapping[str, Any]) -> Any:
        """The fields in the structure that the first layer takes."""
        parts = [raw[name] for name in self.names]
        if self.layout == "dict":
            return dict(zip(self.names, parts, strict=True))
        if self.layout == "matrix":
            return tf.stack(parts, axis=1)
        return parts if self.layout == "list" else parts[0]

    def by_name(self, tensors: Any) -> Mapping[str, Any]:
        """Tensors in the user's structure, or as the matrix of the columns, under their names."""
        if isinstance(tensors, Mapping):
            return tensors
        parts = tensors if isinstance(tensors, list | tuple) else [tensors]
        if self.layout == "matrix" and len(parts) == 1:
            parts = tf.unstack(parts[0], len(self.fields), axis=1)
        return dict(zip(self.names, parts, strict=True))

    def placeholders(self) -> dict[str, np.ndarray]:
        """Two rows of zeros, to build layers with."""
        shapes = {field.name: (2, *(size or 8 for size in field.shape)) for field in self.fields}
        return {field.name: tf.zeros(shapes[field.name], field.dtype).numpy() for field in self.fields}


def _looks_up(layer: keras.layers.Layer) -> bool:
    """Whether the layer reads some input as an integer, so that no gradient reaches it."""
    return any(isinstance(part, _TAKES_INTEGERS) for part in layers_of(layer))


def declared_inputs(layer: Any) -> Any:
    """The `keras.Input`s of a Sequential or Functional model, as a dict or a list; else None."""
    if not isinstance(layer, keras.Model):
        return None
    try:
        structure = layer.inputs if isinstance(layer, keras.Sequential) else layer.input
        declared = isinstance(layer, keras.Sequential | keras.Function)
    except (AttributeError, ValueError):
        return None
    if not declared:
        return None
    return structure if isinstance(structure, Mapping) else tf.nest.flatten(structure)


def _declared_field(name: str, tensor: Any, floats: str) -> Field:
    return Field(name, floats if "float" in tensor.dtype else tensor.dtype, tuple(tensor.shape[1:]))


class Encoder:
    """Turns tables into features, which are what the network takes.

    `backbone` is the network's frozen start, if it has one: rows go through it here, once and not once per draw.
    `adapted_as` is the `adaptation` of `preprocess` that the model has learned under, once that is known.
    `groupings` are the columns that pass the network by, since each of their levels has an effect on its output.
    """

    def __init__(self, schema: Schema, preprocess: keras.layers.Layer | None, net: keras.layers.Layer | None) -> None:
        self.schema = schema
        self.discrete = net is not None and _looks_up(net)
        self.convolves = net is not None and any("Conv" in type(part).__name__ for part in layers_of(net))
        layers = [part for layer in (preprocess, net) if layer is not None for part in layers_of(layer)]
        self.vectorizer = next((part for part in layers if isinstance(part, keras.layers.TextVectorization)), None)
        self.preprocess = preprocess
        self.backbone: Callable[[Any], Any] | None = None
        self.adapted_as: str | None = None
        self.groupings: Sequence[Grouping] = ()

    @property
    def tabular(self) -> Tabular | None:
        return self.preprocess if isinstance(self.preprocess, Tabular) else None

    def has_changed(self) -> bool:
        now = adaptation(self.preprocess)
        self.adapted_as = self.adapted_as or now
        return now != self.adapted_as

    def refuse_change(self) -> None:
        if self.has_changed():
            raise ValueError(
                "`preprocess` has been adapted or trained since the model was fitted, so the network would get other "
                "features than it has learned from. Fit again, and give each model a `preprocess` of its own."
            )

    def raw(self, table: Table, name: str = "x") -> dict[str, np.ndarray]:
        """The input columns of `table`, checked and typed."""
        table = self.schema.align(table, name)
        raw = {}
        for field in self.schema.fields:
            named = table.kind == "named"
            values = table.column(field.name, "The model") if named else table.columns[field.name]
            what = f"`{name}`" if table.kind == "array" else f"The column {field.name!r} of `{name}`"
            raw[field.name] = field.read(values, what, allow_missing=self.preprocess is not None)
        return raw

    def check(self, table: Table, name: str = "x") -> Table:
        """`raw` as a table, once the rows as the user gives them have proved to be like those of the model."""
        self.refuse_change()
        raw, given = self.raw(table, name), self.schema.align(table, name).columns
        if self.tabular and not table.checked:
            for field in self.schema.fields:
                if field.time and not np.isnan(raw[field.name]).all():
                    times.refuse_other_kind(given[field.name], field.time, f"The column {field.name!r} of `{name}`")
            self.tabular._review(raw)
        return Table(self.schema.kind, raw, checked=True)

    def __call__(self, raw: Mapping[str, Any]) -> Any:
        """Features from typed columns, in TensorFlow operations."""
        inputs = tf.nest.map_structure(tf.convert_to_tensor, self.schema.assemble(raw))
        features = inputs if self.preprocess is None else call_layer(self.preprocess, inputs)
        return (features - self.schema.shift) / self.schema.scale if self.schema.scale else features

    def features(self, table: Table, name: str = "x", cached: bool = True) -> Any:
        """The features of every row as arrays, computed a chunk at a time. `cached` includes the backbone."""
        raw = self.raw(table, name)
        width = self.tabular.width if self.tabular else 0
        step = max(1, _CHUNK_VALUES // max(width, sum(values[:1].size for values in raw.values())))
        chunks = []
        for start in range(0, len(table), step):
            chunk = self({key: values[start : start + step] for key, values in raw.items()})
            chunk = self.backbone(chunk) if cached and self.backbone else chunk
            chunks.append(tf.nest.map_structure(np.asarray, chunk))
            size = sum(part.nbytes for part in tf.nest.flatten(chunks[0])) * max(1, len(table) / step)
            checks.within_memory(f"The features of `{name}`", size, "Pass fewer rows.")
        features = tf.nest.map_structure(lambda *parts: np.concatenate(parts), *chunks)
        if self.preprocess is not None:
            gaps = [key for key, values in raw.items() if values.dtype.kind == "f" and np.isnan(values).any()]
            remedy = f"It must fill the missing values of {gaps}." if gaps else "Check its arithmetic."
            for part in tf.nest.flatten(features):
                tables.check_finite(part, f"The output of `preprocess` on `{name}`", remedy)
        return features
