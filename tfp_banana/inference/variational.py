"""Inference by optimisation: a Gaussian that maximises the ELBO, or the density's mode.

In the prior's whitened coordinates q = N(m, S (I + AAᵀ)⁻¹ S), with S diagonal and A of the given rank. The
loss is E_q[U without the prior] + KL(q ‖ prior), with the KL in closed form. With a summary among the terms
it is the negative Summary ELBO of "Incorporating functional summary information in Bayesian neural networks
using a Dirichlet process likelihood approach".
"""

import dataclasses
from typing import Self

import keras
import numpy as np
import tensorflow as tf

from tfp_banana.exceptions import DivergenceError
from tfp_banana.gaussian.tightening import tightened
from tfp_banana.inference import adam, convergence, keras_optimizer
from tfp_banana.inference.batches import Batches
from tfp_banana.inference.density import Density, Evaluation
from tfp_banana.inference.keras_optimizer import KerasOptimizer
from tfp_banana.inference.kernel import Arrays, Energy, Kernel, Steps, take_steps
from tfp_banana.inference.loop import Logs, Phase
from tfp_banana.inference.method import Method, MethodState
from tfp_banana.posterior import Diagnostics, Posterior, StoredDraws, components_of
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.support import checks, randomness
from tfp_banana.support.trees import Tree

_WARM_UP, _WINDOW = 1600, 40  # Steps in which enforced terms find their strengths, and between two changes.
_FIRST_LOG_SCALE = -3.0
_PARAMETERS = ("position", "log_scale", "factor")


class ScaledOptimizer:
    """A Keras optimizer that sees the mean in units of the weights and the loss per row, as in a plain `fit`."""

    def __init__(self, density: Density, optimizer: keras.optimizers.Optimizer, *shapes: tuple[int, ...]) -> None:
        self.inner = KerasOptimizer(optimizer, dict(zip(_PARAMETERS, shapes, strict=False)), density.dtype)
        self._units = density.units(shapes[0][0])

    def update(self, state: Arrays, gradients: Arrays) -> Arrays:
        by_row = {name: gradient / state["rows"] for name, gradient in gradients.items()}
        by_row["position"] /= self._units
        moved = self.inner.update({**state, "position": state["position"] * self._units}, by_row)
        return {**moved, "position": moved["position"] / self._units}


