"""Inference by optimisation: a Gaussian that maximises the ELBO, or the density's mode.

In the prior's whitened coordinates q = N(m, S (I + AAᵀ)⁻¹ S), with S diagonal and A of the given rank. The
loss is E_q[U without the prior] + KL(q ‖ prior), with the KL in closed form. With a summary among the terms
it is the negative Summary ELBO of "Incorporating functional summary information in Bayesian neural networks
using a Dirichlet process likelihood approach".
"""

import dataclasses
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfp_banana.exceptions import DivergenceError
from tfp_banana.gaussian.tightening import tightened
from tfp_banana.inference import adam
from tfp_banana.inference.density import Density
from tfp_banana.inference.feeding import Batches, default_batch_size
from tfp_banana.inference.phase import Progress
from tfp_banana.support import checks, randomness

_WARM_UP, _WINDOW = 1600, 40
_FIRST_LOG_SCALE = -3.0


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments of `Variational`, or with `point` those of `MAP`."""

    point: bool
    steps: int
    learning_rate: float
    rank: int = 0
    samples: int = 1
    draws: int = 1
    total: int | None = None

    name = "descent"
    has_chains = learns_scales = False
    beta = 1.0
    whiten = redraws = True

    @property
    def title(self) -> str:
        return "MAP" if self.point else "Variational"

    @property
    def length(self) -> int:
        return self.steps

    def within(self, total: int) -> Self:
        return dataclasses.replace(self, total=total, steps=total)

    def batch_size(self, rows: int, weights: int) -> int:
        return default_batch_size(rows, weights)

    def check_size(self, draw_bytes: int, steps: int) -> None:
        size = (self.draws + 3 * self.rank) * draw_bytes
        checks.within_memory(f"{self.draws:,} draws at rank {self.rank}", size, "Lower `draws` or `rank`.")

    def start(
        self, density: Density, seed: int, progress: Progress | None, optimizer: keras.optimizers.Optimizer | None
    ) -> "Descent":
        return Descent(density, self, seed, progress, optimizer)


def describe(optimizer: keras.optimizers.Optimizer) -> tuple[str, dict[str, Any]]:
    """What tells one optimizer from another."""
    return type(optimizer).__name__, {**optimizer.get_config(), "name": None}


class UsersOptimizer:
    """A copy of a Keras optimizer as a pure function, like `adam`.

    It sees the mean in units of the weights and the loss per row, so its learning rate means what it does in
    a plain `fit`.
    """

    def __init__(self, optimizer: keras.optimizers.Optimizer, parameters: dict[str, Any], density: Density) -> None:
        self._optimizer = optimizer.from_config(optimizer.get_config())
        self._variables = {
            name: keras.Variable(value, name=name, dtype=density.dtype) for name, value in parameters.items()
        }
        self._optimizer.build(list(self._variables.values()))
        units = density.units(len(parameters["mean"]) // density.size)
        self._units = {"mean": tf.reshape(units, [-1])}

    @property
    def rate_name(self) -> str:
        """The slot that holds the learning rate."""
        for i, variable in enumerate(self._optimizer.variables):
            if variable.name == "learning_rate":
                return f"slot.{i}"
        raise TypeError("The optimizer has a schedule, so a callback cannot steer its learning rate. Give it a number.")

    def init(self) -> dict[str, np.ndarray]:
        return {f"slot.{i}": variable.numpy() for i, variable in enumerate(self._optimizer.variables)}

    def update(
        self, state: dict[str, tf.Tensor], gradients: dict[str, tf.Tensor], rows: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        slots = {f"slot.{i}": variable for i, variable in enumerate(self._optimizer.variables)}
        units = {name: self._units.get(name, 1.0) for name in self._variables}
        for name, variable in {**slots, **self._variables}.items():
            variable.assign(state[name] * units[name] if name in units else state[name])
        self._optimizer.apply([gradients[name] / units[name] / rows for name in units], list(self._variables.values()))
        moved = {name: variable.value / units[name] for name, variable in self._variables.items()}
        return {**state, **moved, **{name: variable.value.read_value() for name, variable in slots.items()}}


class Descent:
    """The optimising phase. `warm_up` finds the strengths of any terms that adapt.

    It fits `runs` copies for each component of the prior. Their parameters lie end to end.
    """

    def __init__(
        self,
        density: Density,
        settings: Settings,
        seed: int,
        progress: Progress | None,
        optimizer: keras.optimizers.Optimizer | None,
        runs: int = 1,
        warm_up: int = 0,
    ) -> None:
        warm_up = max(warm_up, _WARM_UP if any(term.adapts for term in density.terms) else 0)
        if settings.total is not None:
            warm_up = min(warm_up, settings.total // 2)
            settings = dataclasses.replace(settings, steps=settings.total - warm_up)
        self.density, self.settings, self._seed = density, settings, seed
        self.title = "Finding the mode" if settings.point else "Fitting the variational posterior"
        self.length, self.block = settings.steps, density.longest
        self.warm_up = WarmUp(self, warm_up)
        self.preparations = [self.warm_up]
        self._rank, self._copies = 0 if settings.point else min(settings.rank, density.size), runs * density.components
        rng, size = randomness.generator(seed, "descent"), self._copies * density.size
        parameters = {"mean": 0.5 * density.start_spread * rng.standard_normal(size)}
        if not settings.point:
            parameters["log_scale"] = np.full(size, _FIRST_LOG_SCALE)
            parameters["factor"] = 0.1 * rng.standard_normal((size, self._rank)) / np.sqrt(density.size)
        parameters = {name: value.astype(density.dtype) for name, value in parameters.items() if value.size}
        self._names = list(parameters)
        self._optimizer = None if optimizer is None else UsersOptimizer(optimizer, parameters, density)
        state = {**parameters, **self._optimizer.init()} if self._optimizer else adam.init(parameters)
        state["rate"] = np.asarray(settings.learning_rate, density.dtype)
        self._dynamic = [*state, "strengths"]
        if progress is None:
            arrays = {
                "strengths": density.strengths,
                "healthy": np.ones(self._copies),
                "measures": np.zeros(len(density.terms) + 1),
            }
            progress = Progress({"step": 0}, {**state, **arrays})
        self.progress = progress
        progress.arrays.setdefault("rate", state["rate"])  # A file before version 3 has none.
        self._key = np.int32(randomness.derive(seed, "descent"))
        described = optimizer and randomness.digest(describe(optimizer))
        self._block = density.compile(self._run, settings, self.warm_up.length, described, shared=optimizer is None)
        self._noise = tf.constant(
            rng.standard_normal((-(-settings.draws // 2), density.size + self._rank)), density.dtype
        )

    @property
    def done(self) -> int:
        return max(0, self.progress.values["step"] - self.warm_up.length)

    @property
    def _rate_name(self) -> str:
        return "rate" if self._optimizer is None else self._optimizer.rate_name

    @property
    def learning_rate(self) -> np.ndarray:
        """For Keras' callbacks. Without an optimizer of the user's, it is the rate before the schedule."""
        return self.progress.arrays[self._rate_name]

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self.progress.commit({self._rate_name: np.asarray(value, self.learning_rate.dtype)})

    def _draw(self, state: dict[str, Any], noise: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Positions `(copies, count, size)` in antithetic pairs, and the prior's part of the loss, summed."""
        size, kl = self.density.size, tf.nn.l2_loss(state["mean"])
        means = tf.reshape(state["mean"], (self._copies, 1, size))
        if self.settings.point:
            return means, kl
        factor = state.get("factor", tf.zeros((self._copies * size, 0), means.dtype))
        parts = zip(tf.split(state["log_scale"], self._copies), tf.split(factor, self._copies), strict=True)
        offsets, kls = zip(*(tightened(*part, noise[:, :size], noise[:, size:]) for part in parts), strict=True)
        stacked = tf.stack(offsets)
        return means + tf.concat([stacked, -stacked], 1)[:, :count], kl + tf.add_n(kls)

    def _update(self, state: dict[str, tf.Tensor], gradients: dict[str, tf.Tensor], step: tf.Tensor) -> Any:
        decay = adam.decay(step - self.warm_up.length, self.settings.steps, self.density.dtype)
        return adam.update(state, gradients, step, state["rate"] * decay)

    def _batches(self, first: int, count: int) -> Batches:
        return self.density.feed.batches(self._seed, first, count, self.block)

    def _run(
        self, state: dict[str, tf.Tensor], batches: Batches, key: tf.Tensor, first: tf.Tensor, count: tf.Tensor
    ) -> Any:
        density, settings = self.density, self.settings

        def step(i: tf.Tensor, state: dict[str, tf.Tensor], terms: tf.Tensor, measures: tf.Tensor) -> Any:
            shape = (-(-settings.samples // 2), density.size + self._rank)
            noise = None if settings.point else randomness.normal(shape, key, first + i, density.dtype)
            parameters = {name: state[name] for name in self._names}
            with tf.GradientTape() as tape:
                tape.watch(parameters)
                positions, kl = self._draw(parameters, noise, settings.samples)
                positions = tf.reshape(positions, (-1, density.size))
                with tape.stop_recording():
                    found = density(positions, batches, i, state["strengths"])
                    pull = found.gradient - positions  # Without the prior's own part, which the KL has exactly.
                surrogate = kl + tf.reduce_sum(positions * pull) / settings.samples
            gradients = tape.gradient(surrogate, parameters)
            if self._optimizer is None:
                state = self._update(state, gradients, first + i)
            else:
                state = self._optimizer.update(state, gradients, batches.total_weight)
            energies = tf.reduce_mean(found.terms, 0)
            terms += tf.concat([energies[:1], [kl / self._copies], energies[2:]], 0)
            return i + 1, state, terms, measures + tf.reduce_mean(found.measures, 0)

        sums = (tf.zeros(len(density.terms) + extra, density.dtype) for extra in (2, 1))
        return tf.while_loop(lambda i, *_: i < count, step, (0, state, *sums))[1:]

    def _steps(self, state: dict[str, Any], first: int, count: int, ahead: int = 0) -> tuple[Any, ...]:
        """They take the batches of the steps that are `ahead` of them, since a stream is slow to go back."""
        terms, measures = 0.0, 0.0
        for start in range(first, first + count, self.block):
            steps = min(self.block, first + count - start)
            rows = self._batches(start + ahead, steps)
            state, *sums = self._block(state, rows, self._key, np.int32(start), np.int32(steps))
            terms, measures = terms + sums[0] / count, measures + sums[1] / count
        return tf.nest.map_structure(np.asarray, (state, terms, measures))

    def move(self, count: int) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The arrays after `count` more steps, with their mean measures; and their mean energies."""
        first, state = self.progress.values["step"], {name: self.progress.arrays[name] for name in self._dynamic}
        state, terms, measures = self._steps(state, first, count)
        if not all(np.isfinite(value).all() for value in (terms, *state.values())):
            raise DivergenceError(
                f"The optimisation gave NaN or infinity by step {first + count}. Lower the learning rate."
            )
        return {**state, "measures": measures}, terms

    def advance(self, steps: int) -> dict[str, float]:
        arrays, terms = self.move(steps)
        state = {name: tf.constant(arrays[name]) for name in self._names}
        positions = tf.transpose(self._draw(state, self._noise, self.settings.draws)[0], (1, 0, 2))
        means = tf.reshape(state["mean"], (self._copies, -1))
        draws, latest = (self.density.to_draws(part).numpy() for part in (positions, means))
        self.progress.commit({**arrays, "draws": draws, "latest": latest}, step=self.progress.values["step"] + steps)
        return self.density.logs(terms, arrays["measures"])

    def finish(self) -> None:
        pass

    def standing(self) -> np.ndarray:
        if "latest" in self.progress.arrays:
            return self.progress.arrays["latest"]
        return self.density.to_draws(tf.reshape(self.progress.arrays["mean"], (self._copies, -1))).numpy()

    def spread(self) -> np.ndarray | None:
        if self.settings.point:
            return None
        return self.density.units(1).numpy()[0] * np.exp(self.progress.arrays["log_scale"])

    def further_gain(self) -> float | None:
        """By how much the loss of a row would fall if the last quarter of the steps were taken again.

        A falling learning rate flattens any curve, so only trying can tell. Both losses are on the same batches.
        """
        stop, state = self.progress.values["step"], {name: self.progress.arrays[name] for name in self._dynamic}
        if not (last := stop // 20):
            return None
        further = self._steps(state, stop - 5 * last, 4 * last, ahead=5 * last)[0]
        count = min(last, self.block)
        rows = self._batches(stop + 4 * last, count), self._key, np.int32(stop - count), np.int32(count)
        before, after = (np.sum(self._block(own, *rows)[1]) / count for own in (state, further))
        return float(before - after) / self.density.feed.total_weight


class WarmUp:
    """Steps at the full learning rate, in windows after each of which the strengths adapt."""

    title = "Weighing the knowledge"

    def __init__(self, descent: Descent, length: int) -> None:
        self._descent, self.block, self.length = descent, descent.block, length

    @property
    def done(self) -> int:
        return min(self._descent.progress.values["step"], self.length)

    def advance(self, steps: int) -> dict[str, float]:
        descent = self._descent
        stop = min(self.done + steps, self.length)
        while self.done < stop:
            end = min(self.done + _WINDOW, self.length)
            arrays, terms = descent.move(end - self.done)
            arrays["strengths"] = descent.density.adapt(arrays["strengths"], arrays["measures"], end / self.length)
            descent.progress.commit(arrays, step=end)
        return descent.density.logs(terms, arrays["measures"])

    def finish(self) -> None:
        pass
