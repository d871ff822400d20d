"""The kernel behind SGLD and SGHMC.

With a diagonal preconditioner M, h = sqrt(2ε), momentum a, temperature T and standard normal ξ:

    v ← v - h·√M·∇U(z)
    z ← z + h/2·√M·v
    v ← a·v + sqrt(T(1 - a²))·ξ
    z ← z + h/2·√M·v

This is the BAOAB splitting of Leimkuhler and Matthews, and its target is exp(-U/T). At a = 0 it is SGLD,
z ← z - ε·M·∇U + sqrt(2εTM)·(ξ + ξ_previous)/2. Averaging the two noises costs nothing and makes the
variance of a Gaussian target exact at every stable step size, where the plain update is off by ε·λ/2.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_banana.exceptions import SamplingWarning
from tfp_banana.inference.batches import Batches
from tfp_banana.inference.density import Density, Evaluation
from tfp_banana.inference.kernel import Arrays, Energy, Kernel, Steps, Window, take_steps
from tfp_banana.inference.sampling import adaptation
from tfp_banana.inference.sampling.warm_start import NoisyAdam
from tfp_banana.support import checks, randomness
from tfp_banana.support.trees import Tree

_STABLE = 2.0  # The dynamics are stable while step size × curvature is below this.
_THERMAL, _TOO_FAST = 8.0, 15.0  # Standard deviations of a velocity.
_FIRST_CURVATURE = 1e4
_ARRIVING_MOMENTUM = 0.9
_SLIGHT = 2.0  # M changes by less than this factor by chance.

# Fractions of burn-in.
_NOISE_COUNTS = (0.25, 0.7)  # Minibatch noise begins to count, and counts in full.
_AVERAGED = 0.3  # The preconditioner begins to remember earlier windows.
_ARRIVED = 0.5  # Until then the chains only have to reach the posterior: they have momentum, and may run warm.


class Settings(NamedTuple):
    """A `step_size` or `momentum` of None is tuned, and so is M if `adaptive`. `cycle` is (length, first step)."""

    step_size: float | None
    momentum: float | None
    temperature: float
    adaptive: bool
    cycle: tuple[int, int] | None


class Langevin(Kernel, Tree):
    """Its one compiled loop also takes the steps of any `warm_start`, and gives the gradients that tune it."""

    _shared, _is_independent = ("preconditioner",), True

    def children(self) -> Arrays:
        return {"_watches": self._watches, "_cycle": self._cycle, "_warm_start": self._warm_start}

    def __init__(self, density: Density, seed: int, settings: Settings, warm_start: NoisyAdam | None) -> None:
        step_size, momentum, self._temperature, self._adaptive, cycle = settings
        self._density = density
        self._warm_start = warm_start
        self._step_size = step_size
        self._watches = step_size is None
        self._cycle = cycle and np.array(cycle, np.int32)
        self._momentum, self._tunes_momentum = adaptation.MOMENTUM if momentum is None else momentum, momentum is None
        self._seed = seed
        self._remedy = "Scale the inputs, and check that the network and the knowledge stay finite."
        if step_size is not None:
            self._remedy = f"Lower step_size={step_size:g}, or leave it out to have it tuned."

    def init(self, position: np.ndarray, rng: np.random.Generator) -> Arrays:
        (velocity, direction), ones = rng.standard_normal((2, *position.shape)), np.ones(len(position))
        return {
            "position": position,
            "velocity": velocity * np.sqrt(self._temperature),
            "step_size": ones * (self._step_size or 0),
            "momentum": ones * self._momentum,
            "preconditioner": np.ones(position.shape[1]),
            "direction": direction / np.linalg.norm(direction, axis=1, keepdims=True),
            "curvature": ones * _FIRST_CURVATURE,
            "peak_curvature": ones * 0,
            "noise": ones * 0,
        }

    def _carried(self, state: Arrays) -> Arrays:
        """`stride` is h·√M, `kick` the size of the noise, and `fastest` the highest speed of any coordinate so far."""
        position, momentum = state["position"], state["momentum"][:, None]
        return {
            **(NoisyAdam.carried(position) if self._warm_start else {}),
            "position": position,
            "velocity": state["velocity"],
            "momentum": momentum,
            "kick": np.sqrt(self._temperature * (1 - momentum**2)).astype(position.dtype),
            "stride": np.sqrt(2 * state["step_size"][:, None] * state["preconditioner"]),
            "fastest": np.zeros(len(position), position.dtype),
            "chain": np.arange(len(position), dtype=np.int32),
        }

    def _cycled(self, stride: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        """With the cosine step sizes of "Cyclical Stochastic Gradient MCMC for Bayesian Deep Learning"."""
        if self._cycle is None:
            return stride
        cycle, first = tf.unstack(self._cycle)
        return stride * tf.cast(tf.cos(np.pi / 2 * (tf.maximum(step - first, 0) % cycle / cycle)), stride.dtype)

    def step(self, state: Arrays, energy: Energy, key: tf.Tensor) -> tuple[Arrays, Evaluation]:
        position, stride = state["position"], self._cycled(state["stride"], key[1])
        evaluation = energy(position)
        noise = randomness.normal(position.shape, key[0], key[1], position.dtype.name, state["chain"])
        kicked = state["velocity"] - stride * evaluation.gradient
        velocity = state["momentum"] * kicked + state["kick"] * noise
        moved = {"position": position + stride / 2 * (kicked + velocity), "velocity": velocity}
        if self._warm_start:
            moved = self._warm_start.replacing(moved, state, evaluation.gradient, noise, key[1])
        if self._watches:
            moved["fastest"] = tf.maximum(state["fastest"], tf.reduce_max(tf.abs(kicked), 1))
        return moved, evaluation

    def _gradient(self, position: np.ndarray, batch: Batches, strengths: np.ndarray) -> np.ndarray:
        """A step of 1 from rest, with no friction, ends with minus that as its velocity."""
        ones = np.ones_like(position[:, 0])
        at_rest = {"position": position, "velocity": np.zeros_like(position), "momentum": ones, "step_size": ones / 2}
        carried = self._carried({**at_rest, "preconditioner": np.ones_like(position[0])})
        return -take_steps(self._density, self, carried, Steps(batch, strengths, 0, 0, [1]))[0]["velocity"]

    @property
    def _probe(self) -> adaptation.Probe:
        return adaptation.Probe(self._density, self._gradient, self._seed)

    def unstable(self, state: Arrays, window: Window) -> np.ndarray:
        """A brief instability can throw a chain far off at little cost in energy, as when it inflates an inferred
        noise. Its speed gives it away, since velocities are normal with variance T."""
        total = window.terms.sum(1) + np.sum(np.square(state["velocity"], dtype=np.float64), 1) / 2
        jolted = state.get("fastest", 0) > _TOO_FAST * max(1.0, self._temperature) ** 0.5
        falling = window.terms.sum(1) < window.before - self._density.size  # That is fast too, and must not be calmed.
        jolted = jolted & ~falling & window.can_retry
        return jolted | ~(np.isfinite(total) & (total <= window.ceiling))

    def calm(self, state: Arrays, flags: np.ndarray) -> Arrays | None:
        if self._step_size is not None:
            return None
        step_size = np.where(flags, state["step_size"] / 3, state["step_size"])
        return {**state, "step_size": step_size, "velocity": np.where(flags[:, None], 0, state["velocity"])}

    def tune(self, state: Arrays, window: Window) -> Arrays:
        state, fraction = dict(state), window.fraction
        if self._adaptive and window.steps:
            self._precondition(state, window)
        if self._step_size is None or fraction == 1:
            rounds = 3 if window.steps and self._step_size is None else 12
            state["curvature"], state["direction"] = self._probe.curvature(state, window, rounds)
        if self._step_size is None:
            self._tune_step(state, window)
        elif fraction == 1 and self._step_size > (limit := _STABLE / state["curvature"][window.healthy].min()):
            checks.warn(
                f"step_size={self._step_size:g} is above the stable limit of about {limit:.2g}, so the chains "
                "diverge or run hot. Lower it, or leave it out to have it tuned.",
                SamplingWarning,
            )
        return state

    def _precondition(self, state: Arrays, window: Window) -> None:
        fresh = adaptation.preconditioner(window.squares[window.healthy], self._density.block_sizes, self._temperature)
        before, memory = state["preconditioner"], 0.7 * (window.fraction >= _AVERAGED)
        state["preconditioner"] = 1 / (memory / before + (1 - memory) / fresh)
        # What is remembered was measured under the old M. Left in those units, it would freeze the chains.
        ratio = np.square(state["direction"]) @ (state["preconditioner"] / before)
        for name in ("curvature", "peak_curvature", "noise"):
            state[name] = state[name] * np.minimum(1, _SLIGHT * ratio)

    def _tune_step(self, state: Arrays, window: Window) -> None:
        batches, fraction, arriving = self._density.batches, window.fraction, window.fraction < _ARRIVED
        # Curvature varies along a chain, so remember recent peaks, and more so as the end nears.
        peak = np.maximum(state["curvature"], (0.9 if fraction > _ARRIVED else 0.5) * state["peak_curvature"])
        state["peak_curvature"] = peak = np.maximum(peak, np.median(peak[window.healthy]))
        momentum, floor = _ARRIVING_MOMENTUM if arriving else self._momentum, np.zeros(1)
        if not batches.is_full and fraction > _NOISE_COUNTS[0]:
            noise, total = self._probe.noise(state, window)
            floor = adaptation.thawing_step(state["preconditioner"], total, momentum, self._temperature, batches.cycle)
            state["noise"] = np.where(state["noise"] > 0, (state["noise"] + noise) / 2, noise)
        heeded = state["noise"] * 10 ** np.interp(fraction, _NOISE_COUNTS, [-3, 0])
        sizes = adaptation.step_size(peak, heeded, momentum, self._temperature, batches.cycle, floor)
        # The speed of a fall, carried into a longer step, would throw a chain far off.
        limit = _THERMAL * max(1.0, self._temperature) ** 0.5
        state["velocity"] = np.where(np.abs(state["velocity"]).max(1, keepdims=True) > limit, 0, state["velocity"])
        state["step_size"], state["momentum"] = np.where(window.healthy, sizes, 0), np.full(len(sizes), momentum)
        if self._tunes_momentum and batches.is_full and not arriving:
            state["momentum"] = adaptation.momentum(sizes, state["preconditioner"])
