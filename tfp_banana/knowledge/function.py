"""The `f` that knowledge receives: the network under one draw."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfp_banana import checks, tables
from tfp_banana.heads import Head
from tfp_banana.likelihoods import Categorical, Classification
from tfp_banana.predictor import Predictor

Output = int | str | tuple[int | str, int] | None


@dataclasses.dataclass(frozen=True)
class Selection:
    """The part of the network's output that a piece of knowledge speaks of."""

    heads: dict[int, Head]
    column: int | None

    @classmethod
    def of(cls, heads: list[Head], output: Output, owner: str) -> "Selection":
        if output is None:
            return cls(dict(enumerate(heads)), None)
        key: int | str
        if isinstance(output, tuple):
            key, column = output
        elif isinstance(output, str) or len(heads) > 1:
            key, column = output, None
        else:
            key, column = 0, output
        names = [head.name for head in heads]
        if key not in (*names, *range(len(heads))):
            raise ValueError(f"{owner} has output={output!r}, which is none. " + checks.suggest(str(key), names))
        index = names.index(key) if isinstance(key, str) else key
        if column is not None and not 0 <= column < heads[index].width:
            raise ValueError(f"{owner} has output={output!r}, and the network has {heads[index].width} outputs.")
        return cls({index: heads[index]}, column)

    def only_head(self, owner: str) -> Head:
        if len(self.heads) > 1:
            names = [head.name for head in self.heads.values()]
            raise ValueError(f"{owner} must say which of the outputs {names} it means. Pass output=.")
        return next(iter(self.heads.values()))

    @property
    def is_softmax(self) -> bool:
        return all(isinstance(head.likelihood, Categorical) for head in self.heads.values())

    def directed(self, owner: str) -> "Selection":
        """For knowledge with a direction: a softmax cannot move all its classes one way."""
        head = self.only_head(owner)
        if self.column is not None or not self.is_softmax:
            return self
        if head.width > 2:
            raise ValueError(f"{owner} must say which of the {head.width} classes it means. Pass output=.")
        return Selection(self.heads, 1)

    def scores(self, outputs: list[tf.Tensor]) -> tf.Tensor:
        """`(rows, values)` on an unbounded scale: centred logits, one class's log-odds, or raw outputs."""
        parts = []
        for index, head in self.heads.items():
            score = head.score(outputs[index])
            if self.column is not None:
                score = tf.reshape(score, (-1, math.prod(outputs[index].shape[1:-1]), head.width))
                rest = tf.concat([score[..., : self.column], score[..., self.column + 1 :]], -1)
                score = score[..., self.column]
                if isinstance(head.likelihood, Categorical):
                    score -= tf.reduce_logsumexp(rest, -1)
            parts.append(score)
        return tf.concat(parts, 1)

    def means(self, outputs: list[tf.Tensor]) -> tf.Tensor:
        """`(rows, values)` as probabilities or in the user's units."""
        parts = [self.pick(head.mean(outputs[index])) for index, head in self.heads.items()]
        return tf.concat([tf.reshape(part, (-1, math.prod(part.shape[1:]))) for part in parts], 1)

    def decisions(self, outputs: list[tf.Tensor]) -> tf.Tensor:
        """`(rows, values)`: 1 where the classifier decides for the selected class, and 0 elsewhere."""
        ((index, head),) = self.heads.items()
        assert isinstance(head.likelihood, Classification)
        votes = self.pick(head.likelihood._votes(head.logits(outputs[index])))
        return tf.reshape(votes, (-1, math.prod(votes.shape[1:])))

    def pick(self, output: Any) -> Any:
        return output if self.column is None else output[..., self.column : self.column + 1]


class Function:
    """The network under one draw of its weights.

    `f(x)` is its raw output and `f.mean(x)` its probabilities, or its means in the user's units. `x` has
    the form of the batch, and passes through `preprocess`.
    """

    def __init__(
        self, predictor: Predictor, outputs: Callable[[Any], list[tf.Tensor]], selection: Selection, data: Any
    ) -> None:
        self._predictor = predictor
        self._outputs = outputs
        self._selection = selection
        self._data = data
        self._observed: dict[str, tf.Tensor] | None = None
        self._used_units = False

    def __call__(self, x: Any) -> Any:
        return self._select(self._outputs(self._encode(x)))

    def mean(self, x: Any) -> Any:
        self._used_units = True
        pairs = zip(self._predictor.heads, self._outputs(self._encode(x)), strict=True)
        return self._select([head.mean(output) for head, output in pairs])

    def _select(self, outputs: list[tf.Tensor]) -> Any:
        if len(self._selection.heads) > 1:
            return self._predictor.pack(outputs)
        picked = self._selection.pick(outputs[next(iter(self._selection.heads))])
        return picked if len(outputs) > 1 else self._predictor.pack([picked])

    def _encode(self, x: Any) -> Any:
        encoder = self._predictor.encoder
        return encoder(encoder.schema.by_name(x))

    def _batch(self) -> Any:
        return tables.as_given(self._predictor.encoder.schema.kind, self._data["batch"])

    def _scores(self, features: Any) -> tf.Tensor:
        return self._selection.scores(self._outputs(features))

    def _scores_and_means(self, features: Any) -> tuple[tf.Tensor, tf.Tensor]:
        outputs = self._outputs(features)
        return self._selection.scores(outputs), self._selection.means(outputs)
