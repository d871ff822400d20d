"""The steps before the first draw, in windows after each of which the kernel and the further terms are tuned."""

import dataclasses

import numpy as np

from tfp_banana.inference.sampling.health import Supervisor
from tfp_banana.inference.sampling.kernel import Arrays, Window
from tfp_banana.inference.sampling.stopping import Stopping

_WINDOWS, _SHORTEST, _LONGEST = 40, 10, 256
_FIRST_ENDS = (2, 5, 10, 20, 35, 50, 70, 100)  # Curvature changes fastest at the start, so the first windows are short.
_OVERWHELMING = 5.0  # Times all the rest of the energy.
_RESCUES = (0.2, 0.7)  # The part of burn-in in which a trapped chain is moved.
_LOST = 0.5  # Nats for each row. Chains in different modes of many rows differ by less.
_HOPELESS = 4.0  # Nats for each row, in the likelihood alone. Such a chain takes some labels for noise.
_MEANS = ("terms", "measures", "squares", "gradients")


class BurnIn:
    title = "Burning in"

    def __init__(self, supervisor: Supervisor, stopping: Stopping | None) -> None:
        """With `stopping` its length is open."""
        self._supervisor, self._density, self._progress = supervisor, supervisor.density, supervisor.progress
        self._stopping, self.block = stopping, supervisor.density.longest

    @property
    def length(self) -> int:
        return self._supervisor.burn_in

    def _end(self, start: int) -> int:
        """That of the window which begins at `start`."""
        begun, longest = self._progress.values.get("begun", 0), _LONGEST if self._stopping is None else self.length
        size = int(np.clip(self.length // _WINDOWS, _SHORTEST, longest))
        return min(end for end in (*_FIRST_ENDS, start + size - (start - begun) % size, self.length) if end > start)

    @property
    def done(self) -> int:
        return min(self._progress.values["step"], self.length)

    def advance(self, steps: int) -> dict[str, float]:
        """Runs to the end of the window that the last of `steps` falls in."""
        stop, blocks = min(self.done + steps, self.length), []
        while self.done < stop:
            start, end = self.done, self._end(self.done)
            arrays, means = self._progress.arrays if start else self._begun(0.0), Arrays()
            for first in range(start, end, self.block):
                count = min(self.block, end - first)
                arrays, noted, found = self._supervisor.move(arrays, first, count, np.zeros(0))
                means = {name: means.get(name, 0) + count / (end - start) * getattr(found, name) for name in _MEANS}
            blocks.append((end - start, means["terms"], means["measures"]))
            healthy, fraction = arrays["healthy"] > 0, end / self.length
            window = Window(
                **means,
                first=start,
                steps=end - start,
                healthy=healthy,
                strengths=arrays["strengths"],
                fraction=fraction,
            )
            arrays, window, copies = self._rescued(arrays, window)
            copies = [*self._progress.values.get("copies", []), *copies]
            arrays = self._tuned(*self._weighed(arrays, window))
            kept, values = self._stopping.after(window, noted[-1], self._progress) if self._stopping else ({}, {})
            self._progress.commit(
                {**arrays, **kept}, **{"tuned": end == self.length, **values}, step=end, copies=copies
            )
        return self._supervisor.logs(blocks)

    def finish(self) -> None:
        """Without a burn-in the kernel is still tuned once, where the chains start."""
        if not self._progress.values["tuned"]:
            self._progress.commit(self._begun(1.0), tuned=True)

    def _begun(self, fraction: float) -> Arrays:
        arrays = self._progress.arrays
        terms, squares = np.zeros((len(arrays["healthy"]), 2 + len(self._density.terms))), 0 * arrays["position"]
        window = Window(terms, terms[:, 1:], squares, 0, 0, arrays["healthy"] > 0, arrays["strengths"], fraction)
        return self._tuned(arrays, window)

    def _tuned(self, arrays: Arrays, window: Window) -> Arrays:
        found = {**arrays, **self._supervisor.kernel.tune(self._supervisor.state(arrays), window)}
        return {name: np.asarray(found[name], value.dtype) for name, value in self._progress.arrays.items()}

    def _weighed(self, arrays: Arrays, window: Window) -> tuple[Arrays, Window]:
        """Both, with the strengths of the further terms adapted."""
        density, before, terms = self._density, window.strengths, window.terms[window.healthy]
        after = density.adapt(before, window.measures[window.healthy].mean(0), window.fraction)
        # A term that outweighs all else is not being resisted. More strength would only freeze the chains.
        rest = density.size + density.feed.total_weight + np.abs(terms[:, :2]).sum(1, keepdims=True)
        after = np.where((terms[:, 2:] > _OVERWHELMING * rest).all(0), np.minimum(before, after), after)
        energy = arrays["energy"] + window.terms[:, 2:] @ (after / before - 1)
        return {**arrays, "strengths": after, "energy": energy}, dataclasses.replace(window, strengths=after)

    def _rescued(self, arrays: Arrays, window: Window) -> tuple[Arrays, Window, list[list[int]]]:
        """Copies the best chain over each that is trapped, and lists the step, chain and source.

        Its energy is so far above that the place has no probability. Left there, it would drive a further term's
        strength up for every chain, and crawl under a preconditioner that suits the others.
        """
        if not _RESCUES[0] < window.fraction < _RESCUES[1]:
            return arrays, window, []
        sources = np.arange(len(window.healthy))
        total, labels, further = window.terms.sum(1), window.terms[:, 0], window.terms[:, 2:].sum(1)
        for run in np.split(sources.copy(), self._density.components):
            if len(alive := run[window.healthy[run]]):
                best = alive[total[alive].argmin()]
                far = 2 * self._density.size + 10 * abs(further[best])
                allowed = np.where(further[alive] - further[best] > far, 0, _LOST * self._density.feed.total_weight)
                hopeless = labels[alive] - labels[best] > _HOPELESS * self._density.feed.total_weight
                limit = np.where(hopeless, far - self._density.size, far + allowed)
                sources[alive[total[alive] - total[best] > limit]] = best
        by_chain = {*self._supervisor.state(arrays), "energy"} - set(self._supervisor.kernel._shared)
        return (
            {**arrays, **{name: arrays[name][sources] for name in by_chain}},
            dataclasses.replace(window, **{name: getattr(window, name)[sources] for name in _MEANS}),
            [[window.first + window.steps, i, int(source)] for i, source in enumerate(sources) if source != i],
        )
