"""The sampling methods: a warm start, a burn-in, and then any kernel's steps, thinned to draws."""

import dataclasses
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfp_banana.exceptions import SamplingWarning
from tfp_banana.inference import convergence
from tfp_banana.inference.density import Density
from tfp_banana.inference.kernel import Kernel, first_state, kernel_hash, most_notes
from tfp_banana.inference.loop import Logs, Phase
from tfp_banana.inference.method import Method, Task
from tfp_banana.inference.sampling import burn_in, divergence, warm_start
from tfp_banana.inference.sampling.langevin import Langevin, Settings
from tfp_banana.inference.sampling.state import ChainState, Lengths, Stopping
from tfp_banana.posterior import Diagnostics, Posterior, StoredDraws, components_of
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.support import checks, randomness

BURN_IN, DRAWS, _STEPS_PER_DRAW = 2000, 50, 64
_LAST_TUNING = 20  # The steps of burn-in that are left however short the time is.
_USUAL_STEPS = 12_000  # Of a fit that runs until it has converged, to foretell its work.
_WARM_SHARE = 0.2  # Of a given total of steps. Burn-in takes the rest of its first half.


@dataclasses.dataclass(frozen=True)
class Sampling(Method[ChainState]):
    """The arguments of `SGLD` (with momentum 0) and `SGHMC`."""

    step_size: float | None = None
    momentum: float | None = None
    chains: int = 4
    burn_in: int | None = None
    draws: int | None = None
    thin: int | None = None
    temperature: float = 1.0
    beta: float = 1.0
    cycle_length: int | None = None
    precondition: str | None = "adaptive"
    max_steps: int | None = None
    calibrate: bool | None = None
    total: int | None = None

    keeps_path = infers_groups = True

    def __post_init__(self) -> None:
        if self.calibrate is None and not self.is_open:  # A run of a given length is left as it is.
            object.__setattr__(self, "calibrate", False)

    @property
    def title(self) -> str:
        return "SGLD" if self.momentum == 0 else "SGHMC"

    @property
    def whiten(self) -> bool:
        return self.precondition is not None

    @property
    def _is_tuned(self) -> bool:
        return self.step_size is None and self.precondition == "adaptive"

    @property
    def learns_scales(self) -> bool:
        """A scale's coordinate is far stiffer than any weight's, and any tempering would drive it to an extreme."""
        return self._is_tuned and self.temperature == self.beta == 1

    @property
    def is_open(self) -> bool:
        """Whether burn-in lasts until the chains have converged."""
        return self.burn_in is None and self._is_tuned and self.cycle_length is None and self.temperature > 0

    @property
    def _length(self) -> int:
        return (self.draws or DRAWS) * (self.thin or _STEPS_PER_DRAW) * (2 if self.cycle_length else 1)

    def within(self, total: int) -> Self:
        if self.max_steps is not None:
            raise ValueError("Under a plain model's `fit`, `epochs` sets the length. Leave `max_steps` out.")
        if self.burn_in is not None and self.burn_in >= total:
            checks.warn(
                f"The fit has {total:,} steps, which are too few for burn_in={self.burn_in}, so burn-in gets half of "
                "them. Raise `epochs`, or leave `burn_in` out.",
                SamplingWarning,
            )
            return self.replace(total=total, burn_in=total // 2)
        return self.replace(total=total)

    def work(self, task: Task, batch_size: int, steps: int | None) -> float:
        """Moving a weight, and keeping its draws, costs about as much as 32 rows do."""
        total = self.max_steps or (
            _USUAL_STEPS if self.is_open else (self.burn_in or BURN_IN) + (steps or self._length)
        )
        moving = 32 * task.predictor.network.size * total
        return self.chains * task.components * (super().work(task, batch_size, total) + moving)

    def check_size(self, draw_bytes: int, steps: int | None) -> None:
        steps = steps or self._length
        draws = self.chains * (steps // self.thin if self.thin else min(self.draws or DRAWS, steps))
        remedy = "Lower `draws` or `chains`, raise `thin`, or freeze some layers."
        checks.within_memory(f"Keeping {draws:,} draws of {draw_bytes:,} bytes", draws * draw_bytes, remedy)

    def _kernel(self, density: Density, key: int, lengths: Lengths) -> Kernel:
        cycle = (self.cycle_length, lengths.burn_in) if self.cycle_length else None
        settings = Settings(self.step_size, self.momentum, self.temperature, self._is_tuned, cycle)
        return Langevin(density, key, settings, warm_start.NoisyAdam(density) if lengths.warm_start else None)

    def init(self, density: Density, key: int) -> ChainState:
        if self.total is not None:
            warm = int(_WARM_SHARE * self.total) * self.is_open
            burn = self.total // 2 - warm if self.burn_in is None else self.burn_in
            return self._first_state(density, key, Lengths(warm, burn, self.total - warm - burn))
        if not self.is_open:
            burn = BURN_IN if self.burn_in is None else self.burn_in
            return self._first_state(density, key, Lengths(0, burn, self._length))
        budget = self.max_steps or burn_in.default_budget(density, self.chains)
        return self._first_state(density, key, *burn_in.share_budget(density, budget, self._length))

    def restart(self, density: Density, state: ChainState, key: int) -> ChainState:
        """With half of the preparation that these chains have needed."""
        lengths = Lengths(state.warmed // 2, -(-state.lengths.burn_in // 2), self._sampling(state))
        return self._first_state(density, key, lengths)

    def _first_state(
        self, density: Density, key: int, lengths: Lengths, stopping: Stopping | None = None
    ) -> ChainState:
        kernel, rng = self._kernel(density, key, lengths), randomness.generator(key, "chains")
        chains = self.chains * density.components
        state = ChainState(
            key=key,
            strengths=density.strengths,
            lengths=lengths,
            stopping=stopping,
            kernel=first_state(kernel, density.start(rng.standard_normal((chains, density.size))), rng),
            healthy=np.ones(chains, bool),
            energy=np.full(chains, np.inf, density.dtype),
            thin=self.thin or 1,
            draws=np.zeros((0, chains, density.layout.size), density.dtype),
        )
        return state if lengths.burn_in else burn_in.tuned_at_start(kernel, state, 1.0)

    def _sampling(self, state: ChainState) -> int:
        """Its length. Unless the user has set it, it follows an open burn-in: chains that converge fast mix fast."""
        if state.stopping is None:
            return state.lengths.sampling
        if not (self.draws or self.thin):
            burned = state.lengths.burn_in
            return max(
                min(state.lengths.sampling, burned * self._length // BURN_IN),
                burned // 2,
                state.stopping.least_sampling,
            )
        left = self.max_steps and self.max_steps - state.lengths.warm_start - state.lengths.burn_in
        return min(self._length, left or self._length)

    def hurried(self, state: ChainState, steps: int) -> ChainState:
        warm_start = min(state.lengths.warm_start, state.warmed + steps // 3)
        burn = min(state.lengths.burn_in, state.step + max(_LAST_TUNING, steps - warm_start + state.warmed))
        return state.replace(lengths=Lengths(warm_start, burn, self._sampling(state)), stopping=None)

    def phases(self, density: Density, state: ChainState) -> list[Phase]:
        burned = min(state.step, state.lengths.burn_in)
        return [
            Phase("Finding a start", state.warmed, state.lengths.warm_start, density.longest),
            Phase("Burning in", burned, state.lengths.burn_in, density.longest),
            Phase("Sampling", state.step - burned, self._sampling(state), density.longest),
        ]

    def step(self, density: Density, state: ChainState, steps: int) -> tuple[ChainState, Logs]:
        kernel = self._kernel(density, state.key, state.lengths)
        if state.warmed < state.lengths.warm_start:
            return warm_start.step(density, kernel, state, steps)
        if state.step < state.lengths.burn_in:
            state, window, draw = burn_in.next_window(density, kernel, state)
            state = burn_in.judged(density, state, window, draw)
        else:
            state, due, count = self._thinned(state, min(steps, density.longest))
            state, noted, window = divergence.move(density, kernel, state, count, due)
            share = count / (state.step - state.lengths.burn_in)
            measures = (1 - share) * state.measures + share * window.measures[state.healthy].mean(0)
            draws = state.buffer.extend(state.draws, noted[: len(due)], None if self.thin else self.draws or DRAWS)
            state = state.replace(measures=measures, draws=draws, latest=noted[-1])
        return state, density.logs(window.terms[state.healthy].mean(0), window.measures[state.healthy].mean(0))

    def _eligible(self, steps: Any) -> Any:
        """How many of the first `steps` sampling steps may give a draw: with cycles, their second halves."""
        if (cycle := self.cycle_length) is None:
            return steps
        return steps // cycle * (cycle - cycle // 2) + np.maximum(0, steps % cycle - cycle // 2)

    def _thinned(self, state: ChainState, steps: int) -> tuple[ChainState, list[int], int]:
        """The state with room for the next block, the counts in that which give a draw, and its length.

        Thinning doubles whenever the draws would be too many. So they always span the whole run, and do not depend on
        how it is cut into epochs and fits.
        """
        thin, kept, most, notes = state.thin, state.draws, self.draws or DRAWS, most_notes(state.kernel["position"])
        eligible = self._eligible(state.step - state.lengths.burn_in + np.arange(steps + 1))
        while self.thin is None and eligible[-1] // thin > most:
            if eligible[0] // thin < most:
                eligible = eligible[eligible // thin <= most]
            else:
                thin, kept = 2 * thin, kept[1::2]
        due = (np.flatnonzero(np.diff(eligible // thin)) + 1)[:notes].tolist()
        return (state.replace(thin=thin, draws=kept), due, due[-1] if len(due) == notes else len(eligible) - 1)

    def positions(self, density: Density, state: ChainState) -> np.ndarray:
        draws = density.to_draws(tf.constant(state.kernel["position"])) if state.latest is None else state.latest
        return np.asarray(draws)[state.healthy]

    def finish(self, density: Density, state: ChainState) -> Posterior | None:
        if state.latest is None:
            return None
        draws = state.draws if len(state.draws) else state.latest[None]
        draws = draws if state.healthy.all() else draws[:, state.healthy]
        components = components_of(state.healthy, density.components)
        diagnostics = Diagnostics(state.step + state.warmed, copied_chains=len(state.copied))
        return StoredDraws(draws=draws, components=components, is_markov=True, diagnostics=diagnostics)

    def diagnose(self, density: Density, state: ChainState, posterior: Posterior, given: list[str]) -> Diagnostics:
        stopping = state.stopping
        verdict: tuple[bool | None, str]
        if stopping and stopping.unfinished == 0:
            verdict = (
                False,
                f"The fit has not converged: a budget of {stopping.budget:,} steps is too small to show it.",
            )
        else:
            limits = convergence.ALARM if stopping else convergence.limits_for(state.step, state.warmed > 0)
            verdict = density.monitor.judge(posterior, limits, stopping.unfinished if stopping else None)
        remedy = self._remedy(state, given, density.batches.is_full)
        return posterior.diagnostics.replace(converged=verdict[0], reason=verdict[1], remedy=remedy)

    def _remedy(self, state: ChainState, given: list[str], full_batch: bool) -> str:
        """It names only what this fit has set, or could set."""
        is_cut = state.stopping is not None and state.stopping.unfinished is not None
        arguments = ["step_size", "burn_in", "cycle_length", *["draws", "thin"] * (not is_cut)]
        names = [name for name in arguments if getattr(self, name) is not None]
        names += ["epochs"] * ("epochs" in given and not is_cut)
        names += ["precondition"] * (self.precondition != "adaptive") + ["temperature"] * (not self.temperature)
        budget = state.stopping.budget if state.stopping else state.step
        if names:
            remedy = f"Leave out `{'`, `'.join(names)}`: the sampler then runs until it has converged."
        elif 2 * state.step < budget and not is_cut:
            remedy = "Call `fit` again with the same arguments, which goes on sampling."
        else:
            remedy = f"Give it more steps, with callbacks=[{self.title}(max_steps={convergence.MORE * budget})]."
        remedy += " SGHMC needs far fewer steps than SGLD." * (self.momentum == 0)
        return remedy + " A larger `batch_size` allows longer steps." * ("batch_size" in given and not full_batch)


@dataclasses.dataclass(frozen=True)
class CustomSampling(Sampling):
    """The arguments of `Sampler`. A file cannot hold the kernel."""

    kernel: Kernel | None = dataclasses.field(default=None, compare=False)

    @property
    def title(self) -> str:
        return "a kernel of your own"

    def obstacle(self, task: Task) -> str | None:
        if self.kernel is None:
            raise ValueError(
                "The last fit had a kernel of your own, and a file holds no code. Pass Sampler(kernel) again."
            )
        return None

    def code_hashes(self, predictor: Predictor) -> list[str | None]:
        position = np.ones((self.chains, predictor.layout.size), predictor.dtype)
        return [kernel_hash(self.kernel, position)] if self.kernel else []

    def _kernel(self, density: Density, key: int, lengths: Lengths) -> Kernel:
        assert self.kernel is not None
        return self.kernel

    def _remedy(self, state: ChainState, given: list[str], full_batch: bool) -> str:
        return "Raise `burn_in` and `thin`, or lengthen the kernel's step."
