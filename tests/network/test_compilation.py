"""What is compiled, how, and how often."""

import signal
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfp_banana as banana
from tests.helpers import BINARY, LAST, SHORT_RUN, classes, compiled, fitted, line, mlp, pretrain, quick, run_python
from tfp_banana.callbacks import MAP, SGLD, SWAG, Enforce, SummaryLikelihood, Variational
from tfp_banana.inference import kernel
from tfp_banana.knowledge import Bounds, Ignore, Rule, Slope
from tfp_banana.network import compiler, convolutions

RNG = np.random.default_rng(0)
TOKENS = RNG.integers([0, 1, 1, 1], 6, size=(80, 4))  # Only the first can be padding.
IMAGES = RNG.standard_normal((80, 6, 4, 1)).astype("float32")


def embedding():
    return keras.Sequential(
        [keras.Input((4,), dtype="int32"), layers.Embedding(6, 4), layers.Flatten(), layers.Dense(1)]
    )


def lstm():
    tokens = [keras.Input((4,), dtype="int32"), layers.Embedding(6, 4, mask_zero=True)]
    return keras.Sequential([*tokens, layers.LSTM(8), layers.Dense(1)])


def attention():
    tokens = keras.Input((4,), dtype="int32")
    hidden = layers.Embedding(6, 8)(tokens)
    hidden = layers.LayerNormalization()(hidden + layers.MultiHeadAttention(2, 4, dropout=0.5)(hidden, hidden))
    return keras.Model(tokens, layers.Dense(1)(layers.Flatten()(hidden)))


def convolution():
    hidden = [layers.Conv2D(3, 3, padding="same", activation="tanh"), layers.MaxPooling2D(), layers.Flatten()]
    return keras.Sequential([keras.Input((6, 4, 1)), *hidden, layers.Dense(1)])


@pytest.fixture
def graphs(monkeypatch):
    """The outermost graphs that are built, each with its arguments."""
    built, trace = [], compiler.OverDraws.trace

    def noting(self, caller, *arguments):
        built.append((self, trace(self, caller, *arguments), arguments))
        return built[-1][1]

    monkeypatch.setattr(compiler.OverDraws, "trace", noting)
    monkeypatch.setattr(compiler, "SHARED", {})
    return built


