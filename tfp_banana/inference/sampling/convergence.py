"""Whether chains agree, judged on their predictions: weights differ between chains even when functions do not."""

import numpy as np
import tensorflow_probability as tfp

MIN_DRAWS = 8
DISAGREE = 1.2
"""The median R-hat above which `fit` warns."""


def r_hat(draws: np.ndarray) -> np.ndarray:
    """Split R-hat of `(draws, chains, ...)`, as a ratio of standard deviations; TFP's is one of variances."""
    ratio = tfp.mcmc.potential_scale_reduction(draws.astype(np.float64), split_chains=True).numpy()
    return np.where(np.ptp(draws, axis=(0, 1)) == 0, 1.0, np.sqrt(ratio))


def effective_sample_size(draws: np.ndarray) -> np.ndarray:
    """Over all chains of `(draws, chains, ...)`, and at most their number of draws."""
    total, across = draws.shape[0] * draws.shape[1], 1 if draws.shape[1] > 1 else None
    found = tfp.mcmc.effective_sample_size(
        draws.astype(np.float64), filter_beyond_positive_pairs=True, cross_chain_dims=across
    ).numpy()
    return np.where(found > 0, np.minimum(found, total), total).reshape(draws.shape[2:])
