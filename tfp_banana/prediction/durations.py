"""A survival head under many draws."""

from collections.abc import Callable
from typing import cast

import tensorflow as tf

from tfp_banana.likelihoods.base import Given
from tfp_banana.likelihoods.survival import Survival
from tfp_banana.prediction import quantiles
from tfp_banana.prediction.ensemble import Ensemble
from tfp_banana.prediction.heads import Output

_CERTAIN = 20.0  # A log hazard at which no chance of survival is left.


class Durations(Ensemble):
    """It predicts the median of a new time. Quantiles are sought among logarithms, so any unit of time serves."""

    @property
    def _likelihood(self) -> Survival:
        return cast(Survival, self.head.likelihood)

    def _log_hazards(self) -> Callable[[tf.Tensor], tf.Tensor]:
        each = self._each(self._likelihood._log_hazard, "A chance of survival")
        return lambda log_time: tf.minimum(each(log_time), _CERTAIN)

    def survival(self, time: float) -> tf.Tensor:
        """For each draw and row, the chance of no event up to `time`."""
        log_time = tf.math.log(tf.zeros_like(self.values[0]) + time)
        return tf.exp(-tf.exp(self._log_hazards()(log_time)))

    def _log_quantile(self, probability: float) -> tf.Tensor:
        log_hazards, medians = self._log_hazards(), self._each(self._likelihood._log_typical, "A quantile")()
        log_time = quantiles.of_mixture(lambda t: -tf.math.expm1(-tf.exp(log_hazards(t))), medians, probability, False)
        return tf.stop_gradient(log_time)

    def _log_median(self) -> tf.Tensor:
        """The search has no gradient. The median moves as the draws' do, each weighted by its density there."""
        log_median, medians = self._log_quantile(0.5), self._each(self._likelihood._log_typical, "A quantile")()
        log_hazards, log_shapes = self._log_hazards()(log_median), self._each(_log_shape, "A quantile")()
        shares = tf.stop_gradient(tf.nn.softmax(log_shapes + log_hazards - tf.exp(log_hazards), 0))
        return log_median + tf.reduce_sum(shares * (medians - tf.stop_gradient(medians)), 0)

    def prediction(self, average: str = "probability") -> tf.Tensor:
        return tf.exp(self._log_median()) if average == "probability" else self.logits(average)

    def calibrated_means(self) -> tf.Tensor:
        """The median of the mixture is not the mean of the draws' medians."""
        medians = self.means()
        return medians * self.prediction() / tf.reduce_mean(medians, 0)

    def quantiles(self, *probabilities: float) -> list[tf.Tensor]:
        return [tf.exp(self._log_quantile(probability)) for probability in probabilities]

    def as_output(self) -> Output:
        log_median, mapping = self._log_median(), self.head.output_map
        return Output(self.head, (log_median - mapping.shift) / mapping.scale, lambda: tf.exp(log_median))

    def _mean_labels(self) -> tf.Tensor:
        return self._each(self._likelihood.mean, "A mean label")()


def _log_shape(output: tf.Tensor, given: Given) -> tf.Tensor:
    return tf.math.log(given["shape"]) + tf.zeros_like(output)
