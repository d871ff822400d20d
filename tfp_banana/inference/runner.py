"""Drives phases in blocks of steps, and tells Keras' callbacks about them."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfp_banana.inference.backups import Backups
from tfp_banana.inference.phase import Phase

DEFAULT_EPOCHS = 10
_ROUNDS = 10


@dataclasses.dataclass(frozen=True)
class Epochs:
    """Epochs `first` to `stop`, of which the first begins at step `origin` of the phase.

    `steps` may be a fraction, as a pass over the data is, so each boundary is rounded on its own.
    """

    first: int
    stop: int
    steps: float
    origin: int

    def end(self, epoch: int) -> int:
        return self.origin + math.ceil(round((epoch + 1 - self.first) * self.steps, 6))


@dataclasses.dataclass
class _Dial:
    """Stands in for the optimizer, of which Keras' callbacks read the number of steps and set the learning rate."""

    phase: Any
    built = True

    @property
    def learning_rate(self) -> tf.Tensor:
        if not hasattr(type(self.phase), "learning_rate"):
            raise AttributeError(f"{self.phase.title} has no learning rate. Variational() and MAP() have one.")
        return tf.constant(self.phase.learning_rate)

    @learning_rate.setter
    def learning_rate(self, value: float) -> None:
        self.phase.learning_rate = tf.cast(value, self.learning_rate.dtype)

    @property
    def iterations(self) -> int:
        return int(self.phase.done)


class Runner:
    """One call of `fit`, as its callbacks see it."""

    def __init__(
        self, model: keras.Model, callbacks: keras.callbacks.CallbackList, backups: Backups, verbose: int
    ) -> None:
        self._model, self._callbacks, self._backups, self._verbose = model, callbacks, backups, verbose

    def prepare(self, phase: Phase) -> dict[str, list[float]]:
        """Runs a phase that comes before the epochs, and returns its logs round by round.

        Such a phase has no posterior to validate or stop early on, so only backups hear of it.
        """
        curves: dict[str, list[float]] = {}
        bar = keras.utils.Progbar(phase.length, verbose=self._verbose)
        if phase.done < phase.length:
            self._announce(phase)
        while phase.done < phase.length:
            size = math.ceil(phase.length / _ROUNDS)
            logs = phase.advance(min(size - phase.done % size, phase.length - phase.done))
            for name, value in logs.items():
                curves.setdefault(name, []).append(value)
            bar.stateful_metrics = set(logs)  # Show the last values, not running means.
            bar.target = phase.length
            bar.update(phase.done, list(logs.items()))
            self._backups.save()
        phase.finish()
        return curves

    def _announce(self, phase: Phase) -> None:
        if self._verbose:
            print(phase.title, flush=True)

    def run(self, phase: Phase, epochs: Epochs, measure: Callable[[int], dict[str, float]]) -> dict[str, float]:
        """Runs the epochs of the main phase from wherever it stands. `measure` adds to an epoch's logs."""
        self._announce(phase)
        self._model.optimizer = _Dial(phase)
        try:
            logs = self._run_epochs(phase, epochs, measure)
        finally:
            self._model.optimizer = None
        phase.finish()
        return logs

    def _run_epochs(self, phase: Phase, epochs: Epochs, measure: Callable[[int], dict[str, float]]) -> dict[str, float]:
        logs: dict[str, float] = {}
        for epoch in range(epochs.first, epochs.stop):
            start, end = epochs.end(epoch - 1), epochs.end(epoch)
            if phase.done >= end:
                continue
            self._callbacks.on_epoch_begin(epoch)
            resumed, totals = phase.done, dict[str, float]()
            while phase.done < end and not self._model.stop_training:
                self._callbacks.on_train_batch_begin(phase.done - start)
                steps = min(phase.block, end - phase.done)
                block = phase.advance(steps)
                totals = {name: totals.get(name, 0.0) + steps * value for name, value in block.items()}
                self._callbacks.on_train_batch_end(phase.done - start - 1, block)
            if totals:
                logs = {name: total / (phase.done - resumed) for name, total in totals.items()}
                logs.update(measure(epoch))
                self._callbacks.on_epoch_end(epoch, logs)
            if self._model.stop_training:
                break
        return logs
