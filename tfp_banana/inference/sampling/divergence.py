"""Takes a block of steps, tries again where a chain blows up, and gives up one that still does."""

from collections.abc import Sequence

import numpy as np

from tfp_banana.exceptions import DivergenceError, SamplingWarning
from tfp_banana.inference.density import Density
from tfp_banana.inference.kernel import Arrays, Kernel, Steps, Window, take_steps
from tfp_banana.inference.sampling.state import ChainState
from tfp_banana.support import checks, randomness

_RETRIES = 6  # Of a block, each with a third of the step.
_RUNAWAY = 20  # Times the energy that a chain had settled at, or that its temperature explains.
_LEAP = 0.1  # Standard deviations of the prior in a step.


def move(
    density: Density, kernel: Kernel, state: ChainState, count: int, due: Sequence[int] = ()
) -> tuple[ChainState, np.ndarray, Window]:
    """The state after `count` steps; the draws after the counts that are `due`, and last at the end; and the means."""
    first, arrays, healthy, burning = state.step, state.kernel, state.healthy, state.step < state.lengths.burn_in
    batches = density.batches.block(state.key, first, count, density.longest)
    ends, thermal = sorted({*due, count}), density.size * max(1.0, kernel._temperature)
    steps = Steps(batches, state.strengths, randomness.derive(state.key, "langevin"), first, ends)
    about: Arrays = {"first": first, "steps": count, "healthy": healthy, "strengths": state.strengths}
    ceiling = state.energy + _RUNAWAY * (np.abs(state.energy) + thermal + 10)
    # The energy at a block's last position is not known, and behind an exponential a fall can end on a wall.
    has_walls = any(head.likelihood.start_spread < 1 for head in density.predictor.heads)
    leap = _LEAP * count if has_walls and burning else np.inf
    for retries in range(_RETRIES, -1, -1):
        if burning and not retries:
            ceiling = np.full_like(ceiling, np.inf)  # No step is at fault: the chain is far off, and may return.
        moved, draws, means = take_steps(density, kernel, kernel._carried(arrays), steps)
        window = Window(**means, **about, ceiling=ceiling, can_retry=retries > 0, before=state.energy)
        with np.errstate(all="ignore"):
            energy = window.terms.sum(1)
            sound = np.isfinite(moved["position"]).all(1) & np.isfinite(energy) & (energy <= ceiling)
            failed = (~sound | np.asarray(kernel.unstable({**arrays, **moved}, window))) & healthy
            hasty = failed | ((np.abs(moved["position"] - arrays["position"]).max(1) > leap) & healthy)
        if not (hasty.any() and retries) or (calmer := kernel.calm(arrays, hasty)) is None:
            break
        arrays = {name: np.asarray(calmer[name], value.dtype) for name, value in arrays.items()}
    alive, moved = healthy & ~failed, {name: moved.get(name, value) for name, value in arrays.items()}
    if failed.any():
        _give_up(alive, failed, first + count, kernel._remedy)
    if not alive.all():  # A chain that is given up still runs, and must not fill the state with NaN.
        for name in set(arrays) - set(kernel._shared):
            moved[name] = np.where(alive, moved[name].T, 0 if name == "position" else arrays[name].T).T
        draws = np.where(alive[:, None], draws, 0)
    energy = np.where(alive, energy, 0) if burning or not np.isfinite(state.energy).all() else state.energy
    return state.replace(step=first + count, kernel=moved, healthy=alive, energy=energy), draws, window


def _give_up(alive: np.ndarray, failed: np.ndarray, step: int, remedy: str) -> None:
    if not alive.any():
        raise DivergenceError(f"Every chain diverged by step {step}. {remedy}")
    checks.warn(
        f"Chain {', '.join(map(str, np.flatnonzero(failed)))} diverged by step {step}, and none of its draws "
        f"will be used; {alive.sum()} remain. {remedy}",
        SamplingWarning,
    )
