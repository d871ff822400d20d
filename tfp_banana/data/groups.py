"""A column that says which group each row is in: its levels, and the codes by which an effect is looked up."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana.data import columns, scaling, tables, text
from tfp_banana.data.columns import Column
from tfp_banana.data.tables import Table

Groups: TypeAlias = Column | Sequence[Column] | Mapping[Column, Any] | None
_HASHES = 2**62


@dataclasses.dataclass(frozen=True)
class Grouping:
    """Plain data, as a file holds it. It has no `levels` until it has `learned` them.

    Attributes:
        slopes: The columns whose effect also differs from group to group.
        is_category: Whether it is pooled only for its many levels. A gap is then one more of them.
        levels: As text, whether or not the column `is_text`.
        rows: How many labelled rows each level has.
        moments: The mean and the spread of each of the `slopes`.
    """

    name: str
    slopes: Sequence[str] = ()
    is_category: bool = False
    is_text: bool = True
    levels: Sequence[str] = ()
    rows: Sequence[int] = ()
    moments: Sequence[Sequence[float]] = ()

    @property
    def codes_key(self) -> str:
        return f"group of {self.name}"

    @property
    def design_key(self) -> str:
        return f"design of {self.name}"

    @property
    def values(self) -> np.ndarray:
        """The `levels` as the column has them."""
        return np.array([level if self.is_text else int(level) if level else np.nan for level in self.levels], object)

    @property
    def specs(self) -> dict[str, tf.TensorSpec]:
        """The columns that an export takes for it."""
        slopes = dict.fromkeys(self.slopes, tf.TensorSpec([None], tf.float32))
        return {self.name: tf.TensorSpec([None], tf.string if self.is_text else tf.float64), **slopes}

    def names_in(self, table: Table, name: str = "x") -> np.ndarray:
        """Each row's group as text, so that 7 and 7.0 are one group."""
        values, what = table.column(self.name, "`groups`"), f"The column {self.name!r} of `{name}`"
        if values.size != len(values):
            raise ValueError(f"{what} must hold one group for each row, and has rows of shape {values.shape[1:]}.")
        missing = tables.is_missing(values := values.ravel())
        if missing.any() and not self.is_category:
            raise ValueError(
                f"{what} has no group at row {missing.argmax()} ({missing.sum()} such rows in all). Drop those rows, "
                "or give each a group. For a row of a new group, any new name will do."
            )
        if self.levels and not missing.all() and self.is_text != _is_text(values):
            then, now = ("text", "numbers") if self.is_text else ("numbers", "text")
            raise ValueError(f"{what} held {then} when the model was fitted, and holds {now} now. Convert it.")
        if values.dtype.kind in "Mm":
            values = values.astype(f"{values.dtype.kind}8[s]")
        elif not tables.is_text(values):
            if not are_whole(values):
                raise ValueError(
                    f"{what} has numbers that are not whole, or too long for their type. If they do name groups, read "
                    "them as text."
                )
            values = np.where(missing, 0, values).astype(np.int64)
        return np.where(missing, "", values if tables.is_text(values) else values.astype(str).astype(object))

    def _slope(self, table: Table, column: str, name: str) -> np.ndarray:
        values, what = table.column(column, "`groups`"), f"The column {column!r} of `{name}`"
        if values.dtype.kind not in "biuf" or values.size != len(values):
            raise ValueError(f"{what} has a slope for each {self.name!r}, so it must hold one number in each row.")
        tables.check_finite(values, what, f"It has a slope for each {self.name!r}, so drop or fill those rows.")
        return values.ravel().astype(np.float64)

    def learned(self, table: Table, may_be_single: bool) -> Self:
        """From the labelled rows. Unless groups `may_be_single` rows, some must have several."""
        blank = dataclasses.replace(self, levels=())
        blank.names_in(table)  # So that an error counts the rows that were given.
        names, is_text = blank.names_in(table := table.counted()), _is_text(table.columns[self.name])
        totals = pd.Series(table.row_weights).groupby(names).agg(["size", "sum"])
        if totals.to_numpy().max() <= 1 and not (may_be_single or self.is_category):
            raise ValueError(
                f"In the column {self.name!r} every row is its own group, so the groups' effects cannot be told from "
                "noise. Name a column that several rows share."
            )
        if is_text:
            text.refuse_spellings(f"The column {self.name!r}", totals.index)
        else:
            totals = totals.loc[sorted(totals.index, key=lambda level: (not level, int(level or 0)))]
        moments = [scaling.centre_and_scale(self._slope(table, column, "x")) for column in self.slopes]
        if constant := [column for column, (_, spread) in zip(self.slopes, moments, strict=True) if not spread]:
            raise ValueError(f"The column {constant[0]!r} never varies, so it has no slope. Take it out of `groups`.")
        learned = {
            "levels": totals.index.tolist(),
            "rows": totals["size"].tolist(),
            "moments": np.array(moments).tolist(),
        }
        return dataclasses.replace(self, is_text=is_text, **learned)

    def read(self, table: Table, dtype: str, name: str = "x") -> dict[str, np.ndarray]:
        """`encode` for the user's rows, which are checked."""
        raw = {column: self._slope(table, column, name) for column in self.slopes}
        names = self.names_in(table, name)
        with tf.init_scope():
            encoded = {key: part.numpy() for key, part in self.encode({**raw, self.name: names}, dtype).items()}
        if self.is_text and len(new := names[encoded[self.codes_key] < 0]):
            text.refuse_spellings(f"The column {self.name!r}", pd.unique(new), self.levels)
        return encoded

    @functools.cached_property
    def _hashes(self) -> np.ndarray:
        """Those of the levels, and last one that no name has."""
        with tf.init_scope():
            hashes = tf.strings.to_hash_bucket_fast(tf.constant(list(self.levels), tf.string), _HASHES)
        return np.append(hashes.numpy(), _HASHES)

    def encode(self, raw: Mapping[str, Any], dtype: str) -> dict[str, tf.Tensor]:
        """Each row's code, and its design: a 1 and then its standardised `slopes`.

        The code of a level is its place. That of a new group is negative, and depends only on its name.
        """
        names = tf.reshape(raw[self.name], [-1])
        if names.dtype != tf.string:
            is_gap = tf.math.is_nan(tf.cast(names, tf.float64))
            names = tf.where(is_gap, "", tf.strings.as_string(tf.cast(names, tf.int64)))
        hashes, order = tf.strings.to_hash_bucket_fast(names, _HASHES), np.argsort(self._hashes)
        places = tf.gather(order, tf.searchsorted(self._hashes[order], hashes))
        codes = tf.where(tf.gather(self._hashes, places) == hashes, places, -1 - hashes % 2**31)
        pairs = zip(self.slopes, self.moments or [(0, 1)] * len(self.slopes), strict=True)
        slopes = [(tf.cast(tf.reshape(raw[column], [-1]), tf.float64) - mean) / unit for column, (mean, unit) in pairs]
        design = tf.stack([tf.ones_like(codes, tf.float64), *slopes], 1)
        return {self.codes_key: tf.cast(codes, tf.int32), self.design_key: tf.cast(design, dtype)}


