"""Times to an event, of which some have not ended yet."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_banana.data import scaling
from tfp_banana.likelihoods import linked
from tfp_banana.likelihoods.base import BadLabel, Columns, Given, Moments, Units
from tfp_banana.support.unknown import Shape, Unknown

_FORM = "Survival needs two columns: the time, and then 1 for an event or 0 for a row that was censored."
_LOG_HAZARD_AT_MEDIAN = math.log(math.log(2))


class Survival(linked.Linked):
    """The time to an event, with a Weibull distribution. The network's one output is the median time's logarithm.

    `y` has two columns: the time, and 1 if the event happened then or 0 if the row was censored, which means that it
    was last seen then without the event. The output rises with the time, so a risk factor is `decreasing`. The
    "shape" is inferred: above 1 the risk grows with time, and below 1 it falls.
    """

    outputs, _censors = 1, True

    def unknowns(self, shape: Shape) -> Sequence[Unknown]:
        return [linked.noise("shape", shape)]

    def distribution(self, output: tf.Tensor, given: Given) -> tfd.Distribution:
        log_scale = self._log_typical(output, given) - _LOG_HAZARD_AT_MEDIAN / given["shape"]
        return tfd.Weibull(given["shape"], tf.exp(log_scale))

    def check_labels(self, y: np.ndarray, shape: Shape) -> np.ndarray:
        if y.shape[1:] != (2,):
            raise ValueError(f"`y` has shape {y.shape}. {_FORM}")
        is_time, swapped = np.array([True, False]), np.isin(y[:, 0], (0, 1)).all()
        remedy = _FORM if swapped else "Give an event on the first day a time of half a day, or drop the row."
        BadLabel.refuse(y, is_time & (y <= 0), f"a time must be positive. {remedy}")
        BadLabel.refuse(y, ~is_time & ~np.isin(y, (0, 1)), f"that is no flag. {_FORM} Recode it.")
        return y

    def log_prob(self, y: tf.Tensor, output: tf.Tensor, given: Given) -> tf.Tensor:
        (output, given), (time, event) = linked.widened(output, given), tf.split(tf.cast(y, tf.float64), 2, 1)
        log_hazard = self._log_hazard(tf.math.log(time), output, given)
        return (event * (log_hazard + tf.math.log(given["shape"] / time)) - linked.tame_exp(log_hazard))[:, 0]

    def _bracket(self, y: tf.Tensor, output: tf.Tensor, given: Given) -> tuple[tf.Tensor, tf.Tensor]:
        lower = self.cdf(y[:, :1], output, given)
        return lower, tf.where(y[:, 1:] > 0, lower, tf.ones_like(lower))

    def _log_hazard(self, log_time: tf.Tensor, output: tf.Tensor, given: Given) -> tf.Tensor:
        """The logarithm of the cumulative hazard H. The chance of no event up to that time is exp(-H)."""
        return given["shape"] * (log_time - self._log_typical(output, given)) + _LOG_HAZARD_AT_MEDIAN

    def _typical(self, output: tf.Tensor, given: Given) -> tf.Tensor:
        return tf.exp(self._log_typical(output, given))

    def _in_units(self, given: Given, units: Units) -> Given:
        return {**super()._in_units(given, units), "shape": 1 / linked.log_noise(given["shape"], units)}

    def _numbers(self, y: np.ndarray) -> np.ndarray:
        raise ValueError(f"`y` holds text or dates. {_FORM} Convert them, as with .dt.days or == 'dead'.")

    def _as_labels(self, y: tf.Tensor, output: tf.Tensor, given: Given) -> tf.Tensor:
        return y

    def _log_moments(self, y: np.ndarray, weights: np.ndarray, columns: Columns) -> Moments:
        weights = weights.min(1)
        if not (share := np.average(y[:, 1], weights=weights)):
            raise BadLabel(f"`y` has no event at all, so nothing says when one happens. {_FORM} Add rows with one.", 1)
        level, spread = scaling.moments(np.log(y[:, 0]), weights)
        spread = np.sqrt(spread**2 + 1 - share)  # A censored time is too short, and hides some of the spread.
        return level - spread * np.log(share), spread

    def _comparable(self, y: np.ndarray, columns: Columns) -> np.ndarray:
        """A censored row is given the further time that it could expect under a constant risk."""
        return y[:, :1] + (1 - y[:, 1:]) * y[:, 0].sum() / max(y[:, 1].sum(), 1)
