"""Takes the phases of a method one after another, as far as Keras' loop has come."""

from collections.abc import Callable

from tfp_banana.inference.method import Inference


class Pacer:
    """`prepared` is called once the preparations are over, before the first draw.

    Attributes:
        logs: Those of the last steps.
    """

    def __init__(self, phase: Inference, prepared: Callable[[], None]) -> None:
        self.phase, self._prepared, self._waiting = phase, prepared, list(phase.preparations)
        self.logs: dict[str, float] = {}
        self._is_prepared = False

    @property
    def spent(self) -> int:
        """The steps of all phases so far. A burn-in runs to the end of a window, and so may be ahead of Keras."""
        return sum(own.done for own in (*self.phase.preparations, self.phase))

    @property
    def preparation(self) -> int:
        """The steps before the first draw."""
        return sum(own.length for own in self.phase.preparations)

    def reach(self, step: int) -> None:
        while self._waiting:
            first = self._waiting[0]
            if (count := min(step - self.spent, first.length - first.done)) > 0:
                self.logs = first.advance(count)
            if first.done < first.length:
                return
            self._waiting.pop(0).finish()
        if not self._is_prepared:
            self._prepared()
            self._is_prepared = True
        if step > self.spent:
            self.logs = self.phase.advance(step - self.spent)
