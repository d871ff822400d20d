"""Randomness that depends only on a seed, a purpose and a step, so that runs repeat and resume."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf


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
            state.update(np.ascontiguousarray(part).tobytes())
        else:
            state.update(repr(part).encode() + b",")

    feed(parts)
    return state.hexdigest()[:32]


def derive(seed: int, *purpose: str | int) -> int:
    """An independent seed of 31 bits: XLA drops any bits past 32."""
    return int(digest(seed, purpose), 16) % 2**31


def generator(seed: int, *purpose: str | int) -> np.random.Generator:
    return np.random.default_rng(int(digest(seed, purpose), 16))


@functools.lru_cache(maxsize=32)
def _threefry(shape: tuple[int, ...], dtype: str) -> Any:
    # Threefry is the fastest generator on a CPU. It exists only under XLA, so it is compiled on its own.
    def draw(seed: tf.Tensor) -> tf.Tensor:
        return tf.random.stateless_normal(shape, seed, dtype=dtype, alg="threefry")

    with tf.init_scope():
        return tf.function(draw, jit_compile=True, autograph=False).get_concrete_function(tf.TensorSpec([2], tf.int32))


def normal(shape: Sequence[int], key: tf.Tensor, step: tf.Tensor, dtype: str) -> tf.Tensor:
    """Standard normal noise for one step of a compiled loop."""
    return _threefry(tuple(shape), dtype)(tf.stack([key, step]))


def batches(seed: int, rows: int, batch_size: int, first: int, steps: int) -> np.ndarray:
    """Row numbers for `steps` batches from step `first` on, as `(steps, batch_size)`.

    Batches are cut from one shuffled pass after another, so each is full and every row counts alike.
    """
    start, stop = first * batch_size, (first + steps) * batch_size
    passes = range(start // rows, -(-stop // rows))
    order = np.concatenate([np.random.default_rng([seed, number]).permutation(rows) for number in passes])
    offset = start - passes.start * rows
    return order[offset : offset + stop - start].reshape(steps, batch_size).astype(np.int32)
