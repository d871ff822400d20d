"""The compiled steps of all members, with dropout, batch statistics, regularisers and constraints as in Keras.

The optimizer moves a member in the prior's whitened coordinates, in units of each variable's widest weights. Under a
plain prior those are the weights themselves, so a learning rate means what it does in Keras. What a learned prior has
narrowed moves in shorter steps, and is held as firmly as that prior says.
"""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfp_banana.inference import adam
from tfp_banana.inference.batches import Batches
from tfp_banana.inference.density import Density
from tfp_banana.inference.ensemble.starts import Starts
from tfp_banana.inference.keras_optimizer import KerasOptimizer
from tfp_banana.inference.kernel import Arrays
from tfp_banana.layers.base import constraint_of
from tfp_banana.likelihoods.base import Units
from tfp_banana.network.compiler import OverDraws
from tfp_banana.prediction.layout import Draw
from tfp_banana.priors import FanIn
from tfp_banana.support import randomness
from tfp_banana.support.trees import Tree

_RATE, _WARM_UP = 0.004, 30  # That of the default optimizer, and the steps over which it rises.
_PRETRAINED_RATE, _UNKNOWN_RATE = 0.02, 10.0  # Times that.
_OPEN_PULL = 0.03  # The weight of a prior that leaves its scales to the labels. Stopping early does the rest.
_RECENCY = 6  # The average weighs each step by its number to this power.
_STATISTICS_ROWS = 256
_INTERVAL = 8  # A term with many rows counts in one of up to this many steps, and as many times as much.


