"""Guards against the cheap ways to meet knowledge: a constant function, a wild one, or a moved bias."""

import dataclasses
import math

import numpy as np
import tensorflow as tf

from tfp_banana.knowledge.base import average, variance
from tfp_banana.knowledge.binding import Binding
from tfp_banana.knowledge.selection import Selection
from tfp_banana.network.compiler import Mode, OverDraws
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.support import padding, slots
from tfp_banana.support.trees import Tree

COLLAPSED = 0.2
"""Functions count as near-constant below this share of the base prior's spread."""

_ROWS, _WORTH_A_GRAPH = 256, 16
_BAND = (math.log(0.5), 0.0)  # Pretraining holds that spread between half the base's and all of it.


class Guards(Tree):
    """Compares the functions of a prior with those of its base, on a few rows.

    Two statistics of a draw are watched, on the rows that no rule speaks of: the log of its spread, and its
    level. With a free mean, built-in knowledge keeps the first between half of the base's and all of it, and
    a rule keeps the second at the base's. Other knowledge is only reported on.
    """

    host_only = ("_predictor", "_selection", "_features", "_weight")

    def __init__(self, predictor: Predictor, bindings: list[Binding], seed: int) -> None:
        self._predictor = predictor
        source = bindings[0].source
        selections = [binding.selection for binding in bindings]
        self._selection = selections[0]
        if any(other != selections[0] for other in selections):
            self._selection = Selection.of(predictor.heads, None, "")
        index = np.random.default_rng(seed).permutation(len(source))[: min(_ROWS, bindings[0].affordable_rows)]
        features = source.take(index).features()
        free = np.ones(len(index), bool)
        rules = [
            binding.knowledge.covered_rows(dataclasses.replace(binding.source, index=source.index))
            for binding in bindings
        ]
        for covered in rules:
            if covered is not None:
                free &= ~covered[index]
        anchored = free.mean() >= 0.1
        free = free if anchored else np.ones_like(free)
        tensors = tf.nest.map_structure(tf.constant, features), tf.constant(free, predictor.dtype)
        self._features, self._weight = padding.padded(*tensors, bindings[0].row_cost)
        self._holds_level = np.array([anchored and covered is not None for covered in rules], predictor.dtype)
        self._holds_spread = np.array([binding.knowledge.keeps_spread for binding in bindings], predictor.dtype)
        self.active = bool(self._holds_spread.any())
        self.has_free_rows = bool(anchored)

    @property
    def slots(self) -> list[slots.Slot]:
        return slots.of(self, "_features", "_weight")

    def _scores(self, weights: tf.Tensor) -> tf.Tensor:
        return self._selection.scores(self._predictor.under(self._predictor.layout.unpack(weights), self._features))

    def _statistics(self, weights: tf.Tensor) -> tf.Tensor:
        score = self._scores(weights)
        spread = tf.math.log(tf.reduce_mean(variance(score, self._weight)) + 1e-30) / 2
        return tf.concat([[spread], average(score, self._weight)], 0)

    def spread(self, draws: np.ndarray) -> float:
        """The typical standard deviation over rows of the score, under `draws`."""
        statistics = self._statistics
        if self._predictor.is_stock and len(draws) > _WORTH_A_GRAPH:
            statistics = tf.function(statistics, autograph=False).get_concrete_function(tf.constant(draws[0]))
        return float(np.exp(np.median([statistics(tf.constant(draw))[0] for draw in draws])))

    def variety(self, draws: np.ndarray) -> float:
        """The typical standard deviation over `draws` of a row's score."""
        scores = np.stack([self._scores(tf.constant(draw)) for draw in draws[:_WORTH_A_GRAPH]])
        return float(np.mean(average(scores.std(0), self._weight)))

    def prepare(self, example: tf.Tensor, mode: Mode) -> tf.Tensor:
        """Traces the statistics, and returns a `pull` of zero."""
        self._over_draws = OverDraws(self._statistics, example, mode=mode, reads=self.slots)
        return tf.zeros_like(self._statistics(example))

    def pull(self, draws: tf.Tensor, base_draws: tf.Tensor, multipliers: tf.Tensor, costs: tf.Tensor) -> tf.Tensor:
        """The gradient of the guards' penalty with respect to the statistics.

        `draws` and `base_draws` share their noise, which cancels most of it in the difference. `costs` is
        what each piece of knowledge adds to the loss at present, and sets the scale.
        """
        both = self._over_draws(tf.concat([draws, base_draws], 0))
        learned, base = tf.split(both, 2)
        moved = tf.reduce_mean(learned - base, 0)
        outside = moved[:1] - tf.clip_by_value(moved[:1], *_BAND)
        spread = 20 * tf.reduce_sum(self._holds_spread * costs) * outside
        return tf.concat([spread, 2 * tf.reduce_sum(self._holds_level * multipliers) * moved[1:]], 0)

    def energy(self, weights: tf.Tensor, pull: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(pull * self._statistics(weights))
