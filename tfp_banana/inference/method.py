"""What `fit` needs of an inference method."""

from collections.abc import Sequence
from typing import Protocol

import keras
import numpy as np

from tfp_banana.inference.density import Density
from tfp_banana.inference.phase import Phase, Progress


class Inference(Phase, Protocol):
    """The phase that makes the draws. Its `preparations` come before the epochs."""

    density: Density
    progress: Progress

    @property
    def preparations(self) -> Sequence[Phase]: ...

    def standing(self) -> np.ndarray:
        """One draw for each healthy chain or run: where it is now, or the mean of its Gaussian."""

    def spread(self) -> np.ndarray | None:
        """The scale of each entry of a draw, if the method fits a Gaussian by its scales."""


class Method(Protocol):
    """The frozen dataclass of a callback's arguments. Files hold its `name` and its fields."""

    @property
    def name(self) -> str: ...

    @property
    def title(self) -> str:
        """The name of its callback."""

    @property
    def has_chains(self) -> bool:
        """Whether its draws are Markov chains, which should agree. If not, it takes the model's optimizer."""

    @property
    def beta(self) -> float: ...

    @property
    def whiten(self) -> bool: ...

    @property
    def learns_scales(self) -> bool:
        """Whether it infers the scales that a prior leaves open. If not, they stay at 1."""

    @property
    def length(self) -> int:
        """The steps of a `fit` without `epochs`, unless its preparations show that it needs more."""

    @property
    def total(self) -> int | None:
        """The steps that all its phases must share, if they run inside Keras' own loop."""

    @property
    def redraws(self) -> bool:
        """Whether its draws all come from where it stands at the end, and not from along its way."""

    def within(self, total: int) -> "Method": ...

    def batch_size(self, rows: int, weights: int) -> int: ...

    def check_size(self, draw_bytes: int, steps: int) -> None:
        """Refuses a run of `steps` steps whose draws cannot be kept."""

    def start(
        self, density: Density, seed: int, progress: Progress | None, optimizer: keras.optimizers.Optimizer | None
    ) -> Inference: ...
