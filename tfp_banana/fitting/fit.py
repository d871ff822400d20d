"""Turns the plan of a `fit` into phases, and runs them."""

import contextlib
import copy
import dataclasses
import functools
import gc
import math
from collections.abc import Iterable, Iterator

import keras
import numpy as np

from tfp_banana.data import tables
from tfp_banana.data.tables import Table
from tfp_banana.fitting import identity, legacy, review
from tfp_banana.fitting.evaluation import Evaluator
from tfp_banana.fitting.labelled import Training
from tfp_banana.fitting.plan import Plan, Schedule
from tfp_banana.fitting.problem import Problem
from tfp_banana.fitting.session import Session
from tfp_banana.fitting.state import Compiled, Run, State
from tfp_banana.inference import posterior
from tfp_banana.inference.density import Density
from tfp_banana.inference.method import Inference, Method
from tfp_banana.inference.pretraining import verdict
from tfp_banana.inference.pretraining.search import Pretraining
from tfp_banana.inference.runner import DEFAULT_EPOCHS, Epochs
from tfp_banana.inference.sampling import settings as sampling
from tfp_banana.likelihoods import catalogue
from tfp_banana.network.compiler import Mode
from tfp_banana.prediction.predictor import Examples, describe
from tfp_banana.support import randomness

_MONITORED_ROWS = 1024
_LARGE = 100_000


