"""One number that makes a classifier's probabilities sharper or softer."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special
import tensorflow as tf

from tfp_banana import measures
from tfp_banana.calibration.base import HeldOut
from tfp_banana.model import BayesianModel
from tfp_banana.prediction import serving
from tfp_banana.prediction.ensemble import Ensemble
from tfp_banana.support import checks


class TemperatureScaling(HeldOut):
    """Divides the logits of the model average by the one number that minimises the held-out NLL.

    In its export, `prediction` and `probability` are the scaled ones.

    Args:
        model: A fitted classifier with one output.
        x: Held-out rows.
        y: Their labels.

    Attributes:
        temperature: Above 1 if the model was overconfident. It is kept from 0.01 to 100.
    """

    _name = "TemperatureScaling"

    def __init__(self, model: BayesianModel, x: Any, y: Any) -> None:
        self._model = model
        logits = self._logits(x)
        labels, _ = measures.with_labels(y, scipy.special.softmax(logits, 1))

        def loss(log_temperature: float) -> float:
            return float(
                -scipy.special.log_softmax(logits / np.exp(log_temperature), 1)[np.arange(len(labels)), labels].mean()
            )

        bound = math.log(100)
        self.temperature = float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=(-bound, bound)).x))

    def _logits(self, x: Any) -> np.ndarray:
        found = measures.only(self._model._fitted().apply(lambda e: e.logits(), x, only=lambda head: head.classifies))
        logits = found.reshape(len(found), -1).astype(np.float64)
        return np.hstack([0 * logits, logits]) if logits.shape[1] == 1 else logits

    def predict_proba(self, x: Any) -> np.ndarray:
        """Calibrated probabilities, `(rows, classes)`; for a single logit, `(rows, 1)`."""
        p = scipy.special.softmax(self._logits(x) / self.temperature, 1)
        head = next(head for head in self._model._fitted().predictor.heads if head.classifies)
        return p[:, 1:] if head.width == 1 else p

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
                    found[f"{prefix}probability"] = (
                        tf.nn.softmax(logits) if ensemble.head.width > 1 else tf.sigmoid(logits)
                    )
            return found

        return serving.Amendment(outputs)
