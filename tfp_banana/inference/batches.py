"""The labelled rows on the device, and which of them each step takes."""

import dataclasses
import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_banana.data import label_mask
from tfp_banana.layers.main_effect import MainEffect
from tfp_banana.likelihoods.base import Units
from tfp_banana.prediction.predictor import Examples, Predictor
from tfp_banana.support import checks, padding, randomness

_FULL_BATCH, _BATCH = 512, 256  # Up to the first, a step always takes all the rows.
_CHEAP_ROWS, _CHEAP_STEP = 2048, 2**22  # It also does up to these rows, and rows × weights.
_FOR_TABLES, _FOR_EFFECTS = 2**23, 2**28  # The multiplications of one pass.

Windows = Callable[[int, int, int], Iterator[Examples]]
"""`streams.Survey.windows`, as checked examples."""


def whole_table(predictor: Predictor, rows: int, row_cost: int) -> int | None:
    """All the rows, if they are a table that a sampler should see whole.

    On minibatches each chain stays near one function. That predicts well, but is too few draws for the interval of an
    effect, and it understates the spread of groups.
    """
    has_effects = predictor.effects or any(isinstance(block.layer, MainEffect) for block in predictor.network.blocks)
    affordable = _FOR_EFFECTS if has_effects else _FOR_TABLES if predictor.encoder.tabular else 0
    return rows if rows * row_cost <= affordable else None


def default_batch_size(rows: int, weights: int) -> int:
    """A full batch has no noise, and so allows far longer steps. That pays while it is cheap."""
    return rows if rows <= _FULL_BATCH or (rows <= _CHEAP_ROWS and rows * weights <= _CHEAP_STEP) else _BATCH


class Batches(NamedTuple):
    """All that a compiled loop knows of the labels. It is an argument, so other labels need no new compilation.

    Attributes:
        data: Features, each head's labels in the network's units, the columns that they read, which labels count
            under the number of each head that has gaps, and row weights.
        rows: `(steps, batch_size)`: the rows of `data` that each step takes.
        units: Those of the heads.
        key: A seed, and the number of the first step, for any layers that are random.
    """

    data: Any
    rows: Any
    units: list[Units]
    key: Any


