"""What `PretrainPrior` is asked for, and the sizes that follow from it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfp_banana.data.tables import Table
from tfp_banana.gaussian.families import check_rank
from tfp_banana.knowledge.base import Knowledge
from tfp_banana.knowledge.binding import Binding, row_size
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.support.trees import Tree

PAPER_RANK = 30
_POOL_VALUES = _BASIS_VALUES = 2**25  # The default rank is the second over the number of weights.
_MOST_RANK = 1024
_STEPS, _DRAWS = 1000, 8
_COSTLY = 2**38  # The multiplications of a search of that length, past which it is a short one.


class Effort(NamedTuple):
    steps: int
    draws: int
    batch_size: int


_SHORT = Effort(150, 2, 32)


def default_rank(size: int) -> int:
    """The limit for a prior over `size` weights."""
    return int(np.clip(_BASIS_VALUES // size, PAPER_RANK, _MOST_RANK))


@dataclasses.dataclass(frozen=True)
class Settings(Tree):
    """The arguments of `PretrainPrior`."""

    rank: int | None
    steps: int | None
    draws: int | None
    batch_size: int | None
    learning_rate: float | None
    beta: float | None
    sigma: float | None
    components: int | None = None

    def describe(self) -> object:
        return dict(vars(self))

    @property
    def is_swag(self) -> bool:
        """Whether it asks for the paper's MultiSWAG, whose runs are single points."""
        return self.components is not None and self.beta is not None

    @property
    def runs(self) -> int:
        """The searches that run side by side, each for one Gaussian."""
        return 1 if self.is_swag else self.components or 1

    def most_rank(self, size: int) -> int:
        if self.rank is not None:
            return self.rank
        return PAPER_RANK if self.sigma is not None or self.is_swag else default_rank(size * self.runs)

    def sizes(self, predictor: Predictor, table: Table) -> tuple[int, int]:
        """The rows of one step, and of the pool that they come from."""
        width = row_size(predictor, table)
        batch = self.batch_size or int(np.clip(2**17 // width, 128, 512))
        return batch, int(np.clip(_POOL_VALUES // width, batch, 2**15))

    def effort(self, batch_size: int, row_cost: int) -> Effort:
        """What the user has left open follows from the cost."""
        usual = Effort(_STEPS, _DRAWS, batch_size)
        usual = _SHORT if math.prod(usual) * row_cost > _COSTLY else usual
        return Effort(self.steps or usual.steps, self.draws or usual.draws, self.batch_size or usual.batch_size)

    def bind(self, pieces: Sequence[Knowledge], predictor: Predictor, table: Table, seed: int) -> list[Binding]:
        check_rank(self.most_rank(predictor.network.size), predictor.network.size)
        pool = self.sizes(predictor, table)[1]
        return [Binding(piece, predictor, table, piece.population_rows or pool, seed) for piece in pieces]
