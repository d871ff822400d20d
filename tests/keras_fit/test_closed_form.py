"""Under plain `fit`, the layers give the posterior that is known in closed form."""

import numpy as np
import pytest
import tensorflow as tf

import tfp_banana as banana
from tests.keras_fit.plain import LINE_X, LINE_Y, endless, exact, linear
from tfp_banana.callbacks import SGHMC, SGLD, Variational
from tfp_banana.inference.convergence import effective_sample_size


def check(net, method, weights=1.0):
    draws = banana.BayesianModel.from_fitted(net).posterior_draws(weights=True)["weights"].swapaxes(0, 1)
    (mean, covariance), flat = exact(weights), draws.reshape(-1, 4)
    spread, count = np.sqrt(np.diag(covariance)), effective_sample_size(draws).min()
    of_squares = effective_sample_size((draws - flat.mean(0)) ** 2).min()  # Momentum helps a mean, and not a spread.
    if method is Variational:  # Its draws are 100 antithetic pairs of a Gaussian with independent weights.
        spread, count, of_squares = np.diag(np.linalg.inv(covariance)) ** -0.5, 100, 100
    assert count > 30
    assert np.abs((flat.mean(0) - mean) / spread).max() < 4 / np.sqrt(count)
    assert np.abs(np.log(flat.std(0) / spread)).max() < 4 / np.sqrt(2 * of_squares)


@pytest.mark.parametrize("method", [SGHMC, Variational, pytest.param(SGLD, marks=pytest.mark.extra)])
@pytest.mark.parametrize("batch_size", [150, pytest.param(40, marks=pytest.mark.slow)])
def test_conjugate_regression_from_a_data_set(method, batch_size):
    net, rows = linear(steps_per_execution=100), endless(LINE_X, LINE_Y, batch_size)
    net.fit(rows, epochs=4, steps_per_epoch=2000, callbacks=[method(num_examples=640)], shuffle=False, verbose=0)
    check(net, method)


@pytest.mark.extra
@pytest.mark.parametrize(("method", "batch_size"), [(SGLD, 70), (SGHMC, 100), (Variational, 16)])
def test_the_rows_of_arrays_are_counted_after_a_split_and_by_their_weights(method, batch_size):
    net, x, y, epochs = linear(), np.vstack([LINE_X, LINE_X]), np.append(LINE_Y, -LINE_Y), 2 * batch_size
    options = {"sample_weight": np.full(1280, 0.25), "validation_split": 0.5, "validation_freq": epochs}
    net.fit(x, y, batch_size=batch_size, epochs=epochs, callbacks=[method()], verbose=0, **options)
    check(net, method, 0.25)


@pytest.mark.slow
def test_a_finite_data_set_is_counted_and_one_of_unknown_size_takes_num_examples():
    net, rows = linear(), tf.data.Dataset.from_tensor_slices((LINE_X, LINE_Y)).batch(32)
    unknown, options = rows.filter(lambda x, y: True), {"epochs": 30, "verbose": 0, "shuffle": False}
    with pytest.raises(ValueError, match=r"unknown size.*num_examples"):
        net.fit(unknown, callbacks=[Variational()], **options)
    for x, method in ((rows, Variational()), (unknown, Variational(num_examples=640))):
        (net := linear()).fit(x, callbacks=[method], **options)
        check(net, Variational)