def _is_text(values: np.ndarray) -> bool:
    return values.dtype.kind in "OMm"


def are_whole(numbers: np.ndarray) -> bool:
    """Whether those that are known are whole, and so short that no two can have been rounded to one."""
    if numbers.dtype.kind != "f":
        return numbers.dtype.kind in "biu"
    known = numbers[~np.isnan(numbers)]
    return bool(np.all(np.abs(known) < 2 / np.finfo(numbers.dtype).eps) and not np.any(known % 1))


def parse(groups: Groups, names: Sequence[str] | None = None) -> list[Grouping]:
    """The user's argument. With the `names` of the columns, each may be given by its place too."""

    def named(given: Any) -> list[str]:
        listed = [] if given is None else columns.listed(given)
        if names is not None:
            listed = columns.names_of(listed, names, "`groups`")
        if not all(isinstance(name, str) for name in listed) or len(set(listed)) < len(listed):
            raise ValueError(
                '`groups` must name each column once, as in "school", ["school", "teacher"] or {"subject": ["days"]}. '
                f"Received: {groups!r:.80}"
            )
        return listed

    if not isinstance(groups, Mapping):
        return [Grouping(name) for name in named(groups)]
    return [Grouping(name, named(slopes)) for name, slopes in zip(named(list(groups)), groups.values(), strict=True)]
