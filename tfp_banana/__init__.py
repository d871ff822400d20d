"""Bayesian Keras models that obey what you know."""

from tfp_banana import (
    calibration,
    callbacks,
    datasets,
    estimators,
    exceptions,
    knowledge,
    layers,
    likelihoods,
    measures,
    plots,
    preprocessing,
    priors,
    summary,
)
from tfp_banana.auditing import audit
from tfp_banana.comparison import compare, cross_validate
from tfp_banana.model import BayesianModel, load_model
from tfp_banana.priors.loading import load_prior
from tfp_banana.transfer import PriorTransfer

__version__ = "0.1.0"
__all__ = [
    "BayesianModel",
    "PriorTransfer",
    "audit",
    "calibration",
    "callbacks",
    "compare",
    "cross_validate",
    "datasets",
    "estimators",
    "exceptions",
    "knowledge",
    "layers",
    "likelihoods",
    "load_model",
    "load_prior",
    "measures",
    "plots",
    "preprocessing",
    "priors",
    "summary",
]
