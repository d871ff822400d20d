"""How long an open run lasts. Its burn-in doubles until the chains have converged, or until the budget is spent.

The tests fall at fixed step numbers, and the budget counts steps and not seconds, so that a seed gives one result.
"""

import dataclasses
import math

import numpy as np

from tfp_banana.inference import convergence, posterior
from tfp_banana.inference.density import Density
from tfp_banana.inference.phase import Progress
from tfp_banana.inference.sampling.kernel import Arrays, Window
from tfp_banana.inference.sampling.warm_start import noises

_WORK, _LEAST, _MOST = 2**37, 12_000, 100_000  # Chains × rows of a batch × weights × steps; and bounds on the steps.
_TERM_COST = 3  # Of a row of a further term, in labelled rows.
_WARM_PASSES = 1000
_TINY = 2**18  # Rows × weights.
_FIRST_LENGTH = 1000
_JUDGED = 0.7  # The part of burn-in after this is judged. By then the step has cooled.
_DOUBT = 0.2  # The chance of a needless doubling for noise alone.
_UNFINISHED = 0.05  # Nats for each row that the last doubling of a warm start may gain.


def default_budget(density: Density, chains: int) -> int:
    rows = density.feed.batch_size + _TERM_COST * sum(term.rows for term in density.terms)
    return int(np.clip(_WORK // (chains * rows * density.size), _LEAST, _MOST))


def _aim(length: int) -> convergence.Limits:
    """Beyond these, a burn-in is worth doubling. The longer it is, the more a doubling must promise.

    On labels with little noise some trend always remains, and so does a gap between the chains, however long they run.
    """
    gap = convergence.AIM.gap if length <= 2 * _FIRST_LENGTH else convergence.ALARM.gap
    return dataclasses.replace(convergence.AIM, trend=math.sqrt(length) / 1000, gap=gap)


@dataclasses.dataclass(frozen=True)
class Stopping:
    """Shares the `budget` among the warm start, burn-in and sampling, which would like `wanted` steps."""

    density: Density
    budget: int
    wanted: int

    @property
    def warm_start(self) -> int:
        rows, batch_size, size = self.density.feed.rows, self.density.feed.batch_size, self.density.size
        if 2 * rows <= size <= _TINY // rows and not noises(self.density):
            return 0  # Its steps would be as noisy as the sampler's, and compiling them would take longer than the fit.
        return min(_WARM_PASSES * max(rows, batch_size) // batch_size, self.budget // 3)

    def sampling(self, burn_in: int) -> int:
        return max(min(self.wanted, self.budget // 3), burn_in // 2)

    @property
    def _longest(self) -> int:
        left = self.budget - self.warm_start
        return min(left - self.sampling(0), 2 * left // 3)

    def begin(self) -> dict[str, int]:
        """The first values of the chains' progress."""
        return {"warmed": 0, "burn_in": min(_FIRST_LENGTH, self._longest), "budget": self.budget}

    def after(self, window: Window, draw: np.ndarray, progress: Progress) -> tuple[Arrays, dict[str, object]]:
        """The arrays and values that `progress` takes after a window which ended at `draw`.

        Where burn-in ends too soon, "unfinished" is the trend that remains, or 0 if it was too short to show one.
        """
        if window.fraction <= _JUDGED:
            return {}, {}
        values, draws = progress.values, np.concatenate([progress.arrays["draws"], draw[None]])
        levels = [*values.get("levels", []), (-window.terms[:, 0] / self.density.feed.total_weight).tolist()]
        if window.fraction < 1:
            return {"draws": draws}, {"levels": levels}
        healthy, length, earlier = window.healthy, values["burn_in"], values.get("earlier")
        found: dict[str, object] = {"levels": [], "earlier": levels}
        signs, aim = None, _aim(length)
        if earlier:
            rise = convergence.trend(np.array(earlier)[:, healthy], np.array(levels)[:, healthy], _DOUBT)
            owners = posterior.owners(healthy, self.density.components)
            signs = self.density.monitor.signs(draws[:, healthy], owners, rise)
        if (signs is None or not signs.within(aim)) and (longer := min(2 * length, self._longest)) >= 1.5 * length:
            found.update(burn_in=longer, begun=length, tuned=False)
        elif signs is None or abs(signs.trend) > 2 * aim.trend:
            found["unfinished"] = signs.trend if signs else 0.0
        elif (
            signs.r_hat > convergence.ALARM.r_hat
            and (rise := self._warm_trend(values.get("warming", []))) > _UNFINISHED
        ):
            found["unfinished"] = rise
        return {"draws": draws[:0]}, found

    def _warm_trend(self, curve: list[float]) -> float:
        """On many rows the chains hardly leave their starts, and then only a warm start that was cut short shows it."""
        if self.warm_start < self.budget // 3 or self.density.feed.full_batch:
            return 0.0
        return float(np.mean(curve[3:5]) - np.mean(curve[1:3]))  # Tenths at the full learning rate.
