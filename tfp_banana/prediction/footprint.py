"""Where the rows of a fit lie, without those rows: their principal axes, and a few centres along them."""

import dataclasses
from typing import Any, Self

import numpy as np
import scipy.cluster.vq
import tensorflow as tf
from sklearn.utils.extmath import randomized_svd

from tfp_banana.support.stored import Stored

FEWEST_ROWS, MOST_FEATURES = 20, 4096
_MOST_AXES, _MOST_CENTRES, _ROWS_EACH = 32, 24, 5  # A centre is the mean of that many rows at least.
_RIDGE = 0.05  # Of a feature's mean variance. It keeps an axis on which no row varies from counting without end.
_INSIDE, _LEAST_REACH = 0.99, 0.5


def _side_by_side(features: Any) -> tf.Tensor | None:
    """The features side by side, if all are flat floats. A distance between pixels or tokens would mean little."""
    parts = [tf.convert_to_tensor(part) for part in tf.nest.flatten(features)]
    if not all(part.dtype.is_floating and part.shape.rank <= 2 and None not in part.shape[1:] for part in parts):
        return None
    matrix = tf.concat([tf.cast(part if part.shape.rank == 2 else part[:, None], tf.float32) for part in parts], 1)
    return matrix if matrix.shape[1] <= MOST_FEATURES else None


@dataclasses.dataclass(frozen=True, eq=False)
class Footprint(Stored):
    """A row's distance is that to the nearest centre along the axes, and that from the axes, in standard deviations.

    Attributes:
        scale: What each feature is divided by.
        axes: `(features, axes)`, orthonormal.
        spreads: Those along the axes, and last that along any other direction.
        reach: The distance that one in a hundred new rows exceeds, if they are like those of the fit.
    """

    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    spreads: np.ndarray
    centres: np.ndarray
    reach: float = 1.0

    @classmethod
    def of(cls, features: Any, in_own_units: bool) -> Self | None:
        """From rows in a random order. Features `in_own_units` are standardised each, and others together."""
        if (matrix := _side_by_side(features)) is None or len(rows := matrix.numpy()) < FEWEST_ROWS:
            return None
        spreads = rows.std(0) if in_own_units else np.full_like(rows[0], np.sqrt(rows.var(0).mean()))
        scale, halves = np.where(spreads > 1e-6 * np.abs(rows).max(0), spreads, 1), np.array_split(rows, 2)
        unseen = [cls._around(own, scale)(other) for own, other in (halves, halves[::-1])]
        return cls._around(rows, scale).replace(reach=max(float(np.quantile(np.hstack(unseen), _INSIDE)), _LEAST_REACH))

    @classmethod
    def _around(cls, rows: np.ndarray, scale: np.ndarray) -> Self:
        centred = (rows - rows.mean(0)) / scale
        count = min(_MOST_AXES, rows.shape[1], len(rows) // _ROWS_EACH)
        axes = randomized_svd(centred, count, n_iter=2, random_state=0)[2].T
        along, varied = centred @ axes, max(count + 1, np.count_nonzero(np.ptp(rows, axis=0)))
        rest = np.square(centred - along @ axes.T).sum(1).mean() / (varied - count)
        spreads = np.sqrt(np.append(along.var(0), rest) + _RIDGE, dtype=np.float32)
        points = along / spreads[:-1]
        first = points[: max(2, min(_MOST_CENTRES, len(rows) // (2 * _ROWS_EACH)))]
        centres = scipy.cluster.vq.kmeans(points, first)[0]
        sizes = np.bincount(scipy.cluster.vq.vq(points, centres)[0], minlength=len(centres))
        return cls(rows.mean(0), scale, axes, spreads, centres[sizes >= min(_ROWS_EACH, int(sizes.max()))])

    def __call__(self, features: Any) -> tf.Tensor:
        """Each row's distance, in reaches."""
        centred = (_side_by_side(features) - self.mean) / self.scale
        along = centred @ self.axes
        rest = tf.reduce_sum(tf.square(centred - along @ self.axes.T), 1) / self.spreads[-1] ** 2
        nearest = tf.reduce_min(tf.reduce_sum(tf.square((along / self.spreads[:-1])[:, None] - self.centres), 2), 1)
        return tf.sqrt(nearest + rest) / self.reach
