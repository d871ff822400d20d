"""The summary likelihood as a term of the density: -log Dirichlet(s₀; α·s_θ), on a fixed set of rows."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfp_banana.data.tables import Table
from tfp_banana.inference.class_balance import Balance
from tfp_banana.inference.density import Term
from tfp_banana.knowledge import Knowledge
from tfp_banana.knowledge.base import average
from tfp_banana.knowledge.binding import Binding
from tfp_banana.knowledge.selection import Selection
from tfp_banana.prediction.layout import Draw
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.priors import Prior
from tfp_banana.summary import Summary
from tfp_banana.summary.forms import log_density
from tfp_banana.support import padding, randomness, slots


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments of `SummaryLikelihood`.

    If it `balances`, the labels have no say in the shares of the classes, among the rows where any `condition` holds.
    """

    summary: Summary
    alpha: float
    softness: float
    rows: int
    output: int | str | None
    balances: bool
    condition: str | None

    name = "SummaryLikelihood"
    guides_prior = True

    def describe(self) -> object:
        sizes = [self.alpha, self.softness, self.rows, self.output]
        return [type(self.summary).__name__, vars(self.summary), sizes, self.balances, self.condition]

    def bind(self, pieces: Sequence[Knowledge], predictor: Predictor, table: Table, seed: int) -> list[Binding]:
        return []

    def terms(self, bindings: list[Binding], predictor: Predictor, base: Prior, table: Table, seed: int) -> list[Term]:
        return [SummaryTerm(self, predictor, table, seed)]


class SummaryTerm:
    """It counts once per data set. It is not linear in s_θ, so a minibatch's histogram would bias it."""

    group = name = "summary"
    strength, tolerance = 1.0, math.inf
    adapts = can_be_exact = scale_free = False

    def __init__(self, settings: Settings, predictor: Predictor, table: Table, seed: int) -> None:
        self._summary, self._predictor = settings.summary, predictor
        output = settings.output if len(predictor.heads) > 1 else None
        selection = Selection.of(predictor.heads, output, "The summary")
        self._head, self._index = selection.only_head("The summary"), next(iter(selection.heads))
        self._summary._check(self._head)
        self.balance = Balance(self._index, settings.condition) if settings.balances else None
        table = table.counted()
        index = randomness.generator(seed, "summary").permutation(len(table))[: settings.rows]
        self.rows, features = len(index), predictor.encoder.features(table.take(index), "x_unlabeled")
        rows = features, predictor.groups_in(table.take(index), "x_unlabeled", may_lack=True)
        tensors = tf.nest.map_structure(tf.constant, rows), tf.constant(table.row_weights[index], predictor.dtype)
        self._rows, self._weights = padding.padded(*tensors, predictor.row_cost(features))
        self._mass, self._alpha = (tf.constant(value, tf.float64) for value in (self._summary.mass, settings.alpha))
        self._softness = tf.constant(settings.softness, predictor.dtype)

    @property
    def slots(self) -> list[slots.Slot]:
        return slots.of(self, "_rows", "_weights", "_mass", "_alpha", "_softness")

    def evaluate(self, draw: Draw) -> tf.Tensor:
        """The energy, and the total variation between the model's shares and the summary's."""
        predictor, (features, groups) = self._predictor, self._rows
        output = predictor.of_real_steps(predictor.under(draw, features, groups), features)[self._index].raw
        logits = tf.reshape(self._head.logits(output), (-1, self._head.width))
        if self._head.width == 1:
            logits = tf.concat([tf.zeros_like(logits), logits], 1)
        cells = self._summary._cells(logits, self._softness)
        by_row = tf.reduce_mean(tf.reshape(cells, (self._weights.shape[0], -1, cells.shape[1])), 1)
        shares = average(by_row, self._weights)
        energy = -tf.cast(log_density(self._mass, shares, self._alpha), shares.dtype)
        gaps = tf.stop_gradient(shares) - tf.cast(self._mass, shares.dtype)
        return tf.stack([energy, tf.reduce_sum(tf.abs(gaps)) / 2])

    def rows_in_batch(self, batch_size: int) -> int:
        return self.rows

    def estimate(self, draw: Draw, batch_size: int, key: tf.Tensor) -> tf.Tensor:
        return self.evaluate(draw)

    def adapt(self, strength: float, measure: float, gain: float) -> float:
        return strength

    def review(self, measure: float, draws: np.ndarray) -> None:
        """A summary is evidence to be weighed, not a constraint, so there is nothing to miss."""
