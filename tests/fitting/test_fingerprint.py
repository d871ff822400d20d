"""Earlier work is reused only for a request that is shown to be the same."""

import functools
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow_probability import distributions as tfd

import tfp_banana as banana
from tests.helpers import LAST, SHORT_RUN, classes, compiled, mlp, pretrain, steps
from tfp_banana.callbacks import MAP, Enforce, Kernel, Sampler
from tfp_banana.data import tables
from tfp_banana.data.inputs import Encoder
from tfp_banana.fitting import fingerprint
from tfp_banana.fitting.checkpoint import differences
from tfp_banana.fitting.data import Training
from tfp_banana.fitting.plan import Plan
from tfp_banana.knowledge import Bounds, Ignore, Invariant, Knowledge, Monotone, NonIncreasing, Parity, Rule
from tfp_banana.likelihoods import FromDistribution, FromLoss, Gaussian

X = classes(40)[0]
SETTINGS, LEVEL = {"level": 0.5}, 0.5


def by_closure(monkeypatch):
    level = 0.5

    def change():
        nonlocal level
        level = 1.0

    return lambda: level, change


def by_global(monkeypatch):
    return lambda: LEVEL, lambda: monkeypatch.setitem(globals(), "LEVEL", 1.0)


def by_global_dict(monkeypatch):
    return lambda: SETTINGS["level"], lambda: monkeypatch.setitem(SETTINGS, "level", 1.0)


def by_attribute(monkeypatch):
    settings = types.SimpleNamespace(_level=0.5)
    return lambda: settings._level, lambda: setattr(settings, "_level", 1.0)


def by_bound_method(monkeypatch):
    class Dial:
        level = 0.5

        def read(self):
            return self.level

    return (dial := Dial()).read, lambda: setattr(dial, "level", 1.0)


def by_captured_array(monkeypatch):
    levels = np.full(5000, 0.5, "float32")  # Long enough for `repr` to leave its middle out.
    return lambda: tf.constant(levels)[2500], lambda: levels.put(2500, 1.0)


def by_variable(monkeypatch):
    level = tf.Variable(0.5)
    return level.read_value, lambda: level.assign(1.0)


def predictor_of(net, loss="mse"):
    return compiled(net, loss, target=None)._state.build(tables.read(X))


PREDICTOR = functools.cache(lambda: predictor_of(mlp(outputs=4)))


def of_knowledge(knowledge, predictor=None, x=X):
    (request,) = Plan.of([Enforce(knowledge)]).terms
    bind = functools.partial(request.settings.bind, request.pieces, predictor or PREDICTOR(), tables.read(x), 0)
    return fingerprint.of_knowledge([], request.pieces, bind)


def of_likelihood(loss):
    return fingerprint.of_likelihood(predictor_of(mlp(outputs=1), loss).heads[0], "float32:1")


def in_a_subclass(read):
    class Mine(Knowledge):
        def penalty(self, f, batch):
            return tf.square(f(batch))

        def measure(self, f, batch):
            return tf.abs(f(batch) - read())

    return of_knowledge(Mine())


def in_a_gradient(read):
    @tf.custom_gradient
    def same(value):
        return value, lambda gradient: gradient * read()

    return of_knowledge(lambda f, x: tf.square(same(f(x))))


def in_a_loop(read):
    def phi(f, x):
        return tf.while_loop(lambda i, _: i < 3, lambda i, value: (i + 1, value * read()), (0, tf.square(f(x))))[1]

    return of_knowledge(phi)


def in_a_kernel(read):
    class Mine(Kernel):
        def step(self, state, energy, key):
            return state, energy(state["position"])

        def tune(self, state, window):
            return {"position": state["position"] * read()}

    return Sampler(Mine())._settings.code_hashes(PREDICTOR())[0]


def in_the_network(read):
    net = keras.Sequential([keras.Input((4,)), keras.layers.Lambda(lambda x: x * read()), keras.layers.Dense(1)])
    return fingerprint.of_network(predictor_of(net))


PLACES = {
    "when": lambda read: of_knowledge(Rule(lambda x: x[:, 0] > float(read()), then=1, output=0)),
    "groups": lambda read: of_knowledge(Parity(lambda x: x[:, 0] > float(read())), x=classes(400)[0]),
    "mask": lambda read: of_knowledge(Ignore(lambda x: x > float(read()))),
    "transform": lambda read: of_knowledge(Invariant(lambda x: x + float(read()))),
    "quantity": lambda read: of_knowledge(NonIncreasing(lambda s: tf.nn.relu(s - 1e6 * tf.cast(read(), s.dtype)))),
    "a threshold that no draw reaches": lambda read: of_knowledge(lambda f, x: tf.nn.relu(f(x) - 1e6 * read())),
    "nested": lambda read: of_knowledge(lambda f, x: read() * Invariant(np.negative).penalty(f, x)),
    "loss": lambda read: of_likelihood(FromLoss(lambda y, output: tf.square(y - output - read()))),
    "make": lambda read: of_likelihood(FromDistribution(lambda output: tfd.Normal(output, read()))),
    **{place.__name__: place for place in (in_a_subclass, in_a_gradient, in_a_loop, in_a_kernel, in_the_network)},
}
WAYS = [by_closure, by_global, by_global_dict, by_attribute, by_bound_method, by_captured_array, by_variable]
QUICK = {(place, WAYS[i % len(WAYS)]) for i, place in enumerate(PLACES)}


