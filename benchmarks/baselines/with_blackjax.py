"""BlackJAX's samplers under `jit`, `scan` and `vmap`."""

from collections.abc import Callable
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import numpy as np

import tfp_banana as banana
from benchmarks.tasks.targets import STRIDE, Target


class Posterior:
    """The log-density of `target` under `prior`. With `whiten`, a position is in the prior's whitened coordinates.

    Convolutions are written as matrix products, as ours are, unless `stock`: on a CPU that is several times faster.
    """

    def __init__(self, target: Target, prior: banana.priors.Prior, whiten: bool = False, stock: bool = False) -> None:
        self._stock = stock
        self._target, self._whiten, normal = target, whiten, prior.distribution
        parts = (normal.loc, normal.scale, normal.basis, normal.stretch)
        self._mean, self._scale, self._basis, self._stretch = (jnp.asarray(p.numpy(), jnp.float32) for p in parts)
        self.data = jnp.asarray(target.x), jnp.asarray(target.y, jnp.int32)

    def _along(self, vector: jax.Array, factor: jax.Array) -> jax.Array:
        return vector + self._basis @ ((factor - 1) * (vector @ self._basis)) if len(factor) else vector

    def to_weights(self, white: jax.Array) -> jax.Array:
        return self._mean + self._scale * self._along(white, self._stretch)

    def start(self, seed: int, chains: int) -> jax.Array:
        white = jax.random.normal(jax.random.key(seed), (chains, len(self._mean)))
        return white if self._whiten else jax.vmap(self.to_weights)(white)

    def logits(self, position: jax.Array, x: jax.Array) -> jax.Array:
        flat = jnp.split(self.to_weights(position) if self._whiten else position, self._target.cuts[:-1])
        parts = [part.reshape(shape) for part, shape in zip(flat, self._target.shapes, strict=True)]
        for kernel, bias in zip(parts[:-2:2], parts[1:-2:2], strict=True):
            if kernel.ndim == 4 and not self._stock:
                (width, *_, filters), reach = kernel.shape, x.shape[1] - kernel.shape[0] + 1
                taps = [slice(start, start + reach, STRIDE) for start in range(width)]
                x = jnp.concatenate([x[:, i, j] for i in taps for j in taps], -1) @ kernel.reshape(-1, filters)
            elif kernel.ndim == 4:
                layout = ("NHWC", "HWIO", "NHWC")
                x = jax.lax.conv_general_dilated(x, kernel, (STRIDE, STRIDE), "VALID", dimension_numbers=layout)
            else:
                x = x @ kernel
            x = jax.nn.relu(x + bias)
        return x.reshape(len(x), -1) @ parts[-2] + parts[-1]

    def log_density(self, position: jax.Array, batch: Any) -> jax.Array:
        x, y = batch
        logits = self.logits(position, x)
        if logits.shape[1] == 1:
            log_probs = jax.nn.log_sigmoid((2 * y - 1) * logits[:, 0])
        else:
            log_probs = jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1)
        white = position if self._whiten else self._along((position - self._mean) / self._scale, 1 / self._stretch)
        return len(self._target.y) * log_probs.mean() - white @ white / 2

    def probabilities(self, draws: jax.Array) -> np.ndarray:
        """Of the held-out rows, as `(draws, chains, rows, classes)`."""
        logits = jax.lax.map(jax.vmap(lambda position: self.logits(position, self._target.held)), draws)
        return np.asarray(jax.nn.sigmoid(logits) if logits.shape[-1] == 1 else jax.nn.softmax(logits))


def sgld(
    posterior: Posterior, chains: int, batch_size: int, draws: int, thin: int
) -> Callable[[Any, float, int], jax.Array]:
    """Compiles `run(positions, step_size, seed)`, which returns `(draws, chains, size)`. Chains share batches."""
    kernel, rows = blackjax.sgld(jax.grad(posterior.log_density)), len(posterior.data[1])

    @jax.jit
    def run(data: Any, positions: jax.Array, step_size: float, seed: int) -> jax.Array:
        def step(positions: jax.Array, given: Any) -> Any:
            keys, index = given
            batch = data if batch_size == rows else jax.tree.map(lambda part: part[index], data)
            if chains == 1:
                return kernel.step(keys[0], positions[0], batch, step_size)[None], None
            return jax.vmap(kernel.step, (0, 0, None, None))(keys, positions, batch, step_size), None

        def segment(positions: jax.Array, key: jax.Array) -> Any:
            noise, batches = jax.random.split(key)
            index = jax.random.randint(batches, (thin, batch_size), 0, rows)
            positions, _ = jax.lax.scan(step, positions, (jax.random.split(noise, (thin, chains)), index))
            return positions, positions

        return jax.lax.scan(segment, positions, jax.random.split(jax.random.key(seed), draws))[1]

    compiled = run.lower(posterior.data, posterior.start(0, chains), 0.0, 0).compile()
    return lambda positions, step, seed: compiled(posterior.data, positions, float(step), seed).block_until_ready()


def hmc(posterior: Posterior, chains: int, draws: int, leaps: int = 40) -> tuple[jax.Array, float]:
    """Draws of Hamiltonian Monte Carlo on all rows, which a Metropolis test makes exact; and its acceptance rate.

    A warm-up of a third of the length finds each chain's step. Steps are jittered, so that no path is periodic.
    """

    def log_density(position: jax.Array) -> jax.Array:
        return posterior.log_density(position, posterior.data)

    def transition(carried: Any, given: Any) -> Any:
        (state, log_step), (key, gain) = carried, given
        jitter, key = jax.random.split(key)
        step = jnp.exp(log_step) * jax.random.uniform(jitter, minval=0.5, maxval=1.5)
        state, info = blackjax.hmc(log_density, step, jnp.ones(len(state.position)), leaps).step(key, state)
        return (state, log_step + gain * (info.acceptance_rate - 0.7)), (state.position, info.acceptance_rate)

    def chain(key: jax.Array, position: jax.Array) -> Any:
        gains = jnp.concatenate([jnp.linspace(0.5, 0.02, draws // 3), jnp.zeros(draws)])
        start = blackjax.hmc.init(position, log_density), jnp.log(1e-3)
        return jax.lax.scan(transition, start, (jax.random.split(key, len(gains)), gains))[1]

    keys = jax.random.split(jax.random.key(1), chains)
    positions, accepted = jax.jit(jax.vmap(chain, out_axes=1))(keys, posterior.start(1, chains))
    return positions[-draws:], float(accepted[-draws:].mean())
