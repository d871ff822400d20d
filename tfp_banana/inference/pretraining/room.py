"""Where in a network the search looks for directions, and for how many."""

import itertools
import math

from tfp_banana.gaussian.sheets import Sheet
from tfp_banana.network.network import Network

_LAYERS = 4
_LAYER_WIDTH, _WHOLE_WIDTH, _WHOLE_WORK = 32, 128, 2**25


def layers(network: Network) -> list[Sheet]:
    """The sheet of each layer that has a matrix, with no room yet."""
    found, start = [], 0
    for (_, units), run in itertools.groupby(network.blocks, lambda block: (id(block.layer), block.shape[-1:])):
        blocks = list(run)
        size = sum(block.size for block in blocks)
        if any(len(block.shape) > 1 for block in blocks):
            found.append(Sheet(start, size // units[0], units[0], 0))
        start += size
    return found


def sheets(network: Network, tied: bool, rank: int, asked: bool) -> list[Sheet]:
    """Those of the first layers, or one with all the weights in a column if their units cannot share directions.

    A step's cost grows with the square of a sheet's width, so a `rank` is used in full only if it was `asked` for.
    """
    found, size = layers(network)[:_LAYERS], network.size
    whole = min(size, rank, rank if asked else min(_WHOLE_WIDTH, max(_LAYER_WIDTH, math.isqrt(_WHOLE_WORK // size))))
    if not tied or not found or rank < found[0].units or (len(found) == 1 and (found[0].units == 1 or whole == size)):
        found = [Sheet(0, size, 1, whole)]
    else:
        most = max(_LAYER_WIDTH, rank // found[0].units if asked else 0)
        found = [Sheet(own.start, own.rows, own.units, min(own.rows, rank // own.units, most)) for own in found]
    return [sheet for sheet in found if sheet.width]
