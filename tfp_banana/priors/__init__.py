"""Priors over a network's weights, as Keras layers."""

from tfp_banana.priors.fan_in import FanIn
from tfp_banana.priors.isotropic import Isotropic
from tfp_banana.priors.low_rank import LowRank
from tfp_banana.priors.mixture import Mixture
from tfp_banana.priors.prior import Prior

__all__ = ["FanIn", "Isotropic", "LowRank", "Mixture", "Prior"]
