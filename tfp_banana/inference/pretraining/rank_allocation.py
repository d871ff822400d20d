"""Where in a network the search looks for directions, and for how many."""

import dataclasses
import itertools
import math

import numpy as np

from tfp_banana.gaussian.kronecker import KroneckerBlock
from tfp_banana.network.network import Network

_LAYERS = 4  # The first ones, whose units share their directions.
_LAYER_WIDTH, _WHOLE_WIDTH, _WHOLE_WORK = 32, 128, 2**25  # Room for directions in a layer, or among all weights.


def layers(network: Network) -> list[KroneckerBlock]:
    """The block of each layer that has a matrix, with no room yet."""
    by_layer, start = [], 0
    for (_, units), run in itertools.groupby(network.blocks, lambda block: (id(block.layer), block.shape[-1:])):
        blocks = list(run)
        size = sum(block.size for block in blocks)
        if any(len(block.shape) > 1 for block in blocks):
            by_layer.append(KroneckerBlock(start, size // units[0], units[0], 0))
        start += size
    return by_layer


def discounts(network: Network) -> np.ndarray:
    """For each weight, how many times cheaper it is to narrow than its distance from the base says.

    A matrix that reads a flattened map has weights for each place, where a filter serves all the places with one set.
    Narrowing the filter would be the nearer prior, and would take a feature away everywhere. So the matrix pays once
    for all its places, as the filter does.
    """
    by_block, filters = [], None
    for block in network.blocks:
        places, rest = divmod(block.shape[0], filters) if filters and len(block.shape) == 2 else (1, 0)
        by_block.append(1 if rest else places)
        filters = getattr(block.layer, "filters", None) if len(block.shape) > 1 else filters
    return np.repeat(by_block, [block.size for block in network.blocks])


def allocate(network: Network, tied: bool, rank: int, asked: bool) -> list[KroneckerBlock]:
    """Those of the first layers, or one with all the weights in a column if their units cannot share directions.

    A step's cost grows with the square of a block's width, so a `rank` is used in full only if it was `asked` for. One
    direction more than it allows shows whether it was too low.
    """

    def sized(layer: KroneckerBlock, usual: int) -> KroneckerBlock:
        allowed = rank // layer.units + 1 if rank >= layer.units else 0
        return dataclasses.replace(layer, width=min(layer.rows, allowed, usual))

    chosen, size = layers(network)[:_LAYERS], network.size
    whole = rank + 1 if asked else min(_WHOLE_WIDTH, max(_LAYER_WIDTH, math.isqrt(_WHOLE_WORK // size)))
    is_small = len(chosen) == 1 and (chosen[0].units == 1 or whole >= size)
    if not tied or not chosen or rank < chosen[0].units or is_small:
        chosen = [sized(KroneckerBlock(0, size, 1, 0), whole)]
    else:
        chosen = [sized(layer, max(_LAYER_WIDTH, rank // chosen[0].units + 1 if asked else 0)) for layer in chosen]
    return [block for block in chosen if block.width]
