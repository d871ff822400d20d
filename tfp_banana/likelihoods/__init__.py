"""Likelihoods: how probable a label is, given the network's output.

Pass one to `compile(loss=...)`, or pass the Keras loss that it stands for. Each is summed over the
outputs of a row, where Keras would average.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import scipy.special
import scipy.stats
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_banana.support import checks

__all__ = ["Bernoulli", "Categorical", "FromLoss", "Gaussian", "Laplace", "Likelihood"]

_NODES = np.linspace(0.3, 1, 50)
_SCALED_TAIL = np.polyfit(_NODES, scipy.special.erfcx(4 * (1 / _NODES - 1) / math.sqrt(2)) / 2, 8).tolist()
"""P(Z > d)·exp(d²/2) as a polynomial in 1 / (1 + d/4), as exact as float32 is. TensorFlow Lite has no erf."""


class Likelihood:
    """The common base of the likelihoods, for type checks. To add your own, use `FromLoss`."""

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Likelihood":
        return cls(**config)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"

    def _labels(self, y: np.ndarray, shape: tuple[int, ...], what: str) -> np.ndarray:
        """`y` checked against an output of `shape`, in the form that `_log_prob` takes."""
        if y.shape != shape and y.squeeze().shape != tuple(size for size in shape if size != 1):
            raise ValueError(
                f"{what} has shape {y.shape}, and the network's output has shape {shape}. Make them agree."
            )
        return y.reshape(shape)

    def _log_prob(self, output: tf.Tensor, y: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """Log-probabilities whose sum over all axes but the first is that of each row."""
        raise NotImplementedError

    def _mean(self, output: tf.Tensor) -> tf.Tensor:
        return output

    def _score(self, output: tf.Tensor) -> tf.Tensor:
        """The output on an unbounded scale, with nothing in it that leaves the prediction unchanged."""
        return output


class Classification(Likelihood):
    """What `Categorical` and `Bernoulli` share."""

    def __init__(self, from_logits: bool = True, label_smoothing: float = 0.0) -> None:
        self.from_logits = bool(from_logits)
        self.label_smoothing = label_smoothing and checks.fraction("label_smoothing", label_smoothing)

    def _logits(self, output: tf.Tensor) -> tf.Tensor:
        if self.from_logits:
            return output
        # Keras attaches the logits to what its softmax and sigmoid return.
        logits = getattr(output, "_keras_logits", None)
        return self._link(output) if logits is None else tf.cast(logits, output.dtype)

    def _mean(self, output: tf.Tensor) -> tf.Tensor:
        return self._squash(output) if self.from_logits else output

    def _output(self, logits: tf.Tensor) -> tf.Tensor:
        """Logits in the network's own form."""
        return logits if self.from_logits else self._squash(logits)

    def _squash(self, logits: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def _link(self, probability: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def _average(self, logits: tf.Tensor) -> tf.Tensor:
        """The logits of the mean probability over the first axis, without leaving log space."""
        raise NotImplementedError

    def _votes(self, logits: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def _distribution(self, logits: tf.Tensor) -> tfp.distributions.Distribution:
        raise NotImplementedError


class Categorical(Classification):
    """One of K classes, from K outputs on the last axis. Labels are class numbers or one-hot rows.

    Args:
        from_logits: Whether the network returns logits; otherwise it ends in a softmax.
        label_smoothing: The share of each label that is spread evenly over the classes.
    """

    def _labels(self, y: np.ndarray, shape: tuple[int, ...], what: str) -> np.ndarray:
        classes = shape[-1]
        if classes < 2 or len(shape) < 2:
            raise ValueError(
                "A categorical likelihood needs one output per class, and the network has one in all. "
                "Use BinaryCrossentropy."
            )
        if y.shape == shape:
            if y.min() < 0 or np.abs(y.sum(-1) - 1).max() > 1e-3:
                raise ValueError(f"One-hot labels are non-negative and sum to 1 in each row; {what} is not.")
            return y
        y = super()._labels(y, shape[:-1], what)
        bad = (y < 0) | (y >= classes) | (y != np.round(y))
        if bad.any():
            raise ValueError(
                f"{what} has the label {y[bad][0]:g}, which is out of range: the network has {classes} "
                f"outputs, so labels are whole numbers from 0 to {classes - 1}. Renumber the classes."
            )
        return y.astype(np.int32)

    def _log_prob(self, output: tf.Tensor, y: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        classes = output.shape[-1]
        if y.dtype.is_integer:
            y = tf.one_hot(y, classes, dtype=output.dtype)
        y = y * (1 - self.label_smoothing) + self.label_smoothing / classes
        return y * tf.nn.log_softmax(self._logits(output))

    def _score(self, output: tf.Tensor) -> tf.Tensor:
        logits = self._logits(output)
        return logits - tf.reduce_mean(logits, -1, keepdims=True)

    def _squash(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(logits)

    def _link(self, probability: tf.Tensor) -> tf.Tensor:
        return tf.math.log(tf.maximum(probability, 1e-30))

    def _average(self, logits: tf.Tensor) -> tf.Tensor:
        return tfp.math.reduce_logmeanexp(tf.nn.log_softmax(logits), axis=0)

    def _votes(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.one_hot(tf.argmax(logits, -1), logits.shape[-1], dtype=logits.dtype)

    def _distribution(self, logits: tf.Tensor) -> tfp.distributions.Distribution:
        return tfp.distributions.Categorical(logits=logits)


class Bernoulli(Classification):
    """Yes or no, for each output on its own. Labels are 0 and 1, or probabilities.

    Args:
        from_logits: Whether the network returns logits; otherwise it ends in a sigmoid.
        label_smoothing: How far each label is moved towards one half.
    """

    def _labels(self, y: np.ndarray, shape: tuple[int, ...], what: str) -> np.ndarray:
        bad = (y < 0) | (y > 1)
        if bad.any():
            raise ValueError(
                f"{what} has the label {y[bad][0]:g}, which is out of range: binary labels lie from 0 to 1. "
                "Recode them, or use a categorical loss."
            )
        return super()._labels(y, shape, what)

    def _log_prob(self, output: tf.Tensor, y: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        y = y * (1 - self.label_smoothing) + self.label_smoothing / 2
        return -tf.nn.sigmoid_cross_entropy_with_logits(y, self._logits(output))

    def _score(self, output: tf.Tensor) -> tf.Tensor:
        return self._logits(output)

    def _squash(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(logits)

    def _link(self, probability: tf.Tensor) -> tf.Tensor:
        return tf.math.log(tf.maximum(probability, 1e-30)) - tf.math.log(tf.maximum(1 - probability, 1e-7))

    def _average(self, logits: tf.Tensor) -> tf.Tensor:
        yes, no = tf.math.log_sigmoid(logits), tf.math.log_sigmoid(-logits)
        return tf.reduce_logsumexp(yes, axis=0) - tf.reduce_logsumexp(no, axis=0)

    def _votes(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.cast(logits > 0, logits.dtype)

    def _distribution(self, logits: tf.Tensor) -> tfp.distributions.Distribution:
        return tfp.distributions.Bernoulli(logits=logits)


class Regression(Likelihood):
    """What `Gaussian` and `Laplace` share."""

    _family: Any
    _variance: float  # Of the family at scale 1.

    def __init__(self, scale: float | None = None) -> None:
        self.scale = None if scale is None else checks.positive("scale", scale)

    def _log_prob(self, output: tf.Tensor, y: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        return self._family(output, noise).log_prob(y)

    def _log_mean_exp(self, scale: tf.Tensor) -> tf.Tensor:
        """log E[exp(noise)], which moves the mean of a log target off its median."""
        raise NotImplementedError

    def _quantile(self, probability: float) -> float:
        """That of the family at scale 1."""
        raise NotImplementedError

    def _cdf(self, z: tf.Tensor) -> tf.Tensor:
        """That of the family at scale 1, in operations that TensorFlow Lite has."""
        tail = self._tail(tf.abs(z))
        return tf.where(z < 0, tail, 1 - tail)

    def _tail(self, distance: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError


class Gaussian(Regression):
    """Normal noise around the output: the likelihood of the squared error.

    Args:
        scale: The standard deviation of the noise in the units of `y` (of log `y` with `target="log"`).
            None infers one for each output.
    """

    _family = tfp.distributions.Normal
    _variance = 1.0

    def _log_mean_exp(self, scale: tf.Tensor) -> tf.Tensor:
        return scale**2 / 2

    def _quantile(self, probability: float) -> float:
        return float(scipy.stats.norm.ppf(probability))

    def _tail(self, distance: tf.Tensor) -> tf.Tensor:
        if distance.dtype == tf.float64:
            return tf.math.erfc(distance / math.sqrt(2)) / 2
        return tf.exp(-distance * distance / 2) * tf.math.polyval(_SCALED_TAIL, 1 / (1 + distance / 4))


class Laplace(Regression):
    """Laplace noise around the output: the likelihood of the absolute error.

    Args:
        scale: The mean absolute noise in the units of `y` (of log `y` with `target="log"`). None infers
            one for each output.
    """

    _family = tfp.distributions.Laplace
    _variance = 2.0

    def _log_mean_exp(self, scale: tf.Tensor) -> tf.Tensor:
        return tf.where(scale < 1, -tf.math.log1p(-(scale**2)), tf.constant(math.inf, scale.dtype))

    def _quantile(self, probability: float) -> float:
        return float(scipy.stats.laplace.ppf(probability))

    def _tail(self, distance: tf.Tensor) -> tf.Tensor:
        return tf.exp(-distance) / 2


class FromLoss(Likelihood):
    """Takes any loss as a negative log-likelihood: log p(y | output) = -weight * loss(y, output).

    Labels reach the loss as they are, with no target map, and there is no predictive distribution.

    Args:
        loss: A Keras loss, its name, or a function `loss(y, output)` with a value for each row. Keras'
            own losses average over the last axis, and are multiplied back to a sum.
        weight: What one unit of the loss is worth, in nats.
    """

    def __init__(self, loss: str | Callable[..., Any], weight: float = 1.0) -> None:
        self.loss = keras.losses.get(loss)
        self.weight = checks.positive("weight", weight)

    def get_config(self) -> dict[str, Any]:
        # A file holds no code, so of a user's own loss it keeps nothing.
        return {"loss": keras.losses.serialize(self.loss) if _loss_name(self.loss) else None, "weight": self.weight}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "FromLoss":
        loss = config["loss"]
        if isinstance(loss, dict) and loss.get("module") == "keras.losses":
            loss = getattr(keras.losses, loss["class_name"]).from_config(loss["config"])
        return cls(loss if isinstance(loss, str | keras.losses.Loss) else _left_out, config["weight"])

    def _labels(self, y: np.ndarray, shape: tuple[int, ...], what: str) -> np.ndarray:
        return y.reshape(shape) if y.size == math.prod(shape) else y

    def _log_prob(self, output: tf.Tensor, y: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        values = getattr(self.loss, "call", self.loss)(y, output)
        if values.shape.rank == 0:
            raise ValueError("The loss in FromLoss must return a value for each row, not their mean.")
        averaged = _loss_name(self.loss) in _AVERAGED and values.shape.rank < output.shape.rank
        return -self.weight * (output.shape[-1] if averaged else 1) * tf.cast(values, output.dtype)


def _left_out(y: Any, output: Any) -> Any:
    raise ValueError("A file does not hold your own loss. Call `compile(loss=FromLoss(...))` with it again.")


_AVERAGED = {
    *("huber", "logcosh", "poisson", "hinge", "squaredhinge", "binarycrossentropy"),
    *("meansquarederror", "meanabsoluteerror", "meanabsolutepercentageerror"),
    *("meansquaredlogarithmicerror", "binaryfocalcrossentropy"),
}


def _loss_name(loss: Any) -> str:
    """The name of one of Keras' own losses, alike for the class and the function; else ""."""
    source = type(loss) if isinstance(loss, keras.losses.Loss) else loss
    own = getattr(source, "__module__", "").startswith("keras.")
    return source.__name__.replace("_", "").lower() if own else ""


def from_keras(loss: Any) -> Likelihood:
    """The likelihood that a Keras loss stands for."""
    if isinstance(loss, Likelihood):
        return loss
    loss = keras.losses.get(loss)
    name = _loss_name(loss)
    if name in ("meansquarederror", "meanabsoluteerror"):
        return Gaussian() if name == "meansquarederror" else Laplace()
    if name in ("sparsecategoricalcrossentropy", "categoricalcrossentropy", "binarycrossentropy"):
        config = loss.get_config() if isinstance(loss, keras.losses.Loss) else {}
        if config.get("ignore_class") is None and config.get("axis", -1) == -1:
            kind = Bernoulli if name == "binarycrossentropy" else Categorical
            return kind(config.get("from_logits", False), config.get("label_smoothing", 0.0))
    raise ValueError(
        f"The loss {getattr(loss, '__name__', type(loss).__name__)} stands for no known likelihood. Use a "
        "plain cross-entropy, the squared or the absolute error, or banana.likelihoods.FromLoss(loss)."
    )


def from_activation(output: tf.Tensor) -> Likelihood | None:
    """The likelihood that goes with an output of Keras' softmax or sigmoid; None for any other."""
    if not hasattr(output, "_keras_logits"):
        return None
    softmax = output.shape[-1] > 1 and np.allclose(np.sum(output, -1), 1, atol=1e-3)
    return (Categorical if softmax else Bernoulli)(from_logits=False)


def map_losses(function: Callable[[Any], Any], losses: Any) -> Any:
    """Applies `function` to one loss, or to each in a list or dict."""
    if isinstance(losses, Mapping):
        return {name: function(loss) for name, loss in losses.items()}
    return [function(loss) for loss in losses] if isinstance(losses, list | tuple) else function(losses)


_CLASSES: dict[str, type[Likelihood]] = {k.__name__: k for k in (Bernoulli, Categorical, FromLoss, Gaussian, Laplace)}


def describe(likelihood: Likelihood | None) -> dict[str, Any] | None:
    return None if likelihood is None else {"class": type(likelihood).__name__, "config": likelihood.get_config()}


def restore(described: dict[str, Any] | None) -> Likelihood | None:
    return None if described is None else _CLASSES[described["class"]].from_config(described["config"])
