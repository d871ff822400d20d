"""Successes out of a number of trials."""

import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_banana.data import label_mask
from tfp_banana.likelihoods import linked
from tfp_banana.likelihoods.base import BadLabel, Columns, Given, Likelihood
from tfp_banana.likelihoods.negative_binomial import beta_cdf
from tfp_banana.support import checks
from tfp_banana.support.unknown import Shape


class Binomial(Likelihood):
    """How many of a row's trials succeed. The network's output is the log-odds of a success.

    Args:
        trials: The name of the column of `x` that has their number. `predict` gives the mean count for each row's
            trials, and knowledge speaks of the probability.
    """

    _whole, _some_label = True, 0.0

    def __init__(self, trials: str) -> None:
        if not isinstance(trials, str):
            raise TypeError(f"`trials` must be the name of a column of `x`. Received: {trials!r:.60}")
        self.trials = trials

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.trials,)

    def distribution(self, output: tf.Tensor, given: Given) -> tfd.Distribution:
        return tfd.Binomial(given[self.trials], logits=output)

    def check_labels(self, y: np.ndarray, shape: Shape) -> np.ndarray:
        y = super().check_labels(y, shape)
        remedy = f"If it is a share, multiply it by the column {self.trials!r}, and round."
        BadLabel.refuse(y, (y < 0) | (np.abs(y - y.round()) > 1e-9 * y), f"successes are counted from 0. {remedy}")
        return y.round()

    def log_prob(self, y: tf.Tensor, output: tf.Tensor, given: Given) -> tf.Tensor:
        return super().log_prob(y, *linked.widened(output, given))

    def mean(self, output: tf.Tensor, given: Given) -> tf.Tensor:
        return given[self.trials] * tf.sigmoid(output)

    def cdf(self, y: tf.Tensor, output: tf.Tensor, given: Given) -> tf.Tensor:
        (output, given), y = linked.widened(output, given), tf.floor(tf.cast(y, tf.float64))
        failures, zeros = given[self.trials] - y, tf.zeros_like(output + y)
        inside = 1 - beta_cdf(zeros + tf.maximum(y, 0) + 1, zeros + tf.maximum(failures, 1), zeros + tf.sigmoid(output))
        return tf.where(y < 0, zeros, tf.where(failures > 0, inside, zeros + 1))

    def _trials(self, y: np.ndarray, columns: Columns) -> np.ndarray:
        return label_mask.along_first_axes(columns[self.trials], y.shape)

    def _check_beside(self, y: np.ndarray, columns: Columns) -> None:
        reason = f"that is more successes than the column {self.trials!r} has trials. Give it the total."
        BadLabel.refuse(y, y > self._trials(y, columns), reason)

    def _check_column(self, name: str, values: np.ndarray, what: str) -> None:
        checks.all_positive(values, what, "a row needs at least one trial. Drop those rows.")
        if (values % 1).any():
            raise ValueError(f"{what} has {values[(values % 1).argmax()]:g}, but trials are counted in whole numbers.")

    def _comparable(self, y: np.ndarray, columns: Columns) -> np.ndarray:
        return y / self._trials(y, columns)

    def _link(self, typical: tf.Tensor) -> tf.Tensor:
        inside = tf.clip_by_value(typical, 1e-6, 1 - 1e-6)
        return tf.math.log(inside / (1 - inside)) + typical - inside
