"""The built-in likelihoods, and the form of any likelihood in a file: names and plain data, never code."""

import inspect
import json
from collections.abc import Sequence
from typing import Any, NoReturn, NotRequired, TypedDict

import keras
import tensorflow as tf

from tfp_banana.likelihoods.base import UNSET, Given, Likelihood
from tfp_banana.likelihoods.bernoulli import Bernoulli
from tfp_banana.likelihoods.binomial import Binomial
from tfp_banana.likelihoods.categorical import Categorical
from tfp_banana.likelihoods.from_distribution import FromDistribution
from tfp_banana.likelihoods.from_loss import FromLoss, loss_name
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
from tfp_banana.support.unknown import Shape, Unknown

BUILT_IN: dict[str, type[Likelihood]] = {
    kind.__name__: kind
    for kind in (
        *(Bernoulli, Binomial, Categorical, FromLoss, Gamma, Gaussian, Heteroscedastic, Hurdle, Laplace),
        *(NegativeBinomial, Ordinal, Poisson, StudentT, Survival),
    )
}
"""Each of them checks its own labels, and takes its unknowns with a value for each row too."""

for _kind in (*BUILT_IN.values(), FromDistribution):  # As the loss of a plain model, each is in Keras' own file.
    keras.saving.register_keras_serializable("tfp_banana")(_kind)

# `own` is the name of the user's class or function, and `config` is None if that cannot be rebuilt from a file.
Described = TypedDict("Described", {"class": str, "config": dict[str, Any] | None, "own": NotRequired[str]})


def is_built_in(likelihood: Likelihood) -> bool:
    return likelihood is UNSET or type(likelihood) in BUILT_IN.values()


def has_code(likelihood: Likelihood) -> bool:
    """Whether its description leaves out some of what it computes."""
    return not is_built_in(likelihood) or (isinstance(likelihood, FromLoss) and not loss_name(likelihood.loss))


class Missing(Likelihood):
    """Keeps the place of a user's likelihood that a file names, and that this program has not supplied."""

    def __init__(self, described: Described, unknowns: Sequence[Unknown]) -> None:
        self.described, self._unknowns = described, unknowns

    def unknowns(self, shape: Shape) -> Sequence[Unknown]:
        return self._unknowns

    def distribution(self, output: tf.Tensor, given: Given) -> NoReturn:
        raise ValueError(
            f"A file holds no code, so the likelihood {self} is missing. Call `compile(loss=...)` with it again, which "
            "keeps the draws. For a prior, do that on BayesianModel(net, prior)."
        )

    def __repr__(self) -> str:
        return f"{self.described['class']} ({self.described['own']})"


def describe(likelihood: Likelihood) -> Described | None:
    kind = type(likelihood)
    if is_built_in(likelihood):
        return None if likelihood is UNSET else {"class": kind.__name__, "config": likelihood.get_config()}
    if isinstance(likelihood, Missing):
        return likelihood.described
    if type(likelihood) is FromDistribution:
        make = likelihood.make
        name = keras.saving.get_registered_name(make if inspect.isfunction(make) else type(make))
        named = inspect.isfunction(make) and name != "<lambda>"
        return {"class": kind.__name__, "config": {} if named else None, "own": name}
    return {"class": kind.__name__, "config": _config(likelihood), "own": keras.saving.get_registered_name(kind)}


def _config(likelihood: Likelihood) -> dict[str, Any] | None:
    """Its configuration, if that is plain data and builds a likelihood with the same one."""
    try:
        text = json.dumps(likelihood.get_config())
        again = json.dumps(likelihood.from_config(json.loads(text)).get_config())
    except (TypeError, ValueError, KeyError):
        return None
    return json.loads(text) if again == text else None


def restore(described: Described | None, unknowns: Sequence[Unknown] = ()) -> Likelihood:
    """A user's class or function is looked up among Keras' registered objects, and never imported."""
    if described is None:
        return UNSET
    config = described["config"]
    if "own" not in described:
        if described["class"] not in BUILT_IN or config is None:
            raise ValueError(f"The file names the likelihood {described['class']!r}, and lacks what it takes to build.")
        return BUILT_IN[described["class"]].from_config(config)
    registered = keras.saving.get_registered_object(described["own"])
    if config is not None and isinstance(registered, type) and issubclass(registered, Likelihood):
        return registered.from_config(config)
    if config is not None and inspect.isfunction(registered):
        return FromDistribution(registered)
    return Missing(described, unknowns)
