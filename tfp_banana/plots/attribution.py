"""Pictures of what each column does: to all predictions, and to one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfp_banana.analysis.columns import DRAWS, importance_in
from tfp_banana.analysis.probe import Probe, shown, summarised
from tfp_banana.model import Subject
from tfp_banana.plots.canvas import axes, plain
from tfp_banana.support import checks

_ROWS, _MOST_COLUMNS = 512, 200


def _bars(ax: Any, names: Sequence[object], table: pd.DataFrame) -> None:
    """From the top down."""
    (mean, lower, upper), places = table[["mean", "lower", "upper"]].to_numpy().T, np.arange(len(names))
    ax.barh(places, mean, color=np.where(mean < 0, "C1", "C0"), alpha=0.7)
    ax.hlines(places, lower, upper, color="black", linewidth=1.2)
    ax.axvline(0, color="grey", linewidth=0.8)
    ax.set_yticks(places, list(map(plain, names)))
    ax.set_ylim(len(names) - 0.5, -0.5)


def importance(
    model: Subject, x: Any, level: float = 0.9, ax: Any = None, *, output: int | str | None = None, most: int = 20
) -> Any:
    """`measures.importance` as bars, for the `most` columns that move the prediction furthest.

    If the line of a bar reaches 0, the model is not sure that the column has an effect. `output` chooses a class or one
    of several outputs.
    """
    probe, most = Probe(model, x, output, DRAWS), checks.count("most", most)
    table = importance_in(probe, checks.fraction("level", level))[:most]
    _bars(ax := axes(ax), list(table.index), table)
    ax.set(xlabel=plain(f"typical change of the {probe.unit}, with its {level:.0%} interval"))
    return ax


def _shapley(probe: Probe, row: dict[str | int, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """`(draws, columns)` and the `(draws,)` that they start from, by random orders of the columns, each way round."""
    rng, names = np.random.default_rng(0), list(probe.columns)
    start = {name: np.tile(column, 2) for name, column in probe.sample(_ROWS // 2, rng).items()}
    turns = rng.permuted(np.tile(np.arange(len(names)), (_ROWS // 2, 1)), axis=1)
    turns = np.vstack([turns, len(names) - 1 - turns])
    before = first = probe(start)
    shares = np.zeros((len(first), len(names)))
    for turn in range(len(names)):
        after = probe({name: np.where(turns[:, i] <= turn, row[name], start[name]) for i, name in enumerate(names)})
        shares, before = shares + (after - before) @ (turns == turn) / _ROWS, after
    return shares, first.mean(1)


def explanation(
    model: Subject,
    x: Any,
    row: Any,
    level: float = 0.9,
    ax: Any = None,
    *,
    output: int | str | None = None,
    most: int = 12,
) -> Any:
    """Why one row's prediction differs from the average over `x`, as each column's share with its interval.

    The shares are Shapley values, and add up to that difference. Beyond the `most` largest they are shown as one.

    Args:
        row: The place of a row in `x`; or any row, as a table of one row or a Series.
        output: A class, or one of several outputs.
    """
    if len((probe := Probe(model, x, output, DRAWS)).columns) > _MOST_COLUMNS:
        raise ValueError(f"This picture takes {_MOST_COLUMNS} columns at most. For {len(probe.columns)}, use saliency.")
    if isinstance(row, int | np.integer):
        if not -len(probe) <= row < len(probe):
            raise ValueError(f"`row` is {row}, and `x` has {len(probe)} rows. It counts places, as `iloc` does.")
        values = {name: column[[int(row)]] for name, column in probe.columns.items()}
    elif isinstance(row, pd.Series):
        values = probe.read(row.to_frame().T.infer_objects(), "row")
    else:
        values = probe.read(row[None] if isinstance(row, np.ndarray) and row.ndim == 1 else row, "row")
    if (count := len(next(iter(values.values())))) != 1:
        raise ValueError(f"`row` must be one row, and has {count}.")
    for name, entries in values.items():  # A lone gap reads as a number, whatever its column holds.
        if pd.isna(entries[0]) and (dtype := probe.columns[name].dtype).kind in "OMm":
            values[name] = np.array(["" if dtype.kind == "O" else "NaT"], dtype)
    shares, start = _shapley(probe, values)
    kept = checks.count("most", most) + (len(values) == most + 1)
    top, rest = np.split(np.argsort(-np.abs(shares.mean(0))), [kept])
    labels = [f"{name} = {shown(column[0])}" for name, column in values.items()]
    names, parts = [labels[i] for i in top], shares[:, top]
    if len(rest):
        names, parts = [*names, f"{len(rest)} more"], np.column_stack([parts, shares[:, rest].sum(1)])
    _bars(ax := axes(ax), names, summarised(parts, level))
    title = f"From {start.mean():.4g} on average to {start.mean() + shares.sum(1).mean():.4g} for this row"
    ax.set(title=title, xlabel=plain(f"change of the {probe.unit}, with its {level:.0%} interval"))
    return ax
