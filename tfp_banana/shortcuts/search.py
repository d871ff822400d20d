"""`find_shortcuts`: cuts rows into parts, finds those that the new rows contradict, and asks if the model uses them."""

import dataclasses
import functools
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from sklearn.base import BaseEstimator

from tfp_banana.auditing import subjects
from tfp_banana.compat import outside_strategy
from tfp_banana.data import streams, tables
from tfp_banana.data.tables import Table
from tfp_banana.fitting.fitted import Fitted
from tfp_banana.knowledge import Ignore, Knowledge, changes
from tfp_banana.knowledge.binding import Binding
from tfp_banana.knowledge.directions import Directions
from tfp_banana.knowledge.selection import Selection
from tfp_banana.model import BayesianModel, fitted_of
from tfp_banana.network.devices import full_precision
from tfp_banana.shortcuts import agreement, parts
from tfp_banana.shortcuts.agreement import Side
from tfp_banana.shortcuts.suspect import Suspect

_FEWEST_ROWS, _ENOUGH_ROWS = 50, 200  # Of each set: to search at all, and to rule a shortcut out.
_MOST_ROWS, _MOST_VALUES = 4000, 2**25  # Of each set.
_DRAWS, _TRIED_ROWS = 8, 256
_LEAST_RELIANCE = 0.02  # The share of the output's variance that a suspect must move.


@outside_strategy()
@full_precision()
def find_shortcuts(
    model: keras.Model | BaseEstimator,
    x: Any,
    x_new: Any,
    *,
    inputs: list[str] | None = None,
    preprocess: keras.layers.Layer | None = None,
    loss: Any = None,
) -> list[Suspect]:
    """What the model relies on, and goes with the rest of a row in training but not where the model will be used.

    It searches the columns of a table, the tokens of text, and otherwise patterns in the inputs or in a frozen
    backbone's features. Another balance of the classes, or a shift of all the rows, is no shortcut.

    Args:
        model: A fitted `BayesianModel` or estimator, or a trained Keras model.
        x: The rows of training, or rows like them. They need no labels.
        x_new: Rows from where the model will be used, without labels. Of each set, it reads 4,000 rows and 2²⁵ values
            at most.
        inputs: For a plain Keras model, as in `audit`.
        preprocess: For a plain Keras model, as in `audit`.
        loss: For a plain Keras model, as in `audit`.

    Returns:
        The suspects, strongest first, or an empty list.

    Raises:
        ValueError: If the rows are too few to tell. An empty list needs about 200 in each set.
    """
    given = tables.sample(x, "x"), tables.sample(x_new, "x_new")
    if isinstance(model, BayesianModel | BaseEstimator):
        subjects.refuse_plain_options(inputs, preprocess, loss)
        subject = _Subject(fitted_of(model))
    else:
        subject = _Subject(subjects.plain(model, given[0], inputs, preprocess, loss))
    training, new = map(subject.sample, given, ("x", "x_new"))
    if subject.predictor.encoder.schema.is_table:  # Different people can have equal rows there.
        counts = [len(training), len(new)]
    else:
        counts = [len(np.unique(streams.row_hashes(table.columns))) for table in (training, new)]
    suspects = _search(subject, training, new) if min(counts) >= _FEWEST_ROWS else []
    if not suspects and sum(1 / count for count in counts) > 2 / _ENOUGH_ROWS:
        raise ValueError(
            f"`x` has {counts[0]} different rows and `x_new` {counts[1]}, which are too few to tell whether there is "
            f"a shortcut. Give at least {_ENOUGH_ROWS} of each. They need no labels."
        )
    return sorted(suspects, key=lambda suspect: -suspect.score)


class _Rows(NamedTuple):
    table: Table
    features: Any


