"""Turns the plan of a `fit` into phases, and runs them."""

import contextlib
import copy
import dataclasses
import gc
import io
import math
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_banana import likelihoods
from tfp_banana.data import tables
from tfp_banana.data.streams import take
from tfp_banana.data.tables import Table
from tfp_banana.exceptions import SamplingWarning
from tfp_banana.fitting.evaluation import Evaluator
from tfp_banana.fitting.labelled import Training
from tfp_banana.fitting.plan import Plan, Schedule, TermRequest
from tfp_banana.fitting.state import State
from tfp_banana.inference import posterior
from tfp_banana.inference.backups import Backups
from tfp_banana.inference.density import Density, Term
from tfp_banana.inference.optimizing import swag, variational
from tfp_banana.inference.phase import Progress
from tfp_banana.inference.pretraining import search
from tfp_banana.inference.runner import DEFAULT_EPOCHS, Epochs, Runner
from tfp_banana.inference.sampling import chains, convergence
from tfp_banana.knowledge import consistency
from tfp_banana.network.compiler import Mode
from tfp_banana.prediction.predictor import Examples
from tfp_banana.support import checks, randomness

_MONITORED_ROWS = 1024
_LARGE = 100_000
_METHODS = {"chains": chains.Settings, "descent": variational.Settings, "swag": swag.Settings}


