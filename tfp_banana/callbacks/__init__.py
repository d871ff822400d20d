"""Callbacks for `BayesianModel.fit`. Their order does not matter."""

from tfp_banana.callbacks.enforce import Enforce
from tfp_banana.callbacks.optimizers import MAP, SWAG, Variational
from tfp_banana.callbacks.pretrain_prior import PretrainPrior
from tfp_banana.callbacks.samplers import SGHMC, SGLD
from tfp_banana.callbacks.summary_likelihood import SummaryLikelihood

__all__ = ["MAP", "SGHMC", "SGLD", "SWAG", "Enforce", "PretrainPrior", "SummaryLikelihood", "Variational"]
