"""The fixed part of a model: everything that turns rows and one draw into outputs."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana.data import alignment, frames, label_mask
from tfp_banana.data.inputs import Encoder, Field, declared_inputs
from tfp_banana.data.streams import length, take
from tfp_banana.data.tables import Table, check_finite
from tfp_banana.likelihoods.base import Given, Units
from tfp_banana.network import augmentation, cost, definitions
from tfp_banana.network.network import Network, layers_of
from tfp_banana.prediction import labels as labelling
from tfp_banana.prediction.effects import Effect
from tfp_banana.prediction.heads import Head, Output
from tfp_banana.prediction.layout import Draw, Layout
from tfp_banana.prediction.parameters import Parameter
from tfp_banana.support import checks

_MASKED_ROWS = 1024
_KINKS = ("Relu", "Relu6", "LeakyRelu")


@dataclasses.dataclass(frozen=True)
class Examples:
    """Labelled rows, checked. `labels` has one array per head, in the user's units; `columns` what the heads read.

    `names` has those of each head's columns of labels, if any.
    """

    table: Table
    features: Any
    labels: list[np.ndarray]
    weights: np.ndarray
    columns: dict[str, np.ndarray]
    names: tuple[list[str] | None, ...] = ()

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, rows: Any) -> "Examples":
        features, labels, weights, columns = take((self.features, self.labels, self.weights, self.columns), rows)
        return Examples(self.table.take(rows), features, labels, weights, columns, self.names)

    def classes(self, head: Head) -> np.ndarray:
        """A number for each row that tells the classes of the first `head` apart, and is 0 if that has none."""
        labels = np.ma.getdata(self.labels[0]).reshape(len(self), -1)
        return (labels.argmax(1) if labels.shape[1] > 1 else labels[:, 0].round()) * head.classifies

    def counted(self) -> "Examples":
        """Without the rows of weight zero."""
        return self if self.weights.all() else self.take(np.flatnonzero(self.weights))


def describe(features: Any, declared: Any = None) -> Any:
    """The structure of `features` as plain data, with "dtype:size,size" for each tensor's rows.

    An axis that is `declared` to have any length is "~size", with a size that the network is known to take.
    """

    def word(tensor: Any, like: Any) -> str:
        pairs = zip(tensor.shape[1:], like.shape[1:], strict=True)
        return f"{tensor.dtype.name}:" + ",".join(f"{'~' * (fixed is None)}{size}" for size, fixed in pairs)

    flat = tf.nest.flatten(features)
    return tf.nest.pack_sequence_as(
        features, list(map(word, flat, flat if declared is None else tf.nest.flatten(declared)))
    )


def _axes(word: str) -> list[str]:
    """Files before version 5 have "None" for an axis of any length."""
    return [axis.replace("None", "~32") for axis in word.partition(":")[2].split(",") if axis]


def signature(described: Any) -> Any:
    def spec(word: str) -> tf.TensorSpec:
        return tf.TensorSpec(
            [None, *(None if "~" in axis else int(axis) for axis in _axes(word))], word.partition(":")[0]
        )

    return tf.nest.map_structure(spec, described)


def placeholders(described: Any) -> Any:
    """Two rows of zeros, to build a network with."""
    return tf.nest.map_structure(
        lambda word: tf.zeros([2, *(int(axis.lstrip("~")) for axis in _axes(word))], word.partition(":")[0]), described
    )


class Predictor:
    """The encoder, the network and its heads, and the `parameters` that belong to no head."""

    def __init__(self, network: Network, encoder: Encoder, features: Any) -> None:
        self.network = network
        self.encoder = encoder
        self.dtype = network.dtype
        self.parameters: list[Parameter] = []
        features = tf.nest.map_structure(tf.convert_to_tensor, features)
        varying = any(None in field.shape for field in encoder.schema.fields)
        self.input_spec = self.feature_spec = describe(features, declared_inputs(network.net) if varying else None)
        if network.find_backbone(features):
            encoder.backbone, self.feature_spec = network.cache, describe(network.cache(features))
        outputs = network(tf.constant(network.current_weights()), features)
        self._structure = tf.nest.map_structure(lambda _: 0, outputs)
        flat = tf.nest.flatten(outputs)
        names = sorted(outputs) if isinstance(outputs, Mapping) else getattr(network.net, "output_names", None) or []
        if len(names) != len(flat):
            names = [f"output_{i}" for i in range(len(flat))]
        self.heads = [
            Head(name, tuple(out.shape[1:]), self.dtype, f"{name}_" if len(flat) > 1 else "")
            for name, out in zip(names, flat, strict=True)
        ]
        self.is_masked = any(mask is not None for mask in network.masks(features))

    @property
    def output_size(self) -> int:
        return sum(math.prod(head.shape) for head in self.heads)

    @property
    def prediction_spec(self) -> Any:
        """What `predict` gives for a row, in the form of `describe`."""
        return self.pack([f"{self.dtype}:{','.join(map(str, head.prediction_shape))}" for head in self.heads])

    @property
    def layers(self) -> list[keras.layers.Layer]:
        """The network, and `preprocess` if there is one."""
        return [self.network.net, *filter(None, [self.encoder.preprocess])]

    @functools.cached_property
    def has_plain_network(self) -> bool:
        return definitions.plain(self.network.net) is not None

    @functools.cached_property
    def has_kinks(self) -> bool:
        """Whether the network has a ReLU, as a layer, as an activation or in code of the user's."""
        with tf.init_scope():
            traced, weights = tf.function(self.outputs, autograph=False), tf.zeros(self.network.size, self.dtype)
            graph = traced.get_concrete_function(weights, placeholders(self.input_spec)).graph
        return any(operation.type in _KINKS for operation in graph.get_operations())

    @property
    def is_stock(self) -> bool:
        """Whether its outputs come from no code of the user's."""
        return self.has_plain_network and not any(head.custom for head in self.heads)

    @property
    def layout(self) -> Layout:
        of_heads = [unknown for head in self.heads for unknown in head.unknowns]
        roots, scores = ([getattr(effect, part) for effect in self.effects] for part in ("root", "scores"))
        unknowns = [*of_heads, *(parameter.unknown for parameter in self.parameters), *roots, *scores]
        return Layout(self.network.sizes, unknowns, self.network.statistic_sizes, [each.name for each in scores])

    @property
    def effects(self) -> list[Effect]:
        return [Effect(head, grouping) for head in self.heads for grouping in self.encoder.groupings]

    def offsets(self, head: Head, named: Given, columns: Given | None, of_draws: bool = False) -> tf.Tensor | None:
        """What their groups add to the rows' logits or outputs. None unless the `columns` have some."""
        effects = (e for e in self.effects if e.head.name == head.name and e.grouping.codes_key in (columns or {}))
        parts = [(each.under_draws if of_draws else each.under_draw)(named, columns or {}) for each in effects]
        return sum(parts[1:], parts[0]) if parts else None

    @property
    def augmenting_ahead(self) -> list[keras.layers.Layer]:
        """The layers that change the rows at random before those become features: in `preprocess`, or a backbone."""
        ahead = set(map(id, self.network.in_backbone))
        in_backbone = [layer for layer in self.network.augmenting if id(layer) in ahead]
        return [*augmentation.layers_in(self.encoder.preprocess), *in_backbone]

    def variables_of(self, layers: str | Sequence[str]) -> list[int]:
        """The places among the random variables of those in "all" layers, the "last" of each head, or named ones."""
        blocks = self.network.blocks
        if layers == "all":
            return list(range(len(blocks)))
        with_matrix = list(dict.fromkeys(block.layer for block in blocks if len(block.shape) > 1)) or [blocks[-1].layer]
        named = with_matrix[-len(self.heads) :] if layers == "last" else self.network.named(layers)
        variables = {id(variable) for layer in named for variable in layer.weights}
        return [i for i, block in enumerate(blocks) if id(block.variable) in variables]

    def row_cost(self, features: Any) -> int:
        """The multiplications for one row of `features`."""
        row = tf.nest.map_structure(tf.constant, take(features, slice(1)))
        weights = tf.zeros(self.network.size, self.dtype)
        return cost.multiplications(layers_of(self.network.net), lambda: self.network(weights, row))

    @property
    def column_specs(self) -> dict[str, tf.TensorSpec]:
        """The columns that the likelihoods and the groups read, which need not be inputs of the network."""
        specs = {name: tf.TensorSpec([None], self.dtype) for head in self.heads for name in head.likelihood.columns}
        return {**specs, **{name: spec for each in self.encoder.groupings for name, spec in each.specs.items()}}

    def columns_of_tensors(self, raw: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """`columns` in TensorFlow operations, with no checks."""
        columns = {name: tf.reshape(raw[name], [-1]) for head in self.heads for name in head.likelihood.columns}
        for grouping in self.encoder.groupings:
            columns.update(grouping.encode(raw, self.dtype))
        return columns

    def groups_in(self, table: Table, name: str = "x", may_lack: bool = False) -> dict[str, np.ndarray]:
        """The codes and the design of each grouping. The rows that knowledge is about `may_lack` its columns."""
        table = self.encoder.schema.align(table, name) if self.encoder.groupings else table
        present = (each for each in self.encoder.groupings if not may_lack or set(each.specs) <= set(table.columns))
        return {key: part for each in present for key, part in each.read(table, self.dtype, name).items()}

    def columns(self, table: Table, name: str = "x") -> dict[str, np.ndarray]:
        columns = self.groups_in(table, name)
        for likelihood, column in ((head.likelihood, c) for head in self.heads for c in head.likelihood.columns):
            what, values = f"The column {column!r} of `{name}`", table.column(column, "The likelihood")
            columns[column] = Field(column, self.dtype, ()).read(values, what, allow_missing=True)
            check_finite(columns[column], what, "Drop or fill those rows.")
            likelihood._check_column(column, columns[column], what)
        return columns

    def _by_chain(self, coordinates: np.ndarray, names: list[str]) -> dict[str, np.ndarray]:
        by_chain = coordinates.swapaxes(0, 1)
        named = self.layout.named(tf.constant(np.concatenate(by_chain)), names) if names else {}
        return {name: np.reshape(values, (*by_chain.shape[:2], *values.shape[1:])) for name, values in named.items()}

    def parameter_draws(self, coordinates: np.ndarray) -> dict[str, np.ndarray]:
        """The `parameters`, each as `(chains, draws, ...)`, from the layout's coordinates by draw and chain."""
        return self._by_chain(coordinates, [parameter.name for parameter in self.parameters])

    def spread_draws(self, coordinates: np.ndarray) -> dict[str, np.ndarray]:
        """The same for the spreads of the groups."""
        roots = self._by_chain(coordinates, [effect.root.name for effect in self.effects])
        return {name: draws for effect in self.effects for name, draws in effect.spreads(roots).items()}

    def outputs(self, weights: tf.Tensor | list[tf.Tensor], features: Any) -> list[tf.Tensor]:
        return tf.nest.flatten(self.network(weights, features))

    def under(self, draw: Draw, features: Any, groups: Given | None = None) -> list[Output]:
        """Without their `groups`, the rows are in a typical one, whose effect is 0."""
        outputs = []
        for head, raw, units in itertools.zip_longest(self.heads, self.outputs(draw.weights, features), draw.units):
            if (offsets := self.offsets(head, draw.named, groups)) is not None:
                raw = head.logits(raw) + offsets
                raw = head.classifier._output(raw) if head.classifier else raw
            outputs.append(head.output(raw, draw.named, units))
        return outputs

    @property
    def units(self) -> list[Units]:
        """Those of the heads, as tensors of at least one axis."""
        return tf.nest.map_structure(lambda unit: tf.constant(np.atleast_1d(unit)), [head.units for head in self.heads])

    def step_masks(self, features: Any) -> list[tf.Tensor | None]:
        """For each head that has padded steps, which are real."""
        masks = self.network.masks(features) if self.is_masked else [None] * len(self.heads)
        return [mask if mask is not None and mask.shape.rank == 2 else None for mask in masks]

    def of_real_steps(self, outputs: list[Output], features: Any, in_turn: bool = True) -> list[Output]:
        """The `outputs` for `features`, as knowledge and a summary see them."""
        pairs = zip(outputs, self.step_masks(features), strict=True)
        return [output.of_real_steps(mask, in_turn) for output, mask in pairs]

    def masks(self, features: Any) -> list[np.ndarray | None]:
        """Each head's, for any number of rows."""
        if not self.is_masked:
            return [None] * len(self.heads)
        starts = range(0, length(features), _MASKED_ROWS)
        parts = (tf.nest.map_structure(tf.constant, take(features, slice(i, i + _MASKED_ROWS))) for i in starts)
        by_head = zip(*map(self.network.masks, parts), strict=True)
        return [None if chunks[0] is None else np.concatenate(chunks).astype(bool) for chunks in by_head]

    def pack(self, values: Sequence[Any]) -> Any:
        """One value per head, in the structure of the network's output."""
        return tf.nest.pack_sequence_as(self._structure, list(values))

    def per_head(self, value: Any, what: str) -> list[Any]:
        """Spreads a list, or a dict by output name, over the heads."""
        names = [head.name for head in self.heads]
        if isinstance(value, Mapping):
            for name in value:
                if name not in names:
                    raise ValueError(f"{what} names the output {name!r}. " + checks.available(str(name), names))
            if missing := [name for name in names if name not in value]:
                raise ValueError(f"{what} has nothing for the outputs {missing}. Give one entry for each.")
            return [value[name] for name in names]
        if not isinstance(value, list | tuple) or len(value) != len(names):
            raise ValueError(f"The network has the outputs {names}. Give {what} as a list or dict of them.")
        return list(value)

    def head(self, output: str | None, suits: Callable[[Head], bool] = lambda head: True) -> Head:
        """That of the name `output`; or else the only one, or the only one that `suits`."""
        by_name = {head.name: head for head in self.heads}
        if output is not None and output not in by_name:
            raise ValueError(f"The network has no output {output!r}. " + checks.available(str(output), by_name))
        candidates = [by_name[output]] if output is not None else list(filter(suits, self.heads)) or self.heads
        if len(candidates) > 1:
            raise ValueError(
                f"The network has the outputs {list(by_name)}. Choose one, as in output={candidates[0].name!r}."
            )
        return candidates[0]

    def value(self, output: int | str | None) -> tuple[Head, int]:
        """The head and the place in its flat prediction of one value: by its number among all, or by a head's name."""
        places = [(head, i) for head in self.heads for i in range(math.prod(head.mean_shape))]
        named = [i for i, (head, _) in enumerate(places) if head.name == output]
        if output is None and len(places) == 1 + places[0][0].is_softmax:
            output = len(places) - 1
        output = named[0] if len(named) == 1 else output
        if not isinstance(output, int | np.integer) or not 0 <= output < len(places):
            raise ValueError(f"The model predicts {len(places)} values for a row. Choose one with output=0, 1, ...")
        return places[output]

    def losses(self, loss: Any) -> list[Any]:
        """Each head's, from one for all, a list or a dict."""
        return self.per_head(loss, "`loss`") if isinstance(loss, Mapping | list) else [loss] * len(self.heads)

    def examples(
        self, table: Table, y: Any, sample_weight: Any = None, name: str = "x", part: bool = False
    ) -> Examples:
        """Checks labelled data. The weights of a `part` of it may all be zero."""
        if y is None:
            raise ValueError(f"`{name}` has no labels. Pass them as `y`, or in a data set as (x, y).")
        table = table.weighted(sample_weight, part)
        features = self.encoder.features(self.encoder.check(table, name), name)
        first = tf.nest.map_structure(tf.convert_to_tensor, take(features, slice(1)))
        outputs = self.outputs(tf.constant(self.network.current_weights()), first)
        wrapped = isinstance(y, list | tuple) and len(y) == 1 and np.ndim(y[0]) and len(table) > 1
        single = len(self.heads) == 1 and not isinstance(y, Mapping) and not wrapped
        if not single and isinstance(frame := frames.to_pandas(y), pd.DataFrame):
            y = {name: column if frame is y else column.to_numpy() for name, column in frame.items()}
        given = [y] if single else self.per_head(y, "`y`")
        columns, labels = self.columns(table, name), []
        for head, output, y_head, mask in zip(self.heads, outputs, given, self.masks(features), strict=True):
            what = "`y`" if single else f"`y[{head.name!r}]`"
            labels.append(labelling.read(head, y_head, table, (len(table), *output.shape[1:]), columns, mask, what))
        weights = table.row_weights
        if all(map(np.ma.isMaskedArray, labels)):
            weights = weights * np.any([label_mask.weights(y, weights).reshape(len(y), -1).any(1) for y in labels], 0)
        if not (part or weights.any()):
            raise ValueError(f"Every label of `{name}` is masked or ignored. Give some that count.")
        return Examples(table, features, labels, weights, columns, tuple(map(alignment.names_of, given)))
