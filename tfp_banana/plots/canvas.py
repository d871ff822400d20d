"""What every picture starts from."""

from typing import Any

import numpy as np

from tfp_banana.support import checks


def axes(ax: Any) -> Any:
    if ax is not None:
        return ax
    from matplotlib import pyplot  # Importing it picks a display, which a server must not pay for.

    return pyplot.subplots(layout="constrained")[1]


def plain(text: object) -> str:
    """matplotlib would take what stands between two dollar signs for a formula."""
    return str(text).replace("$", r"\$")


def ends(level: float) -> list[float]:
    return [(1 - checks.fraction("level", level)) / 2, (1 + level) / 2]


def summarised(draws: np.ndarray, level: float) -> np.ndarray:
    """The mean over the first axis, and the lower and upper ends of the central interval."""
    return np.array([draws.mean(0), *np.quantile(draws, ends(level), 0)])
