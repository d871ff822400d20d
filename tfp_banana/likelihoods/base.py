"""The base of all likelihoods. All that is asked of one follows from its distribution."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_banana.data import scaling
from tfp_banana.support.unknown import Shape, Unknown

Given = Mapping[str, tf.Tensor]
Columns = Mapping[str, np.ndarray]
Moments = tuple[np.ndarray, np.ndarray]

TYPICAL_NOISE = 0.5
"""The median of the log-normal prior on an inferred noise, as a share of the labels' spread."""


class Units(NamedTuple):
    """The `shift` and `scale` of a target map, in float64, and the `spread` of the labels in the network's units.

    `known` stands in for the likelihood's own `_known`, in a graph that must serve other values too.
    """

    spread: tf.Tensor
    shift: tf.Tensor | np.ndarray = np.zeros(1)
    scale: tf.Tensor | np.ndarray = np.ones(1)
    known: Given = {}


class BadLabel(ValueError):
    """Its message starts with `y`, for which the name of that `column` is put if it has one."""

    def __init__(self, message: str, column: int = 0) -> None:
        super().__init__(message)
        self.column = column

    @classmethod
    def refuse(cls, y: np.ndarray, bad: np.ndarray, reason: str) -> None:
        """Raises for the first value of `y` that is `bad`, if any is."""
        if bad.any():
            first = np.unravel_index(bad.argmax(), bad.shape)
            shown = repr(y[first]) if isinstance(y[first], str) else f"{y[first]:g}"
            message = f"`y` has {shown} at row {first[0]} ({bad.sum()} such values in all), but {reason}"
            raise cls(message, int(first[-1]) if y.ndim > 1 else 0)


@functools.singledispatch
def cdf_of(distribution: tfd.Distribution, y: tf.Tensor) -> tf.Tensor:
    """P(label ≤ y) for each value on its own. It may be NaN outside the support."""
    if distribution.event_shape.rank:
        raise NotImplementedError(f"{type(distribution).__name__} has no distribution function for single values")
    y = tf.cast(y, distribution.dtype)
    probability = distribution.cdf(y)
    if y.dtype.is_integer:
        return probability
    return tf.where(tf.math.is_nan(distribution.log_prob(y)), tf.constant(np.nan, probability.dtype), probability)


@functools.singledispatch
def log_mean_exp(distribution: tfd.Distribution, power: tf.Tensor) -> tf.Tensor:
    """log E[exp(power · (label - mean))], which moves the mean of a log target off its median."""
    raise NotImplementedError(f'the moments of {type(distribution).__name__} under target="log" are not known')


