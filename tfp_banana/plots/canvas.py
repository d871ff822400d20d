"""What every picture starts from."""

from typing import Any, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator

from tfp_banana.model import BayesianModel
from tfp_banana.support import checks

Subject: TypeAlias = BayesianModel | BaseEstimator


def axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # Importing it picks a display, which a server must not pay for.

    return pyplot.subplots(layout="constrained")[1]


def model_of(subject: Subject) -> BayesianModel:
    if not isinstance(model := getattr(subject, "model_", subject), BayesianModel):
        raise TypeError(f"`model` must be a BayesianModel or a fitted estimator. Received: {subject!r:.80}")
    return model


def plain(text: object) -> str:
    """matplotlib would take what stands between two dollar signs for a formula."""
    return str(text).replace("$", r"\$")


def ends(level: float) -> list[float]:
    return [(1 - checks.fraction("level", level)) / 2, (1 + level) / 2]


def summarised(draws: np.ndarray, level: float) -> np.ndarray:
    """The mean over the first axis, and the lower and upper ends of the central interval."""
    return np.array([draws.mean(0), *np.quantile(draws, ends(level), 0)])
