"""The scales that a prior leaves for the labels to set: one for each layer, and one for each input.

A weight is w = s·mean + L(s·z), where L is the prior's square root and z is standard normal. Each log s is a multiple
of a standard normal coordinate that is sampled beside z. Since L comes last, a direction that pretraining tightened
stays tight. If the prior's knowledge may depend on the size of the output, the mean stays and no s exceeds 1.
"""

import math

import numpy as np
import tensorflow as tf

from tfp_banana.gaussian.whitening import Whitening
from tfp_banana.network.network import Block, Network
from tfp_banana.priors.prior import Prior
from tfp_banana.support import slots

_LAYER_SPREAD, _INPUT_SPREAD = 1.0, 1.0  # Of log s.
_OUTPUT_BIAS = 4.0  # A class of one in a hundred needs a logit of -4.6.
_NARROWED = (0.4, 0.8)  # An input has no scale of its own, or a full one, at this share of the widest input's size.


def _is_scaled(block: Block) -> bool:
    """Recurrent kernels would explode, and the gains of a normalisation only repeat the kernel's scale."""
    return len(block.shape) > 1 and block.variable.name not in ("recurrent_kernel", "bias", "gamma", "beta")


class Scales:
    """Those of a prior that is tied to `network`.

    Attributes:
        size: The number of coordinates: those of the layers, and then those of the inputs.
        key: All that its graph depends on, besides its `slots`.
    """

    def __init__(self, prior: Prior, network: Network) -> None:
        blocks, self._free = network.blocks, prior._is_scale_free
        self._sizes, self._scaled = network.sizes, [i for i, block in enumerate(blocks) if _is_scaled(block)]
        self._last_bias = len(blocks) - 1 if self._free and blocks[-1].variable.name == "bias" else None
        dense = blocks[0].variable.name == "kernel" and len(blocks[0].shape) == 2 and blocks[0].shape[0] > 1
        self._inputs = blocks[0].shape[0] if dense else 0
        self.size = len(self._scaled) + self._inputs
        self._freedom = tf.constant(self._freedom_of(prior), network.dtype)
        self.slots = slots.of(self, "_freedom")
        self.key = self._free, tuple(self._sizes), tuple(self._scaled), self._last_bias, self._inputs

    def _freedom_of(self, prior: Prior) -> np.ndarray:
        """From 0 for an input that the prior has narrowed, which labels must not widen again, to 1."""
        if not self._inputs:
            return np.zeros(0)
        loc, scale = (part[: self._sizes[0]].reshape(self._inputs, -1) for part in prior._arrays()[:2])
        sizes = np.sqrt(np.mean(loc**2 + scale**2, 1))
        return np.interp(sizes / np.quantile(sizes, 0.75), _NARROWED, [0, 1])

    def _factors(self, coordinates: tf.Tensor) -> tf.Tensor:
        layers, inputs = tf.split(coordinates, [len(self._scaled), self._inputs], -1)
        # The scales of a deep network's layers multiply, so each varies less.
        layers *= _LAYER_SPREAD / math.sqrt(max(1, len(self._scaled) / 2))
        logs = dict(zip(self._scaled, tf.unstack(layers[..., None], axis=-2), strict=True))
        if self._inputs:  # Centred, or all other inputs could shrink together until a narrowed one counts again.
            centre = tf.reduce_sum(self._freedom * inputs, -1, keepdims=True) / tf.reduce_sum(self._freedom)
            logs[0] += _INPUT_SPREAD * self._freedom * (inputs - centre)
        parts, leading = [], coordinates.shape[:-1]
        for i, size in enumerate(self._sizes):
            log = logs.get(i, tf.zeros((*leading, 1), coordinates.dtype))
            own = tf.exp(log if self._free else tf.minimum(log, 0)) * (_OUTPUT_BIAS if i == self._last_bias else 1)
            spread = tf.broadcast_to(own[..., None], (*own.shape, size // own.shape[-1]))
            parts.append(tf.reshape(spread, (*leading, size)))
        return tf.concat(parts, -1)

    def to_weights(self, white: Whitening, z: tf.Tensor, coordinates: tf.Tensor) -> tf.Tensor:
        factors = self._factors(coordinates)
        return white.to_weights(factors * z) + ((factors - 1) * white.mean if self._free else 0)
