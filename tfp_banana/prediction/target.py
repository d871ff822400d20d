"""The fixed map from the network's units to those of the labels."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

_FARTHEST, _NARROWEST, _FEWEST = 5.0, 20.0, 10


@dataclasses.dataclass(frozen=True)
class TargetMap:
    """y = shift + scale * output, or the exponential of that."""

    shift: float | list[float] = 0.0
    scale: float | list[float] = 1.0
    log: bool = False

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

    @classmethod
    def infer(cls, y: np.ndarray, weights: np.ndarray, log: bool) -> "TargetMap":
        """`weights` has one for each value of `y`."""
        shift, scale = moments(cls(log=log).to_network(y), weights)
        return cls(shift.tolist(), scale.tolist(), log)

    def unless_right(self, output: np.ndarray, y: np.ndarray) -> "TargetMap":
        """This map; or none, if a trained network's `output` for the first labels is plainly in their units."""
        plain = TargetMap(log=self.log)
        values = plain.to_network(y[: len(output)])
        output = output.reshape(values.shape)
        as_it_is, mapped, constant = (
            np.mean(np.square((own - values) / self.scale))
            for own in (output, np.add(self.shift, np.multiply(self.scale, output)), np.asarray(self.shift))
        )
        return plain if as_it_is < min(mapped, max(0.8 * constant, mapped / 4)) else self

    def suits(self, y: np.ndarray, weights: np.ndarray) -> bool:
        """Whether a network of unit scale can reach these labels, and tell them apart."""
        values = self.to_network(y)
        shift, scale = moments(values, weights)
        narrow = (scale < 1 / _NARROWEST) & (len(values) >= _FEWEST)
        return not np.any((np.abs(shift) > _FARTHEST) | (scale > _FARTHEST) | narrow)

    def close_to(self, other: "TargetMap") -> bool:
        return bool(np.allclose(self.shift, other.shift) and np.allclose(self.scale, other.scale))

    def to_network(self, y: np.ndarray) -> np.ndarray:
        if self.log and y.min() <= 0:
            raise ValueError(f'target="log" needs positive labels, and found {y.min():g}. Use "standardize".')
        return ((np.log(y) if self.log else y) - np.asarray(self.shift)) / np.asarray(self.scale)

    def affine(self, output: tf.Tensor) -> tf.Tensor:
        return tf.constant(self.shift, output.dtype) + tf.constant(self.scale, output.dtype) * output

    def to_user(self, output: tf.Tensor) -> tf.Tensor:
        return tf.exp(self.affine(output)) if self.log else self.affine(output)


def moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean and standard deviation of each column of the last axis. That of a constant one is 1."""
    values, weights = (own.reshape(-1, own.shape[-1] if own.ndim > 1 else 1) for own in (values, weights))
    weights = np.where(weights.any(0), weights, 1)
    mean = np.average(values, 0, weights)
    std = np.sqrt(np.average(np.square(values - mean), 0, weights))
    return mean, np.where(std > 1e-12 * np.abs(values).max(0), std, 1.0)
