"""The sampling phase: runs any kernel's chains, and thins their steps to draws."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from tfp_banana.inference import posterior
from tfp_banana.inference.density import Density
from tfp_banana.inference.phase import Phase, Progress
from tfp_banana.inference.sampling.burn_in import BurnIn
from tfp_banana.inference.sampling.health import BOOKKEEPING, Supervisor
from tfp_banana.inference.sampling.kernel import Arrays, Kernel, Schedule
from tfp_banana.inference.sampling.stopping import Stopping
from tfp_banana.inference.sampling.warm_start import WarmStart
from tfp_banana.support import randomness

Kernels = Callable[[Density, Schedule, int], Kernel]
"""Makes the kernel of a run, given its seed."""


def first_state(kernel: Kernel, position: np.ndarray, rng: np.random.Generator) -> Arrays:
    """The kernel's, checked, with its floats in the precision of `position`."""
    state = {name: np.asarray(value) for name, value in kernel.init(position, rng).items()}
    by_chain = all(own.shape[:1] == position.shape[:1] for name, own in state.items() if name not in kernel._shared)
    if np.shape(state.get("position", 0)) != position.shape or not by_chain or set(state) & set(BOOKKEEPING):
        raise ValueError(
            f'`init` of {type(kernel).__name__} must return "position", and any other arrays with the chains on their '
            f"first axis, under names other than {BOOKKEEPING}. It returns {list(state)}."
        )
    return {name: own.astype(position.dtype) if own.dtype.kind == "f" else own for name, own in state.items()}


class Chains:
    """Its `preparations` are the burn-in, and a warm start before an open one."""

    title = "Sampling"

    def __init__(
        self, density: Density, kernels: Kernels, schedule: Schedule, seed: int, progress: Progress | None
    ) -> None:
        self.density, self.schedule, self.block, self._kernels = density, schedule, density.longest, kernels
        kernel, self._stopping = kernels(density, schedule, seed), None
        # The burn-in of a file from before version 3 was not open, and stays as it was.
        if schedule.budget is not None and (progress is None or "budget" in progress.values):
            self._stopping = Stopping(density, schedule.budget, schedule.length)
        self.progress = progress or self._init(kernel, randomness.generator(seed, "chains"))
        self._store = posterior.Store(None if schedule.thin else schedule.draws)
        self._supervisor = Supervisor(density, kernel, schedule, seed, self.progress)
        self.preparations: list[Phase] = [BurnIn(self._supervisor, self._stopping)]
        if steps := self._stopping.warm_start if self._stopping else schedule.warm_start:
            self.preparations.insert(0, WarmStart(density, seed, self.progress, steps))

    def _init(self, kernel: Kernel, rng: np.random.Generator) -> Progress:
        density, chains = self.density, self.schedule.chains
        arrays = {
            "strengths": density.strengths,
            "energy": np.full(chains, np.inf, density.dtype),
            "measures": np.zeros(len(density.terms) + 1, density.dtype),
            "healthy": np.ones(chains, density.dtype),
            "draws": np.zeros((0, chains, density.layout.size), density.dtype),
        }
        state = first_state(kernel, density.start(rng.standard_normal((chains, density.size))), rng)
        values = self._stopping.begin() if self._stopping else {}
        return Progress({"step": 0, "thin": self.schedule.thin or 1, "tuned": False, **values}, {**state, **arrays})

    @property
    def length(self) -> int:
        if self._stopping is None or not self.schedule.stretches:
            return self.schedule.length
        return self._stopping.sampling(self._supervisor.burn_in)

    def standing(self) -> np.ndarray:
        arrays, density = self.progress.arrays, self.density
        if "latest" in arrays:
            return posterior.latest(self.progress)
        draws = density.compile(density.to_draws, "draws", self.schedule.chains)(arrays["position"])
        return np.asarray(draws)[arrays["healthy"] > 0]

    def spread(self) -> None:
        return None

    def again(self, seed: int) -> "Chains":
        """New chains like these, with half of the preparation that these have needed."""
        warm_start, burn_in = self.progress.values.get("warmed", 0) // 2, -(-self._supervisor.burn_in // 2)
        sizes = {"burn_in": burn_in, "warm_start": warm_start, "length": self.length, "budget": None}
        return Chains(self.density, self._kernels, dataclasses.replace(self.schedule, **sizes), seed, None)

    @property
    def done(self) -> int:
        return max(0, self.progress.values["step"] - self._supervisor.burn_in)

    def _eligible(self, steps: Any) -> Any:
        """How many of the first `steps` sampling steps may give a draw: with cycles, their second halves."""
        cycle = self.schedule.cycle_length
        if cycle is None:
            return steps
        return steps // cycle * (cycle - cycle // 2) + np.maximum(0, steps % cycle - cycle // 2)

    def advance(self, steps: int) -> dict[str, float]:
        progress, schedule, supervisor = self.progress, self.schedule, self._supervisor
        stop, blocks = self.done + steps, []
        while self.done < stop:
            # Thinning doubles whenever the store would overflow, so that the draws always span the whole run
            # and do not depend on how it is cut into epochs and fits.
            thin, kept = progress.values["thin"], progress.arrays["draws"]
            numbers = np.arange(self.done, min(stop, self.done + self.block) + 1)
            while schedule.thin is None and self._eligible(numbers[-1]) // thin > schedule.draws:
                if self._eligible(numbers[0]) // thin < schedule.draws:
                    numbers = numbers[self._eligible(numbers) // thin <= schedule.draws]
                else:
                    thin, kept = 2 * thin, kept[1::2]
            due = (np.flatnonzero(np.diff(self._eligible(numbers) // thin)) + 1)[: supervisor.notes]
            count = int(due[-1]) if len(due) == supervisor.notes else len(numbers) - 1
            first = progress.values["step"]
            arrays, noted, window = supervisor.move(progress.arrays, first, count, due)
            weight, measures = count / (self.done + count), window.measures[arrays["healthy"] > 0].mean(0)
            arrays["measures"] = (1 - weight) * arrays["measures"] + weight * measures
            arrays.update(draws=self._store.extend(kept, noted[: len(due)]), latest=noted[-1])
            progress.commit(arrays, step=first + count, thin=thin)
            blocks.append((count, window.terms, window.measures))
        return supervisor.logs(blocks)

    def finish(self) -> None:
        pass
