"""Checks the request of one `fit`, learns any prior, and starts the method or goes on with it."""

import functools
import gc
import json
import math

import numpy as np

from tfp_banana.data import tables
from tfp_banana.data.tables import Table
from tfp_banana.fitting import diagnostics, fingerprint, holding, preflight, problem, progress, targets, unlabelled
from tfp_banana.fitting.checkpoint import Checkpoint, Fingerprint, Request
from tfp_banana.fitting.data import Training
from tfp_banana.fitting.evaluation import Evaluator
from tfp_banana.fitting.plan import Plan, Schedule
from tfp_banana.fitting.problem import Problem
from tfp_banana.fitting.run import Run
from tfp_banana.fitting.session import Curves, Session
from tfp_banana.fitting.state import ModelState
from tfp_banana.inference import catalogue
from tfp_banana.inference.batches import whole_table
from tfp_banana.inference.convergence import Monitor
from tfp_banana.inference.density import Density, Space
from tfp_banana.inference.loop import Loop
from tfp_banana.inference.method import Task
from tfp_banana.inference.pretraining import report
from tfp_banana.inference.pretraining.search import Pretraining, SearchState
from tfp_banana.likelihoods.catalogue import has_code
from tfp_banana.network.compiler import Mode
from tfp_banana.prediction.predictor import describe
from tfp_banana.priors.scales import Scales, inputs_of
from tfp_banana.support import randomness

_MONITORED_ROWS = 1024
_LARGE = 100_000
_TERM_ROWS = 512  # About those of a request for further terms.
_READING = 2**19  # What reading a row from a data set again costs, in multiplications.
_PRETRAINING_SHARE = 0.4  # Of `max_seconds`.


def _row_cost(training: Training) -> int:
    """The multiplications for one labelled row, with all that is done to it afresh in each pass."""
    predictor, first = training.predictor, training.examples.take(slice(1))
    features = predictor.encoder.features(first.table, cached=False) if predictor.augmenting_ahead else first.features
    return predictor.row_cost(features) + _READING * bool(training.survey and training.survey.varies)