class Fit:
    """One call of `fit` on the rows `x`. All that can be checked is checked before any long work."""

    def __init__(self, state: State, session: Session, plan: Plan, x: Table, mode: Mode) -> None:
        self._state, self._session, self._plan, self._mode = state, session, plan, mode
        self._tables: dict[int, Table] = {id(None): x}
        self._meet_network()

    def _meet_network(self) -> None:
        self._predictor, self._network = self._state.built, identity.of_network(self._state.built)
        if self._network is None or self._network != self._state.compiled.network:
            self._state.compiled = Compiled(self._network)

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Undoes changes to the heads if planning fails, so that an earlier posterior stays right."""
        before = [copy.copy(vars(head)) for head in self._predictor.heads]
        try:
            yield
        except BaseException:
            for head, attributes in zip(self._predictor.heads, before, strict=True):
                vars(head).update(attributes)
            raise

    def _rows(self, unlabeled: object) -> Table:
        """A request's own rows, or for None those of the `fit`."""
        if id(unlabeled) not in self._tables:
            table = self._tables[id(unlabeled)] = tables.sample(unlabeled, "x_unlabeled")
            self._predictor.encoder.check(table, "x_unlabeled")
            self._state.check_units(table)
        return self._tables[id(unlabeled)]

    def _bind(self) -> Problem:
        problem = Problem(self._plan, self._state, self._rows, self._network, self._mode)
        problem.pretraining()  # Made now, for its checks.
        return problem

    def _begin(self, problem: Problem, epochs: Epochs, parts: identity.Parts) -> Problem:
        state = self._state
        self._session.begin(
            epochs, {**(problem.prior_key.parts if problem.prior_key else {}), **problem.parts, **parts}
        )
        if state.restored and not problem.is_current():
            self._meet_network()
            return self._bind()
        return problem

    def _pretraining(self, problem: Problem) -> Pretraining | None:
        """The phase, from where it stood, unless its prior has been learned."""
        state, phase = self._state, problem.pretraining()
        if phase is not None and problem.prior_key is not None:
            earlier = None if state.prior is state.base else state.prior._record.learned_from
            phase.progress = self._session.continued(problem.prior_key, state.pretraining, earlier) or phase.progress
            phase.progress.key, state.pretraining, state.settled = str(problem.prior_key), phase.progress, True
            self._session.agree(phase.progress)
        return phase

    def _adopt(self, phase: Pretraining) -> None:
        state = self._state
        self._session.agree(phase.progress)
        state.prior, state.pretraining, state.inference = phase.result, None, None
        state.write_record()
        self._session.backups.save()
        verdict.warn(state.prior, state.base, self._predictor.network, self._plan.priors[0].settings)

    def prior_only(self) -> keras.callbacks.History:
        plan, session = self._plan, self._session
        if not plan.priors or plan.methods or not all(term.settings.guides_prior for term in plan.terms):
            raise ValueError(
                "`y` is missing. Without labels `fit` can only learn a prior, with PretrainPrior and perhaps a "
                "SummaryLikelihood."
            )
        with self._all_or_nothing():
            self._state.settle(self._rows(plan.priors[0].rows))
            problem = self._bind()
        count = min(DEFAULT_EPOCHS, steps := plan.priors[0].settings.steps)
        epochs, logs = Epochs(0, count, steps / count, 0), dict[str, float]()
        if (phase := self._pretraining(self._begin(problem, epochs, {}))) is not None:
            logs = session.runner.run(phase, epochs, lambda epoch: {})
            self._adopt(phase)
        return session.end(logs, None)

    def posterior(
        self, training: Training, validation: Iterable[Examples] | None, schedule: Schedule, evaluator: Evaluator
    ) -> keras.callbacks.History:
        state, plan, session, examples = self._state, self._plan, self._session, training.examples
        method, batch_size = self._method(len(training), schedule)
        epochs = schedule.epochs_for(method.length, math.ceil(len(training) / batch_size))
        components = (plan.priors[0].settings.components or 1) if plan.priors else state.prior._count
        size = components * self._predictor.layout.size * np.dtype(self._predictor.dtype).itemsize
        method.check_size(size, epochs.end(epochs.stop - 1))
        self._tables[id(None)] = examples.table
        with self._all_or_nothing():
            state.settle(self._rows(plan.priors[0].rows if plan.priors else None))
            self._adapt(examples)
            review.rehearse(state, evaluator, examples, next(iter(validation)) if validation is not None else None)
            problem = self._bind()
            review.warn_of_conflicts(state, plan, examples)
            labels = [
                describe(head.to_network(y[:1])) for head, y in zip(self._predictor.heads, examples.labels, strict=True)
            ]
            run = Run(method, batch_size, len(training), 0, labels)
            parts = self._parts(training, run)
        if (bound := self._begin(problem, epochs, parts)) is not problem:
            problem, parts = bound, self._parts(training, run)
        state.settled = True
        state.write_record()

        curves: dict[str, list[float]] = {}
        if (learning := self._pretraining(problem)) is not None:
            curves = session.runner.prepare(learning)
            self._adopt(learning)
        del learning
        problem.release()
        phase, run = self._inference(training, run, problem, parts)
        session.agree(phase.progress)
        session.runner.prepare(phase.warm_up)
        sample = examples.take(randomness.generator(state.seed, "monitor").permutation(len(examples))[:_MONITORED_ROWS])

        def measure(epoch: int) -> dict[str, float]:
            logs = evaluator.metrics_of(sample, posterior.latest(phase.progress))
            if validation is not None and schedule.validates(epoch):
                session.callbacks.on_test_begin()
                found = evaluator.evaluate(validation, state.fitted(self._mode.eager).pooled())
                session.callbacks.on_test_end(found)
                logs.update({f"val_{name}": value for name, value in found.items()})
            return logs

        logs = session.runner.run(phase, dataclasses.replace(epochs, origin=run.origin), measure)
        session.agree(phase.progress)
        if phase.done:
            review.warn_of_disagreement(state.fitted(self._mode.eager), sample.table)
        return session.end(logs, curves)

    def _adapt(self, examples: Examples) -> None:
        for head, labels in zip(self._predictor.heads, examples.labels, strict=True):
            head.adapt(labels, log=self._state.target == "log")

    def _method(self, rows: int, schedule: Schedule) -> tuple[Method, int]:
        """The method and the batch size. What is left out stays as in the last `fit`."""
        run = self._state.run
        method = self._plan.methods[0] if self._plan.methods else run.method if run else sampling.Settings()
        if isinstance(method, sampling.OwnKernel) and method.kernel is None:
            raise ValueError(
                "The last fit had a kernel of your own, and a file holds no code. Pass Sampler(kernel) again."
            )
        alike = run and run.rows == rows and (run.method.name == "swag") == (method.name == "swag")
        return method, min(rows, schedule.batch_size or (run.batch_size if run and alike else method.batch_size(rows)))

    def _optimizer(self, method: Method) -> keras.optimizers.Optimizer | None:
        return None if method.has_chains else self._state.optimizer

    def _parts(self, training: Training, run: Run) -> identity.Parts:
        return {
            "rows": identity.digest(training.identity, training.examples.columns if training.survey is None else None),
            "method": identity.of_method(run.method, run.batch_size, self._optimizer(run.method), self._predictor),
            **identity.of_likelihoods(self._predictor, run.labels),
        }

    def _inference(
        self, training: Training, run: Run, problem: Problem, parts: identity.Parts
    ) -> tuple[Inference, Run]:
        state, predictor, method, compiled = self._state, self._predictor, run.method, self._state.compiled
        likelihoods, optimizer = [head.likelihood for head in predictor.heads], self._optimizer(method)
        prior, old = (
            identity.digest(state.prior._arrays()),
            (likelihoods, method, run.batch_size, problem.legacy, optimizer),
        )
        key = identity.Key(
            {**parts, **problem.parts, "prior": prior},
            functools.partial(legacy.of_inference, training.identity, state.prior, *old),
        )
        progress = self._session.continued(key, state.inference)
        if progress is None and state.restored:
            self._adapt(training.examples)  # The backup's noise prior may be for other labels.
        # A graph of the user's own code is never kept: that code may change while an equal one is asked for.
        own_code = (
            any(map(catalogue.has_code, likelihoods)) or isinstance(method, sampling.OwnKernel) or not parts["method"]
        )
        feed = training.feed(run.batch_size, state.seed)
        shape = randomness.digest(feed.shapes, prior, state.fingerprint(), method.beta, method.whiten)
        if own_code or compiled.density is None or compiled.shape != shape or compiled.density.terms != problem.terms:
            compiled.density = compiled.inference = None
            if predictor.network.size > _LARGE:
                gc.collect()  # Graphs of earlier phases hold copies of the prior, in reference cycles.
            compiled.density = Density(
                predictor, state.prior, feed, problem.terms, method.beta, method.whiten, self._mode
            )
            compiled.shape = shape
        if compiled.inference is None or compiled.inference.progress is not progress:
            compiled.density.feed = feed
            compiled.inference = method.start(compiled.density, state.seed, progress, optimizer)
        phase, resumed = compiled.inference, state.run if state.restored and progress else None
        compiled.terms = {place: own for place, own in compiled.terms.items() if own[0] in problem.terms}
        phase.progress.key, state.inference = str(key), phase.progress
        state.run = dataclasses.replace(run, origin=resumed.origin if resumed else phase.done)
        return phase, state.run
