"""Turns the arguments and callbacks of `fit` into phases, and runs them."""

import contextlib
import copy
import dataclasses
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_banana import checks, likelihoods, randomness, tables
from tfp_banana.compiler import Mode
from tfp_banana.evaluation import Evaluator
from tfp_banana.exceptions import SamplingWarning
from tfp_banana.inference import chains, convergence, posterior, pretraining, variational
from tfp_banana.inference.density import Density, Term
from tfp_banana.inference.runner import DEFAULT_EPOCHS, Epochs, Runner
from tfp_banana.knowledge import Knowledge, consistency
from tfp_banana.predictor import Examples, Predictor, take
from tfp_banana.state import State
from tfp_banana.tables import Table

_FULL_BATCH, _BATCH = 512, 256
_MONITORED_ROWS = 1024
_METHODS = {"chains": chains.Settings, "descent": variational.Settings}


@dataclasses.dataclass
class PriorRequest:
    pieces: list[Knowledge]
    rows: Any
    settings: pretraining.Settings


@dataclasses.dataclass
class TermRequest:
    """Further terms of the density. `identity` is what tells them from others, besides their rows."""

    identity: Any
    rows: Any
    build: Callable[[State, Table], Sequence[Term]]
    pieces: Sequence[Knowledge] = ()
    guides_prior: bool = False


