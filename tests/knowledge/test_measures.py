"""Each measure against a hand computation on a linear model, through `audit`."""

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.special
import tensorflow as tf

import tfp_banana as banana
from tests.helpers import BINARY, LOGITS, classes, compiled, fitted, mlp, pretrain, quick
from tfp_banana.knowledge import Bounds, Conserved, Ignore, Invariant, Knowledge, Monotone, NonIncreasing, Parity, Rule

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.standard_normal((3000, 3)), columns=["a", "b", "c"])
FRAME["group"] = np.select([FRAME.a > 0.5, FRAME.a < -1], ["high", "low"], "middle")
X, WEIGHTS = FRAME[["a", "b", "c"]].to_numpy(), np.array([2.0, -1.0, 0.5])
SCORE = X @ WEIGHTS
P = scipy.special.expit(SCORE)


def linear(kernel, activation=None):
    kernel = np.reshape(kernel, (3, -1))
    net = keras.Sequential([keras.Input((3,)), keras.layers.Dense(kernel.shape[1], activation)])
    net.set_weights([kernel, np.zeros(kernel.shape[1])])
    return net


def audit(knowledge, net=None, loss=BINARY):
    return banana.audit(net or linear(WEIGHTS), knowledge, FRAME, inputs=["a", "b", "c"], loss=loss).iloc[0]


def squares(state):
    return tf.reduce_sum(state**2, 1)


MEANS = pd.Series(P).groupby(FRAME.group).mean()
CASES = [
    (Parity("group"), MEANS.high - MEANS.low, 3000),
    (Parity("group", ["middle", "low"]), MEANS.middle - MEANS.low, (FRAME.group != "high").sum()),
    (Parity(lambda batch: batch["b"] > 0), P[X[:, 1] <= 0].mean() - P[X[:, 1] > 0].mean(), 3000),
    (Rule("b > 0 and group != 'low'", then=1), (P < 0.5)[(X[:, 1] > 0) & (X[:, 0] >= -1)].mean(), None),
    (Rule(X[:, 2] > 0, then=0), (P > 0.5)[X[:, 2] > 0].mean(), (X[:, 2] > 0).sum()),
    (Rule("a > 1", rate=0.3), P[X[:, 0] > 1].mean() - 0.3, None),
    (Rule(None, rate=(0.7, 0.8)), 0.7 - P.mean(), 3000),
    (Rule(None, rate=(0.2, 0.8)), 0, 3000),
    (Monotone(["a", "b"], "c"), 2 / 3, 3000),
    (Monotone([0], [1]), 0, 3000),
    (Bounds(0.1, 0.8), np.mean((P < 0.1) | (P > 0.8)), 3000),
    (Bounds(high=0.5, when="c < 0"), (P > 0.5)[X[:, 2] < 0].mean(), None),
    (Ignore("b"), 1 / 5.25, 3000),
    (lambda f, batch: tf.square(f.mean(batch)[:, 0] - batch["c"]), np.mean((P - X[:, 2]) ** 2), 3000),
]


@pytest.mark.parametrize(("knowledge", "expected", "rows"), CASES, ids=lambda value: str(value)[:20])
def test_measure(knowledge, expected, rows):
    found = audit(knowledge)
    expected = np.ceil(expected) if isinstance(knowledge, Monotone) else expected  # An audit takes the worst column.
    assert found.violation == pytest.approx(expected, abs=1e-4)
    assert found.draws_low == found.draws_high == pytest.approx(found.violation, abs=1e-6)
    assert found.holds == (expected == 0) and rows in (None, found.rows)
    assert found.spread == pytest.approx(P.std(), rel=0.1)


def test_swapping_and_transforms_measure_a_share_of_variance():
    swapped = audit(Ignore("b", method="swap"))
    assert swapped.violation == pytest.approx(1 / 5.25, abs=4 * swapped.std_error)
    flipped = audit(Invariant(lambda batch: {**batch, "c": -batch["c"]}))
    assert flipped.violation == pytest.approx(0.5 / 5.25, abs=4 * flipped.std_error)


def test_laws_are_in_the_units_of_the_quantity():
    matrix = np.diag([1.1, 0.9, 1.0])
    gain = ((X @ matrix) ** 2 - X**2).sum(1)
    assert audit(NonIncreasing(squares), linear(matrix), "mse").violation == pytest.approx(
        gain.clip(0).mean(), rel=1e-4
    )
    by_name = Conserved(lambda s: s["a"] ** 2 + s["b"] ** 2 + s["c"] ** 2, change=True)
    found = audit(by_name, linear(matrix - np.eye(3)), "mse")
    assert found.violation == pytest.approx(np.abs(gain).mean(), rel=1e-4)
    assert found.std_error == pytest.approx(np.abs(gain).std() / np.sqrt(3000), rel=0.35)


def test_the_standard_error_of_a_gap():
    found, groups = audit(Parity("group", ["high", "low"])), pd.Series(P).groupby(FRAME.group)
    assert found.std_error == pytest.approx(np.hypot(*groups.sem()[["high", "low"]]), rel=0.35)
    assert f"high {MEANS.high:.3g}" in found.detail


