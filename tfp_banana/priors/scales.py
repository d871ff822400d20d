"""The scales that a prior leaves for the labels to set: one for each layer, and one for each column of a table.

Each scale is the exponential of a standard normal coordinate that is sampled beside the whitened weights z. With a for
those of the layers, b for those of the inputs, and L for the prior's square root, the weights are
a·(mean + L(b·z + c)), where c would multiply the mean by b if L tightened nothing. So a changes only the size of a
function, and a direction that L tightens stays tight whatever b is.

Labels that a shortcut explains would use the scales to widen again what pretraining has narrowed. So a narrowed input
has no scale of its own, and narrowed weights and directions are divided by all that the layers have gained together.
If the prior's knowledge may depend on the size of the output, the weights are mean + L(min(a·b, 1)·z), which in no
direction is wider than the prior.
"""

import math

import numpy as np
import tensorflow as tf

from tfp_banana.gaussian.whitening import Whitening, padded_rank
from tfp_banana.network.network import Block, Network
from tfp_banana.priors.prior import Prior
from tfp_banana.support.trees import Tree

_OUTPUT_BIAS = 4.0  # A class of one in a hundred needs a logit of -4.6.
_NARROWED = (0.4, 0.8)  # Wholly, and not at all, at these shares of the usual size.


def _shares(loc: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The size of each weight of one variable, in those of its weights that are not narrowed, however few they are."""
    return np.hypot(loc, scale) / np.median(scale[scale > _NARROWED[0] * scale.max()])


def _is_scaled(block: Block) -> bool:
    """Recurrent kernels would explode, and the gains of a normalisation only repeat the kernel's scale."""
    return len(block.shape) > 1 and block.variable.name not in ("recurrent_kernel", "bias", "gamma", "beta")


def inputs_of(network: Network) -> int:
    """How many inputs its first layer has, if that is a Dense layer with several."""
    first = network.blocks[0]
    return first.shape[0] if first.variable.name == "kernel" and len(first.shape) == 2 and first.shape[0] > 1 else 0


class Scales(Tree):
    """Those of a prior that is tied to `network`.

    `varied` has a flag for each of the first layer's inputs, or none if they are to have no scales. One that does not
    vary in the labelled rows is a second bias there, so its scale would grow for a reason that is not its own.

    Attributes:
        size: The number of coordinates: those of the layers, and then those of the inputs.
    """

    def __init__(self, prior: Prior, network: Network, varied: np.ndarray) -> None:
        blocks, self._free = network.blocks, prior.is_scale_free
        self._sizes, self._scaled = network.sizes, [i for i, block in enumerate(blocks) if _is_scaled(block)]
        self._last_bias = len(blocks) - 1 if self._free and blocks[-1].variable.name == "bias" else None
        self._inputs = len(varied)
        self.size = len(self._scaled) + self._inputs
        loc, scale, _, stretch = prior.arrays()
        stretch = np.pad(stretch, (0, padded_rank(len(loc), len(stretch)) - len(stretch)), constant_values=1)
        ends = np.cumsum(self._sizes)[:-1]
        shares = list(map(_shares, np.split(loc, ends), np.split(scale, ends)))
        by_input = np.sqrt(np.mean(shares[0].reshape(self._inputs, -1) ** 2, 1)) * varied if self._inputs else varied
        self._freedoms = [
            tf.constant(np.interp(shares_of_usual, _NARROWED, [0, 1]), network.dtype)
            for shares_of_usual in (by_input, np.hstack(shares), stretch)
        ]
        self._guards = self._free and prior.is_informative

    def _by_weight(self, logs: dict[int, tf.Tensor], leading: tuple[int, ...]) -> tf.Tensor:
        """The exponentials of a logarithm for each of some variables, or for each row of one; and 1 elsewhere."""
        parts = []
        for i, size in enumerate(self._sizes):
            factor = tf.exp(logs[i]) if i in logs else tf.ones((*leading, 1), self._freedoms[0].dtype)
            spread = tf.broadcast_to(factor[..., None], (*factor.shape, size // factor.shape[-1]))
            parts.append(tf.reshape(spread, (*leading, size)))
        return tf.concat(parts, -1)

    def to_weights(self, white: Whitening, z: tf.Tensor, coordinates: tf.Tensor) -> tf.Tensor:
        leading, (of_inputs, of_weights, of_directions) = coordinates.shape[:-1], self._freedoms
        layers, inputs = tf.split(coordinates, [len(self._scaled), self._inputs], -1)
        layers /= math.sqrt(max(1, len(self._scaled) / 2))  # They multiply, so in a deep network each varies less.
        a, b = dict(zip(self._scaled, tf.unstack(layers[..., None], axis=-2), strict=True)), {}
        if self._inputs:  # Centred, or all other inputs could shrink together until a narrowed one counts again.
            centre = tf.reduce_sum(of_inputs * inputs, -1, keepdims=True) / (tf.reduce_sum(of_inputs) + 1e-30)
            b[0] = of_inputs * (inputs - centre)
        if not self._free:
            logs = {i: tf.minimum(log_scale + b.get(i, 0), 0) for i, log_scale in a.items()}
            return white.to_weights(self._by_weight(logs, leading) * z)
        if self._last_bias is not None:
            a[self._last_bias] = tf.fill((*leading, 1), tf.constant(math.log(_OUTPUT_BIAS), z.dtype))
        outer, inner, stretch = self._by_weight(a, leading), self._by_weight(b, leading), white.stretch
        if self._guards:
            undone = tf.exp(-tf.nn.relu(tf.reduce_sum(layers, -1, keepdims=True)))
            inner *= undone + of_weights * (1 - undone)
            stretch *= undone + of_directions * (1 - undone)
        return outer * white.to_weights(inner * z + (inner - 1) * white.mean / white.scale, stretch)