@dataclasses.dataclass
class Plan:
    """What the callbacks of one `fit` ask for."""

    priors: list[PriorRequest] = dataclasses.field(default_factory=list)
    methods: list[Any] = dataclasses.field(default_factory=list)
    terms: list[TermRequest] = dataclasses.field(default_factory=list)

    @classmethod
    def of(cls, callbacks: Sequence[Any]) -> "Plan":
        plan = cls()
        for callback in callbacks:
            if not isinstance(callback, keras.callbacks.Callback):
                raise TypeError(
                    f"`callbacks` holds {callback!r:.60}, which is no Keras 3 callback. Make an instance, such as "
                    "SGLD(), and give knowledge to PretrainPrior or Enforce."
                )
            if hasattr(callback, "_request"):
                callback._request(plan)
        if len(plan.methods) > 1:
            raise ValueError("`fit` takes one inference method, and `callbacks` has several. Keep one.")
        if len(plan.priors) > 1:
            raise ValueError("`fit` takes one PretrainPrior. Give it a list of all the knowledge.")
        return plan


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The arguments of `fit` that say how long it runs."""

    batch_size: int | None
    epochs: int | None
    initial_epoch: int
    steps_per_epoch: int | None
    validation_freq: int | Sequence[int]

    def __post_init__(self) -> None:
        for name in ("batch_size", "epochs", "steps_per_epoch"):
            if getattr(self, name) is not None:
                checks.count(name, getattr(self, name))
        checks.count("initial_epoch", self.initial_epoch, 0)

    def epochs_for(self, length: int, steps_per_pass: int) -> Epochs:
        first, steps = self.initial_epoch, self.steps_per_epoch
        if self.epochs is not None:
            return Epochs(first, self.epochs, steps or steps_per_pass, 0)
        count = math.ceil(length / steps) if steps else min(DEFAULT_EPOCHS, length)
        return Epochs(first, first + count, steps or length / count, 0)

    def validates(self, epoch: int) -> bool:
        frequency = self.validation_freq
        return (epoch + 1) % frequency == 0 if isinstance(frequency, int) else epoch + 1 in frequency


def read_labelled(x: Any, y: Any, weights: Any, name: str, rows: int | None = None, steps: Any = None) -> Any:
    """The table, labels and row weights of arrays or of a data set."""
    if not tables.is_stream(x):
        table = tables.read(x, name)
        if rows not in (None, len(table)):
            raise ValueError(f"num_examples={rows}, but `{name}` has {len(table)} rows. Leave num_examples out.")
        return table, y, weights
    if y is not None or weights is not None:
        raise ValueError(f"With a data set as `{name}`, labels and weights go in it, as (x, y, sample_weight).")
    return tables.read_stream(x, name, rows, steps, sort=True)


def weigh_classes(examples: Examples, predictor: Predictor, class_weight: dict[int, float]) -> Examples:
    head, labels = predictor.heads[0], examples.labels[0]
    categorical = head.is_softmax
    classes = labels.argmax(-1) if categorical and labels.dtype.kind == "f" else np.round(labels)
    if len(predictor.heads) > 1 or not head.classifies or classes.size != len(examples):
        raise ValueError("`class_weight` needs one class per row. Use `sample_weight`.")
    if unknown := set(class_weight) - set(range(max(2, head.width))):
        raise ValueError(f"`class_weight` names {sorted(unknown, key=str)}, which are no classes of the network.")
    warnings.warn(
        "`class_weight` counts rows more or less than once, which shifts the predicted probabilities. For "
        "calibrated ones, leave it out and move the decision threshold.",
        stacklevel=3,
    )
    factors = {key: checks.positive("class_weight", value, or_zero=True) for key, value in class_weight.items()}
    weights = examples.weights * [factors.get(int(label), 1.0) for label in classes.flat]
    return dataclasses.replace(examples, weights=weights)


def split_off(examples: Examples, fraction: float) -> tuple[Examples, Examples]:
    """The last `fraction` of the rows become validation data, as in Keras."""
    cut = int(len(examples) * (1 - checks.fraction("validation_split", fraction)))
    if not 0 < cut < len(examples):
        raise ValueError(f"validation_split={fraction} leaves one side of {len(examples)} rows empty.")
    return examples.take(slice(cut)), examples.take(slice(cut, None))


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
        self._callbacks = keras.callbacks.CallbackList(
            list(callbacks), add_history=True, add_progbar=verbose != 0, model=model
        )
        self._runner = Runner(model, self._callbacks, verbose)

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
            table = self._tables[id(request.rows)] = tables.read(request.rows, "x_unlabeled", sort=True)
            self._predictor.encoder.check(table, "x_unlabeled")
        return self._tables[id(request.rows)]

    def _begin(self, epochs: Epochs) -> None:
        """Starts the callbacks. BackupAndRestore may replace the whole state here."""
        steps = math.ceil(epochs.steps)
        self._callbacks.set_params({"verbose": self._verbose, "epochs": epochs.stop, "steps": steps})
        self._model.stop_training = self._state.restored = False
        self._callbacks.on_train_begin()

    def _pretraining(self, x: Table) -> pretraining.Pretraining | None:
        """The phase, or None if none is asked for or the prior in force was learned from this very request."""
        if not self._plan.priors:
            return None
        state, request = self._state, self._plan.priors[0]
        table = self._unlabeled(request, x)
        guides, guides_key = self._terms(x, [term for term in self._plan.terms if term.guides_prior])
        key = pretraining.problem_key(request.pieces, table, request.settings) + "".join(guides_key)
        if state.prior._record.get("learned_from") == key:
            return None
        arguments = (request.pieces, guides, table, request.settings, state.seed, self._mode)
        return pretraining.Pretraining(self._predictor, state.base, *arguments, key, state.pretraining)

    def _adopt(self, phase: pretraining.Pretraining) -> None:
        state = self._state
        state.prior, state.pretraining, state.inference = phase.result, None, None
        state.write_record()
        self._runner.back_up()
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
            logs = self._runner.run(phase, epochs, lambda epoch: {})
            self._adopt(phase)
        return self._end(logs, self._model.history.history)

    def posterior(self, examples: Examples, validation: Examples | None) -> keras.callbacks.History:
        state, plan, predictor = self._state, self._plan, self._predictor
        method, batch_size = self._method(len(examples))
        epochs = self._schedule.epochs_for(method.length, math.ceil(len(examples) / batch_size))
        size = predictor.network.size + predictor.noise_size
        method.check_size(size * np.dtype(predictor.dtype).itemsize, epochs.end(epochs.stop - 1))
        with self._all_or_nothing():
            unlabeled = self._unlabeled(plan.priors[0], examples.table) if plan.priors else examples.table
            state.settle(unlabeled)
            for head, labels in zip(predictor.heads, examples.labels, strict=True):
                head.adapt(labels, log=state.target == "log")
            self._rehearse(examples, validation)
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
            curves = self._runner.prepare(learning)
            self._adopt(learning)
        phase = self._inference(examples, method, batch_size, terms, terms_key)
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
        self._warn_of_disagreement(posterior.by_chain(phase.progress) if phase.done else None, sample.table)
        return self._end(logs, curves)

    def _warn_of_disagreement(self, draws: np.ndarray | None, table: Table) -> None:
        if draws is None or len(draws) < convergence.MIN_DRAWS or draws.shape[1] < 2:
            return
        thinned, rows = draws[:: -(-len(draws) // 200)], table.take(slice(64))
        r_hat = np.median(convergence.r_hat(self._evaluator.predictive.by_chain(thinned, rows)))
        if not r_hat <= convergence.DISAGREE:
            warnings.warn(
                f"The chains disagree: the median R-hat of their predictions is {r_hat:.2f}. The average is still an "
                "ensemble, but its uncertainty is not the posterior's. Use SGHMC, a larger batch, or a longer run.",
                SamplingWarning,
                stacklevel=2,
            )

    def _method(self, rows: int) -> tuple[Any, int]:
        """The method and the batch size. What is left out stays as in the last `fit`."""
        run = self._state.run
        if self._plan.methods:
            method = self._plan.methods[0]
        else:
            method = _METHODS[run["method"]](**run["settings"]) if run else chains.Settings()
        earlier = run["batch_size"] if run.get("rows") == rows else None
        return method, min(rows, self._schedule.batch_size or earlier or (rows if rows <= _FULL_BATCH else _BATCH))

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
        self._evaluator.evaluate(examples.take(slice(32)), draws)

    def _warn_of_conflicts(self, examples: Examples) -> None:
        requests: list[Any] = [*self._plan.priors, *self._plan.terms]
        pieces = {str(piece): (piece, False) for piece in self._state.base.knowledge}
        pieces.update({str(piece): (piece, r.rows is None) for r in requests for piece in r.pieces})
        for piece, aligned in pieces.values():
            consistency.warn_of_conflict(piece, self._predictor, examples, aligned)

    def _terms(self, labelled: Table, requests: list[TermRequest]) -> tuple[list[Term], list[str]]:
        """The further terms, in an order that does not depend on that of the callbacks."""
        keyed = {}
        for request in requests:
            table = self._unlabeled(request, labelled)
            keyed[randomness.digest(request.identity, table.columns)] = request.build(self._state, table)
        return [term for key in sorted(keyed) for term in keyed[key]], sorted(keyed)

    def _inference(self, examples: Examples, method: Any, batch_size: int, terms: Any, terms_key: Any) -> Any:
        state, predictor = self._state, self._predictor
        settings = dataclasses.asdict(method)
        data = (tf.nest.flatten(examples.features), examples.labels, examples.weights)
        heads = [likelihoods.describe(head.likelihood) for head in predictor.heads]
        key = randomness.digest(data, state.prior._arrays(), heads, settings, batch_size, terms_key)
        optimizer = state.optimizer if isinstance(method, variational.Settings) else None
        if optimizer is not None:
            key = randomness.digest(key, type(optimizer).__name__, {**optimizer.get_config(), "name": None})
        phase: Any = state.compiled.get("inference")
        if phase is None or phase.progress.key != key or phase.progress is not state.inference:
            density = Density(
                predictor, state.prior, examples, terms, batch_size, method.beta, method.whiten, self._mode
            )
            phase = state.compiled["inference"] = method.start(density, state.seed, key, state.inference, optimizer)
        resumed = state.restored and phase.progress is state.inference
        state.inference = phase.progress
        state.run = {
            "method": next(name for name, kind in _METHODS.items() if type(method) is kind),
            "settings": settings,
            "batch_size": batch_size,
            "rows": len(examples),
            "origin": state.run["origin"] if resumed else phase.done,
        }
        return phase
