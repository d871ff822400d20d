"""The dynamics of "Microcanonical Langevin Ensembles", with the library's own warm start, preconditioner and tuning.

A chain moves at the constant speed sqrt(size), and the gradient only turns it. Its steps are `reach` times as long as
those that the library would take, so that both can be tried beyond the tuned length.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfp_banana.callbacks import SGHMC
from tfp_banana.inference.batches import Batches
from tfp_banana.inference.density import Density, Evaluation
from tfp_banana.inference.kernel import Arrays
from tfp_banana.inference.sampling.chains import Sampling
from tfp_banana.inference.sampling.langevin import Langevin, Settings
from tfp_banana.inference.sampling.state import Lengths
from tfp_banana.inference.sampling.warm_start import NoisyAdam
from tfp_banana.support import randomness

_TUNED = Settings(None, None, 1.0, True, None)


class Longer(Langevin):
    reach = 1.0

    def _carried(self, state: Arrays) -> Arrays:
        longer = {"step_size": self.reach**2 * state["step_size"], "momentum": state["momentum"] ** self.reach}
        return super()._carried({**state, **longer})

    def _gradient(self, position: np.ndarray, batch: Batches, strengths: np.ndarray) -> np.ndarray:
        return Langevin(self._density, self._seed, _TUNED, None)._gradient(position, batch, strengths)


class Microcanonical(Longer):
    def step(
        self, state: Arrays, energy: Callable[[tf.Tensor], Evaluation], key: tf.Tensor
    ) -> tuple[Arrays, Evaluation]:
        found, size, momentum = energy(state["position"]), state["position"].shape[1], state["momentum"]
        force, heading = -state["stride"] * found.gradient, tf.math.l2_normalize(state["velocity"], 1)
        towards = tf.math.l2_normalize(force, 1)
        decay = tf.exp(-tf.norm(force, axis=1, keepdims=True) * size**0.5 / (size - 1))
        along = tf.reduce_sum(heading * towards, 1, keepdims=True)
        turned = towards * (1 - decay) * (1 + decay + along * (1 - decay)) + 2 * decay * heading
        turned = size**0.5 * tf.math.l2_normalize(turned, 1)
        noise = randomness.normal(force.shape, key[0], key[1], force.dtype.name, state["chain"])
        velocity = size**0.5 * tf.math.l2_normalize(momentum * turned + tf.sqrt(1 - momentum**2) * noise, 1)
        moved = {"position": state["position"] + state["stride"] / 2 * (turned + velocity), "velocity": velocity}
        if self._warm_start:
            moved = self._warm_start.replacing(moved, state, found.gradient, noise, key[1])
        return moved, found


def sampler(kind: type[Longer], reach: float, max_steps: int) -> SGHMC:
    @dataclasses.dataclass(frozen=True)
    class Other(Sampling):
        def _kernel(self, density: Density, key: int, lengths: Lengths) -> Longer:
            kernel = kind(density, key, _TUNED, NoisyAdam(density))
            kernel.reach = reach
            return kernel

    callback = SGHMC()
    callback._settings = Other(max_steps=max_steps)
    return callback
