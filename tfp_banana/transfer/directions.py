"""Hands over the directions of the inputs that a prior has tightened in all the units of its first layer.

No view of a function shows one direction among hundreds sharply enough for Adam to find it. But a first layer that
reads the same features can take it as it is, whatever its width and whatever follows it.
"""

import numpy as np
import tensorflow as tf

from tfp_banana.data.tables import Table
from tfp_banana.exceptions import KnowledgeWarning
from tfp_banana.gaussian.distribution import LowRankNormal, arrays, principal_axes
from tfp_banana.gaussian.families import check_rank, narrowed
from tfp_banana.gaussian.kronecker import KroneckerBlock
from tfp_banana.inference.pretraining import rank_allocation
from tfp_banana.inference.pretraining.settings import default_rank
from tfp_banana.priors import Prior
from tfp_banana.support import checks
from tfp_banana.transfer.source_and_target import SourceAndTarget

_WORTH_TAKING, _MISSED = 0.5, 0.05  # Stretches.
_ROWS = 64


def _shared(prior: Prior, kronecker: KroneckerBlock) -> tuple[np.ndarray, np.ndarray]:
    """Sums of a unit's weights whose variance, on average over units and components, is far below that of its scales.

    Returns their coefficients `(rows, sums)`, for which the scales alone give the variance 1, and their stretches.
    """
    parts, columns = [gaussian.arrays() for gaussian in prior.gaussians()], []
    for _, _, basis, stretch in parts:
        tightened = basis[kronecker.start : kronecker.stop] * np.sqrt(np.maximum(1 - stretch**2, 0))
        columns.append((by_row := tightened.reshape(kronecker.rows, -1))[:, by_row.any(0)])
    axes, lost = principal_axes(np.asfortranarray(np.hstack(columns)) / np.sqrt(kronecker.units * len(parts)))
    stretch = np.sqrt(np.maximum(1 - lost**2, 1e-12))
    return axes[:, stretch < _WORTH_TAKING] / kronecker.by_row(parts[0][1])[:, None], stretch[stretch < _WORTH_TAKING]


def _read_alike(sides: SourceAndTarget, table: Table) -> bool:
    source, target, few = sides.source.built, sides.target.built, table.take(slice(_ROWS))
    old, new = (tf.nest.flatten(p.encoder.features(rows)) for p, rows in ((source, sides.convert(few)), (target, few)))
    if [part.shape for part in old] != [part.shape for part in new] or not all(map(np.allclose, old, new)):
        return False
    first, second = (side.network.blocks[0] for side in (source, target))
    return type(first.layer).__name__ == type(second.layer).__name__ and first.shape[:-1] == second.shape[:-1] != ()


def start(sides: SourceAndTarget, table: Table) -> LowRankNormal:
    """The target's plain prior, with the source's directions if its first layer can take them."""
    base, size = sides.target.base.distribution, sides.target.built.network.size
    old, new = (rank_allocation.layers(side.built.network) for side in (sides.source, sides.target))
    if not old or not new:
        return base
    (sums, stretch), kronecker, count = _shared(sides.source.prior, old[0]), new[0], 0
    if len(stretch) and _read_alike(sides, table):
        count = min(len(stretch), max(1, default_rank(size) // kronecker.units))
        check_rank(count * kronecker.units, size)
        sums = np.pad(sums, [(0, 1), (0, 0)])[: kronecker.rows, :count]  # One of the layers may lack a bias.
        axes, lengths = kronecker.axes(arrays(base)[1], sums * np.sqrt(1 / stretch[:count] ** 2 - 1))
        base = narrowed(base, np.ones(size), *kronecker.spread(axes, lengths, size), None)
    if lost := int(np.sum(stretch[count:] < _MISSED)):
        cause = "is too large to hold them all" if count else "has a first layer of another kind, or other features"
        checks.warn(
            f"The prior shuts out {lost} mixtures of its inputs that the new one will probably let in, since "
            f"`target_net` {cause}. Check the result with `audit`, or use PretrainPrior on that network.",
            KnowledgeWarning,
        )
    return base
