"""Likelihoods: how probable a label is, given the network's output.

Pass one to `compile(loss=...)`, or pass the Keras loss that it stands for. Each is summed over the
outputs of a row, where Keras would average.
"""

from tfp_banana.likelihoods.base import Likelihood
from tfp_banana.likelihoods.bernoulli import Bernoulli
from tfp_banana.likelihoods.binomial import Binomial
from tfp_banana.likelihoods.categorical import Categorical
from tfp_banana.likelihoods.from_distribution import FromDistribution
from tfp_banana.likelihoods.from_loss import FromLoss
from tfp_banana.likelihoods.gamma import Gamma
from tfp_banana.likelihoods.gaussian import Gaussian
from tfp_banana.likelihoods.heteroscedastic import Heteroscedastic
from tfp_banana.likelihoods.hurdle import Hurdle
from tfp_banana.likelihoods.laplace import Laplace
from tfp_banana.likelihoods.negative_binomial import NegativeBinomial
from tfp_banana.likelihoods.ordinal import Ordinal
from tfp_banana.likelihoods.poisson import Poisson
from tfp_banana.likelihoods.student_t import StudentT
from tfp_banana.likelihoods.survival import Survival
from tfp_banana.support.unknown import Unknown

__all__ = [
    "Bernoulli",
    "Binomial",
    "Categorical",
    "FromDistribution",
    "FromLoss",
    "Gamma",
    "Gaussian",
    "Heteroscedastic",
    "Hurdle",
    "Laplace",
    "Likelihood",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "StudentT",
    "Survival",
    "Unknown",
]
