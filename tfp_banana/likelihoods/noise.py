"""What the likelihoods of noise around the output share."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfp_banana.likelihoods.base import Given, Likelihood
from tfp_banana.support import checks
from tfp_banana.support.unknown import Shape, Unknown

_TYPICAL = 0.5
"""The median of the log-normal prior on an inferred scale, as a share of the labels' spread."""


class Noise(Likelihood):
    """`given["scale"]` is the size of the noise in the network's units, whether it is known or inferred."""

    uses_target = _smooths = True
    _start_spread = 1.0
    _unit_variance = 1.0  # That of the noise at a scale of 1.

    def __init__(self, scale: float | None = None) -> None:
        self.scale = None if scale is None else checks.positive("scale", scale)

    def unknowns(self, shape: Shape) -> Sequence[Unknown]:
        return [Unknown("scale", shape[-1:] or (1,), lambda z: _TYPICAL * tf.exp(z))] if self.scale is None else []

    def _in_units(self, given: Given, spread: tf.Tensor, scale: np.ndarray) -> Given:
        if self.scale is None:
            return {**given, "scale": spread * given["scale"]}
        return {**given, "scale": tf.ones_like(spread) * tf.constant(self.scale / scale, spread.dtype)}

    def _widened(self, given: Given, variance: tf.Tensor) -> Given:
        return {**given, "scale": tf.sqrt(given["scale"] ** 2 + variance / self._unit_variance)}

    def _link(self, typical: tf.Tensor) -> tf.Tensor:
        return typical
