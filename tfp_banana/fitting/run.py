"""One run of a method on a model: it keeps the model's posterior current, calibrates it and judges it."""

import dataclasses
import functools
import math

import numpy as np

from tfp_banana.data.tabular import Counts
from tfp_banana.exceptions import DivergenceError, KnowledgeWarning, SamplingWarning
from tfp_banana.fitting import misfit, mixture_weights
from tfp_banana.fitting.calibration import Calibrator
from tfp_banana.fitting.checkpoint import Checkpoint
from tfp_banana.fitting.data import Training
from tfp_banana.fitting.diagnostics import constraint_report
from tfp_banana.fitting.fitted import Fitted
from tfp_banana.fitting.residuals import Residuals
from tfp_banana.fitting.session import Session
from tfp_banana.fitting.state import ModelState
from tfp_banana.inference.catalogue import FOR_EQUATIONS
from tfp_banana.inference.density import Density
from tfp_banana.inference.loop import Logs, Loop
from tfp_banana.inference.method import Method, MethodState, Task
from tfp_banana.posterior import Posterior
from tfp_banana.prediction.footprint import Footprint
from tfp_banana.support import checks

_PREPARED, _SLACK = 0.65, 40  # The share of `max_seconds` by which the preparations end, give or take some steps.
_CONCLUDING_ROWS, _TRACING = 2048, 3.0  # An ensemble's last work is about that of training on these, and some seconds.


