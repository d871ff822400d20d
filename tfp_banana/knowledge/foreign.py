"""Lets built-in knowledge be evaluated on any callable, such as a plain Keras model."""

import types
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_banana.data import tables
from tfp_banana.data.inputs import Encoder, Field, Schema
from tfp_banana.knowledge.function import Function
from tfp_banana.knowledge.rows import Rows
from tfp_banana.knowledge.selection import Selection
from tfp_banana.likelihoods import Bernoulli, Categorical, Gaussian, Likelihood
from tfp_banana.likelihoods.losses import from_activation
from tfp_banana.prediction.heads import Head


def _meaning(f: Any, batch: Any, output: tf.Tensor) -> Likelihood:
    """What the output is, judged by `f.mean` or the last activation."""
    if (squashed := from_activation(output)) is not None:
        return squashed
    mean = f.mean(batch) if hasattr(f, "mean") else output
    kinds = (kind for kind in (Bernoulli(), Categorical()) if np.allclose(kind.mean(output, {}), mean, atol=1e-5))
    return next(kinds, Gaussian(1.0))


def adopt(f: Any, batch: Any) -> Function:
    """`f`, a function with one output, on the rows of an eager `batch`."""
    if not tf.executing_eagerly():
        raise ValueError(
            "Built-in knowledge prepares its rows outside the compiled loop. Inside your own penalty, pass it the "
            "`f` and `batch` that you were given, unchanged."
        )
    table = tables.read(batch, "batch")
    floats = "float64" if tf.is_tensor(batch) and batch.dtype == tf.float64 else "float32"
    fields = [Field(k, "string" if tables.is_text(v) else floats, v.shape[1:]) for k, v in table.columns.items()]
    layout = {"array": "tensor", "list": "list", "named": "dict"}[table.kind]
    encoder = Encoder(Schema(table.kind, layout, tuple(fields)), None, None)
    inputs = encoder(encoder.raw(table))
    output = f(inputs)
    heads = [Head("output", tuple(output.shape[1:]), output.dtype.name, likelihood=_meaning(f, inputs, output))]
    index = np.arange(len(table))
    rows = Rows(table, index, index, encoder, Selection.of(heads, None, ""), "", np.random.default_rng(0))
    predictor: Any = types.SimpleNamespace(heads=heads, encoder=encoder, dtype=output.dtype.name, is_masked=False)
    data = {"weight": tf.ones(len(table), output.dtype), "index": tf.range(len(table))}
    return Function(predictor, lambda features, _: [heads[0].output(f(features), {})], rows, data, None, {})