def _term_interval(rows: int, batch_size: int) -> int:
    """Further terms count in only one of so many steps, and then for as many times as much."""
    return int(np.clip(_INTERVAL * rows // batch_size, 1, _INTERVAL))


class Given(NamedTuple):
    """For a block: the number of its steps, the learning rate, the terms' strengths, and the weight of all rows."""

    count: Any
    rate: Any
    strengths: Any
    rows: Any


class Trainer(Tree):
    """Its arrays have the members on their first axis. "position" is where each is, and "average" its recent mean."""

    host_only = ("_starts",)

    def __init__(self, density: Density, optimizer: keras.optimizers.Optimizer | None) -> None:
        network, layout, prior = density.predictor.network, density.layout, density.prior
        self._density, self._starts, self._white = density, Starts(network), prior.whitening()
        scale, is_open = self._white.scale.numpy(), bool(prior.record.learns_scales)
        widest = np.repeat(np.maximum.reduceat(scale, np.cumsum([0, *network.sizes[:-1]])), network.sizes)
        self._only_narrows = bool(np.all(self._white.stretch <= 1))
        self._widths, self._pull = tf.constant(widest), tf.constant(_OPEN_PULL if is_open else 1.0, density.dtype)
        is_pretrained = self._starts.is_pretrained | prior.is_centred
        self._units = tf.constant(layout.complete(widest[None], 1 / _UNKNOWN_RATE)[0])
        rates = layout.complete(np.where(is_pretrained, _PRETRAINED_RATE, 1).astype(density.dtype)[None], 1)[0]
        self._rates = tf.constant(rates) / self._units
        # The default prior says nothing against what a pretrained network has learned.
        self._centre = tf.constant(self._start(0) * (is_open and not prior.is_informative) * is_pretrained)
        shapes = {str(i): block.shape for i, block in enumerate(network.blocks)}
        shapes.update({"unknowns": (layout.size - network.size,)} if layout.size > network.size else {})
        self._sizes = {name: math.prod(shape) for name, shape in shapes.items()}
        self._optimizer = optimizer and KerasOptimizer(optimizer, shapes, density.dtype)
        self._constrained = network if any(constraint_of(block.variable) for block in network.blocks) else None
        batch_size = density.batches.batch_size
        self._every = _term_interval(sum(term.rows_in_batch(batch_size) for term in density.terms), batch_size)

        blank, key = density.batches.blank(), tf.zeros(2, tf.int32)
        batch, reads = density.batch(blank, 0), [slot for term in density.terms for slot in term.slots]
        member = tf.zeros(layout.size, density.dtype), batch[-1], key
        shared = batch[:-1], blank.units, tf.constant(density.strengths)
        self._gradients = OverDraws(self._gradient, member, *shared, mode=density.mode, reads=reads)
        if network.statistics:
            self._moments = OverDraws(self._statistics, member, batch[0], mode=density.mode)

    def _start(self, key: int) -> np.ndarray:
        """The whitened weights of a member."""
        network, prior = self._density.predictor.network, self._density.prior
        origin = FanIn().moments(network)[0] if prior.is_informative else self._white.mean.numpy()
        offsets = (self._starts.weights(key) - origin) * (not prior.is_centred)
        return (offsets / self._widths.numpy()).astype(network.dtype)

    def init(self, members: int, key: int) -> tuple[Arrays, float | None]:
        """The first arrays, and the learning rate unless that has a schedule."""
        starts = np.array([self._start(randomness.derive(key, "member", member)) for member in range(members)])
        position = self._density.layout.complete(starts)
        if self._optimizer is None:
            return {**adam.init({"position": position}), "average": position}, _RATE
        slots = {name: np.stack([value] * members) for name, value in self._optimizer.first_slots.items()}
        return {"position": position, "average": position, **slots}, self._optimizer.first_rate

    def _gradient(self, member: Any, rows: Any, units: list[Units], strengths: tf.Tensor) -> Any:
        """The energies of the labels and the regularisers, each term's penalty and measure, and the gradient."""
        (vector, row_weights, key), density, network = member, self._density, self._density.predictor.network
        with tf.GradientTape() as tape:
            tape.watch(vector)
            draw = density.layout.unpack(vector)
            outputs, losses, statistics = network.in_training(draw.weights, rows[0], key)
            labels = density.of_labels(draw, tf.nest.flatten(outputs), (*rows, row_weights), units)
            energies = tf.stack([labels, losses * tf.reduce_sum(row_weights)])
        per_row = (1 + tf.reduce_sum(row_weights) + tf.abs(labels)) / row_weights.shape[0]
        gradient = network.gradient(tape, energies, vector, per_row)
        values = tf.zeros((len(density.terms) + 1, 2), vector.dtype)  # With a spare row, as in `Density`.

        def with_terms() -> tuple[tf.Tensor, tf.Tensor]:
            with tf.GradientTape() as tape:
                tape.watch(vector)
                weights, named, _ = density.layout.unpack(vector)
                draw = Draw(tf.concat([weights, statistics], 0), named, units)
                estimates = (term.estimate(draw, row_weights.shape[0], key) for term in density.terms)
                evaluated = tf.stack([*estimates, values[0]])
                energy = self._every * tf.tensordot(strengths, evaluated[:-1, 0], 1)
            return self._every * evaluated, gradient + network.gradient(tape, energy, vector, per_row)

        if self._every > 1:
            return energies, *tf.cond(key[1] % self._every == 0, with_terms, lambda: (values, gradient))
        return energies, *(with_terms() if density.terms else (values, gradient))

    def _statistics(self, member: Any, features: Any) -> tf.Tensor:
        network = self._density.predictor.network
        return network.in_training(self._density.layout.weights(member[0]), features, member[2])[2]

    def prior_energy(self, positions: tf.Tensor, draws: tf.Tensor, pull: tf.Tensor | float) -> tf.Tensor:
        """The prior's, with `pull` times the part that it has not narrowed. An unknown's counts in full."""
        white, size = self._white, self._centre.shape[0]
        z = positions[:, :size] - self._centre
        # The product with a prior's directions is a good part of a step, so it is made only once if that will do.
        narrowed = draws if self._only_narrows else white.to_weights(positions[:, :size], tf.minimum(white.stretch, 1))
        plain = (narrowed[:, :size] - white.mean - white.scale * self._centre) / self._widths
        squares = tf.reduce_sum(tf.square(z) - (1 - pull) * tf.square(plain), 1)
        return (squares + tf.reduce_sum(tf.square(positions[:, size:]), 1)) / 2

    def _updated(self, arrays: Arrays, gradient: tf.Tensor, step: tf.Tensor, rate: tf.Tensor) -> Arrays:
        """`gradient` is that of a row's loss."""
        if self._optimizer is None:
            rate *= tf.minimum(tf.cast(step + 1, rate.dtype) / _WARM_UP, 1)
            return adam.update(arrays, {"position": gradient}, step, rate * self._rates)

        def by_variable(vector: tf.Tensor) -> Arrays:
            return dict(zip(self._sizes, tf.split(vector, list(self._sizes.values())), strict=True))

        members = []
        for member, by_weight in enumerate(tf.unstack(gradient / self._units)):
            slots = {name: value[member] for name, value in arrays.items()}
            state = {**slots, **by_variable(slots["position"] * self._units), "rate": rate}
            moved = self._optimizer.update(state, by_variable(by_weight))
            position = tf.concat([tf.reshape(moved.pop(name), [-1]) for name in self._sizes], 0) / self._units
            members.append({**moved, "position": position})
        return {**arrays, **tf.nest.map_structure(lambda *parts: tf.stack(parts), *members)}

    def _projected(self, positions: tf.Tensor) -> tf.Tensor:
        """Within the constraints of the variables."""
        if (network := self._constrained) is None:
            return positions

        def projected(weights: tf.Tensor) -> tf.Tensor:
            parts = ((constraint_of(v) or tf.identity)(value) for v, value in network.by_variable(weights))
            return tf.concat([tf.reshape(tf.cast(part, weights.dtype), [-1]) for part in parts], 0)

        weights = tf.stack(list(map(projected, tf.unstack(self._white.to_weights(positions[:, : network.size])))))
        return tf.concat([self._white.to_white(weights), positions[:, network.size :]], 1)

    def _members(self, draws: tf.Tensor, weights: tf.Tensor, batches: Batches, step: tf.Tensor) -> Any:
        return draws, weights, batches.key + tf.stack([tf.range(draws.shape[0]), tf.fill(draws.shape[:1], step)], 1)

    def _steps(self, arrays: Arrays, batches: Batches, used: tf.Tensor, given: Given) -> tuple[Arrays, Arrays]:
        density, first = self._density, batches.key[1]

        def step(i: tf.Tensor, arrays: Arrays, sums: Arrays) -> tuple[tf.Tensor, Arrays, Arrays]:
            *rows, weights = density.batch(batches, i)
            with tf.GradientTape() as tape:
                tape.watch(positions := arrays["position"])
                prior = self.prior_energy(positions, draws := density.to_draws(positions), self._pull)
            members = self._members(draws, weights * used[i], batches, i)
            energies, values, gradient = self._gradients(members, tuple(rows), batches.units, given.strengths)
            gradient = tape.gradient([draws, prior], positions, [gradient, tf.ones_like(prior)])
            moved = self._updated(arrays, gradient / given.rows, first + i, given.rate)
            position = self._projected(moved["position"])
            share = (1 + _RECENCY) / (1 + _RECENCY + tf.cast(first + i, prior.dtype))
            moved.update(position=position, average=arrays["average"] + share * (position - arrays["average"]))
            further = values[:, :-1, 0] * given.strengths
            terms = tf.concat([energies[:, :1], energies[:, 1:] + prior[:, None], further], 1)
            more = {"terms": terms, "measures": values[:, :, 1]}
            return i + 1, moved, {name: total + tf.reduce_mean(more[name], 0) for name, total in sums.items()}

        count = given.strengths.shape[0]
        sums = {"terms": tf.zeros(2 + count, density.dtype), "measures": tf.zeros(1 + count, density.dtype)}
        return tf.while_loop(lambda i, *_: i < given.count, step, (0, arrays, sums), parallel_iterations=1)[1:]

    def steps(self, arrays: Arrays, batches: Batches, used: np.ndarray, given: Given) -> tuple[Arrays, Arrays]:
        """The arrays after a block, and the sums of its terms and measures. `used` is that of `LeftOut`."""
        dtype = self._density.dtype
        given = Given(np.int32(given.count), *(np.asarray(value, dtype) for value in given[1:]))
        result = self._gradients.run(Trainer._steps, self, arrays, batches, used.astype(dtype), given)
        return tf.nest.map_structure(np.asarray, result)

    def _batch_statistics(self, draws: tf.Tensor, batches: Batches) -> tf.Tensor:
        *rows, weights = self._density.batch(batches, 0)
        return self._moments(self._members(draws, tf.stack([weights] * draws.shape[0]), batches, 0), rows[0])

    def draws(self, positions: np.ndarray, key: int, step: int) -> np.ndarray:
        """Each with the batch statistics that its weights give, since a moving average would lag behind them."""
        density, rng = self._density, randomness.generator(key, "statistics")
        draws, count = density.to_draws(tf.constant(positions)), -(-_STATISTICS_ROWS // density.batches.batch_size)
        if not density.predictor.network.statistics:
            return draws.numpy()
        run = self._moments.run
        each = [run(Trainer._batch_statistics, self, draws, density.batches.spare(rng, step)) for _ in range(count)]
        return np.concatenate([draws, density.predictor.network.pooled(np.array(each))], 1)
