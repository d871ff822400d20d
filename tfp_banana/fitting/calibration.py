"""Calibrates a fit from its own labels: further chains leave a fold of the rows out, and predict it."""

import dataclasses
import functools
import math

import numpy as np

from tfp_banana.data.streams import take
from tfp_banana.fitting.data import Training
from tfp_banana.fitting.session import Session
from tfp_banana.inference.density import Density
from tfp_banana.inference.loop import Loop
from tfp_banana.inference.method import Method, MethodState
from tfp_banana.prediction.corrections import Correction, fit_inverse_temperature
from tfp_banana.prediction.heads import Head
from tfp_banana.prediction.layout import Draws
from tfp_banana.prediction.predictive import Predictive
from tfp_banana.prediction.predictor import Examples
from tfp_banana.support import randomness

_FOLDS, _ENOUGH_ROWS, _MOST_ROWS = 5, 200, 4096  # Folds are run until enough rows have been left out.
_SMOOTHING = 0.5  # The share of the variance between a regression's draws that is moved into their noise.
_SPREAD = 0.5  # Of the normal prior on the logarithm of the temperature.
_PROMISING, _PROMISING_BY_ROW = 10.0, 0.02  # Gains in nats.


def assign(examples: Examples, heads: list[Head], count: int, seed: int) -> np.ndarray:
    """The fold of each row. Each fold gets its share of every class, and of the rows that have no weight."""
    chance = randomness.generator(seed, "folds").permutation(len(examples))
    order = np.lexsort([chance, examples.classes(heads[0]), examples.weights > 0])
    return np.argsort(order) % count


def _logits(predictive: Predictive, draws: Draws, examples: Examples, index: int) -> np.ndarray:
    """Those of the average of a classifier's `draws`."""
    chunks = predictive.chunks(len(examples), len(draws), None)
    parts = (take((examples.features, examples.columns), rows) for rows in chunks)
    return np.concatenate([predictive(draws, *part)[index].logits() for part in parts])


@dataclasses.dataclass(frozen=True)
class Calibrator:
    """`state` has finished its preparations on the rows of `training`."""

    method: Method
    density: Density
    state: MethodState
    predictive: Predictive
    training: Training
    session: Session

    def run(self) -> list[Correction]:
        """One for each head, or none if the fit is to stay as it is."""
        method, prior, heads = self.method, self.density.prior, self.predictive.predictor.heads
        if not (method.learns_scales and prior.record.learns_scales if method.calibrate is None else method.calibrate):
            return []
        # Other probabilities could break a bound, a rate or a summary; and folds would take steps beyond a total.
        harmless = self.density.is_scale_free and method.total is None
        has_folds = self.training.survey is None and np.count_nonzero(self.training.examples.weights) >= _FOLDS
        classifiers = [i for i, head in enumerate(heads) if head.classifies and has_folds]
        corrections = [Correction(smoothing=_SMOOTHING * (h.likelihood._smooths and not h.custom)) for h in heads]
        unseen, deadline = self.training.unseen, self.session.deadline
        wanted = [i for i in classifiers if method.calibrate or (harmless and (unseen or self._is_promising(i)))]
        steps = sum(phase.length for phase in method.phases(self.density, self.state))
        if wanted and not deadline.ends("the calibration", 0.9, (1 + self._folds) * steps * deadline.pace):
            rows, by_head = self._on(unseen, wanted) if unseen else self._held_out(wanted)
            for i, logits in zip(wanted, by_head, strict=True):
                factor, _ = fit_inverse_temperature(heads[i], logits, rows.labels[i], rows.weights, _SPREAD)
                corrections[i] = Correction(factor)
        return corrections

    @property
    def _folds(self) -> int:
        return min(_FOLDS, math.ceil(_FOLDS * _ENOUGH_ROWS / np.count_nonzero(self.training.examples.weights)))

    def _some(self, rows: np.ndarray) -> np.ndarray:
        return randomness.generator(self.state.key, "calibration rows").permutation(rows)[:_MOST_ROWS]

    def _is_promising(self, index: int) -> bool:
        """Folds cost time. If a temperature gains little on the rows that were fitted, it gains even less on others."""
        examples, head = self.training.examples, self.predictive.predictor.heads[index]
        rows = examples.take(self._some(np.flatnonzero(examples.weights)))
        logits = _logits(self.predictive, self.method.positions(self.density, self.state), rows, index)
        gain = fit_inverse_temperature(head, logits, rows.labels[index], rows.weights, _SPREAD)[1]
        return gain > max(_PROMISING, _PROMISING_BY_ROW * rows.weights.sum())

    def _on(self, unseen: Examples, wanted: list[int]) -> tuple[Examples, list[np.ndarray]]:
        """Some of these rows, and the logits of the heads `wanted` for them."""
        rows, draws = unseen.take(self._some(np.flatnonzero(unseen.weights))), self._draws(self.density, self.state.key)
        return rows, [_logits(self.predictive, draws, rows, i) for i in wanted]

    def _held_out(self, wanted: list[int]) -> tuple[Examples, list[np.ndarray]]:
        """Rows, and the logits of the heads `wanted` for them, from runs that never saw their labels.

        A fold needs as many draws as the real run keeps: an average of fewer is less accurate, and would ask for too
        high a temperature. So only as many folds are run as give enough rows.
        """
        examples, predictor, key = self.training.examples, self.predictive.predictor, self.state.key
        folds, scored, logits = assign(examples, predictor.heads, _FOLDS, key), [], []
        for fold in range(self._folds):
            rest = dataclasses.replace(examples, weights=examples.weights * (folds != fold))
            density = self.density.on_rows(self.training.minibatches(self.density.batches.batch_size, key, rest))
            draws = self._draws(density, randomness.derive(key, "fold", fold))
            scored.append(self._some(np.flatnonzero(folds == fold)))
            logits.append([_logits(self.predictive, draws, examples.take(scored[-1]), i) for i in wanted])
        return examples.take(np.concatenate(scored)), [np.concatenate(parts) for parts in zip(*logits, strict=True)]

    def _draws(self, density: Density, key: int) -> Draws:
        method, first = self.method, self.method.restart(density, self.state, key)
        loop = Loop(first, functools.partial(method.phases, density), functools.partial(method.step, density))
        loop.listeners.append(lambda logs: self.session.progress.show("Calibrating", None, logs))
        posterior = method.finish(density, loop.run())
        assert posterior is not None
        return posterior.sample()
