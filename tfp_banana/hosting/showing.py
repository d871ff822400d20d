"""Puts one fixed network into the layers, for Keras' own `predict`, `evaluate` and `export`."""

import numpy as np

from tfp_banana.hosting.folding import Folding
from tfp_banana.inference import posterior
from tfp_banana.inference.method import Inference
from tfp_banana.layers import parts


def best(phase: Inference) -> np.ndarray:
    """Of each chain's last draw and the mean of its draws, the one under which the labels are most probable.

    The mean is usually the better network, and is a bad one where a chain has moved between equivalent weights.
    """
    monitor = phase.density.monitor
    found = np.stack([phase.standing(), posterior.by_chain(phase.progress).mean(0)])
    return found.reshape(-1, found.shape[2])[np.argmax(monitor.log_probs(found) @ monitor.weights)]


class Display:
    """The layers' own posterior gets the method's scales, or its first ones if the method has none."""

    def __init__(self, phase: Inference) -> None:
        self._phase, self._network = phase, phase.density.predictor.network
        self._parts, self._folding = parts.of(self._network), Folding.of(phase.density.predictor)

    def show(self, draw: np.ndarray) -> None:
        weights = self._folding(draw[: self._network.size])
        for block, values in zip(self._network.blocks, np.split(weights, np.cumsum(self._network.sizes)), strict=False):
            block.variable.assign(values.reshape(block.shape))
        spread = self._phase.spread()
        for part in self._parts:
            log_scale = part.layer.posterior.first.copy()
            if spread is not None:
                log_scale[part.inner] = np.log(spread[part.outer] * self._folding.factor[part.outer])
            part.layer.posterior.log_scale.assign(log_scale)
