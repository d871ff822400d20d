"""The family that learned priors belong to."""

from typing import Any, Self

import keras
import numpy as np

from tfp_banana.gaussian.distribution import arrays, from_covariance
from tfp_banana.priors.prior import Prior


@keras.saving.register_keras_serializable("tfp_banana")
class LowRank(Prior):
    """w = mean + scale * (I + U diag(stretch - 1) Uᵀ) z, with z standard normal and U = `basis`.

    `PretrainPrior` makes these. Weights are ordered layer by layer, each variable flattened by rows.

    Args:
        mean: A vector with one entry per weight.
        scale: The square root of the diagonal D: a positive number or vector.
        basis: A `(weights, rank)` matrix with orthonormal columns, or None for a diagonal prior.
        stretch: For each column of `basis`, how much that direction is widened (above 1) or tightened.

    Examples:
        >>> prior = LowRank.from_covariance(mean, sigma=0.01, factor=v)  # σ²I + VVᵀ
    """

    is_informative = True

    def __init__(self, mean: Any, scale: Any, basis: Any = None, stretch: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._assign(mean, scale, basis, stretch)

    @classmethod
    def from_covariance(cls, mean: Any, sigma: Any, factor: Any, **kwargs: Any) -> Self:
        """N(mean, diag(sigma²) + VVᵀ), the form of the paper and of SWAG, converted exactly.

        Args:
            mean: A vector with one entry per weight.
            sigma: A positive number or vector.
            factor: V, of shape `(weights, rank)`. Its columns may be collinear.
        """
        sigma, factor = np.asarray(sigma, np.float64), np.asarray(factor)
        if not np.all(sigma > 0):
            raise ValueError("`sigma` must be positive: at 0 the prior has no density. Try 1e-4.")
        if factor.ndim != 2 or factor.shape[:1] != np.shape(mean) or sigma.shape not in ((), np.shape(mean)):
            raise ValueError(
                "`mean` must have shape (weights,), `sigma` that or (), and `factor` (weights, rank). "
                f"Received {np.shape(mean)}, {sigma.shape} and {factor.shape}."
            )
        if not np.isfinite(factor).all():
            raise ValueError("`factor` holds NaN or infinity.")
        return cls(*arrays(from_covariance(np.asarray(mean), sigma, factor, "float64")), **kwargs)

    @property
    def rank(self) -> int:
        """The number of directions that are widened or tightened."""
        return int(self._require()[-1].shape[0])

    @classmethod
    def _blank(cls, arguments: dict[str, Any], **kwargs: Any) -> Self:
        prior = cls.__new__(cls)
        Prior.__init__(prior, **kwargs)
        return prior
