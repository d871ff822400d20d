"""The steps before the first draw, in windows after each of which the kernel and the further terms are tuned.

An open burn-in doubles until the chains have converged, or until the budget is spent. The tests fall at fixed step
numbers, and the budget counts steps and not seconds, so that a seed gives one result.
"""

import dataclasses
import math

import numpy as np

from tfp_banana.inference import convergence
from tfp_banana.inference.convergence import ChainDiagnostics
from tfp_banana.inference.density import Density
from tfp_banana.inference.kernel import Arrays, Kernel, Window
from tfp_banana.inference.sampling import divergence
from tfp_banana.inference.sampling.state import ChainState, Lengths, Stopping
from tfp_banana.inference.sampling.warm_start import tied_noises
from tfp_banana.knowledge.verdict import is_missed
from tfp_banana.posterior import components_of

_WORK, _LEAST, _MOST = 2**37, 12_000, 100_000  # Chains × rows of a batch × weights × steps; and bounds on the steps.
_TERM_COST = 3  # Of a row of a further term, in labelled rows.
_WARM_PASSES = 1000  # Over the rows, unless that is more than a third of the budget.
_FOR_SPREADS = 2**31  # Steps × rows × weights.
_TINY = 2**18  # Rows × weights.
_FIRST_LENGTH = 500  # Twice that on minibatches, whose noise must be measured too.
_BRIEF = 2000  # The length up to which chains must agree closely.
_JUDGED = 0.7  # The part of burn-in after this is judged. By then the step has cooled.
_DOUBT = 0.2  # The chance of a needless doubling for noise alone.
_UNFINISHED = 0.05  # Nats for each row that the last doubling of a warm start may gain.
_WINDOWS, _SHORTEST, _LONGEST = 40, 10, 256
_FIRST_ENDS = (2, 5, 10, 20, 35, 50, 70, 100)  # Curvature changes fastest at the start, so the first windows are short.
_OVERWHELMING = 5.0  # Times all the rest of the energy.
_RESCUES = (0.2, 0.7)  # The part of burn-in in which a trapped chain is moved.
_LOST = 0.5  # Nats for each row. Chains in different modes of many rows differ by less.
_HOPELESS = 4.0  # Nats for each row, in the likelihood alone. Such a chain takes some labels for noise.
_MEANS = ("terms", "measures", "squares")


