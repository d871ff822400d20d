"""The sampling methods, as `fit` sees them."""

import dataclasses
from typing import Self

from tfp_banana.exceptions import SamplingWarning
from tfp_banana.inference.density import Density
from tfp_banana.inference.feeding import default_batch_size
from tfp_banana.inference.phase import Progress
from tfp_banana.inference.sampling import stopping
from tfp_banana.inference.sampling.chains import Chains
from tfp_banana.inference.sampling.kernel import Kernel, Schedule
from tfp_banana.inference.sampling.langevin import Langevin
from tfp_banana.support import checks

BURN_IN, DRAWS, _STEPS_PER_DRAW = 2000, 50, 64
_WARM_SHARE = 0.2  # Of a given total of steps. Burn-in takes the rest of its first half.


@dataclasses.dataclass(frozen=True)
class Settings:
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

    name = "chains"
    has_chains = True
    redraws = False

    @property
    def title(self) -> str:
        return "SGLD" if self.momentum == 0 else "SGHMC"

    @property
    def whiten(self) -> bool:
        return self.precondition is not None

    @property
    def learns_scales(self) -> bool:
        """A scale's coordinate is far stiffer than any weight's, and any tempering would drive it to an extreme."""
        return self.step_size is None and self.precondition == "adaptive" and self.temperature == self.beta == 1

    @property
    def is_open(self) -> bool:
        """Whether burn-in lasts until the chains have converged."""
        tuned = self.step_size is None and self.precondition == "adaptive"
        return self.burn_in is None and tuned and self.cycle_length is None and self.temperature > 0

    @property
    def length(self) -> int:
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
            return dataclasses.replace(self, total=total, burn_in=total // 2)
        return dataclasses.replace(self, total=total)

    def batch_size(self, rows: int, weights: int) -> int:
        return default_batch_size(rows, weights)

    def check_size(self, draw_bytes: int, steps: int) -> None:
        draws = self.chains * (steps // self.thin if self.thin else min(self.draws or DRAWS, steps))
        checks.within_memory(
            f"Keeping {draws:,} draws of {draw_bytes:,} bytes",
            draws * draw_bytes,
            "Lower `draws` or `chains`, raise `thin`, or freeze some layers.",
        )

    def _kernel(self, density: Density, schedule: Schedule, seed: int) -> Kernel:
        return Langevin(density, schedule, seed, self.step_size, self.momentum, self.precondition == "adaptive")

    def start(self, density: Density, seed: int, progress: Progress | None, optimizer: object) -> Chains:
        count, burn_in = self.chains * density.components, BURN_IN if self.burn_in is None else self.burn_in
        schedule = Schedule(
            count, burn_in, self.draws or DRAWS, self.thin, self.cycle_length, self.temperature, self.length
        )
        if self.total is not None:
            warm_start = int(_WARM_SHARE * self.total) * self.is_open
            burn_in = self.total // 2 - warm_start if self.burn_in is None else burn_in
            length = self.total - warm_start - burn_in
            schedule = dataclasses.replace(schedule, burn_in=burn_in, warm_start=warm_start, length=length)
        elif self.is_open:
            budget = self.max_steps or stopping.default_budget(density, self.chains)
            schedule = dataclasses.replace(schedule, budget=budget, stretches=self.draws is None and self.thin is None)
        return Chains(density, self._kernel, schedule, seed, progress)


@dataclasses.dataclass(frozen=True)
class OwnKernel(Settings):
    """The arguments of `Sampler`. A file cannot hold the kernel."""

    kernel: Kernel | None = None

    name = "kernel"

    @property
    def title(self) -> str:
        return "a kernel of your own"

    def _kernel(self, density: Density, schedule: Schedule, seed: int) -> Kernel:
        assert self.kernel is not None
        return self.kernel