class Fit:
    """One call of `fit`. All that can be checked is checked before any long work."""

    def __init__(
        self,
        model: keras.Model,
        state: State,
        evaluator: Evaluator,
        mode: Mode,
        callbacks: list[Any],
        schedule: Schedule,
        verbose: int,
    ) -> None:
        assert state.predictor is not None
        self._model, self._state, self._predictor, self._evaluator = model, state, state.predictor, evaluator
        self._mode, self._schedule, self._verbose = mode, schedule, verbose
        self._plan = Plan.of(callbacks)
        self._tables: dict[int, Table] = {}
        self._backups = Backups(callbacks, mode.replicas is None or mode.replicas.is_chief)
        self._callbacks = keras.callbacks.CallbackList(
            self._backups.callbacks, add_history=True, add_progbar=verbose != 0, model=model
        )
        self._runner = Runner(model, self._callbacks, self._backups, verbose)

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

    def _unlabeled(self, request: Any, labelled: Table) -> Table:
        if request.rows is None:
            return labelled
        if id(request.rows) not in self._tables:
            table = self._tables[id(request.rows)] = tables.sample(request.rows, "x_unlabeled")
            self._predictor.encoder.check(table, "x_unlabeled")
            self._state.check_units(table)
        return self._tables[id(request.rows)]

    def _begin(self, epochs: Epochs) -> None:
        """Starts the callbacks. BackupAndRestore may replace the whole state here."""
        steps = math.ceil(epochs.steps)
        self._callbacks.set_params({"verbose": self._verbose, "epochs": epochs.stop, "steps": steps})
        self._model.stop_training = self._state.restored = False
        self._backups.repair()
        self._callbacks.on_train_begin()
        if (replicas := self._mode.replicas) is not None and replicas.spans_workers and self._backups.wanted:
            packed = io.BytesIO()
            if self._state.restored:
                np.savez(packed, *self._model.get_weights())
            if (received := replicas.from_chief(packed.getvalue())) and not replicas.is_chief:
                self._model.set_weights(list(np.load(io.BytesIO(received)).values()))

    def _agree(self, progress: Progress) -> None:
        """Several workers must begin a phase with one problem, and end it with one result."""
        if (replicas := self._mode.replicas) is not None:
            replicas.agree(lambda: randomness.digest(vars(progress), self._state.fingerprint()))

    def _pretraining(self, x: Table) -> search.Pretraining | None:
        """The phase, or None if none is asked for or the prior in force was learned from this very request."""
        if not self._plan.priors:
            return None
        state, request = self._state, self._plan.priors[0]
        table = self._unlabeled(request, x)
        guides, guides_key = self._terms(x, [term for term in self._plan.terms if term.guides_prior])
        key = search.problem_key(request.pieces, table, request.settings) + "".join(guides_key)
        if state.prior._record.get("learned_from") == key:
            return None
        arguments = (request.pieces, guides, table, request.settings, state.seed, self._mode)
        return search.Pretraining(self._predictor, state.base, *arguments, key, state.pretraining)

    def _adopt(self, phase: search.Pretraining) -> None:
        state = self._state
        self._agree(phase.progress)
        state.prior, state.pretraining, state.inference = phase.result, None, None
        state.write_record()
        self._backups.save()
        phase.warn()

    def _end(self, logs: dict[str, float], curves: dict[str, list[float]]) -> keras.callbacks.History:
        self._callbacks.on_train_end(logs)
        history = self._model.history
        history.pretraining = curves
        return history

    def prior_only(self, x: Table) -> keras.callbacks.History:
        plan = self._plan
        if not plan.priors or plan.methods or not all(term.guides_prior for term in plan.terms):
            raise ValueError(
                "`y` is missing. Without labels `fit` can only learn a prior, with PretrainPrior and perhaps a "
                "SummaryLikelihood."
            )
        state, request = self._state, plan.priors[0]
        with self._all_or_nothing():
            state.settle(self._unlabeled(request, x))
            phase = self._pretraining(x)
        count = min(DEFAULT_EPOCHS, request.settings.steps)
        epochs = Epochs(0, count, request.settings.steps / count, 0)
        self._begin(epochs)
        phase = self._pretraining(x) if state.restored else phase
        logs: dict[str, float] = {}
        if phase is not None:
            state.pretraining, state.settled = phase.progress, True
            self._agree(phase.progress)
            logs = self._runner.run(phase, epochs, lambda epoch: {})
            self._adopt(phase)
        return self._end(logs, self._model.history.history)

    def posterior(self, training: Training, validation: Iterable[Examples] | None) -> keras.callbacks.History:
        state, plan, predictor, examples = self._state, self._plan, self._predictor, training.examples
        method, batch_size = self._method(len(training))
        epochs = self._schedule.epochs_for(method.length, math.ceil(len(training) / batch_size))
        components = (plan.priors[0].settings.components or 1) if plan.priors else state.prior._count
        size = components * (predictor.network.size + predictor.noise_size)
        method.check_size(size * np.dtype(predictor.dtype).itemsize, epochs.end(epochs.stop - 1))
        with self._all_or_nothing():
            unlabeled = self._unlabeled(plan.priors[0], examples.table) if plan.priors else examples.table
            state.settle(unlabeled)
            for head, labels in zip(predictor.heads, examples.labels, strict=True):
                head.adapt(labels, log=state.target == "log")
            self._rehearse(examples, next(iter(validation)) if validation is not None else None)
            learning = self._pretraining(examples.table)
            terms, terms_key = self._terms(examples.table, plan.terms)
            self._warn_of_conflicts(examples)
        self._begin(epochs)
        if state.restored:
            learning = self._pretraining(examples.table)
            terms, terms_key = self._terms(examples.table, plan.terms)
        state.settled = True
        state.write_record()

        curves: dict[str, list[float]] = {}
        if learning is not None:
            state.pretraining = learning.progress
            self._agree(learning.progress)
            curves = self._runner.prepare(learning)
            self._adopt(learning)
            del learning  # Its optimiser's state is several times the size of the prior.
        phase = self._inference(training, method, batch_size, terms, terms_key)
        self._agree(phase.progress)
        self._runner.prepare(phase.warm_up)
        sample = examples.take(randomness.generator(state.seed, "monitor").permutation(len(examples))[:_MONITORED_ROWS])

        def measure(epoch: int) -> dict[str, float]:
            logs = self._evaluator.metrics_of(sample, posterior.latest(phase.progress))
            if validation is not None and self._schedule.validates(epoch):
                self._callbacks.on_test_begin()
                found = self._evaluator.evaluate(validation, posterior.pooled(phase.progress))
                self._callbacks.on_test_end(found)
                logs.update({f"val_{name}": value for name, value in found.items()})
            return logs

        logs = self._runner.run(phase, dataclasses.replace(epochs, origin=state.run["origin"]), measure)
        self._agree(phase.progress)
        if phase.done and isinstance(method, chains.Settings):
            self._warn_of_disagreement(posterior.by_component(phase.progress, state.prior._count), sample.table)
        return self._end(logs, curves)

    def _warn_of_disagreement(self, components: list[np.ndarray], table: Table) -> None:
        usable = [draws for draws in components if len(draws) >= convergence.MIN_DRAWS and draws.shape[1] > 1]
        if not usable:
            return
        rows, predictive = table.take(slice(64)), self._evaluator.predictive
        r_hat = np.median([convergence.r_hat(predictive.by_chain(d[:: -(-len(d) // 200)], rows)) for d in usable])
        if not r_hat <= convergence.DISAGREE:
            checks.warn(
                f"The chains disagree: the median R-hat of their predictions is {r_hat:.2f}. The average is still an "
                "ensemble, but its uncertainty is not the posterior's. Use SGHMC, a larger batch, or a longer run.",
                SamplingWarning,
            )

    def _method(self, rows: int) -> tuple[Any, int]:
        """The method and the batch size. What is left out stays as in the last `fit`."""
        run = self._state.run
        if self._plan.methods:
            method = self._plan.methods[0]
        else:
            method = _METHODS[run["method"]](**run["settings"]) if run else chains.Settings()
        alike = run.get("rows") == rows and (run["method"] == "swag") == isinstance(method, swag.Settings)
        earlier = run["batch_size"] if alike else None
        return method, min(rows, self._schedule.batch_size or earlier or method.batch_size(rows))

    def _rehearse(self, examples: Examples, validation: Examples | None) -> None:
        """Runs the likelihood and the metrics once, so that their faults do not wait for pretraining."""
        predictor, state = self._predictor, self._state
        weights = state.base._draw(randomness.generator(state.seed, "rehearsal"), 1)
        draws = predictor.with_noise(weights)
        features = tf.nest.map_structure(tf.constant, take(examples.features, slice(32)))
        for head, output in zip(predictor.heads, predictor.outputs(tf.constant(weights[0]), features), strict=True):
            head.check_form(output)
        for part in filter(None, (examples, validation)):
            for head, labels in zip(predictor.heads, part.labels, strict=True):
                head.to_network(labels, predictor.dtype)
        self._evaluator.evaluate([dataclasses.replace(examples, weights=np.ones(len(examples))).take(slice(32))], draws)

    def _warn_of_conflicts(self, examples: Examples) -> None:
        requests: list[Any] = [*self._plan.priors, *self._plan.terms]
        pieces = {str(piece): (piece, False) for piece in self._state.base.knowledge}
        pieces.update({str(piece): (piece, r.rows is None) for r in requests for piece in r.pieces})
        for piece, aligned in pieces.values():
            consistency.warn_of_conflict(piece, self._predictor, examples, aligned)

    def _terms(self, labelled: Table, requests: list[TermRequest]) -> tuple[list[Term], list[str]]:
        """The further terms, in an order that does not depend on that of the callbacks."""
        state, keyed = self._state, {}
        built, fingerprint = state.compiled.setdefault("terms", {}), state.fingerprint() if requests else None
        for request in requests:
            table = self._unlabeled(request, labelled)
            key = randomness.digest(request.identity, table.identity)
            if (place := (key, fingerprint, request.owner)) not in built:
                built[place] = request.build(state, table)
            keyed[key] = built[place]
        return [term for key in sorted(keyed) for term in keyed[key]], sorted(keyed)

    def _inference(self, training: Training, method: Any, batch_size: int, terms: Any, terms_key: Any) -> Any:
        state, predictor = self._state, self._predictor
        settings, prior = dataclasses.asdict(method), state.prior._arrays()
        heads = [likelihoods.describe(head.likelihood) for head in predictor.heads]
        # Saved models hold keys with a number for the default momentum.
        keyed = {**settings, "momentum": method.least_momentum} if isinstance(method, chains.Settings) else settings
        key = randomness.digest(training.identity, prior, heads, keyed, batch_size, terms_key)
        optimizer = state.optimizer if isinstance(method, variational.Settings) else None
        if optimizer is not None:
            key = randomness.digest(key, *variational.describe(optimizer))
        phase: Any = state.compiled.get("inference")
        if phase is None or phase.progress.key != key or phase.progress is not state.inference:
            feed = training.feed(batch_size, state.seed)
            shape = randomness.digest(feed.shapes, prior, state.fingerprint(), method.beta, method.whiten, terms_key)
            if state.compiled.get("shape") != shape or state.compiled["density"].terms != terms:
                state.compiled.update(density=None, shape=None)
                if predictor.network.size > _LARGE:
                    gc.collect()  # Graphs of earlier phases hold copies of the prior, in reference cycles.
                density = Density(predictor, state.prior, feed, terms, method.beta, method.whiten, self._mode)
                state.compiled.update(density=density, shape=shape)
            density = state.compiled["density"]
            density.feed = feed
            phase = state.compiled["inference"] = method.start(density, state.seed, key, state.inference, optimizer)
        resumed = state.restored and phase.progress is state.inference
        state.inference = phase.progress
        state.compiled["terms"] = {place: own for place, own in state.compiled["terms"].items() if own[0] in terms}
        state.run = {
            "method": next(name for name, kind in _METHODS.items() if type(method) is kind),
            "settings": settings,
            "batch_size": batch_size,
            "rows": len(training),
            "origin": state.run["origin"] if resumed else phase.done,
        }
        return phase
