"""Normal noise whose size the network predicts."""

import math

import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_banana.likelihoods.base import TYPICAL_NOISE, Given, Likelihood, Units
from tfp_banana.support.unknown import Shape

_LEAST = 0.01  # Below it, a few labels that are met exactly make a funnel that throws the chains out.


class Heteroscedastic(Likelihood):
    """Normal noise that varies with the inputs. The network has two outputs: the mean, and one that sets the noise.

    The label is one number. Knowledge with a direction speaks of the mean, and `Ignore` and `Invariant` of both. The
    noise is at least 1% of the labels' standard deviation.
    """

    uses_target, outputs = True, 2

    def distribution(self, output: tf.Tensor, given: Given) -> tfd.Distribution:
        noise = _LEAST + TYPICAL_NOISE / math.log(2) * tf.nn.softplus(output[:, 1:])
        return tfd.Normal(output[:, :1], given["spread"] * noise)

    def _in_units(self, given: Given, units: Units) -> Given:
        return {**given, "spread": units.spread}

    def _label_shape(self, shape: Shape) -> Shape:
        return (1,)

    def _link(self, typical: tf.Tensor) -> tf.Tensor:
        return typical
