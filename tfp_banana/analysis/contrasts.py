"""`contrast`: what a change of one column does to the prediction."""

from typing import Any

import numpy as np
import pandas as pd

from tfp_banana.analysis.probe import Probe, summarised
from tfp_banana.compat import outside_strategy
from tfp_banana.data import tables
from tfp_banana.data.columns import Column
from tfp_banana.model import Subject
from tfp_banana.support import checks

_CHUNK_ROWS, _MOST_PARTS = 8192, 10_000


@outside_strategy()
def contrast(
    model: Subject,
    x: Any,
    column: Column,
    a: Any,
    b: Any,
    by: Column | None = None,
    *,
    level: float = 0.9,
    output: int | str | None = None,
) -> pd.DataFrame:
    """The prediction with `column` set to `a`, less that with `b`, averaged over the rows `x`.

    It is in the units of the labels, or in probability. It is a causal effect only if `x` holds all that sways both
    the column and the label, as in a randomised trial. It warns if the draws are too few for its interval.

    Args:
        by: A column of `x`, which the model need not read. The result then has a line for each of its values.
        level: The probability of the interval.
        output: A class, or one of several outputs.

    Returns:
        The `mean`, the interval from `lower` to `upper`, and `p_positive`: the probability that it is above 0.

    Examples:
        >>> regressor = BayesianRegressor(treatment="arm").fit(patients, recovery)
        >>> contrast(regressor, patients, "arm", "drug", "placebo", by="sex")
    """
    checks.fraction("level", level)
    probe = Probe(model, table := tables.read(x), output)
    name = probe.column(column)
    first, second = (probe.value(name, value) for value in (a, b))
    if by is None:
        parts, index = np.zeros(len(probe), int), pd.Index([f"{a} - {b}"], name=name)
    else:
        parts, values = pd.factorize(probe.any_column(table, by), sort=True, use_na_sentinel=False)
        index = pd.Index(values, name=by)
    if len(index) > _MOST_PARTS:
        raise ValueError(f"`by` has {len(index):,} values, and the limit is {_MOST_PARTS:,}. Use pandas.qcut.")
    sums = np.zeros((len(index), probe.draws))
    for start in range(0, len(probe), _CHUNK_ROWS):
        rows = {key: values[start : start + _CHUNK_ROWS] for key, values in probe.columns.items()}
        ours, theirs = (probe({**rows, name: value.repeat(len(rows[name]))}) for value in (first, second))
        np.add.at(sums, parts[start : start + _CHUNK_ROWS], (ours - theirs).T)
    draws = sums.T / np.bincount(parts)
    probe.warn_if_rough(draws, f"The contrast in {name!r}")
    return summarised(draws, level, index).assign(p_positive=np.mean(draws > 0, 0))
