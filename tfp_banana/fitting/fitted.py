"""What the tools above the model may see of it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana.data import tables
from tfp_banana.data.tables import Table
from tfp_banana.inference import convergence
from tfp_banana.knowledge.function import Outputs
from tfp_banana.posterior import Posterior, StoredDraws
from tfp_banana.prediction.durations import Durations
from tfp_banana.prediction.ensemble import Ensemble
from tfp_banana.prediction.heads import Head
from tfp_banana.prediction.layout import Draws
from tfp_banana.prediction.predictive import Predictive
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.priors import Prior
from tfp_banana.support import checks, randomness


@dataclasses.dataclass(frozen=True)
class Fitted:
    """A posterior, or draws of a prior, and what predicts with it. `base` is the prior from before any pretraining."""

    uncorrected: Predictive
    posterior: Posterior
    base: Prior

    @classmethod
    def of_weights(cls, predictive: Predictive, weights: np.ndarray, base: Prior) -> Self:
        """With every other unknown at the median of its prior."""
        return cls(predictive, StoredDraws(draws=predictive.predictor.layout.complete(weights)[:, None]), base)

    @property
    def predictive(self) -> Predictive:
        posterior = self.posterior
        return self.uncorrected.corrected(posterior.corrections, posterior.category_counts, posterior.footprint)

    @property
    def predictor(self) -> Predictor:
        return self.uncorrected.predictor

    @property
    def stamp(self) -> str:
        """A hash that changes whenever the predictions do."""
        maps, draws = [vars(head.mapping) for head in self.predictor.heads], self.pooled()
        return randomness.digest(len(draws), draws[-1], maps, list(map(vars, self.predictive.corrections)))

    def pooled(self, count: int | None = None) -> Draws:
        return self.posterior.sample(count)

    def average(self, draws: Draws) -> Outputs:
        """The average of these draws as one function of the features, which is how knowledge reads it."""
        return lambda features, groups: [
            dataclasses.replace(ensemble, columns=None).as_output()
            for ensemble in self.predictive(draws, features, groups)
        ]

    def unknowns(self) -> dict[str, np.ndarray]:
        """The likelihoods', the model's parameters and the spreads of groups, each as `(chains, draws, ...)`."""
        predictor = self.predictor
        named = predictor.layout.by_name(coordinates := self.posterior.coordinates(predictor.layout))
        of_heads = {name: draws for head in predictor.heads for name, draws in head.reported(named).items()}
        return {**of_heads, **predictor.parameter_draws(coordinates), **predictor.spread_draws(coordinates)}

    def group_effects(self, level: float) -> pd.DataFrame:
        predictor, layout = self.predictor, self.predictor.layout
        if not predictor.effects:
            raise ValueError("The model has no groups. Name their column as groups=, and fit again.")
        named = layout.named(tf.constant(layout.coordinates_of(self.pooled())))
        table = pd.concat([effect.table(named, level) for effect in predictor.effects], ignore_index=True)
        return table.drop(columns=[name for name in ("term", "output") if table[name].nunique() == 1])

    def effective_draws(self, values: np.ndarray) -> np.ndarray | None:
        """How many independent draws these values of all the `pooled` ones are worth. None if they are no chains."""
        posterior = self.posterior
        chains = len(posterior.components)
        if not posterior.is_markov or posterior.components.any() or len(values) < chains * convergence.MIN_DRAWS:
            return None
        return convergence.effective_sample_size(values.reshape(-1, chains, *values.shape[1:]))

    def chain_predictions(self, table: Table) -> list[np.ndarray]:
        """Probabilities or means as `(draws, chains, rows, values)`, for each set of chains that should agree."""
        if not self.posterior.is_markov:
            return [self._means(self.pooled(), table)[:, None]]
        draws, components = self.posterior.by_chain(), self.posterior.components
        means = self._means(np.concatenate(draws), table).reshape(*draws.shape[:2], len(table), -1)
        return np.split(means, np.flatnonzero(np.diff(components)) + 1, 1)

    def _means(self, draws: Draws, table: Table) -> np.ndarray:
        by_head = self.predictive.apply(lambda ensemble: ensemble.means(), draws, [table], None, axis=1)
        return np.concatenate([means.reshape(len(draws), len(table), -1) for means in by_head], 2)

    def survival(
        self,
        x: object,
        times: float | Sequence[float],
        batch_size: int | None,
        summarise: Callable[[tf.Tensor], tf.Tensor],
    ) -> list[np.ndarray | None]:
        """For each of the `times` on the second axis, what `summarise` makes of the draws' chances of survival."""
        if not (checked := [checks.positive("times", t, or_zero=True) for t in np.ravel(np.array(times, object))]):
            raise ValueError("`times` is empty. Give a time, or a list of them.")

        def curves(ensemble: Ensemble) -> tf.Tensor:
            if not isinstance(ensemble, Durations):
                raise ValueError(f"Survival curves need Survival(), and the likelihood is {ensemble.head.likelihood}.")
            return tf.stack([summarise(ensemble.survival(time)[..., 0]) for time in checked], 1)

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
        by_head = self.predictive.apply(
            lambda e: () if e.head.name in skipped else function(e), self.pooled(), pieces, batch_size
        )
        return [None if isinstance(value, tuple) else value for value in by_head]
