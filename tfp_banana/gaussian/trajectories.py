"""MultiSWAG as a family of priors: several points are optimised, and a Gaussian is fitted to the path of each."""

import numpy as np
import tensorflow as tf

from tfp_banana.gaussian.distribution import LowRankNormal, from_covariance, of_path
from tfp_banana.gaussian.families import Family, Parameters
from tfp_banana.support import checks

_NARROWEST = 1e-3  # Of the base's standard deviation: a weight that never moved must still have a density.


class Trajectories(Family):
    """The first half of `steps` warms up. The second is averaged, and gives `snapshots` evenly spaced deviations."""

    learning_rate = 0.03
    anneals = False
    rank = 0

    def __init__(self, base: LowRankNormal, start: float, runs: int, snapshots: int, steps: int) -> None:
        """The points begin `start` standard deviations from the mean."""
        super().__init__(base)
        self._start, self._shape = start, (runs, self._size)
        self._first = steps // 2
        self._snapshots = min(snapshots, steps - self._first)
        self._thin = (steps - self._first) // max(1, self._snapshots)
        size = 8 * runs * self._shape[1] * (self._snapshots + 2)
        checks.within_memory(f"{runs} components of rank {snapshots}", size, "Lower `components` or `rank`.")

    def init(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {"points": self._start * rng.standard_normal(self._shape)}

    def memory(self) -> dict[str, np.ndarray]:
        sums = {"average": np.zeros(self._shape), "scatter": np.zeros(self._shape), "count": np.zeros(())}
        return {**sums, "snapshots": np.zeros((max(1, self._snapshots), *self._shape))}

    def draw(self, parameters: Parameters, z: tf.Tensor, extra: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        points = parameters["points"]
        return self._white.to_weights(points), tf.nn.l2_loss(points) / self._shape[0]

    def after_step(self, state: Parameters, step: tf.Tensor) -> Parameters:
        points = state["points"]
        weights, counted = self._white.to_weights(points), tf.cast(step >= self._first, points.dtype)
        count = state["count"] + counted
        change = counted * (weights - state["average"])
        average = state["average"] + change / tf.maximum(count, 1)
        # A slot is written at every step of its turn, and keeps the last.
        slot = tf.maximum(step - self._first, 0) // self._thin % max(1, self._snapshots)
        snapshots = tf.tensor_scatter_nd_update(state["snapshots"], [[slot]], weights[None])
        scatter = state["scatter"] + change * (weights - average)
        return {**state, "count": count, "average": average, "scatter": scatter, "snapshots": snapshots}

    def result(self, parameters: dict[str, np.ndarray]) -> list[LowRankNormal]:
        count, parts = int(parameters["count"]), []
        means = parameters["average"] if count else self._white.to_weights(parameters["points"]).numpy()
        for run, mean in enumerate(means):
            kept = parameters["snapshots"][: min(self._snapshots, -(-count // self._thin)), run]
            sigma, factor = of_path(parameters["scatter"][run] / max(1, count), kept - mean)
            sigma = np.maximum(sigma, _NARROWEST * self._white.scale.numpy())
            parts.append(from_covariance(mean, sigma, factor, self._dtype))
        return parts
