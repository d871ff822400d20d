"""Bayesian Keras models that obey what you know."""

from tfp_banana import callbacks, datasets, exceptions, knowledge, likelihoods, preprocessing, priors
from tfp_banana.auditing import audit
from tfp_banana.model import BayesianModel, load_model
from tfp_banana.priors.loading import load_prior

__version__ = "0.1.0"
__all__ = [
    "BayesianModel",
    "audit",
    "callbacks",
    "datasets",
    "exceptions",
    "knowledge",
    "likelihoods",
    "load_model",
    "load_prior",
    "preprocessing",
    "priors",
]
