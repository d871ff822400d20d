"""When burn-in goes on, which chains it rescues, and what is said of the result, all on arrays."""

from types import SimpleNamespace

import numpy as np
import pytest

from tfp_banana.inference import convergence
from tfp_banana.inference.convergence import ALARM, ChainDiagnostics
from tfp_banana.inference.sampling import burn_in
from tfp_banana.posterior import Diagnostics, StoredDraws

SETTLED, RISING, APART, ROUGH = (
    ChainDiagnostics(*values) for values in [(0, 1.0, 0), (0.3, 1.0, 0), (0, 2.0, 0.2), (0, 2.0, 0.01)]
)


@pytest.mark.parametrize(
    ("seen", "longest", "warm_trend", "expected"),
    [
        (None, 9000, 0, (4000, None)),
        (SETTLED, 9000, 0, (2000, None)),
        (ROUGH, 9000, 0, (2000, None)),
        (RISING, 9000, 0, (4000, None)),
        (APART, 3500, 0, (3500, None)),
        (None, 2500, 0, (2000, 0)),
        (RISING, 2500, 0, (2000, 0.3)),
        (ROUGH, 9000, 0.1, (2000, 0.1)),
        (SETTLED, 9000, 0.1, (2000, None)),
    ],
)
def test_burn_in_doubles_while_that_promises_something_and_the_budget_lasts(seen, longest, warm_trend, expected):
    assert burn_in.decide(seen, 2000, longest, warm_trend) == expected


def test_burn_in_goes_on_for_a_while_if_it_ends_with_the_knowledge_broken():
    assert [burn_in.decide(SETTLED, length, 9000, 0, True)[0] for length in (1000, 2000, 4000)] == [2000, 4000, 4000]


@pytest.mark.parametrize(
    ("excess", "components", "expected"),
    [
        ([0, 0, 0], 1, [0, 1, 2, 3]),
        ([400, 0, 0], 1, [0, 1, 2, 3]),  # Another mode of a thousand rows.
        ([700, 0, 0], 1, [0, 1, 2, 0]),
        ([0, 0, 400], 1, [0, 1, 2, 0]),  # A term that it cannot meet.
        ([700, 0, 0], 2, [0, 1, 2, 2]),
        ([700, 0, 0], 4, [0, 1, 2, 3]),
        ([4500, -4420, 0], 1, [0, 1, 2, 0]),  # It takes the labels for noise, which the prior likes.
    ],
)
def test_a_trapped_chain_takes_the_place_of_the_best_of_its_component(excess, components, expected):
    terms = np.array([[1000.0, 25, 0]] * 4) + np.arange(4)[:, None] * [1, 0, 0]
    terms[3] += excess
    assert burn_in.rescue(terms, np.ones(4, bool), components, 50, 1000).tolist() == expected


def test_a_chain_that_was_given_up_is_neither_copied_nor_rescued():
    terms = np.array([[0.0, 0], [1000, 0], [1001, 0], [1e6, 0]])
    assert burn_in.rescue(terms, np.array([False, True, True, False]), 1, 50, 1000).tolist() == [0, 1, 2, 3]


def judged(seen, limits=ALARM, draws=50, copied=0, **parameters):
    about = {"components": np.zeros(4, int), "diagnostics": Diagnostics(900, copied_chains=copied)}
    return convergence.judge(seen, limits, StoredDraws(draws=np.zeros((draws, 4, 1)), **about), parameters)


NOISE = np.random.default_rng(0).normal(size=(4, 50))


@pytest.mark.parametrize(
    ("verdict", "converged", "words"),
    [
        (judged(SETTLED, rate=NOISE), True, "the chains agree"),
        (judged(ROUGH), True, "spread of predict_draws is rough"),
        (judged(RISING), False, "in 900 steps: the log-likelihood of a label was still rising, by 0.3"),
        (judged(APART, copied=2), False, "2.00, although burn-in replaced 2"),
        (judged(SETTLED, rate=NOISE + 3 * np.arange(4)[:, None]), False, "disagree on 'rate'"),
        (judged(APART, draws=7), None, "8 draws or more"),
        (judged(ChainDiagnostics(0.03, 1, 0), convergence.limits_for(500, False)), False, "still rising"),
        (judged(ChainDiagnostics(0.03, 1, 0), convergence.limits_for(4100, False)), True, "no trend"),
        (judged(ROUGH, convergence.limits_for(4100, warmed=False)), False, "The chains disagree"),
        (judged(ROUGH, convergence.limits_for(4100, warmed=True)), True, "rough"),
    ],
)
def test_the_verdict_names_its_cause(verdict, converged, words):
    assert verdict[0] is converged and words in verdict[1]


def test_the_first_windows_of_burn_in_are_short():
    """Curvature grows fast at the start. With small batches, a first window of 50 steps throws chains far off."""
    state, ends = SimpleNamespace(step=0, lengths=SimpleNamespace(burn_in=2000), stopping=None), []
    while state.step < 200:
        ends.append(burn_in._window_end(state))
        state.step = ends[-1]
    assert ends == [2, 5, 10, 20, 35, 50, 70, 100, 150, 200]
