"""Knowledge as a term of the posterior's density: strength × penalty, on a fixed set of rows."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfp_banana.data.tables import Table
from tfp_banana.exceptions import KnowledgeWarning
from tfp_banana.inference.class_balance import Balance
from tfp_banana.inference.density import Term
from tfp_banana.inference.terms.guards import Guards
from tfp_banana.knowledge import Knowledge, catalogue, consistency
from tfp_banana.knowledge.binding import Binding, row_size
from tfp_banana.knowledge.verdict import Finding, is_missed
from tfp_banana.prediction.layout import Draw
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.priors import FanIn, Prior
from tfp_banana.support import checks, randomness, slots

_AIM, _AIM_OF_SHARES = 0.8, 0.5
_MAX_RISE = 1e6
_COLLAPSED = 0.05  # Of the base prior's spread of functions. Below it a posterior is nearly constant.
_DENSER = 4
_LEAST_BATCH = 32


def reference_draws(predictor: Predictor, base: Prior, seed: int) -> np.ndarray:
    """Draws of a prior that knows nothing yet, against which default tolerances are set."""
    plain = FanIn().tied_to(predictor.network) if base.is_informative else base
    return plain.sample(randomness.generator(seed, "survey"), 32)


class Enforced:
    """One piece of knowledge in the density. Its strength adapts during the warm-up, and then stays."""

    group = "knowledge"
    balance: Balance | None = None

    def __init__(self, binding: Binding, draws: np.ndarray, weight: float | None, seed: int) -> None:
        self.binding, self.adapts = binding.padded(), weight is None
        penalty, measure = binding.baseline(draws, binding.rows)
        self.name, self.scale_free = str(binding.knowledge), catalogue.is_scale_free(binding.knowledge)
        self.can_be_exact = self.scale_free and binding.knowledge.can_be_exact and binding.knowledge.tolerance is None
        self.rows = binding.rows * binding.knowledge.copies_per_row
        self.tolerance = binding.tolerance(measure, enforcing=True)
        self.strength = weight or 1 / (penalty or 1.0)
        self._seed, self._guards = seed, Guards(binding.predictor, [binding], seed)
        self._base_spread = self._guards.spread(draws[:8])

    @property
    def slots(self) -> list[slots.Slot]:
        return self.binding.slots

    def evaluate(self, draw: Draw) -> tf.Tensor:
        return self.binding.evaluate(draw, self.binding.data)[:2]

    def _batch_size(self, asked: int) -> int:
        """A batch would bias the statistic of a population, and the worst of several columns."""
        knowledge, rows = self.binding.knowledge, self.binding.rows
        return rows if knowledge.population_rows or knowledge.counts_rows else min(rows, max(asked, _LEAST_BATCH))

    def rows_in_batch(self, batch_size: int) -> int:
        return self._batch_size(batch_size) * self.binding.knowledge.copies_per_row

    def estimate(self, draw: Draw, batch_size: int, key: tf.Tensor) -> tf.Tensor:
        if (size := self._batch_size(batch_size)) == (rows := self.binding.rows):
            return self.evaluate(draw)
        index = tf.random.stateless_uniform([size], key, 0, rows, tf.int32)
        return self.binding.evaluate(draw, self.binding.take(index))[:2]

    def adapt(self, strength: float, measure: float, gain: float) -> float:
        if not self.adapts:
            return strength
        excess = np.clip(math.log(max(measure, 1e-30) / (_AIM * self.tolerance)), -0.5, 1.0)
        if self.binding.knowledge.counts_rows:
            # A share is near 0 in most draws and large in a few, so its logarithm says little of its mean.
            excess = 0.3 * min(measure / (_AIM_OF_SHARES * self.tolerance) - 1, 4)
        return float(np.clip(strength * math.exp(gain * excess), self.strength, _MAX_RISE * self.strength))

    def _between_rows(self, measure: float, draws: np.ndarray) -> float:
        """The measure; or that on more of the rows, if it shows a miss."""
        binding = self.binding
        if binding.rows == len(binding.source):
            return measure
        denser = Binding(binding.knowledge, binding.predictor, binding.source.whole, _DENSER * binding.rows, self._seed)
        if not is_missed(denser_measure := float(denser.survey(draws, denser.rows)[:, 1].mean()), 0, self.tolerance):
            return measure
        checks.warn(
            f"{self.name} holds on the {binding.rows} rows that were used, but not between them, where it is at "
            f"{denser_measure:.3g} against {self.tolerance:.3g}. Pass rows={2 * binding.rows} or more to Enforce.",
            KnowledgeWarning,
        )
        return denser_measure

    def review(self, measure: float, draws: np.ndarray) -> Finding:
        knowledge, draws = self.binding.knowledge, draws[:: max(1, len(draws) // 8)]
        self.binding.survey(draws, self.binding.rows)
        if self.adapts and is_missed(measure, 0, self.tolerance):
            checks.warn(
                f"The posterior missed its tolerance: {knowledge} is at {measure:.3g} against {self.tolerance:.3g} "
                f"({knowledge.unit}). It may contradict other knowledge or the labels. Otherwise "
                + knowledge.remedy_for_miss,
                KnowledgeWarning,
            )
        elif self.adapts and knowledge.region_rows:
            measure = self._between_rows(measure, draws)
        if collapsed := not knowledge.is_condition and self._guards.spread(draws) < _COLLAPSED * self._base_spread:
            checks.warn(
                f"The posterior has collapsed to near-constant functions, so meeting {knowledge} proves nothing. "
                + knowledge.remedy_for_collapse,
                KnowledgeWarning,
            )
        return self.binding.finding(measure, self.tolerance, not (collapsed or is_missed(measure, 0, self.tolerance)))


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments of `Enforce`."""

    rows: int | None
    weight: float | None

    name = "Enforce"
    guides_prior = balances = False
    condition = None

    def describe(self) -> object:
        return [self.rows, self.weight]

    def bind(self, pieces: Sequence[Knowledge], predictor: Predictor, table: Table, seed: int) -> list[Binding]:
        by_row = int(np.clip(2**18 // row_size(predictor, table), 256, 1024))
        strict = (piece.judged_by_worst() for piece in pieces)
        return [
            Binding(piece, predictor, table, self.rows or piece.population_rows or piece.region_rows or by_row, seed)
            for piece in strict
        ]

    def terms(self, bindings: list[Binding], predictor: Predictor, base: Prior, table: Table, seed: int) -> list[Term]:
        consistency.refuse_contradictions(bindings)
        draws = reference_draws(predictor, base, seed)
        return [Enforced(binding, draws, self.weight, seed) for binding in bindings]
