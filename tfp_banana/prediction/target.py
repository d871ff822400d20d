"""The fixed map from the network's units to those of the labels."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_banana.likelihoods.base import Units


@dataclasses.dataclass(frozen=True)
class TargetMap:
    """y = shift + scale * output, or the exponential of that. A `link` gives the logarithm of a typical label."""

    shift: float | list[float] = 0.0
    scale: float | list[float] = 1.0
    log: bool = False
    link: bool = False

    @classmethod
    def given(cls, target: Any) -> "TargetMap | None":
        """The map that the `target` argument fixes, or None if it waits for labels."""
        if target is None:
            return cls()
        if isinstance(target, str) and target in ("standardize", "log"):
            return None
        try:
            shift, scale = (np.asarray(part, np.float64) for part in target)
            if np.isfinite(shift).all() and np.isfinite(scale).all() and (scale > 0).all():
                return cls(shift.tolist(), scale.tolist())
        except (TypeError, ValueError):
            pass
        raise ValueError(
            '`target` must be "standardize", "log", None, or (shift, scale) with a positive scale. '
            f"Received: target={target!r}"
        )

    def unless_right(self, output: np.ndarray, y: np.ndarray, may_be_new: bool) -> "TargetMap":
        """This map; or none, if a network's `output` for the first labels is nearer: plainly so, if it `may_be_new`."""
        plain = TargetMap(log=self.log)
        values = plain.to_network(y[: len(output)])
        output = output.reshape(values.shape)
        as_it_is, mapped, constant = (
            np.mean(np.square((guess - values) / self.scale))
            for guess in (output, np.add(self.shift, np.multiply(self.scale, output)), np.asarray(self.shift))
        )
        return plain if as_it_is < min(mapped, max(0.8 * constant, mapped / 4) if may_be_new else mapped) else self

    @property
    def is_identity(self) -> bool:
        return not self.log and self.close_to(TargetMap())

    def close_to(self, other: "TargetMap") -> bool:
        return bool(np.allclose(self.shift, other.shift) and np.allclose(self.scale, other.scale))

    def to_network(self, y: np.ndarray) -> np.ndarray:
        if self.log and y.min() <= 0:
            raise ValueError(f'target="log" needs positive labels, and found {y.min():g}. Use "standardize".')
        return ((np.log(y) if self.log else y) - np.asarray(self.shift)) / np.asarray(self.scale)

    def affine(self, output: tf.Tensor, units: Units | None = None) -> tf.Tensor:
        """The shift and scale of any `units` stand in for its own."""
        shift, scale = (tf.convert_to_tensor(v, tf.float64) for v in ((units or self).shift, (units or self).scale))
        return tf.cast(shift, output.dtype) + tf.cast(scale, output.dtype) * output

    def to_user(self, output: tf.Tensor, units: Units | None = None) -> tf.Tensor:
        return tf.exp(self.affine(output, units)) if self.log else self.affine(output, units)