def assert_on_the_device(graphs):
    """Each graph is one XLA program that never calls back to the host."""
    assert graphs
    for over_draws, graph, arguments in graphs:
        assert over_draws.jit_whole and graph.function_def.attr["_XlaMustCompile"].b
        program = tf.function(graph, jit_compile=True, autograph=False).experimental_get_compiler_ir(*arguments)("hlo")
        assert not any(word in program for word in (" send(", " recv(", " infeed(", " outfeed(", "callback"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "callbacks",
    [
        [pretrain(steps=3), quick(burn_in=3, draws=1), Enforce(Ignore(LAST), weight=1)],
        [pretrain(steps=3, beta=1, sigma=0.1), Variational(rank=2, steps=3)],
        [pretrain(steps=4, components=2), SWAG(warm_up=3, steps=4, thin=2)],
        [MAP(steps=3), SummaryLikelihood(banana.summary.from_class_fractions([0.2, 0.3, 0.5]))],
    ],
    ids=["SGHMC", "Variational", "SWAG", "MAP"],
)
@pytest.mark.filterwarnings("ignore::tfp_banana.exceptions.KnowledgeWarning")
def test_each_training_graph_compiles_under_xla(callbacks, graphs):
    compiled(mlp()).fit(*classes(), batch_size=32, callbacks=callbacks, verbose=0)
    assert_on_the_device(graphs)


@pytest.mark.slow
@pytest.mark.parametrize("make", [embedding, lstm, attention, convolution])
@SHORT_RUN
def test_other_networks_take_the_fast_path_and_it_is_right(make, graphs, tmp_path):
    x, y = (IMAGES, IMAGES[:, :2, :2].mean((1, 2, 3)) > 0) if make is convolution else (TOKENS, TOKENS[:, 3] > 2)
    mask = np.broadcast_to(LAST if make is convolution else LAST[::-1], x.shape[1:3])
    model = compiled(make(), BINARY)
    model.fit(x, y, callbacks=[pretrain(Ignore(mask, tolerance=0.05), draws=4), quick(burn_in=500)], verbose=0)
    assert np.mean((model.predict(x)[:, 0] > 0) == y) > 0.9
    assert_on_the_device(graphs)
    assert all(over_draws._vectorize == (make in (embedding, attention)) for over_draws, _, _ in graphs)
    model.export(tmp_path / "served")
    served = tf.saved_model.load(str(tmp_path / "served"))
    rows = x if make is convolution else x.astype("int32")
    np.testing.assert_allclose(served.serve(rows)["prediction"], model.predict(x), atol=1e-4)

    found = []
    for eager in (False, True):
        model = banana.BayesianModel(make(), seed=0)
        model.compile(loss=BINARY, run_eagerly=eager)
        model.fit(x, y, callbacks=[SGLD(1e-3, chains=2, burn_in=0, draws=3, thin=1)], epochs=3, verbose=0)
        found.append(model.predict_draws(x))
    np.testing.assert_allclose(*found, atol=1e-3)


@pytest.mark.extra
@pytest.mark.filterwarnings("error:The object being serialized")
def test_an_eager_fit_takes_an_activation_that_cannot_be_traced():
    net = keras.Sequential([keras.Input((4,)), layers.Dense(2, lambda x: x * (x.numpy() > 0)), layers.Dense(1)])
    model, x, y = banana.BayesianModel(net, seed=0), classes(9)[0], np.arange(9) % 2
    model.compile(loss=BINARY, run_eagerly=True)
    model.fit(x, y, callbacks=[Enforce(Ignore([0]), weight=1), SGLD(1e-3, burn_in=0, draws=2, thin=1)], verbose=0)
    assert np.isfinite(model.predict(x)).all()


@pytest.mark.parametrize("padding", ["valid", "same"])
@pytest.mark.parametrize(
    ("size", "strides", "rate"),
    [((3, 2), (1, 1), (2, 3)), ((2, 3), (3, 2), (1, 1)), ((4, 1), (2, 5), (1, 1))],
    ids=str,
)
def test_a_product_is_the_convolution(size, strides, rate, padding):
    layer = layers.Conv2D(3, size, strides, padding, dilation_rate=rate, use_bias=False)
    x = tf.constant(RNG.standard_normal((2, 9, 8, 2)), tf.float32)
    np.testing.assert_allclose(layer(x), convolutions.product(layer, x, layer.kernel.value), atol=1e-5)
    assert convolutions.is_thin(layer)


@pytest.mark.every_case
@pytest.mark.filterwarnings("ignore:The labels, which run")
def test_other_rows_of_the_same_shape_give_their_own_posterior_from_the_same_graphs(graphs):
    def fit(model, seed):
        x, y = line(seed=seed)
        model.fit(x, y * (1 + seed), batch_size=16, callbacks=[quick(burn_in=50, draws=2)], verbose=0)
        return model.predict_interval(x)

    used, fresh = (compiled(mlp(outputs=1), "mse", target=(5000, 500)) for _ in range(2))
    fit(used, 0)
    graphs.clear()
    found = fit(used, 1)
    assert not graphs
    np.testing.assert_array_equal(found, fit(fresh, 1))


@pytest.mark.slow
def test_a_users_own_code_is_never_taken_for_the_last_fits():
    """Two objects of one class look alike from outside."""

    class Towards:
        def __init__(self, level):
            self.level = level

        def __call__(self, first, second):
            return tf.square((first(second) if callable(first) else second) - self.level)

    model, unlabeled = banana.BayesianModel(mlp(outputs=1), seed=0, target=None), line(seed=9)[0]
    for seed, level in enumerate([1.0, -1.0]):
        model.compile(loss=banana.likelihoods.FromLoss(Towards(level)))
        model.fit(line(seed=seed)[0], np.zeros(80), callbacks=[MAP(steps=300)], verbose=0)
        assert model.predict(unlabeled).mean() == pytest.approx(level, abs=0.1)
    model.compile(loss=banana.likelihoods.Gaussian(100))
    for seed, level in enumerate([1.0, -1.0]):
        callbacks = [MAP(steps=300), Enforce(Towards(level), unlabeled, weight=100)]
        with pytest.warns(banana.exceptions.KnowledgeWarning, match="collapsed"):
            model.fit(line(seed=seed)[0], np.zeros(80), callbacks=callbacks, verbose=0)
        assert model.predict(unlabeled).mean() == pytest.approx(level, abs=0.1)


SECOND_CALLS = """
import os, warnings
os.environ["XLA_FLAGS"] = "--xla_dump_to=dump"
warnings.simplefilter("ignore")
import tensorflow as tf
from tests.helpers import *
from tfp_banana.callbacks import *

traced, init = [], tf.__internal__.FuncGraph.__init__
def counting(self, name, *args, **kwargs):
    traced.append(name)
    init(self, name, *args, **kwargs)
tf.__internal__.FuncGraph.__init__ = counting

unlabeled, knowledge = classes(300)[0], banana.knowledge.Ignore(LAST)
sampled, descended, cycled = compiled(mlp(), metrics=["accuracy"]), compiled(mlp()), compiled(mlp())
transfer = banana.PriorTransfer(banana.priors.Isotropic(0.5), mlp(), "mean", source_net=mlp(), rank=2)
for seed in range(2):
    x, y = classes(seed=seed)
    stop = keras.callbacks.EarlyStopping(restore_best_weights=True)
    callbacks = [pretrain(x=unlabeled, steps=20), Enforce(knowledge, unlabeled), quick(draws=8 + seed), stop]
    sampled.fit(x, y, batch_size=32, validation_data=(x, y), callbacks=callbacks, verbose=0)
    sampled.predict(x), sampled.predict_proba(x[: 7 + seed]), sampled.predict_draws(x)
    descended.fit(x, y, callbacks=[Variational(steps=10)], verbose=0)
    cycled.fit(*classes(), callbacks=[quick(cycle_length=8, burn_in=10)], epochs=1, verbose=0)
    transfer.fit(unlabeled, epochs=1 + seed, steps_per_epoch=2, verbose=0)
    print(len(traced), len(os.listdir("dump")))
"""


@pytest.mark.slow
def test_a_second_fit_or_predict_traces_and_compiles_nothing(tmp_path):
    first, second = run_python(SECOND_CALLS, cwd=tmp_path).splitlines()
    assert first == second and min(map(int, first.split())) > 0


@pytest.mark.filterwarnings("ignore::tfp_banana.exceptions.KnowledgeWarning")
@pytest.mark.slow
@pytest.mark.parametrize("method", [quick(burn_in=50, draws=2), Variational(steps=10)])
def test_another_model_of_one_shape_takes_the_graphs_and_none_of_the_values(method, graphs):
    def fit(seed):
        (x, y), base = classes(seed=seed), banana.priors.FanIn(1 + seed).with_learned_scales()
        rising = banana.knowledge.Monotone(seed, output=0, tolerance=0.1 + seed / 10)
        model = compiled(mlp(), seed=seed, prior=base)
        model.fit(x, y, 32, callbacks=[pretrain(rising, steps=10), Enforce(rising, weight=1 + seed), method], verbose=0)
        return model.predict_draws(x)

    fit(0)
    graphs.clear()
    shared = fit(1)
    assert not graphs
    compiler.SHARED.clear()
    np.testing.assert_array_equal(shared, fit(1))


NUMBERS = {
    "Bounds": lambda n: ("mse", Enforce(Bounds(-20 - n, 500 + n))),
    "Slope": lambda n: ("mse", Enforce(Slope(0, -5 - n, 300 + n))),
    "then": lambda n: ("mse", Enforce(Rule(None, then=n), weight=1e-3)),
    "rate": lambda n: (BINARY, Enforce(Rule(None, rate=0.3 + n / 10))),
    "summary": lambda n: (BINARY, SummaryLikelihood(banana.summary.from_prevalence(0.3 + n / 10), alpha=100 + n)),
    "noise": lambda n: (banana.likelihoods.StudentT(20 + n, df=3 + n), keras.callbacks.Callback()),
}


@pytest.mark.filterwarnings("ignore::tfp_banana.exceptions.KnowledgeWarning")
@pytest.mark.slow
@SHORT_RUN
@pytest.mark.parametrize("case", NUMBERS)
def test_other_numbers_labels_and_rows_take_the_same_graphs_and_none_of_the_values(case, graphs):
    def fit(n):
        (x, y), (loss, callback) = line(80 + 3 * n, seed=n), NUMBERS[case](n)
        y = y > 5000 if loss is BINARY else y - 5000
        sampler = quick(burn_in=50 + n, draws=2 + n, temperature=1 - n / 10)
        return fitted(mlp(outputs=1), x, y, callback, sampler, loss=loss, prior=banana.priors.FanIn()).predict_draws(x)

    fit(0)
    assert_on_the_device(graphs)
    graphs.clear()
    shared = fit(1)
    assert not graphs
    if case in ("rate", "noise"):
        compiler.SHARED.clear()
        np.testing.assert_array_equal(shared, fit(1))


def test_a_small_fit_compiles_one_loop_and_prints_nothing(graphs, caplog):
    compiled(mlp()).fit(*classes(), verbose=0)
    assert len(graphs) == 1 and graphs[0][0].jit_whole and "retracing" not in caplog.text


@SHORT_RUN
def test_without_jit_compile_no_graph_asks_for_xla(graphs):
    (model := banana.BayesianModel(mlp(outputs=1))).compile(loss="mse", jit_compile=False)
    model.fit(*line(), callbacks=[quick(burn_in=5, draws=2, thin=1)], verbose=0)
    texts = [graph.graph.as_graph_def().SerializeToString() for _, graph, _ in graphs]
    assert any(b"Erfinv" in own for own in texts) and not any(b"_XlaMustCompile\x12\x02(\x01" in own for own in texts)


def test_chains_take_the_same_steps_on_several_cores(monkeypatch):
    def draws():
        sampler = SGLD(1e-3, chains=4, burn_in=0, draws=3, thin=2)
        return fitted(mlp(), *classes(), sampler).posterior_draws(weights=True)["weights"]

    apart = draws()
    monkeypatch.setattr(kernel, "_lanes", lambda *_: 1)
    np.testing.assert_allclose(apart, draws(), atol=1e-5)
    assert np.abs(apart[0] - apart[1]).min() > 0


def test_ctrl_c_does_not_wait_for_a_compiled_call(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    released, finished = threading.Event(), threading.Event()

    def long_step(value):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(60)
        finished.set()
        return value

    def one_draw(draw):
        return tf.numpy_function(long_step, [draw], draw.dtype)

    over_draws = compiler.OverDraws(one_draw, tf.zeros(1), mode=compiler.Mode())
    with pytest.raises(KeyboardInterrupt):
        over_draws.run(compiler.OverDraws.__call__, over_draws, np.zeros((1, 1), "float32"))
    assert not finished.is_set()
    released.set()
    assert finished.wait(60)