def draw(parameters: Arrays, noise: tf.Tensor | None, count: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Positions `(runs, count, size)` in antithetic pairs, and the prior's part of the loss, summed."""
    means, kl = parameters["position"], tf.nn.l2_loss(parameters["position"])
    if noise is None:
        return means[:, None], kl
    factors, size = parameters.get("factor", tf.zeros((*means.shape, 0), means.dtype)), means.shape[1]
    runs = zip(tf.unstack(parameters["log_scale"]), tf.unstack(factors), strict=True)
    offsets, kls = zip(*(tightened(*run, noise[:, :size], noise[:, size:]) for run in runs), strict=True)
    return means[:, None] + tf.concat([tf.stack(offsets), -tf.stack(offsets)], 1)[:, :count], kl + tf.add_n(kls)


class Descent(Kernel, Tree):
    """A step down the loss, on `samples` draws. Without a "log_scale" in the state, the one draw is the "position"."""

    _watches = False

    def __init__(self, samples: int, optimizer: ScaledOptimizer | None) -> None:
        self._samples, self._optimizer = samples, optimizer

    def _update(self, state: Arrays, gradients: Arrays, step: tf.Tensor) -> Arrays:
        decay = adam.decay(step - state["warm_up"], state["length"], state["rate"].dtype.name)
        return adam.update(state, gradients, step, state["rate"] * decay)

    def step(self, state: Arrays, energy: Energy, key: tf.Tensor) -> tuple[Arrays, Evaluation]:
        parameters = {name: state[name] for name in _PARAMETERS if name in state}
        (runs, size), noise = state["position"].shape, None
        if "log_scale" in state:
            shape = (-(-self._samples // 2), size + (state["factor"].shape[2] if "factor" in state else 0))
            noise = randomness.normal(shape, key[0], key[1], state["position"].dtype.name)
        with tf.GradientTape() as tape:
            tape.watch(parameters)
            positions, kl = draw(parameters, noise, self._samples)
            positions = tf.reshape(positions, (-1, size))
            with tape.stop_recording():
                evaluation = energy(positions)
                pull = evaluation.gradient - positions  # Without the prior's own part, which the KL has exactly.
            surrogate = kl + tf.reduce_sum(positions * pull) / self._samples
        gradients = tape.gradient(surrogate, parameters)
        moved = self._optimizer.update(state, gradients) if self._optimizer else self._update(state, gradients, key[1])
        energies = tf.reduce_mean(evaluation.terms, 0)
        terms = tf.concat([energies[:1], [kl / runs], energies[2:]], 0)
        return moved, Evaluation(terms[None], tf.reduce_mean(evaluation.measures, 0)[None], pull)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class DescentState(MethodState):
    """`arrays` are the parameters, with a row for each run, and the optimiser's. `step` counts the `warm_up` too."""

    arrays: Arrays
    terms: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(2))
    warm_up: int
    length: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class MAP(Method[DescentState]):
    """The arguments of `MAP`. It makes one run for each component of the prior.

    A warm-up at the full learning rate comes first, if any term has a strength that adapts.
    """

    steps: int
    learning_rate: float
    total: int | None = None
    optimizer: keras.optimizers.Optimizer | None = dataclasses.field(default=None, compare=False)

    _titles = ("Weighing the knowledge", "Finding the mode")
    _length_argument = "steps"

    def within(self, total: int) -> Self:
        return self.replace(total=total, steps=total)

    def with_optimizer(self, optimizer: keras.optimizers.Optimizer | None) -> Self:
        return self.replace(optimizer=optimizer)

    def code_hashes(self, predictor: Predictor) -> list[str | None]:
        return keras_optimizer.hashes(self.optimizer)

    def steering_obstacle(self) -> str | None:
        return keras_optimizer.steering_obstacle(self.optimizer)

    def _parameters(self, density: Density, rng: np.random.Generator, runs: int = 1) -> Arrays:
        return {"position": 0.5 * density.start_spread * rng.standard_normal((runs * density.components, density.size))}

    def _keras_optimizer(self, density: Density, arrays: Arrays) -> ScaledOptimizer | None:
        shapes = (arrays[name].shape for name in _PARAMETERS if name in arrays)
        return self.optimizer and density.derived(ScaledOptimizer, self.optimizer, *shapes)

    def _kernel(self, optimizer: ScaledOptimizer | None) -> Descent:
        return Descent(1, optimizer)

    def _warm_up(self, density: Density) -> int:
        return _WARM_UP if any(term.adapts for term in density.terms) else 0

    def init(self, density: Density, key: int) -> DescentState:
        parameters = self._parameters(density, randomness.generator(key, "descent"))
        arrays = {name: value.astype(density.dtype) for name, value in parameters.items() if value.size}
        optimizer = self._keras_optimizer(density, arrays)
        arrays = {**arrays, **optimizer.inner.first_slots} if optimizer else adam.init(arrays)
        warm_up = self._warm_up(density) if self.total is None else min(self._warm_up(density), self.total // 2)
        lengths: Arrays = {"warm_up": warm_up, "length": self.steps if self.total is None else self.total - warm_up}
        rate = optimizer.inner.first_rate if optimizer else None
        rate = self.learning_rate if rate is None else rate
        return DescentState(key=key, strengths=density.strengths, learning_rate=rate, arrays=arrays, **lengths)

    def hurried(self, state: DescentState, steps: int) -> DescentState:
        return state.replace(warm_up=min(state.warm_up, state.step + steps))

    def phases(self, density: Density, state: DescentState) -> list[Phase]:
        warmed = min(state.step, state.warm_up)
        return [
            Phase(self._titles[0], warmed, state.warm_up, density.longest),
            Phase(self._titles[1], state.step - warmed, state.length, density.longest),
        ]

    def _batches(self, density: Density, key: int, first: int, count: int) -> Batches:
        return density.batches.block(key, first, count, density.longest)

    def _moved(self, density: Density, state: DescentState, count: int, ahead: int = 0) -> DescentState:
        """After `count` steps, which take the batches that are `ahead` of them."""
        arrays, key, means = state.arrays, randomness.derive(state.key, "descent"), Arrays()
        kernel, rows = self._kernel(self._keras_optimizer(density, arrays)), density.batches
        floats = {"rate": state.learning_rate, "rows": rows.total_weight, "batches": rows.rows / rows.batch_size}
        given = {name: np.asarray(value, density.dtype) for name, value in floats.items()}
        given.update(warm_up=np.asarray(state.warm_up, np.int32), length=np.asarray(state.length, np.int32))
        for first in range(state.step, state.step + count, density.longest):
            size = min(density.longest, state.step + count - first)
            steps = Steps(self._batches(density, state.key, first + ahead, size), state.strengths, key, first, [size])
            arrays, _, block = take_steps(density, kernel, {**arrays, **given}, steps)
            arrays = {name: arrays[name] for name in state.arrays}
            means = {name: means.get(name, 0) + block[name][0] * size / count for name in ("terms", "measures")}
        return state.replace(step=state.step + count, arrays=arrays, **means)

    def step(self, density: Density, state: DescentState, steps: int) -> tuple[DescentState, Logs]:
        warming = state.step < state.warm_up
        state = self._moved(density, state, min(_WINDOW, state.warm_up - state.step) if warming else steps)
        if not all(np.isfinite(value).all() for value in (state.terms, *state.arrays.values())):
            raise DivergenceError(
                f"The optimisation gave NaN or infinity by step {state.step}. Lower the learning rate."
            )
        if warming:
            strengths = density.adapt(state.strengths, state.measures, state.step / state.warm_up)
            state = state.replace(strengths=strengths)
        return state, density.logs(state.terms, state.measures)

    def positions(self, density: Density, state: DescentState) -> np.ndarray:
        return density.to_draws(tf.constant(state.arrays["position"])).numpy()

    def _drawn(self, density: Density, state: DescentState) -> np.ndarray:
        """Positions as `(draws, runs, size)`."""
        return state.arrays["position"][None]

    def finish(self, density: Density, state: DescentState) -> Posterior | None:
        if state.step <= state.warm_up:
            return None
        draws = density.to_draws(tf.constant(self._drawn(density, state), density.dtype)).numpy()
        components = components_of(np.ones(draws.shape[1], bool), density.components)
        return StoredDraws(draws=draws, components=components, diagnostics=Diagnostics(state.step))

    def _further_gain(self, density: Density, state: DescentState, last: int) -> float:
        """By how much the loss of a row would fall if a quarter of the steps, of which `last` is a fifth, came again.

        A falling learning rate flattens any curve, so only trying can tell. Both losses are on the same batches. All
        batches lie ahead, since a stream is slow to go back.
        """
        further = self._moved(density, state.replace(step=state.step - 5 * last), 4 * last, 5 * last)
        count = min(last, density.longest)
        ends = (end.replace(step=state.step - count) for end in (state, further))
        before, after = (self._moved(density, end, count, 4 * last + count).terms.sum() for end in ends)
        return float(before - after) / density.batches.total_weight

    def diagnose(self, density: Density, state: DescentState, posterior: Posterior, given: list[str]) -> Diagnostics:
        if not (last := state.step // 20):
            return Diagnostics(state.step, None, "There were too few steps to judge.")
        if (gain := self._further_gain(density, state, last)) <= convergence.STILL_FALLING:
            return Diagnostics(state.step, True, "More steps hardly lower the loss.")
        remedy = f"Set `{self._length_argument}` to {convergence.MORE * state.step} or more"
        remedy += ", and leave `epochs` out." if "epochs" in given else "."
        if "log_scale" not in state.arrays and any(head.unknowns for head in density.predictor.heads):
            remedy += (
                " A network that can fit every label shrinks its noise without end: give the likelihood its scale."
            )
        reason = (
            f"The fit has not converged in {state.step:,} steps: a quarter more would lower its loss by {gain:.2g}."
        )
        return Diagnostics(state.step, False, reason, remedy)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Variational(MAP):
    """The arguments of `Variational`."""

    rank: int
    samples: int
    draws: int

    _titles = ("Weighing the knowledge", "Fitting the variational posterior")

    def check_size(self, draw_bytes: int, steps: int | None) -> None:
        size = (self.draws + 3 * self.rank) * draw_bytes
        checks.within_memory(f"{self.draws:,} draws at rank {self.rank}", size, "Lower `draws` or `rank`.")

    def _parameters(self, density: Density, rng: np.random.Generator, runs: int = 1) -> Arrays:
        means = super()._parameters(density, rng)["position"]
        factor = 0.1 * rng.standard_normal((*means.shape, min(self.rank, density.size))) / np.sqrt(density.size)
        return {"position": means, "log_scale": np.full(means.shape, _FIRST_LOG_SCALE), "factor": factor}

    def _kernel(self, optimizer: ScaledOptimizer | None) -> Descent:
        return Descent(self.samples, optimizer)

    def _drawn(self, density: Density, state: DescentState) -> np.ndarray:
        rng = randomness.generator(state.key, "variational draws")
        noise = rng.standard_normal((-(-self.draws // 2), density.size + min(self.rank, density.size)))
        parameters = {name: tf.constant(state.arrays[name]) for name in _PARAMETERS if name in state.arrays}
        return draw(parameters, tf.constant(noise, density.dtype), self.draws)[0].numpy().swapaxes(0, 1)

    def spread(self, density: Density, state: DescentState) -> np.ndarray:
        return density.units(1).numpy()[0] * np.exp(state.arrays["log_scale"][0])
