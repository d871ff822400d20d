"""Keras layers that carry a prior. A model with them takes the callbacks under its own `fit`.

`Monotonic` is an ordinary layer, which builds knowledge into a network.
"""

from tfp_banana.layers.layer_prior import LayerPrior
from tfp_banana.layers.monotonic import Monotonic
from tfp_banana.layers.stock import Conv1D, Conv2D, Dense, Embedding
from tfp_banana.layers.whole import get_prior, kl_divergence, set_prior
from tfp_banana.layers.wrapper import Bayesian

__all__ = [
    "Bayesian",
    "Conv1D",
    "Conv2D",
    "Dense",
    "Embedding",
    "LayerPrior",
    "Monotonic",
    "get_prior",
    "kl_divergence",
    "set_prior",
]
