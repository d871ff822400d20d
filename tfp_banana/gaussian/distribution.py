"""The low-rank Gaussian as a TFP distribution. Time and memory are linear in the number of weights."""

import math
from typing import Any

import numpy as np
import scipy.linalg
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd


def stretch_along(x: tf.Tensor, basis: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """(I + U diag(factor - 1) Uᵀ) x, for the last axis of `x`."""
    if basis.shape[1] == 0:
        return x
    flat = tf.reshape(x, (-1, basis.shape[0]))
    change = tf.matmul(tf.matmul(flat, basis) * (factor - 1), basis, transpose_b=True)
    return x + tf.reshape(change, tf.shape(x))


class LowRankNormal(tfd.Distribution):
    """w = loc + scale * (I + U diag(stretch - 1) Uᵀ) z, with z standard normal and U = `basis`.

    The algebra runs in float64 whatever `dtype` the values have: a stretch of 1e4, which σ = 1e-3 in the
    paper's form gives, cancels most digits of a float32.
    """

    def __init__(
        self, loc: Any, scale: Any, basis: Any, stretch: Any, dtype: Any = "float32", name: str = "LowRankNormal"
    ) -> None:
        parameters = dict(locals())
        self.loc, self.scale, self.basis, self.stretch = loc, scale, basis, stretch
        super().__init__(
            dtype=tf.as_dtype(dtype),
            reparameterization_type=tfd.FULLY_REPARAMETERIZED,
            validate_args=False,
            allow_nan_stats=False,
            parameters=parameters,
            name=name,
        )

    @classmethod
    def _parameter_properties(cls, dtype: Any, num_classes: Any = None) -> dict[str, Any]:
        ranks = {"loc": 1, "scale": 1, "basis": 2, "stretch": 1}
        return {key: tfp.util.ParameterProperties(event_ndims=rank) for key, rank in ranks.items()}

    def _event_shape(self) -> tf.TensorShape:
        return tf.TensorShape(self.loc.shape)

    def _event_shape_tensor(self) -> tf.Tensor:
        return tf.shape(self.loc)

    def _white(self) -> tfd.Distribution:
        return tfd.Sample(tfd.Normal(tf.constant(0, tf.float64), 1), self.loc.shape)

    def _distance(self, w: tf.Tensor) -> tf.Tensor:
        """The squared length of `w` where the distribution is standard normal."""
        white = stretch_along((tf.cast(w, tf.float64) - self.loc) / self.scale, self.basis, 1.0 / self.stretch)
        return tf.reduce_sum(tf.square(white), -1)

    def _log_volume(self) -> tf.Tensor:
        return tf.reduce_sum(tf.math.log(self.scale)) + tf.reduce_sum(tf.math.log(self.stretch))

    def _sample_n(self, n: Any, seed: Any = None) -> tf.Tensor:
        z = self._white().sample(n, seed=seed)
        return tf.cast(self.loc + self.scale * stretch_along(z, self.basis, self.stretch), self.dtype)

    def _log_prob(self, w: tf.Tensor) -> tf.Tensor:
        constant = self.loc.shape[0] * math.log(2 * math.pi)
        return tf.cast(-(self._distance(w) + constant) / 2 - self._log_volume(), self.dtype)

    def _mean(self) -> tf.Tensor:
        return tf.cast(self.loc, self.dtype)

    def _mode(self) -> tf.Tensor:
        return self._mean()

    def _variance(self) -> tf.Tensor:
        return tf.cast(tf.square(self.scale) * _diagonal(self.basis, tf.square(self.stretch)), self.dtype)

    def _entropy(self) -> tf.Tensor:
        return tf.cast(self._log_volume() + self.loc.shape[0] * (1 + math.log(2 * math.pi)) / 2, self.dtype)


def _diagonal(basis: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """The diagonal of I + U diag(factor - 1) Uᵀ."""
    return 1 + tf.linalg.matvec(tf.square(basis), factor - 1)


def as_low_rank(distribution: tfd.Distribution, like: tfd.Distribution) -> LowRankNormal:
    """For its KL with `like`."""
    if distribution.event_shape != like.event_shape:
        sizes = distribution.event_shape[0], like.event_shape[0]
        raise ValueError(f"The priors cover {sizes[0]} and {sizes[1]} weights, so have no KL.")
    if isinstance(distribution, LowRankNormal):
        return distribution
    loc, scale = (tf.cast(part, tf.float64) for part in (distribution.mean(), distribution.stddev()))
    empty = tf.zeros((loc.shape[-1], 0), tf.float64)
    return LowRankNormal(loc, scale, empty, tf.zeros(0, tf.float64), distribution.dtype)


@tfd.RegisterKL(LowRankNormal, LowRankNormal)
@tfd.RegisterKL(LowRankNormal, tfd.MultivariateNormalDiag)
@tfd.RegisterKL(tfd.MultivariateNormalDiag, LowRankNormal)
def _kl(q: tfd.Distribution, p: tfd.Distribution, name: str | None = None) -> tf.Tensor:
    q, p = as_low_rank(q, p), as_low_rank(p, q)
    ratio = tf.convert_to_tensor(q.scale) / p.scale
    covariance, precision = tf.square(q.stretch), 1 / tf.square(p.stretch)
    overlap = tf.matmul(p.basis, ratio[:, None] * q.basis, transpose_a=True)
    trace = tf.reduce_sum(ratio**2 * (_diagonal(q.basis, covariance) + _diagonal(p.basis, precision) - 1))
    trace += tf.reduce_sum((precision - 1)[:, None] * overlap**2 * (covariance - 1))
    return tf.cast((trace + p._distance(q.loc) - q.loc.shape[0]) / 2 + p._log_volume() - q._log_volume(), q.dtype)


def arrays(normal: LowRankNormal) -> list[np.ndarray]:
    return [np.asarray(part) for part in (normal.loc, normal.scale, normal.basis, normal.stretch)]


def from_covariance(mean: np.ndarray, sigma: np.ndarray | float, factor: np.ndarray, dtype: str) -> LowRankNormal:
    """N(mean, diag(sigma²) + VVᵀ), where V is `factor`."""
    sigma, factor = np.asarray(sigma, np.float64), np.array(factor, np.float64, order="F")
    factor /= sigma[..., None]
    basis, values = principal_axes(factor)
    return LowRankNormal(mean, np.broadcast_to(sigma, np.shape(mean)), basis, np.hypot(1, values), dtype)


def of_path(variance: np.ndarray, deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """σ and V of SWAG's covariance diag(σ²) + VVᵀ, from deviations of shape `(snapshots, size)`."""
    return np.sqrt(np.maximum(variance, 0) / 2), deviations.T / np.sqrt(2 * max(1, len(deviations) - 1))


def principal_axes(factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The left singular vectors and values of a tall float64 matrix, which is overwritten.

    Directions that collinear columns leave empty are dropped.
    """
    if factor.shape[1] == 0:
        return factor, np.zeros(0)
    q, r = scipy.linalg.qr(factor, mode="economic", overwrite_a=True, check_finite=False)
    rotation, values, _ = np.linalg.svd(r, full_matrices=False)
    for start in range(0, len(q), 2**16):
        q[start : start + 2**16] = q[start : start + 2**16] @ rotation
    rank = int(np.sum(values > 1e-12 * values[0]))
    return q[:, :rank], values[:rank]


def compose(
    outer: tuple[np.ndarray, np.ndarray], diagonal: np.ndarray, inner: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The (basis, stretch) of S for which outer · diagonal · inner and diagonal · S have one covariance."""
    (u, s), (v, t) = outer, inner
    if not len(s):
        return inner
    # F = diagonal⁻¹ · outer · diagonal · inner is the identity outside the span of these columns.
    left, right = u / diagonal[:, None], u * diagonal[:, None]
    span, _ = principal_axes(np.hstack([left, right, v]))
    image = span + (v * (t - 1)) @ (v.T @ span)
    image += (left * (s - 1)) @ (right.T @ image)
    rotation, stretch, _ = np.linalg.svd(span.T @ image)
    return span @ rotation, stretch
