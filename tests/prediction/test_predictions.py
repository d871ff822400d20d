"""The five ways to predict, and `evaluate`, against NumPy and SciPy on the draws."""

import keras
import numpy as np
import pytest
import scipy.special
import scipy.stats
import sklearn.metrics
import tensorflow as tf

import tfp_banana as banana
from tests.helpers import BINARY, LOGITS, classes, compiled, fitted, line, mlp, quick
from tfp_banana import likelihoods


@pytest.fixture(scope="module")
def classifier():
    return fitted(mlp(), *classes(), metrics=["accuracy", keras.metrics.SparseCategoricalCrossentropy(name="ce")])


def test_averages_of_a_classifier(classifier):
    x, y = classes(50, 1)
    draws = classifier.predict_draws(x)
    expected = scipy.special.softmax(draws, -1).mean(0)
    assert draws.shape == (16, 50, 3) and draws.std(0).min() > 0
    np.testing.assert_allclose(classifier.predict_proba(x), expected, atol=1e-6)
    np.testing.assert_allclose(scipy.special.softmax(classifier.predict(x, batch_size=7), -1), expected, atol=1e-6)
    np.testing.assert_allclose(classifier(tf.constant(x)), classifier.predict(x), atol=1e-6)
    np.testing.assert_allclose(classifier.predict(x, average="logit"), draws.mean(0), atol=1e-5)
    np.testing.assert_allclose(classifier.predict_proba(x, average="vote"), np.eye(3)[draws.argmax(-1)].mean(0))
    np.testing.assert_allclose(classifier.predict_distribution(x).prob(y), expected[np.arange(50), y], atol=1e-6)
    nll = -np.log(expected[np.arange(50), y]).mean()
    np.testing.assert_allclose(
        classifier.evaluate(x, y, 16, 0), [nll, np.mean(expected.argmax(1) == y), nll], rtol=1e-4
    )
    np.testing.assert_array_equal(classifier.predict_draws(x, "prior"), classifier.predict_draws(x, "prior"))
    np.testing.assert_array_equal(classifier.predict_mean(x), classifier.predict_proba(x))
    assert classifier.posterior_draws() == {}
    with pytest.raises(ValueError, match="needs a Gaussian or Laplace"):
        classifier.predict_interval(x)


@pytest.mark.every_case
def test_metrics_never_misread_logits():
    x, y = classes()
    y = y == 0
    metrics = [
        "accuracy",
        keras.metrics.AUC(name="auc", num_thresholds=2000),
        keras.metrics.Precision(name="precision"),
        keras.metrics.BinaryAccuracy(name="at_zero", threshold=0.0),
        keras.metrics.AUC(name="raw", from_logits=True),
    ]
    model = fitted(mlp(outputs=1), x, y, loss=BINARY, metrics=metrics)
    p, found = model.predict_proba(x)[:, 0], model.evaluate(x, y, return_dict=True, verbose=0)
    np.testing.assert_allclose(p, scipy.special.expit(model.predict_draws(x)).mean(0)[:, 0], atol=1e-6)
    assert found["accuracy"] == found["at_zero"] == pytest.approx(np.mean((p > 0.5) == y))
    assert found["precision"] == pytest.approx(sklearn.metrics.precision_score(y, p > 0.5))
    np.testing.assert_allclose([found["auc"], found["raw"]], sklearn.metrics.roc_auc_score(y, p), atol=2e-3)
    assert found["loss"] == pytest.approx(sklearn.metrics.log_loss(y, p), rel=1e-4)
    model.compile(loss=BINARY, metrics=["sparse_categorical_accuracy"])
    with pytest.raises(ValueError, match="would misread"):
        model.evaluate(x, y)


@pytest.mark.every_case
@pytest.mark.parametrize(
    ("loss", "family"), [(likelihoods.Gaussian(30), scipy.stats.norm), (likelihoods.Laplace(30), scipy.stats.laplace)]
)
def test_regression_with_given_noise_is_a_mixture_in_the_users_units(loss, family):
    (x, y), (x_test, y_test) = line(), line(40, 1)
    model = fitted(mlp(outputs=1), x, y, loss=loss, metrics=["mae"])
    draws = model.predict_draws(x_test)
    np.testing.assert_allclose(model.predict(x_test), draws.mean(0), rtol=1e-6)
    for bound, level in zip(model.predict_interval(x_test, 0.8), (0.1, 0.9), strict=True):
        np.testing.assert_allclose(family.cdf(bound, draws, 30).mean(0), level, atol=1e-4)
    density = family.pdf(y_test[:, None], draws, 30).mean(0)
    np.testing.assert_allclose(model.predict_distribution(x_test).prob(y_test[:, None]), density, rtol=1e-3)
    expected = [-np.log(density).mean(), np.abs(draws.mean(0)[:, 0] - y_test).mean()]
    np.testing.assert_allclose(model.evaluate(x_test, y_test, verbose=0), expected, rtol=1e-4)


