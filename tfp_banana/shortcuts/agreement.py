"""Finds the parts of a row that agree with the rest of it in training, and not in the new rows.

Each part *votes*: it gives the mean of the model's training predictions among the rows that have its value. Real
content votes with other content wherever the model is used. A shortcut does so only in training. So the covariances
of the votes, in training less in the new rows, are large just between the shortcut's parts and the content's. The
signs of that matrix's lowest eigenvector cut the parts into those two sides.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.special

_FOLDS, _WAVES, _TAIL, _LEAST_AXIS = 5, 9, 0.01, 0.1
_NOISE = 1.5  # A little above the mean square of a term that is only noise.
_PSEUDO_ROWS = 4  # They pull the vote of a rare value towards the mean.
_MOST_OUTPUTS, _LEAST_OUTPUT = 9, 0.03  # The second is a share of the first principal component's spread.
_MOST_WEIGHT = 4.0
_FALSE_ALARMS, _FALSE_MEMBERS = 0.01, 0.05  # The chances that noise gives a side, or adds a part to one.
_LEAST_LOSS, _MOST_KEPT = 0.15, 0.5  # Of a correlation. Other changes of the population move one by less.
_COVERED = 0.8  # The share of a contradiction that a side must account for.
_ECHO = 0.5  # Up to this share of a contradiction can be left in the other parts, once its side is taken out.


class Values(NamedTuple):
    """`(rows, parts)` for each set of rows. A part that `is_category` has codes from 0, and any other may have NaN.

    Unless it `bends`, the vote of a number only rises or only falls.
    """

    training: np.ndarray
    new: np.ndarray
    is_category: np.ndarray
    bends: bool = True


class Votes(NamedTuple):
    """`(rows, parts, outputs)`, centred under the rows' `weights`, which sum to 1."""

    votes: np.ndarray
    weights: np.ndarray

    @classmethod
    def centred(cls, votes: np.ndarray, weights: np.ndarray | None = None) -> "Votes":
        weights = np.ones(len(votes)) if weights is None else weights
        weights = (weights / weights.sum()).astype(votes.dtype)
        return cls(votes - np.tensordot(weights, votes, 1), weights)

    def total(self, parts: np.ndarray) -> np.ndarray:
        return self.votes[:, parts].sum(1, keepdims=True)

    def covariance(self) -> np.ndarray:
        scaled = (self.votes * np.sqrt(self.weights)[:, None, None]).swapaxes(0, 1).reshape(self.votes.shape[1], -1)
        return scaled @ scaled.T

    def correlation(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """That of each pair of votes, and the variance of that estimate."""
        norms = np.sqrt((self.weights @ np.sum(first**2, 2)) * (self.weights @ np.sum(second**2, 2)))
        products = np.sum(first * second, 2) / np.maximum(norms, 1e-8)
        mean, squares = self.weights @ products, self.weights**2
        # A rare value's own rows would understate its noise, so that is at least what independent votes have.
        return mean, np.maximum(squares @ (products - mean) ** 2, squares.sum() / first.shape[2])


class Change(NamedTuple):
    """Correlations in `training` and in the `new` rows, and their difference in standard errors."""

    training: np.ndarray
    new: np.ndarray
    z: np.ndarray


@dataclasses.dataclass(frozen=True)
class Side:
    """Parts that the new rows set against all the others.

    Attributes:
        size: How few of them account for most of the contradiction.
        agreement: The correlation of their vote with that of the others, in training and in the new rows.
        votes: Those two votes, along their main axis, as `(rows, 2)` for each set of rows.
    """

    parts: list[int]
    size: int
    agreement: tuple[float, float]
    votes: tuple[np.ndarray, np.ndarray]


def principal(predictions: np.ndarray) -> np.ndarray:
    """The few principal components of the model's predictions, with a total variance of 1."""
    rows, spreads, _ = np.linalg.svd(predictions - predictions.mean(0), full_matrices=False)
    kept = np.flatnonzero(spreads > _LEAST_OUTPUT * spreads[0])[:_MOST_OUTPUTS]
    return rows[:, kept] * spreads[kept] / np.linalg.norm(spreads[kept]) * np.sqrt(len(rows))


def _places(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """From 0 to 1, over the usual range of `among`. Ranks would blow up the noise around a common value."""
    known = among[~np.isnan(among)]
    low, high = np.quantile(known, [_TAIL, 1 - _TAIL]) if len(known) else (0, 0)
    return np.clip((values - low) / ((high - low) or np.ptp(np.r_[known, low]) or 1), 0, 1)


def _shifted(values: np.ndarray, to: np.ndarray) -> np.ndarray:
    """With the mean of `to`."""
    return values + np.nan_to_num(pd.Series(to).mean() - pd.Series(values).mean())


def _vote_of_category(seen: np.ndarray, predictions: np.ndarray, asked: np.ndarray) -> np.ndarray:
    count = max(seen.max(), asked.max()) + 1
    sums = np.array([np.bincount(seen, column, count) for column in predictions.T])
    return np.transpose(sums / (np.bincount(seen, minlength=count) + _PSEUDO_ROWS))[asked]


def _waves(places: np.ndarray, count: int) -> np.ndarray:
    """A flag for a missing value, and cosines from slow to fast. The slower ones weigh more."""
    speeds = np.arange(1, count + 1)
    return np.column_stack([np.isnan(places), np.nan_to_num(np.cos(np.pi * np.outer(places, speeds))) / speeds**0.5])


def _vote_of_number(seen: np.ndarray, predictions: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """A regression on the principal axes of `_waves`, each shrunk by the share of it that noise would explain."""
    rows, spreads, axes = np.linalg.svd(seen - seen.mean(0), full_matrices=False)
    kept = spreads > _LEAST_AXIS * spreads[0] + 1e-6
    terms = rows[:, kept].T @ predictions
    terms *= np.maximum(0, 1 - _NOISE / (np.sum(terms**2, 1, keepdims=True) + 1e-12))
    return (asked - seen.mean(0)) @ axes[kept].T / spreads[kept] @ terms


def _votes(values: Values, predictions: np.ndarray) -> list[np.ndarray]:
    """Those of the training rows; and of the new ones as they are, shifted back, and stretched to their range.

    Every row gets the votes that the training rows outside its fold give, so that both sets are treated alike.
    """
    rows, new_rows, waves = len(values.training), len(values.new), _WAVES if values.bends else 1
    folds = np.concatenate([np.arange(count) % _FOLDS for count in (rows, *[new_rows] * 3)])
    votes = np.zeros((len(folds), len(values.is_category), predictions.shape[1]), np.float32)
    for part, (old, new) in enumerate(zip(values.training.T, values.new.T, strict=True)):
        if is_category := values.is_category[part]:
            asked = np.concatenate([old, new, new, new]).astype(int)
        else:
            places = _places(np.concatenate([old, new, _shifted(new, old)]), old), _places(new, new)
            asked = _waves(np.concatenate(places), waves)
        vote = _vote_of_category if is_category else _vote_of_number
        for fold in range(_FOLDS):
            inside, seen = folds == fold, np.flatnonzero(folds[:rows] != fold)
            votes[inside, part] = vote(asked[seen], predictions[seen] - predictions[seen].mean(0), asked[inside])
    return np.split(votes, rows + new_rows * np.arange(3))


def _rebalancing(training: np.ndarray, new: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    """Weights for the training rows, linear in their predictions, that give them the new rows' mean vote."""
    totals, wanted = training.sum(1), new.sum(1).mean(0)
    slopes = np.linalg.lstsq(totals.T @ predictions / len(totals), wanted - totals.mean(0), rcond=0.05)[0]
    return np.clip(1 + predictions @ slopes, 1 / _MOST_WEIGHT**2, _MOST_WEIGHT)


class Comparison:
    """The votes of both sets of rows, under one innocent account of how those sets differ."""

    def __init__(self, training: Votes, new: Votes) -> None:
        self._sets, self._left = (training, new), np.arange(training.votes.shape[1])

    def _change(self, pairs: list[tuple[np.ndarray, np.ndarray]]) -> Change:
        (old, noise), (new, more) = (rows.correlation(*pair) for rows, pair in zip(self._sets, pairs, strict=True))
        return Change(old, new, (old - new) / np.sqrt(noise + more))

    def _is_lost(self, change: Change, chance: float, parts: int = 1) -> np.ndarray:
        """Noise would make any choice of that many parts pass with this `chance`."""
        significant = -scipy.special.ndtri(chance / scipy.special.comb(len(self._left), parts))
        return (change.z > significant) & (change.new < _MOST_KEPT * change.training)

    def strongest(self) -> float:
        """The highest z of one part against all the rest. No choice of sides has gone into it."""
        each = [rows.votes[:, self._left] for rows in self._sets]
        return float(self._change([(votes, votes.sum(1, keepdims=True) - votes) for votes in each]).z.max())

    def _members(self, own: np.ndarray, opposite: np.ndarray) -> np.ndarray:
        """Whether the `opposite` parts contradict each of these."""
        change = self._change([(rows.votes[:, own], rows.total(opposite)) for rows in self._sets])
        return self._is_lost(change, _FALSE_MEMBERS)

    def _side(self, members: np.ndarray, size: int) -> tuple[Side, bool]:
        """Also whether its contradiction with all the other parts is past doubt."""
        others = np.setdiff1d(self._left, members)
        change = self._change(pairs := [(rows.total(members), rows.total(others)) for rows in self._sets])
        axis = np.linalg.svd(pairs[0][0][:, 0], full_matrices=False)[2][0]
        old, new = (np.concatenate(pair, 1) @ axis for pair in pairs)
        side = Side(members.tolist(), size, (float(change.training[0]), float(change.new[0])), (old, new))
        return side, bool(self._is_lost(change, _FALSE_ALARMS, len(members))[0])

    def cuts(self, least: float) -> Iterator[tuple[Side, Side]]:
        """The two sides of each contradiction, with the simpler one first.

        That one must lose at `least` that much of a correlation. It is then taken out, and the search looks again.
        """
        old, new = (rows.covariance() * (1 - np.eye(len(self._left))) for rows in self._sets)
        lost, apart = old - new, _MOST_KEPT * old - new  # Parts that still agree are drawn to one side.
        while len(left := self._left) > 1:
            signs = scipy.linalg.eigh(apart[np.ix_(left, left)], subset_by_index=[0, 0])[1][:, 0] > 0
            if signs.all() or not signs.any():
                return
            halves = [_ordered(lost, left[own], left[~own]) for own in (signs, ~signs)]
            (size, simple), (other_size, other) = sorted(halves, key=lambda half: half[0])
            if not len(members := simple[self._members(simple, other)]):
                return
            side, is_sure = self._side(members, size)
            if not is_sure or (loss := side.agreement[0] - side.agreement[1]) < least:
                return
            rivals = other[self._members(other, simple) | (np.arange(len(other)) < other_size)]
            yield side, self._side(rivals, other_size)[0]
            self._left, least = np.setdiff1d(left, side.parts), max(least, _ECHO * loss)


def _ordered(lost: np.ndarray, own: np.ndarray, opposite: np.ndarray) -> tuple[int, np.ndarray]:
    """How few of its `own` parts account for most of a contradiction, and all of them by their share of it."""
    shares = lost[np.ix_(own, opposite)].sum(1)
    order = np.argsort(-shares)
    return int(np.argmax(np.cumsum(shares[order]) >= _COVERED * shares.sum())) + 1, own[order]


def cuts(values: Values, predictions: np.ndarray) -> list[tuple[Side, Side]]:
    """There are none if a shift of the parts, other scales or another balance of the classes leaves none."""
    training, new, *restored = _votes(values, predictions)
    accounts = [Comparison(Votes.centred(training), Votes.centred(votes)) for votes in restored]
    accounts.append(Comparison(Votes.centred(training, _rebalancing(training, new, predictions)), Votes.centred(new)))
    # A bent vote is spread over all the outputs, and a straight one lies along one of them.
    least = _LEAST_LOSS / np.sqrt(predictions.shape[1] if values.bends else 1)
    best, *others = sorted(accounts, key=Comparison.strongest)
    return list(best.cuts(least)) if all(next(other.cuts(least), None) for other in others) else []