class Fit:
    """One call of `fit` on the rows `x`. All that can be checked is checked before any long work.

    The caller runs `check_without_labels` or `check`, may then restore a backup, and goes on to `pretrain` and `start`.
    """

    request: Request
    training: Training

    def __init__(self, state: ModelState, session: Session, plan: Plan, x: Table, mode: Mode) -> None:
        self._state, self._session, self._plan, self._mode = state, session, plan, mode
        self._tables: dict[int, Table] = {id(None): x}
        self._of_labels: Fingerprint = {}
        state.follow_preprocess()
        state.check_cache()

    def _rows(self, unlabeled: object) -> Table:
        """A request's own rows, or for None those of the `fit`."""
        if id(unlabeled) not in self._tables:
            table = self._tables[id(unlabeled)] = tables.sample(unlabeled, "x_unlabeled")
            self._state.built.encoder.check(table, "x_unlabeled")
            self._state.check_units(table)
        return self._tables[id(unlabeled)]

    def _bind(self, has_labels: bool) -> None:
        self._state.set_parameters(self._plan.parameters(self._state.built))
        self._problem = Problem(self._plan, self._state, self._rows, self._mode, has_labels)

    @property
    def fingerprint(self) -> Fingerprint:
        learning = self._problem.learning
        return {**(learning.fingerprint if learning else {}), **self._problem.fingerprint, **self._of_labels}

    def check_without_labels(self) -> None:
        plan = self._plan
        if not plan.priors or plan.methods or not all(term.settings.guides_prior for term in plan.terms):
            raise ValueError(
                "`y` is missing. Without labels `fit` can only learn a prior, with PretrainPrior and perhaps a "
                "SummaryLikelihood."
            )
        self._state.settle(self._rows(plan.priors[0].rows))
        preflight.warn_of_dropping(self._state, plan)
        self._bind(has_labels=False)

    def check(self, training: Training, schedule: Schedule, evaluator: Evaluator) -> None:
        """Also chooses the method, and fits the heads to the labels."""
        state, predictor = self._state, self._state.built
        training.mark(functools.partial(problem.with_subgroups, self._plan, predictor))
        self.training, examples, self._tables[id(None)] = training, training.examples, training.given.table
        self._choose(training, schedule)
        plan = self._plan
        self._varied = unlabelled.varied_inputs(plan, predictor, examples)
        preflight.check_unsupported(state, self.request.method, plan.callbacks)
        state.settle(self._rows(plan.priors[0].rows if plan.priors else None))
        is_remapped = targets.adapt(state, examples)
        preflight.rehearse(state, evaluator, examples, next(iter(training.validation or ()), None))
        preflight.warn_of_dropping(state, plan)
        self._bind(has_labels=True)
        preflight.check_data(state, examples)
        preflight.warn_of_conflicts(state, plan, training.given)
        labels = [describe(head.to_network(y[:1])) for head, y in zip(predictor.heads, examples.labels, strict=True)]
        self.request = self.request.replace(labels=labels)
        self._of_labels = {"rows": fingerprint.of_labelled(training), **fingerprint.of_request(self.request, predictor)}
        if is_remapped:
            state.drop_posterior()

    def _choose(self, training: Training, schedule: Schedule) -> None:
        """A method or a batch size that is left out stays as in the last `fit`."""
        state, plan, predictor, rows = self._state, self._plan, self._state.built, len(training)
        enforced, is_informed = plan.enforced, bool(plan.terms or plan.priors or state.prior.is_informative)
        is_held, cost = training.survey is None or training.survey.held, _row_cost(training)
        about = plan.components(state.prior), enforced, is_informed
        self._task = Task(predictor, rows, is_held, *about, cost, _TERM_ROWS * len(plan.terms))
        last, sizes = state.request, (rows, predictor.network.size)
        method = catalogue.choose(self._task, plan.method, last.method if last else None)
        if method.trains_as_keras:  # Its optimizer would find whatever a Gaussian cannot shut out.
            self._plan = plan = holding.with_enforcement(plan, state, self._tables[id(None)])
            holding.warn_of_lost_code(plan, state)
            self._task = self._task._replace(enforced=plan.enforced, further_rows=_TERM_ROWS * len(plan.terms))
        is_alike = last and last.rows == rows and last.method.batch_size(*sizes) == method.batch_size(*sizes)
        whole = whole_table(predictor, rows, cost) if method.infers_groups and training.survey is None else None
        batch_size = method.batch_size(*sizes, schedule.batch_size or (last.batch_size if last and is_alike else whole))
        draw_bytes = self._task.components * predictor.layout.size * np.dtype(predictor.dtype).itemsize
        method.check_size(draw_bytes, steps := schedule.steps(math.ceil(rows / batch_size)))
        self._work = method.work(self._task, batch_size, steps)
        if (seconds := progress.seconds_for(rows * cost)) > (limit := self._session.deadline.seconds):
            raise ValueError(
                f"max_seconds={limit:g} is too short for one pass over the rows, which takes about "
                f"{progress.in_words(seconds)} with its compilation. Give it more, or pass fewer rows."
            )
        self.request = Request(method.with_optimizer(state.spec.optimizer), batch_size, rows, held=plan.held)

    def _search(self) -> Pretraining | None:
        """None if there is nothing to learn."""
        learning = self._problem.learning
        return None if learning is None or learning.is_learned(self._state.prior) else learning.search()

    @property
    def pretraining_steps(self) -> int | None:
        return search.steps if (search := self._search()) else None

    def _pretraining_work(self) -> float:
        return search.rows * self._task.row_cost if (search := self._search()) else 0.0

    def outlook(self, is_new: bool) -> str:
        """Which method runs, why if that needs saying, and about how long the whole fit takes."""
        method, predictor, why = self.request.method, self._state.built, ""
        seconds = min(progress.seconds_for(self._work + self._pretraining_work()), self._session.deadline.seconds)
        if is_new and self._plan.method is None and (avoided := catalogue.avoided_work(self._task)):
            why = f", since sampling this network would take {progress.in_words(progress.seconds_for(avoided))} or more"
        shared = set(map(id, predictor.augmenting_ahead)) & set(map(id, predictor.network.in_backbone))
        again = " The frozen layers run once in every pass, since the rows are augmented before them." * bool(shared)
        return f"Fitting by {method.title}{why}. It should take about {progress.in_words(seconds)}.{again}"

    def start_pretraining(self) -> Loop[SearchState] | None:
        """From where it stood. None if no prior is asked for, or it has been learned from this very request."""
        state = self._state
        if self._session.restored and not self._problem.is_current():
            state.check_cache()
            self._bind(has_labels=bool(self._of_labels))
            self._of_labels.update(fingerprint.of_request(self.request, state.built) if self._of_labels else {})
        state.settled = True
        state.write_record()
        if (learning := self._problem.learning) is None or learning.is_learned(state.prior):
            return None
        search, asked, unfinished = learning.search(), learning.fingerprint, state.pretraining
        learned = {} if state.prior is state.base else state.prior.record.fingerprint
        resumes = self._session.resumes(asked, unfinished.fingerprint if unfinished else learned)
        first = unfinished.state if unfinished and resumes else search.init()
        loop = Loop(first, search.phases, search.step, lambda at: setattr(state, "pretraining", Checkpoint(asked, at)))
        self._session.agree(state.pretraining, state.digest)
        return loop

    def end_pretraining(self, loop: Loop[SearchState] | None) -> None:
        state, learning = self._state, self._problem.learning
        if loop is not None and learning is not None:
            self._session.agree(state.pretraining, state.digest)
            prior = learning.search().finish(loop.state)
            whole = {} if loop.main.done >= loop.main.length else {"length of the pretraining": None}
            prior.record.learned_from = json.dumps({**learning.fingerprint, **whole}, sort_keys=True)
            state.drop_posterior()
            state.prior, state.pretraining = prior, None
            state.write_record()
            self._session.save_backup()
            report.warn(prior, state.base, state.built.network, self._plan.priors[0].settings, self._plan.held)
        diagnostics.remember(state, learning)
        self._problem.learning = None  # It holds several times the size of the prior.

    def pretrain(self) -> Curves:
        """Learns any prior that is asked for, outside the epochs."""
        session, curves = self._session, Curves()
        if (loop := self.start_pretraining()) is not None:
            work = self._pretraining_work() if self._of_labels else None
            session.follow(loop, 1 if work is None else (1 + work) / (2 + work + self._work))
            is_late = functools.partial(session.deadline.ends, loop.main.title, _PRETRAINING_SHARE)
            curves = session.run_phase(loop, 0, lambda: loop.main.done < loop.main.length and is_late())
        self.end_pretraining(loop)
        return curves

    def start(self) -> Run:
        """The run of the method, from where it stood if the request is the same."""
        state, session, method, prior = self._state, self._session, self.request.method, self._state.prior
        training, asked = self.training, {**self.fingerprint, "prior": fingerprint.of_prior(prior)}
        learns_scales = bool(method.learns_scales and prior.record.learns_scales)
        if learns_scales and self._varied.sum() != inputs_of(state.built.network):
            asked["scales of the inputs"] = fingerprint.digest(self._varied)
        earlier = state.checkpoint
        earlier = earlier if earlier and session.resumes(asked, earlier.fingerprint) else None
        if earlier is None and session.restored:
            targets.adapt(state, training.examples)  # The backup's noise prior may be for other labels.
        density = self._density(training, asked["prior"], learns_scales)
        checkpoint = earlier or Checkpoint(asked, method.init(density, state.spec.seed))
        if not (earlier and session.restored):
            checkpoint = checkpoint.replace(origin=method.phases(density, checkpoint.state)[-1].done)
        counts = unlabelled.counts(self._plan, prior, training)
        run = Run(state, session, method, self._task, density, training, checkpoint, counts, self._plan.method is None)
        state.request = self.request.replace(fingerprint=asked)
        session.agree(checkpoint, state.digest)
        return run

    def _density(self, training: Training, prior_hash: str | None, learns_scales: bool) -> Density:
        """That of the last `fit` if only its labels differ, since it is traced already."""
        state, cache, method, terms = self._state, self._state.cache, self.request.method, self._problem.terms
        predictor, examples, seed = state.built, training.examples, state.spec.seed
        batches = training.minibatches(self.request.batch_size, seed)
        monitored = examples.take(randomness.generator(seed, "monitor").permutation(len(examples))[:_MONITORED_ROWS])
        monitor = Monitor(state.predictive(self._mode.eager), monitored)
        settings = method.beta, method.whiten, learns_scales and self._varied
        key = fingerprint.digest(batches.shapes, prior_hash, state.digest(), settings, list(map(id, terms)))
        cache.terms = {place: kept for place, kept in cache.terms.items() if kept[0] in terms}
        # A graph of the user's own code is never kept: that code may change while an equal one is asked for.
        is_stock = not method.code_hashes(predictor) and not any(has_code(head.likelihood) for head in predictor.heads)
        if is_stock and key in cache.density:
            return cache.density[key].on_rows(batches, monitor)
        cache.density = {}
        if predictor.network.size > _LARGE:
            gc.collect()  # Graphs of earlier phases hold copies of the prior, in reference cycles.
        scales = Scales(state.prior, predictor.network, self._varied) if learns_scales else None
        density = Density(state.prior, batches, monitor, terms, Space(method.beta, method.whiten, scales), self._mode)
        cache.density = {key: density} if is_stock else {}
        return density
