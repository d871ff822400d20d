"""Takes blocks of steps, tries again where a chain blows up, and gives up one that still does."""

import numpy as np
import tensorflow as tf

from tfp_banana.exceptions import DivergenceError, SamplingWarning
from tfp_banana.inference.density import Density
from tfp_banana.inference.phase import Progress
from tfp_banana.inference.sampling import stepping
from tfp_banana.inference.sampling.kernel import Arrays, Kernel, Schedule, Window
from tfp_banana.support import checks, randomness

BOOKKEEPING = ("strengths", "energy", "measures", "healthy", "draws", "latest")
"""The arrays of a sampler's progress that are not its kernel's state."""

_RETRIES = 6
_RUNAWAY = 20  # Times the energy that a chain had settled at, or that its temperature explains.
_LEAP = 0.1  # Standard deviations of the prior in a step.
_NOTED_VALUES, _MOST_NOTES = 2**18, 64  # Of the draws that one block brings back.


class Supervisor:
    """`notes` is the most draws that one `move` can note."""

    def __init__(self, density: Density, kernel: Kernel, schedule: Schedule, seed: int, progress: Progress) -> None:
        self.density, self.kernel, self.schedule, self.progress, self._seed = density, kernel, schedule, progress, seed
        self.notes = int(np.clip(_NOTED_VALUES // (schedule.chains * density.size), 1, _MOST_NOTES))
        self._loop = stepping.loop(density, kernel, schedule.chains)
        self._key = np.int32(randomness.derive(seed, "langevin"))

    @property
    def burn_in(self) -> int:
        """Its length; or if that is open, the length as it stands."""
        return int(self.progress.values.get("burn_in", self.schedule.burn_in))

    @staticmethod
    def state(arrays: Arrays) -> Arrays:
        return {name: value for name, value in arrays.items() if name not in BOOKKEEPING}

    def move(self, arrays: Arrays, first: int, count: int, due: np.ndarray) -> tuple[Arrays, np.ndarray, Window]:
        """The arrays after `count` steps from number `first` on, the draws at the steps `due`, and their means."""
        density, state, healthy = self.density, self.state(arrays), arrays["healthy"] > 0
        rows = density.feed.batches(self._seed, first, count, density.longest)
        ends = np.append(due, [count] * (self.notes - len(due))).astype(np.int32)
        thermal = density.size * max(1.0, self.schedule.temperature)
        ceiling = arrays["energy"] + _RUNAWAY * (np.abs(arrays["energy"]) + thermal + 10)
        for left in range(_RETRIES, -1, -1):
            if not left and first < self.burn_in:
                ceiling = np.full_like(ceiling, np.inf)  # No step is at fault: the chain is far off, and may return.
            read = {name: value for name, value in state.items() if name not in self.kernel._for_tuning}
            result = self._loop(read, arrays["strengths"], rows, self._key, np.int32(first), ends)
            moved, noted, sums = tf.nest.map_structure(np.array, result)
            with np.errstate(all="ignore"):
                means = {name: total / count for name, total in sums.items()}
                window = Window(
                    **means,
                    first=first,
                    steps=count,
                    healthy=healthy,
                    strengths=arrays["strengths"],
                    ceiling=ceiling,
                    can_retry=left > 0,
                    before=arrays["energy"],
                )
                energy = window.terms.sum(1)
                sound = np.isfinite(moved["position"]).all(1) & np.isfinite(energy) & (energy <= ceiling)
                failed = (~sound | np.asarray(self.kernel.unstable({**state, **moved}, window))) & healthy
                hasty = failed | (self._leapt(state["position"], moved["position"], first, count) & healthy)
            if not (hasty.any() and left) or (calmer := self.kernel.calm(state, hasty)) is None:
                break
            state = {name: np.asarray(calmer[name], value.dtype) for name, value in state.items()}
        alive, moved = healthy & ~failed, {name: moved.get(name, value) for name, value in state.items()}
        arrays = {**arrays, **moved, "healthy": alive.astype(density.dtype)}
        if failed.any():
            self._give_up(arrays["healthy"], failed, first + count)
        if not alive.all():  # A chain that is given up still runs, and must not fill the state with NaN.
            for name in set(state) - set(self.kernel._shared):
                arrays[name] = np.where(alive, moved[name].T, 0 if name == "position" else state[name].T).T
            noted = np.where(alive[:, None], noted, 0)
        if first < self.burn_in or not np.isfinite(arrays["energy"]).all():
            arrays["energy"] = np.where(alive, energy, 0)
        return arrays, noted, window

    def _leapt(self, start: np.ndarray, end: np.ndarray, first: int, count: int) -> np.ndarray:
        """The energy at a block's last position is not known, and behind an exponential a fall can end on a wall."""
        watched = self.density.has_walls and first < self.burn_in
        return np.abs(end - start).max(1) > (_LEAP * count if watched else np.inf)

    def _give_up(self, healthy: np.ndarray, failed: np.ndarray, step: int) -> None:
        self.progress.commit({"healthy": healthy})
        if not healthy.any():
            self.progress.key = ""  # Nothing can go on from here.
            raise DivergenceError(f"Every chain diverged by step {step}. {self.kernel._remedy}")
        checks.warn(
            f"Chain {', '.join(map(str, np.flatnonzero(failed)))} diverged by step {step}, and none of its draws "
            f"will be used; {int(healthy.sum())} remain. {self.kernel._remedy}",
            SamplingWarning,
        )

    def logs(self, blocks: list[tuple[int, np.ndarray, np.ndarray]]) -> dict[str, float]:
        """The history's entries for some blocks, each given by its length and its mean terms and measures."""
        healthy, (counts, *means) = self.progress.arrays["healthy"] > 0, zip(*blocks, strict=True)
        return self.density.logs(*(np.average([part[healthy].mean(0) for part in own], 0, counts) for own in means))
