"""The default family: the base with each scale shrunk, some directions tightened, and perhaps the mean moved.

The best Gaussian has the precision Λ = I + E[∇²energy], in the base's whitened coordinates. So under it, the residual
r = ∇energy + w − Λw is uncorrelated with the draw w. The factor B of Λ = S⁻² + BBᵀ moves by the mean of r·(Bᵀw)ᵀ, which
is its natural gradient. That step lies in the span of the energy's gradients, and its noise vanishes as the prior nears
the best one. Adam would instead move every entry of B by about its learning rate, and bury a direction in noise.
"""

import math

import numpy as np
import tensorflow as tf

from tfp_banana.gaussian.distribution import LowRankNormal
from tfp_banana.gaussian.families import Tied, narrowed
from tfp_banana.gaussian.kronecker import KroneckerBlock, Root
from tfp_banana.gaussian.tightening import Tightening, stretch_of
from tfp_banana.gaussian.whitening import Whitening
from tfp_banana.inference import adam
from tfp_banana.inference.pretraining.learner import Arrays, Drawn, Tensors
from tfp_banana.inference.pretraining.mean import Mover
from tfp_banana.support.trees import Tree

RATE = 0.03
_FACTOR_RATE, _LONGEST_STEP = 0.1, 0.2
_FIRST_LENGTH = 0.3
_FADING = 0.1  # Of the factor, so that the scales take over whatever they can say as well.
_LOOSEST = 0.8  # A direction with more stretch is not worth its cost in every later step.
_TIGHT = 0.25


def _factor_step(part: Tightening, residual: tf.Tensor, seen: tf.Tensor, pace: tf.Tensor) -> tf.Tensor:
    """That of B, from the columns of S·r and Bᵀw. No direction moves by more than a part of its own spread."""
    count, width = seen.shape
    residual -= _FADING * tf.matmul(seen, part.factor, transpose_b=True)
    # With few columns for each direction, the noise of a longer step would feed on itself.
    step = pace * min(_FACTOR_RATE / count, 1 / (2 * width)) * tf.matmul(seen, residual, transpose_a=True)
    length = tf.sqrt(tf.nn.relu(tf.reduce_sum(step * part.draw(step), 1)))
    return tf.transpose(step) / tf.maximum(length / _LONGEST_STEP, 1) / part.scale[:, None]


class Narrowing(Tree):
    """No scale grows beyond the base's: knowledge would cheat a ratio by inflating its denominator."""

    host_only = ("_base",)

    def __init__(
        self,
        base: LowRankNormal,
        tied: Tied,
        blocks: list[KroneckerBlock],
        rank: int,
        discounts: np.ndarray,
        mover: Mover | None,
        rate: float | None,
    ) -> None:
        self._base, self._tied, self._blocks, self._rank, self._mover = base, tied, blocks, rank, mover
        self._white, self._discounts = Whitening.of(base), tf.constant(discounts, base.dtype)
        self._size, self._rate = base.loc.shape[0], rate or RATE
        self._names = [f"factor_{i}" for i in range(len(blocks))]
        self.extra = sum(block.rank for block in blocks)

    def init(self, rng: np.random.Generator) -> Arrays:
        state = {**adam.init({"log_scale": np.zeros(self._tied.count)}), "dropped": np.zeros(())}
        for name, block in zip(self._names, self._blocks, strict=True):
            state[name] = _FIRST_LENGTH * rng.standard_normal((block.rows, block.width)) / math.sqrt(block.rows)
        return {**state, **(self._mover.init(self._size, self.extra) if self._mover else {})}

    def draw(self, state: Tensors, noise: tf.Tensor) -> Drawn:
        root = Root(self._tied.spread(state["log_scale"]), self._blocks, [state[name] for name in self._names])
        unscaled, shift, count = root.unscaled(noise), state.get("shift", tf.zeros_like(root.scale)), noise.shape[0]

        def update(gradients: tf.Tensor, step: tf.Tensor, decay: tf.Tensor, on_mean: tf.Tensor) -> Tensors:
            gradients, rate = self._white.gradient_to_white(gradients), self._rate * decay
            residual = root.scale * (self._discounts * gradients + root.scale * unscaled) - root.score(noise)
            if self._mover and count > 1:  # What the draws have in common is the mean's affair, and only noise here.
                residual = (residual - tf.reduce_mean(residual, 0)) * (count / (count - 1))
            of_scales = self._tied.total(tf.reduce_mean(unscaled * root.solve(residual), 0))
            moved = adam.update(state, {"log_scale": of_scales}, step, rate)
            moved["log_scale"] = tf.clip_by_value(moved["log_scale"], -12, 0)
            for name, (block, part, z, extra) in zip(self._names, root.by_block(noise), strict=True):
                moved[name] += _factor_step(part, block.columns(residual), part.seen(z, extra), rate / RATE)
            if self._mover is None:
                return moved
            return self._mover.step(moved, on_mean * tf.reduce_mean(gradients, 0), root, step, rate)

        return Drawn(self._white.to_weights(shift + root.scale * unscaled), root.kl() + tf.nn.l2_loss(shift), update)

    def _axes(self, state: Arrays) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        scale = np.exp(np.asarray(self._tied.spread(state["log_scale"]), np.float64))
        return scale, [block.axes(scale, state[name]) for block, name in zip(self._blocks, self._names, strict=True)]

    def _kept(self, axes: list[tuple[np.ndarray, np.ndarray]], loosest: float) -> tuple[list[int], int]:
        """How many directions of each block the rank has room for, tightest first; and the rank of tight ones left."""
        counts, room, dropped = [0] * len(axes), self._rank, 0
        by_block = [stretch_of(lengths) for _, lengths in axes]
        for stretch, i in sorted((stretch, i) for i, stretches in enumerate(by_block) for stretch in stretches):
            units = self._blocks[i].units
            if stretch <= loosest and units <= room:
                counts[i], room = counts[i] + 1, room - units
            elif stretch < _TIGHT:
                dropped += units
        return counts, dropped

    def halfway(self, state: Arrays) -> Arrays:
        """Empties the columns that the rank has no room for, while the scales can still make up for them."""
        scale, axes = self._axes(state)
        counts, dropped = self._kept(axes, 1.0)
        state = {**state, "dropped": np.array(dropped, state["dropped"].dtype)}
        for name, block, (basis, lengths), count in zip(self._names, self._blocks, axes, counts, strict=True):
            factor = basis[:, :count] * lengths[:count] / block.by_row(scale)[:, None]
            state[name] = np.pad(factor, [(0, 0), (0, block.width - count)]).astype(state[name].dtype)
        return state

    def result(self, state: Arrays) -> list[LowRankNormal]:
        scale, axes = self._axes(state)
        kept = zip(self._blocks, axes, self._kept(axes, _LOOSEST)[0], strict=True)
        parts = [block.spread(basis[:, :count], lengths[:count], self._size) for block, (basis, lengths), count in kept]
        basis, stretch = map(np.hstack, zip((np.zeros((self._size, 0)), np.zeros(0)), *parts, strict=True))
        return [narrowed(self._base, scale, basis, stretch, state.get("shift"))]

    def wanted_rank(self, state: Arrays) -> int | None:
        """A block has run out of room if even its last direction is tight."""
        pairs = zip(self._blocks, self._axes(state)[1], strict=True)
        full = any(np.sum(stretch_of(lengths) < _TIGHT) == block.width < block.rows for block, (_, lengths) in pairs)
        return max(4 * self._rank, *(units for _, units in self._tied.groups)) if full or state["dropped"] else None
