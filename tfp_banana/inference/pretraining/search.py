"""Learns a prior from knowledge: minimise KL(q ‖ base) subject to E_q[measure] ≤ tolerance.

Each piece of knowledge has a multiplier on its penalty, which rises while the tolerance is missed and
falls while it is met. With `beta`, the objective is instead that of "Bayesian Neural Networks with Domain
Knowledge Priors": E_q[Σ_rows φ²] + β·KL(q ‖ base).
"""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_banana.data.tables import Table
from tfp_banana.exceptions import DivergenceError
from tfp_banana.gaussian.families import Family, FixedSigma, Narrowed, check_rank
from tfp_banana.gaussian.trajectories import Trajectories
from tfp_banana.inference import adam
from tfp_banana.inference.density import Term
from tfp_banana.inference.phase import Progress, violation_logs
from tfp_banana.inference.terms.guards import Guards
from tfp_banana.knowledge import catalogue, consistency
from tfp_banana.knowledge.base import Knowledge
from tfp_banana.knowledge.binding import Binding, row_size
from tfp_banana.network.compiler import Mode, OverDraws
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.prediction.target import TargetMap
from tfp_banana.priors import Mixture, Prior, units
from tfp_banana.priors.mixture import prior_of
from tfp_banana.support import checks, randomness, slots

