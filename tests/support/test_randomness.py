"""The noise of a step."""

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf

from tfp_banana.support import randomness


@pytest.mark.parametrize(("dtype", "xla"), [("float32", True), ("float64", True), ("float32", False)])
def test_noise_is_standard_normal_and_fresh(dtype, xla):
    with randomness.allowing_xla(xla):
        first, second = (
            randomness.normal((3, 200_001), tf.constant(7), tf.constant(i), dtype).numpy() for i in range(2)
        )
    assert scipy.stats.kstest(first.ravel(), "norm").pvalue > 1e-3
    assert abs(first.var() - 1) < 4 * np.sqrt(2 / first.size) and 4 < np.abs(first).max() < 7
    assert np.abs(np.corrcoef([*first, *second]) - np.eye(6)).max() < 4.5 / np.sqrt(first.shape[1])


def test_a_stream_is_the_same_beside_any_others_and_without_xla():
    key, step = tf.constant(7), tf.constant(3)
    together = randomness.normal((4, 50), key, step, "float32")
    with randomness.allowing_xla(False):
        np.testing.assert_allclose(
            randomness.normal((1, 50), key, step, "float32", tf.constant([2])), together[2:3], 1e-4
        )


def test_neighbouring_places_steps_and_keys_are_uncorrelated():
    shape, numbers = (1, 2000), tf.range(20)
    noise = np.array([[randomness.normal(shape, key, step, "float32")[0] for step in numbers] for key in numbers])
    for values in (noise, (noise**2 - 1) / np.sqrt(2)):
        for axis in range(3):
            assert abs(np.mean(values * np.roll(values, 1, axis))) < 4 / np.sqrt(noise.size)
