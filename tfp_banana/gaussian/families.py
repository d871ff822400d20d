"""Families of Gaussians to optimise over, each with reparameterised draws and an exact KL to a base."""

import dataclasses
import math

import numpy as np
import tensorflow as tf

from tfp_banana.gaussian.distribution import LowRankNormal, arrays, compose, from_covariance, principal_axes
from tfp_banana.gaussian.tightening import stretch_of, tightened
from tfp_banana.gaussian.whitening import Whitening
from tfp_banana.support import checks
from tfp_banana.support.trees import Tree
from tfp_banana.support.unknown import Shape

Parameters = dict[str, tf.Tensor]


def check_rank(rank: int, size: int) -> None:
    what = f"A prior of rank {rank} over {size:,} weights"
    checks.within_memory(what, 8 * size * min(rank, size), "Lower `rank`, or freeze some layers.")


class Family(Tree):
    """What an optimiser of priors needs.

    Attributes:
        rank: The width of `extra`.
        anneals: Whether the learning rate falls towards the end.
    """

    rank: int
    learning_rate: float
    anneals = True
    host_only = ("_base",)

    def __init__(self, base: LowRankNormal) -> None:
        self._base, self._dtype, self._size = base, base.dtype.name, base.loc.shape[0]
        self._white = Whitening.of(base)

    def init(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """The parameters to optimise."""
        raise NotImplementedError

    def memory(self) -> dict[str, np.ndarray]:
        """Any further state."""
        return {}

    def draw(self, parameters: Parameters, z: tf.Tensor, extra: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Weights from standard normal `z` `(draws, n)` and `extra` `(draws, rank)`, and KL(q ‖ base)."""
        raise NotImplementedError

    def after_step(self, state: Parameters, step: tf.Tensor) -> Parameters:
        return state

    def result(self, parameters: dict[str, np.ndarray]) -> list[LowRankNormal]:
        """The Gaussian that `parameters` stand for, or the components of an even mixture."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Tied(Tree):
    """Which weights share a scale: for each variable, how many scales it has, and how many weights each has."""

    groups: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, shapes: list[Shape], tied: bool = True) -> "Tied":
        """The weights that leave one input of a layer share their scale, if `tied`.

        Otherwise the cheapest way to meet knowledge is to switch hidden units off and teach only the few that remain.
        """
        widths = [shape[-1] if shape and tied else 1 for shape in shapes]
        return cls(tuple((math.prod(shape) // width, width) for shape, width in zip(shapes, widths, strict=True)))

    @property
    def count(self) -> int:
        return sum(count for count, _ in self.groups)

    def spread(self, values: tf.Tensor) -> tf.Tensor:
        """One value for each weight, from one for each scale."""
        parts = zip(tf.split(values, [count for count, _ in self.groups]), self.groups, strict=True)
        return tf.concat([tf.reshape(tf.broadcast_to(part[:, None], shape), [-1]) for part, shape in parts], 0)

    def total(self, values: tf.Tensor) -> tf.Tensor:
        """One sum for each scale, from one value for each weight."""
        parts = zip(tf.split(values, list(map(math.prod, self.groups))), self.groups, strict=True)
        return tf.concat([tf.reduce_sum(tf.reshape(part, shape), 1) for part, shape in parts], 0)


def narrowed(
    base: LowRankNormal, shrink: np.ndarray, basis: np.ndarray, stretch: np.ndarray, shift: np.ndarray | None
) -> LowRankNormal:
    """The Gaussian that has this scale, basis, stretch and mean in the whitened coordinates of `base`."""
    mean, scale, outer, factors = arrays(base)
    if shift is not None:
        mean = mean + scale * (shift + outer @ ((factors - 1) * (shift @ outer)))
    return LowRankNormal(mean, scale * shrink, *compose((outer, factors), shrink, (basis, stretch)), base.dtype.name)


class Narrowed(Family):
    """The base with other scales, up to `widest` times its own, a few directions tightened, and perhaps another mean.

    Parameters live in the base's whitened coordinates, so one learning rate suits every layer.
    """

    learning_rate = 0.03

    def __init__(self, base: LowRankNormal, tied: Tied, rank: int, moves_mean: bool, widest: float) -> None:
        super().__init__(base)
        self._tied, self._moves_mean, self._widest = tied, moves_mean, math.log(widest)
        self.rank = min(rank, self._size)

    def init(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        factor = 0.1 * rng.standard_normal((self._size, self.rank)) / np.sqrt(self._size)
        shift = {"shift": np.zeros(self._size)} if self._moves_mean else {}
        return {"log_scale": np.zeros(self._tied.count), "factor": factor, **shift}

    def draw(self, parameters: Parameters, z: tf.Tensor, extra: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        white, kl = tightened(self._tied.spread(parameters["log_scale"]), parameters["factor"], z, extra)
        if self._moves_mean:
            white, kl = white + parameters["shift"], kl + tf.nn.l2_loss(parameters["shift"])
        return self._white.to_weights(white), kl

    def after_step(self, state: Parameters, step: tf.Tensor) -> Parameters:
        return {**state, "log_scale": tf.clip_by_value(state["log_scale"], -12, self._widest)}

    def result(self, parameters: dict[str, np.ndarray]) -> list[LowRankNormal]:
        shrink = np.exp(np.asarray(self._tied.spread(parameters["log_scale"]), np.float64))
        basis, values = principal_axes(np.array(parameters["factor"], np.float64, order="F"))
        return [narrowed(self._base, shrink, basis, stretch_of(values), parameters.get("shift"))]


class FixedSigma(Family):
    """The paper's family: N(μ, σ²I + VVᵀ), with σ fixed."""

    learning_rate = 0.01

    def __init__(self, base: LowRankNormal, rank: int, sigma: float) -> None:
        super().__init__(base)
        if self._white.rank:
            raise ValueError("`sigma` gives the paper's family, which needs a FanIn or Isotropic base prior.")
        self.rank = min(rank, self._size)
        self._sigma = sigma

    def init(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        mean = self._white.mean.numpy()
        noise = 0.01 * rng.standard_normal((len(mean), self.rank + 1))
        return {"mean": mean + noise[:, 0], "factor": noise[:, 1:]}

    def draw(self, parameters: Parameters, z: tf.Tensor, extra: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mean, factor, scale = parameters["mean"], parameters["factor"], self._white.scale
        wide = tf.cast(factor, tf.float64) / self._sigma
        root = tf.linalg.cholesky(tf.matmul(wide, wide, transpose_a=True) + tf.eye(self.rank, dtype=tf.float64))
        ratio = self._sigma / scale
        kl = tf.reduce_sum((tf.square(ratio) - 1) / 2 - tf.math.log(ratio))
        kl += tf.nn.l2_loss(factor / scale[:, None]) + tf.nn.l2_loss(self._white.to_white(mean))
        kl -= tf.cast(tf.reduce_sum(tf.math.log(tf.linalg.diag_part(root))), z.dtype)
        return mean + self._sigma * z + tf.matmul(extra, factor, transpose_b=True), kl

    def result(self, parameters: dict[str, np.ndarray]) -> list[LowRankNormal]:
        return [from_covariance(parameters["mean"], self._sigma, parameters["factor"], self._dtype)]
