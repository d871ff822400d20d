"""Finds a step size that is stable and that minibatch noise does not heat."""

from collections.abc import Callable

import numpy as np

from tfp_banana.inference.batches import Batches
from tfp_banana.inference.density import Density
from tfp_banana.inference.kernel import Arrays, Window
from tfp_banana.support import randomness

MOMENTUM, _MOST_MOMENTUM = 0.95, 0.998

_TARGET = 0.6  # Step size × the largest curvature. The limit of stability is 2.
_MAX_HEAT = 0.05  # The share that the noise of minibatches may add to any variance.
_NOISE_BATCHES = 24
_CROSSING = 500  # Steps in which a chain should cross the prior.
_LARGE, _MEAN_HEAT = 2000, 0.005  # Each weight beyond the first may add the second to the sum of all heat.
_MOST_CANCELLED = 16


class Probe:
    """Measures the preconditioned curvature and gradient noise where the chains are."""

    def __init__(
        self, density: Density, gradient: Callable[[np.ndarray, Batches, np.ndarray], np.ndarray], seed: int
    ) -> None:
        self._density, self._of_energy, self._seed = density, gradient, seed

    def _batches(self, window: Window, count: int) -> list[Batches]:
        step = window.first + window.steps
        rng = randomness.generator(self._seed, "probe", step, count)
        return [self._density.batches.spare(rng, step) for _ in range(count)]

    def _gradient(self, state: Arrays, window: Window, position: np.ndarray, rows: Batches) -> np.ndarray:
        gradient = self._of_energy(position.astype(self._density.dtype), rows, window.strengths)
        return np.asarray(gradient, np.float64) * np.sqrt(state["preconditioner"])

    def curvature(self, state: Arrays, window: Window, iterations: int) -> tuple[np.ndarray, np.ndarray]:
        """Each chain's largest curvature and its direction, by power iteration from the last direction.

        Differences of gradients span about the distance that a chain jitters along that direction. A
        Hessian would miss the kinks of ReLUs and hinges, which the chain does feel.
        """
        rows = self._batches(window, 1)[0]
        position, direction, curvature = state["position"], state["direction"], state["curvature"]
        here = self._gradient(state, window, position, rows)
        for _ in range(iterations):
            reach = 1 / np.sqrt(np.maximum(curvature, 1e-30))[:, None]
            moved = position + reach * direction * np.sqrt(state["preconditioner"])
            change = (self._gradient(state, window, moved, rows) - here) / reach
            length = np.linalg.norm(change, axis=1)
            usable = np.isfinite(length) & (length > 0)
            curvature = np.where(usable, length, np.where(length == 0, curvature, 10 * curvature))
            direction = np.where(usable[:, None], change / curvature[:, None], direction)
        # A noise that is far too large, as around a trained network, lies on a straight slope. The curvature at its
        # foot is about the slope.
        layout, slopes = self._density.layout, np.abs(here) * np.sqrt(state["preconditioner"])
        return np.fmax(curvature, np.max(layout.coordinates(slopes[:, : layout.size]), 1, initial=0)), direction

    def noise(self, state: Arrays, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Each chain's variance of the minibatch gradient: the largest of any direction, erring high; and the sum."""
        position = state["position"]
        gradients = np.empty((len(position), _NOISE_BATCHES, position.shape[1]), np.float32)
        for i, rows in enumerate(self._batches(window, _NOISE_BATCHES)):
            gradients[:, i] = self._gradient(state, window, position, rows)
        gradients -= gradients.mean(1, keepdims=True)
        gram = np.zeros((len(position), _NOISE_BATCHES, _NOISE_BATCHES))
        for start in range(0, gradients.shape[2], 2**14):
            part = np.nan_to_num(
                gradients[..., start : start + 2**14].astype(np.float64), copy=False, posinf=0, neginf=0
            )
            gram += part @ part.transpose(0, 2, 1)
        variances = np.linalg.eigvalsh(gram) / (_NOISE_BATCHES - 1)
        return variances[:, -1], variances.sum(1)


def preconditioner(squares: np.ndarray, block_sizes: list[int], temperature: float) -> np.ndarray:
    """M from mean squared gradients, which at equilibrium are T times the curvature, plus batch noise.

    Each entry borrows from its variable's mean: a dead unit looks flat, and would explode on waking.
    """
    curvature = squares.mean(0, np.float64) / max(temperature, 0.01)
    starts = np.cumsum([0, *block_sizes[:-1]])
    pooled = np.repeat(np.add.reduceat(curvature, starts) / block_sizes, block_sizes)
    return 1 / np.maximum(0.75 * curvature + 0.25 * pooled, 1.0)


def step_size(
    curvature: np.ndarray, noise: np.ndarray, momentum: float, temperature: float, batches: float, floor: np.ndarray
) -> np.ndarray:
    """The largest step for each chain that is well inside stability and adds at most 5% to any variance.

    Independent batches would add rate·noise / 2T, where the rate includes the gain of momentum. Within a
    shuffled pass the errors cancel, so less remains the less a chain moves in the `batches` steps of a pass.
    Noise does not push the step below `floor`.
    """
    candidates = _TARGET / curvature[:, None] * 0.9 ** np.arange(200)
    if temperature == 0:
        return candidates[:, 0]
    rate = candidates * (1 + momentum) / (1 - momentum)
    movement = rate * curvature[:, None] * batches
    remaining = np.minimum(1, movement * min(1 / 3, batches * (1 - momentum) / 12))
    cool = rate * noise[:, None] / (2 * temperature) * remaining <= _MAX_HEAT
    cool |= candidates <= np.reshape(floor, (-1, 1))
    cool[:, -1] = True
    return candidates[np.arange(len(candidates)), cool.argmax(1)]


def momentum(step_sizes: np.ndarray, preconditioner: np.ndarray) -> np.ndarray:
    """For each chain on a full batch, the momentum that critically damps a direction which only the prior holds.

    Nearly noiseless labels force a step so short that under the usual friction a chain would only creep. With
    minibatches nothing is gained, since momentum heats a chain as much as it speeds it.
    """
    frequency = np.sqrt(2 * step_sizes * np.median(preconditioner))
    return np.clip(1 - 2 * frequency, MOMENTUM, _MOST_MOMENTUM)


def thawing_step(
    preconditioner: np.ndarray, total_noise: np.ndarray, momentum: float, temperature: float, batches: float
) -> np.ndarray:
    """A floor on each chain's step, for a large network on many rows.

    There the step that keeps the stiffest direction cool leaves all the others frozen, which is the larger error. This
    one crosses the prior in 500 steps, unless that adds over 0.5% to the mean variance of all directions. Where the
    velocity remembers several passes of `batches` steps, most of their errors cancel in it, and the floor is higher.
    """
    allowed = _MEAN_HEAT * max(0, len(preconditioner) - _LARGE) * 2 * temperature / np.maximum(total_noise, 1e-30)
    rate = np.minimum(allowed, 1 / (_CROSSING * np.median(preconditioner)))
    return rate * np.clip((batches * (1 - momentum)) ** -2, 1, _MOST_CANCELLED) * (1 - momentum) / (1 + momentum)
