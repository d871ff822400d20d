"""The rows that the `when` of a request is about."""

import dataclasses

import numpy as np

from tfp_banana.data.tables import Table
from tfp_banana.fitting import identity
from tfp_banana.fitting.plan import Plan, TermRequest
from tfp_banana.inference.class_balance import column_for
from tfp_banana.knowledge import Knowledge
from tfp_banana.knowledge.binding import all_rows
from tfp_banana.prediction.predictor import Examples, Predictor
from tfp_banana.support import checks


def _matching(request: TermRequest, predictor: Predictor, table: Table) -> np.ndarray:
    owner, whole = Knowledge(name=request.settings.name), dataclasses.replace(table, weights=None)
    return all_rows(owner, predictor, whole, 0).matching(request.when)


def narrowed(request: TermRequest, predictor: Predictor, table: Table) -> Table:
    if request.when is None:
        return table
    if not len(places := np.flatnonzero(_matching(request, predictor, table) * table.row_weights)):
        raise ValueError(
            f"The `when` of {request.settings.name} matches none of its rows. Check it, and `x_unlabeled`."
        )
    whole = table.sample_of and identity.digest(table.sample_of, places)
    return dataclasses.replace(table.take(places), sample_of=whole)


def marked(plan: Plan, predictor: Predictor, examples: Examples) -> Examples:
    """With a column of flags for each condition whose group is balanced."""
    columns = dict(examples.columns)
    for request in plan.terms:
        if request.settings.balances and isinstance(request.when, str):
            try:
                inside = _matching(request, predictor, examples.table)
            except ValueError as error:
                checks.warn(
                    f"The labelled rows do not say where {request.when!r} holds, so their own balance of the classes "
                    "has a say in that group's rate. Give them the columns that it reads, or pass representative=True "
                    f"if they were not chosen by class. {error}"
                )
            else:
                columns[column_for(request.when)] = inside.astype(predictor.dtype)
    return dataclasses.replace(examples, columns=columns)
