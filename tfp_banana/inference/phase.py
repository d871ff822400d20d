"""A phase of `fit`: resumable work that advances in blocks of steps."""

import dataclasses
from typing import Any, Protocol

import numpy as np


@dataclasses.dataclass
class Progress:
    """Everything that a phase needs to go on, in a form that a checkpoint can hold.

    Attributes:
        key: What `fitting.identity` says of the request. A phase is handed only progress that it may continue.
        values: Plain data, such as counters.
        arrays: Arrays, which are replaced and never changed in place.
    """

    values: dict[str, Any]
    arrays: dict[str, np.ndarray]
    key: str = ""

    def commit(self, arrays: dict[str, np.ndarray], **values: Any) -> None:
        """Replaces some arrays and values in one operation, which Ctrl-C cannot cut in two."""
        vars(self).update(arrays={**self.arrays, **arrays}, values={**self.values, **values})


class Phase(Protocol):
    """What the runner drives."""

    @property
    def title(self) -> str: ...

    @property
    def length(self) -> int:
        """The steps that it takes when the user sets no number."""

    @property
    def done(self) -> int:
        """The steps taken so far."""

    @property
    def block(self) -> int:
        """The most steps that the runner should ask for at once."""

    def advance(self, steps: int) -> dict[str, float]:
        """Takes `steps` more steps, and returns the means of what it logs."""

    def finish(self) -> None:
        """Reports on the result."""


def violation_logs(measures: list[float]) -> dict[str, float]:
    """The measure of each piece of knowledge, as entries of the history."""
    return {f"violation_{i}" if len(measures) > 1 else "violation": value for i, value in enumerate(measures)}
