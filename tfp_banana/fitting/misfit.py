"""The ways in which residuals can reject a likelihood, and which likelihood would do better.

Each way has a z, for the average and for each draw. It rejects if both the average and the typical draw show it, and if
the departure is large enough to matter: with many rows, every likelihood is a little wrong. On new rows the error of
the fit is shared by all of them, and does not average out. So the variance between the draws adds to that of each z.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.special
import scipy.stats

from tfp_banana import likelihoods
from tfp_banana.exceptions import LikelihoodWarning
from tfp_banana.fitting.residuals import Residuals
from tfp_banana.likelihoods.classification import Classification
from tfp_banana.likelihoods.noise import Noise
from tfp_banana.support import checks

FEWEST_ROWS = 20
_SURE = 3.0  # Seven aspects then reject a right model in one check of fifty at most.
_INSIDE, _FAR = scipy.special.ndtri(0.95), 3.0
_BINS = 5
_SLIGHT_NOISE = 0.15  # Of the labels' spread. Below it, residuals are mostly what the network has not resolved.


class Aspect(NamedTuple):
    """`matters` says whether `observed` is far enough from `expected`, and `finding` what that would mean."""

    name: str
    observed: float
    expected: float
    z: float
    matters: bool
    finding: str

    @property
    def is_rejected(self) -> bool:
        return self.matters and abs(self.z) > _SURE


def _agreed(z: np.ndarray) -> float:
    """The least that the average, which comes first, and the draws show."""
    return float(np.clip(0, *sorted([z[0], z[1:].mean() / np.sqrt(1 + z[1:].var())])))


def _of_count(count: np.ndarray, rows: int, chance: np.ndarray | float) -> float:
    """From the binomial's own tails, since a count may be small."""
    tails = scipy.stats.binom.sf(count - 1, rows, chance), scipy.stats.binom.cdf(count, rows, chance)
    above, below = (-scipy.special.ndtri(np.clip(tail, 1e-300, 0.5)) for tail in tails)
    return _agreed(above - below)


def _coverage(scores: np.ndarray) -> Aspect:
    count = np.sum(np.abs(scores) < _INSIDE, 1)
    share, z = count[0] / scores.shape[1], _of_count(count, scores.shape[1], 0.9)
    return Aspect("coverage", share, 0.9, z, abs(share - 0.9) > 0.05, f"90% intervals hold {share:.0%} of the labels")


def _dispersion(scores: np.ndarray) -> Aspect:
    variance, rows = np.mean(scores**2, 1), scores.shape[1]
    z = _agreed((np.cbrt(variance) - 1 + 2 / (9 * rows)) / np.sqrt(2 / (9 * rows)))  # Wilson and Hilferty's.
    finding = f"the labels vary {'more' if variance[0] > 1 else 'less'} than it allows"
    return Aspect("dispersion", variance[0], 1, z, abs(np.log(variance[0] + 1e-30)) > np.log(1.3), finding)


def _zeros(residuals: Residuals) -> Aspect:
    labels, chances = residuals.labels, residuals.zero_chances
    count = np.sum(labels == 0)
    if chances is None:  # Labels that are rounded have ties anyway, so a zero must be commoner than any other value.
        chances = np.full((2, 1), np.unique(labels[labels != 0], return_counts=True)[1].max(initial=1) / len(labels))
        expected, matters = 0.0, labels.min() == 0 and count / len(labels) > max(0.05, 3 * chances[0, 0])
    else:
        expected = chances[0].mean()
        matters = abs(count / len(labels) - expected) > 0.03
    z = _of_count(count, len(labels), np.clip(chances.mean(1), 0, 1))
    finding = f"{count / len(labels):.0%} of the labels are 0, where it expects {expected:.0%}"
    return Aspect("zeros", count / len(labels), expected, z if matters or expected else 0, bool(matters), finding)


