"""The state of a run of Markov chains."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tfp_banana.inference.kernel import Arrays
from tfp_banana.inference.method import MethodState
from tfp_banana.support.stored import Stored


class DrawBuffer:
    """Room for draws to grow into, so that keeping n of them does not copy n². Unused room takes no memory."""

    def __init__(self) -> None:
        self._room = self._filled = np.zeros(0)

    def extend(self, kept: np.ndarray, new: np.ndarray, most: int | None) -> np.ndarray:
        """`kept` and then `new`. No array that was returned before changes."""
        count = len(kept) + len(new)
        if kept is not self._filled or count > len(self._room):
            self._room = np.empty((max(count, most or 2 * count), *kept.shape[1:]), kept.dtype)
            self._room[: len(kept)] = kept
        self._filled = self._room[:count]
        self._filled[len(kept) :] = new
        return self._filled


@dataclasses.dataclass(frozen=True)
class Lengths(Stored):
    """The steps of each phase."""

    warm_start: int
    burn_in: int
    sampling: int


@dataclasses.dataclass(frozen=True, eq=False)
class Stopping(Stored):
    """What a run that lasts until it has converged knows of itself.

    Attributes:
        budget: The steps that its phases share.
        longest: The most of them that burn-in may have.
        begun: The step at which burn-in was last lengthened.
        levels: The log-likelihood of a row in each of the windows since then that are judged, by chain.
        draws: Where the chains were after each of them.
        earlier: The `levels` of the stretch before.
        unfinished: If burn-in ended too soon, the trend that remained, or 0 if it was too short to show one.
        least_sampling: The steps of sampling, however short burn-in is.
        least_strengths: For each further term, twice that under which a stretch last ended with it broken, or 0.
    """

    budget: int
    longest: int
    begun: int = 0
    levels: Sequence[np.ndarray] = ()
    draws: Sequence[np.ndarray] = ()
    earlier: Sequence[np.ndarray] = ()
    unfinished: float | None = None
    least_sampling: int = 0
    least_strengths: Sequence[float] = ()


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class ChainState(MethodState):
    """`step` counts burn-in and sampling, and `warmed` the warm start.

    Attributes:
        kernel: The kernel's own state, which has the "position".
        healthy: False for a chain that has been given up.
        energy: That of each chain in the last window of burn-in.
        moments: Adam's, during the warm start.
        warm_curve: The sum of the log-likelihood of a row over each tenth of the warm start.
        copied: The chains that burn-in has replaced by a copy of another.
        draws: `(draws, chains, size)`, of every `thin`-th step.
        latest: Where each chain is, as a draw, once it samples.
    """

    lengths: Lengths
    stopping: Stopping | None
    kernel: Arrays
    healthy: np.ndarray
    energy: np.ndarray
    warmed: int = 0
    moments: Arrays | None = None
    warm_curve: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(10))
    copied: Sequence[int] = ()
    thin: int
    draws: np.ndarray
    latest: np.ndarray | None = None
    buffer: DrawBuffer = dataclasses.field(default_factory=DrawBuffer, compare=False)
