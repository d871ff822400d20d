"""Coordinates in which a sampler crosses the posterior of groups' effects quickly.

An effect is τ·z. Where many rows fix that product, τ could move only if every z moved against it. So a position holds
u, with z = u·sqrt((1 + I) / (1 + I·τ²)), where I is about the information in a group's rows. Then u is the effect
itself for a large group, and z for a small one. It also holds v, with τ = sinh(v) / sqrt(1 + I) for the mean I, as the
energy then bends alike in v whether τ is near 0 or far from it. A wrong I costs only speed.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_banana.prediction.predictor import Predictor
from tfp_banana.support.trees import Tree

_OF_CLASS, _OF_NUMBER = 0.25, 2.0  # The information in one label, in the network's units.


class _Part(NamedTuple):
    """Where one effect's root and scores start, what each entry of its root adds to each τ, and each group's I."""

    root: int
    scores: int
    width: int
    diagonals: np.ndarray
    information: np.ndarray


def _run(positions: tf.Tensor, start: int, shape: tuple[int, ...]) -> tf.Tensor:
    return tf.reshape(positions[..., start : start + np.prod(shape)], (*positions.shape[:-1], *shape))


class Centring(Tree):
    def __init__(self, predictor: Predictor) -> None:
        layout, self._parts = predictor.layout, list[_Part]()
        for effect in predictor.effects:
            rows = np.pad(effect.grouping.rows, (0, effect.scores.shape[0] - len(effect.grouping.rows)))
            information = rows[:, None, None] * (_OF_CLASS if effect.head.has_classes else _OF_NUMBER)
            root, scores = (int(layout.places(unknown.name)[0]) for unknown in (effect.root, effect.scores))
            diagonals = np.diagonal(effect.basis, axis1=1, axis2=2)
            self._parts.append(_Part(root, scores, effect.head.width, diagonals, information.astype(predictor.dtype)))

    def __call__(self, positions: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The positions with τ and z in place of v and u, and the logarithm of that map's Jacobian."""
        leading, log_jacobian, runs = positions.shape[:-1], 0.0, {}
        for root, scores, width, diagonals, information in self._parts:
            entries, terms = diagonals.shape
            v = _run(positions, root, (1, width, entries, 1))
            u = _run(positions, scores, (information.shape[0], width, terms))
            unit = tf.math.rsqrt(1 + tf.reduce_sum(information) / tf.reduce_sum(tf.sign(information)))
            is_spread = tf.reduce_sum(diagonals, 1, keepdims=True) > 0
            runs[root] = tf.where(is_spread, unit * tf.sinh(v), v)
            spreads = tf.reduce_sum(runs[root] * diagonals, -2)
            log_factors = (tf.math.log1p(information) - tf.math.log1p(information * tf.square(spreads))) / 2
            runs[scores] = u * tf.exp(log_factors)
            for logs in (log_factors, tf.where(is_spread, tf.math.log(tf.cosh(v)), tf.zeros_like(v))):
                log_jacobian += tf.reduce_sum(tf.reshape(logs, (*leading, -1)), -1)
        # In a draw the roots and the scores are one run.
        mapped, start = tf.concat([tf.reshape(runs[place], (*leading, -1)) for place in sorted(runs)], -1), min(runs)
        return tf.concat([positions[..., :start], mapped, positions[..., start + mapped.shape[-1] :]], -1), log_jacobian
