"""A classifier's head under many draws. Its averages are taken in log space."""

import dataclasses
from typing import cast

import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_banana.likelihoods.classification import Classification
from tfp_banana.prediction.corrections import Correction
from tfp_banana.prediction.ensemble import Ensemble
from tfp_banana.prediction.heads import Output

_ROUNDS = 20
AVERAGES = ("probability", "logit", "vote")


class Classes(Ensemble):
    """`values` are logits, whatever the network returns."""

    @property
    def _likelihood(self) -> Classification:
        return cast(Classification, self.head.likelihood)

    def draws(self) -> tf.Tensor:
        return self._likelihood._output(self.values)

    def means(self) -> tf.Tensor:
        return self._likelihood._squash(self.values)

    def prediction(self, average: str = "probability") -> tf.Tensor:
        if average == "vote" and not self._likelihood.from_logits:
            return self.probability(average)
        return self._likelihood._output(self.logits(average))

    def logits(self, average: str = "probability") -> tf.Tensor:
        if average == "vote":
            return self._likelihood._unsquash(self.probability(average))
        if average == "logit":
            return tf.reduce_mean(self.values, 0)
        logits = self._likelihood._average(self.values)
        return logits if self.correction.inverse_temperature == 1 else self.correction.inverse_temperature * logits

    def probability(self, average: str = "probability") -> tf.Tensor:
        if average == "vote":
            return tf.reduce_mean(self._likelihood._votes(self.values), 0)
        return self._likelihood._squash(self.logits(average))

    def calibrated(self) -> Ensemble:
        """The logits of all draws get the temperature, and then each row's are moved together until they agree."""
        if self.correction.inverse_temperature == 1:
            return self
        wanted, values = self.logits(), self.correction.inverse_temperature * self.values
        wanted = tf.nn.log_softmax(wanted) if self.head.is_softmax else wanted
        for _ in range(_ROUNDS):
            values += wanted - self._likelihood._average(values)
        return dataclasses.replace(self, values=values, correction=Correction())

    def brackets(self, labels: np.ndarray) -> np.ndarray:
        """Of several classes, each is a yes or a no."""
        no = 1 - self.calibrated_means().numpy().reshape(len(self.values), len(labels), -1)
        is_yes = self.head.like_means(np.ma.getdata(labels)).reshape(len(labels), -1) > 0.5
        return np.stack([np.where(is_yes, no, 0), np.where(is_yes, 1, no)])

    def as_output(self) -> Output:
        return Output(self.head, self.prediction(), self.probability)

    def mean(self) -> tf.Tensor:
        return self.probability()

    def std(self) -> tf.Tensor:
        """The spread of the probabilities over draws."""
        return tf.math.reduce_std(self.means(), 0)

    def distribution(self) -> tfd.Distribution:
        return self.head.on_logits().likelihood.distribution(self.logits(), {})

    def log_probs(self, labels: np.ndarray) -> tf.Tensor:
        values = self.values if self.correction.inverse_temperature == 1 else self.logits() + tf.zeros_like(self.values)
        return Ensemble.log_probs(dataclasses.replace(self, head=self.head.on_logits(), values=values), labels)
