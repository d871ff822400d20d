"""What the search asks of a family of priors, and how the paper's families answer it: by Adam on every parameter."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from tfp_banana.gaussian.distribution import LowRankNormal
from tfp_banana.gaussian.families import Family
from tfp_banana.inference import adam
from tfp_banana.support.trees import Tree

Tensors = dict[str, tf.Tensor]
Arrays = dict[str, np.ndarray]


class Drawn(NamedTuple):
    """Draws of the weights, and KL(q ‖ base).

    `update(gradients, step, decay, on_mean)` gives the state after a step down KL + E[energy], from the energy's
    gradient at each draw. `decay` is the factor on a learning rate, and `on_mean` that on the energy for the mean.
    """

    weights: tf.Tensor
    kl: tf.Tensor
    update: Callable[[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor], Tensors]


class Learner(Protocol):
    """A family of priors, with its way to improve one.

    Attributes:
        extra: The standard normal numbers that a draw needs besides one for each weight.
    """

    extra: int

    def init(self, rng: np.random.Generator) -> Arrays: ...

    def draw(self, state: Tensors, noise: tf.Tensor) -> Drawn: ...

    def halfway(self, state: Arrays) -> Arrays:
        """The state to go on from, after half of the steps."""

    def result(self, state: Arrays) -> list[LowRankNormal]: ...

    def wanted_rank(self, state: Arrays) -> int | None:
        """A higher limit on the rank, if the present one has held the search back."""


class ByGradient(Tree):
    def __init__(self, family: Family, learning_rate: float | None) -> None:
        self._family, self._rate = family, learning_rate or family.learning_rate
        self.extra = family.rank

    def init(self, rng: np.random.Generator) -> Arrays:
        return {**adam.init(self._family.init(rng)), **self._family.memory()}

    def draw(self, state: Tensors, noise: tf.Tensor) -> Drawn:
        family, parameters = self._family, {name: value for name, value in state.items() if f"{name}.m" in state}
        z, extra = tf.split(noise, [noise.shape[1] - self.extra, self.extra], 1)
        with tf.GradientTape() as tape:
            tape.watch(parameters)
            weights, kl = family.draw(parameters, z, extra)

        def update(gradients: tf.Tensor, step: tf.Tensor, decay: tf.Tensor, on_mean: tf.Tensor) -> Tensors:
            rate, outer = self._rate * (decay if family.anneals else 1.0), [gradients / z.shape[0], tf.ones_like(kl)]
            by_parameter = tape.gradient([weights, kl], parameters, outer, unconnected_gradients="zero")
            return family.after_step(adam.update(state, by_parameter, step, rate), step)

        return Drawn(weights, kl, update)

    def halfway(self, state: Arrays) -> Arrays:
        return state

    def result(self, state: Arrays) -> list[LowRankNormal]:
        return self._family.result(state)

    def wanted_rank(self, state: Arrays) -> int | None:
        return None
