"""A Keras model as a pure function of one flat weight vector and its inputs."""

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_banana import compat
from tfp_banana.network import augmentation, backbone, carrying, convolutions
from tfp_banana.support import checks

_NO_EFFECT = ("InputLayer", "Flatten", "Reshape", "Identity", "GaussianNoise", "Dropout")
_GEOMETRY = ("strides", "padding", "dilation_rate", "pool_size")
_SQUASHES = (["softmax"], ["sigmoid"])
_SMALL_FEATURES = 4096


def refuse_keras_2(name: str, value: Any) -> None:
    """For an object, or any in a list or dict."""
    if any(kind.__module__.startswith("tf_keras") for part in tf.nest.flatten(value) for kind in type(part).__mro__):
        raise TypeError(
            f"`{name}` was built with tf_keras (Keras 2), and tfp_banana needs Keras 3. Build it after "
            "`import keras`, and leave TF_USE_LEGACY_KERAS unset."
        )


def check_keras(name: str, value: Any) -> None:
    """Refuses anything but a Keras 3 layer or model."""
    refuse_keras_2(name, value)
    if not isinstance(value, keras.layers.Layer):
        raise TypeError(f"`{name}` must be a Keras 3 model or layer. Received: {type(value).__name__}")


def layers_of(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """The layer and all that it contains, in a fixed order. What only describes a layer's weights is left out."""
    return [part for part in compat.flatten_layers(layer) if not isinstance(part, carrying.Attachment)]


def refresh(layer: keras.layers.Layer) -> None:
    """Makes Normalization layers use their variables, of which they keep constant copies."""
    for part in layers_of(layer):
        if isinstance(part, keras.layers.Normalization):
            part.finalize_state()


@contextlib.contextmanager
def without_cudnn(layers: list[keras.layers.Layer]) -> Iterator[None]:
    """cuDNN's recurrent operation computes the same, but has no second derivative and does not run on a CPU server."""
    with contextlib.ExitStack() as patches:
        for layer in layers:
            if getattr(layer, "use_cudnn", False):
                patches.enter_context(compat.patched(layer, "use_cudnn", False))
        yield


def call_layer(layer: keras.layers.Layer, inputs: Any, training: bool = False) -> Any:
    with without_cudnn(layers_of(layer)):
        if "training" in inspect.signature(layer.call).parameters or training:
            return layer(inputs, training=training)
        return layer(inputs)


@dataclasses.dataclass(frozen=True)
class Block:
    """One variable of the network, and the layer that owns it."""

    variable: keras.Variable
    layer: keras.layers.Layer

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.variable.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def _blocks_of(net: keras.layers.Layer) -> list[Block]:
    """In the order of `net.weights`. Inner layers come later, and so are the owners."""
    return list({id(v): Block(v, layer) for layer in layers_of(net) for v in carrying.weights_of(layer)}.values())


class Weights:
    """Variables as one flat vector.

    Attributes:
        last_kernel: That of the network's output, if it is known.
    """

    def __init__(self, blocks: list[Block]) -> None:
        self.blocks, self.sizes = blocks, [block.size for block in blocks]
        self.size = sum(self.sizes)
        self.dtype = "float64" if any(block.variable.dtype == "float64" for block in blocks) else "float32"
        self.last_kernel: keras.Variable | None = None

    @staticmethod
    def of(layer: keras.layers.Layer, variables: list[keras.Variable]) -> "Weights":
        wanted = set(map(id, variables))
        return Weights([block for block in _blocks_of(layer) if id(block.variable) in wanted])

    def current_weights(self) -> np.ndarray:
        parts = [np.ravel(block.variable.numpy()) for block in self.blocks]
        return np.concatenate([np.zeros(0), *parts]).astype(self.dtype)

    def by_variable(self, weights: tf.Tensor | list[tf.Tensor]) -> list[tuple[keras.Variable, tf.Tensor]]:
        """`weights` may be split by variable already."""
        parts = weights if isinstance(weights, list) else tf.split(weights, self.sizes) if self.sizes else []
        return [
            (block.variable, tf.cast(tf.reshape(part, block.shape), block.variable.dtype))
            for block, part in zip(self.blocks, parts, strict=True)
        ]


class Network(Weights):
    """Calls `net` with given weights, in inference mode, without ever changing it.

    Which variables are random is recorded once. The others are copied, so that draws keep predicting
    with the state that they were sampled under, whatever happens to `net` later.

    Attributes:
        statistics: The places in `fixed` of the mean and the variance of each trainable BatchNormalization. A vector of
            weights may be followed by its own values of them.
        augmenting: Its layers that change the rows at random.
        tuned: Beside layers that carry a prior, the places in `fixed` of the weights that an optimizer trains.
    """

    def __init__(self, net: keras.layers.Layer, random: list[int] | None = None) -> None:
        self.net = net
        self.all_blocks = _blocks_of(net)
        if random is None:
            trainable = {id(variable) for variable in net.trainable_weights}
            random = [i for i, block in enumerate(self.all_blocks) if id(block.variable) in trainable]
        self.random = random
        super().__init__([self.all_blocks[i] for i in random])
        self.fixed_blocks = [block for i, block in enumerate(self.all_blocks) if i not in set(random)]
        beside = bool(carrying.carriers_of(net))
        self.tuned = [i for i, block in enumerate(self.fixed_blocks) if beside and block.variable.trainable]
        self._learned = {id(block.variable) for block in (*self.blocks, *(self.fixed_blocks[i] for i in self.tuned))}
        variables = (block.variable for block in reversed(self.all_blocks))
        self.last_kernel = next((v for v in variables if v.name == "kernel" and id(v) in self._learned), None)
        self.fixed = [tf.Variable(block.variable.value, trainable=False) for block in self.fixed_blocks]
        self._cut: backbone.Cut | None = None
        self._layers = layers_of(net)
        self._half = any(layer.compute_dtype == "float16" for layer in self._layers)
        self._seed_states = augmentation.seed_states(net)
        self._thin = list(filter(convolutions.is_thin, self._layers))
        self.augmenting = augmentation.layers_in(net)
        places = {id(b.variable): i for i, b in enumerate(self.fixed_blocks)}
        normalising = (layer for layer in self._layers if isinstance(layer, keras.layers.BatchNormalization))
        self._normalising = [layer for layer in normalising if layer.trainable and layer.built]
        self.statistics = [places[id(v)] for n in self._normalising for v in (n.moving_mean, n.moving_variance)]
        self.statistic_sizes = [self.fixed_blocks[i].size for i in self.statistics]

    def _run(self, features: Any, training: bool = False) -> Any:
        with convolutions.rewriting(self._thin):
            if self._cut is not None and isinstance(features, backbone.Cached):
                return self._cut.head(list(features.parts), training)
            return call_layer(self.net, features, training)

    def _outputs(self, weights: tf.Tensor | list[tf.Tensor], features: Any) -> Any:
        with self._scope(self._mapping(weights, features)):
            return self._run(features)

    def __call__(self, weights: tf.Tensor | list[tf.Tensor], features: Any) -> Any:
        return tf.nest.map_structure(lambda output: tf.cast(output, self.dtype), self._outputs(weights, features))

    def in_training(self, weights: tf.Tensor, features: Any, key: tf.Tensor) -> tuple[Any, tf.Tensor, tf.Tensor]:
        """As in a step of Keras: the outputs, the sum of the further losses, and the `statistics` of these rows."""
        seeds = augmentation.seeded(self._seed_states, key)
        with (
            self._scope(self._mapping(weights, features) + seeds, collect_losses=True) as scope,
            contextlib.ExitStack() as patches,
        ):
            for layer in self._normalising:
                patches.enter_context(compat.patched(layer, "momentum", 0.0))
            outputs = self._run(features, training=True)
        losses = [*scope.losses, *(v.regularizer(value) for v, value in self.by_variable(weights) if v.regularizer)]
        statistics = [scope.get_current_value(self.fixed_blocks[i].variable) for i in self.statistics]
        outputs, losses, statistics = tf.nest.map_structure(
            lambda part: tf.cast(part, self.dtype), (outputs, [0.0, *losses], [tf.zeros(0), *statistics])
        )
        return outputs, tf.add_n(list(map(tf.reduce_sum, losses))), tf.concat(statistics, 0)

    def pooled(self, statistics: np.ndarray) -> np.ndarray:
        """The `statistics` of all the rows, from those of equal batches on the first axis."""
        parts = np.split(statistics, np.cumsum(self.statistic_sizes, dtype=int), -1)
        pairs = zip(parts[:-1:2], parts[1::2], strict=True)
        moments = [moment for means, variances in pairs for moment in (means.mean(0), variances.mean(0) + means.var(0))]
        return np.concatenate([parts[-1][0], *moments], -1)

    @property
    def in_backbone(self) -> list[keras.layers.Layer]:
        """The layers that `cache` runs."""
        return [layer for part in self._cut.backbone.layers for layer in layers_of(part)] if self._cut else []

    def masks(self, features: Any) -> list[tf.Tensor | None]:
        """Keras' mask of each output, which is false at padded steps."""
        outputs = self._outputs(tf.ones(self.size, self.dtype), features)
        return [compat.keras_mask(output) for output in tf.nest.flatten(outputs)]

    def gradient(self, tape: tf.GradientTape, energy: tf.Tensor, draw: tf.Tensor, per_row: Any) -> tf.Tensor:
        """That of the sum of `energy`, to which a typical row adds about `per_row`.

        float16 has a narrow range, so there the gradient passes through the network in units of `per_row`.
        """
        if not self._half:
            return tape.gradient(energy, draw, unconnected_gradients="zero")
        return per_row * tape.gradient(energy, draw, tf.ones_like(energy) / per_row, unconnected_gradients="zero")

    def cache(self, features: Any) -> Any:
        """`features` after the frozen backbone, if there is one. The network takes them in either form."""
        if self._cut is None or isinstance(features, backbone.Cached):
            return features
        pairs = zip(tf.nest.flatten(features), self._cut.backbone.inputs, strict=True)
        with self._scope(self._fixed_mapping(features)):
            inputs = [tf.cast(part, spec.dtype) for part, spec in pairs]
            return backbone.Cached(list(self._cut.backbone(inputs, training=False)))

    def backbone_state(self) -> list[np.ndarray]:
        """The fixed values that `cache` reads."""
        read = {id(variable) for layer in self.in_backbone for variable in layer.weights}
        pairs = zip(self.fixed_blocks, self.fixed, strict=True)
        return [np.asarray(value) for block, value in pairs if id(block.variable) in read]

    def find_backbone(self, features: Any) -> bool:
        """Sets a frozen backbone apart, if that gives the same outputs and its features are worth keeping."""
        self._cut = backbone.cut(self.net, self._learned)
        if self._cut is None:
            return False
        weights = tf.constant(0.1 * np.random.default_rng(0).standard_normal(self.size), self.dtype)
        try:
            cached = self.cache(features)
            pairs = zip(*(tf.nest.flatten(self(weights, form)) for form in (features, cached)), strict=True)
            before, after = (sum(math.prod(t.shape[1:]) for t in tf.nest.flatten(f)) for f in (features, cached))
            usable = after <= max(2 * before, _SMALL_FEATURES) and all(np.allclose(a, b, 1e-4, 1e-6) for a, b in pairs)
        except (ValueError, TypeError, tf.errors.OpError):  # The model adjusts its inputs in a way of its own.
            usable = False
        self._cut = self._cut if usable else None
        return usable

    @contextlib.contextmanager
    def _scope(
        self, mapping: list[tuple[keras.Variable, tf.Tensor]], collect_losses: bool = False
    ) -> Iterator[keras.StatelessScope]:
        with keras.StatelessScope(mapping, collect_losses) as scope, without_cudnn(self._layers), carrying.taking({}):
            yield scope

    def _fixed_mapping(self, features: Any) -> list[tuple[keras.Variable, tf.Tensor]]:
        """A graph must be fed all that it has read, so the backbone's variables are left out once it has run."""
        pairs = list(zip(self.fixed_blocks, self.fixed, strict=True))
        if self._cut is not None and isinstance(features, backbone.Cached):
            read = {id(variable) for layer in self._cut.head.layers for variable in layer.weights}
            pairs = [(block, value) for block, value in pairs if id(block.variable) in read]
        # A recurrent layer draws its masks of dropout even when it does not use them.
        seeds = [(state, tf.zeros(state.shape, state.dtype)) for state in self._seed_states]
        return [(block.variable, tf.convert_to_tensor(value)) for block, value in pairs] + seeds

    def _mapping(self, weights: tf.Tensor | list[tf.Tensor], features: Any) -> list[tuple[keras.Variable, tf.Tensor]]:
        if not isinstance(weights, list):
            has_statistics = self.statistics and weights.shape[0] == self.size + sum(self.statistic_sizes)
            weights = tf.split(weights, [*self.sizes, *(self.statistic_sizes if has_statistics else [])] or [0])
        variables = (self.fixed_blocks[i].variable for i in self.statistics)
        statistics = [
            (v, tf.cast(value, v.dtype)) for v, value in zip(variables, weights[len(self.sizes) :], strict=False)
        ]
        return self.by_variable(weights[: len(self.sizes)]) + self._fixed_mapping(features) + statistics

    def fixed_state(self) -> list[np.ndarray]:
        return [np.asarray(value) for value in self.fixed]

    def set_fixed_state(self, values: list[np.ndarray]) -> None:
        for variable, value in zip(self.fixed, values, strict=True):
            variable.assign(value)

    def copy_fixed_state(self) -> None:
        self.set_fixed_state([block.variable.numpy() for block in self.fixed_blocks])

    def write_fixed_state(self) -> None:
        """Copies the fixed state into `net`. Not for one that a BayesianModel was given."""
        for block, value in zip(self.fixed_blocks, self.fixed, strict=True):
            block.variable.assign(value)
        refresh(self.net)

    def untrained_statistics(self) -> list[tuple[int, int]]:
        """Places in `fixed` of the mean and variance of each BatchNormalization that never saw data."""
        pairs = zip(self.statistics[::2], self.statistics[1::2], strict=True)
        return [(m, v) for m, v in pairs if not np.any(self.fixed[m]) and np.all(self.fixed[v] == 1)]

    def estimate_statistics(self, draws: np.ndarray, features: Any) -> None:
        """Gives untrained BatchNormalization layers the moments of their inputs, pooled over `draws`.

        The density needs statistics that do not depend on the batch, and the initial 0 and 1 would
        leave the layers doing nothing.
        """
        key, ends = tf.zeros(2, tf.int32), np.cumsum(self.statistic_sizes)
        pooled = self.pooled(np.array([self.in_training(tf.constant(draw), features, key)[2] for draw in draws]))
        values = dict(zip(self.statistics, np.split(pooled, ends), strict=False))
        for m, v in self.untrained_statistics():
            self.fixed[m].assign(tf.cast(values[m], self.fixed[m].dtype))
            self.fixed[v].assign(tf.cast(np.where(values[v] > 0, values[v], 1), self.fixed[v].dtype))

    def architecture(self) -> tuple[list[list[int]], list[str]]:
        """The shapes and the steps that must agree for a weight vector to mean the same function elsewhere."""
        steps = self.steps()
        return [list(block.shape) for block in self.blocks], steps[:-1] if steps[-1:] in _SQUASHES else steps

    def named(self, names: Sequence[str]) -> list[keras.layers.Layer]:
        """The layers of these names, each of which must have a random weight."""
        random = {id(block.variable) for block in self.blocks}
        layers = {layer.name: layer for layer in self._layers if random & set(map(id, layer.weights))}
        if unknown := [name for name in names if name not in layers]:
            raise ValueError(
                f"The network has no trainable layer {unknown[0]!r}. {checks.available(str(unknown[0]), layers)}"
            )
        return [layers[name] for name in names]

    def last_activations(self) -> list[str]:
        """The name of the activation behind each output. A subclassed model's is taken to be that of its last layer."""
        graph = compat.model_graph(self.net)
        makers = {id(output): node.operation for node in graph[1] for output in node.outputs} if graph else {}
        last = [makers[id(output)] for output in tf.nest.flatten(graph[2])] if graph else self._layers[-1:]
        return [getattr(getattr(layer, "activation", type(layer)), "__name__", "").lower() for layer in last]

    def steps(self) -> list[str]:
        """The layers and activations that have an effect."""
        steps: list[str] = []
        for layer in self._layers:
            name = type(layer).__name__
            if len(layers_of(layer)) > 1 or layer is self.net or name.endswith(_NO_EFFECT):
                continue
            if name in ("ReLU", "Softmax"):
                steps.append(name.lower())
            elif name != "Activation":
                geometry = [str(getattr(layer, key)) for key in _GEOMETRY if hasattr(layer, key)]
                steps.append(" ".join([name, *geometry]))
            activation = getattr(getattr(layer, "activation", None), "__name__", "linear")
            if activation != "linear":
                steps.append(activation)
        return steps
