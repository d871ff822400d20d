"""The `f` that knowledge receives: the network under one draw."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_banana.data import tables
from tfp_banana.knowledge import derivatives
from tfp_banana.knowledge.rows import Column, Rows, as_columns
from tfp_banana.likelihoods.base import Given
from tfp_banana.prediction.heads import Output
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.support import checks

Outputs = Callable[[Any, Given | None], list[Output]]
"""What each head gives for some features, and for the groups of their rows if those are known."""


def to_tensors(prepared: dict[str, Any], dtype: str) -> tuple[dict[str, Any], Any]:
    """What `Knowledge.prepare_rows` returned, as tensors: those by row, and the shared ones."""

    def convert(values: np.ndarray) -> tf.Tensor:
        return tf.constant(values, dtype if values.dtype.kind == "f" else None)

    exact = tf.nest.map_structure(tf.constant, prepared.pop("exact", {}))
    shared = tf.nest.map_structure(convert, prepared.pop("shared", {}))
    return {**tf.nest.map_structure(convert, prepared), "exact": exact}, shared


class Function:
    """The network under one draw of its weights.

    `f(x)` is its raw output and `f.mean(x)` its probabilities, or its means in the user's units.
    `f.derivative(x, column)` is their derivative. `x` has the form of the batch, and passes through `preprocess`.
    """

    def __init__(
        self,
        predictor: Predictor,
        outputs: Outputs,
        rows: Rows,
        data: dict[str, Any],
        owner: object,
        others: dict[str, Any],
        named: Mapping[str, tf.Tensor] | None = None,
    ) -> None:
        """`data` is what `owner` prepared, for the rows `data["index"]` of `rows`. `others` keeps the same for
        any built-in knowledge that the owner calls. `named` has the other unknowns of the draw."""
        self.predictor, self._network, self.rows, self.selection = predictor, outputs, rows, rows.selection
        self.prepared, self._owner, self._others = data, owner, others
        self.batch = None
        if "batch" in data:
            self.batch = tables.as_given(rows.whole.kind, {**data["batch"], **data["exact"].get("batch", {})})
        self.observed: dict[str, tf.Tensor] | None = None
        self.used_units, self._calls, self._named = False, 0, named or {}
        self._listener: Callable[[Any, int], Any] = lambda value, order: value

    def __call__(self, x: Any) -> Any:
        return self._pick([output.raw for output in self._read(self._encode(x), in_turn=False)])

    def mean(self, x: Any) -> Any:
        return self._listener(self._mean(x), 0)

    def derivative(self, x: Any, column: Column | Sequence[Column], order: int = 1) -> Any:
        """The derivative of `f.mean(x)` by one input, in the user's units and in the shape of `f.mean(x)`.

        Args:
            column: A name or an index. Several give the mixed derivative, by each in turn.
            order: How many times to take it.
        """
        columns = as_columns("column", column) * checks.count("order", order)
        by = derivatives.places(self.rows, self.predictor, columns)
        return self._listener(derivatives.of(self._mean, derivatives.by_name(self.rows, x), by), len(by))

    def _mean(self, x: Any) -> Any:
        self.used_units = True
        return self._pick([output.mean() for output in self._read(self._encode(x), in_turn=False)])

    def _pick(self, outputs: list[tf.Tensor]) -> Any:
        if len(self.selection.heads) > 1:
            return self.predictor.pack(outputs)
        picked = self.selection.pick(outputs[next(iter(self.selection.heads))])
        return picked if len(outputs) > 1 else self.predictor.pack([picked])

    def _encode(self, x: Any) -> Any:
        encoder = self.predictor.encoder
        return encoder(encoder.schema.by_name(x))

    def _outputs(self, features: Any) -> list[Output]:
        """One row for each of its own has that row's groups. Several copies of a row are in a typical group."""
        groups = self.prepared.get("exact", {}).get("groups")
        is_aligned = groups and tf.nest.flatten(features)[0].shape[0] == self.prepared["weight"].shape[0]
        return self._network(features, groups if is_aligned else None)

    def _read(self, features: Any, in_turn: bool = True) -> list[Output]:
        outputs = self._outputs(features)
        return self.predictor.of_real_steps(outputs, features, in_turn) if self.predictor.is_masked else outputs

    def _without_padding(self, values: tf.Tensor) -> tf.Tensor:
        """What a user's code has made of the batch, with 0 at the padded steps if it has a value for each step."""
        if not self.predictor.is_masked or self.batch is None or values.shape.rank < 2:
            return values
        mask = self.predictor.step_masks(self._encode(self.batch))[next(iter(self.selection.heads))]
        if mask is None or mask.shape[1] != values.shape[1]:
            return values
        return tf.where(mask[(..., *[None] * (values.shape.rank - 2))], values, tf.zeros_like(values))

    def scores(self, features: Any) -> tf.Tensor:
        return self.selection.scores(self._read(features))

    def scores_and_means(self, features: Any) -> tuple[tf.Tensor, tf.Tensor]:
        outputs = self._read(features)
        return self.selection.scores(outputs), self.selection.means(outputs)
