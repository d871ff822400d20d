"""Cuts a Sequential or Functional model into a frozen backbone, which no draw changes, and the rest."""

import dataclasses
from collections.abc import Collection
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfp_banana import compat
from tfp_banana.compat import flatten_layers


class Cached(NamedTuple):
    """Features that have been through the backbone."""

    parts: list[Any]


@dataclasses.dataclass(frozen=True)
class Subgraph:
    """Some nodes of a model, which lead from a list of its symbolic tensors to a nest of others."""

    inputs: list[keras.KerasTensor]
    nodes: list[Any]
    outputs: Any

    @property
    def layers(self) -> list[keras.layers.Layer]:
        return [node.operation for node in self.nodes if isinstance(node.operation, keras.layers.Layer)]

    def __call__(self, inputs: list[tf.Tensor], training: bool) -> Any:
        values = compat.run_nodes(self.nodes, dict(zip(map(id, self.inputs), inputs, strict=True)), training)
        return keras.tree.map_structure(lambda tensor: values[id(tensor)], self.outputs)


class Cut(NamedTuple):
    """`backbone` maps the model's flat inputs to a list of tensors, and `head` that list to its outputs."""

    backbone: Subgraph
    head: Subgraph


def _varies(operation: Any, random: Collection[int]) -> bool:
    if not isinstance(operation, keras.layers.Layer):
        return False
    # A trainable BatchNormalization may yet be given its statistics.
    waits = any(isinstance(p, keras.layers.BatchNormalization) and p.trainable for p in flatten_layers(operation))
    return waits or any(id(variable) in random for variable in operation.weights)


def _is_frozen(operation: Any) -> bool:
    layers = flatten_layers(operation) if isinstance(operation, keras.layers.Layer) else []
    leaves = (layer for layer in layers if len(flatten_layers(layer)) == 1 or not isinstance(layer, keras.Model))
    return any(layer.weights and not isinstance(layer, keras.layers.Normalization) for layer in leaves)


def cut(net: Any, random: Collection[int]) -> Cut | None:
    """None if no frozen weights come before the variables with the ids `random`, or the graph cannot be seen."""
    if (traced := compat.model_graph(net)) is None:
        return None
    graph, nodes, outputs = traced
    varying: set[int] = set()
    border: dict[int, keras.KerasTensor] = {}
    before, after = [], []
    for node in (node for node in nodes if node.input_tensors):
        if _varies(node.operation, random) or any(id(tensor) in varying for tensor in node.input_tensors):
            border.update({id(tensor): tensor for tensor in node.input_tensors if id(tensor) not in varying})
            varying.update(map(id, node.outputs))
            after.append(node)
        else:
            before.append(node)
    border.update({id(tensor): tensor for tensor in graph.outputs if id(tensor) not in varying})
    tensors, frozen = list(border.values()), any(_is_frozen(node.operation) for node in before)
    masked = any(mask is not None for t in tensors for mask in tf.nest.flatten(compat.keras_mask(t)))
    if not frozen or masked or any(t.shape[:1] != (None,) or None in t.shape[1:] for t in tensors):
        return None
    return Cut(Subgraph(list(graph.inputs), before, tensors), Subgraph(tensors, after, outputs))
