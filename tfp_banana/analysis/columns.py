"""What each column does to the predictions: along its values, and in all."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfp_banana.analysis.probe import Probe, summarised
from tfp_banana.compat import outside_strategy
from tfp_banana.data.columns import Column
from tfp_banana.model import Subject
from tfp_banana.support import checks

_AVERAGED_ROWS, _SHUFFLED_ROWS, _POINTS, _CHUNK_ROWS = 1024, 512, 41, 8192
DRAWS = 200  # Those that share out a prediction among the columns.


def _grid(values: np.ndarray) -> pd.Series:
    """The rows at even steps over all but the outer half percent at each end; or at each value, if those are few."""
    if len(places := np.unique(values)) > _POINTS:
        low, high = np.sort(values)[[len(values) // 200, -1 - len(values) // 200]]
        places = low + (high - low) * np.linspace(0, 1, _POINTS)
    inside = values[(places[0] <= values) & (values <= places[-1])]
    nearest = np.searchsorted(places[:-1] + np.diff(places) / 2, inside)
    return pd.Series(np.bincount(nearest, minlength=len(places)), places)


def along(probe: Probe, name: Column, level: float, most: int | None = None) -> pd.DataFrame:
    """`effect` for one column. Of its categories only the `most` commonest are tried."""
    if categories := probe.categories(name):
        counts = np.bincount(pd.Index(categories).get_indexer(pd.Index(probe.columns[name])))
        kept = np.sort(np.argsort(-counts, kind="stable")[:most])
        grid, counts = np.array(categories, probe.columns[name].dtype)[kept], counts[kept]
    elif len(values := (values := probe.numbers(name))[~pd.isna(values)]):
        grid, counts = (rows := _grid(values)).index.to_numpy(), rows.to_numpy()
    else:
        raise ValueError(f"The column {name!r} has only missing values in `x`. Pass rows that have it.")
    size = min(len(probe), max(_AVERAGED_ROWS * _POINTS // max(len(grid), _POINTS), 32))
    sample, parts = probe.sample(size, np.random.default_rng(0)), []
    for some in np.array_split(grid, -(-len(grid) * size // _CHUNK_ROWS)):
        copies = {key: np.tile(column, len(some)) for key, column in sample.items()}
        parts.append(probe({**copies, name: some.repeat(size)}).reshape(-1, len(some), size).mean(2))
    probe.warn_if_rough(draws := np.hstack(parts), f"The effect of {name!r}")
    return summarised(draws, level, pd.Index(grid, name=name)).assign(rows=counts)


@outside_strategy()
def effect(
    model: Subject, x: Any, column: Column | Sequence[Column], level: float = 0.9, *, output: int | str | None = None
) -> pd.DataFrame:
    """The average prediction for the rows `x` if all had the same value in a column, for each such value.

    Args:
        column: One, or a list. With a list the index has the column and then the value.
        output: A class, or one of several outputs.

    Returns:
        The `mean`, its interval from `lower` to `upper`, which holds no noise of the labels, and the `rows` that lie
        at or near that value. The average is over 1,024 rows at most.
    """
    probe, level = Probe(model, x, output), checks.fraction("level", level)
    if isinstance(column, str | int | np.integer):
        return along(probe, probe.column(column), level)
    by_name = {name: along(probe, name, level) for name in map(probe.column, column)}
    return pd.concat(
        {name: table.set_axis(table.index.astype(object)) for name, table in by_name.items()}, names=["column", "value"]
    )


@outside_strategy()
def importance(model: Subject, x: Any, level: float = 0.9, *, output: int | str | None = None) -> pd.DataFrame:
    """How far each column moves the prediction on the rows `x`, from the furthest down.

    That is the standard deviation which the column alone gives the prediction, when it is shuffled among the rows.

    Args:
        output: A class, or one of several outputs.

    Returns:
        The `mean`, and its interval from `lower` to `upper`. A column is `important` if `lower` is above 0, which takes
        an average effect that is larger than the draws' doubt about it.
    """
    return importance_in(Probe(model, x, output, DRAWS), checks.fraction("level", level))


def importance_in(probe: Probe, level: float) -> pd.DataFrame:
    rng, sizes, doubts = np.random.default_rng(0), [], []
    ours, theirs = probe.sample(_SHUFFLED_ROWS, rng), probe.sample(_SHUFFLED_ROWS, rng)
    before = probe(ours)
    for name in probe.columns:
        change = (probe({**ours, name: theirs[name]}) - before) / np.sqrt(2 * _SHUFFLED_ROWS)
        # Along the average's change, and not by its own size, which a draw has for a useless column too.
        sizes.append(change @ change.mean(0) / (np.linalg.norm(change.mean(0)) or 1))
        doubts.append(np.quantile(np.square(change - change.mean(0)).sum(1), level))
    table = summarised(np.transpose(sizes), level, pd.Index(list(probe.columns), name="column"))
    # The average has picked its direction out of as many as the column has levels, so chance alone gives it a size.
    # No effect at all remains credible while that size is within the draws' distance from the average.
    lower = np.minimum(table.lower, np.sqrt(np.maximum(table["mean"] ** 2 - doubts, 0))).clip(0)
    return table.assign(lower=lower, important=lower > 0).sort_values("mean", ascending=False, kind="stable")
