"""A Gaussian whose precision is a diagonal plus a term of low rank, in a form that can be optimised."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf


@tf.custom_gradient
def _inverted(matrix: tf.Tensor) -> tuple[tuple[tf.Tensor, tf.Tensor], Callable[..., tf.Tensor]]:
    """The inverse and the log-determinant of a positive definite matrix, by sweeping each pivot in turn.

    XLA takes seconds to compile a Cholesky factorisation, its solves and their gradients.
    """

    def sweep(k: tf.Tensor, a: tf.Tensor, log_determinant: tf.Tensor) -> tuple[tf.Tensor, ...]:
        row, here = tf.gather(a, k), tf.one_hot(k, a.shape[0], dtype=a.dtype)
        pivot, others = tf.gather(row, k), 1 - here
        line = row * others - here
        return k + 1, a * others * others[:, None] - line * line[:, None] / pivot, log_determinant + tf.math.log(pivot)

    start = (0, tf.stop_gradient(matrix), tf.zeros((), matrix.dtype))
    _, swept, log_determinant = tf.while_loop(lambda k, *_: k < matrix.shape[0], sweep, start)

    def gradient(of_inverse: tf.Tensor, of_log_determinant: tf.Tensor) -> tf.Tensor:
        return -of_log_determinant * swept - swept @ of_inverse @ swept

    return (-swept, log_determinant), gradient


def stretch_of(length: np.ndarray) -> np.ndarray:
    return 1 / np.hypot(1, length)


class Tightening:
    """N(0, (I + AAᵀ)⁻¹) for the `factor` A: a Gaussian in units of its scales S. Vectors lie along rows.

    (I + AAᵀ)⁻¹(z + A·extra) has that covariance if z and `extra` are standard normal, and needs only a small inverse.
    """

    def __init__(self, scale: tf.Tensor, factor: tf.Tensor) -> None:
        self.scale, self.factor = scale, factor
        gram = tf.cast(tf.matmul(self.factor, self.factor, transpose_a=True), tf.float64)
        # The ridge grows with each column, whose float32 rounding could otherwise make the matrix indefinite.
        ridge = 1 + 1e-7 * math.sqrt(gram.shape[0]) * tf.linalg.diag_part(gram)
        inverse, log_determinant = _inverted(gram + tf.linalg.diag(ridge))
        self.inverse, self._log_determinant = tf.cast(inverse, scale.dtype), tf.cast(log_determinant, scale.dtype)
        self._solved = self.factor @ self.inverse

    def draw(self, z: tf.Tensor, extra: tf.Tensor | float = 0.0) -> tf.Tensor:
        """Without `extra`, this multiplies by the covariance."""
        return z - tf.matmul(z @ self.factor - extra, self._solved, transpose_b=True)

    def along(self, z: tf.Tensor) -> tf.Tensor:
        """The gradient that `extra` gets from that of a draw."""
        return z @ self._solved

    def seen(self, z: tf.Tensor, extra: tf.Tensor) -> tf.Tensor:
        """Aᵀ times the draw, without the cancellation of that product."""
        return extra + self.along(z) - extra @ self.inverse

    def extra_kl(self) -> tf.Tensor:
        """What the factor adds to the Gaussian's KL from N(0, I)."""
        return (self._log_determinant - tf.reduce_sum(tf.square(self.scale)[:, None] * self._solved * self.factor)) / 2


def diagonal_kl(log_scale: tf.Tensor) -> tf.Tensor:
    """That of N(0, S²) from N(0, I)."""
    return tf.reduce_sum((tf.exp(2 * log_scale) - 1) / 2 - log_scale)


def tightened(log_scale: tf.Tensor, factor: tf.Tensor, z: tf.Tensor, extra: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Draws from N(0, S (I + AAᵀ)⁻¹ S) with S = exp(log_scale), and its KL to N(0, I)."""
    scale, kl = tf.exp(log_scale), diagonal_kl(log_scale)
    if factor.shape[1] == 0:
        return scale * z, kl
    part = Tightening(scale, factor)
    return scale * part.draw(z, extra), kl + part.extra_kl()
