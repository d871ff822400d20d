"""One layer's part of the prior."""

from collections.abc import MutableMapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from tfp_banana import compat
from tfp_banana.compat import outside_strategy
from tfp_banana.gaussian.distribution import LowRankNormal
from tfp_banana.gaussian.families import check_rank
from tfp_banana.gaussian.marginal import Marginal
from tfp_banana.layers.origin import Origin
from tfp_banana.network.carrying import Attachment
from tfp_banana.support import files, randomness

_NAMES = ("mean", "scale", "factor", "stretch")
_SPARE_LENGTH, _SPARE_STRETCH = 1e-3, 2**0.5  # Of a column that says nothing yet. At length 0 it would get no gradient.


class LayerPrior(Attachment):
    """`layer.prior`: a Gaussian over the layer's trainable weights, each flattened by rows, the kernel first.

    Its covariance is S (I + U diag(stretch² - 1) Uᵀ) S, with S = diag(scale) and U = factor. A gradient tape watches
    its `trainable_weights`. They are not among those of the model, or an optimizer would fit the prior to the labels.

    Attributes:
        mean: A Keras variable with an entry for each weight, and so is `scale`.
        factor: The layer's rows of the `(weights, rank)` matrix that all layers share.
        stretch: For each column, how much that direction is widened (above 1) or tightened.
    """

    def __init__(self, origin: Origin, rank: int | None, dtype: str) -> None:
        super().__init__(name="prior", dtype="float64" if dtype == "float64" else "float32")
        self._origin, self._least_rank = origin, rank or 0
        self._source = origin.source  # Layers with the same one share the columns of their factor.
        self._written = ""  # The hash of the variables, as they were last written.
        self._start: int | None = None  # Its first row in the origin, once that has met the whole network.
        self._is_blank = False  # Whether what was written only keeps the place of the origin's values.
        self._was_read = False
        self.built = True

    @property
    def distribution(self) -> LowRankNormal:
        """The TFP distribution of the layer's weights, with any learned scales at 1."""
        if not self.weights:
            raise ValueError("The layer has no weights yet. Start the model with keras.Input, or call it on some rows.")
        self._was_read = True
        mean, scale, factor, stretch = (getattr(self, name).value for name in _NAMES)
        kind = Marginal if factor.shape[1] else LowRankNormal
        return kind(mean, tf.abs(scale), factor, stretch, self.dtype)

    @property
    def trainable_weights(self) -> list[keras.Variable]:
        """`mean`, `scale`, and `factor` if it has any column."""
        return [variable for variable in self.weights[:3] if 0 not in variable.shape]

    @property
    def trainable_variables(self) -> list[keras.Variable]:
        return self.trainable_weights

    def call(self, weights: tf.Tensor) -> tf.Tensor:
        return self.distribution.log_prob(weights)

    def save_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        for name, variable in zip(_NAMES, self.weights, strict=False):
            store[name] = variable.numpy()
        store["meta"] = files.to_bytes(
            [self._origin.to_text(), self._source, self._written, self._start, self._is_blank]
        )
        for name, value in self._origin.arrays.items():
            store[f"origin.{name}"] = value

    def load_own_variables(self, store: MutableMapping[str, np.ndarray]) -> None:
        stored = {name: np.asarray(store[name]) for name in list(store.keys())}
        if "meta" not in stored or ("mean" in stored) != bool(self.weights):
            raise ValueError("The file holds no prior for this layer, or the layer is not built. Use the same model.")
        if self.weights:
            self._assign([stored[name] for name in _NAMES])
        text, self._source, self._written, self._start, self._is_blank = files.from_bytes(stored["meta"])
        arrays = {name.removeprefix("origin."): array for name, array in stored.items() if name.startswith("origin.")}
        self._origin = Origin.from_text(text, arrays)

    def arrays(self) -> list[np.ndarray]:
        return [getattr(self, name).numpy() for name in _NAMES]

    def _holds(self, arrays: Sequence[np.ndarray] | None = None) -> bool:
        """Whether the variables have these values; by default, those that were last written."""
        wanted = self._written if arrays is None else randomness.digest(self._padded(arrays))
        return randomness.digest(self.arrays()) == wanted

    def _padded(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        mean, scale, factor, stretch = (np.asarray(array, np.float64) for array in arrays)
        check_rank(self._least_rank, len(mean))
        count = max(0, self._least_rank - len(stretch))
        spare = _SPARE_LENGTH * np.random.default_rng(0).standard_normal((len(mean), count)) / np.sqrt(len(mean))
        return [mean, scale, np.hstack([factor, spare]), np.append(stretch, [_SPARE_STRETCH] * count)]

    def _write(self, origin: Origin, arrays: Sequence[np.ndarray], start: int | None, is_blank: bool = False) -> None:
        self._assign(padded := self._padded(arrays))
        self._origin, self._source, self._written = origin, origin.source, randomness.digest(padded)
        self._start, self._is_blank = start, is_blank

    @outside_strategy()
    def _assign(self, arrays: Sequence[np.ndarray]) -> None:
        """A factor of another rank gets new variables. They come last, so the order of the weights stays."""
        if self.weights and self.mean.shape != arrays[0].shape:
            raise ValueError(f"The prior covers {len(arrays[0])} weights, and the layer has {self.mean.shape[0]}.")
        for name, value in zip(_NAMES, arrays, strict=True):
            if hasattr(self, name) and getattr(self, name).shape == value.shape:
                getattr(self, name).assign(value)
                continue
            if hasattr(self, name):
                delattr(self, name)
            variable = compat.WatchedVariable(lambda *_, value=value, **__: value, value.shape, "float64", name=name)
            setattr(self, name, variable)
