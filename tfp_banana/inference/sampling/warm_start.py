"""Takes the chains from their draws of the prior to where the labels are probable, by Adam.

Far from the posterior, the curvature that bounds a sampler's step says little about the way there. A network with
more weights than rows would fit them exactly, and a chain would hardly ever leave that point. Nor would the short steps
that minibatches allow undo any overfitting. In both cases the steps have the noise of Langevin dynamics.

The outputs of a head share one noise here. Otherwise the easiest would soon be fitted so closely that the network could
no longer move, and the others would be taken for noise.
"""

from collections.abc import Callable, Hashable

import numpy as np
import tensorflow as tf

from tfp_banana.inference import adam
from tfp_banana.inference.density import Density, Evaluation
from tfp_banana.inference.phase import Progress
from tfp_banana.inference.sampling import stepping
from tfp_banana.inference.sampling.kernel import Arrays, Kernel
from tfp_banana.likelihoods.noise import Noise
from tfp_banana.support import randomness

_RATE, _LEAST_RATE, _SHORT = 0.03, 0.01, 1000  # A longer run can afford a lower rate, and finds a better fit with it.
_MINIBATCH_TEMPERATURE = 0.5
_SLOTS = ("position.m", "position.v")


def noises(density: Density) -> list[np.ndarray]:
    """For each head that infers several noises, their places in a position."""
    heads = (head for head in density.predictor.heads if isinstance(head.likelihood, Noise) and head.width > 1)
    names = (own.name for head in heads for own in head.unknowns if own.name == f"{head.prefix}scale")
    return list(map(density.layout.places, names))


class _Descent(Kernel):
    _watches = False

    def __init__(self, tied: list[np.ndarray]) -> None:
        self._tied = tied

    def _tie(self, values: tf.Tensor) -> tf.Tensor:
        for places in self._tied:
            mean = tf.reduce_mean(tf.gather(values, places, axis=1), 1, keepdims=True)
            values = tf.where(np.isin(np.arange(values.shape[1]), places), mean, values)
        return values

    def step(
        self, state: Arrays, energy: Callable[[tf.Tensor], Evaluation], key: tf.Tensor
    ) -> tuple[Arrays, Evaluation]:
        found, dtype = energy(state["position"]), state["position"].dtype.name
        rate = state["rate"] * adam.decay(key[1], state["length"], dtype)
        moved = adam.update(state, {"position": self._tie(found.gradient)}, key[1], rate)
        step_size = rate / (tf.sqrt(moved["position.v"]) + 1)
        noise = randomness.normal(step_size.shape, key[0], key[1], dtype)
        moved["position"] = self._tie(moved["position"] + tf.sqrt(2 * step_size * state["temperature"]) * noise)
        sound = tf.reduce_all(tf.math.is_finite(moved["position.v"]), 1, keepdims=True)
        return {name: tf.where(sound, moved[name], state[name]) for name in ("position", *_SLOTS)}, found

    def _graph_key(self) -> Hashable:
        return "warm start", *map(tuple, self._tied)


class WarmStart:
    """The phase before an open burn-in. A chain waits wherever its gradient is not finite."""

    title = "Finding a start"

    def __init__(self, density: Density, seed: int, progress: Progress, length: int) -> None:
        self.length = length
        self._density, self._seed, self._progress = density, randomness.derive(seed, "warm start"), progress
        self._loop, self.block = (
            stepping.loop(density, _Descent(noises(density)), len(progress.arrays["position"])),
            density.longest,
        )

    @property
    def done(self) -> int:
        return int(self._progress.values.get("warmed", 0))

    def advance(self, steps: int) -> dict[str, float]:
        density, arrays, stop = self._density, self._progress.arrays, self.done + steps
        state = {name: arrays.get(name, zeros) for name, zeros in adam.init({"position": arrays["position"]}).items()}
        excess = np.clip(density.size / density.feed.total_weight - 1, 0, 1)
        temperature = np.asarray(excess if density.feed.full_batch else _MINIBATCH_TEMPERATURE, density.dtype)
        rate = np.clip(_RATE * np.sqrt(_SHORT / self.length), _LEAST_RATE, _RATE).astype(density.dtype)
        given, parts = {"temperature": temperature, "rate": rate, "length": np.int32(self.length)}, []
        for first in range(self.done, stop, self.block):
            count = min(self.block, stop - first)
            rows, ends = density.feed.batches(self._seed, first, count, self.block), np.array([count], np.int32)
            numbers = np.int32(self._seed), np.int32(first)
            state, _, sums = self._loop({**state, **given}, arrays["strengths"], rows, *numbers, ends)
            parts.append([np.mean(sums[name], 0) for name in ("terms", "measures")])
        logs = density.logs(*(np.sum(own, 0) / steps for own in zip(*parts, strict=True)))
        curve = [*self._progress.values.get("warming", []), -logs["likelihood"]]
        self._progress.commit(tf.nest.map_structure(np.asarray, state), warmed=stop, warming=curve)
        return logs

    def finish(self) -> None:
        self._progress.arrays = {name: own for name, own in self._progress.arrays.items() if name not in _SLOTS}
