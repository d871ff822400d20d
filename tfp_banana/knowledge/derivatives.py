"""Derivatives of a prediction by the inputs, in the user's units."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfp_banana.knowledge.rows import Column, Rows
from tfp_banana.prediction.predictor import Predictor

_MOST_VALUES = 64

Named = Mapping[str, tf.Tensor]
Place = tuple[str, int | None]


def places(rows: Rows, predictor: Predictor, columns: Sequence[Column]) -> list[Place]:
    """Where the `columns` are among the inputs. Refuses a derivative that would be zero whatever the function."""
    located = [rows.locate(column) for column in columns]
    fields = {field.name: field for field in rows.encoder.schema.fields}
    for column, (name, place) in zip(columns, located, strict=True):
        if "float" not in fields[name].dtype or "levels" in rows._learned(name):
            raise ValueError(f"{rows.owner} takes a derivative by {column!r}, which holds categories and no quantity.")
        if place is None and fields[name].shape not in ((), (1,)):
            raise ValueError(f"{rows.owner} takes a derivative by {column!r}, which has several values. Number one.")
    if len(columns) > 1 and predictor.has_kinks:
        raise ValueError(
            f"{rows.owner} takes a second derivative, and a network with ReLU is made of straight pieces, whose second "
            'derivative is zero. Use a smooth activation, such as "tanh" or "silu".'
        )
    return located


def _shifted(x: Named, place: Place, shift: tf.Tensor) -> Named:
    name, index = place
    step = tf.reshape(shift, (-1, *[1] * (x[name].shape.rank - 1)))
    return {
        **x,
        name: x[name] + (step if index is None else step * tf.one_hot(index, x[name].shape[1], dtype=step.dtype)),
    }


def by_name(rows: Rows, x: Any) -> Named:
    named = rows.encoder.schema.by_name(x)
    return {name: tf.convert_to_tensor(named[name]) for name in rows.encoder.schema.names}


def of(function: Callable[[Named], Any], x: Named, by: Sequence[Place]) -> Any:
    """The derivative of each row of `function` by each of the places in turn. Rows must not affect each other."""
    if not by:
        return function(x)
    moved = x[by[0][0]]
    shift = tf.zeros(moved.shape[0] or tf.shape(moved)[:1], moved.dtype)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(shift)
        inner = of(function, _shifted(x, by[0], shift), by[1:])
        parts = tf.nest.flatten(inner)
        values = [tf.unstack(tf.reshape(part, (-1, part.shape[1:].num_elements())), axis=1) for part in parts]
    if (count := sum(map(len, values))) > _MOST_VALUES:
        raise ValueError(f"`derivative` takes up to {_MOST_VALUES} outputs, not {count}. Choose one with output=.")
    slopes = ([tape.gradient(value, shift, unconnected_gradients="zero") for value in part] for part in values)
    shaped = [
        tf.cast(tf.reshape(tf.stack(slope, 1), (-1, *part.shape[1:])), part.dtype)
        for slope, part in zip(slopes, parts, strict=True)
    ]
    return tf.nest.pack_sequence_as(inner, shaped)
