"""Where each unknown stands in a draw, and draws as the rows of a matrix. No other file works out an offset."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from tfp_banana.likelihoods.base import Units
from tfp_banana.support import checks
from tfp_banana.support.unknown import Unknown

_CHUNK_BYTES = 2**25
Array = TypeVar("Array", np.ndarray, tf.Tensor)


class Draw(NamedTuple):
    """One value of every unknown. `weights` is what the network takes.

    Any `units` stand in for those of the heads, in a graph that must serve other labels too.
    """

    weights: tf.Tensor
    named: Mapping[str, tf.Tensor]
    units: Sequence[Units] = ()


def on_weights(function: Callable[[tf.Tensor], tf.Tensor], draws: tf.Tensor, weights: int) -> tf.Tensor:
    """Applies `function` to the first `weights` entries of each draw."""
    if draws.shape[-1] == weights:
        return function(draws)
    return tf.concat([function(draws[..., :weights]), draws[..., weights:]], -1)


class Layout:
    """A draw as a flat vector: the weights in their own units, and then a coordinate for each value of `unknowns`.

    Every coordinate has a standard normal prior. The vector is the last axis of whatever the methods take. A draw of an
    ensemble's member goes on beyond `size`, with the batch statistics of that member.

    Attributes:
        block_sizes: The runs of the vector that are alike in scale: each variable, each unknown that is named as
            `alike`, and each other coordinate on its own.
    """

    def __init__(
        self,
        variable_sizes: Sequence[int],
        unknowns: Sequence[Unknown],
        statistic_sizes: Sequence[int] = (),
        alike: Sequence[str] = (),
    ) -> None:
        self._variable_sizes, self._statistic_sizes = variable_sizes, statistic_sizes
        self._unknowns, self._sizes = unknowns, [math.prod(unknown.shape) for unknown in unknowns]
        self._weights = sum(variable_sizes)
        self.size = self._weights + sum(self._sizes)
        runs = ([size] if each.name in alike else [1] * size for each, size in zip(unknowns, self._sizes, strict=True))
        self.block_sizes = [*variable_sizes, *itertools.chain(*runs)]

    def weights(self, draws: Array) -> Array:
        return draws[..., : self._weights]

    def coordinates(self, draws: Array) -> Array:
        return draws[..., self._weights : self.size]

    def coordinates_of(self, draws: "Draws") -> np.ndarray:
        """`coordinates`, without making a whole draw if that can be avoided."""
        if isinstance(draws, SharedDraws):
            return draws.entries(self._weights, self.size)
        return np.concatenate([self.coordinates(chunk).copy() for chunk in chunks(draws)])

    def by_variable(self, draw: np.ndarray) -> list[np.ndarray]:
        """What the network takes of one draw: a run for each variable, and then for each statistic that it has."""
        runs = np.split(draw[: self._weights], np.cumsum(self._variable_sizes)[:-1])
        return runs + (
            np.split(draw[self.size :], np.cumsum(self._statistic_sizes)[:-1]) if draw[self.size :].size else []
        )

    def split_shared(self, draws: "SharedDraws") -> "Split":
        members, ends = [self.by_variable(mean) for mean in draws.means], np.cumsum([0, *self._variable_sizes])
        for i in np.flatnonzero(np.diff(np.searchsorted(draws.places, ends))):
            values = draws.entries(ends[i], ends[i + 1])
            values = values[np.arange(-(-len(values) // len(members)) * len(members)) % len(values)]
            for member, runs in enumerate(members):
                runs[i] = values[member :: len(members)]
        return Split(members, self.coordinates_of(draws))

    def places(self, name: str) -> np.ndarray:
        """Those of the coordinates of one unknown."""
        number = [unknown.name for unknown in self._unknowns].index(name)
        return self._weights + sum(self._sizes[:number]) + np.arange(self._sizes[number])

    def complete(self, weights: np.ndarray, fill: float = 0.0) -> np.ndarray:
        """Draws from weights alone. By default the other unknowns are at the medians of their priors."""
        return np.pad(weights, [(0, 0), (0, self.size - self._weights)], constant_values=fill)

    def named(self, coordinates: tf.Tensor, only: Sequence[str] | None = None) -> dict[str, tf.Tensor]:
        """The values of the unknowns, or `only` of some. Built-in ones can take those of several draws at once."""
        parts = tf.split(coordinates, self._sizes, -1) if self._sizes else []
        leading = [-1] * (coordinates.shape.rank - 1)
        pairs = (pair for pair in zip(self._unknowns, parts, strict=True) if only is None or pair[0].name in only)
        return {each.name: each.constrain(tf.reshape(part, [*leading, *each.shape])) for each, part in pairs}

    def unpack(self, draw: tf.Tensor) -> Draw:
        """One draw; or its weights alone, with the other unknowns at their medians."""
        if draw.shape[0] == self._weights:
            return Draw(draw, self.named(tf.zeros(self.size - self._weights, draw.dtype)))
        if draw.shape[0] == self.size:
            weights, coordinates = tf.split(draw, [self._weights, self.size - self._weights])
            return Draw(weights, self.named(coordinates))
        return Draw(self.of_network(draw), self.named(self.coordinates(draw)))

    def of_network(self, draw: tf.Tensor) -> tf.Tensor:
        """The weights of one draw, followed by any statistics."""
        weights = self.weights(draw)
        return weights if draw.shape[0] <= self.size else tf.concat([weights, draw[self.size :]], 0)

    def by_name(self, coordinates: np.ndarray) -> dict[str, np.ndarray]:
        """The named unknowns, each as `(chains, draws, ...)`, from their coordinates by draw and chain."""
        coordinates = coordinates.swapaxes(0, 1)
        if not self._unknowns:
            return {}
        flat = tf.constant(coordinates.reshape(-1, coordinates.shape[2]))
        named = tf.vectorized_map(self.named, flat, warn=False)
        return {name: np.reshape(values, (*coordinates.shape[:2], *values.shape[1:])) for name, values in named.items()}


@dataclasses.dataclass(eq=False)
class LazyDraws:
    """`count` draws of `draw_bytes` each. `make` gives one from its number, whenever it is indexed."""

    count: int
    draw_bytes: int
    make: Callable[[int], np.ndarray]

    def __len__(self) -> int:
        return self.count

    @property
    def nbytes(self) -> int:
        return self.count * self.draw_bytes

    def __getitem__(self, index: int | slice | np.ndarray) -> np.ndarray:
        if np.ndim(numbers := np.arange(self.count)[index]) == 0:
            return self.make(int(numbers))
        checks.within_memory(f"{len(numbers):,} draws", len(numbers) * self.draw_bytes, "Ask for fewer.")
        return np.stack([self.make(int(number)) for number in numbers])


class SharedDraws(LazyDraws):
    """Draws that differ only at a few `places`, in rising order, where each has its row of `values`.

    Elsewhere they take turns to be one of the `means`. What they share is computed once for each of those.
    """

    def __init__(self, means: Sequence[np.ndarray], places: np.ndarray, values: np.ndarray) -> None:
        super().__init__(len(values), means[0].nbytes, self._whole)
        self.means, self.places, self.values = means, places, values

    def _whole(self, number: int) -> np.ndarray:
        draw = self.means[number % len(self.means)].copy()
        draw[self.places] = self.values[number]
        return draw

    def entries(self, start: int, stop: int) -> np.ndarray:
        entries = np.stack([mean[start:stop] for mean in self.means])[np.arange(len(self)) % len(self.means)]
        inside = (start <= self.places) & (self.places < stop)
        entries[:, self.places[inside] - start] = self.values[:, inside]
        return entries


class Split(NamedTuple):
    """`SharedDraws` as the network takes them. Each member has a run for each variable, or a matrix where it varies."""

    members: list[list[Any]]
    coordinates: Any


Draws = np.ndarray | LazyDraws


def chunks(draws: Draws) -> Iterator[np.ndarray]:
    """A few at a time, since TensorFlow copies what it is given."""
    for numbers in np.array_split(np.arange(len(draws)), min(len(draws), 1 + draws.nbytes // _CHUNK_BYTES)):
        yield draws[numbers[0] : numbers[-1] + 1]
