"""Tells which of two ways to fit predicts better, from the labels that there are."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd

from tfp_banana.compat import outside_strategy
from tfp_banana.data import alignment, columns, streams, tables
from tfp_banana.data.groups import Grouping
from tfp_banana.fitting import calibration as splitting
from tfp_banana.fitting.evaluation import losses
from tfp_banana.model import BayesianModel, Subject, fitted_of
from tfp_banana.support import checks, randomness

_SURE = 2.0  # Standard errors.


def _by_group(table: tables.Table, groups: Any, folds: int) -> np.ndarray:
    """The fold of each row. From the largest down, each group goes to the fold that has the fewest rows."""
    if isinstance(groups, str | int):
        name = columns.name_of(groups, list(table.columns), "`groups`")
    else:
        name, values = "groups", tables.to_array(alignment.by_index(groups, table.index, "`groups`"))
        if len(values) != len(table):
            raise ValueError(f"`groups` must name a column, or have a value for each of the {len(table)} rows.")
        table = tables.Table("named", {name: values})
    members = pd.factorize(Grouping(name).names_in(table), sort=True)[0]
    sizes, totals = np.bincount(members, table.row_weights > 0), np.zeros(folds)
    if len(sizes) < folds:
        raise ValueError(f"folds={folds} needs that many groups, and {name!r} has {len(sizes)}. Lower `folds`.")
    fold = np.zeros(len(sizes), int)
    for group in np.argsort(-sizes, kind="stable"):
        fold[group] = totals.argmin()
        totals[fold[group]] += sizes[group]
    return fold[members]


@outside_strategy()
def cross_validate(
    model: Subject,
    x: Any,
    y: Any,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    *,
    folds: int = 5,
    groups: Any = None,
    sample_weight: Any = None,
    batch_size: int | None = None,
) -> pd.DataFrame:
    """The loss of each row under a fit that did not see its label.

    The rows are cut into folds, and a copy of `model` is fitted once for each, with that fold's labels left out.

    Args:
        model: A compiled model or an estimator, which is not changed. The copy has the prior that it was made with, so
            a prior that it has learned since must be asked for again in `callbacks`.
        x: Arrays, a dict or a DataFrame.
        y: The labels. `callbacks`, `sample_weight` and `batch_size` are also those of `fit`.
        folds: How many. The same labels always fall into the same folds.
        groups: A column of `x`, or a value for each row. Each group then stays whole in one fold, so the loss is that
            for a new group.

    Returns:
        For each row its `fold`, its `weight`, and its `loss`: minus the log of the predictive density of its label.
        A row of weight zero has the loss 0.
    """
    if streams.is_stream(x):
        raise ValueError("`cross_validate` needs every row at hand. Pass arrays or a DataFrame, not a data set.")
    if hasattr(model, "_prepared"):
        estimator, table, y, own = model._prepared(x, y, sample_weight, None)
        copy, callbacks = estimator.model_, [*own, *(callbacks or ())]
    elif isinstance(model, BayesianModel) and model.compiled:
        copy, table = model._afresh(), tables.read(x).weighted(sample_weight)
    else:
        raise ValueError(
            "`model` must be an estimator, or a BayesianModel on which `compile(loss=...)` has been called."
        )
    predictor = copy._state.build(table)
    examples = predictor.examples(table, y)
    if checks.count("folds", folds, 2) > (rows := np.count_nonzero(examples.weights)):
        raise ValueError(f"folds={folds} needs at least that many labelled rows, and there are {rows}.")
    fold = splitting.assign(examples, predictor.heads, folds, 0) if groups is None else _by_group(table, groups, folds)
    loss = np.zeros(len(examples))
    for held in ((fold == number) & (examples.weights > 0) for number in range(folds)):
        copy.fit(table, y, batch_size, callbacks=callbacks, sample_weight=examples.weights * ~held, verbose=0)
        fitted, scored = fitted_of(copy), examples.take(np.flatnonzero(held))
        scored = dataclasses.replace(scored, columns=fitted.predictor.columns(scored.table))  # Each fit has its groups.
        loss[held] = losses(fitted.predictive, fitted.pooled(), scored)
    results = pd.DataFrame(
        {"fold": fold, "weight": examples.weights, "loss": loss}, x.index if isinstance(x, pd.DataFrame) else None
    )
    results.attrs["labels"] = randomness.digest([np.ravel(y).astype(float) for y in examples.counted().labels])
    return results


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `compare` found. Printing it gives a sentence.

    Attributes:
        first: The mean loss of the first way to fit, and `second` that of the other.
        difference: `first` less `second`, which is negative if the first predicts better.
        std_error: That of `difference`.
        verdict: "first is better", "second is better", or "cannot tell" within two standard errors.
    """

    first: float
    second: float
    difference: float
    std_error: float
    verdict: str

    def __str__(self) -> str:
        return (
            f"{self.verdict.capitalize()}: the mean losses are {self.first:.4g} and {self.second:.4g}, and their "
            f"difference is {self.difference:.2g} with a standard error of {self.std_error:.2g}."
        )


def compare(first: pd.DataFrame, second: pd.DataFrame) -> Comparison:
    """Compares two results of `cross_validate` on the same rows, such as those with and without some knowledge.

    The standard error is the larger of that over the rows and that over the folds, which also sees how fits vary.
    """
    if not all(isinstance(run, pd.DataFrame) and {"fold", "weight", "loss"} <= set(run) for run in (first, second)):
        raise TypeError("`compare` takes two results of banana.cross_validate.")
    labels = {result.attrs.get("labels") for result in (first, second)} - {None}
    if len(labels) > 1 or not np.array_equal(first[["fold", "weight"]], second[["fold", "weight"]]):
        raise ValueError("The two results are not for the same rows. Give both the same labels, weights and `folds`.")
    counted = first.weight.to_numpy() > 0
    fold, weight, ours, theirs = (np.asarray(c)[counted] for c in (first.fold, first.weight, first.loss, second.loss))
    if not np.isfinite([ours, theirs]).all():
        raise ValueError("A loss is NaN or infinite, so the results have no mean to compare.")
    difference = float(np.average(ours - theirs, weights=weight))
    parts = weight * (ours - theirs - difference) / weight.sum()
    by_fold = np.bincount(fold, parts)
    error = max(math.sqrt(errors @ errors * len(errors) / max(1, len(errors) - 1)) for errors in (parts, by_fold))
    verdict = (
        f"{'first' if difference < 0 else 'second'} is better" if abs(difference) > _SURE * error else "cannot tell"
    )
    first_mean, second_mean = (float(np.average(row_losses, weights=weight)) for row_losses in (ours, theirs))
    return Comparison(first_mean, second_mean, difference, error, verdict)
