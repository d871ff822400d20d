"""Linear regression with known noise, whose posterior has a closed form."""

import dataclasses

import keras
import numpy as np
import tensorflow_probability as tfp

import tfp_banana as banana

ROWS, FEATURES, NOISE = 203, 4, 0.7


@dataclasses.dataclass
class Problem:
    x: np.ndarray
    y: np.ndarray
    prior: banana.priors.Prior
    prior_mean: np.ndarray
    prior_covariance: np.ndarray

    def exact(self, beta=1.0, weights=1.0):
        design = np.c_[self.x, np.ones(ROWS)]
        weighted = design.T * weights / NOISE**2
        precision = beta * np.linalg.inv(self.prior_covariance)
        covariance = np.linalg.inv(precision + weighted @ design)
        return covariance @ (precision @ self.prior_mean + weighted @ self.y), covariance

    def model(self, dtype=None, **compile_arguments):
        net = keras.Sequential(
            [
                keras.Input((FEATURES,), dtype="float64" if dtype == "float64" else None),
                keras.layers.Dense(1, dtype=dtype),
            ]
        )
        model = banana.BayesianModel(net, self.prior, seed=1, target=None)
        model.compile(loss=banana.likelihoods.Gaussian(NOISE), **compile_arguments)
        return model


def problem(kind):
    rng = np.random.default_rng(7)
    mixing = np.eye(FEATURES) + 0.3 * rng.standard_normal((FEATURES, FEATURES))
    x = (rng.standard_normal((ROWS, FEATURES)) @ mixing).astype("float32")
    y = x @ [0.5, -0.3, 0.2, 0.0] + 0.4 + NOISE * rng.standard_normal(ROWS)
    size = FEATURES + 1
    if kind == "isotropic":
        return Problem(x, y, banana.priors.Isotropic(0.5), np.zeros(size), 0.25 * np.eye(size))
    # About as strong as the data in three directions, so that a wrong prior term would show.
    mean, factor = np.array([0.4, -0.2, 0.2, 0.1, 0.3]), 0.4 * rng.standard_normal((size, 2))
    prior = banana.priors.LowRank.from_covariance(mean, 0.06, factor)
    return Problem(x, y, prior, mean, 0.06**2 * np.eye(size) + factor @ factor.T)


def weights_of(model):
    """The draws of the weights, read through the public predictions on unit vectors."""
    outputs = model.predict_draws(np.r_[np.eye(FEATURES), np.zeros((1, FEATURES))])[..., 0].astype(np.float64)
    return np.c_[outputs[:, :-1] - outputs[:, -1:], outputs[:, -1]]


def assert_matches(model, chains, mean, covariance, tolerance, least_ess=2000):
    """Compares along each weight and each principal axis, where the stiffest direction shows any heat."""
    axes = np.c_[np.eye(len(mean)), np.linalg.eigh(covariance)[1]]
    standard = (weights_of(model) - mean) @ axes / np.sqrt(np.diag(axes.T @ covariance @ axes))
    by_chain = standard.reshape(-1, chains, axes.shape[1])
    ess = tfp.mcmc.effective_sample_size(by_chain, cross_chain_dims=1, filter_beyond_positive_pairs=True).numpy()
    ess = np.where(ess > 0, np.minimum(ess, len(standard)), len(standard))
    assert ess.min() >= least_ess, f"ESS {ess.min():.0f}"
    assert np.all(np.abs(standard.mean(0)) < 4.5 / np.sqrt(ess)), "means differ"
    print(f"ESS {ess.min():.0f}, variance ratios {standard.var(0).min():.3f} to {standard.var(0).max():.3f}")
    assert np.abs(standard.var(0) - 1).max() < tolerance, f"variances differ: {standard.var(0)}"
