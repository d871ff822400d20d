"""The coordinates in which a prior is standard normal."""

from collections.abc import Iterable

import tensorflow as tf

from tfp_banana.gaussian.distribution import LowRankNormal
from tfp_banana.support import padding
from tfp_banana.support.trees import Tree

_RANK_STEP = 16


def padded_rank(size: int, rank: int) -> int:
    """Directions of length 0 fill the rank up, so that similar priors share a compiled loop."""
    return padding.size(rank, size, _RANK_STEP)


class Whitening(Tree):
    """The map w = mean + L z of a prior, on the last axis, in the network's precision.

    A learned prior's condition number reaches 1e6. In z it is 1, so one step size suits every direction.

    For a mixture of K components, the last axis but one is cut into K equal runs, and each run has its own map.
    """

    def __init__(self, parts: Iterable[tf.Tensor], dtype: str) -> None:
        """`parts` are the loc, scale, basis and stretch of a `LowRankNormal`, or of several stacked."""
        self.mean, self.scale, basis, self.stretch = (tf.cast(part, dtype) for part in parts)
        self.rank = padded_rank(*basis.shape[-2:])
        if added := self.rank - basis.shape[-1]:
            ends = [*[(0, 0)] * (basis.shape.rank - 1), (0, added)]
            basis, self.stretch = tf.pad(basis, ends), tf.pad(self.stretch, ends[1:], constant_values=1)
        self._directions = tf.linalg.matrix_transpose(basis)  # Long rows make faster products than 30-wide ones.

    @classmethod
    def of(cls, normal: LowRankNormal) -> "Whitening":
        return cls((normal.loc, normal.scale, normal.basis, normal.stretch), normal.dtype.name)

    def _along(self, x: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
        if self.rank == 0:
            return x
        if self._directions.shape.rank == 2:
            inside = tf.matmul(tf.reshape(x, (-1, x.shape[-1])), self._directions, transpose_b=True)
            inside *= tf.reshape(factor, (-1, self.rank)) - 1
            return x + tf.reshape(tf.matmul(inside, self._directions), tf.shape(x))
        count = self._directions.shape[0]
        runs = tf.reshape(x, (-1, count, x.shape[-2] // count, x.shape[-1]))
        inside = tf.einsum("tkcn,krn->tkcr", runs, self._directions) * (factor[:, None] - 1)
        return x + tf.reshape(tf.einsum("tkcr,krn->tkcn", inside, self._directions), tf.shape(x))

    @staticmethod
    def _per_run(values: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
        return values if values.shape.rank == 1 else tf.repeat(values, x.shape[-2] // values.shape[0], 0)

    def to_weights(self, z: tf.Tensor, stretch: tf.Tensor | None = None) -> tf.Tensor:
        """A single Gaussian can take another `stretch` for each vector."""
        along = self._along(z, self.stretch if stretch is None else stretch)
        return self._per_run(self.mean, z) + self._per_run(self.scale, z) * along

    def to_white(self, w: tf.Tensor) -> tf.Tensor:
        return self._along((w - self._per_run(self.mean, w)) / self._per_run(self.scale, w), 1 / self.stretch)

    def gradient_to_white(self, gradient: tf.Tensor) -> tf.Tensor:
        return self._along(gradient * self._per_run(self.scale, gradient), self.stretch)

    def gradient_to_weights(self, gradient: tf.Tensor) -> tf.Tensor:
        return self._along(gradient, 1 / self.stretch) / self._per_run(self.scale, gradient)
