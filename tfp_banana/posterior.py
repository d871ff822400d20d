"""What a fit has learned, as stored draws or as a mixture of Gaussians. A posterior never changes.

A draw is a flat vector, which `prediction.layout` describes.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfp_banana.data.tabular import Counts
from tfp_banana.knowledge.verdict import Finding
from tfp_banana.prediction.corrections import Correction
from tfp_banana.prediction.footprint import Footprint
from tfp_banana.prediction.layout import Draws, Layout, LazyDraws, SharedDraws
from tfp_banana.support import checks
from tfp_banana.support.stored import Stored

_KEPT_BYTES = 2**28  # Draws of Gaussians are kept up to this size, and made anew for each use beyond it.


@dataclasses.dataclass(frozen=True)
class Diagnostics(Stored):
    """How a fit went.

    Attributes:
        converged: None if there was too little to judge.
        reason: Why, in words. It is empty until the end of a fit.
        remedy: What to do if it has not converged.
        copied_chains: How many chains burn-in replaced by a copy of another.
        knowledge: How far each piece holds.
        doubts: By the name of a piece, why the fit may be wrong although its draws obey that.
    """

    steps: int = 0
    converged: bool | None = None
    reason: str = ""
    remedy: str = ""
    copied_chains: int = 0
    knowledge: Sequence[Finding] = ()
    doubts: Mapping[str, str] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Posterior(Stored):
    """The base of both kinds.

    Attributes:
        corrections: What is done to the average of each head, if anything.
        category_counts: For each column with a category that no labelled row has, how often each occurs.
        footprint: Where the labelled rows lie, if that can be said.
        label_ranges: By the name of a head that has one number for each of its values, their least and greatest labels.
        components: For each chain, its component of the prior. Only the chains of one component should agree.
        mixture_weights: The share of each component, if the labels have weighed them.
        is_markov: Whether its chains are Markov chains, and not independent runs.
    """

    diagnostics: Diagnostics = dataclasses.field(default_factory=Diagnostics)
    corrections: Sequence[Correction] = ()
    category_counts: Counts = dataclasses.field(default_factory=dict)
    footprint: Footprint | None = None
    label_ranges: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    components: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(1, int))
    mixture_weights: np.ndarray | None = None
    is_markov: bool = False

    def __len__(self) -> int:
        """The number of draws that it predicts with."""
        raise NotImplementedError

    def sample(self, count: int | None = None, key: int = 0) -> Draws:
        """`count` draws, by default all. Read them with `draws.chunks`. Another `key` gives others, if it has any."""
        raise NotImplementedError

    def by_chain(self) -> np.ndarray:
        """All draws, as `(draws, chains, entries)`."""
        raise NotImplementedError

    def means(self) -> np.ndarray:
        """The mean draw of each chain or member."""
        return self.by_chain().mean(0)

    def coordinates(self, layout: Layout) -> np.ndarray:
        """Those of the named unknowns, in the same form."""
        return layout.coordinates(self.by_chain())

    def _checked_count(self, count: int | None) -> int:
        if count is not None and count > len(self):
            raise ValueError(f"draws={count}, but the posterior has only {len(self)}. Fit for more.")
        return count or len(self)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class StoredDraws(Posterior):
    """`draws` is `(draws, chains, size)`."""

    draws: np.ndarray

    def __len__(self) -> int:
        return math.prod(self.draws.shape[:2])

    def by_chain(self) -> np.ndarray:
        return self.draws

    def sample(self, count: int | None = None, key: int = 0) -> np.ndarray:
        """By time and then by chain. Fewer than all are spread over both."""
        count, (times, _, size) = self._checked_count(count), self.draws.shape
        if self.mixture_weights is not None:
            return self._by_weight(self.mixture_weights, count)
        if count == len(self):
            return self.draws.reshape(-1, size)
        chosen = np.linspace(len(self) - 1, 0, count).round().astype(int)[::-1]
        return self.draws[chosen % times, chosen // times]

    def _by_weight(self, weights: np.ndarray, count: int) -> np.ndarray:
        """Each component gives its share of the draws. One with too few repeats them."""
        alive = np.unique(self.components)
        ends = np.cumsum(weights[alive] + 1e-12)
        quotas, parts = np.diff(np.round(count * ends / ends[-1]).astype(int), prepend=0), []
        for component, quota in zip(alive, quotas, strict=True):
            draws = np.concatenate(self.draws[:, self.components == component].swapaxes(0, 1))
            parts.append(draws[np.arange(quota) * len(draws) // max(quota, 1)])
        return np.concatenate(parts)


def components_of(healthy: np.ndarray, count: int) -> np.ndarray:
    """That of each healthy chain, when all the chains fall into `count` equal runs."""
    return (np.arange(len(healthy)) * count // len(healthy))[healthy]


@dataclasses.dataclass(frozen=True, eq=False)
class KroneckerFactor(Stored):
    """The spread of some entries of a draw: `left @ (scale * noise) @ right.T`, flattened by rows.

    Attributes:
        ranges: The start and the stop of each run of those entries.
        left: One column stands for a diagonal matrix.
        right: None stands for the identity.
    """

    ranges: Sequence[Sequence[int]]
    scale: np.ndarray
    left: np.ndarray
    right: np.ndarray | None = None

    def offsets(self, noise: np.ndarray) -> np.ndarray:
        offsets = self.scale * noise.reshape(self.scale.shape)
        offsets = self.left * offsets if self.left.shape[1] == 1 else self.left @ offsets
        return np.ravel(offsets if self.right is None else offsets @ self.right.T)


@dataclasses.dataclass(frozen=True, eq=False)
class Gaussian(Stored):
    """Entries that no factor covers are the same in all its draws, as a member's own batch statistics are."""

    mean: np.ndarray
    factors: Sequence[KroneckerFactor]

    @property
    def ranges(self) -> list[Sequence[int]]:
        return [run for factor in self.factors for run in factor.ranges]

    def draw(self, number: int, count: int, key: int) -> np.ndarray:
        draw, offsets = self.mean.copy(), self.offsets(number, count, key)
        for start, stop in self.ranges:
            draw[start:stop] += offsets[: stop - start]
            offsets = offsets[stop - start :]
        return draw

    def offsets(self, number: int, count: int, key: int) -> np.ndarray:
        """Those of one of `count` draws, in its `ranges`. They come in opposite pairs, so that their mean is exact."""
        sizes, pairs = [factor.scale.size for factor in self.factors], -(-count // 2)
        if 0 < sum(sizes) <= pairs:  # With so few dimensions, their covariance can be exact too.
            noise = _normal((pairs, sum(sizes)), key, 0)
            noise = np.linalg.solve(np.linalg.cholesky(noise.T.astype(float) @ noise / pairs), noise[number // 2])
        else:
            noise = _normal((sum(sizes),), key, number // 2)
        parts = np.split(-noise if number % 2 else noise, np.cumsum(sizes, dtype=int))
        return np.concatenate([parts[-1], *map(KroneckerFactor.offsets, self.factors, parts)])


def _normal(shape: tuple[int, ...], key: int, number: int) -> np.ndarray:
    """A file holds only the key, so this must be a generator whose numbers never change."""
    with tf.init_scope():
        return tf.random.stateless_normal(shape, [key, number], alg="philox").numpy()


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class GaussianMixture(Posterior):
    """Its `members` count alike, and take turns to give `count` draws."""

    members: Sequence[Gaussian]
    count: int
    key: int

    def __len__(self) -> int:
        return self.count

    def _lazy(self, count: int, key: int) -> LazyDraws:
        members, first = self.members, self.members[0]

        def turn(number: int) -> tuple[Gaussian, int, int, int]:
            number, member = divmod(number, len(members))
            return members[member], number, -(-count // len(members)), (self.key + key + member) % 2**31

        varying = sum(stop - start for start, stop in first.ranges)
        if varying == len(first.mean) or count * varying * first.mean.itemsize > _KEPT_BYTES:
            return LazyDraws(count, first.mean.nbytes, lambda number: Gaussian.draw(*turn(number)))
        places = np.concatenate([np.zeros(0, int), *(np.arange(*run) for run in first.ranges)])
        values = [turn(i)[0].mean[places] + Gaussian.offsets(*turn(i)) for i in range(count)]
        order = places.argsort()
        return SharedDraws(
            [member.mean for member in members], places[order], np.array(values, first.mean.dtype)[:, order]
        )

    @functools.cached_property
    def _all(self) -> Draws:
        draws = self._lazy(self.count, 0)
        return draws[:] if draws.nbytes <= _KEPT_BYTES and not isinstance(draws, SharedDraws) else draws

    def sample(self, count: int | None = None, key: int = 0) -> Draws:
        count = self._checked_count(count)
        return self._all if (count, key) == (self.count, 0) else self._lazy(count, key * len(self.members))

    def by_chain(self) -> np.ndarray:
        checks.within_memory(f"{self.count:,} draws", self._all.nbytes, "Fit with fewer `draws`.")
        return self._all[:][:, None]

    def means(self) -> np.ndarray:
        return np.stack([member.mean for member in self.members])

    def coordinates(self, layout: Layout) -> np.ndarray:
        return layout.coordinates_of(self._all)[:, None]
