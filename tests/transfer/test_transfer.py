"""A prior moved to another network keeps its knowledge and its spread."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_banana as banana
from tests.helpers import BINARY, LAST, LOGITS, classes, compiled, fitted, line, mlp, pretrain, quick

X, Y = classes(300)
IGNORE = banana.knowledge.Ignore(LAST)
SHORT = {"epochs": 1, "steps_per_epoch": 4, "batch_size": 32, "verbose": 0}


def learn(net, knowledge, x, loss, y=None, **kwargs):
    model = compiled(net, loss, **kwargs)
    model.fit(x, y, callbacks=[pretrain(knowledge, x), *([] if y is None else [quick()])], verbose=0)
    return model.prior


def moved(prior, net, x, method="mmd", fit=None, **kwargs):
    transfer = banana.PriorTransfer(prior, net, method, seed=0, **{"rank": 4, **kwargs})
    transfer.compile(jit_compile=False if fit is SHORT else "auto")
    transfer.fit(x, **(fit or {"epochs": 5, "batch_size": 128, "verbose": 0}))
    return transfer.prior


def violation(prior, knowledge, x):
    return banana.audit(prior, knowledge, x).draws_mean.iloc[0]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """As its receiver has it: a file without the knowledge."""
    path = tmp_path_factory.mktemp("shared") / "prior.keras"
    learn(mlp(), IGNORE, X, LOGITS).save(path, include_knowledge=False)
    return banana.load_prior(path)


@pytest.fixture(scope="module")
def clinic():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"age": rng.normal(60, 15, 300), "lactate": rng.gamma(4, 0.5, 300)})
    rows["ward"] = rng.choice(["a", "b"], 300)
    tabular = banana.preprocessing.Tabular().adapt(rows)
    rising = banana.knowledge.Monotone(["lactate"])
    return rows, rising, learn(mlp(tabular.width, 1), rising, rows, BINARY, preprocess=tabular)


@pytest.mark.extra
def test_knowledge_of_gradients_carries_to_a_deeper_network(shared, tmp_path):
    def deeper():
        return keras.Sequential([keras.Input((4,)), *mlp(4, 12, 12, last="relu").layers, keras.layers.Dense(3)])

    net = deeper()
    before = net.get_weights()
    moved(shared, net, X).save(tmp_path / "deeper.keras")
    prior = banana.load_prior(tmp_path / "deeper.keras")
    assert all(map(np.array_equal, before, net.get_weights()))
    assert violation(prior, IGNORE, X) < 0.02 and 0.6 < prior.report["spread"] < 1.6

    x, x_test = X[:60].copy(), X[100:]
    x[:, 3] = 2.0 * (Y[:60] - 1)
    plain, informed = (fitted(deeper(), x, Y[:60], prior=p).predict(x_test).argmax(1) for p in (None, prior))
    assert np.mean(informed == Y[100:]) > max(0.85, np.mean(plain == Y[100:]) + 0.1)


@pytest.mark.parametrize(
    "method", ["mmd", *(pytest.param(m, marks=pytest.mark.slow) for m in ("mean", "moments", "swag"))]
)
def test_each_method_finds_the_mean_function_of_a_linear_prior(method):
    def linear():
        return keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])

    mean, scale = np.array([0.8, -0.5, 0.0, 0.3, 0.4]), np.array([0.2, 0.1, 0.3, 0.2, 0.1])
    prior = moved(
        banana.priors.LowRank(mean, scale), linear(), X, method, {"batch_size": 64, "verbose": 0}, source_net=linear()
    )
    # The source is seen through 512 draws, whose mean is off by 0.013 at most in one standard error.
    np.testing.assert_allclose(prior.distribution.mean(), mean, atol=0.06)
    if method == "mmd":
        np.testing.assert_allclose(prior.distribution.stddev(), scale, rtol=0.3)


@pytest.mark.slow
def test_matching_only_a_mean_of_zero_collapses_and_says_so(shared):
    with pytest.warns(banana.exceptions.KnowledgeWarning, match='collapsed.*method="mmd"'):
        moved(shared, mlp(hidden=16), X, "swag")


@pytest.mark.slow
def test_the_default_follows_a_prior_that_is_nearly_one_function():
    net, wider = mlp(4, 1, 16), mlp(4, 1, 32)
    source = banana.priors.LowRank(np.random.default_rng(0).normal(0, 0.6, net.count_params()), 0.003)
    prior = moved(source, wider, X, fit={"batch_size": 128, "verbose": 0}, source_net=net)
    old = compiled(net, BINARY, prior=source).predict_draws(X, "prior").mean(0)
    new = compiled(wider, BINARY, prior=prior).predict_draws(X, "prior").mean(0)
    assert np.std(new - old) < 0.1 * np.std(old)


@pytest.mark.slow
def test_a_step_runs_under_xla_and_reports_to_callbacks(shared):
    transfer = banana.PriorTransfer(shared, mlp(hidden=5), rank=2, seed=0)
    transfer.compile(jit_compile=True, steps_per_execution=2)
    history = transfer.fit(tf.data.Dataset.from_tensor_slices(X).batch(64), **SHORT)
    assert set(history.history) == {"loss", "outputs", "contrasts", "sensitivities"}
    step = tf.function(transfer.train_step, jit_compile=True, autograph=False)
    program = step.experimental_get_compiler_ir(tf.constant(0))("hlo")
    assert "dot(" in program and not any(f" {name}(" in program for name in ("send", "recv", "infeed", "outfeed"))


@pytest.mark.slow
def test_columns_go_by_name_and_to_source_converts(clinic):
    rows, rising, prior = clinic
    theirs = pd.DataFrame({"unit": rows.ward, "lactate_mg_dl": 9 * rows.lactate, "months": 12 * rows.age})

    def to_source(x):
        return {"age": x["months"] / 12, "lactate": x["lactate_mg_dl"] / 9, "ward": x["unit"]}

    tabular = banana.preprocessing.Tabular().adapt(theirs)
    new = moved(prior, mlp(tabular.width, 1, 16), theirs, to_source=to_source, preprocess=tabular)
    draws = compiled(mlp(tabular.width, 1, 16), BINARY, prior=new).predict_draws
    change = draws(theirs.assign(lactate_mg_dl=theirs.lactate_mg_dl + 5), "prior") - draws(theirs, "prior")
    assert np.mean(change > 0) > 0.85 and not new.knowledge

    same, shuffled = (moved(prior, mlp(4, 1, 5), x, "mean", SHORT) for x in (rows, rows.iloc[:, ::-1].assign(extra=1)))
    assert all(map(np.array_equal, same.get_weights(), shuffled.get_weights()))
    assert list(map(str, same.knowledge)) == [str(rising)]


@pytest.mark.parametrize("use", ["fit", pytest.param("transfer", marks=pytest.mark.slow)])
def test_other_columns_and_units_are_refused(clinic, use):
    rows, _, prior = clinic

    def meet(x, prior=prior):
        if use == "transfer":
            return moved(prior, mlp(4, 1, 5), x, "mean", SHORT)
        return fitted(mlp(4, 1), x, Y == 0, banana.callbacks.MAP(steps=2), loss=BINARY, prior=prior)

    with pytest.raises(ValueError, match=r"lacks \['lactate'\].*to_source"):
        meet(rows.rename(columns={"lactate": "lactic"}))
    with pytest.raises(ValueError, match="other units.*'lactate' runs from"):
        meet(rows.assign(lactate=9 * rows.lactate))
    with pytest.raises(ValueError, match="other units.*'age' runs from"):
        meet(rows.assign(age=(rows.age - 60) / 15))
    if use == "fit":
        meet(rows.assign(age=rows.age + 10, lactate=1.5 * rows.lactate))  # An older, sicker ward.
        meet(rows.assign(age=rows.age / 5), prior.without_ranges())


def test_arrays_in_other_units_are_refused(shared):
    with pytest.raises(ValueError, match="other units"):
        fitted(mlp(), 255 * X, Y, prior=shared)


@pytest.mark.slow
def test_the_target_map_moves_with_the_prior():
    x, y = line()
    prior = moved(learn(mlp(4, 1), IGNORE, x, "mse", y), mlp(4, 1, 5), x, "mean", SHORT)
    assert abs(np.median(compiled(mlp(4, 1, 5), "mse", prior=prior).predict_draws(x, "prior")) - 5000) < 300


@pytest.mark.parametrize(
    ("net", "arguments", "message"),
    [
        ((5, 3), {}, r"inputs of shape \(4,\).*\(5,\).*to_source"),
        ((4, 2), {}, r"outputs of shape \(3,\).*\(2,\)"),
        ((4, 3), {"method": "MMD2"}, "method"),
        ((4, 3), {"match": ["weights"]}, "match"),
        ((4, 3), {"draws": 1}, "draws"),
    ],
)
def test_mismatches_are_refused_at_once(shared, net, arguments, message):
    with pytest.raises(ValueError, match=message):
        banana.PriorTransfer(shared, mlp(*net), **arguments)


def test_misuse_is_named(shared):
    with pytest.raises(ValueError, match="source_net="):
        banana.PriorTransfer(banana.priors.Isotropic(1.0), mlp())
    with pytest.raises(ValueError, match="Call `fit"):
        banana.PriorTransfer(shared, mlp()).prior  # noqa: B018
    with pytest.raises(TypeError, match="transfer.prior.save"):
        banana.PriorTransfer(shared, mlp()).get_config()
    with pytest.raises(ValueError, match="returns 3 rows"):
        moved(shared, mlp(), X, to_source=lambda x: x[:3])
