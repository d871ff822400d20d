"""Knowledge that adding some patterns to a row changes nothing."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfp_banana.data.categories import adaptation
from tfp_banana.data.inputs import Encoder
from tfp_banana.knowledge import changes
from tfp_banana.knowledge.rows import Rows
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.support import randomness


def reads_features(encoder: Encoder) -> bool:
    """Whether patterns are sought in the features, since those are a backbone's or the inputs are not all numbers."""
    return bool(encoder.backbone or encoder.tabular) or any("float" not in f.dtype for f in encoder.schema.fields)


def features_hash(predictor: Predictor) -> str:
    """That of all that turns inputs into features."""
    encoder = predictor.encoder
    state = predictor.network.backbone_state(), adaptation(encoder.preprocess)
    return randomness.digest(state, encoder.schema.shift, encoder.schema.scale)


def as_matrix(parts: Any) -> np.ndarray:
    """The floats of a nest of arrays by row, side by side."""
    floats = [part.reshape(len(part), -1) for part in tf.nest.flatten(parts) if part.dtype.kind == "f"]
    if not floats:
        raise ValueError(
            "A pattern needs inputs that are real numbers, or a frozen backbone. For words, use IgnoreTokens."
        )
    return np.nan_to_num(np.hstack(floats))


def _plus(parts: Any, change: np.ndarray) -> Any:
    """The nest whose `as_matrix` is larger by `change`."""
    moved, start = [], 0
    for part in tf.nest.flatten(parts):
        if part.dtype.kind == "f":
            part = part + change[:, start : start + part[0].size].reshape(part.shape).astype(part.dtype)
            start += part[0].size
        moved.append(part)
    return tf.nest.pack_sequence_as(parts, moved)


class Directions(changes.Unchanged):
    """Rows exchange the amounts that they have of the `patterns`, and the output stays the same.

    Args:
        patterns: One flat row for each, in its typical size.
        features: The `features_hash` of the features that the patterns lie in. None means the inputs.
    """

    argument_names = ("patterns", "features")

    def __init__(
        self, patterns: np.ndarray | Sequence[Sequence[float]], features: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.patterns, self.features = np.array(patterns, np.float32, ndmin=2), features

    def default_name(self) -> str:
        return "Ignore(pattern)"

    def get_settings(self) -> dict[str, Any]:
        return {**super().get_settings(), "patterns": self.patterns.tolist()}

    def is_plain_data(self) -> bool:
        return True

    def for_network(self, predictor: Predictor, rows: Rows) -> Self:
        if self.features is not None and self.features != features_hash(predictor):
            raise ValueError(
                f"{self} lies in the features of another backbone or `preprocess`. Use that one, or find the pattern "
                "again with this network."
            )
        return self

    def exchanged(self, parts: Any, rng: np.random.Generator) -> Any:
        """A nest of arrays by row, after the rows have exchanged their amounts of the patterns."""
        if (values := as_matrix(parts)).shape[1] != self.patterns.shape[1]:
            raise ValueError(f"{self} has {self.patterns.shape[1]} values, and these rows have {values.shape[1]}.")
        sizes, axes = np.linalg.svd(self.patterns, full_matrices=False)[1:]
        amounts = values @ axes.T
        # Rows that hardly have a pattern must still be tried with it.
        lacking = np.sqrt(2 * np.maximum(sizes**2 - amounts.var(0), 0)) * rng.standard_normal(amounts.shape)
        return _plus(parts, (rng.permutation(amounts) - amounts + lacking) @ axes)

    def prepare_rows(self, rows: Rows) -> dict[str, Any]:
        features = rows.features()
        if self.features is not None:
            return changes.prepare(rows, features, self.exchanged(features, rows.rng))
        moved = self.exchanged(list(rows.raw().values()), rows.rng)
        return changes.prepare(rows, features, rows.features(dict(zip(rows.encoder.schema.names, moved, strict=True))))
