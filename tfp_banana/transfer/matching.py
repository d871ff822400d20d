"""The objective of a transfer: how far draws of the target are from those of the prior, on fixed rows."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_banana import randomness
from tfp_banana.compiler import Mode, OverDraws
from tfp_banana.priors import FanIn, Prior
from tfp_banana.tables import Table
from tfp_banana.transfer import discrepancies, views
from tfp_banana.transfer.sides import Sides

DISCREPANCIES = {
    "mmd": discrepancies.mmd,
    "mean": discrepancies.mean,
    "moments": discrepancies.moments,
    "swag": discrepancies.each_to_mean,
}
BANK = 1024
"""How many draws of the prior are kept to compare with."""

_COMPARED, _CHUNK = 64, 16


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments of `PriorTransfer`."""

    method: str
    match: tuple[str, ...]
    rank: int
    draws: int


def _under(function: Callable[[tf.Tensor], Any], prior: Prior, count: int, rng: np.random.Generator, mode: Mode) -> Any:
    """`function` of `count` draws, a few at a time."""
    over_draws = OverDraws(function, tf.constant(prior._draw(rng, 1)[0]), mode=mode)
    compiled = over_draws.compile(over_draws)
    found = [compiled(prior._draw(rng, _CHUNK)) for _ in range(count // _CHUNK)]
    return tf.nest.map_structure(lambda *parts: np.concatenate(parts), *found)


class Matching:
    """The source runs only here, before the first step. Its draws then stay on the device."""

    def __init__(self, sides: Sides, table: Table, settings: Settings, seed: int, mode: Mode) -> None:
        source, target = sides.source.predictor, sides.target.predictor
        assert source is not None and target is not None
        rng, prior = randomness.generator(seed, "transfer"), sides.source.prior
        theirs, self._probe = views.probes(source, target, table, sides.convert, rng)
        self._discrepancy, self._key = DISCREPANCIES[settings.method], randomness.derive(seed, "bank")
        free = Mode(mode.eager)

        def scores(weights: tf.Tensor) -> tf.Tensor:
            return tf.reshape(theirs.scores(weights), [-1])

        plain = FanIn()._tied_to(source.network)
        informed = _under(scores, prior, BANK, rng, free)
        if not np.isfinite(informed).all():
            raise ValueError("Draws of the prior give NaN or infinity on these rows. Check their units.")
        others = _under(scores, plain, BANK, rng, free) if "contrasts" in settings.match else None
        self._views = views.Views(settings.match, informed, others)
        bank = _under(functools.partial(self._views, theirs), prior, BANK // 2, rng, free)
        self._bank = {name: tf.Variable(found.astype(target.dtype), trainable=False) for name, found in bank.items()}
        self.source_spread = _spread(informed, len(table))
        example = tf.constant(sides.target.base._draw(rng, 1)[0])
        self.over_draws = OverDraws(functools.partial(self._views, self._probe), example, mode=mode)

    def __call__(self, draws: tf.Tensor, step: tf.Tensor) -> dict[str, tf.Tensor]:
        """The discrepancy in each view between `draws` of the target and some of the prior's."""
        # Different draws, or the estimate would be biased.
        first = tf.random.stateless_uniform([], tf.stack([self._key, step]), 0, BANK // 2, tf.int32)
        chosen, found = (first + tf.range(_COMPARED)) % (BANK // 2), self.over_draws(draws)
        return {name: self._discrepancy(found[name], tf.gather(bank, chosen)) for name, bank in self._bank.items()}

    def spread(self, draws: np.ndarray) -> float:
        scores = np.stack([np.ravel(self._probe.scores(tf.constant(weights))) for weights in draws])
        return _spread(scores, len(tf.nest.flatten(self._probe.features)[0]))


def _spread(scores: np.ndarray, rows: int) -> float:
    """The typical standard deviation of a draw's scores over the rows."""
    return float(np.median(np.sqrt(scores.reshape(len(scores), rows, -1).var(1).mean(1))))
