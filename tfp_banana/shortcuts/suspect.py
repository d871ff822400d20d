"""What a search reports."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING

from tfp_banana.knowledge import Knowledge

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase


@dataclasses.dataclass(frozen=True, eq=False)
class Suspect:
    """Something that a model relies on, and that goes with the rest of a row only in training. Print it, and plot it.

    Attributes:
        what: Its name, in words.
        knowledge: Says that it does not matter. Give it to `PretrainPrior`, `Enforce` or `audit`.
        score: Its `reliance`. Of two rivals, the one with more parts comes second, and scores no more than the first.
        reliance: The share of the variance of the model's output that a change of it moves.
        agreement: The correlation of what it says of the label with what the rest says, in training and in new rows.
        columns: For a table, its columns.
        rival: `what` it is set against, if the rows cannot tell which of the two is the artefact.
    """

    what: str
    knowledge: Knowledge
    score: float
    reliance: float
    agreement: tuple[float, float]
    columns: list[str | int]
    rival: str | None
    _draw: Callable[["FigureBase"], None]

    def __str__(self) -> str:
        found = (
            f"The model relies on {self.what} for {min(self.reliance, 1):.0%} of the variance of its output, but that "
            f"agrees with the rest of a row only in training (a correlation of {self.agreement[0]:.2f}, and "
            f"{self.agreement[1]:.2f} in the new rows)."
        )
        doubt = f" The rows cannot tell whether this or {self.rival} is the artefact, so look at both suspects."
        return found + doubt * bool(self.rival)

    def __repr__(self) -> str:
        return f"<Suspect: {self.what}, score {self.score:.2g}>"

    def plot(self, figure: "FigureBase | None" = None) -> "FigureBase":
        """Its pattern, and the rows that have most and least of it, on `figure` or on a new pyplot figure."""
        if figure is None:
            from matplotlib import pyplot  # Importing it picks a display, which a server must not pay for.

            figure = pyplot.figure(figsize=(10, 3.6), layout="constrained")
        self._draw(figure)
        return figure