def test_output_picks_a_class_and_a_plain_models_meaning_is_inferred():
    net = linear(np.eye(3), "softmax")
    assert audit(Monotone("a", "b", output=0), net, None).violation == 0
    assert audit(Monotone("a", output=2), net, None).violation == 1
    expected = (X.argmax(1) != 2)[X[:, 2] > 0].mean()
    assert audit(Rule("c > 0", then=2), linear(np.eye(3)), LOGITS).violation == pytest.approx(expected, abs=1e-4)
    assert audit(Bounds(-1, 1, output=1), linear(np.eye(3)), None).violation == pytest.approx(
        np.mean(np.abs(X[:, 1]) > 1)
    )
    with pytest.raises(ValueError, match="which of the 3 classes"):
        audit(Monotone("a"), net, None)


def test_columns_in_other_units_weigh_the_same():
    frame = FRAME.assign(b=1000 * FRAME.b)[["a", "b", "c"]]
    found = banana.audit(linear(WEIGHTS / [1, 1000, 1]), Ignore("b"), frame, loss=BINARY)
    assert found.violation[0] == pytest.approx(1 / 5.25, rel=0.1)


def test_a_constant_function_never_passes():
    found = audit(Parity("group"), linear(np.zeros(3)))
    assert found.violation < 1e-5 and not found.holds and "constant" in found.detail


def test_own_knowledge_has_its_own_measure():
    class Centred(Knowledge):
        unit = "probability"

        def penalty(self, f, batch):
            return tf.square(tf.reduce_mean(f(batch)))

        def measure(self, f, batch):
            return tf.reduce_mean(f.mean(batch))

    found = audit(Centred(tolerance=0.9, name="mine"))
    assert (found.knowledge, found.unit, found.holds) == ("mine", "probability", True)
    assert found.violation == pytest.approx(P.mean(), abs=1e-5)
    assert found.std_error == pytest.approx(P.std() / np.sqrt(3000), rel=0.35)


@pytest.mark.slow
def test_a_posterior_and_a_prior_from_a_file(tmp_path):
    x, y = classes()
    groups, knowledge = x[:, 0] > 0, Ignore([3])
    model = fitted(mlp(outputs=1), x, y == 0, pretrain(knowledge), quick(), loss=BINARY)
    p = scipy.special.expit(model.predict_draws(x)[..., 0])
    gaps = p[:, groups].mean(1) - p[:, ~groups].mean(1)
    found = banana.audit(model, [Parity(groups), knowledge], x)
    np.testing.assert_allclose(
        found.loc[0, ["violation", "draws_low"]].astype(float), [gaps.mean(), np.quantile(gaps, 0.05)], atol=1e-5
    )
    assert found.holds.tolist() == [False, True] and not found.isna().any(axis=None)
    model.prior.save(tmp_path / "prior.keras")
    loaded = banana.load_prior(tmp_path / "prior.keras")
    from_file = banana.audit(loaded, loaded.knowledge, x)
    assert from_file.draws_mean[0] == pytest.approx(banana.audit(model.prior, knowledge, x).draws_mean[0])
    assert (
        from_file.draws_mean[0]
        < banana.audit(compiled(mlp(outputs=1), BINARY), knowledge, x, source="prior").draws_mean[0] / 50
    )


@pytest.mark.parametrize(("knowledge", "expected"), [case[:2] for case in CASES[:-1]], ids=lambda v: str(v)[:20])
def test_own_knowledge_can_call_built_in_knowledge(knowledge, expected):
    assert audit(lambda f, batch: 2 * knowledge.measure(f, batch)).violation == pytest.approx(2 * expected, abs=2e-4)


@pytest.mark.extra
def test_built_in_knowledge_takes_any_callable_and_can_be_subclassed():
    net = linear(WEIGHTS, "sigmoid")
    with tf.GradientTape() as tape:
        penalty = Ignore([1]).penalty(net, X)
    assert float(penalty) == pytest.approx(1 / 5.25, rel=1e-4)
    assert float(tape.gradient(penalty, net.trainable_weights[0])[1, 0]) == pytest.approx(-2 * 4.25 / 5.25**2, rel=1e-3)
    assert float(Rule(X[:, 2] > 0, then=0).measure(net, X)) == pytest.approx((P > 0.5)[X[:, 2] > 0].mean(), abs=1e-4)

    class Both(Ignore):
        def penalty(self, f, batch):
            return super().penalty(f, batch) + Ignore([0]).penalty(f, batch)

    model = compiled(mlp())
    model.fit(classes()[0], callbacks=[pretrain(Both([3], tolerance=0.005))], verbose=0)
    scale = model.prior.distribution.stddev().numpy()[:32].reshape(4, 8).mean(1)
    assert scale[[0, 3]].max() < scale[[1, 2]].min() / 4


@pytest.mark.parametrize(("rates", "expected"), [((0, 0, 1), 1 / 300), ((0.2, 0.4, 1), 0.3)], ids=["fixed", "varying"])
def test_a_mask_that_varies_by_row_is_not_asked_to_give_up_the_subject(rates, expected):
    mask = (np.arange(3000)[:, None] + 0.5) / 3000 < rates
    assert banana.audit(linear(WEIGHTS), Ignore(mask), X).tolerance[0] == pytest.approx(expected, rel=0.3)