class Minibatches:
    """Rows that are all in memory.

    Attributes:
        rows: How many there are in one pass.
        longest: The most steps that one `Batches` can serve.
        cycle: The steps over which the errors of the batches cancel.
        is_full: Whether every step has the same rows, and so no noise.
        examples: The rows, unless they come from a stream.
        validation: Some that the user has set apart, if any.
        may_be_memorised: Whether only those can say how sure a model may be.
    """

    longest = 2**31
    validation: Examples | None = None
    may_be_memorised = False
    _padded: Any = None

    def __init__(self, predictor: Predictor, examples: Examples, batch_size: int, rows: int | None = None) -> None:
        self._predictor, self.batch_size, self.rows = predictor, batch_size, rows or len(examples)
        self.is_full = rows is None and batch_size == self.rows and not predictor.network.augmenting
        self.cycle = math.inf if predictor.network.augmenting else self.rows / batch_size
        self.examples = None if rows else examples
        self.total_weight = float(examples.weights.mean()) * self.rows
        self._units = predictor.units
        held = examples if rows is None else examples.take(slice(1))
        self._data = tf.nest.map_structure(tf.constant, self._prepared(held))

    @property
    def shapes(self) -> Any:
        """What other minibatches must share for a compiled loop to take them."""
        leaves = [(tuple(part.shape[1:]), part.dtype.name) for part in tf.nest.flatten(self._data)]
        return leaves, self._held, self.rows, self.batch_size, self.is_full

    @property
    def _held(self) -> int:
        """How many rows are on the device."""
        return self.rows

    def _prepared(self, examples: Examples) -> Any:
        dtype, pairs = self._predictor.dtype, zip(self._predictor.heads, examples.labels, strict=True)
        # The only place where the size of the data enters.
        weights = (examples.weights * self.rows / self.batch_size).astype(dtype)
        counted = {i: m.astype(dtype) for i, m in enumerate(map(label_mask.counted, examples.labels)) if m is not None}
        return examples.features, [head.to_network(y) for head, y in pairs], examples.columns, counted, weights

    def _reach(self, step: int) -> None:
        """Brings the rows of `longest` steps from `step` on to the device."""

    def _indices(self, seed: int, first: int, count: int, replace: bool) -> np.ndarray:
        if not replace:
            return randomness.batches(seed, self.rows, self.batch_size, first, count)
        generators = (np.random.default_rng([seed, first + i]) for i in range(count))
        return np.array([rng.integers(self.rows, size=self.batch_size) for rng in generators])

    def row_numbers(self, seed: int, first: int, count: int) -> np.ndarray:
        """The places among `examples` of the rows of each step of a `block`."""
        if self.is_full:
            return np.tile(np.arange(self.rows), (count, 1))
        return randomness.batches(seed, self.rows, self.batch_size, first, count)

    def block(self, seed: int, first: int, count: int, length: int, replace: bool = False) -> Batches:
        """Those of `count` steps from `first` on, padded to `length` steps so that the shape never changes."""
        self._reach(first)
        rows = np.zeros((length, 1 if self.is_full else self.batch_size), np.int32)
        if not self.is_full:
            rows[:count] = self._indices(seed, first, count, replace)
        return self.blank()._replace(rows=rows, key=np.array([randomness.derive(seed, "layers") // 2, first], np.int32))

    def spare(self, rng: np.random.Generator, step: int) -> Batches:
        """One batch that is independent of those of the steps."""
        self._reach(step)
        rows = rng.choice(self._held, self.batch_size, replace=False)
        return self.blank()._replace(
            rows=rows[None].astype(np.int32), key=np.array([zlib.crc32(rows.data) // 4, step], np.int32)
        )

    def padded(self, batches: Batches, row_cost: int, length: int) -> Batches:
        """With rows of no weight up to a usual size, and room for `length` steps. Not for batch statistics."""
        if self._padded is None:
            rest, weights = padding.padded(self._data[:-1], self._data[-1], row_cost)
            self._padded = *rest, weights
        return batches._replace(data=self._padded, rows=self._for_steps(batches.rows, length))

    def _for_steps(self, rows: np.ndarray, length: int) -> np.ndarray:
        return np.zeros((1, 1), np.int32) if self.is_full else np.resize(rows, (length, self.batch_size))

    def blank(self) -> Batches:
        """One batch to trace with."""
        return Batches(self._data, np.zeros((1, self.batch_size), np.int32), self._units, np.zeros(2, np.int32))


class StreamedMinibatches(Minibatches):
    """A stream of `rows` rows, of which `sample` is a sample. Two windows of it are on the device at a time.

    A window has about `window` rows. Unless they come `in_passes`, the windows are independent samples.
    """

    def __init__(
        self,
        predictor: Predictor,
        sample: Examples,
        batch_size: int,
        rows: int,
        windows: Windows,
        seed: int,
        in_passes: bool,
        window: int,
    ) -> None:
        super().__init__(predictor, sample, batch_size, rows)
        self.cycle = self.cycle if in_passes else math.inf
        self.longest = max(1, window // batch_size)
        self._size = self.longest * batch_size
        size = self._held * sum(part[:1].nbytes for part in sample.table.columns.values())
        checks.within_memory(f"Two batches of {batch_size:,} rows", size, "Lower `batch_size`.")
        self._windows, self._seed = windows, seed
        self._source: Iterator[Examples] | None = None
        self._pair: list[Any] = []
        self._first = 0

    @property
    def _held(self) -> int:
        return 2 * self._size

    def padded(self, batches: Batches, row_cost: int, length: int) -> Batches:
        """Its windows have one size already."""
        return batches._replace(rows=self._for_steps(batches.rows, length))

    def _prepared(self, examples: Examples) -> Any:
        """Any window may turn out to lack a label."""
        return super()._prepared(dataclasses.replace(examples, labels=list(map(np.ma.asarray, examples.labels))))

    def _reach(self, step: int) -> None:
        number = step // self.longest
        if self._source is None or number != self._first:
            source, self._source = self._source, None  # After an interrupt in here, reading starts over.
            kept = self._pair[1:]
            if source is None or number != self._first + 1:
                source, kept = self._windows(self._size, self._seed, number), []
            self._pair = [*kept, *(self._prepared(next(source)) for _ in range(2 - len(kept)))]
            self._data = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *self._pair)
            self._first, self._source = number, source

    def _indices(self, seed: int, first: int, count: int, replace: bool) -> np.ndarray:
        start = first % self.longest * self.batch_size
        return np.arange(start, start + count * self.batch_size).reshape(count, -1)
