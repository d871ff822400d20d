"""The categories that a model's layers know, and whether a `preprocess` has been adapted or trained."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_banana import compat
from tfp_banana.data.tabular import Tabular
from tfp_banana.network.network import layers_of
from tfp_banana.support import randomness

_WATCHED_VALUES = 2**12  # Of each weight.
_LOOKUPS = (keras.layers.StringLookup, keras.layers.IntegerLookup)


def lookups(roots: Sequence[keras.layers.Layer]) -> list[keras.layers.Layer]:
    """The layers that map categories to numbers. The words of a text are no categories."""
    layers = {id(layer): layer for root in roots for layer in layers_of(root)}.values()
    texts = [layer for layer in layers if isinstance(layer, keras.layers.TextVectorization)]
    of_words = {id(part) for text in texts for part in layers_of(text)}
    stock = (layer for layer in layers if isinstance(layer, _LOOKUPS) and not layer.invert)
    tabulars = (layer for layer in layers if isinstance(layer, Tabular) and layer.categories())
    return [*tabulars, *(layer for layer in stock if id(layer) not in of_words)]


def tables_of(roots: Sequence[keras.layers.Layer]) -> list[tf.lookup.StaticHashTable]:
    return [layer.lookup_table for root in roots for layer in layers_of(root) if hasattr(layer, "lookup_table")]


def _outside(layer: keras.layers.Layer, inputs: Any) -> tf.Tensor:
    """For each row, whether `layer` meets a value that is neither in its vocabulary nor missing."""
    if isinstance(layer, Tabular):
        return layer._unseen(inputs)
    table = layer.lookup_table
    values = tf.cast(inputs, table.key_dtype)
    flags = tf.equal(table.lookup(values), table.default_value)
    for missing in {"" if values.dtype == tf.string else None, layer.mask_token} - {None}:
        flags &= tf.not_equal(values, missing)
    return tf.reduce_any(flags, list(range(1, flags.shape.rank)))


class Watch:
    """What the look-ups of some layers were given, while `watching`."""

    def __init__(self, roots: Sequence[keras.layers.Layer]) -> None:
        self._layers = lookups(roots)
        self._calls: list[tuple[keras.layers.Layer, Any]] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        graph, self._calls = tf.compat.v1.get_default_graph(), []

        def noting(layer: keras.layers.Layer, call: Any, inputs: Any, **options: Any) -> Any:
            if tf.compat.v1.get_default_graph() is graph:  # What a layer's own loop computes cannot leave it.
                self._calls.append((layer, inputs))
            return call(inputs, **options)

        with contextlib.ExitStack() as patches:
            for layer in self._layers:
                patches.enter_context(compat.patched(layer, "call", functools.partial(noting, layer, layer.call)))
            yield

    def unseen(self) -> list[tf.Tensor]:
        """For each look-up, whether each row has a category that it does not know."""
        return [_outside(layer, inputs) for layer, inputs in self._calls]

    def known(self, raw: Mapping[str, tf.Tensor]) -> dict[str, list[Any]]:
        """The categories of each of the inputs `raw` that reached a look-up as it was."""
        categories, names = {}, {_origin(tensor): name for name, tensor in raw.items()}
        for layer, inputs in self._calls:
            if isinstance(layer, Tabular):
                given = [(inputs[column], levels) for column, levels in layer.categories().items()]
            else:
                with tf.init_scope():
                    given = [(inputs, np.asarray(layer.get_vocabulary(include_special_tokens=False)).tolist())]
            categories.update({names[_origin(tensor)]: levels for tensor, levels in given if _origin(tensor) in names})
        return categories


def _origin(tensor: tf.Tensor) -> str:
    """The name of the tensor that this one is a reshaped or retyped copy of."""
    while tensor.op.type in ("Identity", "Cast", "Reshape", "ExpandDims", "Squeeze", "EnsureShape"):
        tensor = tensor.op.inputs[0]
    return str(tensor.name)


def vocabularies(layer: keras.layers.Layer | None) -> str:
    """A hash of them. They are no weights, so `load_weights` leaves them as they are."""
    lookups = (part for part in (layers_of(layer) if layer else []) if hasattr(part, "get_vocabulary"))
    return randomness.digest([list(map(str, part.get_vocabulary())) for part in lookups])


def adaptation(layer: keras.layers.Layer | None) -> str:
    """A hash of what `adapt` or training would change in a `preprocess`."""
    parts = layers_of(layer) if layer else []
    weights = [np.asarray(tf.reshape(weight, [-1])[:_WATCHED_VALUES]) for weight in (layer.weights if layer else [])]
    return randomness.digest(
        weights, vocabularies(layer), [part.encodings for part in parts if isinstance(part, Tabular)]
    )
