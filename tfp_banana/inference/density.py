"""The one log-density that every inference method consumes: likelihood + prior + any further terms."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import tensorflow as tf

from tfp_banana.inference.batches import Batches, Minibatches
from tfp_banana.inference.centring import Centring
from tfp_banana.inference.class_balance import Balance
from tfp_banana.inference.convergence import Monitor
from tfp_banana.inference.loop import Logs, brief_steps, violation_logs
from tfp_banana.knowledge.verdict import Finding
from tfp_banana.likelihoods.base import Units
from tfp_banana.network import augmentation
from tfp_banana.network.compiler import Mode, OverDraws
from tfp_banana.prediction.layout import Draw, on_weights
from tfp_banana.priors import Prior
from tfp_banana.priors.scales import Scales
from tfp_banana.support import slots
from tfp_banana.support.trees import Tree

T = TypeVar("T")
_BLOCK, _LONG_BLOCK = 256, 1024
_CHUNK_ROWS = 1024
_CHEAP = 2**20  # Weights × rows of a step so short that the host's work between blocks would show.


class Term(Protocol):
    """A further term of the energy: strength × penalty(draw).

    Attributes:
        group: The entry of the history that it adds to.
        strength: Its first strength.
        adapts: Whether that changes during a warm-up.
        tolerance: The measure up to which it holds.
        can_be_exact: Whether the labels lose nothing if it is met far beyond its tolerance.
        rows: How many it takes through the network.
        scale_free: Whether it is met or missed whatever the size of the output.
        balance: The shares of classes that it sets in place of the labels, if any.
    """

    group: str
    name: str
    strength: float
    adapts: bool
    tolerance: float
    can_be_exact: bool
    scale_free: bool
    rows: int
    balance: Balance | None

    @property
    def slots(self) -> list[slots.Slot]:
        """Where it keeps its rows."""

    def evaluate(self, draw: Draw) -> tf.Tensor:
        """The penalty and its measure, as a vector of two."""

    def rows_in_batch(self, batch_size: int) -> int:
        """Those that `estimate` takes through the network."""

    def estimate(self, draw: Draw, batch_size: int, key: tf.Tensor) -> tf.Tensor:
        """`evaluate`, on a random batch of its rows unless it needs them all."""

    def adapt(self, strength: float, measure: float, gain: float) -> float:
        """The next strength, given the recent measure. Called only before the first draw."""

    def review(self, measure: float, draws: np.ndarray) -> Finding | None:
        """Warns if the posterior does not do what the term asks, and says how far any knowledge holds."""


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """For each position: the energy by term, the measure of each further term, and the total gradient."""

    terms: tf.Tensor
    measures: tf.Tensor
    gradient: tf.Tensor

    @property
    def energy(self) -> tf.Tensor:
        return tf.reduce_sum(self.terms, 1)


class Space(NamedTuple):
    """The weight of the log-prior, whether positions are whitened, and any scales that they also hold."""

    beta: float
    whiten: bool
    scales: Scales | None


class Density(Tree):
    """The energy U = -log density at positions `(chains, size)`, estimated on a batch.

    A position is a draw whose weights are in the prior's whitened coordinates, unless `whiten` is off, and then the
    coordinates of any `scales`. The effects of groups are in those of `Centring`. The prior's normalising constant is
    left out. Under a mixture, the positions fall into equal runs, one for each of its `components`.

    Attributes:
        batches: The labelled rows.
        monitor: Judges draws on some of those labels.
        row_cost: The multiplications for one row.
        longest: The most steps in one call of a compiled loop.
    """

    host_only = ("predictor", "layout", "prior", "terms", "batches", "monitor", "mode", "longest", "_derived")

    def __init__(
        self, prior: Prior, batches: Minibatches, monitor: Monitor, terms: list[Term], space: Space, mode: Mode
    ) -> None:
        (beta, whiten, scales), predictor = space, monitor.predictive.predictor
        self.predictor, self.prior, self.terms, self.mode = predictor, prior, list(terms), mode
        self.batches, self.monitor, self.dtype, self.layout = batches, monitor, predictor.dtype, predictor.layout
        self._scales, self._weights, extra = scales, predictor.network.size, scales.size if scales else 0
        self.size, self.block_sizes = self.layout.size + extra, [*self.layout.block_sizes, *[1] * extra]
        self._beta, self.components = float(beta), prior.num_components  # As a tensor, beta slows a step by a tenth.
        self._white, self._whiten = prior.whitening(), whiten
        self._centring = Centring(predictor) if predictor.effects and whiten else None
        self._is_full = batches.is_full
        self.strengths = np.array([term.strength for term in terms], self.dtype)
        cheap = not terms and self.size * batches.batch_size <= _CHEAP
        rows = batches.batch_size + sum(term.rows for term in terms)
        most = min(batches.longest, _LONG_BLOCK if cheap else _BLOCK)
        self.row_cost = predictor.row_cost(monitor.examples.features)
        self.longest = brief_steps(rows * self.row_cost, most)
        self._derived: dict[Hashable, Any] = {}
        # Replicas share the rows of a batch. A further term needs all of its own rows, so then they share the draws.
        self._sharing = None if terms else mode.replicas

    def padded(self, batches: Batches) -> Batches:
        """As a call of the density takes them."""
        return self.batches.padded(batches, self.row_cost, self.longest)

    @functools.cached_property
    def _over_draws(self) -> OverDraws:
        """Not every method needs it."""
        batch = self._evened(self.batch(blank := self.padded(self.batches.blank()), 0))
        shared = (
            self._sharing.share(batch) if self._sharing else batch,
            blank.units,
            tf.constant(self.strengths),
            tf.constant(blank.key),
        )
        draw, reads = tf.zeros(self.layout.size, self.dtype), [slot for term in self.terms for slot in term.slots]
        is_long = self._is_full and batch[-1].shape[0] > 4 * _CHUNK_ROWS and not (self.terms or self._sharing)
        return OverDraws(self._in_chunks if is_long else self._one_draw, draw, *shared, mode=self.mode, reads=reads)

    def on_rows(self, batches: Minibatches, monitor: Monitor | None = None) -> Self:
        """The density of other labels of the same shapes, for which nothing is compiled again."""
        changes = {"batches": batches, "monitor": monitor or self.monitor, "_derived": {}}
        return self.with_children({**vars(self), **changes})

    def derived(self, make: Callable[..., T], *arguments: Hashable) -> T:
        """`make(density, *arguments)`, made once for these labels."""
        if (make, arguments) not in self._derived:
            self._derived[make, arguments] = make(self, *arguments)
        return self._derived[make, arguments]

    def run(self, function: Callable[..., Any], *arguments: Any, lanes: int = 1) -> Any:
        """The pure `function(density, *arguments)`, compiled."""
        return self._over_draws.run(function, self, *arguments, lanes=lanes)

    @property
    def start_spread(self) -> float:
        return self.prior.start_spread * min(head.likelihood.start_spread for head in self.predictor.heads)

    def _on_weights(self, function: Callable[[tf.Tensor], tf.Tensor], draws: tf.Tensor) -> tf.Tensor:
        return on_weights(function, draws, self._weights)

    def units(self, count: int) -> tf.Tensor:
        """For `count` positions, the change of each weight per unit of its coordinate, low-rank part aside."""
        scale = tf.repeat(tf.reshape(self._white.scale, (self.components, -1)), count // self.components, 0)
        return tf.constant(self.layout.complete(scale.numpy(), 1))

    @property
    def is_scale_free(self) -> bool:
        """Whether all its knowledge holds whatever the size of the output."""
        return self.prior.is_scale_free and all(term.scale_free for term in self.terms)

    def batch(self, batches: Batches, step: Any) -> Any:
        if self._is_full:
            return batches.data
        return tf.nest.map_structure(lambda part: tf.gather(part, batches.rows[step]), batches.data)

    def _evened(self, batch: Any) -> Any:
        """With equally many rows for each replica."""
        if self._sharing is None:
            return batch
        *rest, weights = self._sharing.padded(batch)
        return *rest, tf.where(np.arange(weights.shape[0]) < batch[-1].shape[0], weights, 0)

    def of_labels(self, draw: Draw, outputs: list[tf.Tensor], batch: Any, units: list[Units]) -> tf.Tensor:
        """The energy of the labels of a `batch`, given the network's `outputs` for it."""
        (_, labels, columns, counted, row_weights), log_probs = batch, []
        for i, (head, y, output, unit) in enumerate(zip(self.predictor.heads, labels, outputs, units, strict=True)):
            if (offsets := self.predictor.offsets(head, draw.named, columns)) is not None:
                head, output = head.on_logits() if head.classifies else head, head.logits(output) + offsets
            for balance in (term.balance for term in self.terms if term.balance and term.balance.head == i):
                flags = tf.reduce_min(tf.reshape(counted[i], (y.shape[0], -1)), 1) if i in counted else 1
                head, output = head.on_logits(), balance.apply(head.logits(output), y, row_weights * flags, columns)
            given = head.given(output, draw.named, columns, unit)
            log_probs.append(head.log_prob(y, output, given, counted.get(i)))
        return -tf.reduce_sum(row_weights * tf.add_n(log_probs))

    def _one_draw(self, vector: tf.Tensor, batch: Any, units: list[Units], strengths: tf.Tensor, key: tf.Tensor) -> Any:
        network, row_weights = self.predictor.network, batch[-1]
        with tf.GradientTape() as tape:
            tape.watch(vector)
            draw = self.layout.unpack(vector)._replace(units=units)
            with augmentation.switched_on(network.augmenting, key):
                outputs = self.predictor.outputs(draw.weights, batch[0])
            labels = self.of_labels(draw, outputs, batch, units)
            penalties = [term.evaluate(draw) for term in self.terms]
            energies = tf.stack([labels, *(strengths[i] * value[0] for i, value in enumerate(penalties))])
        # The spare zero keeps the vector from being empty, which not every execution path accepts.
        measures = tf.stack([*(value[1] for value in penalties), tf.zeros((), self.dtype)])
        per_row = (1 + tf.reduce_sum(row_weights) + tf.reduce_sum(tf.abs(energies))) / row_weights.shape[0]
        return energies, measures, network.gradient(tape, energies, vector, per_row)

    def _in_chunks(self, vector: tf.Tensor, batch: Any, *rest: Any) -> Any:
        """`_one_draw` as a sum over runs of the rows, whose activations then stay in the processor's cache."""
        rows = batch[-1].shape[0]
        size = -(-rows // -(-rows // _CHUNK_ROWS))

        def step(start: tf.Tensor, totals: Any) -> Any:
            index = start + tf.range(size)
            *chunk, weights = tf.nest.map_structure(lambda part: tf.gather(part, tf.minimum(index, rows - 1)), batch)
            parts = self._one_draw(vector, (*chunk, tf.where(index < rows, weights, 0)), *rest)
            return start + size, tuple(map(tf.add, totals, parts))

        zeros = tf.zeros(1, self.dtype), tf.zeros(1, self.dtype), tf.zeros_like(vector)
        return tf.while_loop(lambda start, _: start < rows, step, (0, zeros))[1]

    def to_draws(self, positions: tf.Tensor) -> tf.Tensor:
        return self._to_draws(self._centring(positions)[0] if self._centring else positions)

    def _to_draws(self, positions: tf.Tensor) -> tf.Tensor:
        if (scales := self._scales) is not None:
            draws, coordinates = tf.split(positions, [self.size - scales.size, scales.size], -1)
            return self._on_weights(lambda z: scales.to_weights(self._white, z, coordinates), draws)
        return self._on_weights(self._white.to_weights, positions) if self._whiten else positions

    def gradient_to_positions(self, gradient: tf.Tensor) -> tf.Tensor:
        """From that by a draw, for whitened positions without scales."""
        return self._on_weights(self._white.gradient_to_white, gradient)

    def start(self, noise: np.ndarray) -> np.ndarray:
        """Positions to begin at, from standard normal `noise`. Any scales begin at 1."""
        white = tf.constant(noise * self.start_spread * (np.arange(self.size) < self.layout.size), self.dtype)
        return (white if self._whiten else self._on_weights(self._white.to_weights, white)).numpy()

    def __call__(self, positions: tf.Tensor, batches: Batches, step: Any, strengths: tf.Tensor) -> Evaluation:
        if self._centring is None:
            return self._evaluate(positions, batches, step, strengths)
        with tf.GradientTape() as tape:
            tape.watch(positions)
            standard, log_jacobian = self._centring(positions)
        plain = self._evaluate(standard, batches, step, strengths)
        gradient = tape.gradient([standard, log_jacobian], positions, [plain.gradient, -tf.ones_like(log_jacobian)])
        in_prior = tf.one_hot(1, plain.terms.shape[1], dtype=self.dtype)
        return Evaluation(plain.terms - log_jacobian[:, None] * in_prior, plain.measures, gradient)

    def _evaluate(self, positions: tf.Tensor, batches: Batches, step: Any, strengths: tf.Tensor) -> Evaluation:
        over_draws = self._over_draws if self._sharing is None else self._over_draws.over_rows
        shared = self._evened(self.batch(batches, step)), batches.units, strengths, batches.key + tf.stack([0, step])
        with tf.GradientTape() as tape:
            tape.watch(positions)
            draws = self._to_draws(positions)
        energies, measures, gradient = over_draws(draws, *shared)
        white = positions if self._whiten else self._on_weights(self._white.to_white, positions)
        pull = self._on_weights(lambda z: self._beta * z, white)
        prior = tf.reduce_sum(pull * white, -1, keepdims=True) / 2
        if self._scales is not None:
            gradient = tape.gradient(draws, positions, gradient) + pull
        elif self._whiten:
            gradient = self.gradient_to_positions(gradient) + pull
        else:
            gradient += self._on_weights(self._white.gradient_to_weights, pull)
        return Evaluation(tf.concat([energies[:, :1], prior, energies[:, 1:]], 1), measures, gradient)

    def logs(self, terms: np.ndarray, measures: np.ndarray) -> Logs:
        """Energies by term as entries of the history: per row, and adding up to the loss."""
        logs = {"loss": 0.0, "likelihood": 0.0, "prior": 0.0, "knowledge": 0.0}
        for group, value in zip(["likelihood", "prior", *(t.group for t in self.terms)], terms, strict=True):
            for name in (group, "loss"):
                logs[name] = logs.get(name, 0.0) + float(value) / self.batches.total_weight
        held = [float(m) for term, m in zip(self.terms, measures, strict=False) if term.group == "knowledge"]
        return {**logs, **violation_logs(held)}

    def adapt(self, strengths: np.ndarray, measures: np.ndarray, fraction: float) -> np.ndarray:
        """New strengths at `fraction` of the way through a warm-up. They are final before its end."""
        gain = float(np.interp(fraction, [0.05, 0.1, 0.5, 0.8, 0.85], [0, 1, 1, 0.3, 0]))
        steps = zip(self.terms, strengths, measures, strict=False)
        return np.array([term.adapt(float(s), float(m), gain) for term, s, m in steps], self.dtype)
