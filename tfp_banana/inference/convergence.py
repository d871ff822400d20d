"""Whether chains have converged, judged on their predictions: weights differ between chains when functions do not."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np
import scipy.special
import scipy.stats
import tensorflow as tf

from tfp_banana.data.streams import take
from tfp_banana.posterior import Posterior
from tfp_banana.prediction.predictive import Predictive
from tfp_banana.prediction.predictor import Examples

MIN_DRAWS = 8  # Of a chain. With fewer, nothing is judged.
MORE = 4  # Times the steps that a remedy asks for.
STILL_FALLING = 0.02  # Nats for each row.
_CHANCE = 8  # Over the number of draws: how far the R-hat of one value exceeds 1 by chance.
_R_HAT_ROWS, _MOST_DRAWS = 64, 50
_DOUBT = 0.01  # The chance that chains with no trend would show one as clearly.


@dataclasses.dataclass(frozen=True)
class Limits:
    """The most that converged chains show. See `ChainDiagnostics`."""

    trend: float
    r_hat: float
    gap: float


AIM, ALARM = Limits(0.0, 1.15, 0.04), Limits(0.1, 1.2, 0.06)
"""Where burn-in ends, and where `fit` warns. The trend and the gap that end a burn-in depend on its length."""


@dataclasses.dataclass(frozen=True)
class ChainDiagnostics:
    """What some draws show.

    Attributes:
        trend: The rise of the log-likelihood of a row, in nats, from one stretch of steps to the next. The share
            that is owed to fitting that very row is left out, since new rows would not gain it.
        r_hat: The median R-hat of the predictions.
        gap: By how much the pooled chains predict a label better than one of them, in nats. R-hat stays high for as
            long as chains can be told apart, and this says whether their differences matter beside the noise.
    """

    trend: float
    r_hat: float
    gap: float

    def drifts(self, limits: Limits) -> bool:
        return abs(self.trend) > limits.trend

    def disagrees(self, limits: Limits) -> bool:
        return not (self.r_hat <= limits.r_hat or self.gap <= limits.gap)

    def within(self, limits: Limits) -> bool:
        return not self.drifts(limits) and not self.disagrees(limits)


def limits_for(steps: int, warmed: bool) -> Limits:
    """Those for a run of a given length, which are stricter since no test ended its burn-in.

    The shorter it is, the more a slight trend adds up to. And while chains that began at optimised points may stay
    apart and do no harm, any others have then not arrived.
    """
    slight = min(max(math.sqrt(steps) / 1500, STILL_FALLING), ALARM.trend)
    return dataclasses.replace(ALARM, trend=slight, gap=ALARM.gap if warmed else -1)


def judge(
    seen: ChainDiagnostics, limits: Limits, posterior: Posterior, parameters: Mapping[str, np.ndarray]
) -> tuple[bool | None, str]:
    """Whether chains have converged, and why. The draws of any `parameters` are `(chains, draws, ...)`."""
    chains, copied = len(posterior.components), posterior.diagnostics.copied_chains
    if seen.drifts(limits):
        return False, (
            f"The fit has not converged in {posterior.diagnostics.steps:,} steps: the log-likelihood of a label was "
            f"still {'rising' if seen.trend > 0 else 'falling'}, by {abs(seen.trend):.2g}, so the predictions and "
            "their intervals would change in a longer run."
        )
    if len(posterior) < MIN_DRAWS * chains:
        return None, f"Chains need {MIN_DRAWS} draws or more to be judged."
    if seen.disagrees(limits):
        copies = f", although burn-in replaced {copied} of them by copies of others" if copied else ""
        return False, (
            f"The chains disagree: the median R-hat of their predictions is {seen.r_hat:.2f}{copies}. The average is "
            "still an ensemble, but its uncertainty is not the posterior's."
        )
    for name, draws in parameters.items() if chains > 1 else ():
        if (worst := r_hat(draws.swapaxes(0, 1)).max()) > max(limits.r_hat, 1 + _CHANCE / draws.shape[1]):
            return False, f"The chains disagree on {name!r}: its R-hat is {worst:.2f}."
    if seen.r_hat > limits.r_hat:
        return True, (
            f"The chains differ (R-hat {seen.r_hat:.2f}) by little beside the noise of a label, so predictions and "
            "intervals are settled, but the spread of predict_draws is rough."
        )
    agree = f", and the chains agree (R-hat {seen.r_hat:.2f})" * (len(set(posterior.components)) < chains)
    return True, f"The log-likelihood shows no trend{agree}."


def trend(before: np.ndarray, after: np.ndarray, doubt: float) -> float:
    """The rise between two series of shape `(times, chains)`, less a margin that noise exceeds with `doubt`."""
    parts = [
        np.array([quarter.mean(0) for quarter in np.array_split(series, min(4, len(series)))])
        for series in (before, after)
    ]
    if (freedom := sum(part.size - part.shape[1] for part in parts)) == 0:
        return 0.0
    scatter = sum(np.square(part - part.mean(0)).sum() for part in parts) / freedom
    noise = scipy.stats.t.isf(doubt / 2, freedom) * math.sqrt(scatter * sum(1 / part.size for part in parts))
    rise = float(after.mean() - before.mean())
    return math.copysign(max(abs(rise) - noise, 0), rise)


class Monitor:
    """Reads the diagnostics of draws `(draws, chains, size)` off some of the labelled rows."""

    def __init__(self, predictive: Predictive, examples: Examples) -> None:
        self.predictive, self.examples = predictive, examples.counted()

    def _read(self, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood of each row, and the predictions for a few, with draws and chains on the first axes."""
        examples, pooled, log_probs, means = self.examples, draws.reshape(-1, draws.shape[2]), [], list[np.ndarray]()
        for rows in self.predictive.chunks(len(examples), len(pooled), None):
            features, labels, columns = take((examples.features, examples.labels, examples.columns), rows)
            ensembles = self.predictive(pooled, features, columns)
            log_probs.append(tf.add_n([ensemble.log_probs(y) for ensemble, y in zip(ensembles, labels, strict=True)]))
            means = means or [np.reshape(e.means()[:, :_R_HAT_ROWS], (*draws.shape[:2], -1)) for e in ensembles]
        return np.concatenate(log_probs, 1).reshape(*draws.shape[:2], -1).astype(float), np.concatenate(means, 2)

    def log_probs(self, draws: np.ndarray) -> np.ndarray:
        """`(draws, chains, rows)`."""
        return self._read(draws)[0]

    def diagnostics(self, draws: np.ndarray, components: np.ndarray, rise: float | None = None) -> ChainDiagnostics:
        """Only chains of one component are compared. By default the `rise` is that between the halves of the draws."""
        if len(draws) < MIN_DRAWS or not len(self.examples):
            return ChainDiagnostics(rise or 0.0, 1.0, 0.0)
        log_probs, means = self._read(draws[:: -(-len(draws) // _MOST_DRAWS)])
        weights = self.examples.weights / self.examples.weights.sum()
        r_hats, gaps = [], []
        for chains in (components == k for k in np.flatnonzero(np.bincount(components) > 1)):
            each = scipy.special.logsumexp(log_probs[:, chains], 0)
            gaps.append((scipy.special.logsumexp(each, 0) - math.log(len(each)) - each.mean(0)) @ weights)
            r_hats.append(r_hat(means[:, chains]))
        if rise is None:
            before, after = np.array_split(log_probs @ weights, 2)
            rise = trend(before, after, _DOUBT)
        # In a linear model the variance of a row's log-likelihood over draws is h - h²/2, where h is its leverage.
        leverage = 1 - np.sqrt(np.maximum(1 - 2 * log_probs.var(0).mean(0), 0))
        rise = min(rise, rise * float(1 - leverage @ weights))
        return ChainDiagnostics(rise, float(np.median(r_hats or 1.0)), float(np.mean(gaps or 0.0)))

    def judge(self, posterior: Posterior, limits: Limits, unfinished: float | None = None) -> tuple[bool | None, str]:
        """A trend that burn-in has left `unfinished` counts however slight it is."""
        seen, predictor = self.diagnostics(posterior.by_chain(), posterior.components), self.predictive.predictor
        if unfinished:
            seen, limits = dataclasses.replace(seen, trend=unfinished), dataclasses.replace(limits, trend=0)
        coordinates = posterior.coordinates(predictor.layout)
        named = {**predictor.parameter_draws(coordinates), **predictor.spread_draws(coordinates)}
        return judge(seen, limits, posterior, named)


def _split(draws: np.ndarray) -> np.ndarray:
    half = len(draws) // 2
    return np.concatenate([draws[:half], draws[-half:]], 1).astype(np.float64)


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    ranks = scipy.stats.rankdata(draws.reshape(-1, *draws.shape[2:]), axis=0)
    return scipy.special.ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(draws.shape)


def _variances(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """That within chains, and the estimate of the whole that adds the one between them. A constant has 1 for both."""
    within = chains.var(0, ddof=1).mean(0)
    whole = within * (1 - 1 / len(chains)) + chains.mean(0).var(0, ddof=1)
    constant = np.ptp(chains, axis=(0, 1)) == 0
    return np.where(constant, 1.0, np.maximum(within, 1e-30)), np.where(constant, 1.0, whole)


def r_hat(draws: np.ndarray) -> np.ndarray:
    """Of `(draws, chains, ...)`: the larger of those for the location and for the scale.

    It is that of "Rank-normalization, folding, and localization: An improved R-hat for assessing convergence of MCMC".
    TFP has the older one, which misses a chain that hardly moves, and a stray one among heavy tails.
    """
    chains = _split(draws)
    both = (_variances(_normal_scores(values)) for values in (chains, np.abs(chains - np.median(chains, (0, 1)))))
    return np.sqrt(np.max([whole / within for within, whole in both], 0))


def effective_sample_size(draws: np.ndarray) -> np.ndarray:
    """That of the bulk, from the same paper. Draws that alternate can be worth more than their number."""
    chains = _normal_scores(_split(draws))
    (length, count), (within, whole) = chains.shape[:2], _variances(chains)
    power = np.abs(np.fft.rfft(chains - chains.mean(0), 2 * length, axis=0)) ** 2
    correlations = 1 - (within - np.fft.irfft(power, axis=0)[:length].mean(1) / length) / whole
    correlations[0] = 1
    # Geyer's initial monotone sequence: the sums of neighbours are positive, and fall.
    pairs = correlations[: length - 1 : 2] + correlations[1::2]
    time = 2 * np.maximum(np.minimum.accumulate(pairs), 0).sum(0) - 1
    total = length * count
    return np.where(np.ptp(chains, axis=(0, 1)) == 0, total, total / np.maximum(time, 1 / np.log10(total)))
