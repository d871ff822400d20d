"""Randomness that depends only on a seed, a purpose and a step, so that runs repeat and resume."""

import contextlib
import contextvars
import functools
import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

_XLA = contextvars.ContextVar("xla", default=True)


def digest(*parts: Any) -> str:
    """A hash of nested lists, dicts, arrays and plain values that is the same in every process."""
    state = hashlib.sha256()

    def feed(part: Any) -> None:
        if isinstance(part, dict):
            feed(sorted(part.items()))
        elif isinstance(part, list | tuple):
            state.update(b"[")
            for item in part:
                feed(item)
            state.update(b"]")
        elif isinstance(part, np.ndarray) and part.dtype.kind == "O":
            feed(part.tolist())
        elif isinstance(part, np.ndarray):
            feed((part.shape, part.dtype.str))
            state.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            state.update(repr(part).encode() + b",")

    feed(parts)
    return state.hexdigest()[:32]


def derive(seed: int, *purpose: str | int) -> int:
    """An independent seed of 31 bits: XLA drops any bits past 32."""
    return int(digest(seed, purpose), 16) % 2**31


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(int(digest(seed, purpose), 16))


def _mixed(bits: tf.Tensor) -> tf.Tensor:
    """A bijection of 32 bits in which each bit flips every other half of the time (Wellons' "lowbias32")."""
    for shift, factor in ((16, 0x21F0AAAD), (15, 0x735A2D97)):
        bits = (bits ^ tf.bitwise.right_shift(bits, shift)) * factor
    return bits ^ tf.bitwise.right_shift(bits, 15)


def orders(keys: tf.Tensor, count: int) -> tf.Tensor:
    """For each of the int32 `keys`, an order of `count` things that depends on nothing else, on a new last axis."""
    bits = _mixed(_mixed(tf.bitcast(keys, tf.uint32))[..., None] + tf.bitcast(tf.range(count), tf.uint32))
    return tf.math.top_k(tf.bitcast(bits, tf.int32), count).indices


@functools.lru_cache(maxsize=32)
def _normal(shape: tuple[int, ...], dtype: str, xla: bool) -> Any:
    # It is compiled on its own, since its caller may be a graph that XLA cannot take.
    # TensorFlow's generators give a row other numbers when the rows beside it change, and take three times as long.
    def draw(key: tf.Tensor, step: tf.Tensor, streams: tf.Tensor) -> tf.Tensor:
        places = tf.range(math.prod(shape[1:]))
        key, step, streams, places = (tf.bitcast(part, tf.uint32) for part in (key, step, streams[:, None], places))
        inner, outer = _mixed(_mixed(_mixed(key) + step) + streams), _mixed(_mixed(_mixed(~streams) + key) + step)
        bits = tf.bitwise.right_shift(tf.bitcast(_mixed(_mixed(places + inner) ^ outer), tf.int32), 8)
        centred = (tf.cast(bits, dtype) + 0.5) / 2**23  # Exactly symmetric, and never ±1.
        return tf.reshape(math.sqrt(2) * tf.math.erfinv(centred), shape)

    with tf.init_scope():
        specs = (tf.TensorSpec(own, tf.int32) for own in ((), (), shape[:1]))
        return tf.function(draw, jit_compile=xla, autograph=False).get_concrete_function(*specs)


@contextlib.contextmanager
def allowing_xla(allowed: bool) -> Iterator[None]:
    """Without XLA, `normal` gives the same noise more slowly."""
    token = _XLA.set(allowed)
    try:
        yield
    finally:
        _XLA.reset(token)


def normal(
    shape: Sequence[int], key: tf.Tensor, step: tf.Tensor, dtype: str, streams: tf.Tensor | None = None
) -> tf.Tensor:
    """Standard normal noise for one step of a compiled loop. Each row is from its own stream, by default 0, 1, ..."""
    return _normal(tuple(shape), dtype, _XLA.get())(key, step, tf.range(shape[0]) if streams is None else streams)


@functools.lru_cache(maxsize=2)
def _shuffled(seed: int, rows: int, passes: int, number: int) -> np.ndarray:
    # Sorting random keys that end in the row's number is three times as fast as NumPy's shuffle.
    keys = np.random.default_rng([seed, number]).bit_generator.random_raw((passes, rows))
    keys <<= np.uint64(32)
    keys |= np.arange(rows, dtype=np.uint64)
    keys.sort(1)
    return keys.ravel().astype(np.int32)


def batches(seed: int, rows: int, batch_size: int, first: int, steps: int) -> np.ndarray:
    """Row numbers for `steps` batches from step `first` on, as `(steps, batch_size)`.

    Batches are cut from one shuffled pass after another, so each is full and every row counts alike.
    """
    passes = max(1, 2**15 // rows)  # Short passes are shuffled many at a time.
    start, stop, run = first * batch_size, (first + steps) * batch_size, passes * rows
    parts = [
        _shuffled(seed, rows, passes, number)[max(0, start - number * run) : stop - number * run]
        for number in range(start // run, -(-stop // run))
    ]
    return np.concatenate(parts).reshape(steps, batch_size)
