"""The low-rank Gaussian for a basis that need not be orthonormal, such as some rows of one, or one that is trained."""

import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_banana.gaussian.distribution import LowRankNormal, as_low_rank, principal_axes

_NEGLIGIBLE = 1e-4  # A change of the variance along a direction.


class Marginal(LowRankNormal):
    """N(loc, S (I + U C Uᵀ) S), with S = diag(scale), U = `basis` and C = diag(stretch² - 1)."""

    def _change(self) -> tf.Tensor:
        return tf.linalg.diag(tf.square(self.stretch) - 1)

    def _core(self) -> tf.Tensor:
        """I + C UᵀU."""
        gram = tf.matmul(self.basis, self.basis, transpose_a=True)
        return tf.eye(gram.shape[0], dtype=gram.dtype) + self._change() @ gram

    def _loss_of_precision(self) -> tf.Tensor:
        """P, for which (I + U C Uᵀ)⁻¹ = I - U P Uᵀ."""
        return tf.linalg.solve(self._core(), self._change())

    def _distance(self, w: tf.Tensor) -> tf.Tensor:
        scaled = (tf.cast(w, tf.float64) - self.loc) / self.scale
        inside = tf.tensordot(scaled, self.basis, 1)
        lost = inside * tf.tensordot(inside, self._loss_of_precision(), 1)
        return tf.reduce_sum(tf.square(scaled), -1) - tf.reduce_sum(lost, -1)

    def _log_volume(self) -> tf.Tensor:
        core = self._core()  # Its eigenvalues are positive. XLA has no `slogdet`.
        pivots = tf.linalg.diag_part(tf.linalg.qr(core)[1])
        return tf.reduce_sum(tf.math.log(self.scale)) + tf.reduce_sum(tf.math.log(tf.abs(pivots))) / 2

    def _sample_n(self, n: tf.Tensor, seed: object = None) -> tf.Tensor:
        z, core = self._white().sample(n, seed=seed), self._core()
        root = tf.linalg.solve(tf.eye(core.shape[0], dtype=core.dtype) + tf.linalg.sqrtm(core), self._change())
        change = tf.matmul(z @ self.basis @ root, self.basis, transpose_b=True)
        return tf.cast(self.loc + self.scale * (z + change), self.dtype)


@tfd.RegisterKL(LowRankNormal, Marginal)
@tfd.RegisterKL(tfd.MultivariateNormalDiag, Marginal)
def _kl(q: tfd.Distribution, p: Marginal, name: str | None = None) -> tf.Tensor:
    q = as_low_rank(q, like=p)
    ratio, change = tf.convert_to_tensor(q.scale) / p.scale, tf.square(q.stretch) - 1
    seen = ratio[:, None] * p.basis
    overlap = tf.matmul(seen, q.basis, transpose_a=True)
    inside = tf.matmul(seen, seen, transpose_a=True) + tf.matmul(overlap * change, overlap, transpose_b=True)
    trace = tf.reduce_sum(ratio**2 * (1 + tf.linalg.matvec(tf.square(q.basis), change)))
    trace -= tf.reduce_sum(p._loss_of_precision() * inside)
    return tf.cast((trace + p._distance(q.loc) - q.loc.shape[0]) / 2 + p._log_volume() - q._log_volume(), q.dtype)


def orthonormal(basis: np.ndarray, stretch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The basis and stretch of the same Gaussian as a `LowRankNormal`, without the directions that hardly matter."""
    span = principal_axes(np.array(basis, np.float64, order="F"))[0]
    inside = span.T @ basis
    change, rotation = np.linalg.eigh((inside * (stretch**2 - 1)) @ inside.T)
    if (change <= -1).any():
        raise ValueError(
            "The prior's factor has grown until some direction has no variance left, so it is no Gaussian. Train it "
            "with a lower learning rate, or leave it to PretrainPrior."
        )
    kept = np.abs(change) > _NEGLIGIBLE
    return span @ rotation[:, kept], np.sqrt(1 + change[kept])
