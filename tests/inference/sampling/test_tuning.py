"""The rules that choose a step."""

import numpy as np
import pytest

from tfp_banana.inference.sampling import tuning


def rate(size, total_noise):
    """The step of SGLD at a curvature of 10, where the noisiest direction has a variance of 1,000."""
    floor = tuning.thawing_step(np.ones(size), np.array([total_noise]), 0.0, 1.0)
    return tuning.step_size(np.array([10.0]), np.array([1000.0]), 0.0, 1.0, np.inf, floor)[0]


@pytest.mark.parametrize(
    ("size", "total_noise", "expected"),
    [(1000, 5e3, 2 * 0.05 / 1000), (52_000, 5e3, 1 / 500), (52_000, 1e6, 2 * 0.005 * 50_000 / 1e6)],
    ids=["small networks stay cool", "large ones keep moving", "within a mean heat"],
)
def test_noise_lowers_the_step(size, total_noise, expected):
    assert 0.9 * expected <= rate(size, total_noise) <= expected
