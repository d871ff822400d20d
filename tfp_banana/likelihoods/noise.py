"""What the likelihoods of noise around the output share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_banana.likelihoods.base import TYPICAL_NOISE, Given, Likelihood, Units
from tfp_banana.support import checks
from tfp_banana.support.unknown import Shape, Unknown


class Noise(Likelihood):
    """`given["scale"]` is the size of the noise in the network's units, whether it is known or inferred."""

    uses_target = _smooths = True
    start_spread = 1.0
    _unit_variance = 1.0  # That of the noise at a scale of 1.
    _is_robust = False  # Whether a wild label does no harm.

    def __init__(self, scale: float | str | None = None) -> None:
        self.scale = scale if isinstance(scale, str | None) else checks.positive("scale", scale)
        if isinstance(scale, str):
            self.columns = (*self.columns, scale)

    def unknowns(self, shape: Shape) -> Sequence[Unknown]:
        inferred = Unknown("scale", shape[-1:] or (1,), lambda z: TYPICAL_NOISE * tf.exp(z))
        return [inferred] if self.scale is None else []

    def get_config(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not (name == "columns" and self.scale in value)}

    @property
    def _known(self) -> dict[str, float]:
        return {} if isinstance(self.scale, str | None) else {"scale": self.scale}

    def _in_units(self, given: Given, units: Units) -> Given:
        dtype, known = units.spread.dtype, {**self._known, **units.known}
        given = {**given, **{name: tf.cast(value, dtype) for name, value in known.items()}}
        if self.scale is None:
            return {**given, "scale": units.spread * given["scale"]}
        if isinstance(self.scale, str):
            return {**given, "scale": given[self.scale] / tf.cast(units.scale, dtype)}
        return {**given, "scale": tf.ones_like(units.spread) * tf.cast(known["scale"] / units.scale, dtype)}

    def _widened(self, given: Given, variance: tf.Tensor) -> Given:
        return {**given, "scale": tf.sqrt(given["scale"] ** 2 + variance / self._unit_variance)}

    def _link(self, typical: tf.Tensor) -> tf.Tensor:
        return typical

    def _check_column(self, name: str, values: np.ndarray, what: str) -> None:
        if name == self.scale:
            checks.all_positive(values, what, "a noise must be positive. Give an exact label a small one.")
