"""Monotone by construction: the layer, and the estimators that build it."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_banana as banana
from tests.estimators.tables import QUICK, SIZES, loans, statuses
from tests.helpers import fitted, quick
from tfp_banana import likelihoods
from tfp_banana.estimators import BayesianClassifier, BayesianRegressor
from tfp_banana.exceptions import KnowledgeWarning
from tfp_banana.knowledge import Concave, Monotone, Order
from tfp_banana.layers import Monotonic

X, RISK = loans()
KNOWN = [Monotone("debt", "income"), Order("size", SIZES)]


@pytest.mark.parametrize("seed", range(5))
def test_any_weights_give_a_monotone_layer_whose_other_inputs_and_outputs_are_free(seed):
    rng, layer = np.random.default_rng(seed), Monotonic(2, [0], [1], [[5, 3, 4]], free_outputs=[1])
    layer.build((None, 6))
    layer.set_weights([rng.normal(0, 10.0 ** (seed - 3), own.shape) for own in layer.weights])
    x = np.hstack([rng.standard_cauchy((512, 3)), np.zeros((512, 3))]).astype("float32") - 0.3
    steps = [[0, 0, 0, 0, 0, 1], [1, 0, 0, 0, 0, 1], [1, -1, 0, 0, 0, 1], [1, -1, 0, 1, 0, 0], [1, -1, 0, 0, 1, 0]]
    rises = np.diff([layer(x + np.float32(own)) for own in steps], axis=0)
    assert (rises[..., 0] >= 0).all() and (rises[..., 0] > 0).any(1).all() and (rises[..., 1] < 0).any()
    assert np.any(layer(x + np.float32([0, 0, 1, 0, 0, 0])) != layer(x))


@pytest.mark.parametrize("kind", [BayesianClassifier, BayesianRegressor])
def test_what_is_built_in_is_not_enforced_as_well(kind, monkeypatch):
    seen = []
    monkeypatch.setattr(banana.BayesianModel, "fit", lambda *_, callbacks, **__: seen.append(len(callbacks)))
    for guarantee in (True, False):
        kind(KNOWN, guarantee=guarantee).fit(X, np.median(RISK) < RISK if kind is BayesianClassifier else RISK)
    assert seen == [0, 1]


@pytest.mark.slow
def test_the_layer_learns_a_step_and_a_free_column_that_turns():
    x = np.random.default_rng(0).uniform(-2, 2, (200, 2))
    y = np.tanh(4 * x[:, 0]) + np.abs(x[:, 1])
    noisy = y + np.random.default_rng(1).normal(0, 0.1, 200)
    model = fitted(keras.Sequential([keras.Input((2,)), Monotonic(1, 0)]), x, noisy, quick(burn_in=2000), loss="mse")
    assert np.sqrt(np.mean((model.predict(x)[:, 0] - y) ** 2)) < 0.08
    assert banana.audit(model, Monotone(0), x[:5], draws=2).detail[0].startswith("by construction")


@pytest.mark.slow
def test_a_guarantee_holds_far_from_the_data_in_each_draw_the_file_and_the_export(tmp_path):
    x = X.drop(columns="since")
    classifier = BayesianClassifier(KNOWN, guarantee=True, pos_label="bad", **QUICK).fit(x, statuses(RISK))
    assert classifier.score(x, statuses(RISK)) > 0.8
    classifier.model_.save(tmp_path / "model.keras")
    model = banana.load_model(tmp_path / "model.keras")
    report = banana.audit(model, [*KNOWN, Monotone("income"), Order("town", ["north", "south"])], x, draws=2)
    assert report.detail.str.startswith("by construction").tolist() == [True, True, False, False]

    rng, far = np.random.default_rng(0), x.sample(2048, replace=True, random_state=0)
    low = far.assign(debt=far.debt * rng.standard_cauchy(2048), income=far.income * rng.standard_cauchy(2048))
    high = low.assign(debt=low.debt + rng.exponential(1000, 2048), size="large")
    assert (model.predict_draws(high) >= model.predict_draws(low)).all()
    model.export(tmp_path / "served")
    served = tf.saved_model.load(str(tmp_path / "served"))
    kinds = {"debt": "float32", "income": "float32", "size": object, "town": object}
    before, after = (served.serve({k: own[k].to_numpy(kinds[k]) for k in own})["probability"] for own in (low, high))
    assert np.all(after >= before - 2e-7) and np.any(after > before)


@pytest.mark.slow
def test_an_order_of_several_levels_is_built_in_unasked_unless_it_has_a_tolerance():
    short = {"random_state": 0, "callbacks": [banana.callbacks.MAP(steps=50)]}
    built = BayesianRegressor(KNOWN[1], **short).fit(X, RISK)
    assert banana.audit(built, KNOWN[1], X, draws=1).detail[0].startswith("by construction")
    soft = BayesianRegressor(Order("size", SIZES, tolerance=0.9), **short).fit(X, RISK)
    assert "by construction" not in banana.audit(soft, KNOWN[1], X, draws=1).detail[0]


@pytest.mark.every_case
def test_an_ordered_categorical_and_changing_noise_are_built_in():
    x = X.assign(size=pd.Categorical(X["size"], SIZES[::-1], ordered=True))
    known, short = Monotone("debt", "size"), {"callbacks": [banana.callbacks.MAP(steps=50)]}
    regressor = BayesianRegressor(known, likelihoods.Heteroscedastic(), True, 0, **short).fit(x, RISK)
    assert banana.audit(regressor, [known, KNOWN[1]], x, draws=1).detail.str.startswith("by construction").all()


def test_a_reversed_guarantee_is_in_conflict_with_the_labels():
    with pytest.raises(KnowledgeWarning, match="in conflict with the labels.*debt"):
        BayesianRegressor(Monotone(decreasing="debt"), guarantee=True).fit(X, RISK)


def guaranteed(knowledge, likelihood=None):
    return BayesianRegressor(knowledge, likelihood, guarantee=True).fit(X, RISK)


REFUSALS = {
    r"not Concave\(debt\).*callbacks=\[Enforce": lambda: guaranteed([*KNOWN, Concave("debt")]),
    "needs something to guarantee": lambda: guaranteed(None),
    r"Give it as Order\('size'": lambda: guaranteed(Monotone("size")),
    "no level 'Large'.*'large'": lambda: guaranteed(Order("size", ["small", "Large"])),
    "opposite directions": lambda: guaranteed([Monotone("debt"), Monotone(decreasing=0)]),
    "one order only": lambda: guaranteed([Order("size", SIZES[:2]), Order("size", SIZES[1:])]),
    "cannot tell whether the mean": lambda: guaranteed(KNOWN, likelihoods.FromDistribution(print)),
    "two classes at most": lambda: BayesianClassifier(KNOWN[0], guarantee=True).fit(X, X["size"].to_numpy()),
    "each once": lambda: Monotonic(1, [0], [0]),
    "names input 3": lambda: Monotonic(1, [3])(np.zeros((2, 3))),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_cannot_be_built_in_is_refused_with_a_remedy(message):
    with pytest.raises(ValueError, match=message):
        REFUSALS[message]()