class Likelihood:
    """How probable a label is, given the network's output. Subclass it and write `distribution`.

    Every method gets the `output` of one draw, `(rows, ...)`, and a dict `given` with each of the `unknowns` and
    `columns`. It must use TensorFlow operations, and treat each row on its own. To be saved with a model, a subclass
    needs `keras.saving.register_keras_serializable`, and keeps its constructor's arguments as attributes of the same
    names or writes `get_config`.

    Attributes:
        columns: The names of columns of `x` that it reads, such as an exposure. In `given` each is `(rows, 1)`.
        uses_target: Whether labels reach it through the model's `target` map, by default standardised.
        outputs: How many outputs the network must have, if that is fixed.

    Examples:
        >>> class Heavy(Likelihood):
        ...     def unknowns(self, shape):
        ...         return [Unknown("scale", (), tf.exp)]
        ...
        ...     def distribution(self, output, given):
        ...         return tfp.distributions.StudentT(4.0, output, given["scale"])
    """

    columns: tuple[str, ...] = ()
    uses_target = False
    outputs: int | None = None

    _has_distribution = True
    _smooths = False  # Whether it has `_widened`.
    _whole = False  # Whether its labels are whole numbers.
    _has_zeros = False  # Whether 0 has a probability of its own, and is the least label.
    _censors = False  # Whether a label may only be a bound, beside a flag that says so.
    # How far from the prior's mean the chains start, in its standard deviations. Behind an exponential, the outputs
    # of a whole draw can be so improbable that a chain diverges or freezes there.
    start_spread = 0.2

    def distribution(self, output: tf.Tensor, given: Given) -> tfd.Distribution:
        """The TFP distribution of the labels, with the rows on its first axis."""
        raise NotImplementedError(f"{type(self).__name__} has no method `distribution(self, output, given)`")

    def unknowns(self, shape: Shape) -> Sequence[Unknown]:
        """What is inferred along with the weights, where one row of the output has this shape."""
        return ()

    def check_labels(self, y: np.ndarray, shape: Shape) -> np.ndarray:
        """`y` in the form that `log_prob` takes, or a ValueError. `shape` is that of the distribution's values."""
        if y.shape != shape and y.squeeze().shape != tuple(size for size in shape if size != 1):
            raise ValueError(
                f"`y` has shape {y.shape}, and the distribution made from the network's output has shape {shape}. "
                "Make them agree."
            )
        return y.reshape(shape)

    def log_prob(self, y: tf.Tensor, output: tf.Tensor, given: Given) -> tf.Tensor:
        """Log-probabilities of the labels, whose sum over all axes but the first is that of each row."""
        distribution = self._distribution(output, given)
        return distribution.log_prob(tf.cast(y, distribution.dtype))

    def mean(self, output: tf.Tensor, given: Given) -> tf.Tensor:
        """The mean label."""
        return self._distribution(output, given).mean()

    def cdf(self, y: tf.Tensor, output: tf.Tensor, given: Given) -> tf.Tensor:
        """The probability of a label of at most `y`, from which quantiles and intervals are found."""
        return cdf_of(self._distribution(output, given), y)

    def score(self, output: tf.Tensor) -> tf.Tensor:
        """What `Ignore`, `Invariant` and a transfer compare: the output, less whatever changes no prediction."""
        return output

    def __call__(self, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
        """Minus the log-likelihood of each row, with any unknown at its median. So it is a loss for a plain model."""
        if self.columns:
            raise ValueError(f"{self} reads the columns {list(self.columns)}, which only a BayesianModel can give it.")
        y_true, y_pred = tf.convert_to_tensor(y_true), tf.convert_to_tensor(y_pred)
        self._check_shape(tuple(y_pred.shape[1:]))
        named = {
            unknown.name: unknown.constrain(tf.zeros(unknown.shape, y_pred.dtype))
            for unknown in self.unknowns(y_pred.shape[1:])
        }
        given = self._in_units(named, Units(tf.ones(1, y_pred.dtype)))
        values = tf.cast(self.log_prob(self._as_labels(y_true, y_pred, given), y_pred, given), y_pred.dtype)
        return -tf.reduce_sum(values, list(range(1, values.shape.rank)))

    def _numbers(self, y: np.ndarray) -> np.ndarray:
        """Labels that are text or times, as numbers."""
        remedies = {
            "O": "Convert it with pandas.to_numeric, without any signs or units.",
            "m": "Divide it by a unit, such as pandas.Timedelta(days=1).",
            "M": "Subtract a first date, and divide by a unit such as pandas.Timedelta(days=1).",
        }
        raise ValueError(f"`y` holds {y.flat[0]!r}, where a number is needed. {remedies.get(y.dtype.kind, '')}")

    def _label_shape(self, shape: Shape) -> Shape:
        """That of one row's label, for one row of output of this shape. See also `CustomLikelihood`."""
        return shape

    def _moments(self, y: np.ndarray, weights: np.ndarray, columns: Columns) -> Moments:
        """The level and the spread that a target map is made from. `weights` has one for each value of `y`."""
        return scaling.moments(y, weights)

    def _comparable(self, y: np.ndarray, columns: Columns) -> np.ndarray:
        """The labels as knowledge would have them predicted."""
        return y

    @property
    def _some_label(self) -> float:
        """A valid one, to stand behind a mask where there is no other."""
        return 1.0

    def _bracket(self, y: tf.Tensor, output: tf.Tensor, given: Given) -> tuple[tf.Tensor, tf.Tensor]:
        """The ends of the stretch of the distribution function that a label stands for."""
        upper = self.cdf(y, output, given)
        if self._whole:
            return self.cdf(y - 1, output, given), upper
        return upper * tf.cast(y > 0, upper.dtype) if self._has_zeros else upper, upper

    def _ignored(self, y: np.ndarray) -> np.ndarray | None:
        """Which labels stand for none, if any can."""
        return None

    def _as_labels(self, y: tf.Tensor, output: tf.Tensor, given: Given) -> tf.Tensor:
        """A batch of labels from Keras, in the form that `check_labels` would give."""
        distribution = self._distribution(output, given)
        return tf.reshape(y, tf.concat([distribution.batch_shape_tensor(), distribution.event_shape_tensor()], 0))

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r:.60}' for k, v in vars(self).items() if k != 'columns')})"

    def _distribution(self, output: tf.Tensor, given: Given) -> tfd.Distribution:
        distribution = self.distribution(output, given)
        if not isinstance(distribution, tfd.Distribution):
            raise TypeError(
                f"{self} must return a TFP distribution, such as tfp.distributions.Poisson(log_rate=output), and "
                f"returned {type(distribution).__name__}."
            )
        while isinstance(distribution, tfd.Independent):  # A row's values are summed anyway, and each has an interval.
            distribution = distribution.distribution
        return distribution

    @property
    def _known(self) -> dict[str, float]:
        """The numbers that the user has given in place of unknowns."""
        return {}

    def _in_units(self, given: Given, units: Units) -> Given:
        """`given` as `distribution` takes it, under a target map."""
        return given

    def _widened(self, given: Given, variance: tf.Tensor) -> Given:
        """`given`, for labels with that much more variance."""
        raise NotImplementedError

    def _typical(self, output: tf.Tensor, given: Given) -> tf.Tensor:
        """What one draw predicts: the mean. Where there is none, it is the median or the mode."""
        try:
            mean = tf.cast(self.mean(output, given), output.dtype)
        except NotImplementedError:
            distribution = self._distribution(output, given)
            with contextlib.suppress(NotImplementedError):
                return tf.cast(distribution.quantile(0.5), output.dtype)
            return tf.cast(distribution.mode(), output.dtype)
        if type(self).mean is Likelihood.mean:
            with contextlib.suppress(NotImplementedError):
                mode = tf.cast(self._distribution(output, given).mode(), mean.dtype)
                mean = tf.where(tf.math.is_nan(mean), mode, mean)
        return mean

    def _variance(self, output: tf.Tensor, given: Given) -> tf.Tensor:
        return self._distribution(output, given).variance()

    def _link(self, typical: tf.Tensor) -> tf.Tensor:
        """A rising map of predictions to the scale on which knowledge with a direction descends.

        The output itself will not do, since the mean may fall with it. This one tames an exponential.
        """
        return tf.asinh(typical)

    def _check_shape(self, shape: Shape) -> None:
        if self.outputs is not None and shape != (self.outputs,):
            raise ValueError(
                f"{self} needs {self.outputs} output{'s' * (self.outputs > 1)} for each row, and the network's have "
                f"the shape {shape}. End it in keras.layers.Dense({self.outputs})."
            )

    def _check_column(self, name: str, values: np.ndarray, what: str) -> None:
        """Refuses the values of one of its `columns`."""

    def _check_beside(self, y: np.ndarray, columns: Columns) -> None:
        """Refuses labels that its `columns` rule out."""

    def _check_rows(self, y: tf.Tensor, output: tf.Tensor) -> None:
        """Refuses code of the user's that mixes the rows, unless a `CustomLikelihood` finds that."""

    def _check_output(self, output: tf.Tensor) -> None:
        """Refuses a network whose outputs, under a random draw, are not of the kind that it takes."""


class Raw(Likelihood):
    """Takes the network's output as the prediction, and says nothing of the labels. A head has it before `compile`."""

    _has_distribution, start_spread = False, 1.0

    def _typical(self, output: tf.Tensor, given: Given) -> tf.Tensor:
        return output

    def _variance(self, output: tf.Tensor, given: Given) -> tf.Tensor:
        return tf.zeros_like(output)

    def _link(self, typical: tf.Tensor) -> tf.Tensor:
        return typical


UNSET = Raw()
