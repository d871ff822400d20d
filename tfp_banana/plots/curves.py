"""Pictures of a prediction along one column, or along time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_banana import measures
from tfp_banana.analysis.columns import along
from tfp_banana.analysis.probe import Probe, ends, shown
from tfp_banana.data import alignment, columns, tables
from tfp_banana.model import Subject, fitted_of, model_of
from tfp_banana.plots.canvas import axes, plain
from tfp_banana.support import checks

_MOST_CATEGORIES, _MOST_CURVES = 30, 10
_DENSITY_HEIGHT = 0.15  # As a share of the axes.


def effect(
    model: Subject, x: Any, column: str | int, level: float = 0.9, ax: Any = None, *, output: int | str | None = None
) -> Any:
    """`measures.effect` as a curve and its band. The grey bars show where the rows lie.

    Of many categories the 30 commonest are shown. `output` chooses a class or one of several outputs.
    """
    probe = Probe(model, x, output)
    table = along(probe, name := probe.column(column), checks.fraction("level", level), _MOST_CATEGORIES)
    (mean, lower, upper, counts), grid, ax = table.to_numpy().T, table.index.to_numpy(), axes(ax)
    widths: Any
    if probe.categories(name):
        places, widths = np.arange(len(grid)), 0.8
        ax.vlines(places, lower, upper, linewidth=6, alpha=0.3, label=f"{level:.0%} interval")
        ax.plot(places, mean, "o")
        labels = [plain(shown(time)) for time in grid]
        ax.set_xticks(places, labels, **({"rotation": 45, "ha": "right"} if len("".join(labels)) > 30 else {}))
    else:
        places = grid
        widths = np.median(np.diff(places)) * 0.8 if len(places) > 1 else 0.8
        if places.dtype.kind == "m":
            places, widths, name = places / np.timedelta64(1, "D"), widths / np.timedelta64(1, "D"), f"{name} in days"
        ax.fill_between(places, lower, upper, alpha=0.3, linewidth=0, label=f"{level:.0%} interval")
        ax.plot(places, mean, marker="o" if len(places) < 10 else "")
    low, high = ax.get_ylim()
    floor, height = low - _DENSITY_HEIGHT * (high - low), _DENSITY_HEIGHT * (high - low)
    ax.bar(places, height * counts / counts.max(), widths, floor, color="0.75", label="rows")
    ticks = [tick for tick in ax.get_yticks() if low <= tick <= high]  # None beside the bars, which have another scale.
    ax.set(xlabel=plain(name), ylabel=plain(probe.unit), yticks=ticks, ylim=(floor, high))
    ax.legend(fontsize="small")
    return ax


def survival(model: Subject, x: Any, times: Sequence[float] | None = None, level: float = 0.9, ax: Any = None) -> Any:
    """For each of up to ten rows, the probability of no event up to each time, with its band.

    By default the `times` run to the longest of the rows' median times, which can be beyond any that was observed.
    """
    model, table = model_of(model), tables.read(x)
    if len(table) > _MOST_CURVES:
        raise ValueError(f"`survival` draws a curve for each row, and {_MOST_CURVES} at most. `x` has {len(table)}.")
    if times is None:
        times = np.linspace(0, np.abs(measures.only(model.predict_quantile(table, 0.5))).max(), 50).tolist()
    grid = np.ravel(times).tolist()

    def summarise(draws: tf.Tensor) -> tf.Tensor:
        bounds = tfp.stats.percentile(draws, 100 * np.array(ends(level)), 0)
        return tf.stack([tf.reduce_mean(draws, 0), *tf.unstack(bounds)], 1)

    curves, ax = measures.only(fitted_of(model).survival(table, grid, None, summarise)), axes(ax)
    names, lines = range(len(table)) if table.index is None else table.index, []
    for mean, lower, upper in curves.swapaxes(1, 2):
        lines += ax.plot(grid, mean)
        ax.fill_between(grid, lower, upper, color=lines[-1].get_color(), alpha=0.2, linewidth=0)
    ax.set(xlabel="time", ylabel=f"probability of no event yet, with its {level:.0%} interval", ylim=(0, 1.02))
    # Set afterwards, since a legend drops a name that starts with an underscore.
    for label, name in zip(ax.legend(lines, ["row"] * len(lines), title="row").get_texts(), names, strict=True):
        label.set_text(plain(name))
    return ax


def _gaps(ordered: np.ndarray) -> np.ndarray:
    """Where numbers jump by over a tenth of their range and ten times their usual step, other than to an outlier."""
    steps = np.diff(ordered.astype(float)) if ordered.dtype.kind in "iuf" else np.zeros(0)
    if not (steps > 0).any():
        return np.zeros(0, int)
    jumps = 1 + np.flatnonzero(steps > max(np.nansum(steps) / 10, 10 * np.median(steps[steps > 0])))
    return jumps[np.minimum(jumps, len(ordered) - jumps) > 2]


def bands(model: Subject, x: Any, y: Any = None, column: int | str = 0, level: float = 0.9, ax: Any = None) -> Any:
    """The first output's prediction and interval along one column of `x`, with the labels `y` if given.

    The band is smooth if the other columns of `x` are held constant. It is broken across a wide gap in the rows,
    where a straight line would hide how unsure the model is. To see the gap, pass rows that lie in it.
    """
    model = model_of(model)
    if (table := tables.read(x)).kind == "named":
        column = columns.name_of(column, list(table.columns), "`column`")
    values = table.columns[column] if column in table.columns else np.reshape(x, (len(x), -1))[:, int(column)]
    order, ax = np.argsort(values), axes(ax)
    graded = fitted_of(model).predictor.heads[0].has_classes
    predictions = ((model.predict_mean if graded else model.predict)(x), *model.predict_interval(x, level))
    mean, lower, upper = (measures.only(part).reshape(len(values), -1)[order, 0] for part in predictions)
    gaps = _gaps(at := values[order])
    at, (mean, lower, upper) = np.insert(at, gaps, at[gaps]), np.insert([mean, lower, upper], gaps, np.nan, 1)
    ax.fill_between(at, lower, upper, alpha=0.3, linewidth=0, label=f"{level:.0%} interval")
    ax.plot(at, mean, label="prediction")
    if y is not None:
        y = tables.to_array(alignment.by_index(y, alignment.index_of(x), "`y`"))
        y = fitted_of(model).predictor.heads[0].likelihood._numbers(y) if tables.is_text(y) else y
        ax.scatter(values, np.reshape(y, (len(values), -1))[:, 0], 10, "black", label="labels")
    ax.set(xlabel=plain(column) if isinstance(column, str) else f"column {column}", ylabel="y")
    ax.legend()
    return ax
