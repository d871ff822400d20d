"""Takes the chains from their draws of the prior to where the labels are probable, by Adam.

Far from the posterior, the curvature that bounds a sampler's step says little about the way there. A network with
more weights than rows would fit them exactly, and a chain would hardly ever leave that point. Nor would the short steps
that minibatches allow undo any overfitting. In both cases the steps have the noise of Langevin dynamics.

The outputs of a head share one noise here. Otherwise the easiest would soon be fitted so closely that the network could
no longer move, and the others would be taken for noise.
"""

import numpy as np
import tensorflow as tf

from tfp_banana.inference import adam
from tfp_banana.inference.density import Density
from tfp_banana.inference.kernel import Arrays, Kernel, Steps, take_steps
from tfp_banana.inference.loop import Logs
from tfp_banana.inference.sampling.state import ChainState
from tfp_banana.likelihoods.noise import Noise
from tfp_banana.support import randomness
from tfp_banana.support.trees import Tree

_RATE, _LEAST_RATE, _SHORT = 0.03, 0.01, 1000  # A longer run can afford a lower rate, and finds a better fit with it.
_MINIBATCH_TEMPERATURE = 0.5
_SLOTS = {"position": "position", "velocity": "position.m", "second": "position.v"}


def tied_noises(density: Density) -> list[tuple[int, ...]]:
    """For each head that infers several noises, their places in a position."""
    heads = (head for head in density.predictor.heads if isinstance(head.likelihood, Noise) and head.width > 1)
    names = (unknown.name for head in heads for unknown in head.unknowns if unknown.name == f"{head.prefix}scale")
    return [tuple(density.layout.places(name).tolist()) for name in names]


class NoisyAdam(Tree):
    """The sampler's kernel takes these steps in place of its own while a "length" is set, so both are compiled as one.

    Adam's two moments are the "velocity" and the "second".
    """

    def __init__(self, density: Density) -> None:
        self._tied = tied_noises(density)

    @staticmethod
    def carried(position: np.ndarray, temperature: float = 0.0, length: int = 0) -> Arrays:
        """Its arrays for a warm start of that `length`, or for the steps after one."""
        rate, by_chain = np.clip(_RATE * np.sqrt(_SHORT / max(length, 1)), _LEAST_RATE, _RATE), (len(position), 1)
        numbers = {"rate": rate, "temperature": temperature, "length": length}
        arrays = {name: np.full(by_chain, value, position.dtype) for name, value in numbers.items()}
        return {**arrays, "second": np.zeros_like(position)}

    def _tie(self, values: tf.Tensor) -> tf.Tensor:
        for places in self._tied:
            mean = tf.reduce_mean(tf.gather(values, list(places), axis=1), 1, keepdims=True)
            values = tf.where(np.isin(np.arange(values.shape[1]), places), mean, values)
        return values

    def replacing(self, moved: Arrays, state: Arrays, gradient: tf.Tensor, noise: tf.Tensor, step: tf.Tensor) -> Arrays:
        """What the sampler has `moved`, or the result of its own step."""
        rate = state["rate"] * adam.decay(step, state["length"], gradient.dtype.name)
        own = adam.update(
            {slot: state[name] for name, slot in _SLOTS.items()}, {"position": self._tie(gradient)}, step, rate
        )
        step_size = rate / (tf.sqrt(own["position.v"]) + 1)
        own["position"] = self._tie(own["position"] + tf.sqrt(2 * step_size * state["temperature"]) * noise)
        sound = tf.math.is_finite(tf.reduce_sum(tf.square(gradient), 1, keepdims=True))
        return {
            name: tf.where(state["length"] > 0, tf.where(sound, own[slot], state[name]), moved.get(name, state[name]))
            for name, slot in _SLOTS.items()
        }


def step(density: Density, kernel: Kernel, state: ChainState, steps: int) -> tuple[ChainState, Logs]:
    """One block. A chain waits wherever its gradient is not finite."""
    length, first, key = state.lengths.warm_start, state.warmed, randomness.derive(state.key, "warm start")
    tenth = first // (size := -(-length // len(state.warm_curve)))
    count = min(steps, density.longest, min((tenth + 1) * size, length) - first)
    excess = np.clip(density.size / density.batches.total_weight - 1, 0, 1)
    position, temperature = state.kernel["position"], excess if density.batches.is_full else _MINIBATCH_TEMPERATURE
    slots = {**adam.init({"position": position}), **(state.moments or {})}
    arrays = {**kernel._carried(state.kernel), **NoisyAdam.carried(position, temperature, length)}
    arrays.update({name: slots[slot] for name, slot in _SLOTS.items()})
    batches = density.batches.block(key, first, count, density.longest)
    arrays, _, means = take_steps(density, kernel, arrays, Steps(batches, state.strengths, key, first, [count]))
    moved = {slot: arrays[name] for name, slot in _SLOTS.items()}
    logs = density.logs(means["terms"].mean(0), means["measures"].mean(0))
    curve = state.warm_curve - count * logs["likelihood"] * np.eye(len(state.warm_curve))[tenth]
    state = state.replace(kernel={**state.kernel, "position": moved.pop("position")}, warm_curve=curve)
    return state.replace(warmed=first + count, moments=moved if first + count < length else None), logs
