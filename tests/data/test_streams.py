"""Streams that are too long to hold. The limits are lowered, so that a few thousand rows count as long."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfp_banana as banana
from tests.helpers import SHORT_RUN, classes, compiled, fitted, mlp, pretrain, quick
from tests.inference import conjugate
from tfp_banana.callbacks import MAP, SGHMC, SWAG
from tfp_banana.data import streams
from tfp_banana.support import checks

X, Y = classes(2000)
FIXED = {"step_size": 1e-5, "burn_in": 30, "thin": 5}


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch):
    monkeypatch.setattr(streams, "HELD_ROWS", 256)


def stream(*arrays, batch=50):
    return tf.data.Dataset.from_tensor_slices(arrays if len(arrays) > 1 else arrays[0]).batch(batch)


def rows_of(chunk):
    return sorted(map(tuple, np.column_stack(tf.nest.flatten(chunk)).tolist()))


def test_a_survey_counts_samples_evenly_and_ignores_order():
    numbers = np.arange(10_000)
    rising, shuffled = (
        streams.survey(stream(n), "x") for n in (numbers, np.random.default_rng(0).permutation(numbers))
    )
    assert rising.rows == 10_000 and len(set(rising.sample)) == len(rising.sample) == 256 and not rising.held
    assert abs(rising.sample.mean() - numbers.mean()) < 4 * numbers.std() / 16
    assert rising.ordered and not shuffled.ordered
    assert rising.identity == shuffled.identity != streams.survey(stream(numbers + 1), "x").identity


def test_rows_that_swap_their_labels_are_other_data():
    assert streams.survey(stream(X, Y), "x").identity != streams.survey(stream(X, Y[::-1]), "x").identity


def test_windows_cover_each_pass_and_can_start_anywhere():
    survey = streams.survey(stream(X, Y), "x")
    windows = survey.windows(125, 0, 0)
    passes = [[next(windows) for _ in range(16)] for _ in range(2)]
    assert all(sorted(row for window in one for row in rows_of(window)) == rows_of((X, Y)) for one in passes)
    np.testing.assert_equal(next(survey.windows(125, 0, 19)), passes[1][3])


def test_text_and_a_py_dataset():
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 20

        def __getitem__(self, i):
            return {"ward": np.array(["a" * (i + 1)] * 50), "dose": X[50 * i : 50 * i + 50, 0]}

    survey = streams.survey(Batches(), "x")
    assert survey.rows == 1000 and survey.ordered and max(map(len, survey.sample["ward"])) == 20


@pytest.mark.extra
@pytest.mark.parametrize(("order", "least_ess"), [("random", 300), ("sorted", 30)])
def test_the_posterior_is_that_of_all_the_rows(order, least_ess, monkeypatch):
    monkeypatch.setattr(conjugate, "ROWS", 4000)
    monkeypatch.setattr(streams, "HELD_ROWS", 2048)
    task = conjugate.problem("isotropic")
    index = np.argsort(task.y) if order == "sorted" else np.arange(4000)
    data = stream(task.x[index], task.y[index], batch=500)
    model = task.model()
    model.fit(data, batch_size=128, callbacks=[SGHMC(chains=8, draws=400, thin=40)], verbose=0)
    assert [density.batches.longest for density in model._state.cache.density.values()] == [8]
    conjugate.assert_matches(model, 8, *task.exact(), tolerance=4 / least_ess**0.5, least_ess=least_ess)


@pytest.mark.every_case
def test_a_second_fit_and_a_loaded_model_go_on_where_the_stream_was(tmp_path):
    def fit(model, epochs):
        model.fit(stream(X, Y), batch_size=32, epochs=epochs, callbacks=[quick(**FIXED)], verbose=0)
        return model

    expected, model = fit(compiled(mlp()), 3).predict_draws(X[:5]), fit(fit(compiled(mlp()), 1), 1)
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(fit(banana.load_model(tmp_path / "model.keras"), 1).predict_draws(X[:5]), expected)


@pytest.mark.every_case
def test_of_an_endless_stream_only_what_the_steps_need_is_read():
    read = []

    def batches():
        while True:
            read.append(100)
            yield classes(100, len(read))

    specs = tf.TensorSpec((None, 4)), tf.TensorSpec((None,), tf.int64)
    data, model = tf.data.Dataset.from_generator(batches, output_signature=specs), compiled(mlp())
    for _ in range(2):
        model.fit(data, num_examples=10**9, batch_size=64, callbacks=[MAP(steps=100)], verbose=0)
    # Each fit reads a quarter ahead, to see whether it has converged, and the second must go back from there.
    assert sum(read) < 26_000 and model._state.checkpoint.state.step == 200
    assert np.mean(model.predict(X).argmax(1) == Y) > 0.9


def test_a_stream_that_is_too_long_to_count_or_to_pick_from_is_refused(monkeypatch):
    monkeypatch.setattr(checks, "MAX_BYTES", 20_000)
    with pytest.raises(ValueError, match="may never.*num_examples"):
        streams.survey(stream(X, Y).repeat().filter(lambda x, y: True), "x")
    survey = streams.survey(stream(X[np.argsort(Y)], np.sort(Y)), "x", rows=2000)
    with pytest.raises(ValueError, match="not in random order"):
        [*zip(range(16), survey.windows(125, 0, 0), strict=False)]


def test_a_bad_row_late_in_a_stream_is_named():
    x = X.copy()
    x[1900] = np.nan
    with pytest.raises(ValueError, match="`x` has NaN"):
        compiled(mlp()).fit(stream(x, Y), batch_size=64, callbacks=[MAP(steps=40)], verbose=0)


@pytest.mark.every_case
def test_scores_and_predictions_are_those_of_arrays():
    model = fitted(mlp(), X[:100], Y[:100], quick(**FIXED), metrics=["accuracy"])
    weights = np.arange(2000) % 3 * (np.arange(2000) // 500 != 2)
    expected = model.evaluate(X, Y, sample_weight=weights, verbose=0)
    np.testing.assert_allclose(model.evaluate(stream(X, Y, weights), verbose=0), expected, rtol=1e-5)
    np.testing.assert_allclose(model.predict(stream(X, Y)), model.predict(X), atol=1e-5)
    np.testing.assert_allclose(model.predict_draws(stream(X, batch=999)), model.predict_draws(X), atol=1e-5)
    assert len(model.predict(stream(X).repeat(), steps=7)) == 350


@SHORT_RUN
def test_a_result_that_cannot_fit_is_refused_after_one_chunk(monkeypatch):
    model = fitted(mlp(), X[:100], Y[:100], quick(**FIXED))
    monkeypatch.setattr(checks, "MAX_BYTES", 2**24)
    with pytest.raises(ValueError, match="16 draws on 100,000 rows.*fewer rows"):
        model.predict_draws(np.tile(X, (50, 1)))


@pytest.mark.extra
@pytest.mark.parametrize("method", [quick(), SWAG(warm_up=200, steps=200)], ids=["SGHMC", "SWAG"])
def test_every_input_of_fit_can_be_a_long_stream(method):
    def shuffled(*arrays):
        return tf.data.Dataset.from_tensor_slices(arrays).shuffle(2000).batch(200)

    def fit():
        callbacks, arguments = [pretrain(x=shuffled(X)), method], {"batch_size": 32, "class_weight": {0: 1.5}}
        with pytest.warns(UserWarning, match="class_weight"):
            return model.fit(shuffled(X, Y), validation_data=stream(X, Y), callbacks=callbacks, verbose=0, **arguments)

    model = compiled(mlp(), metrics=["accuracy"])
    assert fit().history["val_accuracy"][-1] > 0.9
    prior, steps = model.prior, model._state.checkpoint.state.step
    fit()
    assert model.prior is prior and model._state.checkpoint.state.step > steps
    assert banana.audit(model, prior.knowledge, stream(X)).rows[0] == 256