def _tails(scores: np.ndarray) -> Aspect:
    count, chance = np.sum(np.abs(scores) > _FAR, 1), 2 * scipy.special.ndtr(-_FAR)
    share, z = count[0] / scores.shape[1], _of_count(count, scores.shape[1], chance)
    return Aspect(
        "tails", share, chance, z, share > 0.015, f"{share:.1%} of the labels lie far out, and not {chance:.1%}"
    )


def _skew(scores: np.ndarray) -> Aspect:
    skew = np.nan_to_num(scipy.stats.skew(np.clip(scores, -_FAR, _FAR), 1))
    finding = f"the residuals have a long tail {'upwards' if skew[0] > 0 else 'downwards'}"
    return Aspect("skew", skew[0], 0, _agreed(skew * np.sqrt(scores.shape[1] / 6)), abs(skew[0]) > 0.7, finding)


def bins_of(values: np.ndarray) -> np.ndarray:
    """Numbers from 0, with about equally many rows in each. Gaps have a bin of their own."""
    shares = np.nan_to_num(pd.Series(values).rank(pct=True).to_numpy() - 0.5 / len(values), nan=1)
    return np.unique(np.floor(shares * _BINS), return_inverse=True)[1]


def _along_columns(
    values: np.ndarray, columns: dict[str, np.ndarray], allows_for_error: bool
) -> tuple[str, np.ndarray, float]:
    """The column along which `values` of unit variance differ most surely, their mean in each bin, and that z."""
    found = []
    for name, column in columns.items():
        members = np.eye((bins := bins_of(column)).max() + 1)[bins]
        means = values @ members / (sizes := members.sum(0))
        of_average, *of_draws = (means - values.mean(1, keepdims=True)) * np.sqrt(sizes)
        typical = np.mean(of_draws, 0)
        errors = (of_draws - typical) * allows_for_error
        covariance = np.eye(len(sizes)) + errors.T @ errors / len(errors)
        squares = min(of_average @ of_average, typical @ np.linalg.solve(covariance, typical))
        chance = scipy.stats.chi2.sf(squares, max(1, len(sizes) - 1)) * len(columns)
        z = -scipy.special.ndtri(np.clip(chance / 2, 1e-300, 0.5))
        found.append((name, means[0, sizes >= min(5, sizes.max())], float(z)))
    return max(found, key=lambda each: each[2])


def _trend(residuals: Residuals) -> Aspect:
    scores = residuals.scores / np.maximum(residuals.scores.std(1, keepdims=True), 1)
    name, means, z = _along_columns(scores, residuals.columns, allows_for_error=True)
    return Aspect("trend", np.ptp(means), 0, z, np.ptp(means) > 0.5, f"the residuals rise or fall along {name}")


def _spread(residuals: Residuals) -> Aspect:
    """The error of a fit does not double the size of its residuals, so no allowance is made for it."""
    sizes = np.abs(residuals.scores)
    sizes /= sizes.std(1, keepdims=True) + 1e-30
    name, means, z = _along_columns(sizes, residuals.columns, allows_for_error=False)
    ratio = means.max() / max(means.min(), 1e-30)
    return Aspect("spread", ratio, 1, z, ratio > 2, f"the size of the noise changes {ratio:.1f}-fold along {name}")


def aspects(residuals: Residuals) -> Iterator[Aspect]:
    if not isinstance(residuals.likelihood, Classification):
        yield from (_coverage(residuals.scores), _dispersion(residuals.scores))
        if not isinstance(residuals.likelihood, likelihoods.Ordinal):
            yield _zeros(residuals)
        yield from (_tails(residuals.scores), _skew(residuals.scores), _spread(residuals))
    yield _trend(residuals)


