"""Uniform numbers from the Threefry generator, which is the fastest on a CPU.

TensorFlow has it only under XLA. `without_xla` gives the same numbers in ordinary operations, by the algorithm of
"Parallel Random Numbers: As Easy as 1, 2, 3". The first axis of a shape must be even.
"""

import math

import tensorflow as tf
from tensorflow import bitwise

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


def under_xla(shape: tuple[int, ...], seed: tf.Tensor, dtype: str) -> tf.Tensor:
    return tf.random.stateless_uniform(shape, seed, dtype=dtype, alg="threefry")


def _words(count: int, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Two random words for each value of a counter."""
    keys = tf.unstack(tf.bitcast(seed, tf.uint32))
    keys.append(keys[0] ^ keys[1] ^ _PARITY)
    first, second = tf.cast(tf.range(count), tf.uint32) + keys[0], keys[1]
    for turn in range(1, 6):
        for places in _ROTATIONS[(turn - 1) % 2]:
            first += second
            second = (bitwise.left_shift(second, places) | bitwise.right_shift(second, 32 - places)) ^ first
        first, second = first + keys[turn % 3], second + (keys[(turn + 1) % 3] + turn)
    return first, second


def without_xla(shape: tuple[int, ...], seed: tf.Tensor, dtype: str) -> tf.Tensor:
    if dtype == "float64":
        bits, spare = tf.bitcast(tf.stack(_words(math.prod(shape), seed), 1), tf.uint64), 12
    else:  # XLA gives the two words to neighbouring rows.
        halves = (tf.reshape(own, (shape[0] // 2, -1)) for own in _words(math.prod(shape) // 2, seed))
        bits, spare = tf.stack(list(halves), 1), 9
    return tf.reshape(tf.cast(bitwise.right_shift(bits, spare), dtype), shape) * 2.0 ** (spare - 8 * bits.dtype.size)
