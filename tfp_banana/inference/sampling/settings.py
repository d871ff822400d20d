"""The sampling methods, as `fit` sees them."""

import dataclasses

from tfp_banana.inference.density import Density
from tfp_banana.inference.feeding import default_batch_size
from tfp_banana.inference.phase import Progress
from tfp_banana.inference.sampling.chains import Chains
from tfp_banana.inference.sampling.kernel import Kernel, Schedule
from tfp_banana.inference.sampling.langevin import Langevin
from tfp_banana.support import checks

_STEPS_PER_DRAW = 64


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

    name = "chains"
    has_chains = True

    @property
    def whiten(self) -> bool:
        return self.precondition is not None

    @property
    def length(self) -> int:
        return self.draws * (self.thin or _STEPS_PER_DRAW) * (2 if self.cycle_length else 1)

    def batch_size(self, rows: int) -> int:
        return default_batch_size(rows)

    def check_size(self, draw_bytes: int, steps: int) -> None:
        draws = self.chains * (steps // self.thin if self.thin else min(self.draws, steps))
        checks.within_memory(
            f"Keeping {draws:,} draws of {draw_bytes:,} bytes",
            draws * draw_bytes,
            "Lower `draws` or `chains`, raise `thin`, or freeze some layers.",
        )

    def _kernel(self, density: Density, schedule: Schedule, seed: int) -> Kernel:
        return Langevin(density, schedule, seed, self.step_size, self.momentum, self.precondition == "adaptive")

    def start(self, density: Density, seed: int, progress: Progress | None, optimizer: object) -> Chains:
        count = self.chains * density.components
        schedule = Schedule(
            count, self.burn_in, self.draws, self.thin, self.cycle_length, self.temperature, self.length
        )
        return Chains(density, self._kernel(density, schedule, seed), schedule, seed, progress)


@dataclasses.dataclass(frozen=True)
class OwnKernel(Settings):
    """The arguments of `Sampler`. A file cannot hold the kernel."""

    kernel: Kernel | None = None

    name = "kernel"

    def _kernel(self, density: Density, schedule: Schedule, seed: int) -> Kernel:
        assert self.kernel is not None
        return self.kernel
