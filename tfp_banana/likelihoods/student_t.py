"""Noise with outliers."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_banana.data import scaling
from tfp_banana.likelihoods.base import Columns, Given, Moments, cdf_of
from tfp_banana.likelihoods.noise import Noise
from tfp_banana.support import checks
from tfp_banana.support.unknown import Shape, Unknown


class StudentT(Noise):
    """Noise with heavy tails, so that a few wild labels do not drag the fit. Nor do they sway the target map.

    Args:
        scale: The size of the usual noise, as for `Gaussian`.
        df: The degrees of freedom, above 2. The fewer they are, the heavier the tails. None infers them, as "df".
    """

    _smooths, _is_robust = False, True

    def __init__(self, scale: float | str | None = None, df: float | None = None) -> None:
        super().__init__(scale)
        self.df = checks.optional(checks.finite, "df", df)
        if self.df is not None and self.df <= 2:
            raise ValueError(f"`df` must be above 2, or the labels have no standard deviation. Received: df={df!r}")

    def unknowns(self, shape: Shape) -> Sequence[Unknown]:
        inferred = [Unknown("df", shape[-1:] or (1,), lambda z: 2 + 3 * tf.exp(z))] if self.df is None else []
        return [*super().unknowns(shape), *inferred]

    def distribution(self, output: tf.Tensor, given: Given) -> tfd.Distribution:
        return tfd.StudentT(given.get("df", self.df), output, given["scale"])

    @property
    def _known(self) -> dict[str, float]:
        return super()._known | ({} if self.df is None else {"df": self.df})

    def _moments(self, y: np.ndarray, weights: np.ndarray, columns: Columns) -> Moments:
        return scaling.robust_moments(y, weights)


@cdf_of.register(tfd.StudentT)
def _cdf(distribution: tfd.StudentT, y: tf.Tensor) -> tf.Tensor:
    """TFP's own is many times slower."""
    z = tf.cast((y - distribution.loc) / distribution.scale, tf.float64)
    df = tf.cast(distribution.df, tf.float64) + tf.zeros_like(z)
    z += tf.zeros_like(df)
    tail = tf.math.betainc(df / 2, tf.ones_like(df) / 2, df / (df + z * z)) / 2
    return tf.cast(tf.where(z < 0, tail, 1 - tail), distribution.dtype)
