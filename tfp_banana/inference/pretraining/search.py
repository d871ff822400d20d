"""Learns a prior from knowledge: minimise KL(q ‖ base) subject to E_q[measure] ≤ tolerance.

Each piece of knowledge has a multiplier on its penalty, which rises while the tolerance is missed and
falls while it is met. With `beta`, the objective is instead that of "Bayesian Neural Networks with Domain
Knowledge Priors": E_q[Σ_rows φ²] + β·KL(q ‖ base).
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_banana.exceptions import DivergenceError
from tfp_banana.gaussian.families import FixedSigma, Tied
from tfp_banana.gaussian.trajectories import Trajectories
from tfp_banana.inference import adam
from tfp_banana.inference.density import Term
from tfp_banana.inference.loop import Logs, Phase, brief_steps, violation_logs
from tfp_banana.inference.pretraining import mean, rank_allocation, report
from tfp_banana.inference.pretraining.learner import Arrays, ByGradient, Learner, Tensors
from tfp_banana.inference.pretraining.mean import Repair
from tfp_banana.inference.pretraining.multipliers import Multipliers
from tfp_banana.inference.pretraining.narrowing import Narrowing
from tfp_banana.inference.pretraining.settings import Settings
from tfp_banana.inference.terms.guards import Guards
from tfp_banana.knowledge import catalogue, consistency
from tfp_banana.knowledge.binding import Binding
from tfp_banana.likelihoods.base import Units
from tfp_banana.network.compiler import Mode, OverDraws
from tfp_banana.prediction.target import TargetMap
from tfp_banana.priors import Mixture, Prior
from tfp_banana.priors.mixture import prior_of
from tfp_banana.support import checks, randomness
from tfp_banana.support.stored import Stored
from tfp_banana.support.trees import Tree

_SURVEY_DRAWS, _BLOCK = 32, 256


@dataclasses.dataclass(frozen=True, eq=False)
class SearchState(Stored):
    """`runs` has the arrays of each search."""

    step: int
    runs: list[Arrays]


class _Pool(NamedTuple):
    """The `rows` of one piece of knowledge, and how many a step takes unless that is all of them."""

    data: dict[str, Any]
    rows: np.int32
    batch_size: int | None

    @classmethod
    def of(cls, aim: report.Aim) -> "_Pool":
        return cls(aim.binding.data, np.int32(aim.binding.rows), aim.rows if aim.rows < aim.binding.rows else None)

    def batch(self, key: tf.Tensor) -> dict[str, Any]:
        if self.batch_size is None:
            return self.data
        index = tf.random.stateless_uniform([self.batch_size], key, 0, self.rows, tf.int32)
        return tf.nest.map_structure(functools.partial(tf.gather, indices=index), self.data)


class Pretraining(Tree):
    """Learns the prior. Like a method, it has `init`, `phases`, `step` and `finish`."""

    host_only = (
        "_predictor",
        "_base",
        "_seed",
        "_bindings",
        "_guides",
        "_aims",
        "_base_spread",
        "_base_variety",
        "_block",
    )

    def __init__(
        self, bindings: list[Binding], guides: list[Term], base: Prior, settings: Settings, seed: int, mode: Mode
    ) -> None:
        if isinstance(base, Mixture):
            raise ValueError(
                "PretrainPrior cannot start from a Mixture. Pretrain each of its `components` and mix the results, "
                "or add the knowledge with Enforce."
            )
        predictor, table = bindings[0].predictor, bindings[0].source.whole
        self._predictor, self._base, self._settings, self._seed = predictor, base, settings, seed
        bindings = [binding.padded() for binding in bindings]
        self._bindings, self._guides = bindings, guides
        self._table_rows = tf.constant(table.row_weights.sum(), predictor.dtype)
        consistency.refuse_contradictions(bindings)
        draws = base.sample(randomness.generator(seed, "survey"), _SURVEY_DRAWS)
        (batch, pool), row_cost = settings.sizes(predictor, table), bindings[0].row_cost
        self.steps, self._draws, batch = settings.effort(batch, row_cost)
        self._aims = [report.Aim.of(binding, batch, draws, base.is_centred) for binding in bindings]
        self._multipliers = Multipliers(self._aims, predictor, base.is_centred, bool(guides))
        self._fix_units()
        self._guards = Guards(predictor, bindings, seed)
        # A summary guards, and so do a trained network's own predictions.
        self._guarded = self._guards.active and settings.beta is None and not guides and not base.is_centred
        self._base_spread = self._guards.spread(draws)
        self._base_variety = self._guards.variety(draws) if self._guarded and self._guards.has_free_rows else None
        self._learner, self._white = self._choose_learner(batch, pool, mode), base.whitening()
        self._pools = [_Pool.of(aim) for aim in self._aims]
        self._block = brief_steps(self.rows // self.steps * row_cost // 4, _BLOCK)
        example = tf.constant(draws[0])
        self._no_pull = self._guards.prepare(example, mode) if self._guarded else tf.zeros(1, predictor.dtype)
        self._units, batches = predictor.units, self._batch(self._keys(0), tf.constant(0))
        shared = (batches, self._units, tf.constant(self._multipliers.units), self._no_pull)
        owners: list[Binding | Term | Guards] = [*bindings, *guides, self._guards]
        reads = [slot for owner in owners for slot in owner.slots]
        self._over_draws = OverDraws(self._one_draw, example, *shared, mode=mode, reads=reads)

    @property
    def rows(self) -> int:
        """How many go through a network in the whole search."""
        each = sum(aim.rows * aim.binding.knowledge.copies_per_row for aim in self._aims)
        return self.steps * self._draws * self._settings.runs * each

    def init(self) -> SearchState:
        rng, dtype = randomness.generator(self._seed, "pretraining"), self._predictor.dtype
        runs = [{**self._learner.init(rng), **Multipliers.init(self._aims)} for _ in range(self._settings.runs)]
        return SearchState(0, [{name: value.astype(dtype) for name, value in run.items()} for run in runs])

    def phases(self, state: SearchState) -> list[Phase]:
        return [Phase("Learning the prior", state.step, self.steps, self._block)]

    def _choose_learner(self, batch: int, pool: int, mode: Mode) -> Learner:
        settings, network, base = self._settings, self._predictor.network, self._base.distribution
        rank, pieces = settings.most_rank(network.size), [binding.knowledge for binding in self._bindings]
        if settings.sigma is not None:
            return ByGradient(FixedSigma(base, rank, settings.sigma), settings.learning_rate)
        if settings.is_swag:
            family = Trajectories(base, self._base.start_spread, self._draws, rank, self.steps)
            return ByGradient(family, settings.learning_rate)
        mover: mean.Mover | None = None
        if self._base.is_centred and settings.beta is None:
            mover = Repair(self._bindings[0], self._base, batch, pool, self._seed, mode)
        elif self._guides or any(piece.moves_mean for piece in pieces):
            mover = mean.Free()
        # Knowledge about one output of several needs units that differ, to serve it and the others.
        alike = all(piece.output is None for piece in pieces)
        tied = Tied.of([block.shape for block in network.blocks], alike)
        blocks = rank_allocation.allocate(network, alike, rank, settings.rank is not None)
        # A direction across layers has no one discount, and a discounted layer would shrink to meet a penalty that sees
        # the scale. `beta` asks for the distance as it is.
        by_layer = all(block.rows < network.size for block in blocks)
        scale_free = not self._guides and all(map(catalogue.is_scale_free, pieces))
        discounted = by_layer and scale_free and settings.beta is None
        discounts = rank_allocation.discounts(network) if discounted else np.ones(network.size)
        return Narrowing(base, tied, blocks, rank, discounts, mover, settings.learning_rate)

    def _keys(self, run: int) -> np.ndarray:
        """The seeds of a run's noise, and of its rows for each piece."""
        purposes = [("pretraining",), *(("unlabeled", i) for i in range(len(self._aims)))]
        return np.array([randomness.derive(self._seed, *purpose) + run for purpose in purposes], np.int32)

    def _fix_units(self) -> None:
        """Knowledge in the user's units ties the prior to a target map, so that map must not change later."""
        for binding in self._bindings:
            for head in binding.selection.heads.values():
                if binding.used_units and head.target is None and head.has_map:
                    head.target = TargetMap()
                    checks.warn(
                        f"{binding.knowledge} speaks in the units of the labels, and there are none to standardise "
                        f"by, so the network's output is taken to be {'the logarithm of a value ' * head.is_linked}in "
                        "those units. If they are far from 1 in size, pass target=(shift, scale) to BayesianModel."
                    )
                if head.target is not None:
                    head.target = dataclasses.replace(head.target, link=head.is_linked)

    def _batch(self, keys: tf.Tensor, step: tf.Tensor) -> list[dict[str, Any]]:
        return [pool.batch(tf.stack([keys[i + 1], step])) for i, pool in enumerate(self._pools)]

    def _one_draw(self, weights: tf.Tensor, batches: Any, units: list[Units], multipliers: tf.Tensor, pull: Any) -> Any:
        power = 1.0 if self._settings.beta is None else 2.0
        with tf.GradientTape() as tape:
            tape.watch(weights)
            draw = self._predictor.layout.unpack(weights)._replace(units=units)
            pairs = zip(self._bindings, batches, strict=True)
            values = tf.stack([binding.evaluate(draw, data, power) for binding, data in pairs])
            guided = sum((guide.evaluate(draw)[0] for guide in self._guides), tf.zeros((), weights.dtype))
            energy = tf.reduce_sum(multipliers * values[:, 0]) + guided
            if self._guarded:
                energy += self._guards.energy(weights, pull)
        per_row = (1e-3 + tf.reduce_sum(multipliers * values[:, 0]) + tf.abs(guided)) / 16
        return values, guided, self._predictor.network.gradient(tape, energy, weights, per_row)

    def _steps(self, state: Tensors, keys: tf.Tensor, first: tf.Tensor, stop: tf.Tensor) -> Any:
        """The state at step `stop`, the sums of what the steps log, and the least value of each penalty."""

        def body(step: tf.Tensor, state: Tensors, totals: tf.Tensor, least: tf.Tensor) -> Any:
            state, logged, lowest = self._step(state, keys, step)
            return step + 1, state, totals + logged, tf.minimum(least, lowest)

        zeros = tf.zeros_like(self._multipliers.units)
        start = (first, state, tf.concat([tf.zeros(3, zeros.dtype), zeros], 0), zeros)
        return tf.while_loop(lambda step, *_: step < stop, body, start)[1:]

    def _step(self, state: Tensors, keys: tf.Tensor, step: tf.Tensor) -> tuple[Tensors, tf.Tensor, tf.Tensor]:
        settings, size, dtype = self._settings, self._white.mean.shape[0], self._white.mean.dtype.name
        noise = randomness.normal((self._draws, size + self._learner.extra), keys[0], step, dtype)
        draws, kl, update = self._learner.draw(state, noise)
        multipliers, kl_weight, pull = self._multipliers.now(state), settings.beta or 1.0, self._no_pull
        on_mean = self._multipliers.on_mean(state)
        if settings.beta is not None:
            multipliers, on_mean = self._table_rows * tf.ones_like(multipliers), tf.ones_like(on_mean)
        if self._guarded:
            pull = self._guards.pull(
                draws, self._white.to_weights(noise[:, :size]), multipliers, multipliers * state["penalty"]
            )
        values, guided, gradients = self._over_draws(draws, self._batch(keys, step), self._units, multipliers, pull)
        penalties, measures, _ = tf.unstack(tf.reduce_mean(values, 0), axis=1)
        decay = adam.decay(step, self.steps, dtype)
        state = {
            **update(gradients / kl_weight, step, decay, on_mean),
            **self._multipliers.after(state, penalties, measures, decay),
        }
        terms = tf.stack([kl_weight * kl, tf.reduce_sum(multipliers * penalties), tf.reduce_mean(guided)])
        return state, tf.concat([terms, measures], 0), tf.reduce_min(values[:, :, 2], 0)

    def step(self, state: SearchState, steps: int) -> tuple[SearchState, Logs]:
        half, runs, sums = self.steps // 2, [], []
        stop = min(state.step + min(steps, self._block), half if state.step < half else self.steps)
        for number, run in enumerate(state.runs):
            result = self._over_draws.run(
                Pretraining._steps, self, run, self._keys(number), np.int32(state.step), np.int32(stop)
            )
            run, totals, least = tf.nest.map_structure(np.asarray, result)
            for binding, value in zip(self._bindings, least, strict=True):
                binding.check_sign(value)
            if not all(np.isfinite(value).all() for value in (totals, *run.values())):
                raise DivergenceError(
                    f"Learning the prior gave NaN or infinity by step {stop}. Lower `learning_rate`, "
                    "and check that the knowledge and its gradient are finite for every function."
                )
            runs.append(self._learner.halfway(run) if stop == half else run)
            sums.append(totals)
        prior, knowledge, summary, *measures = (np.mean(sums, 0) / (stop - state.step)).tolist()
        terms = {"prior": prior, "knowledge": knowledge, **({"summary": summary} if self._guides else {})}
        return SearchState(stop, runs), {"loss": sum(terms.values()), **terms, **violation_logs(measures)}

    def finish(self, state: SearchState) -> Prior:
        normals = [normal for run in state.runs for normal in self._learner.result(run)]
        prior = prior_of(normals, weighted=not self._settings.is_swag)
        draws = prior.sample(randomness.generator(self._seed, "report"), 2 * _SURVEY_DRAWS)
        stopped = np.any(list(map(self._multipliers.stopped, state.runs)), 0)
        outcomes = [aim.outcome(draws, has_stopped) for aim, has_stopped in zip(self._aims, stopped, strict=True)]
        # The paper's family has its own scale. And where the search gave up, scales would find what it has left.
        gave_up = any(outcome["stopped"] for outcome in outcomes)
        fixed = self._settings.sigma is not None or isinstance(prior, Mixture) or gave_up
        report.remember(prior, self._base, self._bindings, not fixed, bool(self._guides))
        prior.record.report = {
            "kl": prior.kl_bound(self._base),
            "spread": self._guards.spread(draws) / max(self._base_spread, 1e-30),
            "wanted_rank": max(filter(None, map(self._learner.wanted_rank, state.runs)), default=None),
            "knowledge": outcomes,
        }
        if self._base_variety:
            prior.record.report["variety"] = self._guards.variety(draws) / self._base_variety
        return prior
