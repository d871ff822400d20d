"""`suggest`: which candidates to try next, in a search for the best one."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.special

from tfp_banana.analysis.probe import Probe
from tfp_banana.compat import outside_strategy
from tfp_banana.data import frames, tables
from tfp_banana.model import Subject
from tfp_banana.support import checks

_DRAWS = 200
_SMOOTHING = 0.5  # The share of the draws' variance that is spread around each, so that a tail has no end.


def log_improvement(means: np.ndarray, spreads: np.ndarray, best: np.ndarray) -> np.ndarray:
    """log E[(y - best)⁺] for a normal y. As a logarithm it still ranks candidates that are far behind."""
    z = np.maximum((means - best) / spreads, -1e4)
    behind = np.minimum(z, 0)
    in_tail = np.log((2 * np.pi) ** -0.5 + behind / 2 * scipy.special.erfcx(-behind / 2**0.5)) - behind**2 / 2
    ahead = np.maximum(z, 0)
    in_front = np.log(np.exp(-(ahead**2) / 2) / np.sqrt(2 * np.pi) + ahead * scipy.special.ndtr(ahead))
    return np.log(spreads) + np.where(z < 0, in_tail, in_front)


@outside_strategy()
def suggest(
    model: Subject, candidates: Any, count: int = 1, goal: str = "max", *, output: int | str | None = None
) -> pd.DataFrame:
    """The candidates whose labels are expected to improve most on the best label that the model was fitted on.

    Each further one is chosen for what it adds to those before it, so a batch is varied. For a classifier or a time to
    an event, the improvement is on the best prediction among the candidates.

    Args:
        candidates: Rows that have not been tried.
        goal: "max" or "min".
        output: A class, or one of several outputs.

    Returns:
        The chosen rows in order, under their own index, with their `prediction` and `expected_improvement`.
    """
    sign = 1 if checks.one_of("goal", goal, ("max", "min")) == "max" else -1
    probe = Probe(model, table := tables.read(candidates, "candidates"), output, _DRAWS, "candidates")
    if checks.count("count", count) > len(probe):
        raise ValueError(f"count={count}, and there are only {len(probe)} candidates.")
    draws = sign * probe(probe.columns)
    mean, variance = draws.mean(0), draws.var(0)
    draws = mean + np.sqrt(1 - _SMOOTHING) * (draws - mean)
    noise = np.maximum(probe.spread(probe.columns) ** 2 - variance, 0) if probe.label_range is not None else 0
    spreads = np.sqrt(noise + _SMOOTHING * variance) + 1e-9 * (np.abs(mean).max() or 1)
    best = np.full((len(draws), 1), np.max(mean if probe.label_range is None else sign * probe.label_range))
    chosen, gains = list[int](), []
    for _ in range(count):
        scores = scipy.special.logsumexp(log_improvement(draws, spreads, best), 0) - np.log(len(draws))
        scores[chosen] = -np.inf
        chosen.append(int(scores.argmax()))
        gains.append(np.exp(scores[chosen[-1]]))
        best = np.maximum(best, draws[:, chosen[-1:]])
    if not isinstance(rows := frames.to_pandas(candidates), pd.DataFrame):
        rows = pd.DataFrame(table.columns if table.kind == "named" else table.columns[tables.ARRAY])
    found = pd.DataFrame({"prediction": sign * mean[chosen], "expected_improvement": gains})
    return pd.concat([rows.iloc[chosen].reset_index(drop=True), found], axis=1).set_axis(rows.index[chosen])
