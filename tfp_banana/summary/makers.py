"""Summaries from what people know."""

import itertools
from collections.abc import Sequence

import numpy as np
import scipy.optimize
import scipy.special

from tfp_banana.summary.forms import Fractions, Histogram, Regions, Summary, checked_mass
from tfp_banana.support import checks

_MAX_BINS = 1000


def _edges(bins: int | Sequence[float]) -> np.ndarray:
    edges = np.asarray(list(itertools.islice(bins, _MAX_BINS + 2)) if isinstance(bins, Sequence) else bins, np.float64)
    if edges.ndim == 0:
        edges = np.linspace(0, 1, min(checks.count("bins", bins, 2), _MAX_BINS + 1) + 1)
    if edges.ndim != 1 or not 2 < len(edges) <= _MAX_BINS + 1:
        raise ValueError(f"A histogram has 2 to {_MAX_BINS} bins. Received: {bins!r:.80}")
    if edges[0] != 0 or edges[-1] != 1 or not (np.diff(edges) > 0).all():
        raise ValueError(f"The edges of the bins must rise from 0 to 1. Received: {bins!r:.80}")
    return edges


def from_prevalence(rate: float) -> Summary:
    """A share `rate` of the population is positive, so that is the mean predicted probability."""
    return from_class_fractions([1 - checks.fraction("rate", rate), rate])


def from_class_fractions(fractions: Sequence[float]) -> Summary:
    """The share of each class in the population, which is its mean predicted probability."""
    return Fractions(checked_mass("fractions", fractions))


def from_histogram(edges: Sequence[float], mass: Sequence[float]) -> Summary:
    """The share `mass[i]` of binary scores lies from `edges[i]` to `edges[i + 1]`."""
    cuts, shares = _edges(edges), checked_mass("mass", mass)
    if len(cuts) != len(shares) + 1:
        raise ValueError(f"{len(cuts)} edges make {len(cuts) - 1} bins, and `mass` has {len(shares)} entries.")
    return Histogram(shares, cuts)


def from_beta(a: float, b: float, bins: int | Sequence[float] = 10) -> Summary:
    """Binary scores follow Beta(a, b). `bins` is a number of equal bins, or their edges."""
    edges = _edges(bins)
    mass = np.diff(scipy.special.betainc(checks.positive("a", a), checks.positive("b", b), edges))
    return from_histogram(edges.tolist(), mass.tolist())


def beta_for(accuracy: float, positive_rate: float) -> tuple[float, float]:
    """The Beta of calibrated scores p whose mean is `positive_rate`, with E[max(p, 1 - p)] = `accuracy`."""
    accuracy, rate = checks.fraction("accuracy", accuracy), checks.fraction("positive_rate", positive_rate)

    def excess(log_total: float) -> float:
        a, b = rate * np.exp(log_total), (1 - rate) * np.exp(log_total)
        below = scipy.special.betainc([a, a + 1], b, 0.5)
        return float(below[0] - rate * (2 * below[1] - 1) - accuracy)

    if not excess(-25) > 0 > excess(25) + 1e-9:
        raise ValueError(
            f"accuracy={accuracy} is impossible with positive_rate={rate}: calibrated scores beat always "
            f"guessing the larger class, which is right {max(rate, 1 - rate):g} of the time."
        )
    total = np.exp(scipy.optimize.brentq(excess, -25, 25, xtol=1e-12))
    return float(rate * total), float((1 - rate) * total)


def from_accuracy(accuracy: float, positive_rate: float = 0.5, bins: int | Sequence[float] = 10) -> Summary:
    """The scores of a calibrated binary classifier with this accuracy, taken to follow a Beta."""
    return from_beta(*beta_for(accuracy, positive_rate), bins)


def from_confidence(fractions: Sequence[float], sure: float, likely: float) -> Summary:
    """How often a classifier is confident, spread over the classes in proportion to `fractions`.

    Args:
        fractions: The share of each class.
        sure: The share of rows with some class above 0.95.
        likely: The share with some class from 0.85 to 0.95.
    """
    shares = checked_mass("fractions", fractions)
    rest = 1 - checks.positive("sure", sure, or_zero=True) - checks.positive("likely", likely, or_zero=True)
    if rest < -1e-9:
        raise ValueError(f"sure={sure} and likely={likely} are impossible: they are shares of the same rows.")
    return Regions(checked_mass("fractions", [*(sure * shares), *(likely * shares), max(rest, 0)]))
