"""Brings the chains to a solution. The labels are fitted first, and the equations then gain strength in stages.

At full strength from the start, an equation would be met by the nearest solution, which is often zero. And
it holds near the labels first, so that their solution is carried outwards, and not cut off by another from beyond.
"""

import dataclasses

import numpy as np

from tfp_banana.inference.density import Density
from tfp_banana.inference.phase import Progress
from tfp_banana.inference.solving import chain as chains
from tfp_banana.inference.solving.chain import Chain
from tfp_banana.inference.solving.squares import Squares, equation_of

# Stages: the equations still weigh next to nothing; have their strength near the labels; and have it everywhere.
_FREE, _RISEN, _SPREAD = 1, 7, 15
_FEWEST, _MOST = 18, 36
_FIRST_SHARE, _OUTWEIGH = 1e-6, 300.0  # Of an equation's last strength; and that, in precisions of all the labels.
_STEPS, _ENOUGH = 60, 0.1
_TRAPPED, _SETTLED = 4.0, 0.3  # Nats: above the best chain, and gained in a stage.


class Approach:
    title, block = "Solving the equations", 1

    def __init__(self, density: Density, squares: Squares, progress: Progress) -> None:
        self._density, self._squares, self._progress = density, squares, progress

    @property
    def length(self) -> int:
        """It grows for as long as some chain gains."""
        return int(self._progress.values.get("stages", _FEWEST))

    @property
    def done(self) -> int:
        return int(self._progress.values["stage"])

    def advance(self, steps: int) -> dict[str, float]:
        squares, progress = self._squares, self._progress
        for stage in range(self.done, self.done + steps):
            strengths = self._strengths(stage)
            found = [self._moved(own, strengths, stage) for own in chains.unstacked(progress.arrays)]
            terms = np.array([own.terms(squares) for own in found])
            totals = np.nan_to_num(terms.sum(1), nan=np.inf)
            best = found[totals.argmin()]
            if stage > _SPREAD:
                found = [
                    best if total > totals.min() + _TRAPPED else own for own, total in zip(found, totals, strict=True)
                ]
            measures = np.mean([squares.state(own.position)[0] for own in found], 0)
            gains = stage > _SPREAD and (progress.arrays["totals"] - totals).max() > _SETTLED
            values: dict[str, object] = {"stages": (length := min(max(self.length, (stage + 2) * bool(gains)), _MOST))}
            if stage in (_FREE, length - 1):
                values["free" if stage == _FREE else "held"] = list(best.fit(squares))
            arrays = {"strengths": strengths, "measures": measures, "totals": totals, "strains": terms[:, 2:].mean(0)}
            progress.commit({**chains.stacked(found), **arrays}, stage=stage + 1, **values)
        return self._density.logs(terms.mean(0), measures)

    def _strengths(self, stage: int) -> np.ndarray:
        arrays, density = self._progress.arrays, self._density
        spread = np.mean([np.mean(np.square(head.noise_unit)) for head in density.predictor.heads])
        precisions = [np.sum(own.label_weights(self._squares) ** 2) for own in chains.unstacked(arrays)]
        rising = _OUTWEIGH * spread * np.max(precisions) * _FIRST_SHARE ** max(0, 1 - stage / _RISEN)
        return np.array(
            [
                rising if term.adapts and equation_of(term) else term.adapt(strength, measure, 1.5 * (stage > 0))
                for term, strength, measure in zip(density.terms, arrays["strengths"], arrays["measures"], strict=True)
            ]
        )

    def _moved(self, chain: Chain, strengths: np.ndarray, stage: int) -> Chain:
        squares = self._squares
        factors = np.concatenate([s * own for s, own in zip(strengths, squares.state(chain.position)[1], strict=True)])
        front = np.interp(stage, [_RISEN, _SPREAD], [0.15, 1])
        factors *= _FIRST_SHARE ** np.clip(4 * (squares.remoteness - front), 0, 1)
        chain = dataclasses.replace(chain, factors=factors)
        chain = chain.solved(chain.objective(squares), _STEPS, _ENOUGH)
        chain = chain.widened(squares, leverages := chain.leverages(squares))
        return chain.with_noise(squares, leverages, None) if stage >= _RISEN else chain

    def finish(self) -> None:
        pass
