"""The one log-density that every inference method consumes: likelihood + prior + any further terms."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf

from tfp_banana import randomness
from tfp_banana.compiler import Mode, OverDraws
from tfp_banana.inference.phase import violation_logs
from tfp_banana.inference.whitening import Whitening
from tfp_banana.predictor import Examples, Predictor
from tfp_banana.priors import Prior

_FULL_BATCH, _BATCH = 512, 256


def default_batch_size(rows: int) -> int:
    return rows if rows <= _FULL_BATCH else _BATCH


class Term(Protocol):
    """A further term of the energy: strength × penalty(weights).

    Attributes:
        group: The entry of the history that it adds to.
        strength: Its first strength.
        adapts: Whether that changes during a warm-up.
    """

    group: str
    name: str
    strength: float
    adapts: bool

    def evaluate(self, weights: tf.Tensor) -> tf.Tensor:
        """The penalty and its measure, as a vector of two."""

    def adapt(self, strength: float, measure: float, gain: float) -> float:
        """The next strength, given the recent measure. Called only before the first draw."""

    def review(self, measure: float, draws: np.ndarray) -> None:
        """Warns if the posterior does not do what the term asks."""


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """For each position: the energy by term, the measure of each further term, and the total gradient."""

    terms: tf.Tensor
    measures: tf.Tensor
    gradient: tf.Tensor


class Density:
    """The energy U = -log density at positions `(chains, size)`, estimated on a batch.

    A position is the weights, in the prior's whitened coordinates unless `whiten` is off, and then the
    coordinates of any inferred noise. The prior's normalising constant is left out. Under a mixture, the
    positions fall into equal runs, one for each of its `components`.
    """

    def __init__(
        self,
        predictor: Predictor,
        prior: Prior,
        examples: Examples,
        terms: Sequence[Term],
        batch_size: int,
        beta: float,
        whiten: bool,
        mode: Mode,
    ) -> None:
        self.predictor, self.terms, self.batch_size = predictor, list(terms), batch_size
        self.dtype = predictor.dtype
        self.rows = len(examples)
        self.full_batch = batch_size == self.rows
        self.size = predictor.network.size + predictor.noise_size
        self.block_sizes = [*predictor.network.sizes, *[1] * predictor.noise_size]
        self.start_spread, self.components = prior._start_spread, prior._count
        self.beta = beta
        self._white, self._whiten = Whitening(prior), whiten
        self.total_weight = float(examples.weights.sum())
        pairs = zip(predictor.heads, examples.labels, strict=True)
        labels = [head.to_network(y, self.dtype) for head, y in pairs]
        # The only place where the size of the data enters.
        weights = (examples.weights * self.rows / batch_size).astype(self.dtype)
        self._data = tf.nest.map_structure(tf.constant, (examples.features, labels, weights))
        self.strengths = np.array([term.strength for term in terms], self.dtype)
        example = tf.zeros(self.size, self.dtype)
        batch = self._batch(tf.zeros(batch_size, tf.int32))
        self._over_draws = OverDraws(self._one_draw, example, batch, tf.constant(self.strengths), mode=mode)

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self._over_draws.compile(function)

    def units(self, count: int) -> tf.Tensor:
        """For `count` positions, the change of each weight per unit of its coordinate, low-rank part aside."""
        scale = tf.repeat(tf.reshape(self._white.scale, (self.components, -1)), count // self.components, 0)
        return tf.pad(scale, [(0, 0), (0, self.predictor.noise_size)], constant_values=1)

    def batches(self, seed: int, first: int, count: int, length: int) -> np.ndarray:
        """The rows of `count` steps from `first` on, padded to `length` steps so that the shape never changes."""
        rows = np.zeros((length, 1 if self.full_batch else self.batch_size), np.int32)
        if not self.full_batch:
            rows[:count] = randomness.batches(seed, self.rows, self.batch_size, first, count)
        return rows

    def review(self, measures: np.ndarray, draws: np.ndarray) -> None:
        for term, measure in zip(self.terms, measures, strict=False):
            term.review(float(measure), draws)

    def _batch(self, rows: tf.Tensor) -> Any:
        return self._data if self.full_batch else tf.nest.map_structure(lambda a: tf.gather(a, rows), self._data)

    def _one_draw(self, draw: tf.Tensor, batch: Any, strengths: tf.Tensor) -> Any:
        features, labels, row_weights = batch
        with tf.GradientTape() as tape:
            tape.watch(draw)
            weights, noise = self.predictor.split(draw)
            parts = zip(self.predictor.heads, self.predictor.outputs(weights, features), labels, noise, strict=True)
            log_prob = tf.add_n([head.log_prob(*rest) for head, *rest in parts])
            found = [term.evaluate(weights) for term in self.terms]
            further = [strengths[i] * value[0] for i, value in enumerate(found)]
            energies = tf.stack([-tf.reduce_sum(row_weights * log_prob), *further])
        # The spare zero keeps the vector from being empty, which not every execution path accepts.
        measures = tf.stack([*(value[1] for value in found), tf.zeros((), self.dtype)])
        return energies, measures, tape.gradient(energies, draw, unconnected_gradients="zero")

    def to_draws(self, positions: tf.Tensor) -> tf.Tensor:
        return self._on_weights(self._white.to_weights, positions) if self._whiten else positions

    def from_white(self, white: tf.Tensor) -> tf.Tensor:
        return white if self._whiten else self._on_weights(self._white.to_weights, white)

    def _on_weights(self, function: Callable[[tf.Tensor], tf.Tensor], values: tf.Tensor) -> tf.Tensor:
        size = self.predictor.network.size
        if size == self.size:
            return function(values)
        return tf.concat([function(values[..., :size]), values[..., size:]], -1)

    def __call__(self, positions: tf.Tensor, rows: tf.Tensor, strengths: tf.Tensor) -> Evaluation:
        energies, measures, gradient = self._over_draws(self.to_draws(positions), self._batch(rows), strengths)
        white = positions if self._whiten else self._on_weights(self._white.to_white, positions)
        pull = self._on_weights(lambda z: self.beta * z, white)
        prior = tf.reduce_sum(pull * white, -1, keepdims=True) / 2
        if self._whiten:
            gradient = self._on_weights(self._white.gradient_to_white, gradient) + pull
        else:
            gradient += self._on_weights(self._white.gradient_to_weights, pull)
        return Evaluation(tf.concat([energies[:, :1], prior, energies[:, 1:]], 1), measures, gradient)

    def logs(self, terms: np.ndarray, measures: np.ndarray) -> dict[str, float]:
        """Energies by term as entries of the history: per row, and adding up to the loss."""
        logs = {"loss": 0.0, "likelihood": 0.0, "prior": 0.0, "knowledge": 0.0}
        for group, value in zip(["likelihood", "prior", *(t.group for t in self.terms)], terms, strict=True):
            for name in (group, "loss"):
                logs[name] = logs.get(name, 0.0) + float(value) / self.total_weight
        held = [float(m) for term, m in zip(self.terms, measures, strict=False) if term.group == "knowledge"]
        return {**logs, **violation_logs(held)}

    def adapt(self, strengths: np.ndarray, measures: np.ndarray, fraction: float) -> np.ndarray:
        """New strengths at `fraction` of the way through a warm-up. They are final before its end."""
        gain = float(np.interp(fraction, [0.05, 0.1, 0.5, 0.8, 0.85], [0, 1, 1, 0.3, 0]))
        steps = zip(self.terms, strengths, measures, strict=False)
        return np.array([term.adapt(float(s), float(m), gain) for term, s, m in steps], self.dtype)
