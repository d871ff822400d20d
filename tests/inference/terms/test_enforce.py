import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_banana as banana
from tests.helpers import BINARY, compiled, fitted, mlp, quick
from tests.inference.conjugate import assert_matches, problem
from tfp_banana.callbacks import SGHMC, SGLD, Enforce
from tfp_banana.knowledge import Bounds, Conserved, Ignore, Invariant, Knowledge, Monotone, NonIncreasing, Parity, Rule

POINT = np.float32([[1, 1, 0, 0]])


class ZeroAtPoint(Knowledge):
    def penalty(self, f, batch):
        return tf.reduce_sum(tf.square(f(POINT)))


@pytest.mark.every_case
@pytest.mark.parametrize("sampler", [SGHMC, pytest.param(SGLD, marks=pytest.mark.extra)])
def test_the_draws_are_those_of_one_density_whose_weight_meets_the_tolerance(sampler):
    task = problem("isotropic")
    model = task.model()
    callbacks = [Enforce(ZeroAtPoint(tolerance=0.1)), sampler(chains=8, draws=2000, thin=30)]
    history = pd.DataFrame(model.fit(task.x, task.y, callbacks=callbacks, verbose=0).history)
    np.testing.assert_allclose(history.loss, history.likelihood + history.prior + history.knowledge)
    weights = history.knowledge * len(task.x) / history.violation
    np.testing.assert_allclose(weights, weights[0], rtol=1e-3)
    assert history.violation.between(0.05, 0.1).all()
    mean, covariance = task.exact()
    direction = np.append(POINT, 1)
    tilted = np.linalg.inv(np.linalg.inv(covariance) + 2 * weights[0] * np.outer(direction, direction))
    assert_matches(model, 8, tilted @ np.linalg.solve(covariance, mean), tilted, tolerance=0.1)


def rows(count, seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.standard_normal((count, 3)), columns=["a", "b", "c"])
    return x.assign(group=np.digitize(x.b + rng.normal(size=count), [-0.7, 0.7]))


FEW, UNLABELED, HELD = rows(60, 0), rows(2000, 1), rows(2000, 2)
SCORE = 2 * FEW.a + FEW.b + np.sin(3 * FEW.c) + 0.5 * np.random.default_rng(3).normal(size=60)
TURNED = FEW[["b", "a", "c"]].to_numpy() * [1, -1, 1] + 0.2 * np.random.default_rng(4).normal(size=(60, 3))


def length(state):
    return tf.reduce_sum(state**2, 1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*in conflict with the labels")
@pytest.mark.parametrize(
    ("knowledge", "y", "loss"),
    [
        (Parity("group", tolerance=0.02), SCORE > 0, BINARY),
        (Rule("c > 1", then=1), SCORE > 0, BINARY),
        (Rule("c < -1", rate=0.1), SCORE > 0, BINARY),
        (Ignore("b", tolerance=0.01), SCORE > 0, BINARY),
        (Monotone(["a", "c"]), 900 + 50 * SCORE, "mse"),
        (Bounds(800, 1000), 900 + 50 * SCORE, "mse"),
        (Invariant(lambda batch: {"b": -batch["b"]}), SCORE, "mse"),
        (NonIncreasing(length, tolerance=0.01), TURNED, "mse"),
        (Conserved(length, tolerance=0.15), TURNED, "mse"),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, Knowledge) else "",
)
def test_each_class_holds_on_new_rows_and_the_labels_are_still_fitted(knowledge, y, loss):
    def fit(*callbacks):
        net = mlp(3, y.size // 60, 16)
        sampler = quick(burn_in=1000, chains=4, draws=25)
        return fitted(net, FEW, y, *callbacks, sampler, loss=loss, inputs=["a", "b", "c"])

    model = fit(Enforce(knowledge, UNLABELED))
    held, plain = (banana.audit(m, knowledge, rows(8000, 2), draws=16).iloc[0] for m in (model, fit()))
    assert held.holds and held.draws_mean < plain.draws_mean / 2
    assert np.corrcoef(model.predict(FEW).ravel(), np.ravel(y))[0, 1] > 0.5


@pytest.mark.extra
def test_the_order_of_callbacks_does_not_matter_and_a_saved_run_continues(tmp_path):
    def callbacks():
        return [Enforce(Monotone("a"), UNLABELED), quick(), Enforce(Bounds(-9, 9), weight=2.0)]

    models = [compiled(mlp(3, 1), "mse", inputs=["a", "b", "c"]) for _ in range(2)]
    models[0].fit(FEW, SCORE, epochs=2, steps_per_epoch=200, callbacks=callbacks(), verbose=0)
    models[1].fit(FEW, SCORE, epochs=1, steps_per_epoch=200, callbacks=callbacks()[::-1], verbose=0)
    models[1].save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    loaded.fit(FEW, SCORE, epochs=1, steps_per_epoch=200, callbacks=callbacks(), verbose=0)
    np.testing.assert_array_equal(loaded.predict_draws(HELD), models[0].predict_draws(HELD))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 2])
def test_a_chain_that_starts_wholly_the_wrong_way_is_turned_round(seed):
    x = np.linspace(-2, 2, 40)[:, None]
    with pytest.warns(banana.exceptions.KnowledgeWarning) as caught:
        model = fitted(mlp(1, 1), x, np.sin(x) - x, Enforce(Monotone(0)), quick(burn_in=1500), loss="mse", seed=seed)
    assert "in conflict" in str(caught[0].message)
    assert banana.audit(model, Monotone(0), x).draws_mean[0] < 0.1
