"""What `fit` needs of an inference method."""

from collections.abc import Sequence
from typing import Protocol

import keras

from tfp_banana.inference.density import Density
from tfp_banana.inference.phase import Phase, Progress


class Inference(Phase, Protocol):
    """The phase that makes the draws. Its `preparations` come before the epochs."""

    density: Density
    progress: Progress

    @property
    def preparations(self) -> Sequence[Phase]: ...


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

    def batch_size(self, rows: int, weights: int) -> int: ...

    def check_size(self, draw_bytes: int, steps: int) -> None:
        """Refuses a run of `steps` steps whose draws cannot be kept."""

    def start(
        self, density: Density, seed: int, progress: Progress | None, optimizer: keras.optimizers.Optimizer | None
    ) -> Inference: ...
