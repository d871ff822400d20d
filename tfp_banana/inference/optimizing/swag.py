"""SWAG: a Gaussian fitted to the path of stochastic gradient descent; with several runs, MultiSWAG.

From "A Simple Baseline for Bayesian Uncertainty in Deep Learning" and "Bayesian Deep Learning and a Probabilistic
Perspective of Generalization". A run gives N(mean, (diag + DDᵀ/(K - 1)) / 2), where the mean and the diagonal
variance are over all snapshots, and D holds the deviations of the last K.

After a warm-up, the step of each whitened coordinate is 2 / (v + N/B), with v the variance of its gradient on batches
of B rows in N. A Gaussian posterior with independent coordinates then has the variance of the path: see "Stochastic
Gradient Descent as Approximate Bayesian Inference".
"""

import dataclasses
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_banana.exceptions import SamplingWarning
from tfp_banana.gaussian.distribution import of_path
from tfp_banana.inference import adam
from tfp_banana.inference.density import Density
from tfp_banana.inference.feeding import Batches
from tfp_banana.inference.optimizing import variational
from tfp_banana.inference.phase import Progress
from tfp_banana.support import checks, randomness


@dataclasses.dataclass(frozen=True)
class Settings(variational.Settings):
    """The arguments of `SWAG`. `rank` counts the snapshots that are kept."""

    runs: int = 1
    warm_up: int = 0
    thin: int = 1

    name = "swag"
    redraws = False

    @property
    def title(self) -> str:
        return "SWAG"

    def batch_size(self, rows: int, weights: int) -> int:
        return int(np.clip(rows // 16, min(4, -(-rows // 2)), 256))

    def check_size(self, draw_bytes: int, steps: int) -> None:
        size = self.runs * (self.draws + self.rank) * draw_bytes
        checks.within_memory(f"{self.runs} runs of SWAG at rank {self.rank}", size, "Lower `runs`, `draws` or `rank`.")

    def start(
        self, density: Density, seed: int, progress: Progress | None, optimizer: keras.optimizers.Optimizer | None
    ) -> "Swag":
        return Swag(density, self, seed, progress, optimizer)


class Swag(variational.Descent):
    """The phase that takes the snapshots. Its warm-up finds a mode for each run."""

    def __init__(
        self,
        density: Density,
        settings: Settings,
        seed: int,
        progress: Progress | None,
        optimizer: keras.optimizers.Optimizer | None,
    ) -> None:
        self._own = settings
        super().__init__(density, settings, seed, progress, optimizer, settings.runs, settings.warm_up)
        self.title, self.warm_up.title = "Averaging the weights", "Warming up"
        if density.feed.full_batch:
            checks.warn(
                "SWAG takes its spread from the noise of minibatches, and a batch of all the rows has none. Lower "
                "`batch_size`, or leave it out.",
                SamplingWarning,
            )

    def _batches(self, first: int, count: int) -> Batches:
        """With replacement: within a shuffled pass the errors would cancel, and the path be too narrow."""
        return self.density.feed.batches(self._seed, first, count, self.block, replace=True)

    def _update(self, state: dict[str, tf.Tensor], gradients: dict[str, tf.Tensor], step: tf.Tensor) -> Any:
        density, length = self.density, self.warm_up.length
        warming = adam.update(state, gradients, step, self._own.learning_rate * adam.decay(step, length, density.dtype))
        # The variance must forget slowly, or it follows the position and biases the path.
        squares = state["mean.v"] + 0.005 * (tf.square(gradients["mean"]) - state["mean.v"])
        moved = state["mean"] - 2 * warming["mean.m"] / (squares + density.feed.rows / density.feed.batch_size)
        settled = {**warming, "mean": moved, "mean.v": squares}
        return {name: tf.where(step < length, warming[name], settled[name]) for name in state}

    def advance(self, steps: int) -> dict[str, float]:
        thin, stop, terms, measures = self._own.thin, self.done + steps, 0.0, 0.0
        while self.done < stop:
            count = min(stop - self.done, thin - self.done % thin)
            arrays, found = self.move(count)
            terms, measures = terms + found * count / steps, measures + arrays["measures"] * count / steps
            if (self.done + count) % thin == 0:
                arrays.update(self._snapshot(arrays["mean"], (self.done + count) // thin))
            self.progress.commit(arrays, step=self.progress.values["step"] + count)
        self._publish()
        return self.density.logs(np.asarray(terms), np.asarray(measures))

    def _snapshot(self, mean: np.ndarray, number: int) -> dict[str, np.ndarray]:
        arrays, position = self.progress.arrays, mean.reshape(self._copies, -1)
        before = arrays.get("average", position)
        average = before + (position - before) / number
        scatter = arrays.get("scatter", 0) + (position - before) * (position - average)
        kept = np.concatenate([arrays.get("snapshots", position[None][:0]), position[None]])
        kept = kept[max(0, len(kept) - self._own.rank) :]
        return {"average": average, "scatter": scatter, "snapshots": kept}

    def _publish(self) -> None:
        """Draws from each run's Gaussian. Before two snapshots that is a point."""
        arrays, density, count = self.progress.arrays, self.density, self._own.draws
        average = arrays.get("average", arrays["mean"].reshape(self._copies, -1))
        positions = np.repeat(average[None], count, 0)
        for run in range(self._copies if "average" in arrays else 0):
            variance = arrays["scatter"][run] / (self.done // self._own.thin)
            sigma, factor = of_path(variance, arrays["snapshots"][:, run] - average[run])
            rng = randomness.generator(self._seed, "swag", run)
            positions[:, run] += sigma * rng.standard_normal((count, density.size), np.float32)
            positions[:, run] += rng.standard_normal((count, factor.shape[1])) @ factor.T
        draws, latest = (density.to_draws(tf.constant(part, density.dtype)).numpy() for part in (positions, average))
        self.progress.commit({"draws": draws, "latest": latest})