@dataclasses.dataclass(eq=False)
class Run:
    """Whoever drives its `loop` calls `calibrate` after the preparations, and `conclude` at the end."""

    _model: ModelState
    _session: Session
    method: Method
    _task: Task
    density: Density
    _training: Training
    checkpoint: Checkpoint
    _category_counts: Counts
    _is_default: bool

    def __post_init__(self) -> None:
        self.monitored, phases = self.density.monitor.examples, functools.partial(self.method.phases, self.density)
        self.loop = Loop(self.checkpoint.state, phases, self._step, self._commit)

    def _step(self, state: MethodState, steps: int) -> tuple[MethodState, Logs]:
        try:
            return self.method.step(self.density, state, steps)
        except DivergenceError:
            self._model.drop_posterior()
            raise

    def _commit(self, state: MethodState) -> None:
        self.checkpoint = self.checkpoint.replace(state=state)
        self._model.commit(self.checkpoint, functools.partial(self._posterior, self.checkpoint))

    def _posterior(self, checkpoint: Checkpoint) -> Posterior | None:
        if (posterior := self.method.finish(self.density, checkpoint.state)) is None:
            return None
        if (density := self.density).prior.is_weighted and len(self.monitored):
            weights = mixture_weights.of(density.monitor, posterior, density.components, checkpoint.state.key)
            posterior = posterior.replace(mixture_weights=weights)
        corrections = checkpoint.corrections or posterior.corrections
        return posterior.replace(corrections=corrections, category_counts=self._category_counts, **self._seen)

    @functools.cached_property
    def _seen(self) -> dict[str, object]:
        """What a posterior keeps of where the labelled rows lie."""
        predictor, encoder, ranges = self.density.predictor, self.density.predictor.encoder, {}
        for head, labels in zip(predictor.heads, self._training.examples.labels, strict=True):
            if head.regresses and labels.shape[1:] == head.mean_shape and len(head.mean_shape) <= 1:
                ranges[head.name] = np.ma.getdata([labels.min(0), labels.max(0)]).reshape(2, -1)
        in_own_units = encoder.schema.is_table and not (encoder.tabular or encoder.backbone)
        return {"footprint": Footprint.of(self.monitored.features, in_own_units), "label_ranges": ranges}

    @property
    def reserve(self) -> float:
        """The seconds to keep for `conclude`."""
        steps = _CONCLUDING_ROWS / self.density.batches.batch_size
        return (_TRACING + steps * self._session.deadline.pace) * self.method.concludes_slowly

    def positions(self) -> np.ndarray:
        return self.method.positions(self.density, self.loop.state)

    def fitted(self) -> Fitted:
        return self._model.fitted(self.density.mode.eager)

    def prepare(self) -> None:
        """Runs the phases before the last. If time is short, they are cut."""
        loop, deadline = self.loop, self._session.deadline

        def left() -> int:
            return sum(phase.length - phase.done for phase in loop.preparations)

        def hurry() -> bool:
            if left() > (steps := deadline.steps_until(_PREPARED)) + _SLACK:
                deadline.cut.update({p.title.lower(): None for p in loop.preparations if p.done < p.length})
                unfinished = {
                    **self.checkpoint.fingerprint,
                    "length of the preparations": None,
                }  # Never to be continued.
                self.checkpoint = self.checkpoint.replace(fingerprint=unfinished)
                loop.move_to(self.method.hurried(loop.state, int(0.8 * steps)))
            return False

        while (number := loop.preparation) is not None:
            self._session.run_phase(loop, number, hurry)

    def calibrate(self) -> None:
        """Once for a run, before its first draw, so that validation and checkpoints have the result."""
        if self.checkpoint.corrections is None and not self.loop.main.done:
            predictive = self._model.predictive(self.density.mode.eager)
            parts = self.method, self.density, self.loop.state, predictive, self._training, self._session
            if corrections := Calibrator(*parts).run():
                self.checkpoint = self.checkpoint.replace(corrections=corrections)
                self._commit(self.loop.state)
                self._session.save_backup()

    def conclude(self, given: list[str], remedy: str = "") -> None:
        """Judges the posterior. `given` names the arguments that `fit` got, and a `remedy` replaces the method's."""
        session, state = self._session, self.loop.state
        may_skip = self.method.concludes_slowly
        if not (may_skip and session.deadline.ends("the calibration", 1, self.reserve / 2)):
            session.progress.show("Finishing", 0.95)
            self.loop.move_to(state := self.method.conclude(self.density, state))
        fitted = self.fitted()
        knowledge = constraint_report(self.density, state.measures, fitted, self._model)
        if cut := session.deadline.cut:
            reason = f"max_seconds={session.deadline.seconds:g} has cut short {', and '.join(cut)}."
            diagnostics = fitted.posterior.diagnostics.replace(converged=False, reason=reason, remedy="Give it longer.")
        else:
            diagnostics = self.method.diagnose(self.density, state, fitted.posterior, given)
        session.progress.show("Done", 1)
        session.progress.close()
        if diagnostics.converged is False:
            checks.warn(f"{diagnostics.reason} {remedy or diagnostics.remedy}", SamplingWarning)
        elif self._is_default and fitted.posterior.is_markov:
            self._check_likelihood(fitted)
        diagnostics = diagnostics.replace(knowledge=knowledge, doubts=diagnostics.doubts or self._doubts())
        self._model.commit(self.checkpoint, fitted.posterior.replace(diagnostics=diagnostics))

    def _check_likelihood(self, fitted: Fitted) -> None:
        head, *others = fitted.predictor.heads
        if (
            not others
            and head.regresses
            and not head.custom
            and math.prod(head.mean_shape) == 1
            and len(self.monitored)
        ):
            misfit.warn(Residuals.of(fitted, self.monitored, None))

    def _doubts(self) -> dict[str, str]:
        """Warns of parameters that a method has inferred which cannot be trusted with them."""
        names = [str(piece) for piece in self._task.enforced if piece.unknown_parameters]
        if self.method.infers_parameters or not names:
            return {}
        doubt = f"{self.method.title} favours parameters whose solution is easy for the network, so they may be far off"
        better, obstacle = FOR_EQUATIONS.title, FOR_EQUATIONS.obstacle(self._task)
        remedy = f"{better} does not, but needs {obstacle}." if obstacle else f"Pass {better}() in its place."
        checks.warn(f"The fit under {' and '.join(names)} is in doubt: {doubt}. {remedy}", KnowledgeWarning)
        return dict.fromkeys(names, doubt)