@pytest.mark.slow
def test_inferred_noise_gives_intervals_that_cover():
    (x, y), (x_test, y_test) = line(300), line(2000, 1)
    targets = [
        np.c_[values, values / 1000 + np.random.default_rng(len(values)).normal(size=len(values))]
        for values in (y, y_test)
    ]
    net = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    model = fitted(net, x, targets[0], quick(burn_in=600, draws=30), loss="mse")
    lower, upper = model.predict_interval(x_test)
    # The noise is estimated to 4% from 300 rows, which moves the coverage by 1.4 points; 2,000 rows add 0.7.
    np.testing.assert_allclose(np.mean((lower < targets[1]) & (targets[1] < upper), 0), 0.9, atol=0.045)
    np.testing.assert_allclose(np.mean(model.predict_distribution(x_test).stddev(), 0), [20, 1], rtol=0.13)


@pytest.mark.slow
def test_a_log_target(tmp_path):
    x, y = line()
    y = np.exp((y - 4000) / 200)
    model = fitted(keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)]), x, y, loss="mse", target="log")
    assert np.abs(np.log(model.predict(x)[:, 0] / y)).mean() < 0.12
    distribution = model.predict_distribution(x)
    np.testing.assert_allclose(distribution.cdf(model.predict_interval(x)[1]), 0.95, atol=1e-4)
    assert model.evaluate(x, y, verbose=0) == pytest.approx(-np.mean(distribution.log_prob(y[:, None])), rel=1e-4)
    np.testing.assert_allclose(model.predict_mean(x), distribution.mean(), rtol=1e-4)
    assert (model.predict_mean(x) > model.predict(x)).all()
    np.testing.assert_allclose(distribution.cdf(model.predict_quantile(x, 0.3)), 0.3, atol=1e-4)
    for q in (0, 50, [], [[0.5]], "0.5", np.nan):
        with pytest.raises(ValueError, match="`q` must"):
            model.predict_quantile(x, q)
    model.export(tmp_path / "served")
    served = tf.saved_model.load(str(tmp_path / "served"))
    np.testing.assert_allclose(served.serve(x)["std"], distribution.stddev(), rtol=1e-3)


@pytest.mark.extra
def test_a_loss_is_summed_over_outputs_and_from_loss_matches_its_likelihood(tmp_path):
    x = classes()[0]
    short, y = quick(burn_in=0, step_size=1e-4), x[:, :2]
    expected = fitted(mlp(outputs=2), x, y, short, loss=likelihoods.Gaussian(0.5), target=None).predict_draws(x)
    for loss in (likelihoods.FromLoss("mse", 2.0), likelihoods.FromLoss(lambda y, f: tf.square(y - f), 2.0)):
        model = fitted(mlp(outputs=2), x, y, short, loss=loss)
        model.save(tmp_path / "model.keras")
        loaded = keras.models.load_model(tmp_path / "model.keras")
        np.testing.assert_allclose(loaded.predict_draws(x), expected, atol=1e-3)
        if loss.loss is keras.losses.mean_squared_error:  # Keras' own function comes back by its name.
            assert loaded.evaluate(x, y, verbose=0) == model.evaluate(x, y, verbose=0)


@pytest.mark.every_case
def test_class_weight_counts_rows_and_warns_and_validation_split_holds_rows_out():
    x, y = classes()
    weighted, counted = compiled(mlp()), compiled(mlp(), LOGITS)
    with pytest.warns(UserWarning, match="shifts the predicted probabilities"):
        history = weighted.fit(x, y, class_weight={0: 3}, validation_split=0.25, callbacks=[quick()], verbose=0)
    counted.fit(x[:90], y[:90], sample_weight=np.where(y[:90] == 0, 3, 1), callbacks=[quick()], verbose=0)
    np.testing.assert_array_equal(weighted.predict(x), counted.predict(x))
    assert history.history["val_loss"][-1] == pytest.approx(counted.evaluate(x[90:], y[90:], verbose=0))


@pytest.mark.every_case
def test_a_band_is_broken_across_a_gap_in_the_rows():
    x = np.r_[np.linspace(-2, -1, 20), np.linspace(1, 2, 20)][:, None]
    ax = banana.plots.bands(fitted(mlp(1, 1), x, np.sin(9 * x), loss="mse"), x)
    assert [np.ptp(path.vertices[:, 0]) for path in ax.collections[0].get_paths()] == pytest.approx([1, 1])