def _window_end(state: ChainState) -> int:
    start, length, stopping = state.step, state.lengths.burn_in, state.stopping
    size = int(np.clip(length // _WINDOWS, _SHORTEST, length if stopping else _LONGEST))
    regular = start + size - (start - (stopping.begun if stopping else 0)) % size
    return min(end for end in (*_FIRST_ENDS, regular, length) if end > start)


def next_window(density: Density, kernel: Kernel, state: ChainState) -> tuple[ChainState, Window, np.ndarray]:
    """The tuned state after it, its means, and the draw at its end."""
    start, end, means = state.step, _window_end(state), Arrays()
    state = state if start else tuned_at_start(kernel, state, 0.0)
    while state.step < end:
        state, draws, block = divergence.move(density, kernel, state, min(density.longest, end - state.step))
        means = {name: means.get(name, 0) + block.steps / (end - start) * getattr(block, name) for name in _MEANS}
    fraction = end / state.lengths.burn_in
    window = Window(
        **means, first=start, steps=end - start, healthy=state.healthy, strengths=state.strengths, fraction=fraction
    )
    if _RESCUES[0] < fraction < _RESCUES[1]:
        sources = rescue(window.terms, state.healthy, density.components, density.size, density.batches.total_weight)
        state, window = _copied(kernel, state, window, sources)
    strengths = _strengths(density, window)
    if state.stopping and state.stopping.least_strengths:
        strengths = np.maximum(strengths, state.stopping.least_strengths, dtype=strengths.dtype)
    energy = state.energy + window.terms[:, 2:] @ (strengths / state.strengths - 1)
    state = state.replace(strengths=strengths, energy=energy.astype(density.dtype))
    return _tuned(kernel, state, dataclasses.replace(window, strengths=strengths)), window, draws[-1]


def tuned_at_start(kernel: Kernel, state: ChainState, fraction: float) -> ChainState:
    terms, squares = np.zeros((len(state.healthy), 2 + len(state.strengths))), 0 * state.kernel["position"]
    return _tuned(kernel, state, Window(terms, terms[:, 1:], squares, 0, 0, state.healthy, state.strengths, fraction))


def _tuned(kernel: Kernel, state: ChainState, window: Window) -> ChainState:
    tuned = {**state.kernel, **kernel.tune(dict(state.kernel), window)}
    return state.replace(kernel={name: np.asarray(tuned[name], old.dtype) for name, old in state.kernel.items()})


def _strengths(density: Density, window: Window) -> np.ndarray:
    before, terms = window.strengths, window.terms[window.healthy]
    after = density.adapt(before, window.measures[window.healthy].mean(0), window.fraction)
    # A term that outweighs all else is not being resisted. More strength would only freeze the chains.
    rest = density.size + density.batches.total_weight + np.abs(terms[:, :2]).sum(1, keepdims=True)
    return np.where((terms[:, 2:] > _OVERWHELMING * rest).all(0), np.minimum(before, after), after)


def rescue(terms: np.ndarray, healthy: np.ndarray, components: int, size: int, rows: float) -> np.ndarray:
    """For each chain, the one whose place it takes: its own, or if it is trapped the best of its component.

    A trapped chain's energy is so far above that the place has no probability. Left there, it would drive a further
    term's strength up for every chain, and crawl under a preconditioner that suits the others.
    """
    sources = np.arange(len(healthy))
    total, labels, further = terms.sum(1), terms[:, 0], terms[:, 2:].sum(1)
    for run in np.split(sources.copy(), components):
        if len(alive := run[healthy[run]]):
            best = alive[total[alive].argmin()]
            far = 2 * size + 10 * abs(further[best])
            allowed = np.where(further[alive] - further[best] > far, 0, _LOST * rows)
            limit = np.where(labels[alive] - labels[best] > _HOPELESS * rows, far - size, far + allowed)
            sources[alive[total[alive] - total[best] > limit]] = best
    return sources


def _copied(kernel: Kernel, state: ChainState, window: Window, sources: np.ndarray) -> tuple[ChainState, Window]:
    arrays = {name: value if name in kernel._shared else value[sources] for name, value in state.kernel.items()}
    copied = sorted({*state.copied, *np.flatnonzero(sources != np.arange(len(sources))).tolist()})
    return (
        state.replace(kernel=arrays, energy=state.energy[sources], copied=copied),
        dataclasses.replace(window, **{name: getattr(window, name)[sources] for name in _MEANS}),
    )


def default_budget(density: Density, chains: int) -> int:
    rows = density.batches.batch_size + _TERM_COST * sum(term.rows for term in density.terms)
    return int(np.clip(_WORK // (chains * rows * density.size), _LEAST, _MOST))


def share_budget(density: Density, budget: int, sampling: int) -> tuple[Lengths, Stopping]:
    """Shares the `budget` among the warm start, burn-in and `sampling`."""
    rows, batch_size = density.batches.rows, density.batches.batch_size
    warm_start = min(_WARM_PASSES * rows // batch_size, budget // 3)
    if 2 * rows <= density.size <= _TINY // rows and not tied_noises(density):
        warm_start = 0  # Its steps would be as noisy as the sampler's.
    left, sampling = budget - warm_start, min(sampling, budget // 3)
    longest = min(left - sampling, 2 * left // 3)
    first = _FIRST_LENGTH * (1 if density.batches.is_full else 2)
    # Predictions settle long before the spreads of groups that are nested, or few. Those get more steps while cheap.
    affordable = _FOR_SPREADS // (batch_size * density.size)
    least = min(2 * sampling, budget // 3, affordable) if density.predictor.effects else 0
    return Lengths(warm_start, min(first, longest), sampling), Stopping(budget, longest, least_sampling=least)


def _aim(length: int) -> convergence.Limits:
    """Beyond these, a burn-in is worth doubling. The longer it is, the more a doubling must promise.

    On labels with little noise some trend always remains, and so does a gap between the chains, however long they run.
    """
    gap = convergence.AIM.gap if length <= _BRIEF else convergence.ALARM.gap
    return dataclasses.replace(convergence.AIM, trend=math.sqrt(length) / 1000, gap=gap)


def decide(
    seen: ChainDiagnostics | None, length: int, longest: int, warm_trend: float, breaks_knowledge: bool = False
) -> tuple[int, float | None]:
    """At the end of a burn-in: its new length, and `Stopping.unfinished`. Its first stretch has `seen` nothing."""
    aim = _aim(length)
    # Knowledge that a longer one still breaks is probably out of reach.
    goes_on = seen is None or not seen.within(aim) or (breaks_knowledge and length <= _BRIEF)
    if goes_on and (longer := min(2 * length, longest)) >= 1.5 * length:
        return longer, None
    if seen is None or abs(seen.trend) > 2 * aim.trend:
        return length, seen.trend if seen else 0.0
    return length, warm_trend if seen.r_hat > convergence.ALARM.r_hat and warm_trend > _UNFINISHED else None


def judged(density: Density, state: ChainState, window: Window, draw: np.ndarray) -> ChainState:
    """The state after a window of burn-in that ended at `draw`."""
    if (stopping := state.stopping) is None or window.fraction <= _JUDGED:
        return state
    levels, draws = [*stopping.levels, -window.terms[:, 0] / density.batches.total_weight], [*stopping.draws, draw]
    if window.fraction < 1:
        return state.replace(stopping=stopping.replace(levels=levels, draws=draws))
    healthy, seen = state.healthy, None
    if stopping.earlier:
        rise = convergence.trend(np.array(stopping.earlier)[:, healthy], np.array(levels)[:, healthy], _DOUBT)
        components = components_of(healthy, density.components)
        seen = density.monitor.diagnostics(np.array(draws)[:, healthy], components, rise)
    pairs = zip(density.terms, window.measures[healthy].mean(0), strict=False)
    missed = np.array([term.adapts and is_missed(float(measure), 0, term.tolerance) for term, measure in pairs], bool)
    if missed.any():  # Chains can take long to find a way round a weak term, so it would be lowered again meanwhile.
        least = np.where(missed, 2 * state.strengths, stopping.least_strengths or 0)
        stopping = stopping.replace(least_strengths=least.tolist())
    warm_trend = _warm_trend(density, state, stopping.budget)
    length, unfinished = decide(seen, state.step, stopping.longest, warm_trend, bool(missed.any()))
    stopping = stopping.replace(begun=state.step, levels=(), draws=(), earlier=levels, unfinished=unfinished)
    return state.replace(lengths=state.lengths.replace(burn_in=length), stopping=stopping)


def _warm_trend(density: Density, state: ChainState, budget: int) -> float:
    """On many rows the chains hardly leave their starts, and then only a warm start that was cut short shows it."""
    if state.warmed < budget // 3 or density.batches.is_full:
        return 0.0
    return float(state.warm_curve[3:5].sum() - state.warm_curve[1:3].sum()) / (state.warmed / 5)  # At the full rate.
