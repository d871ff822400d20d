"""A suspect's pattern, beside the rows that have most and least of it."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfp_banana.plots.canvas import plain
from tfp_banana.shortcuts.agreement import Side

SHOWN = 5
_ENDS = ("Most", "Least")
_GROUPS, _LINE = 5, 72


def _folded(row: np.ndarray) -> np.ndarray:
    """As a grey or colour image if it can be one, and otherwise flat."""
    row = row.squeeze()
    if row.ndim == 1 and math.isqrt(row.size) ** 2 == row.size:
        return row.reshape(math.isqrt(row.size), -1)
    if row.ndim == 3 and row.shape[2] != 3:
        return row.mean(2)
    return row if row.ndim in (2, 3) else row.ravel()


def _show(ax: Any, row: np.ndarray, low: float, high: float, colours: str) -> None:
    if (row := _folded(row)).ndim == 1:
        ax.plot(row, linewidth=0.8)
        ax.set_ylim(low, high)
    else:
        ax.imshow(np.clip((row - low) / (high - low or 1), 0, 1), cmap=colours, vmin=0, vmax=1)
    ax.set(xticks=[], yticks=[])


def of_signals(figure: Any, title: str, patterns: np.ndarray, ends: Sequence[np.ndarray]) -> None:
    """One pattern is drawn with its signs, and several by their size at each place."""
    figure.suptitle(plain(title))
    grid = figure.add_gridspec(2, SHOWN + 2)
    ax = figure.add_subplot(grid[:, :2], title="The pattern" if len(patterns) == 1 else "Where the patterns lie")
    if len(patterns) == 1:
        _show(ax, patterns[0], -np.abs(patterns).max(), np.abs(patterns).max(), "RdBu_r")
    else:
        sizes = _folded(np.linalg.norm(patterns, axis=0))
        _show(ax, sizes.mean(2) if sizes.ndim == 3 else sizes, 0, sizes.max(), "magma")
    for line, (name, rows) in enumerate(zip(_ENDS, ends, strict=True)):
        for place, row in enumerate(rows):
            ax = figure.add_subplot(grid[line, place + 2], ylabel=name * (place == 0))
            _show(ax, row, np.min(ends), np.max(ends), "gray")


def of_records(figure: Any, title: str, side: Side, ends: Sequence[Sequence[str]]) -> None:
    """For tables and text, whose rows are written out."""
    figure.suptitle(plain(title))
    ax, listing = figure.subplots(1, 2, width_ratios=(2, 3))
    for name, votes in zip(("training rows", "new rows"), side.votes, strict=True):
        groups = np.array_split(votes[np.argsort(votes[:, 1])], _GROUPS)
        ax.plot(np.arange(1, _GROUPS + 1), [group[:, 0].mean() for group in groups], "o-", label=name)
    ax.set(xlabel="fifth of the rows, by what the rest says of the label", ylabel="what the suspect says of it")
    ax.set_xticks(np.arange(1, _GROUPS + 1))
    ax.legend()
    blocks = [
        "\n".join([f"{name} of it:", *(textwrap.shorten(row, _LINE, placeholder=" ...") for row in rows)])
        for name, rows in zip(_ENDS, ends, strict=True)
    ]
    listing.text(0, 1, plain("\n\n".join(blocks)), va="top", family="monospace", size=8, transform=listing.transAxes)
    listing.set_axis_off()
