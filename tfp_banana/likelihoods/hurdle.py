"""A zero, or else an amount or a count."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_banana.likelihoods import linked
from tfp_banana.likelihoods.base import BadLabel, Columns, Given, Moments, Units
from tfp_banana.likelihoods.gamma import Gamma
from tfp_banana.likelihoods.negative_binomial import NegativeBinomial
from tfp_banana.likelihoods.poisson import Poisson
from tfp_banana.support.unknown import Shape, Unknown

_BEYOND = {kind.__name__: kind for kind in (Gamma, NegativeBinomial, Poisson)}


class Hurdle(linked.Linked):
    """Labels that are often exactly 0, such as claims. The network has two outputs.

    The second is the log-odds that a label is not 0. The first is that of `likelihood`, which gives the other labels.
    `predict` gives the mean label with the zeros counted in, and knowledge speaks of that.

    Args:
        likelihood: `Gamma()` for amounts, and `NegativeBinomial()` or `Poisson()` for counts.
    """

    outputs, _has_zeros = 2, True

    def __init__(self, likelihood: Gamma | NegativeBinomial | Poisson) -> None:
        if type(likelihood) not in _BEYOND.values():
            raise TypeError(f"Hurdle takes Gamma(), NegativeBinomial() or Poisson(). Received: {likelihood!r:.60}")
        self.likelihood = likelihood

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.likelihood.columns

    @property
    def _whole(self) -> bool:  # type: ignore[override]
        return self.likelihood._whole

    def unknowns(self, shape: Shape) -> Sequence[Unknown]:
        return self.likelihood.unknowns((1,))

    def check_labels(self, y: np.ndarray, shape: Shape) -> np.ndarray:
        y = super().check_labels(y, shape)
        BadLabel.refuse(y, y < 0, "under Hurdle a label is 0 or more. If that marks a gap, drop the row.")
        return self.likelihood.check_labels(np.where(y > 0, y, 1), shape) * (y > 0)

    def _log_factor(self, output: tf.Tensor, given: Given) -> tf.Tensor:
        """In float64, the logarithm of what multiplies the probabilities of the labels that are not 0."""
        log_chance = tf.math.log_sigmoid(tf.cast(output[:, 1:], tf.float64))
        if not self._whole:
            return log_chance
        log_zero = self.likelihood.log_prob(tf.zeros_like(log_chance), output[:, :1], given)
        return log_chance - tf.math.log(tf.maximum(1 - tf.exp(log_zero), 1e-12))

    def log_prob(self, y: tf.Tensor, output: tf.Tensor, given: Given) -> tf.Tensor:
        beyond = self.likelihood.log_prob(tf.where(y > 0, y, tf.ones_like(y)), output[:, :1], given)
        log_zero = tf.math.log_sigmoid(-tf.cast(output[:, 1:], tf.float64))
        return tf.where(y > 0, beyond + self._log_factor(output, given), log_zero)

    def cdf(self, y: tf.Tensor, output: tf.Tensor, given: Given) -> tf.Tensor:
        above = (1 - self.likelihood.cdf(y, output[:, :1], given)) * tf.exp(self._log_factor(output, given))
        return tf.where(y < 0, tf.zeros_like(above), 1 - tf.minimum(above, 1))

    def mean(self, output: tf.Tensor, given: Given) -> tf.Tensor:
        factor = tf.cast(tf.exp(self._log_factor(output, given)), output.dtype)
        return factor * self.likelihood.mean(output[:, :1], given)

    def _variance(self, output: tf.Tensor, given: Given) -> tf.Tensor:
        beyond, mean = self.likelihood.distribution(output[:, :1], given), self.mean(output, given)
        return mean * (beyond.variance() / beyond.mean() + beyond.mean() - mean)

    def distribution(self, output: tf.Tensor, given: Given) -> tfd.Distribution:
        return _Hurdled(self, output, given)

    def _in_units(self, given: Given, units: Units) -> Given:
        return self.likelihood._in_units(given, units)

    def _log_moments(self, y: np.ndarray, weights: np.ndarray, columns: Columns) -> Moments:
        if not (weights := weights * (y > 0)).any():
            raise BadLabel("`y` has only zeros, so nothing says how large another label is. Add rows that have one.")
        return self.likelihood._log_moments(np.where(y > 0, y, 1), weights, columns)

    def _label_shape(self, shape: Shape) -> Shape:
        return (1,)

    def _link(self, typical: tf.Tensor) -> tf.Tensor:
        return tf.math.log(typical + 1e-30)

    def _comparable(self, y: np.ndarray, columns: Columns) -> np.ndarray:
        return self.likelihood._comparable(y, columns)

    def _check_column(self, name: str, values: np.ndarray, what: str) -> None:
        self.likelihood._check_column(name, values, what)

    def get_config(self) -> dict[str, Any]:
        return {"likelihood": type(self.likelihood).__name__, "config": self.likelihood.get_config()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(_BEYOND[config["likelihood"]].from_config(config["config"]))


class _Hurdled(tfd.Distribution):
    """TFP can add zeros to a distribution, but cannot take its own zeros away."""

    def __init__(self, hurdle: Hurdle, output: tf.Tensor, given: Given) -> None:
        self._hurdle, self._output, self._given = hurdle, output, given
        super().__init__(output.dtype, tfd.NOT_REPARAMETERIZED, False, True, {}, name="Hurdle")

    def _call(self, method: Callable[..., tf.Tensor], *y: tf.Tensor) -> tf.Tensor:
        return tf.cast(method(*y, self._output, self._given), self.dtype)

    def _batch_shape(self) -> tf.TensorShape:
        return self._output[:, :1].shape

    def _batch_shape_tensor(self) -> tf.Tensor:
        return tf.shape(self._output[:, :1])

    def _event_shape(self) -> tf.TensorShape:
        return tf.TensorShape([])

    def _event_shape_tensor(self) -> tf.Tensor:
        return tf.zeros([0], tf.int32)

    def _log_prob(self, y: tf.Tensor) -> tf.Tensor:
        return self._call(self._hurdle.log_prob, y)

    def _cdf(self, y: tf.Tensor) -> tf.Tensor:
        return self._call(self._hurdle.cdf, y)

    def _mean(self) -> tf.Tensor:
        return self._call(self._hurdle.mean)

    def _variance(self) -> tf.Tensor:
        return self._call(self._hurdle._variance)

    def _sample_n(self, n: tf.Tensor, seed: Any = None) -> tf.Tensor:
        """A count that comes out as 0 is replaced by the least one whose chance to be exceeded is a random share."""
        beyond, first = self._hurdle.likelihood, self._output[:, :1]
        parts = (
            tfd.Uniform(tf.zeros_like(first), 1.0),
            tfd.Uniform(tf.zeros_like(first), 1.0),
            beyond.distribution(first, self._given),
        )
        chance, share, labels = tfd.JointDistributionSequential(parts).sample(n, seed=seed)

        def is_low(y: tf.Tensor) -> tf.Tensor:
            above = [1 - beyond.cdf(at, first, self._given) for at in (y, tf.zeros_like(first))]
            return (labels == 0) & (above[0] > tf.cast(1 - share, tf.float64) * above[1])

        if self._hurdle._whole:
            start = tf.ones_like(labels)
            (least, _) = tf.while_loop(
                lambda y, low: tf.reduce_any(low),
                lambda y, low: (higher := y + tf.cast(low, y.dtype), is_low(higher)),
                (start, is_low(start)),
            )
            labels = tf.where(labels == 0, least, labels)
        return labels * tf.cast(chance < tf.sigmoid(self._output[:, 1:]), labels.dtype)
