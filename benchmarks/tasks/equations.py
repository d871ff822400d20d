"""Differential equations with an unknown constant, whose solutions are known, so that the exact posterior is too."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfp_banana.knowledge import Equation

POINTS = 20
_WIDE = 100  # Times the spread of the labels.


@dataclasses.dataclass(frozen=True)
class Problem:
    """The solution is `fixed + shapes @ amplitudes`, where the amplitudes are what the equations leave open.

    Attributes:
        solve: Gives `fixed` and `shapes` for some rows and a value of the constant.
        domain: The highest value of each input. The labels cover the first `labelled` share of the first input.
    """

    name: str
    prior: tfd.LogNormal
    truth: float
    amplitudes: tuple[float, ...]
    noise: float
    domain: tuple[float, ...]
    solve: Callable[[np.ndarray, float], tuple[np.ndarray, np.ndarray]]
    residual: Callable[..., Any]
    labelled: float = 0.5

    @property
    def equation(self) -> Equation:
        return Equation(self.residual, {self.name: self.prior})

    def solution(self, x: np.ndarray) -> np.ndarray:
        fixed, shapes = self.solve(x, self.truth)
        return fixed + shapes @ np.array(self.amplitudes)

    def rows(self, count: int, rng: np.random.Generator, first: tuple[float, float] = (0, 1)) -> np.ndarray:
        shares = rng.uniform(size=(count, len(self.domain)))
        shares[:, 0] = first[0] + shares[:, 0] * (first[1] - first[0])
        return shares * self.domain

    def labels(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        x = self.rows(POINTS, rng, (0, self.labelled))
        return x, self.solution(x) + self.noise * rng.standard_normal(POINTS)

    def exact(self, x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
        """The posterior mean and standard deviation of the constant, by quadrature.

        The noise has the prior that a `BayesianModel` gives it, and the amplitudes a very wide normal one. Under a flat
        one, all the mass could go to a decay so fast that any start would fit.
        """
        scores = np.linspace(-4, 4, 4001)
        values = np.exp(float(self.prior.loc) + float(self.prior.scale) * scores)
        noises, log_probs = 0.5 * y.std() * np.exp(scores[::20]), []
        for value in values:
            fixed, shapes = self.solve(x, value)
            basis, sizes, _ = np.linalg.svd(shapes)
            variances = noises[:, None] ** 2 + np.pad(_WIDE * y.std() * sizes, (0, len(y) - len(sizes))) ** 2
            by_noise = np.sum(np.log(variances) + ((y - fixed) @ basis) ** 2 / variances, 1) + scores[::20] ** 2
            log_probs.append(np.logaddexp.reduce(-by_noise / 2))
        weights = np.exp(log_probs - scores**2 / 2 - np.max(log_probs))
        mean = np.average(values, weights=weights)
        return float(mean), float(np.sqrt(np.average((values - mean) ** 2, weights=weights)))


def _swing(x: np.ndarray, damping: float) -> tuple[np.ndarray, np.ndarray]:
    t, rate = x[:, 0], np.sqrt(4 - damping**2 / 4 + 0j)
    cos, sin = (
        np.exp((-damping / 2 + 1j * rate) * t) + sign * np.exp((-damping / 2 - 1j * rate) * t) for sign in (1, -1)
    )
    velocity = (sin / (2j * rate)).real
    return 0 * t, np.stack([cos.real / 2 + damping / 2 * velocity, velocity], 1)


def oscillator(f: Any, t: tf.Tensor, damping: tf.Tensor) -> tf.Tensor:
    return f.derivative(t, 0, order=2) + damping * f.derivative(t, 0) + 4 * f.mean(t)


def _spread_heat(x: np.ndarray, diffusivity: float) -> tuple[np.ndarray, np.ndarray]:
    return np.exp(-diffusivity * np.pi**2 * x[:, 0]) * np.sin(np.pi * x[:, 1]), np.zeros((len(x), 0))


def heat(f: Any, x: tf.Tensor, diffusivity: tf.Tensor) -> list[tf.Tensor]:
    """With both ends held at zero, and a known start."""
    t, place = x[:, :1], x[:, 1:]
    return [
        f.derivative(x, 0) - diffusivity * f.derivative(x, 1, order=2),
        f.mean(tf.concat([t, tf.round(place)], 1)),
        f.mean(tf.concat([0 * t, place], 1)) - tf.sin(np.pi * place),
    ]


def _cool(x: np.ndarray, rate: float) -> tuple[np.ndarray, np.ndarray]:
    return np.full(len(x), 293.0), np.exp(-rate * x)


def cooling(f: Any, t: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
    """In kelvins and seconds."""
    return f.derivative(t, 0) + rate * (f.mean(t) - 293)


PROBLEMS = {
    "oscillator": Problem("damping", tfd.LogNormal(-0.7, 0.7), 0.4, (1, 0), 0.05, (10,), _swing, oscillator),
    "heat": Problem("diffusivity", tfd.LogNormal(-1.5, 1.0), 0.1, (), 0.05, (2, 1), _spread_heat, heat),
    "cooling": Problem("rate", tfd.LogNormal(-6.0, 1.5), 8e-4, (70,), 2.0, (5000,), _cool, cooling, 0.3),
}
