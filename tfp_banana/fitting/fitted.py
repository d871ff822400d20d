"""What the tools above the model may see of it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from tfp_banana.data import tables
from tfp_banana.data.tables import Table
from tfp_banana.inference import posterior
from tfp_banana.prediction.durations import Durations
from tfp_banana.prediction.ensemble import Ensemble
from tfp_banana.prediction.heads import Head
from tfp_banana.prediction.predictive import Predictive
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.priors import Prior
from tfp_banana.support import checks, randomness


@dataclasses.dataclass(frozen=True)
class Fitted:
    """Draws of a posterior or of a prior, and what predicts with them.

    Attributes:
        draws: `(draws, chains, size)`, of the chains that never diverged.
        base: The prior from before any pretraining.
        owners: For each Markov chain, its component of the prior. None if the draws are no such chains.
        copied: The chains that burn-in replaced by a copy of another.
        weighting: For a weighted mixture, the component of each chain and the share of each component.
        doubts: By the name of a piece of knowledge, why the fit may be wrong although its draws obey that.
    """

    predictive: Predictive
    draws: np.ndarray
    base: Prior
    owners: np.ndarray | None = None
    copied: int = 0
    weighting: tuple[np.ndarray, np.ndarray] | None = None
    doubts: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of_weights(cls, predictive: Predictive, weights: np.ndarray, base: Prior) -> Self:
        """With every other unknown at the median of its prior."""
        return cls(predictive, predictive.predictor.layout.complete(weights)[:, None], base)

    @property
    def predictor(self) -> Predictor:
        return self.predictive.predictor

    @property
    def stamp(self) -> str:
        """A hash that changes whenever the predictions do."""
        heads, corrections = self.predictor.heads, map(dataclasses.asdict, self.predictive.corrections)
        maps = [dataclasses.asdict(head.mapping) for head in heads]
        return randomness.digest(self.draws.shape, self.draws[-1], maps, list(corrections))

    def pooled(self, count: int | None = None) -> np.ndarray:
        if self.weighting is not None:
            return posterior.shared_out(self.draws, *self.weighting, count)
        return posterior.pooled(self.draws, count)

    def constants(self) -> dict[str, np.ndarray]:
        """Those of the equations, each as `(chains, draws, ...)`."""
        layout, names = self.predictor.layout, [own.name for own in self.predictor.constants]
        coordinates = layout.coordinates(self.draws).swapaxes(0, 1)
        found = layout.named(tf.constant(np.concatenate(coordinates)), names) if names else {}
        return {name: np.reshape(own, (*coordinates.shape[:2], *own.shape[1:])) for name, own in found.items()}

    def chain_predictions(self, table: Table, most: int | None = None) -> list[np.ndarray]:
        """Probabilities or means as `(draws, chains, rows, values)`, for each set of chains that should agree."""
        draws = self.draws[:: -(-len(self.draws) // most) if most else 1]
        found = self.predictive.apply(lambda e: e.means(), posterior.pooled(draws), [table], None, axis=1)
        joined = np.concatenate([part.reshape(*draws.shape[:2], len(table), -1) for part in found], 3)
        return [joined] if self.owners is None else np.split(joined, np.flatnonzero(np.diff(self.owners)) + 1, 1)

    def survival(
        self,
        x: object,
        times: float | Sequence[float],
        batch_size: int | None,
        summarise: Callable[[tf.Tensor], tf.Tensor],
    ) -> list[np.ndarray | None]:
        """For each of the `times` on the second axis, what `summarise` makes of the draws' chances of survival."""
        if not (found := [checks.positive("times", own, or_zero=True) for own in np.ravel(np.array(times, object))]):
            raise ValueError("`times` is empty. Give a time, or a list of them.")

        def curves(ensemble: Ensemble) -> tf.Tensor:
            if not isinstance(ensemble, Durations):
                raise ValueError(f"Survival curves need Survival(), and the likelihood is {ensemble.head.likelihood}.")
            return tf.stack([summarise(ensemble.survival(own)[..., 0]) for own in found], 1)

        return self.apply(curves, x, batch_size, lambda head: head.likelihood._censors)

    def apply(
        self,
        function: Callable[[Ensemble], tf.Tensor],
        x: object,
        batch_size: int | None = None,
        only: Callable[[Head], bool] = lambda head: True,
        steps: int | None = None,
    ) -> list[np.ndarray | None]:
        """`function` of each head on the rows `x`. A head gives None if others pass `only`, and it does not."""
        heads = self.predictor.heads
        skipped = [head.name for head in heads if not only(head)] if any(map(only, heads)) else []
        pieces = tables.pieces(x, steps=steps)
        found = self.predictive.apply(
            lambda e: () if e.head.name in skipped else function(e), self.pooled(), pieces, batch_size
        )
        return [None if isinstance(value, tuple) else value for value in found]
