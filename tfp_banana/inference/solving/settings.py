"""The method for equations, as `fit` sees it."""

import dataclasses
import math
from typing import Self

from tfp_banana.inference.density import Density
from tfp_banana.inference.phase import Progress
from tfp_banana.inference.solving.refits import Refits
from tfp_banana.likelihoods import Gaussian
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.support import checks

_MOST_WEIGHTS, _MOST_LABELS = 20_000, 1024


def obstacle(predictor: Predictor, rows: int, components: int) -> str | None:
    """What the method needs and this fit lacks, if anything."""
    needs = {
        "a Gaussian likelihood": all(type(head.likelihood) is Gaussian for head in predictor.heads),
        f"at most {_MOST_WEIGHTS:,} weights": predictor.network.size <= _MOST_WEIGHTS,
        f"at most {_MOST_LABELS:,} labels": rows * sum(math.prod(own.shape) for own in predictor.heads) <= _MOST_LABELS,
        "a prior that is no mixture": components == 1,
    }
    return next((need for need, is_met in needs.items() if not is_met), None)


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments of `GaussNewton`."""

    chains: int = 4
    draws: int = 40

    name, title = "refits", "GaussNewton"
    has_chains = whiten = True
    learns_scales = redraws = False
    beta, total = 1.0, None

    @property
    def length(self) -> int:
        return self.draws

    def within(self, total: int) -> Self:
        raise ValueError("GaussNewton does not run under a plain model's `fit`. Fit banana.BayesianModel(net).")

    def batch_size(self, rows: int, weights: int) -> int:
        return rows

    def check_size(self, draw_bytes: int, steps: int) -> None:
        size = self.chains * steps * draw_bytes
        checks.within_memory(f"Keeping {self.chains * steps:,} draws", size, "Lower `draws`, and leave `epochs` out.")

    def start(self, density: Density, seed: int, progress: Progress | None, optimizer: object) -> Refits:
        return Refits(density, self.chains, self.draws, seed, progress)
