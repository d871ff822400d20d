"""The part of the network's output that a piece of knowledge speaks of, on the scales that it needs."""

import dataclasses
import math
from typing import Any

import tensorflow as tf

from tfp_banana.prediction.heads import Head, Output
from tfp_banana.support import checks

Which = int | str | tuple[int | str, int] | None


@dataclasses.dataclass(frozen=True)
class Selection:
    """The part of the network's output that a piece of knowledge speaks of. It is `signed` if the direction counts."""

    heads: dict[int, Head]
    column: int | None
    signed: bool = dataclasses.field(default=False, compare=False)

    @classmethod
    def of(cls, heads: list[Head], output: Which, owner: str) -> "Selection":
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
            raise ValueError(f"{owner} has output={output!r}, which is none. " + checks.available(str(key), names))
        index = names.index(key) if isinstance(key, str) else key
        if column is not None and not 0 <= column < heads[index].width:
            raise ValueError(f"{owner} has output={output!r}, and the network has {heads[index].width} outputs.")
        if column is not None and heads[index].mean_shape != heads[index].shape:
            raise ValueError(
                f"{owner} has output={output!r}, but {heads[index].likelihood} makes its label from several outputs "
                "together. Leave the column out."
            )
        return cls({index: heads[index]}, column)

    def only_head(self, owner: str) -> Head:
        if len(self.heads) > 1:
            names = [head.name for head in self.heads.values()]
            raise ValueError(f"{owner} must say which of the outputs {names} it means. Pass output=.")
        return next(iter(self.heads.values()))

    @property
    def dtype(self) -> str:
        return next(iter(self.heads.values())).dtype

    @property
    def is_softmax(self) -> bool:
        return all(head.is_softmax for head in self.heads.values())

    def directed(self, owner: str) -> "Selection":
        """For knowledge with a direction: a softmax cannot move all its classes one way."""
        head = self.only_head(owner)
        if self.column is not None or not self.is_softmax:
            return Selection(self.heads, self.column, signed=True)
        if head.width > 2:
            raise ValueError(f"{owner} must say which of the {head.width} classes it means. Pass output=.")
        return Selection(self.heads, 1)

    def scores(self, outputs: list[Output]) -> tf.Tensor:
        """`(rows, values)` on an unbounded scale: centred logits, one class's log-odds, or raw outputs."""
        parts = []
        for index, head in self.heads.items():
            score = _flat(outputs[index].score(self.signed))
            if self.column is not None:
                score = tf.reshape(score, (-1, math.prod(outputs[index].raw.shape[1:-1]), head.width))
                rest = tf.concat([score[..., : self.column], score[..., self.column + 1 :]], -1)
                score = score[..., self.column]
                if head.is_softmax:
                    score -= tf.reduce_logsumexp(rest, -1)
            parts.append(score)
        return tf.concat(parts, 1)

    def means(self, outputs: list[Output]) -> tf.Tensor:
        """`(rows, values)` as probabilities or in the user's units."""
        return tf.concat([_flat(self.pick(outputs[index].mean())) for index in self.heads], 1)

    def decisions(self, outputs: list[Output]) -> tf.Tensor:
        """`(rows, values)`: 1 where the classifier decides for the selected class, and 0 elsewhere."""
        ((index, head),) = self.heads.items()
        assert head.classifier is not None
        return _flat(self.pick(head.classifier._votes(head.logits(outputs[index].raw))))

    def pick(self, output: Any) -> Any:
        return output if self.column is None else output[..., self.column : self.column + 1]


def _flat(values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, (-1, math.prod(values.shape[1:])))