_POOL_VALUES = 2**25
_SURVEY_DRAWS = 32
_SLACK = 1.25
_MAX_LOG_MULTIPLIER = 18.0


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments of `PretrainPrior`."""

    rank: int
    steps: int
    draws: int
    batch_size: int | None
    learning_rate: float | None
    beta: float | None
    sigma: float | None
    components: int | None = None

    def describe(self) -> object:
        return dict(vars(self))

    def sizes(self, predictor: Predictor, table: Table) -> tuple[int, int]:
        """The rows of one step, and of the pool that they come from."""
        width = row_size(predictor, table)
        batch = self.batch_size or int(np.clip(2**17 // width, 128, 512))
        return batch, int(np.clip(_POOL_VALUES // width, batch, 2**15))

    def bind(self, pieces: Sequence[Knowledge], predictor: Predictor, table: Table, seed: int) -> list[Binding]:
        check_rank(self.rank, predictor.network.size)
        pool = self.sizes(predictor, table)[1]
        return [Binding(piece, predictor, table, piece._reference_rows or pool, seed) for piece in pieces]


class Pretraining:
    """The phase that learns the prior."""

    title = "Learning the prior"
    block = 256

    def __init__(
        self, bindings: list[Binding], guides: list[Term], base: Prior, settings: Settings, seed: int, mode: Mode
    ) -> None:
        if isinstance(base, Mixture):
            raise ValueError(
                "PretrainPrior cannot start from a Mixture. Pretrain each of its `components` and mix the results, "
                "or add the knowledge with Enforce."
            )
        self.length = settings.steps
        predictor, table, pieces = bindings[0].predictor, bindings[0].source.whole, [b.knowledge for b in bindings]
        self._predictor, self._base, self._settings, self._seed = predictor, base, settings, seed
        self._bindings, self._table_rows, self._guides = bindings, len(table), guides
        batch = settings.sizes(predictor, table)[0]
        consistency.refuse_contradictions(self._bindings)
        self._batches = [b.rows if b.knowledge._reference_rows else min(b.rows, batch) for b in self._bindings]

        draws = base._draw(randomness.generator(seed, "survey"), _SURVEY_DRAWS)
        found = [b.baseline(draws, rows) for b, rows in zip(self._bindings, self._batches, strict=True)]
        penalties, self._baselines = np.array(found).T
        self._tolerances = np.array(
            [b.tolerance(value, False) for b, value in zip(self._bindings, self._baselines, strict=True)]
        )
        self._units = np.where(penalties > 0, penalties, 1.0).astype(predictor.dtype)
        self._aims, purposes = self._tolerances.astype(predictor.dtype), [("unlabeled", i) for i in range(len(pieces))]
        self._keys = np.array([randomness.derive(seed, *own) for own in [("pretraining",), *purposes]], np.int32)
        self._fix_units()
        self._guards = Guards(predictor, self._bindings, seed)
        self._guarded = self._guards.active and settings.beta is None and not guides  # A summary guards.
        self._base_spread = self._guards.spread(draws)

        shapes = [block.shape for block in predictor.network.blocks]
        # Knowledge about one output of several needs units that differ, to serve it and the others.
        tied = all(piece.output is None for piece in pieces)
        moves_mean = bool(guides) or any(piece.moves_mean for piece in pieces)
        self._family: Family = Narrowed(base.distribution, shapes, settings.rank, moves_mean, tied)
        if settings.sigma is not None:
            self._family = FixedSigma(base.distribution, settings.rank, settings.sigma)
        if settings.components is not None:
            noise = seed if settings.beta is None else None
            sizes = settings.components, settings.rank, settings.steps
            self._family = Trajectories(base.distribution, base._start_spread, *sizes, noise)
        parameters = self._family.init(randomness.generator(seed, "pretraining"))
        self._names = list(parameters)
        state = {**adam.init(parameters), "log_multiplier": np.zeros(len(pieces)), "penalty": penalties}
        state.update(self._family.memory(), smoothed=self._baselines, earlier=self._baselines)
        self.progress = Progress({"step": 0}, {k: v.astype(predictor.dtype) for k, v in state.items()})
        self._compile(tf.constant(draws[0]), mode)

    @property
    def done(self) -> int:
        return int(self.progress.values["step"])

    def _fix_units(self) -> None:
        """Knowledge in the user's units ties the prior to a target map, so that map must not change later."""
        for binding in self._bindings:
            for head in binding.selection.heads.values():
                if binding.used_units and head.target is None and head.takes_target:
                    head.target = TargetMap()
                    checks.warn(
                        f"{binding.knowledge} speaks in the units of the labels, and there are none to standardise "
                        "by, so the network's output is taken to be in those units. If they are far from 1 in "
                        "size, pass target=(shift, scale) to BayesianModel."
                    )

    def _batch(self, step: tf.Tensor) -> list[dict[str, Any]]:
        batches = []
        for i, (binding, rows) in enumerate(zip(self._bindings, self._batches, strict=True)):
            seed = tf.stack([self._keys[i + 1], step])
            index = tf.random.stateless_uniform([rows], seed, 0, binding.rows, tf.int32)
            batches.append(binding.data if rows == binding.rows else binding.take(index))
        return batches

    def _one_draw(self, weights: tf.Tensor, batches: Any, multipliers: tf.Tensor, pull: Any) -> Any:
        power = 1.0 if self._settings.beta is None else 2.0
        with tf.GradientTape() as tape:
            tape.watch(weights)
            draw, pairs = self._predictor.layout.unpack(weights), zip(self._bindings, batches, strict=True)
            found = tf.stack([binding.evaluate(draw, data, power) for binding, data in pairs])
            guided = sum((guide.evaluate(draw)[0] for guide in self._guides), tf.zeros((), weights.dtype))
            energy = tf.reduce_sum(multipliers * found[:, 0]) + guided
            if self._guarded:
                energy += self._guards.energy(weights, pull)
        per_row = (1e-3 + tf.reduce_sum(multipliers * found[:, 0]) + tf.abs(guided)) / 16
        return found, guided, self._predictor.network.gradient(tape, energy, weights, per_row)

    def _compile(self, example: tf.Tensor, mode: Mode) -> None:
        pull = tf.zeros_like(self._guards._statistics(example))
        self._no_pull, self._white = pull, self._base._whitening()
        if self._guarded:
            self._guards.prepare(example, mode)
        shared = (self._batch(tf.constant(0)), tf.constant(self._units), pull)
        owners: list[Binding | Term | Guards] = [*self._bindings, *self._guides, self._guards]
        reads = [slot for own in owners for slot in own.slots]
        self._over_draws = OverDraws(self._one_draw, example, *shared, mode=mode, reads=reads)

        def block(state: Any, first: tf.Tensor, stop: tf.Tensor) -> Any:
            def body(step: tf.Tensor, state: Any, totals: tf.Tensor, least: tf.Tensor) -> Any:
                state, logged, lowest = self._step(state, step)
                return step + 1, state, totals + logged, tf.minimum(least, lowest)

            zeros = tf.zeros_like(self._units)
            start = (first, state, tf.concat([tf.zeros(3, zeros.dtype), zeros], 0), zeros)
            return tf.while_loop(lambda step, *_: step < stop, body, start)[1:]

        reads = [*slots.of(self, "_keys", "_units", "_aims"), *self._white.slots, *self._family.slots]
        self._block = self._over_draws.compile(block, self._graph_key(), reads)

    def _graph_key(self) -> Hashable:
        """All else that a block of steps closes over."""
        guards = self._guards.over_draws.key if self._guarded else "no guards"
        rows = self._table_rows if self._settings.beta else None
        return guards and self._family.key and (guards, self._family.key, self._settings, tuple(self._batches), rows)

    def _step(self, state: dict[str, tf.Tensor], step: tf.Tensor) -> tuple[Any, tf.Tensor, tf.Tensor]:
        settings, family, dtype = self._settings, self._family, self._predictor.dtype
        size = self._predictor.network.size
        noise = randomness.normal((settings.draws, size + family.rank), self._keys[0], step, dtype)
        z, extra = noise[:, :size], noise[:, size:]
        tiny = 0.01 * self._aims
        ratio = tf.math.log((state["smoothed"] + tiny) / (family.margin * self._aims))
        if settings.beta is None:
            # The proportional part damps the swings that a pure integrator makes against Adam's lag.
            multipliers, kl_weight = (
                tf.exp(state["log_multiplier"] + tf.clip_by_value(ratio, -1, 3)) / self._units,
                1.0,
            )
        else:
            multipliers, kl_weight = self._table_rows * tf.ones_like(self._units), settings.beta

        parameters = {name: state[name] for name in self._names}
        with tf.GradientTape() as tape:
            tape.watch(parameters)
            draws, kl = family.draw(parameters, z, extra)
            with tape.stop_recording():
                pull = self._no_pull
                if self._guarded:
                    costs = multipliers * state["penalty"]
                    pull = self._guards.pull(draws, self._white.to_weights(z), multipliers, costs)
                found, guided, gradients = self._over_draws(draws, self._batch(step), multipliers, pull)
            surrogate = kl_weight * kl + tf.reduce_sum(draws * gradients) / settings.draws
        penalties, measures, _ = tf.unstack(tf.reduce_mean(found, 0), axis=1)

        decay = adam.decay(step, settings.steps, dtype)
        rate = (settings.learning_rate or family.learning_rate) * (decay if family.anneals else 1.0)
        gradients = tape.gradient(surrogate, parameters, unconnected_gradients="zero")
        state = family.after_step(adam.update(state, gradients, step, rate), step, rate)
        # Judge by where the violation is heading, or the multiplier overshoots while Adam catches up.
        heading = tf.clip_by_value(
            ratio + tf.math.log((state["smoothed"] + tiny) / (state["earlier"] + tiny)), -0.5, 1.5
        )
        raised = state["log_multiplier"] + 0.04 * decay * heading
        state["earlier"] += 0.05 * (state["smoothed"] - state["earlier"])
        state["log_multiplier"] = tf.clip_by_value(raised, -5, _MAX_LOG_MULTIPLIER)
        state["smoothed"] += 0.1 * (measures - state["smoothed"])
        state["penalty"] += 0.1 * (penalties - state["penalty"])
        terms = tf.stack([kl_weight * kl, tf.reduce_sum(multipliers * penalties), tf.reduce_mean(guided)])
        return state, tf.concat([terms, measures], 0), tf.reduce_min(found[:, :, 2], 0)

    def advance(self, steps: int) -> dict[str, float]:
        result = self._block(self.progress.arrays, np.int32(self.done), np.int32(self.done + steps))
        state, totals, least = tf.nest.map_structure(np.asarray, result)
        for binding, value in zip(self._bindings, least, strict=True):
            binding.check_sign(value)
        if not all(np.isfinite(value).all() for value in (totals, *state.values())):
            raise DivergenceError(
                f"Learning the prior gave NaN or infinity by step {self.done + steps}. Lower `learning_rate`, "
                "and check that the knowledge and its gradient are finite for every function."
            )
        self.progress.commit(state, step=self.done + steps)
        prior, knowledge, summary, *measures = (totals / steps).tolist()
        terms = {"prior": prior, "knowledge": knowledge, **({"summary": summary} if self._guides else {})}
        return {"loss": sum(terms.values()), **terms, **violation_logs(measures)}

    def finish(self) -> None:
        """Sets `result` to the learned prior."""
        prior = prior_of(self._family.result(self.progress.arrays))
        draws = prior._draw(randomness.generator(self._seed, "report"), 2 * _SURVEY_DRAWS)
        entries = []
        for i, binding in enumerate(self._bindings):
            measures = binding.survey(draws, self._batches[i])[:, 1]
            violation, error = float(measures.mean()), float(measures.std() / np.sqrt(len(draws)))
            entries.append(
                {
                    "name": str(binding.knowledge),
                    "unit": binding.knowledge.unit,
                    "base": float(self._baselines[i]),
                    "violation": violation,
                    "tolerance": float(self._tolerances[i]),
                    "met": bool(violation - 2 * error <= _SLACK * self._tolerances[i]),
                }
            )
        record, described = prior._record, (catalogue.describe(binding.knowledge) for binding in self._bindings)
        record.ranges, record.learned_from = units.ranges(self._bindings[0].source.sample_raw()), self.progress.key
        record.knowledge = [*self._base._record.knowledge, *filter(None, described)]
        record.start_spread, spread = (
            self._base._start_spread,
            self._guards.spread(draws) / max(self._base_spread, 1e-30),
        )
        if self._settings.sigma is None and not isinstance(prior, Mixture):  # The paper's family has its own scale.
            free = not self._guides and all(catalogue.is_scale_free(binding.knowledge) for binding in self._bindings)
            record.learns_scales, record.scale_free = (
                self._base._record.learns_scales,
                free and self._base._is_scale_free,
            )
        record.report = {"kl": prior._kl_bound(self._base), "spread": spread, "knowledge": entries}
        self.result = prior
