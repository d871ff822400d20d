"""The noise of a step."""

import numpy as np
import pytest
import scipy.stats
import tensorflow as tf

from tfp_banana.support import randomness


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_noise_is_standard_normal_and_fresh(dtype):
    first, second = (randomness.normal((3, 200_001), tf.constant(7), tf.constant(i), dtype).numpy() for i in range(2))
    assert scipy.stats.kstest(first.ravel(), "norm").pvalue > 1e-3
    assert abs(first.var() - 1) < 4 * np.sqrt(2 / first.size) and 4 < np.abs(first).max() < 7
    assert np.abs(np.corrcoef([*first, *second]) - np.eye(6)).max() < 4.5 / np.sqrt(first.shape[1])


@pytest.mark.parametrize(("shape", "dtype"), [((3, 5), "float32"), ((4,), "float32"), ((2, 3), "float64")])
def test_the_noise_is_the_same_without_xla(shape, dtype):
    arguments = shape, tf.constant(2**31 - 5), tf.constant(7), dtype
    with randomness.allowing_xla(False):
        plain = randomness.normal(*arguments)
    np.testing.assert_allclose(plain, randomness.normal(*arguments), rtol=1e-5)
