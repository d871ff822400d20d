"""The layer that turns the columns of a table into features."""

import functools
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana.data import misreadings, scaling, tables, times
from tfp_banana.support import checks

_MAX_CATEGORIES, _LEAST_PADDED = 1000, 8
_CORE = 3.0


def _centre_unvaried(column: dict[str, Any], values: np.ndarray, name: str) -> None:
    if "time" in column and values.dtype.kind in "OMm":
        values = times.seconds(values, f"The column {name!r}")
    missing = pd.isna(values)
    if "levels" in column:
        present = set(values.tolist()) | ({""} if missing.any() else set())
        occurs = [level in present for level in column["levels"]]
    else:
        occurs, filled = [True], np.where(missing, column["fill"], values).astype(np.float64)
        if (filled == filled[0]).all():
            column["mean"] = float(filled[0])
    occurs += [missing.any()] * column["gaps"]
    column["shares"] = [share if own else 0.0 for share, own in zip(column["shares"], occurs, strict=True)]


@keras.saving.register_keras_serializable("tfp_banana")
class Tabular(keras.layers.Layer):
    """Turns the columns of a DataFrame into one matrix of unit scale.

    Numbers and dates are standardised, by a mean and a spread that leave wild values out. Beyond three standard
    deviations they grow only logarithmically, so that one outlier cannot saturate a prediction. A missing number
    becomes the median, and a column that had gaps gains a flag for them. Text is one-hot encoded, with missing as a
    category of its own. Flags and one-hot features are centred, and all features then scaled together to a mean
    variance near 1, as `FanIn` expects. A model takes its own copy when it first sees data.

    Args:
        categorical: Numeric columns whose values are codes, to be one-hot encoded too.
        unknown: What a category that `adapt` never saw gives in Python: "warn" or "error". With "warn" it
            counts as none of the known ones. So it does in the export, whose output `unseen` marks such rows.
        pad: Adds zeros up to a round `width`. Samples of one table that differ in a rare category then fit the same
            network, which is compiled only once.

    Example:
        >>> tabular = Tabular(categorical=["occupation"]).adapt(unlabeled[inputs])
        >>> net = keras.Sequential([keras.Input((tabular.width,)), ...])
        >>> model = BayesianModel(net, preprocess=tabular)
    """

    def __init__(
        self, categorical: Sequence[str] = (), unknown: str = "warn", *, pad: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.dtype_policy = "float64" if self.dtype == "float64" else "float32"  # An income overflows float16.
        codes = [categorical] if isinstance(categorical, str) else [str(name) for name in categorical]
        self.__dict__.update(categorical=codes, _columns={})  # Plain data, which Keras need not track.
        self.unknown = checks.one_of("unknown", unknown, ("warn", "error"))
        self.pad = bool(pad)
        self.built, self.autocast = True, False

    def adapt(self, data: Any, labelled: Any = None) -> Self:
        """Learns from every column of `data`, which become the model's inputs. Unlabeled rows will do.

        Args:
            labelled: The rows that will be fitted, if they are few. A feature that does not vary in them, such as a
                category that none has, is then 0 there. Otherwise the network can use it as a bias, with weights so
                large that its predictions for that category are wild.
        """
        table = tables.sample(data, "data")
        if table.kind != "named":
            raise ValueError("Tabular needs column names. Pass a DataFrame, or use keras.layers.Normalization.")
        for name in self.categorical:
            table.column(name, "`categorical`")
        columns = {name: self._learn(name, values) for name, values in table.columns.items()}
        for name in table.ordered:
            columns[name]["order"] = table.levels[name]
        if labelled is not None:
            few = tables.sample(labelled, "labelled")
            for name, column in columns.items():
                _centre_unvaried(column, few.column(name, "`labelled`"), name)
        self.__dict__["_columns"] = columns
        misreadings.warn_of_unnamed(table.columns)
        return self

    def _learn(self, name: str, values: np.ndarray) -> dict[str, Any]:
        if values.ndim != 1 or values.dtype.kind not in "biufOMm":
            raise ValueError(
                f"The column {name!r} holds neither numbers, dates nor text ({values.dtype}). Convert or drop it."
            )
        if times.is_time(values) and not (tables.is_text(values) and name in self.categorical):
            return {**self._learn(name, times.seconds(values, f"The column {name!r}")), "time": True}
        gaps = [float(np.mean(missing))] if (missing := pd.isna(values)).any() else []
        if tables.is_text(values):
            levels = sorted(set(values))
            if name not in self.categorical:
                misreadings.check_text(name, levels, len(values))
        else:
            values = values.astype(np.float64)
            tables.check_finite(values, f"The column {name!r}", "Make those missing.", allow_missing=True)
            known = values[~np.isnan(values)]
            if not len(known):
                raise ValueError(f"The column {name!r} has only missing values. Drop it.")
            if name not in self.categorical:
                mean, scale = scaling.centre_and_scale(known)
                statistics = {"fill": float(np.median(known)), "mean": mean, "scale": scale or 1.0}
                wide = {} if scaling.is_resolved(mean, scale or 1.0, self.compute_dtype) else {"wide": True}
                return {"gaps": bool(gaps), "shares": [0.0, *gaps], **statistics, **wide}
            levels = np.unique(known).tolist()
            if len(np.unique(np.array(levels, self.compute_dtype))) < len(levels):
                raise ValueError(
                    f"The column {name!r} has codes too long to tell apart in {self.compute_dtype}. Make them text, "
                    "with astype(str)."
                )
        if len(levels) > _MAX_CATEGORIES:
            raise ValueError(
                f"The column {name!r} has {len(levels)} categories, and the limit is {_MAX_CATEGORIES}. If it is an "
                "identifier, drop it; otherwise group the rare ones."
            )
        shares = pd.Series(values).value_counts().loc[levels] / len(values)
        return {"levels": levels, "gaps": bool(gaps), "shares": [*shares.tolist(), *gaps]}

    @property
    def width(self) -> int:
        """The number of features that it makes, which is the size of the network's input."""
        used = sum(self._widths().values())
        return min(max(_LEAST_PADDED, 1 << (used - 1).bit_length()), used + -used % 32) if self.pad else used

    def _widths(self) -> dict[str, int]:
        return {name: len(column.get("levels", [0])) + column["gaps"] for name, column in self._adapted().items()}

    def places(self, column: str, levels: Sequence[Any] | None = None) -> list[int]:
        """Where a column stands among the features: one place for a number, and one for each category.

        Args:
            levels: The categories to give, in that order. By default all, in their own order if they have one.
        """
        widths = self._widths()
        if column not in widths:
            raise ValueError(f"Tabular has no column {column!r}. " + checks.suggest(column, widths))
        first, learned = sum(list(widths.values())[: list(widths).index(column)]), self._columns[column]
        if "levels" not in learned:
            if levels is not None:
                raise ValueError(f"The column {column!r} holds numbers. If they are codes, list it in `categorical`.")
            return [first]
        known = learned["levels"]
        if levels is None:
            levels = [own for own in learned.get("order", known) if own in known]
        if absent := [own for own in levels if own not in known]:
            raise ValueError(
                f"The column {column!r} has no level {absent[0]!r}. Correct it, or give rows that have it. "
                + checks.suggest(str(absent[0]), map(str, known))
            )
        return [first + known.index(own) for own in levels]

    def _adapted(self) -> dict[str, dict[str, Any]]:
        if not self._columns:
            raise ValueError("Tabular has not seen data yet. Call `adapt` on a DataFrame of the input columns.")
        return self._columns

    def _dtypes(self, floats: str) -> dict[str, str]:
        """The type in which it takes each column. A `wide` one would lose its differences in float32."""
        numbers = {name: "float64" if {"wide", "time"} & set(own) else floats for name, own in self._adapted().items()}
        return {**numbers, **{name: "string" for name, own in self._categories().items() if isinstance(own[0], str)}}

    def _categories(self) -> dict[str, list[Any]]:
        """The known values of each categorical column."""
        return {name: column["levels"] for name, column in self._adapted().items() if "levels" in column}

    def _review(self, raw: Mapping[str, np.ndarray]) -> None:
        for name, levels in self._categories().items():
            values = pd.unique(raw[name])
            known = pd.Index(np.array(levels, values.dtype)).get_indexer(values) >= 0
            if not (new := [value for value in values[~known].tolist() if value == value and value != ""]):
                continue
            message = f"The column {name!r} has {new[:5]}, which Tabular never saw. "
            message += checks.guess(new[0], levels) if tables.is_text(values) else ""
            message += "Correct the value, or adapt on rows that have it."
            if self.unknown == "error":
                raise ValueError(message)
            checks.warn(f"{message} It counts as none of the known categories.")

    def _column(self, inputs: Mapping[str, tf.Tensor], name: str) -> tf.Tensor:
        values = tf.reshape(inputs[name], (-1, 1))
        wide = "wide" in self._columns[name]
        return values if values.dtype == tf.string else tf.cast(values, "float64" if wide else self.compute_dtype)

    def _unseen(self, inputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """For each row, whether `_review` would name one of its values."""
        known = []
        for name, levels in self._categories().items():
            values = self._column(inputs, name)
            missing = tf.equal(values, "") if values.dtype == tf.string else tf.math.is_nan(values)
            known.append(missing[:, 0] | tf.reduce_any(tf.equal(values, tf.constant(levels, values.dtype)), 1))
        return ~functools.reduce(tf.logical_and, known)

    def call(self, inputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
        parts = []
        for name, column in self._adapted().items():
            values = self._column(inputs, name)
            if "levels" in column:
                parts.append(tf.equal(values, tf.constant(column["levels"], values.dtype)))
            else:
                filled = tf.where(tf.math.is_nan(values), tf.constant(column["fill"], values.dtype), values)
                standard = (filled - column["mean"]) / column["scale"]
                core = tf.clip_by_value(standard, -_CORE, _CORE)
                parts.append(core + tf.sign(standard) * tf.math.log1p(tf.abs(standard - core)))
            if column["gaps"]:
                parts.append(tf.math.is_nan(values))
        features = tf.concat([tf.cast(part, self.compute_dtype) for part in parts], 1)
        columns = self._columns.values()
        if not all("shares" in column for column in columns):  # From a file that holds none: not centred.
            return features * math.sqrt(self.width / len(columns))
        shares = np.concatenate([column["shares"] for column in columns])
        variance = sum("levels" not in column for column in columns) + shares @ (1 - shares)
        # The floor keeps a table of rare flags from making them huge.
        factor = math.sqrt(self.width / max(variance, len(columns) / 4))
        features = (features - shares.astype(self.compute_dtype)) * factor
        return tf.pad(features, [[0, 0], [0, self.width - len(shares)]]) if self.pad else features

    def _like(self, other: "Tabular") -> Self:
        """A copy of this layer with all that `other` has learned."""
        return self.from_config({**self.get_config(), "columns": json.dumps(other._columns)})

    def get_config(self) -> dict[str, Any]:
        # As text, so that Keras never reads a column's name as a key of its own.
        own = {"categorical": self.categorical, "unknown": self.unknown, "columns": json.dumps(self._columns)}
        return {**super().get_config(), **own, **({"pad": True} if self.pad else {})}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        layer = cls(**{key: value for key, value in config.items() if key != "columns"})
        layer.__dict__["_columns"] = json.loads(config["columns"])
        return layer

    def get_build_config(self) -> None:
        return None
