"""Rows that are added to reach a usual size count for nothing."""

import numpy as np
import pytest
import tensorflow as tf

import tfp_banana as banana
from tests.helpers import BINARY, LAST, SHORT_RUN, classes, compiled, fitted, mlp
from tfp_banana import knowledge
from tfp_banana.callbacks import SGLD, SummaryLikelihood
from tfp_banana.data import tables
from tfp_banana.knowledge.binding import Binding
from tfp_banana.support import padding

X, Y = classes(70)


def test_sizes_are_few_and_add_little_work():
    rows = np.arange(1, 5000)
    cheap, costly = (np.array([padding.size(int(count), cost) for count in rows]) for cost in (100, 2**19))
    assert (cheap >= rows).all() and (cheap <= np.maximum(1.25 * rows, rows + 63)).all() and len(set(cheap)) < 25
    assert (costly == rows).all()


@pytest.mark.parametrize(
    "piece",
    [
        knowledge.Ignore(LAST),
        knowledge.Invariant(lambda x: x[:, ::-1]),
        knowledge.Monotone([0], [1]),
        knowledge.Concave(0),
        knowledge.Slope(0, 0.1, 0.2),
        knowledge.Bounds(0.45, 0.55),
        knowledge.Near(np.full(70, 0.5), 0.01),
        knowledge.Rule(X[:, 0] > 0, rate=0.01),
        knowledge.Rule(X[:, 0] > 0, then=1),
        knowledge.Parity(X[:, 1] > 0),
    ],
    ids=str,
)
def test_knowledge_has_the_same_value(piece):
    predictor = compiled(mlp(outputs=1, activation="tanh"), BINARY)._state.build(tables.read(X))
    binding = Binding(piece, predictor, tables.read(X, "x"), 100, 0)
    weights = np.random.default_rng(1).standard_normal(predictor.layout.size)
    draw, longer = predictor.layout.unpack(tf.constant(weights, tf.float32)), binding.padded()
    expected = binding.evaluate(draw, binding.data)[:2]
    assert expected[0] > 0 and (len(longer.data["weight"]) > binding.rows or isinstance(piece, knowledge.Invariant))
    np.testing.assert_allclose(longer.evaluate(draw, longer.data)[:2], expected, 1e-4)


@SHORT_RUN
@pytest.mark.slow
def test_labels_and_a_summary_give_the_same_draws(monkeypatch):
    def draws():
        summary = SummaryLikelihood(banana.summary.from_class_fractions([0.2, 0.3, 0.5]), alpha=20)
        model = fitted(mlp(), X, Y, summary, SGLD(1e-3, chains=1, burn_in=0, draws=3, thin=2))
        return model.posterior_draws(weights=True)["weights"]

    longer = draws()
    monkeypatch.setattr(padding, "size", lambda rows, *_, **__: rows)
    np.testing.assert_allclose(longer, draws(), atol=1e-5)
