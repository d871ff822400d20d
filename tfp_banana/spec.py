"""What a model is made of, and the one way to build a predictor from that."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfp_banana.data.groups import Grouping
from tfp_banana.data.inputs import Encoder, Schema
from tfp_banana.data.tables import Table
from tfp_banana.data.tabular import Tabular
from tfp_banana.likelihoods.base import UNSET
from tfp_banana.likelihoods.losses import Losses
from tfp_banana.network.network import Network, call_layer
from tfp_banana.prediction.parameters import Parameter
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.prediction.target import TargetMap


@dataclasses.dataclass(frozen=True, eq=False)
class ModelSpec:
    """How a model was made and compiled, apart from its prior.

    Attributes:
        inputs: The columns that reach the network; by default all.
        random: Which of the network's weights a draw holds; by default all that are trainable.
        classes: The label of each class, if those are not the classes' numbers.
        parameters: The named unknowns that belong to no likelihood, such as the constants of an equation.
        groupings: The columns whose levels have effects, with the levels of the last `fit`.
        is_trained: Whether the posterior lies around the network's present weights, whatever the prior.
        owns_net: Whether the network came from a file or a clone, so that writing to it harms no one.
        layers_prior: Whether any prior that the network's layers carry replaces the default.
    """

    net: keras.layers.Layer
    preprocess: keras.layers.Layer | None = None
    inputs: Sequence[str] | None = None
    target: str | tuple[Any, Any] | None = None
    seed: int = 0
    loss: Losses = UNSET
    optimizer: keras.optimizers.Optimizer | None = None
    random: list[int] | None = None
    classes: list[Any] | None = None
    parameters: Sequence[Parameter] = ()
    groupings: Sequence[Grouping] = ()
    is_trained: bool = False
    owns_net: bool = False
    layers_prior: bool = False

    def encoder(self, schema: Schema) -> Encoder:
        return Encoder(schema, self.preprocess, self.net)

    def schema_for(self, table: Table) -> Schema:
        """Works out how `table` reaches the network, and builds the layers by calling them once."""
        first = self.net if self.preprocess is None else self.preprocess
        dtypes = [self.net.variable_dtype, *(variable.dtype for variable in self.net.trainable_weights)]
        floats = "float64" if "float64" in dtypes else "float32"
        schema = Schema.infer(table, self._inputs_of(table, first), first, floats)
        if (as_matrix := schema.alternative(floats)) and not isinstance(first, Tabular):
            # A failed call can leave a layer half built, so stock layers, which take tensors, never see a dict.
            if not type(first).__module__.startswith("keras.") or isinstance(first, keras.Function):
                self.encoder(schema).raw(table)
                try:
                    return self._called(schema, table)
                except (ValueError, TypeError, KeyError, AttributeError, tf.errors.OpError):
                    pass
            schema = as_matrix
        self.encoder(schema).raw(table)
        return self._called(schema, table)

    def _inputs_of(self, table: Table, first: keras.layers.Layer) -> Sequence[str] | None:
        """By default the network does not see a group, or it would take a new one for one that it knows."""
        grouped = [grouping.name for grouping in self.groupings]
        for name in grouped:
            table.column(name, "`groups`")
            if isinstance(first, Tabular) and name in first.encodings and "is_blank" not in first.encodings[name]:
                raise ValueError(f"The column {name!r} is in `groups` and in the Tabular too. Adapt that without it.")
        if self.inputs is not None or isinstance(first, Tabular) or not grouped:
            return self.inputs
        return [name for name in table.columns if name not in grouped]

    def _called(self, schema: Schema, table: Table) -> Schema:
        features = self.encoder(schema).features(table.take(slice(2)))
        call_layer(self.net, tf.nest.map_structure(tf.convert_to_tensor, features))
        return schema

    def build(self, schema: Schema, features: Any, network: Network | None = None) -> Predictor:
        """`features` are a few rows as the network gets them. A `network` that exists has its fixed state already."""
        predictor = Predictor(network or Network(self.net, self.random), self.encoder(schema), features)
        predictor.parameters, predictor.encoder.groupings = list(self.parameters), self.groupings
        for head, likelihood in zip(predictor.heads, predictor.losses(self.loss), strict=True):
            head.likelihood, head.target, head.classes = likelihood, TargetMap.given(self.target), self.classes
        return predictor