def _for_counts(likelihood: likelihoods.Likelihood, rejected: dict[str, float]) -> str | None:
    exposure = getattr(getattr(likelihood, "likelihood", likelihood), "exposure", None)
    own, wider = (
        f"{name}({f'exposure={exposure!r}' * bool(exposure)})"
        for name in (type(likelihood).__name__, "NegativeBinomial")
    )
    is_too_narrow = rejected.get("dispersion", 0) > 0 or rejected.get("tails", 0) > 0
    if isinstance(likelihood, likelihoods.Hurdle):
        return f"Hurdle({wider})" if is_too_narrow and isinstance(likelihood.likelihood, likelihoods.Poisson) else None
    if isinstance(likelihood, likelihoods.Poisson) and is_too_narrow:
        return wider
    is_just_zeros = "zeros" in rejected and rejected.get("dispersion", 0) >= 0
    return f"Hurdle({own})" if is_just_zeros and not isinstance(likelihood, likelihoods.Binomial) else None


def _for_numbers(residuals: Residuals, noise: Noise, rejected: dict[str, float]) -> str | None:
    labels, is_skewed = residuals.labels, rejected.get("skew", 0) > 0
    name, are_counts = type(noise).__name__, not (labels % 1).any() and 0 <= labels.min() <= 1
    if "zeros" in rejected:
        return "NegativeBinomial()" if are_counts and np.any(labels == 1) else "Hurdle(Gamma())"
    if noise.scale is not None and rejected.get("dispersion", 0) > 0:
        return f"{name}() with no `scale`"
    if is_skewed and not residuals.is_log and (are_counts or labels.min() > 0):
        return "NegativeBinomial()" if are_counts else "Gamma()"
    if "spread" in rejected:
        return "Heteroscedastic()"
    return "StudentT()" if rejected.get("tails", 0) > 0 and name != "StudentT" else None


def better(residuals: Residuals, rejected: list[Aspect]) -> str | None:
    """A built-in likelihood that allows what has been rejected, if there is one."""
    likelihood, by_name = residuals.likelihood, {aspect.name: aspect.z for aspect in rejected}
    if isinstance(likelihood, Noise):
        return _for_numbers(residuals, likelihood, by_name)
    return _for_counts(likelihood, by_name) if likelihood._whole else None


def _use(name: str) -> str:
    has_two = name.startswith(("Heteroscedastic", "Hurdle"))
    return f"Use likelihoods.{name}{', for which a network of your own needs two outputs' * has_two}."


def _remedy(residuals: Residuals, aspect: Aspect, other: str | None) -> str:
    if aspect.name == "trend":
        return "Check any knowledge, and whether these rows are like the fitted ones. Or widen the network."
    if other:
        return _use(other)
    if isinstance(residuals.likelihood, likelihoods.Binomial):
        return "The trials of a row are not independent. Name the row itself, or what rows share, in `groups`."
    if residuals.likelihood._censors:
        return "Write a Likelihood with another distribution of the times."
    return "For intervals that hold all the same, use calibration.Conformal. Or write a Likelihood of your own."


def table(residuals: Residuals) -> pd.DataFrame:
    found = list(aspects(residuals))
    other, lines = better(residuals, [aspect for aspect in found if aspect.is_rejected]), {}
    for aspect in found:
        words = (
            ("rejected", aspect.finding, _remedy(residuals, aspect, other)) if aspect.is_rejected else ("ok", "", "")
        )
        lines[aspect.name] = float(aspect.observed), float(aspect.expected), aspect.z, *words
    columns = ["observed", "expected", "z", "verdict", "finding", "remedy"]
    return pd.DataFrame.from_dict(lines, "index", columns=columns).rename_axis("aspect")


def warn(residuals: Residuals) -> None:
    """Only where another likelihood would help."""
    labels, predictions = residuals.labels, residuals.columns["the prediction"]
    if len(labels) < FEWEST_ROWS or np.std(labels - predictions) <= _SLIGHT_NOISE * np.std(labels):
        return
    rejected = [aspect for aspect in aspects(residuals) if aspect.is_rejected]
    if other := better(residuals, rejected):
        findings = ", and ".join(aspect.finding for aspect in sorted(rejected, key=lambda each: -abs(each.z))[:2])
        checks.warn(
            f"The labels reject the likelihood {type(residuals.likelihood).__name__}: {findings}. Its intervals will "
            f"mislead. {_use(other)} banana.check has the details.",
            LikelihoodWarning,
        )
