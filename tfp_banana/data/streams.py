"""Reads a `tf.data.Dataset` or a `PyDataset` in chunks of bounded size. A chunk is a structure of arrays."""

import dataclasses
import hashlib
import itertools
import math
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana.support import checks, randomness

HELD_BYTES, HELD_ROWS = 2**26, 2**18
"""The most of a stream that a sample holds. A stream that fits is held whole. A chunk is half of that."""

_GLANCE = 4  # Chunks read of a stream that is too long to survey.
_UNLIKE = 7.0  # Standard errors, which chance does not reach even in a million comparisons.
_UNCHANGED = 0.8  # The share of rows that two readings have in common, although each may drop its last batch.
_GLANCED: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()


def is_stream(data: Any) -> bool:
    return isinstance(data, tf.data.Dataset | keras.utils.PyDataset)


def untuned(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Without autotuning, unless that was asked for: its thread can hold up the end of a reading for half a minute."""
    options = tf.data.Options()
    options.autotune.enabled = bool(dataset.options().autotune.enabled)
    return dataset.with_options(options)


def length(chunk: Any) -> int:
    return len(tf.nest.flatten(chunk)[0])


def take(arrays: Any, rows: Any) -> Any:
    """Some rows of each array in a structure."""
    return tf.nest.map_structure(lambda array: array[rows], arrays)


def _bytes(chunk: Any) -> int:
    leaves = tf.nest.flatten(chunk)
    text = (item for leaf in leaves if leaf.dtype == object for item in leaf.flat if isinstance(item, bytes | str))
    return sum(leaf.nbytes for leaf in leaves) + sum(map(len, text))


def _joined(parts: list[Any], name: str) -> Any:
    shapes = {tuple(leaf.shape[1:] for leaf in tf.nest.flatten(part)) for part in parts}
    if len(shapes) > 1:
        raise ValueError(f"The rows of `{name}` differ in shape: {sorted(shapes)[:3]}. Pad them all to one length.")
    return tf.nest.map_structure(lambda *leaves: np.concatenate(leaves), *parts)


def _batches(stream: Any, name: str, rows: int | None = None, steps: int | None = None) -> Iterator[Any]:
    """One pass over the stream's own batches, or as far as `rows` rows or `steps` batches."""
    if isinstance(stream, keras.utils.PyDataset):
        source: Any = (stream[i] for i in range(len(stream)))
    elif stream.cardinality() == tf.data.INFINITE_CARDINALITY and rows is None and steps is None:
        raise ValueError(
            f"`{name}` repeats forever, so its rows cannot be counted. Drop `.repeat()`, add `.take()`, or, for the "
            "labelled data of `fit`, pass num_examples=."
        )
    else:
        source = untuned(stream).as_numpy_iterator()
    seen = 0
    for batch in itertools.islice(source, steps):
        batch = tf.nest.map_structure(_as_array, batch)
        leaves = tf.nest.flatten(batch)
        if any(leaf.ndim == 0 for leaf in leaves) or len({len(leaf) for leaf in leaves}) > 1:
            raise ValueError(f"`{name}` must yield batches of rows. Add `.batch(128)` to it.")
        if rows is not None and seen + length(batch) >= rows:
            yield take(batch, slice(rows - seen))
            return
        seen += length(batch)
        if length(batch):
            yield batch
    if not seen:
        raise ValueError(f"`{name}` has no rows.")
    if rows is not None:
        raise ValueError(
            f"{rows} rows were given or counted, but `{name}` now has only {seen} rows. Leave num_examples out."
        )


def _as_array(values: Any) -> np.ndarray:
    array = np.asarray(values)
    return array.astype(object) if array.dtype.kind in "SU" else array


def _cut(batches: Iterable[Any], name: str, size: int | None = None) -> Iterator[Any]:
    """The same rows in runs of `size`, of which the last may be shorter."""
    waiting, count = [], 0
    for batch in batches:
        size = size or int(np.clip(HELD_BYTES * length(batch) / _bytes(batch), 2, HELD_ROWS)) // 2
        waiting.append(batch)
        count += length(batch)
        if count >= size:
            ready, left = _joined(waiting, name), count % size
            waiting, count = [tf.nest.map_structure(np.copy, take(ready, slice(count - left, None)))], left
            yield from (take(ready, slice(start, start + size)) for start in range(0, length(ready) - left, size))
    if count:
        yield _joined(waiting, name)


def chunks(stream: Any, name: str, steps: int | None = None) -> Iterator[Any]:
    """One pass, in order. A chunk also ends where the shape of the rows changes."""
    runs = itertools.groupby(_batches(stream, name, steps=steps), lambda b: [a.shape[1:] for a in tf.nest.flatten(b)])
    for _, alike in runs:
        yield from _cut(alike, name)


def whole(stream: Any, name: str, rows: int | None = None) -> Any:
    """All the rows at once, for the few uses that need them so."""
    parts, size = [], 0
    for batch in _batches(stream, name, rows):
        parts.append(batch)
        size += _bytes(batch)
        checks.within_memory(f"Reading `{name}`", size, "Pass fewer rows, with `.take()`.")
    return _joined(parts, name)


def in_content_order(chunk: Any) -> Any:
    """An order that depends only on the rows, so that a stream that shuffles is the same data at every reading."""

    def content(row: np.ndarray) -> bytes:
        return repr(row.tolist()).encode() if row.dtype == object else row.tobytes()

    leaves = tf.nest.flatten(chunk)
    rows = (b"".join(content(leaf[i : i + 1]) for leaf in leaves) for i in range(length(chunk)))
    return take(chunk, np.argsort([hashlib.sha256(row).digest()[:16] for row in rows]))


def _columns(chunk: Any) -> Iterator[np.ndarray]:
    """Each array as a matrix of numbers; text is hashed."""
    for leaf in tf.nest.flatten(chunk):
        numbers = pd.util.hash_array(leaf.ravel()) >> 40 if leaf.dtype == object else leaf
        yield np.ascontiguousarray(numbers).reshape(len(leaf), -1)


def row_hashes(chunk: Any) -> np.ndarray:
    hashes, rng = np.zeros(length(chunk), np.uint64), np.random.default_rng(0)
    for values in _columns(chunk):
        words = values.view(f"u{math.gcd(values.itemsize, 4)}")
        hashes += np.einsum("ij,j->i", words, rng.integers(2**64, size=words.shape[1], dtype=np.uint64) | 1)
    return pd.util.hash_array(hashes)


def _checksum(chunk: Any) -> int:
    """No order of the rows changes it."""
    return int(row_hashes(chunk).sum())


class _Moments:
    """The mean and variance of each column of a chunk."""

    def __init__(self, chunk: Any) -> None:
        self._rows, means, variances = length(chunk), [], []
        for values in _columns(chunk):
            values = np.nan_to_num(values, posinf=0, neginf=0).astype(np.result_type(values, np.float32), copy=False)
            means.append(values.mean(0, np.float64))
            values -= means[-1].astype(values.dtype)
            variances.append(np.einsum("ij,ij->j", values, values) / len(values))
        self._mean, self._variance = np.concatenate(means), np.concatenate(variances)

    def unlike(self, other: "_Moments") -> bool:
        """Whether the two cannot be random samples of the same rows."""
        if min(self._rows, other._rows) < 32:
            return False
        error = np.sqrt(np.maximum(self._variance, other._variance) * (1 / self._rows + 1 / other._rows))
        return bool(np.any(np.abs(self._mean - other._mean) > _UNLIKE * error + 1e-9 * np.abs(self._mean)))


@dataclasses.dataclass(frozen=True)
class Survey:
    """What one reading of a stream found.

    Attributes:
        sample: A uniform sample of the rows read; all of them, in content order, if they fit.
        rows: The rows of one pass, as counted or given.
        identity: A hash of the rows read that ignores their order.
        ordered: Whether their chunks differ by more than chance.
        complete: Whether the reading covered the whole pass.
        varies: Whether another reading gave other rows, as with random augmentation.
    """

    stream: Any
    name: str
    sample: Any
    rows: int
    identity: str
    ordered: bool
    complete: bool
    varies: bool = False

    @property
    def held(self) -> bool:
        return length(self.sample) == self.rows

    def read_again(self) -> "Survey":
        """With `varies`, if all the rows are held. A stream that can be read only once does not vary."""
        try:
            again = row_hashes(whole(self.stream, self.name, self.rows)) if self.held else None
        except ValueError:
            return self
        if again is None or np.isin(again, row_hashes(self.sample)).mean() > _UNCHANGED:
            return self
        # It is still the same data at every reading.
        identity = randomness.digest(self.rows, _GLANCED.setdefault(self.stream, _checksum(self.sample)))
        return dataclasses.replace(self, varies=True, ordered=False, identity=identity)

    def windows(self, size: int, seed: int, first: int) -> Iterator[Any]:
        """Runs of `size` shuffled rows without end, from number `first` on. Each is a fair sample of the stream."""
        if self.ordered and self.complete:
            samples: Iterator[Any] = (self._picked(size, seed, number) for number in itertools.count(first))
        else:
            passes = (batch for _ in itertools.count() for batch in _batches(self.stream, self.name, self.rows))
            samples = itertools.islice(_cut(passes, self.name, size), first, None)
        usual = None if self.complete else _Moments(self.sample)
        for number, window in enumerate(samples, first):
            if usual is not None and (self.ordered or usual.unlike(_Moments(window))):
                raise ValueError(
                    f"`{self.name}` is not in random order, so the sampler would see one part of it at a time. "
                    "Shuffle its files and rows, or drop `num_examples` to have every window picked from a whole pass."
                )
            yield take(window, randomness.generator(seed, "window", number).permutation(size))

    def _picked(self, size: int, seed: int, number: int) -> Any:
        """Rows from all over one pass."""
        wanted = np.sort(randomness.generator(seed, "picked", number).choice(self.rows, size, replace=False))
        parts, seen = [], 0
        for batch in _batches(self.stream, self.name, self.rows):
            start, stop = np.searchsorted(wanted, [seen, seen + length(batch)])
            if stop > start:
                parts.append(take(batch, wanted[start:stop] - seen))
            seen += length(batch)
        return _joined(parts, self.name)


def survey(stream: Any, name: str, rows: int | None = None, count: bool = True) -> Survey:
    """Reads a pass of `rows` rows, or to the end.

    Past `checks.MAX_BYTES` it goes on only to `count` a stream that is known to end. If `rows` says beforehand that
    there is that much, it reads just the start.
    """
    sample = first = None
    seen = size = checksum = 0
    ordered, complete, rng = False, True, np.random.default_rng(0)
    ends = isinstance(stream, keras.utils.PyDataset) or stream.cardinality() >= 0
    for number, chunk in enumerate(_cut(_batches(stream, name, rows), name)):
        if number < 2:
            sample = chunk if sample is None else _joined([sample, chunk], name)
        else:  # Vitter's reservoir: each row takes a random place, if that is within the sample.
            places = rng.integers(seen + 1 + np.arange(length(chunk)))
            enters = places < length(sample)
            for kept, new in zip(tf.nest.flatten(sample), tf.nest.flatten(chunk), strict=True):
                kept[places[enters]] = new[enters]
        moments = _Moments(chunk)
        first = first or moments
        ordered |= first.unlike(moments)
        seen, size, checksum = seen + length(chunk), size + _bytes(chunk), (checksum + _checksum(chunk)) % 2**64
        if rows is not None:
            complete = number + 1 < _GLANCE or rows == seen or rows * size / seen <= checks.MAX_BYTES
        elif size > checks.MAX_BYTES and not (count and ends):
            complete = False
            if count:
                raise ValueError(
                    f"`{name}` has not ended after {seen:,} rows, and may never. Pass its rows as num_examples=."
                )
        if not complete:
            break
    if not complete:  # A stream that reshuffles starts with other rows each time, and is still the same data.
        checksum = _GLANCED.setdefault(stream, checksum)
    total = rows or seen
    sample = in_content_order(sample) if length(sample) == total else sample
    return Survey(stream, name, sample, total, randomness.digest(total, checksum), ordered, complete)
