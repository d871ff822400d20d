"""The statistics of the search, on arrays."""

import numpy as np
import pytest

from tfp_banana.shortcuts import agreement


def rows(count, rng, share=0.5, right=0.5):
    """Five noisy signs of the label, two columns of noise, and a flag that is right that often."""
    y = rng.random(count) < share
    x = rng.standard_normal((count, 8)) + np.outer(y, np.arange(8) < 5)
    x[:, 7] = y == (rng.random(count) < right)
    return x, y


def cuts(training, y, new):
    values = agreement.Values(training, new, np.zeros(8, bool))
    return agreement.cuts(values, agreement.principal(y[:, None] * 1.0))


@pytest.mark.parametrize("right", [1.0, 0.8])
def test_the_agreement_is_the_closed_form(right):
    rng = np.random.default_rng(0)
    ((side, other),) = cuts(*rows(4000, rng, right=right), rows(4000, rng)[0])
    # The sum of the five has the correlation 2.5 / sqrt(5 + 6.25) with the label, and bent votes about as much.
    assert side.parts == [7] and sorted(other.parts) == [0, 1, 2, 3, 4] and side.size == 1 < other.size
    np.testing.assert_allclose(side.agreement, [(2 * right - 1) * 2.5 / np.sqrt(11.25), 0], atol=4 / np.sqrt(4000))


CHANGES = {
    "none": lambda rng: rows(600, rng)[0],
    "balance": lambda rng: rows(600, rng, share=0.1)[0],
    "shift": lambda rng: rows(600, rng)[0] + rng.normal(0, 3, 8),
    "selection": lambda rng: (x := rows(1200, rng)[0])[x[:, 0] > 0.5],
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_innocent_change_seldom_raises_an_alarm(change):
    rngs = map(np.random.default_rng, range(30))
    assert sum(bool(cuts(*rows(400, rng), CHANGES[change](rng))) for rng in rngs) <= 2


def test_a_shift_is_innocent_although_the_new_rows_have_longer_tails():
    """Those of components that were found on the new rows do, so matching the ranges would not undo the shift."""
    rng = np.random.default_rng(0)
    (training, y), (new, labels) = rows(2000, rng), rows(2000, rng)
    for x, label in ((training, y), (new, labels)):
        x[:, 0] = rng.choice([-2, 2], 2000) * label + 0.3 * x[:, 5]
    new[:30, 0] += 6
    assert not cuts(training, y, new + 30 * np.eye(8)[0])


@pytest.mark.parametrize("blank", [0.0, np.nan])
def test_a_leak_that_is_blank_in_the_new_rows_is_found(blank):
    rng = np.random.default_rng(0)
    (new := rows(400, rng)[0])[:, 7] = blank
    assert cuts(*rows(400, rng, right=1), new)[0][0].parts == [7]


def test_parts_that_still_agree_with_each_other_are_one_side():
    rng = np.random.default_rng(0)
    (training, y), new = rows(600, rng, right=0.9), rows(600, rng)[0]
    training[:, 6], new[:, 6] = 1 - training[:, 7], 1 - new[:, 7]
    assert [sorted(side.parts) for side, _ in cuts(training, y, new)] == [[6, 7]]
