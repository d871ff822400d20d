"""Callbacks for `BayesianModel.fit`. Their order does not matter."""

from tfp_banana.callbacks.enforce import Enforce
from tfp_banana.callbacks.pretrain_prior import PretrainPrior
from tfp_banana.callbacks.samplers import SGHMC, SGLD

__all__ = ["SGHMC", "SGLD", "Enforce", "PretrainPrior"]
