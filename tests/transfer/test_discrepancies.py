"""The distances between samples, against closed forms."""

import numpy as np
import pytest
import tensorflow as tf
from sklearn.metrics.pairwise import rbf_kernel

from tfp_banana.transfer import discrepancies

SIZE, WIDTHS = 3, np.array([0.25, 1, 4])


def test_mmd_is_the_u_statistic():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((7, SIZE)) + 1, rng.standard_normal((12, SIZE))

    def kernel(x, y):
        return np.mean([rbf_kernel(x, y, 1 / (SIZE * 2.0 * width)) for width in WIDTHS], 0)

    within = sum(kernel(x, x)[~np.eye(len(x), dtype=bool)].mean() for x in (a, b))
    found = discrepancies.mmd(tf.constant(a), tf.constant(b), 2.0)
    assert float(found) == pytest.approx(within - 2 * kernel(a, b).mean())


def gaussian_mmd(shift, scale):
    """Between N(shift, scale²) and N(0, 1) in each coordinate, at a bandwidth of 1."""

    def expected(mean, variance):
        widened = SIZE * WIDTHS + 2 * variance
        return np.mean((SIZE * WIDTHS / widened) ** (SIZE / 2) * np.exp(-SIZE * mean**2 / widened))

    return expected(0, 2 * scale**2) + expected(0, 2) - 2 * expected(shift, 1 + scale**2)


@pytest.mark.parametrize(("shift", "scale"), [(0, 1), (0.7, 1), (0, 0.2)])
def test_estimates_from_four_draws_are_unbiased(shift, scale):
    rng = np.random.default_rng(1)
    pairs = shift + scale * rng.standard_normal((4000, 4, SIZE)), rng.standard_normal((4000, 6, SIZE))
    exact = {
        lambda a, b: discrepancies.mmd(a, b, 1.0): gaussian_mmd(shift, scale),
        discrepancies.mean: shift**2,
        lambda a, b: discrepancies.moments(a, b, 0.25): shift**2 + (shift**2 + scale**2 - 1) ** 2,
    }
    for function, value in exact.items():
        each = tf.function(
            lambda pairs, f=function: tf.map_fn(lambda pair: f(*pair), pairs, fn_output_signature="float64")
        )
        found = each(pairs).numpy()
        assert abs(found.mean() - value) < 4 * found.std() / np.sqrt(len(found))


@pytest.mark.parametrize("units", [1e-3, 1.0, 1e4])
def test_the_bandwidth_follows_the_units(units):
    rng = np.random.default_rng(2)
    a, b = (rng.standard_normal((16, SIZE)).astype("float32") + np.float32(shift) for shift in (30, 0))
    target = tf.constant(units * a)
    with tf.GradientTape() as tape:
        tape.watch(target)
        found = discrepancies.mmd(target, tf.constant(units * b))
    assert float(found) == pytest.approx(float(discrepancies.mmd(tf.constant(a), tf.constant(b))), rel=1e-3)
    assert units * np.sum(tape.gradient(found, target)) > 0.01, "a distant target is still pulled in"
