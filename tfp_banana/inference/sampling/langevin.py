"""The diffusion behind SGLD and SGHMC, and its compiled loop.

With a diagonal preconditioner M, h = sqrt(2ε), momentum a, temperature T and standard normal ξ:

    v ← v - h·√M·∇U(z)
    z ← z + h/2·√M·v
    v ← a·v + sqrt(T(1 - a²))·ξ
    z ← z + h/2·√M·v

This is the BAOAB splitting of Leimkuhler and Matthews, and its target is exp(-U/T). At a = 0 it is SGLD,
z ← z - ε·M·∇U + sqrt(2εTM)·(ξ + ξ_previous)/2. Averaging the two noises costs nothing and makes the
variance of a Gaussian target exact at every stable step size, where the plain update is off by ε·λ/2.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tfp_banana.inference.density import Density
from tfp_banana.inference.feeding import Batches
from tfp_banana.support import randomness


def update(
    position: tf.Tensor,
    velocity: tf.Tensor,
    gradient: tf.Tensor,
    noise: tf.Tensor,
    stride: tf.Tensor,
    momentum: tf.Tensor,
    temperature: float,
) -> tuple[tf.Tensor, tf.Tensor]:
    """One step; `stride` is h·√M."""
    kicked = velocity - stride * gradient
    velocity = momentum * kicked + tf.sqrt(temperature * (1 - momentum**2)) * noise
    return position + stride / 2 * (kicked + velocity), velocity


def loop(density: Density, temperature: float, seed: int, chains: int, watch: bool) -> Any:
    """Compiles `run(state, batches, rates, first, ends)`.

    It takes steps from number `first` on, with the `batches` and the step size times `rates`. It notes
    the draw after each of the counts in `ends`, and stops at the last. It returns the position, the
    velocity, those draws, and sums over the steps. With `watch`, these include what tuning needs: squared
    gradients, and the fastest that any coordinate of each chain moved.
    """
    key = tf.constant(randomness.derive(seed, "langevin"))

    def run(state: dict[str, tf.Tensor], batches: Batches, rates: tf.Tensor, first: tf.Tensor, ends: Any) -> Any:
        dtype = density.dtype
        stride = tf.sqrt(2 * state["step_size"][:, None] * state["preconditioner"])
        momentum = state["momentum"][:, None]

        def step(i: tf.Tensor, position: tf.Tensor, velocity: tf.Tensor, sums: Any) -> Any:
            found = density(position, batches, i, state["strengths"])
            noise = randomness.normal(position.shape, key, first + i, dtype)
            reach = stride * tf.sqrt(rates[i])
            moved = update(position, velocity, found.gradient, noise, reach, momentum, temperature)
            sums = {**sums, "terms": sums["terms"] + found.terms, "measures": sums["measures"] + found.measures}
            if watch:
                speed = tf.reduce_max(tf.abs(velocity - reach * found.gradient), 1)
                sums["fastest"] = tf.maximum(sums["fastest"], speed)
                sums["squares"] += tf.square(found.gradient)
            return i + 1, *moved, sums

        def segment(k: tf.Tensor, carried: Any, noted: tf.TensorArray) -> Any:
            carried = tf.while_loop(lambda i, *_: i < ends[k], step, carried)
            return k + 1, carried, noted.write(k, carried[1])

        sums = {
            "terms": tf.zeros((chains, 2 + len(density.terms)), dtype),
            "measures": tf.zeros((chains, 1 + len(density.terms)), dtype),
            "fastest": tf.zeros(chains, dtype),
            "squares": tf.zeros_like(state["position"]) if watch else tf.zeros((), dtype),
        }
        noted = tf.TensorArray(dtype, ends.shape[0], element_shape=state["position"].shape)
        start = (0, (tf.constant(0), state["position"], state["velocity"], sums), noted)
        _, (_, position, velocity, sums), noted = tf.while_loop(
            lambda k, *_: k < ends.shape[0], segment, start, maximum_iterations=ends.shape[0]
        )
        return position, velocity, density.to_draws(noted.stack()), sums

    return density.compile(run, "langevin", temperature, seed, chains, watch)


def cycle_rates(steps: np.ndarray, cycle: int | None) -> np.ndarray:
    """The cosine factor on the step size of "Cyclical Stochastic Gradient MCMC for Bayesian Deep Learning"."""
    return np.ones(len(steps)) if cycle is None else (1 + np.cos(np.pi * (steps % cycle) / cycle)) / 2
