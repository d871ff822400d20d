"""One output of the network, with its likelihood and its map to the user's units."""

import dataclasses
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_banana import likelihoods
from tfp_banana.data import tables
from tfp_banana.likelihoods import Categorical, Classification, Likelihood, Regression

_TYPICAL_NOISE = 0.5
"""The median of the log-normal prior on an inferred noise scale, as a share of the labels' spread."""


@dataclasses.dataclass(frozen=True)
class TargetMap:
    """y = shift + scale * output, or the exponential of that."""

    shift: Any = 0.0
    scale: Any = 1.0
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
    def infer(cls, y: np.ndarray, log: bool) -> "TargetMap":
        values = cls(log=log).to_network(y)
        values = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)
        return cls(values.mean(0).tolist(), _spread(values).tolist(), log)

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


def _spread(values: np.ndarray) -> np.ndarray:
    spread = values.std(0)
    return np.where(spread > 1e-12 * np.abs(values).max(0), spread, 1.0)


@dataclasses.dataclass
class Head:
    """One output tensor.

    Attributes:
        shape: The shape of one row of it.
        likelihood: None before `compile`.
        target: None until a map is given or inferred. Only regression uses it.
        noise_unit: The spread of the labels in the network's units, which centres the noise prior.
    """

    name: str
    shape: tuple[int, ...]
    likelihood: Likelihood | None = None
    target: TargetMap | None = None
    noise_unit: Any = 1.0

    @property
    def width(self) -> int:
        return self.shape[-1] if self.shape else 1

    @property
    def classifies(self) -> bool:
        return isinstance(self.likelihood, Classification)

    @property
    def is_softmax(self) -> bool:
        return isinstance(self.likelihood, Categorical)

    @property
    def regresses(self) -> bool:
        return isinstance(self.likelihood, Regression)

    @property
    def mapping(self) -> TargetMap:
        applies = self.regresses or self.likelihood is None
        return self.target if applies and self.target is not None else TargetMap()

    @property
    def noise_size(self) -> int:
        """How many noise scales are inferred along with the weights."""
        return self.width if isinstance(self.likelihood, Regression) and self.likelihood.scale is None else 0

    def describe(self) -> dict[str, Any]:
        return {
            "likelihood": likelihoods.describe(self.likelihood),
            "target": None if self.classifies or self.target is None else dataclasses.asdict(self.target),
            "noise_unit": self.noise_unit,
        }

    def restore(self, described: dict[str, Any]) -> None:
        self.likelihood = likelihoods.restore(described["likelihood"])
        self.target = described["target"] and TargetMap(**described["target"])
        self.noise_unit = described["noise_unit"]

    def noise(self, coordinates: tf.Tensor, unit: tf.Tensor | None = None) -> tf.Tensor:
        """The noise scale in the network's units, from coordinates whose prior is standard normal.

        `unit` stands in for `noise_unit`, in a graph that must serve other labels too.
        """
        dtype = coordinates.dtype
        if self.noise_size:
            return (
                _TYPICAL_NOISE * (tf.constant(self.noise_unit, dtype) if unit is None else unit) * tf.exp(coordinates)
            )
        scale = getattr(self.likelihood, "scale", 1.0) / np.asarray(self.mapping.scale)
        ones = tf.ones(tf.concat([tf.shape(coordinates)[:-1], [self.width]], 0), dtype)
        return ones * tf.constant(scale, dtype)

    def read_labels(self, y: Any, shape: tuple[int, ...], what: str) -> np.ndarray:
        """`y` checked against an output of `shape`, still in the user's units."""
        assert self.likelihood is not None
        labels = tables.to_array(y)
        if labels.dtype.kind not in "biuf":
            raise ValueError(f"{what} holds {labels.flat[0]!r}, where a number is needed. Number the classes from 0.")
        if labels.ndim == 0 or len(labels) != shape[0]:
            raise ValueError(
                f"The inputs and {what} have unequal lengths: {shape[0]} rows and "
                f"{len(labels) if labels.ndim else 'one'} labels. Give one label per row."
            )
        tables.check_finite(labels, what, "Drop those rows; they can still serve as unlabeled data.")
        return self.likelihood._labels(labels.astype(np.float64), shape, what)

    def to_network(self, labels: np.ndarray, dtype: str) -> np.ndarray:
        return labels if labels.dtype.kind == "i" else self.mapping.to_network(labels).astype(dtype)

    def adapt(self, labels: np.ndarray, log: bool) -> None:
        """Fixes the target map, if it is still open, and centres the noise prior."""
        if not self.regresses:
            return
        if self.target is None:
            self.target = TargetMap.infer(labels, log)
        if {np.size(self.target.shift), np.size(self.target.scale)} - {1, self.width}:
            raise ValueError(f"`target` must give one shift and scale, or one for each of {self.width} outputs.")
        self.noise_unit = _spread(self.target.to_network(labels).reshape(-1, self.width)).tolist()

    def log_prob(self, output: tf.Tensor, y: tf.Tensor, coordinates: tf.Tensor, unit: tf.Tensor) -> tf.Tensor:
        """The log-likelihood of each row, in the network's units."""
        assert self.likelihood is not None
        values = self.likelihood._log_prob(output, y, self.noise(coordinates, unit) if self.regresses else None)
        return tf.reduce_sum(values, axis=list(range(1, values.shape.rank)))

    def logits(self, output: tf.Tensor) -> tf.Tensor:
        """A classifier's logits; any other output as it is."""
        return self.likelihood._logits(output) if isinstance(self.likelihood, Classification) else output

    def mean(self, output: tf.Tensor) -> tf.Tensor:
        """Probabilities, or values in the user's units."""
        return self.mapping.to_user(output if self.likelihood is None else self.likelihood._mean(output))

    def score(self, output: tf.Tensor) -> tf.Tensor:
        """Centred logits, or the raw output, as `(rows, values)`."""
        score = output if self.likelihood is None else self.likelihood._score(output)
        return tf.reshape(score, (-1, math.prod(score.shape[1:])))

    def check_form(self, output: tf.Tensor) -> None:
        """Refuses a `from_logits` that the output of a random draw contradicts."""
        if not isinstance(self.likelihood, Classification):
            return
        values = np.asarray(output)
        categorical = isinstance(self.likelihood, Categorical)
        normalised = np.abs(values.sum(-1) - 1).max() < 0.02 if categorical else True
        plausible = values.min() >= 0 and values.max() <= 1 and normalised
        squashed = hasattr(output, "_keras_logits") or (plausible and categorical and len(values) > 2)
        if self.likelihood.from_logits and squashed:
            raise ValueError(
                "The loss has from_logits=True, but the network ends in a softmax or sigmoid. Remove that "
                "activation, or pass from_logits=False."
            )
        if not self.likelihood.from_logits and not plausible:
            raise ValueError(
                "The loss expects probabilities, but the network returns logits. Use a loss with "
                "from_logits=True, or end the network in a softmax or sigmoid."
            )
