"""Corrections from held-out labels. Those rows must not have been used to fit, and must be like the new ones."""

import math
from typing import Any

import numpy as np
import scipy.optimize
import scipy.special

from tfp_banana import measures
from tfp_banana.data import tables
from tfp_banana.model import BayesianModel
from tfp_banana.support import checks

__all__ = ["Conformal", "TemperatureScaling"]


class Conformal:
    """Split-conformal sets for a classifier, or intervals for regression.

    They hold a new label with probability `level` or a little more, on average over rows and whether or not
    the model is right.

    Args:
        model: A fitted model with one output.
        x: Held-out rows: at least level / (1 - level) of them.
        y: Their labels.
        level: The coverage to reach.
    """

    def __init__(self, model: BayesianModel, x: Any, y: Any, level: float = 0.9) -> None:
        self._model, self._level = model, checks.fraction("level", level)
        predictor = model._fitted().predictor
        if predictor.heads[0].classifies:
            labels, p = measures.with_labels(y, measures.only(model.predict_proba(x)))
            scores = 1 - p[np.arange(len(p)), labels]
        else:
            lower, upper = self._bounds(x)
            columns = predictor.columns(tables.read(x)) if predictor.column_names else {}
            values = predictor.heads[0].read_labels(y, lower.shape, columns)
            scores = np.maximum(lower - values, values - upper) / self._width(lower, upper)
        rank = math.ceil(round((len(scores) + 1) * level, 9))
        if rank > len(scores):
            needed = math.ceil(round(level / (1 - level), 9))
            raise ValueError(f"level={level} needs at least {needed} held-out rows, and there are {len(scores)}.")
        self._threshold = np.sort(scores, 0)[rank - 1]

    def _bounds(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        lower, upper = self._model.predict_interval(x, self._level)
        return measures.only(lower).astype(np.float64), measures.only(upper).astype(np.float64)

    @staticmethod
    def _width(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
        """An interval for a count can be a single number."""
        return np.where(upper > lower, upper - lower, 1.0)

    def predict_set(self, x: Any) -> np.ndarray:
        """`(rows, classes)`: True for each class in a row's set. A set can be empty."""
        return 1 - measures.by_class(measures.only(self._model.predict_proba(x))) <= self._threshold

    def predict_interval(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """The model's own interval, widened or narrowed by one factor for each output."""
        lower, upper = self._bounds(x)
        margin = self._threshold * self._width(lower, upper)
        return lower - margin, upper + margin


class TemperatureScaling:
    """Divides the logits of the model average by the one number that minimises the held-out NLL.

    Args:
        model: A fitted classifier with one output.
        x: Held-out rows.
        y: Their labels.

    Attributes:
        temperature: Above 1 if the model was overconfident. It is kept from 0.01 to 100.
    """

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
        return p[:, 1:] if self._model._fitted().predictor.heads[0].width == 1 else p