@pytest.mark.parametrize(
    ("place", "way"),
    [pytest.param(p, w, marks=[] if (p, w) in QUICK else pytest.mark.slow) for p in PLACES for w in WAYS],
)
def test_the_hash_follows_whatever_the_code_reads_and_nothing_else(place, way, monkeypatch):
    read, change = way(monkeypatch)
    first, again = PLACES[place](read), PLACES[place](read)
    change()
    assert first == again and None is not PLACES[place](read) != first is not None


TABLE = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1.0]), 0.0)


@pytest.mark.parametrize(
    "hidden",
    [
        lambda: tf.numpy_function(lambda: np.float32(1), [], tf.float32, stateful=False),
        lambda: tf.py_function(lambda: 1.0, [], tf.float32),
        lambda: tf.random.uniform([]),
        lambda: TABLE.lookup(tf.constant("a")),
        lambda: tf.ones([]).numpy(),
    ],
    ids=["NumPy", "Python", "random", "a table", "untraceable"],
)
def test_code_that_cannot_be_seen_whole_equals_nothing(hidden):
    part = of_knowledge(lambda f, x: tf.square(f(x)) * tf.reshape(hidden(), []))
    assert part is None and differences({"phi": part}, {"phi": part}) == ["phi"]


def test_the_models_own_look_ups_can_be_seen():
    def part(vocabulary):
        lookup = keras.layers.StringLookup(vocabulary=vocabulary, output_mode="one_hot")
        words = np.array([["a"], ["b"]] * 5)
        state = compiled(mlp(3, 1), "mse", preprocess=lookup)._state
        return of_knowledge(lambda f, x: tf.square(f(x)), state.build(tables.read(words)), words)

    assert None is not part(["a", "b"]) == part(["a", "b"]) != part(["b", "a"])


def test_unlabeled_rows_count_with_what_preprocess_makes_of_them(monkeypatch):
    state = compiled(mlp(), preprocess=keras.layers.Lambda(lambda x: x * LEVEL))._state
    part = functools.partial(fingerprint.of_rows, state.build(tables.read(X)).encoder, tables.read(X))
    before = part(), part()
    monkeypatch.setitem(globals(), "LEVEL", 1.0)
    assert before[0] == before[1] != part()


def test_an_object_is_never_compared_by_its_repr():
    with pytest.raises(TypeError, match="SimpleNamespace is no plain value"):
        fingerprint.digest([types.SimpleNamespace()])


def linear(loss=None, prior=None):
    net = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    return compiled(net, loss or Gaussian(100), prior=prior, target=None)


def fit(model, *callbacks, y=X[:, 0], verbose=0):
    model.fit(X, y, callbacks=[MAP(steps=200), *callbacks], verbose=verbose)
    return model


class Near(Knowledge):
    def __init__(self, level, column=0):
        self._level, self._column = level, column

    def penalty(self, f, batch):
        return tf.square(f(batch) - self._level * batch[:, self._column, None])


def slopes(model):
    return model.posterior_draws(weights=True)["weights"][0, 0, :4]


@pytest.mark.every_case
def test_a_second_fit_goes_on_until_the_knowledge_changes_and_then_says_what_did(capsys):
    knowledge = Near(1.0)
    callback, model = Enforce(knowledge, weight=100), linear()
    assert steps(fit(fit(model, callback), Enforce(Near(1.0), weight=100))) == 400
    knowledge._level = -1.0
    assert steps(fit(model, callback, verbose=2)) == 200 and slopes(model)[0] == pytest.approx(-1, abs=0.05)
    assert (
        "not continued, since these differ from its own, or cannot be shown not to: Enforce(Near)."
        in capsys.readouterr().out
    )


def test_a_changed_loss_is_used_without_another_compile(monkeypatch):
    model = fit(linear(FromLoss(lambda y, output: 50 * tf.square(output - LEVEL * y))))
    monkeypatch.setitem(globals(), "LEVEL", 2.0)
    assert steps(fit(model)) == 200 and slopes(model)[0] == pytest.approx(2, abs=0.05)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tfp_banana.exceptions.KnowledgeWarning")