class _Subject:
    """The average of a few draws of the model."""

    def __init__(self, fitted: Fitted) -> None:
        self.predictor, self._predictive = fitted.predictor, fitted.predictive
        self._draws = fitted.pooled(min(_DRAWS, len(fitted.posterior)))
        self._outputs, self._selection = fitted.average(self._draws), Selection.of(self.predictor.heads, None, "")

    def sample(self, table: Table, name: str) -> Table:
        """The checked inputs of some rows, whatever their order."""
        table = self.predictor.encoder.check(table, name)
        width = sum(values[:1].size for values in table.columns.values())
        order = np.argsort(streams.row_hashes(table.columns), kind="stable")
        most = int(np.clip(_MOST_VALUES // width, 2 * _ENOUGH_ROWS, _MOST_ROWS))
        return table.take(np.random.default_rng(0).permutation(order)[:most])

    def predictions(self, features: Any) -> np.ndarray:
        chunks = self._predictive.chunks(streams.length(features), len(self._draws), None)
        return np.concatenate(
            [self._selection.means(self._outputs(streams.take(features, rows), None)) for rows in chunks]
        )

    def reliance(self, knowledge: Knowledge, training: _Rows) -> float:
        if isinstance(knowledge, Directions) and knowledge.features:  # The rows need not pass a backbone again.
            both = {
                "features": training.features,
                "changed": knowledge.exchanged(training.features, np.random.default_rng(0)),
            }
            seen = {name: self._selection.scores(self._outputs(features, None)) for name, features in both.items()}
            return float(changes.measure({**seen, "weight": tf.ones_like(seen["features"][:, 0])}))
        piece = Ignore(knowledge.where, "swap") if isinstance(knowledge, Ignore) else knowledge
        binding = Binding(piece, self.predictor, training.table, _TRIED_ROWS, 0)
        return float(tf.reduce_mean(binding.values(binding.function(self._outputs, binding.data))[1]))


def _is_ambiguous(simple: Side, other: Side, found: parts.Parts, outputs: int) -> bool:
    """With one output, each side of a signal acts through one direction, however many components that takes."""
    return other.size <= 1.5 * simple.size + 1 or (found.are_mixtures and outputs == 1)


def _suspect(subject: _Subject, side: Side, finding: parts.Finding, training: _Rows) -> Suspect:
    what, knowledge, draw, columns = finding
    reliance, titled = subject.reliance(knowledge, training), functools.partial(draw, title=what[0].upper() + what[1:])
    return Suspect(what, knowledge, reliance, reliance, side.agreement, columns, None, titled)


def _search(subject: _Subject, training: Table, new: Table) -> list[Suspect]:
    for name, values in training.columns.items():
        if values.shape[1:] != (shape := new.columns[name].shape[1:]):
            raise ValueError(
                f"`x` has rows of shape {values.shape[1:]}, and `x_new` {shape}. Pad or resize them alike."
            )
    both = training.replace({name: np.concatenate([old, new.columns[name]]) for name, old in training.columns.items()})
    features = subject.predictor.encoder.features(both)
    before, after = np.split(subject.predictions(features).astype(np.float64), [len(training)])
    if np.ptp(before, axis=0).max() <= 1e-6 * np.abs(before).max():
        raise ValueError("The model predicts the same for every row of `x`, so it relies on nothing. Train it first.")
    predictions, rows = agreement.principal(before), _Rows(training, streams.take(features, slice(len(training))))
    for found in parts.ways(subject.predictor, both, features, len(training), after - after.mean(0)):
        if len(found.values.is_category) < 2:
            raise ValueError("A shortcut is found by comparing the parts of a row, and these rows have fewer than two.")
        # If the model ignores what one way has found, the next would only find that again, mixed with content.
        if cuts := agreement.cuts(found.values, predictions):
            return _suspects(subject, found, cuts, predictions.shape[1], rows)
    return []


def _suspects(
    subject: _Subject, found: parts.Parts, cuts: list[tuple[Side, Side]], outputs: int, training: _Rows
) -> list[Suspect]:
    suspects: list[Suspect] = []
    for simple, other in cuts:
        sides = [simple, other] if _is_ambiguous(simple, other, found, outputs) else [simple]
        each = [_suspect(subject, side, found.finding(side), training) for side in sides]
        ranks = [(len(side.parts), -suspect.reliance) for side, suspect in zip(sides, each, strict=True)]
        first, last = each[ranks.index(min(ranks))], each[ranks.index(min(ranks)) - 1]
        if first.reliance < _LEAST_RELIANCE:
            continue
        if first is not last:
            second = dataclasses.replace(last, rival=first.what, score=min(last.score, first.score))
            return [*suspects, dataclasses.replace(first, rival=last.what), second]
        suspects.append(first)
    return suspects
