"""The layer that turns the columns of a table into features."""

import functools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfp_banana.data import columns, encoding, tables
from tfp_banana.data.columns import Column
from tfp_banana.data.encoding import Encoding
from tfp_banana.support import checks, randomness

_LEAST_PADDED = 8
_REACH_BEFORE_VERSION_4 = 3.0

Counts = Mapping[str, list[int]]
"""For some columns, the `encoding.occurrences` of their features in some rows."""


@keras.saving.register_keras_serializable("tfp_banana")
class Tabular(keras.layers.Layer):
    """Turns the columns of a DataFrame into one matrix of unit scale.

    Numbers and dates are standardised, by a mean and a spread that leave wild values out. They stay linear up to five
    times as far out as any value that is not wild, and grow logarithmically beyond. A column that had gaps gains a flag
    for them. Text and pandas categoricals are one-hot encoded. Flags and one-hot features are centred, and all features
    then scaled together to a mean variance near 1, as `FanIn` expects. A column that is empty, or whose text hardly
    repeats, is left out. A model takes its own copy when it first sees data.

    Args:
        categorical: Further columns whose values are categories, by name, by place or as a mask.
        unknown: What a category that `adapt` never saw gives in Python: "warn" or "error". With "warn", and in the
            export, each draw takes one of the known categories in its place, so the interval covers them all.
        pad: Adds zeros up to a round `width`. Samples of one table that differ in a rare category then fit the same
            network, which is compiled only once.

    Examples:
        >>> tabular = Tabular(categorical=["occupation"]).adapt(unlabeled[inputs])
        >>> net = keras.Sequential([keras.Input((tabular.width,)), ...])
        >>> model = BayesianModel(net, preprocess=tabular)
    """

    def __init__(
        self, categorical: Sequence[Column] = (), unknown: str = "warn", *, pad: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.dtype_policy = "float64" if self.dtype == "float64" else "float32"  # An income overflows float16.
        # Plain data, which Keras need not track. `_given` has the names of all columns in order, left out or not.
        self.__dict__.update(categorical=columns.listed(categorical), encodings={}, _given=[])
        self.unknown = checks.one_of("unknown", unknown, ("warn", "error"))
        self.pad = bool(pad)
        self.built, self.autocast = True, False

    def adapt(self, data: Any, labelled: Any = None) -> Self:
        """Learns from the columns of `data`, which become the model's inputs. Unlabeled rows will do.

        Args:
            labelled: The rows that will be fitted. A feature that does not vary in them is then 0 there. `fit` does
                not need this.
        """
        table = tables.sample(data, "data")
        if table.kind != "named":
            raise ValueError("Tabular needs column names. Pass a DataFrame, or use keras.layers.Normalization.")
        return self._adapt(table, None if labelled is None else tables.sample(labelled, "labelled"), [*table.columns])

    def _adapt(self, table: tables.Table, labelled: tables.Table | None, given: list[str]) -> Self:
        """`given` names the columns of the user's frame in order, of which `table` may have only some."""
        listed, encodings = columns.names_of(self.categorical, given, "`categorical`"), {}
        for name, values in table.columns.items():
            categorical = name in listed or bool(table.levels.get(name))
            if (learned := encoding.learn(name, values, categorical, self.compute_dtype)) is None:
                continue
            if name in table.ordered:
                learned["order"] = table.levels[name]
            if labelled is not None:
                encoding.centre_unvaried(name, learned, labelled.column(name, "`labelled`"))
            encodings[name] = learned
        if not encodings:
            raise ValueError(f"There is no value to learn from in the columns {list(table.columns)[:30]}.")
        self.__dict__.update(encodings=encodings, _given=given)
        return self

    def _adapt_to_nothing(self, table: tables.Table, name: str) -> Self:
        """For a model of groups alone, which reads the column `name` only to count the rows."""
        self.__dict__.update(encodings={name: encoding.blank(table.columns[name])}, _given=list(table.columns))
        return self

    @property
    def width(self) -> int:
        """The number of features that it makes, which is the size of the network's input."""
        used = sum(self._widths().values())
        return min(max(_LEAST_PADDED, 1 << (used - 1).bit_length()), used + -used % 32) if self.pad else used

    def _widths(self) -> dict[str, int]:
        return {name: len(column.get("levels", [0])) + column["gaps"] for name, column in self._adapted().items()}

    def places(self, column: Column, levels: Sequence[Any] | None = None) -> list[int]:
        """Where a column stands among the features: one place for a number, and one for each category.

        Args:
            levels: The categories to give, in that order. By default all, in their own order if they have one.
        """
        widths = self._widths()
        if (column := columns.name_of(column, self._given, "Tabular")) not in widths:
            raise ValueError(f"Tabular has left out the column {column!r}, so the network never sees it.")
        first, learned = sum(list(widths.values())[: list(widths).index(column)]), self.encodings[column]
        if "levels" not in learned:
            if levels is not None:
                raise ValueError(f"The column {column!r} holds numbers. If they are codes, list it in `categorical`.")
            return [first]
        known = learned["levels"]
        if levels is None:
            levels = [level for level in learned.get("order", known) if level in known]
        if absent := [level for level in levels if level not in known]:
            raise ValueError(
                f"The column {column!r} has no level {absent[0]!r}. Correct it, or give rows that have it. "
                + checks.available(str(absent[0]), map(str, known))
            )
        return [first + known.index(level) for level in levels]

    def _adapted(self) -> dict[str, Encoding]:
        if not self.encodings:
            raise ValueError("Tabular has not seen data yet. Call `adapt` on a DataFrame of the input columns.")
        return self.encodings

    def _dtypes(self, floats: str) -> dict[str, str]:
        """The type in which it takes each column. A `wide` one would lose its differences in float32."""
        numbers = {name: "float64" if {"wide", "time"} & set(e) else floats for name, e in self._adapted().items()}
        texts = (name for name, column in self.encodings.items() if isinstance(column.get("levels", [0])[0], str))
        return {**numbers, **dict.fromkeys(texts, "string")}

    def categories(self) -> dict[str, list[Any]]:
        """The known values of each categorical column."""
        return {
            name: each["levels"]
            for name, each in self._adapted().items()
            if "levels" in each and "is_blank" not in each
        }

    def _review(self, raw: Mapping[str, np.ndarray]) -> None:
        """Looks at the user's rows for values that are not like those that it was adapted on."""
        for name, column in self._adapted().items():
            if "levels" not in column:
                encoding.refuse_other_unit(name, column, raw[name])
            elif "is_blank" not in column and (new := encoding.unseen(name, column, raw[name])):
                message = f"The column {name!r} has {new[:5]}, which Tabular never saw."
                if self.unknown == "error":
                    raise ValueError(f'{message} Correct the value, adapt on rows that have it, or use unknown="warn".')
                checks.warn(f"{message} Those rows are predicted from their other columns.")

    def _column(self, inputs: Mapping[str, tf.Tensor], name: str) -> tf.Tensor:
        values = tf.reshape(inputs[name], (-1, 1))
        wide = "wide" in self.encodings[name]
        return values if values.dtype == tf.string else tf.cast(values, "float64" if wide else self.compute_dtype)

    def _is_missing(self, values: tf.Tensor) -> tf.Tensor:
        return tf.equal(values, "") if values.dtype == tf.string else tf.math.is_nan(values)

    def _is_known(self, values: tf.Tensor, levels: list[Any]) -> tf.Tensor:
        return tf.reduce_any(tf.equal(values, tf.constant(levels, values.dtype)), 1, keepdims=True)

    def _unseen(self, inputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """For each row, whether `_review` would name one of its categories."""
        pairs = ((self._column(inputs, name), levels) for name, levels in self.categories().items())
        known = (self._is_missing(values) | self._is_known(values, levels) for values, levels in pairs)
        return ~functools.reduce(tf.logical_and, known)[:, 0]

    def _lacking(self, raw: Mapping[str, np.ndarray]) -> Counts:
        """Those of each column of which these rows have some values, but not every category or no gap."""
        by_column = (
            (name, encoding.occurrences(learned, raw[name]), learned["gaps"])
            for name, learned in self._adapted().items()
        )
        return {name: counts for name, counts, gaps in by_column if not all(counts) and sum(counts) > gaps * counts[-1]}

    def _unknown(self, inputs: Mapping[str, tf.Tensor], labelled: Counts) -> tf.Tensor | None:
        """For each row, 1 at the features of a category or a gap that `adapt` or the `labelled` rows never had."""
        if not all(map(encoding.fills_in, self._adapted().values())):
            return None
        flags, widths = [], self._widths()
        for name, column in self.encodings.items():
            values, counts = self._column(inputs, name), labelled.get(name, [1] * widths[name])
            unknown = missing = self._is_missing(values)
            if "levels" in column:
                levels = [level for level, count in zip(column["levels"], counts, strict=False) if count]
                unknown = ~self._is_known(values, levels)
            flags.append(tf.cast(unknown & ~missing if column["gaps"] and counts[-1] else unknown, self.compute_dtype))
        places = np.repeat(np.arange(len(flags)), list(widths.values()))
        return self._padded(tf.gather(tf.concat(flags, 1), places, axis=1))

    def _stand_ins(self, count: int, labelled: Counts) -> tf.Tensor:
        """Features for each of `count` draws to take where a row's are unknown. They span each column evenly."""
        rng, dtypes, inputs = randomness.generator(0, "stand-ins"), self._dtypes(self.compute_dtype), {}
        for name, column in self.encodings.items():
            values = encoding.stand_ins(column, labelled.get(name), (rng.permutation(count) + 0.5) / count)
            inputs[name] = tf.constant(values.tolist(), dtypes[name])
        return self.call(inputs)

    def _padded(self, features: tf.Tensor) -> tf.Tensor:
        return tf.pad(features, [[0, 0], [0, self.width - features.shape[1]]]) if self.pad else features

    def call(self, inputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        parts = []
        for name, column in self._adapted().items():
            values = self._column(inputs, name)
            if "levels" in column:
                parts.append(tf.equal(values, tf.constant(column["levels"], values.dtype)))
            else:
                filled = tf.where(tf.math.is_nan(values), tf.constant(column["fill"], values.dtype), values)
                standard = (filled - column["mean"]) / column["scale"]
                reach = column.get("reach", _REACH_BEFORE_VERSION_4)
                core = tf.clip_by_value(standard, -reach, reach)
                parts.append(core + tf.sign(standard) * tf.math.log1p(tf.abs(standard - core)))
            if column["gaps"]:
                parts.append(tf.math.is_nan(values))
        features = tf.concat([tf.cast(part, self.compute_dtype) for part in parts], 1)
        encodings = self.encodings.values()
        if not all("shares" in column for column in encodings):  # From a file that holds none: not centred.
            return features * math.sqrt(self.width / len(encodings))
        shares = np.concatenate([column["shares"] for column in encodings])
        variance = sum("levels" not in column for column in encodings) + shares @ (1 - shares)
        # The floor keeps a table of rare flags from making them huge.
        factor = math.sqrt(self.width / max(variance, len(encodings) / 4))
        return self._padded((features - shares.astype(self.compute_dtype)) * factor)

    def _like(self, other: "Tabular") -> Self:
        """A copy of this layer with all that `other` has learned. It keeps its names for what that has withheld."""
        pairs = other.encodings.items()
        learned = {name: encoding.disclosed(column, self.encodings.get(name, column)) for name, column in pairs}
        return self.from_config(
            {**self.get_config(), "columns": json.dumps(learned), "given": json.dumps(other._given)}
        )

    def get_config(self) -> dict[str, Any]:
        # As text, so that Keras never reads a column's name as a key of its own.
        learned = {"columns": json.dumps(self.encodings), "given": json.dumps(self._given)}
        settings = {"categorical": self.categorical, "unknown": self.unknown, **learned}
        return {**super().get_config(), **settings, **({"pad": True} if self.pad else {})}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        layer = cls(**{key: value for key, value in config.items() if key not in ("columns", "given")})
        learned = json.loads(config["columns"])
        layer.__dict__.update(encodings=learned, _given=json.loads(config.get("given", "[]")) or list(learned))
        return layer

    @staticmethod
    def _withhold(config: dict[str, Any]) -> None:
        """Takes out of a configuration the text that only a few rows had."""
        learned = json.loads(config["columns"])
        config["columns"] = json.dumps({name: encoding.withheld(column) for name, column in learned.items()})

    def get_build_config(self) -> None:
        return None