def test_a_term_keeps_nothing_that_it_measured_under_a_likelihood_that_has_changed(monkeypatch):
    loss, term = FromDistribution(lambda output: tfd.Normal(LEVEL * output, 1)), Enforce(Bounds(high=0))
    model = fit(linear(loss), term)
    monkeypatch.setitem(globals(), "LEVEL", 5.0)
    np.testing.assert_array_equal(slopes(fit(model, term)), slopes(fit(linear(loss), term)))


@pytest.mark.every_case
@pytest.mark.parametrize("second", [Near(1.0, 1), Near(1.0)], ids=["alike from outside", "equal"])
def test_two_terms_both_count_in_either_order(second):
    terms = [Enforce(Near(1.0), weight=1), Enforce(second, weight=1)]
    # The mode of a quadratic, with the prior's precision of 1 on each weight, and labels that count for nothing.
    design = np.c_[X, np.ones(40)]
    pull = 2 * design.T @ (X[:, 0] + X[:, second._column]) / 40
    exact = np.linalg.solve(np.eye(5) + 4 * design.T @ design / 40, pull)
    found = [slopes(fit(linear(prior=banana.priors.Isotropic()), *order)) for order in (terms, terms[::-1])]
    np.testing.assert_allclose(found[0], exact[:4], atol=0.02)
    np.testing.assert_array_equal(*found)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tfp_banana.exceptions.KnowledgeWarning")
def test_the_prior_is_learned_again_only_when_its_knowledge_changes():
    def learned(knowledge):
        model.fit(X, callbacks=[pretrain(knowledge, steps=2)], verbose=0)
        return model.prior

    model, rng, rising = linear(), np.random.default_rng(), Monotone(0)
    first = learned([rising, Invariant(lambda x: x * ~LAST)])
    assert learned([Monotone(0), Invariant(lambda rows: rows * [1, 1, 1, 0])]) is first
    rising.increasing = [1]
    assert learned([rising, Invariant(lambda x: x * ~LAST)]).knowledge[0].increasing == [1]
    noisy = Invariant(lambda x: x + rng.normal(size=x.shape))
    assert of_knowledge(noisy) != of_knowledge(noisy)


class Stopped(keras.callbacks.BackupAndRestore):
    def on_train_end(self, logs=None):
        """Keeps the backup, as a killed run does."""


@pytest.mark.parametrize(
    ("part", "changed"),
    [
        ("likelihood", lambda *backup: fit(linear(Gaussian(1)), *backup)),
        ("prior", lambda *backup: fit(linear(Gaussian(0.1), banana.priors.Isotropic(0.01)), *backup)),
        ("rows", lambda *backup: fit(linear(Gaussian(0.1)), *backup, y=X[:, 1])),
    ],
)
@SHORT_RUN
def test_the_backup_of_another_request_is_set_aside_with_a_warning(part, changed, tmp_path):
    fit(linear(Gaussian(0.1)), Stopped(tmp_path))
    with pytest.warns(UserWarning, match=f"backup is of no use.*: {part}."):
        found = changed(Stopped(tmp_path))
    np.testing.assert_array_equal(slopes(found), slopes(changed()))


def test_a_fit_that_could_not_resume_says_so_if_it_has_a_backup(tmp_path):
    def shaken(f, x):
        return tf.square(f(x) - x[:, :1] - 1e-3 * tf.random.normal([]))

    with pytest.warns(UserWarning, match=r"cannot resume from its backup.*Enforce\(shaken\)"):
        fit(linear(), Enforce(shaken, weight=10), keras.callbacks.BackupAndRestore(tmp_path))


@pytest.mark.parametrize("front", ["preprocess", "backbone"])
def test_the_last_bits_of_features_do_not_count_and_what_makes_them_does(front, monkeypatch):
    def parts(layer):
        frozen = keras.Sequential([keras.Input((4,)), layer, keras.layers.Dense(3)])
        state = (compiled(frozen) if front == "backbone" else compiled(mlp(), preprocess=layer))._state
        predictor = state.build(table := tables.read(X))
        training = Training(predictor, predictor.examples(table, classes(40)[1]), None, None)
        pieces = Invariant(lambda x: -x), Bounds(0, 0.9, lambda x: x[:, 0] > 0, output=0)
        knowledge = [of_knowledge(piece, predictor, X) for piece in pieces]
        return fingerprint.of_labelled(training), fingerprint.of_rows(predictor.encoder, table), knowledge

    layer, exact = keras.layers.Dense(4, trainable=False), Encoder.features
    before = parts(layer)

    def rounded(*arguments, **options):
        return tf.nest.map_structure(lambda own: np.nextafter(own, own + 1), exact(*arguments, **options))

    monkeypatch.setattr(Encoder, "features", rounded)
    assert parts(layer) == before
    layer.bias.assign(layer.bias + 1e-3)
    assert parts(layer)[0] != before[0]
