"""One number that makes a classifier's probabilities sharper or softer."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.optimize
import tensorflow as tf

from tfp_banana import measures
from tfp_banana.calibration.base import HeldOut
from tfp_banana.data import gaps
from tfp_banana.model import Subject
from tfp_banana.prediction import serving
from tfp_banana.prediction.ensemble import Ensemble
from tfp_banana.prediction.heads import Head
from tfp_banana.support import checks


class TemperatureScaling(HeldOut):
    """Divides the logits of the model average by the one number that minimises the held-out NLL.

    In its export, `prediction` and `probability` are the scaled ones.

    Args:
        model: A fitted classifier with one output, or an estimator. Several labels of yes or no stay independent.
        x: Held-out rows.
        y: Their labels.

    Attributes:
        temperature: Above 1 if the model was overconfident. It is kept from 0.01 to 100.
    """

    _name = "TemperatureScaling"

    def __init__(self, model: Subject, x: Any, y: Any) -> None:
        super().__init__(model)
        head, logits = self._logits(x)
        labels = self._labels(head, x, y, logits.shape)
        targets, on_logits = tf.constant(head.to_network(labels)), head.on_logits()
        on_logits.likelihood.label_smoothing = 0.0  # type: ignore[attr-defined]

        def loss(log_temperature: float) -> float:
            scaled = tf.constant(logits / math.exp(log_temperature))
            return -float(np.mean(on_logits.log_prob(targets, scaled, {}, gaps.counted(labels)), dtype=np.float64))

        bound = math.log(100)
        self.temperature = float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=(-bound, bound)).x))

    def _logits(self, x: Any) -> tuple[Head, np.ndarray]:
        fitted = self._fitted()
        logits = measures.only(fitted.apply(lambda e: e.logits(), x, only=lambda head: head.classifies))
        return next(head for head in fitted.predictor.heads if head.classifies), logits

    def predict_proba(self, x: Any) -> np.ndarray:
        """Calibrated probabilities, in the shape of the network's output; for a single logit, `(rows, 1)`."""
        head, logits = self._logits(x)
        assert head.classifier is not None
        scaled = logits.reshape(len(logits), *(logits.shape[1:] or [1])).astype(np.float64) / self.temperature
        return np.asarray(head.classifier._squash(tf.constant(scaled)))

    def _config(self) -> dict[str, Any]:
        return {"temperature": self.temperature}

    def _restore(self, config: dict[str, Any]) -> None:
        self.temperature = checks.positive("temperature", config["temperature"])

    def _amendment(self) -> serving.Amendment:
        def outputs(ensembles: list[Ensemble], raw: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            found = {}
            for ensemble in ensembles:
                if (likelihood := ensemble.head.classifier) is not None:
                    logits, prefix = ensemble.logits() / self.temperature, ensemble.head.prefix
                    found[f"{prefix}prediction"] = likelihood._output(logits)
                    found[f"{prefix}probability"] = likelihood._squash(logits)
            return found

        return serving.Amendment(outputs)
