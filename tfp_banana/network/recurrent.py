"""Keeps recurrent layers off cuDNN, whose operation has no second derivative and does not run on a CPU server."""

import contextlib
from collections.abc import Iterable, Iterator

import keras


@contextlib.contextmanager
def without_cudnn(layers: Iterable[keras.layers.Layer]) -> Iterator[None]:
    """For the length of one call. The function that a layer computes is the same either way."""
    before = [(layer, layer.use_cudnn) for layer in layers if vars(layer).get("use_cudnn")]
    for layer, _ in before:
        vars(layer)["use_cudnn"] = False
    try:
        yield
    finally:
        for layer, choice in before:
            vars(layer)["use_cudnn"] = choice
