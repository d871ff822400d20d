"""The rows that members leave out, and what those say: how good the members are, and how sure their average may be.

Each member leaves out rows of its own, so that the ensemble as a whole learns from them. All leave out a few more, on
which alone the average can be scored.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from tfp_banana.inference import laplace
from tfp_banana.inference.batches import Minibatches
from tfp_banana.inference.density import Density
from tfp_banana.posterior import KroneckerFactor
from tfp_banana.prediction.corrections import ENOUGH_TO_CORRECT, fit_inverse_temperature
from tfp_banana.prediction.layout import Draws
from tfp_banana.prediction.predictor import Examples
from tfp_banana.support import randomness

_OWN, _COMMON = (0.1, 256), (0.05, 512)  # The share of the rows, and the most rows.
_VALIDATION_ROWS = 2048
_FEWEST = 40  # Rows, below which none is left out.
_SPREAD = 0.5  # Of the normal prior on the logarithm of a temperature.


@dataclasses.dataclass(frozen=True)
class LeftOut:
    """Of the `examples`, all members leave out the `common` rows, and each its `own`.

    Attributes:
        factors: For each member, that on the weight of each labelled row. None stands for 1.
    """

    examples: Examples | None
    common: np.ndarray
    own: list[np.ndarray]
    factors: np.ndarray | None = None

    @classmethod
    def of_validation(cls, density: Density, members: int) -> Self:
        """The user's rows, or none."""
        examples = density.batches.validation
        common = np.flatnonzero(examples.weights if examples else [])[:_VALIDATION_ROWS]
        return cls(examples, common, [common[:0]] * members)

    @classmethod
    def of(cls, density: Density, members: int, key: int) -> Self:
        """The rows of a stream cannot be told apart from one pass to the next, so none of them can be left out."""
        examples = density.batches.examples
        if examples is None or len(examples) < _FEWEST or density.batches.may_be_memorised:
            return cls.of_validation(density, members)
        order, factors = cls._candidates(density, examples, key), np.ones((members, len(examples)))
        each, shared = (min(int(share * len(order)), most) for share, most in (_OWN, _COMMON))
        each = min(each, (len(order) - shared) // members)
        common, *own, _ = np.split(order, shared + each * np.arange(members + 1))
        for member, rows in enumerate(own):
            factors[member, rows] = factors[member, common] = 0
        return cls(examples, common, own, factors / factors.mean(1, keepdims=True))

    @staticmethod
    def _candidates(density: Density, examples: Examples, key: int) -> np.ndarray:
        """In an order in which any run has its share of each class. The first few rows of a class always stay in."""
        chance = randomness.generator(key, "left out").permutation(len(examples))
        classes = examples.classes(density.predictor.heads[0])[chance]
        _, classes, counts = np.unique(classes, return_inverse=True, return_counts=True)
        ranks = np.empty(len(classes))
        ranks[np.argsort(classes, stable=True)] = np.concatenate(list(map(np.arange, counts)))
        kept = ranks >= 2
        return chance[kept][np.argsort(((ranks - 1.5) / counts[classes])[kept], stable=True)]

    def __bool__(self) -> bool:
        return bool(len(self.common))

    @property
    def can_correct(self) -> bool:
        return len(self.common) + sum(map(len, self.own)) >= ENOUGH_TO_CORRECT

    def used(self, batches: Minibatches, key: int, first: int, count: int, length: int) -> np.ndarray:
        """The factor on each row of `count` steps, as `(length, members, rows)`."""
        used = np.ones((length, len(self.own), batches.batch_size))
        if self.factors is not None:
            used[:count] = self.factors[:, batches.row_numbers(key, first, count)].swapaxes(0, 1)
        return used

    def parts(self, draws: Sequence[Draws], with_own: bool) -> list[tuple[Draws, np.ndarray]]:
        """The `draws` of each member, with the rows that it has left out."""
        rows = [np.concatenate([self.common, own]) if with_own else self.common for own in self.own]
        return list(zip(draws, rows, strict=True))


class Tuning(NamedTuple):
    """What suits some labels best, and the `loss` of a row with that.

    Attributes:
        log_factors: For each head, the logarithm of the factor on its logits.
        coordinates: Those of the likelihoods' unknowns, and `spread` that of a Gaussian over them.
    """

    loss: float
    log_factors: np.ndarray
    coordinates: np.ndarray
    spread: list[KroneckerFactor]


def tune(density: Density, examples: Examples, parts: Sequence[tuple[Draws, np.ndarray]]) -> Tuning:
    """Each of the `parts` has draws, whose average predicts some rows of the `examples`."""
    seen = [chunk for draws, rows in parts for chunk in laplace.predicted(density, draws, examples.take(rows))]
    start = density.layout.coordinates(parts[0][0][0])
    coordinates, energy, spread = laplace.fit_unknowns(density, seen, start, of_average=True)
    scored, log_factors = examples.take(np.concatenate([rows for _, rows in parts])), []
    for i, head in enumerate(density.predictor.heads):
        factor, gain = 1.0, 0.0
        if head.classifies:
            logits = np.concatenate([ensembles[i].logits() for ensembles, _ in seen])
            factor, gain = fit_inverse_temperature(head, logits, scored.labels[i], scored.weights, _SPREAD)
        log_factors.append(np.log(factor))
        energy -= gain
    return Tuning(energy / scored.weights.sum(), np.array(log_factors), coordinates, spread)


def tune_average(density: Density, left_out: LeftOut, by_member: Sequence[Draws], together: Draws) -> Tuning:
    """That for the average of all members.

    The common rows are few, so they only say how it differs from that for one member, which has many more rows.
    """
    assert left_out.examples is not None
    average = tune(density, left_out.examples, [(together, left_out.common)])
    if left_out.factors is None:
        return average
    alone, alone_on_common = (tune(density, left_out.examples, left_out.parts(by_member, own)) for own in (True, False))
    return alone._replace(
        log_factors=alone.log_factors + average.log_factors - alone_on_common.log_factors,
        coordinates=alone.coordinates + average.coordinates - alone_on_common.coordinates,
    )
