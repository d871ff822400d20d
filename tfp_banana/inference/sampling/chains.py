"""Runs Langevin chains: burn-in with tuning, then sampling with thinning, watching for divergence."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_banana.exceptions import DivergenceError, SamplingWarning
from tfp_banana.inference import posterior
from tfp_banana.inference.density import Density
from tfp_banana.inference.feeding import default_batch_size
from tfp_banana.inference.phase import Progress
from tfp_banana.inference.sampling import langevin, tuning
from tfp_banana.support import checks, randomness

_STEPS_PER_DRAW = 64
_RETRIES = 6
_TOO_FAST = 15.0
_SETTLED = 100  # Before this step a chain may be fast because it is still falling.
_OVERWHELMING = 5.0
_WARM_MOMENTUM = 0.9
_LOGGED = ("terms", "measures")
_PER_CHAIN = ("position", "velocity", "step_size", "direction", "curvature", "peak_curvature", "noise", "energy")
_DYNAMIC = ("position", "velocity", "step_size", "momentum", "preconditioner", "strengths")

Arrays = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Settings:
    """The arguments of `SGLD` (with momentum 0) and `SGHMC`."""

    step_size: float | None = None
    momentum: float | None = None
    chains: int = 4
    burn_in: int = 2000
    draws: int = 50
    thin: int | None = None
    temperature: float = 1.0
    beta: float = 1.0
    cycle_length: int | None = None
    precondition: str | None = "adaptive"

    @property
    def least_momentum(self) -> float:
        return tuning.MOMENTUM if self.momentum is None else self.momentum

    @property
    def whiten(self) -> bool:
        return self.precondition is not None

    @property
    def length(self) -> int:
        return self.draws * (self.thin or _STEPS_PER_DRAW) * (2 if self.cycle_length else 1)

    def batch_size(self, rows: int) -> int:
        return default_batch_size(rows)

    def check_size(self, draw_bytes: int, steps: int) -> None:
        """Refuses a run of `steps` steps whose draws cannot be kept."""
        draws = self.chains * (steps // self.thin if self.thin else min(self.draws, steps))
        checks.within_memory(
            f"Keeping {draws:,} draws of {draw_bytes:,} bytes",
            draws * draw_bytes,
            "Lower `draws` or `chains`, raise `thin`, or freeze some layers.",
        )

    def start(self, density: Density, seed: int, key: str, progress: Progress | None, optimizer: Any) -> "Chains":
        return Chains(density, dataclasses.replace(self, chains=self.chains * density.components), seed, key, progress)


class Chains:
    """The sampling phase. `warm_up` is the burn-in that comes before it."""

    title = "Sampling"

    def __init__(self, density: Density, settings: Settings, seed: int, key: str, progress: Progress | None) -> None:
        self.density, self.settings, self._seed = density, settings, seed
        self._loop = langevin.loop(density, settings.temperature, seed, settings.chains, settings.step_size is None)
        self._probe = tuning.Probe(density, seed, settings.chains)
        self._store = posterior.Store(None if settings.thin else settings.draws)
        self._notes = int(np.clip(2**18 // (settings.chains * density.size), 1, 64))
        self.length, self.block = settings.length, density.longest
        self.progress = progress if progress is not None and progress.key == key else self._init(key)
        self.warm_up = BurnIn(self)

    def _init(self, key: str) -> Progress:
        density, settings = self.density, self.settings
        shape = (settings.chains, density.size)
        white, velocity, direction = randomness.generator(self._seed, "chains").standard_normal((3, *shape))
        ones = np.ones(settings.chains)
        arrays = {
            "position": density.from_white(tf.constant(white * density.start_spread, density.dtype)),
            "velocity": velocity * np.sqrt(settings.temperature),
            "step_size": ones * (settings.step_size or 0),
            "momentum": ones * settings.least_momentum,
            "preconditioner": np.ones(density.size),
            "strengths": density.strengths,
            "direction": direction / np.linalg.norm(direction, axis=1, keepdims=True),
            "curvature": ones * 1e4,
            "peak_curvature": ones * 0,
            "noise": ones * 0,
            "energy": ones * np.inf,
            "measures": np.zeros(len(density.terms) + 1),
            "healthy": ones,
            "draws": np.zeros((0, *shape)),
        }
        values = {"step": 0, "thin": settings.thin or 1, "tuned": False}
        return Progress(key, values, {name: np.asarray(value, density.dtype) for name, value in arrays.items()})

    @property
    def done(self) -> int:
        return max(0, self.progress.values["step"] - self.settings.burn_in)

    def _eligible(self, steps: Any) -> Any:
        """How many of the first `steps` sampling steps may give a draw: with cycles, their second halves."""
        cycle = self.settings.cycle_length
        if cycle is None:
            return steps
        return steps // cycle * (cycle - cycle // 2) + np.maximum(0, steps % cycle - cycle // 2)

    def advance(self, steps: int) -> dict[str, float]:
        progress, settings = self.progress, self.settings
        if not progress.values["tuned"]:
            progress.commit(self.tuned(progress.arrays, progress.values["step"], 1.0, None), tuned=True)
        stop, blocks = self.done + steps, []
        while self.done < stop:
            # Thinning doubles whenever the store would overflow, so that the draws always span the whole run
            # and do not depend on how it is cut into epochs and fits.
            thin, kept = progress.values["thin"], progress.arrays["draws"]
            numbers = np.arange(self.done, min(stop, self.done + self.block) + 1)
            while settings.thin is None and self._eligible(numbers[-1]) // thin > settings.draws:
                if self._eligible(numbers[0]) // thin < settings.draws:
                    numbers = numbers[self._eligible(numbers) // thin <= settings.draws]
                else:
                    thin, kept = 2 * thin, kept[1::2]
            due = (np.flatnonzero(np.diff(self._eligible(numbers) // thin)) + 1)[: self._notes]
            count = int(due[-1]) if len(due) == self._notes else len(numbers) - 1
            first, rates = progress.values["step"], langevin.cycle_rates(numbers[:count], settings.cycle_length)
            arrays, noted, sums = self.move(progress.arrays, first, due, rates)
            healthy = arrays["healthy"] > 0
            weight = count / (self.done + count)
            arrays["measures"] = (1 - weight) * arrays["measures"] + weight * sums["measures"][healthy].mean(0)
            arrays.update(draws=self._store.extend(kept, noted[: len(due)]), latest=noted[-1])
            progress.commit(arrays, step=first + count, thin=thin)
            blocks.append((count, {name: sums[name] for name in _LOGGED}))
        return self.logs(blocks)

    def logs(self, blocks: list[tuple[int, dict[str, np.ndarray]]]) -> dict[str, float]:
        """The history's entries for some blocks, each given by its length and its means."""
        healthy, counts = self.progress.arrays["healthy"] > 0, [count for count, _ in blocks]
        terms, measures = (
            np.average([sums[name][healthy].mean(0) for _, sums in blocks], 0, counts) for name in _LOGGED
        )
        return self.density.logs(terms, measures)

    def move(self, arrays: Arrays, first: int, due: np.ndarray, rates: np.ndarray) -> tuple[Arrays, np.ndarray, Any]:
        """The arrays after one step for each of `rates`, the draws at the steps `due`, and means over the steps.

        When a self-tuned chain blows up, the block is taken again with a smaller step. A chain that still
        does, or whose step is the user's, is given up.
        """
        density, settings = self.density, self.settings
        arrays, count = dict(arrays), len(rates)
        rows = density.feed.batches(self._seed, first, count, self.block)
        rates = np.append(rates, np.zeros(self.block - count)).astype(density.dtype)
        ends = np.append(due, [count] * (self._notes - len(due))).astype(np.int32)
        for attempt in range(_RETRIES + 1):
            result = self._loop({name: arrays[name] for name in _DYNAMIC}, rows, rates, np.int32(first), ends)
            position, velocity, noted, sums = tf.nest.map_structure(np.array, result)
            # A brief instability can throw a chain far off at little cost in energy, as when it inflates an
            # inferred noise. Its speed gives it away, since velocities are normal with variance T.
            jolted = (sums.pop("fastest") > _TOO_FAST * max(1.0, settings.temperature) ** 0.5) & (first >= _SETTLED)
            with np.errstate(all="ignore"):
                sums = {name: total / count for name, total in sums.items()}
                energy = sums["terms"].sum(1)
                blown = self._blown(arrays, position, velocity, energy) & (arrays["healthy"] > 0)
            again = blown | jolted
            if not again.any() or settings.step_size is not None or attempt == _RETRIES:
                break
            arrays["step_size"] = np.where(again, arrays["step_size"] / 3, arrays["step_size"])
            arrays["velocity"] = np.where(again[:, None], 0, arrays["velocity"])
        if blown.any():
            self._give_up(arrays, blown, first + count)
        alive = arrays["healthy"][:, None] > 0
        if not alive.all():
            position, velocity, noted = (np.where(alive, part, 0) for part in (position, velocity, noted))
        arrays.update(position=position, velocity=velocity)
        if first < settings.burn_in or not np.isfinite(arrays["energy"]).all():
            arrays["energy"] = np.where(alive[:, 0], energy, 0)
        return arrays, noted, sums

    def _blown(self, arrays: Arrays, position: Any, velocity: Any, energy: np.ndarray) -> np.ndarray:
        """Chains that are not finite, or whose energy is far above where it had settled."""
        thermal = self.density.size * max(1.0, self.settings.temperature)
        limit = arrays["energy"] + 20 * (np.abs(arrays["energy"]) + thermal + 10)
        kinetic = np.sum(np.square(velocity, dtype=np.float64), 1) / 2
        return ~(np.isfinite(position).all(1) & np.isfinite(energy + kinetic) & (energy + kinetic <= limit))

    def _give_up(self, arrays: Arrays, blown: np.ndarray, step: int) -> None:
        arrays["healthy"] = np.where(blown, 0, arrays["healthy"])
        arrays["step_size"] = np.where(blown, 0, arrays["step_size"])
        self.progress.commit({"healthy": arrays["healthy"]})
        remedy = "Scale the inputs, and check that the network and the knowledge stay finite."
        if self.settings.step_size is not None:
            remedy = f"Lower step_size={self.settings.step_size:g}, or leave it out to have it tuned."
        if not arrays["healthy"].any():
            self.progress.key = "diverged"
            raise DivergenceError(f"Every chain diverged by step {step}. {remedy}")
        checks.warn(
            f"Chain {', '.join(map(str, np.flatnonzero(blown)))} diverged by step {step}, and none of its draws "
            f"will be used; {int(arrays['healthy'].sum())} remain. {remedy}",
            SamplingWarning,
        )

    def tuned(self, arrays: Arrays, step: int, fraction: float, sums: dict[str, np.ndarray] | None) -> Arrays:
        """The arrays adapted to the last window, `fraction` of the way through burn-in. At 1 everything is final."""
        density, settings, arrays = self.density, self.settings, dict(arrays)
        healthy = arrays["healthy"] > 0
        if sums is not None and density.terms and 0.2 < fraction < 0.7:
            sums = self._rescue(arrays, sums)
        if sums is not None:
            before = arrays["strengths"]
            after, terms = density.adapt(before, sums["measures"][healthy].mean(0), fraction), sums["terms"][healthy]
            # A term that outweighs all else is not being resisted. More strength would only freeze the chains.
            rest = density.size + density.feed.total_weight + np.abs(terms[:, :2]).sum(1, keepdims=True)
            overwhelming = (terms[:, 2:] > _OVERWHELMING * rest).all(0)
            arrays["strengths"] = np.where(overwhelming, np.minimum(before, after), after)
            arrays["energy"] = arrays["energy"] + sums["terms"][:, 2:] @ (arrays["strengths"] / before - 1)
            if settings.precondition == "adaptive" and settings.step_size is None and fraction < 0.8:
                squares = sums["squares"][healthy].mean(0)
                fresh = tuning.preconditioner(squares, density, settings.temperature)
                memory = 0.0 if fraction < 0.3 else 0.7
                arrays["preconditioner"] = 1 / (memory / arrays["preconditioner"] + (1 - memory) / fresh)
        if settings.step_size is None or fraction == 1:
            self._tune_step(arrays, fraction, step, first=sums is None or settings.step_size is not None)
        return {name: np.asarray(value, density.dtype) for name, value in arrays.items()}

    def _rescue(self, arrays: Arrays, sums: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Moves each chain that a further term has trapped to where the best one is, and returns the sums to match.

        Its energy is so far above that the place has no probability. Left there, it would drive the term's strength
        up for every chain.
        """
        sources = np.arange(self.settings.chains)
        total, further = sums["terms"].sum(1), sums["terms"][:, 2:].sum(1)
        for run in np.split(sources.copy(), self.density.components):
            if len(alive := run[arrays["healthy"][run] > 0]):
                best = alive[total[alive].argmin()]
                excess = np.minimum(total[alive] - total[best], further[alive] - further[best])
                sources[alive[excess > 2 * self.density.size + 10 * abs(further[best])]] = best
        arrays.update({name: arrays[name][sources] for name in _PER_CHAIN})
        return {name: values[sources] if np.ndim(values) else values for name, values in sums.items()}

    def _tune_step(self, arrays: Arrays, fraction: float, step: int, first: bool) -> None:
        density, settings = self.density, self.settings
        healthy = arrays["healthy"] > 0
        arrays["curvature"], arrays["direction"] = self._probe.curvature(arrays, step, 12 if first else 3)
        if settings.step_size is not None:
            limit = tuning.STABLE / arrays["curvature"][healthy].min()
            if settings.step_size > limit:
                checks.warn(
                    f"step_size={settings.step_size:g} is above the stable limit of about {limit:.2g}, so the chains "
                    "diverge or run hot. Lower it, or leave it out to have it tuned.",
                    SamplingWarning,
                )
            return
        # Curvature varies along a chain, so remember recent peaks, and more so as the end nears.
        peak = np.maximum(arrays["curvature"], (0.9 if fraction > 0.5 else 0.5) * arrays["peak_curvature"])
        arrays["peak_curvature"] = peak = np.maximum(peak, np.median(peak[healthy]))
        # The first half only has to reach the posterior: it has momentum, and may run warm.
        arriving = fraction < 0.5
        momentum = _WARM_MOMENTUM if arriving else settings.least_momentum
        floor: Any = 0.0
        if not density.feed.full_batch and fraction > 0.25:
            noise, total = self._probe.noise(arrays, step)
            floor = tuning.thawing_step(arrays["preconditioner"], total, momentum, settings.temperature)
            arrays["noise"] = np.where(arrays["noise"] > 0, (arrays["noise"] + noise) / 2, noise)
        heed = np.interp(fraction, [0.25, 0.7], [-3, 0])
        sizes = tuning.step_size(
            peak, arrays["noise"] * 10**heed, momentum, settings.temperature, density.feed.cycle, floor
        )
        arrays["step_size"] = np.where(healthy, sizes, 0)
        arrays["momentum"] = np.full(settings.chains, momentum)
        if settings.momentum is None and density.feed.full_batch and not arriving:
            arrays["momentum"] = tuning.momentum(sizes, arrays["preconditioner"])

    def finish(self) -> None:
        if self.done:
            self.density.review(self.progress.arrays["measures"], posterior.pooled(self.progress))


class BurnIn:
    """The steps before the first draw, in windows after each of which the chains are tuned."""

    title = "Burning in"

    def __init__(self, chains: Chains) -> None:
        self._chains = chains
        self.length, self.block = chains.settings.burn_in, chains.block
        window = int(np.clip(self.length // 40, 10, 256))
        # Curvature changes fastest at the start, so the first windows are short.
        ends = [2, 5, 10, 20, 35, *range(window, self.length, window), self.length]
        self._ends = np.unique([end for end in ends if end <= self.length])

    @property
    def done(self) -> int:
        return min(self._chains.progress.values["step"], self.length)

    def advance(self, steps: int) -> dict[str, float]:
        """Runs to the end of the window that the last of `steps` falls in."""
        chains, progress, stop, blocks = self._chains, self._chains.progress, min(self.done + steps, self.length), []
        while self.done < stop:
            start, end = self.done, int(self._ends[self._ends > self.done][0])
            arrays, means = progress.arrays if start else chains.tuned(progress.arrays, 0, 0.0, None), Arrays()
            for first in range(start, end, self.block):
                count = min(self.block, end - first)
                arrays, _, found = chains.move(arrays, first, np.zeros(0), np.ones(count))
                means = {name: means.get(name, 0) + count / (end - start) * part for name, part in found.items()}
            progress.commit(chains.tuned(arrays, end, end / self.length, means), step=end, tuned=end == self.length)
            blocks.append((end - start, {name: means[name] for name in _LOGGED}))
        return chains.logs(blocks)

    def finish(self) -> None:
        pass
