"""Draws that are each the best fit to the labels with fresh noise added, under the equations.

This is randomised maximum likelihood, from "Conditioning Permeability Fields to Pressure Data". Its draws are the
posterior's if the solution is linear in what is unknown, and close to it if the labels fix the solution well. A sampler
would have to creep along the narrow valley in which an equation holds, and would favour constants whose valley is wide.
"""

import numpy as np

from tfp_banana.exceptions import KnowledgeWarning
from tfp_banana.inference import posterior
from tfp_banana.inference.density import Density
from tfp_banana.inference.phase import Phase, Progress
from tfp_banana.inference.solving import chain as chains
from tfp_banana.inference.solving import doubts
from tfp_banana.inference.solving.approach import Approach
from tfp_banana.inference.solving.squares import Squares, equation_of
from tfp_banana.support import checks, randomness

_MOST_ROOTS = 4096
_STEPS, _ENOUGH = 20, 0.03  # A fit that stopped sooner would stay too near its start.
_FIRST_NOISE, _FIRST_STIFFNESS = -1.0, 0.1


class Refits:
    """The phase in which each step gives every chain a draw."""

    title, block = "Refitting", 4

    def __init__(self, density: Density, count: int, draws: int, seed: int, progress: Progress | None) -> None:
        self.density, self.length, self._seed, self._squares = density, draws, seed, Squares(density)
        self.progress = progress or self._init(count)
        self.preparations: list[Phase] = [Approach(density, self._squares, self.progress)]
        self._store = posterior.Store(None)
        if (roots := self._squares.labels + sum(self._squares.sizes)) > _MOST_ROOTS:
            raise ValueError(
                f"GaussNewton takes up to {_MOST_ROOTS:,} labels and values of residuals together, and this fit has "
                f"{roots:,}. Lower `rows` in Enforce, or pass SGHMC()."
            )

    def _init(self, count: int) -> Progress:
        density, squares = self.density, self._squares
        noise = randomness.generator(self._seed, "chains").standard_normal((count, density.size))
        anchor = density.layout.complete(density.layout.weights(density.start(noise))).astype(np.float64)
        position = anchor.copy()
        position[:, squares.constants], position[:, squares.noises] = noise[:, squares.constants] / 2, _FIRST_NOISE
        rest = np.array(_FIRST_STIFFNESS), np.ones(()), np.zeros(0)
        arrays = {
            **chains.stacked([chains.Chain(*own, *rest) for own in zip(position, anchor, strict=True)]),
            "strengths": density.strengths.astype(np.float64),
            "measures": np.zeros(len(density.terms)),
            "healthy": np.ones(count),
            "draws": np.zeros((0, count, density.layout.size), density.dtype),
        }
        return Progress({"step": 0, "stage": 0}, arrays)

    @property
    def done(self) -> int:
        return int(self.progress.values["step"])

    def standing(self) -> np.ndarray:
        return np.array([self._squares.draw(own) for own in self.progress.arrays["position"]])

    def spread(self) -> None:
        return None

    def _refit(self, chain: chains.Chain, step: int, number: int) -> chains.Chain:
        rng = np.random.default_rng([self._seed, step, number])
        return chain.solved(chain.objective(self._squares, rng), _STEPS, _ENOUGH).with_noise(self._squares, 0.0, rng)

    def advance(self, steps: int) -> dict[str, float]:
        progress, squares, terms = self.progress, self._squares, []
        for step in range(self.done, self.done + steps):
            before = chains.unstacked(progress.arrays)
            fits = [self._refit(own, step, number) for number, own in enumerate(before)]
            # Each fit starts from the same weights. From the last one's, they would wander to rougher functions.
            after = [own.with_noise_of(fit, squares) for own, fit in zip(before, fits, strict=True)]
            measures = np.mean([squares.state(own.position)[0] for own in fits], 0)
            terms += [own.terms(squares) for own in fits]
            latest = np.array([squares.draw(own.position) for own in fits])
            arrays = {
                "measures": (step * progress.arrays["measures"] + measures) / (step + 1),
                "draws": self._store.extend(progress.arrays["draws"], latest[None]),
                "latest": latest,
            }
            progress.commit({**chains.stacked(after), **arrays}, step=step + 1)
        return self.density.logs(np.mean(terms, 0), measures)

    def finish(self) -> None:
        values, arrays, doubted = self.progress.values, self.progress.arrays, {}
        of_labels = doubts.of_labels(doubts.Fit(*values["free"]), doubts.Fit(*values["held"]))
        for term, strain, measure in zip(self.density.terms, arrays["strains"], arrays["measures"], strict=True):
            if equation_of(term) and (doubt := term.adapts and doubts.of_network(strain, measure) or of_labels):
                doubted[term.name] = doubt
        for doubt in dict.fromkeys(doubted.values()):
            names = " and ".join(name for name in doubted if doubted[name] == doubt)
            checks.warn(f"The fit under {names} is in doubt: {doubt}.", KnowledgeWarning)
        self.progress.commit({}, doubts={name: doubt.partition(". ")[0] for name, doubt in doubted.items()})
