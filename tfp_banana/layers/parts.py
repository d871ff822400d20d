"""The parts of a prior that a network's layers hold: joined into one prior, and written from one."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfp_banana.gaussian.families import check_rank
from tfp_banana.gaussian.marginal import orthonormal
from tfp_banana.layers.base import Carrying
from tfp_banana.layers.origin import Origin
from tfp_banana.network import carrying
from tfp_banana.network.network import Network
from tfp_banana.priors import FanIn, LowRank, Prior, records

Arrays = list[np.ndarray]


@dataclasses.dataclass(frozen=True)
class Part:
    """A layer. The rows `inner` of its prior are for the weights `outer` of the network; any others are frozen."""

    layer: Carrying
    inner: np.ndarray
    outer: np.ndarray

    def written(self, arrays: Arrays) -> Arrays:
        """The layer's arrays, with its rows of the network's in them."""
        mean, scale = self.layer.prior.arrays()[:2]
        factor = np.zeros((len(mean), len(arrays[3])))
        for array, whole in zip((mean, scale, factor), arrays, strict=False):
            array[self.inner] = whole[self.outer]
        return [mean, scale, factor, arrays[3]]


def of(network: Network) -> list[Part]:
    ends = np.cumsum(network.sizes)
    places = {id(b.variable): np.arange(end - b.size, end) for b, end in zip(network.blocks, ends, strict=True)}
    parts = []
    for layer in carrying.carriers_of(network.net):
        rows = [places.get(id(v), np.full(np.prod(v.shape, dtype=int), -1)) for v in layer._covered()]
        if (outer := np.concatenate([np.zeros(0, int), *rows])).max(initial=-1) >= 0:
            parts.append(Part(layer, np.flatnonzero(outer >= 0), outer[outer >= 0]))
    return parts


def write(prior: Prior, network: Network) -> None:
    origin, arrays = Origin.of(prior), prior.arrays()
    for part in of(network):
        part.layer.prior._write(origin, part.written(arrays), int(part.outer[0]))


def settle(network: Network) -> list[Part]:
    """Applies each rule again that has seen only its own layer, since `FanIn` widens the last kernel of a network."""
    for part in (parts := of(network)):
        held = part.layer.prior
        if held._is_blank and held._holds():
            raise ValueError(
                f"The layer {part.layer.name!r} was cloned without its prior. Call `set_weights` or `load_weights` on "
                "the model, or banana.layers.set_prior."
            )
        if held._start is None and held._origin.is_rule:
            arrays = part.written([*held._origin.blank().moments(network), np.zeros((network.size, 0)), np.zeros(0)])
            if held._holds() or held._holds(arrays):
                held._write(held._origin, arrays, None)
        held._start = int(part.outer[0]) if held._start is None else held._start
    return parts


def joined(parts: list[Part], network: Network) -> Arrays:
    """The arrays of a `Marginal`. Weights of no part get the default prior."""
    mean, scale = (moment.astype(np.float64) for moment in FanIn().moments(network))
    stretches = stretches_of([part.layer for part in parts])
    check_rank(sum(stretch.shape[0] for stretch in stretches.values()), network.size)
    factors = {source: np.zeros((network.size, stretch.shape[0])) for source, stretch in stretches.items()}
    for part in parts:
        inner = [array[part.inner] for array in part.layer.prior.arrays()[:3]]
        mean[part.outer], scale[part.outer] = inner[0], np.abs(inner[1])
        factors[part.layer.prior._source][part.outer, : inner[2].shape[1]] = inner[2]
    return [
        mean,
        scale,
        np.hstack(list(factors.values())),
        np.hstack([stretch.numpy() for stretch in stretches.values()]),
    ]


def stretches_of(layers: list[Carrying]) -> dict[str, tf.Variable]:
    """For each source, the stretch of its widest factor."""
    ordered = sorted((layer.prior for layer in layers), key=lambda held: held.stretch.shape[0])
    return {held._source: held.stretch.value for held in ordered}


def gather(network: Network) -> Prior:
    """The one prior that the layers hold together. If they were all written from one, it is that very prior."""
    parts = settle(network)
    held, (mean, scale, factor, stretch) = [part.layer.prior for part in parts], joined(parts, network)
    whole = sum(len(part.outer) for part in parts) == network.size
    origins = [*(each._origin for each in held), *([] if whole else [Origin.of(None)])]
    origin, as_written = origins[0], all(each._holds() for each in held)
    prior = origin.blank()
    if as_written and len({origin.source for origin in origins}) == 1 and _is_all_of(prior, origin, parts, network):
        prior._assign(mean, scale, factor[:, : origin.rank], stretch[: origin.rank])
    else:
        prior, priors = LowRank(mean, scale, *orthonormal(factor, stretch)), [origin.blank() for origin in origins]
        record = prior.record
        record.learns_scales = all(prior.record.learns_scales for prior in priors) or None
        record.scale_free = as_written and all(prior.is_scale_free for prior in priors)
        record.start_spread = min(prior.start_spread for prior in priors)
    prior = prior.tied_to(network)
    prior.record.predictor = origin.predictor if prior.record.inputs else None
    records.write_network(prior.record, network)
    return prior


def _is_all_of(prior: Prior, origin: Origin, parts: list[Part], network: Network) -> bool:
    """Whether each row of the origin is in its place, in the kind of network that it was made for."""
    if (known := prior.record.network) is not None and (known.shapes, known.steps) != network.architecture():
        return origin.is_rule
    return origin.is_rule or all(part.layer.prior._start == part.outer[0] for part in parts)
