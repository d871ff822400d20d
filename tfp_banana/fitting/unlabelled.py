"""The categories that no labelled row has. Only the prior has set their weights, so they count as new ones."""

from tfp_banana.data import columns
from tfp_banana.data.tabular import Counts
from tfp_banana.fitting import construction
from tfp_banana.fitting.labelled import Training
from tfp_banana.fitting.plan import Plan
from tfp_banana.knowledge import Ignore, Monotone, Order
from tfp_banana.knowledge.differences import Differences
from tfp_banana.priors import Prior


def counts(plan: Plan, prior: Prior, training: Training) -> Counts:
    """For each column with such a category, unless knowledge may say something of that category."""
    encoder = training.predictor.encoder
    pieces = [*prior.knowledge, *(piece for request in plan.terms for piece in request.pieces)]
    reported = (prior._record.report or {}).get("knowledge", [])
    is_opaque = prior._informative and not 0 < len(prior.knowledge) >= len(reported)
    if not encoder.tabular or training.survey is not None or is_opaque or not all(own.pieces for own in plan.terms):
        return {}
    if not all(isinstance(piece, Differences | Ignore) for piece in pieces):  # These compare a row with its copies.
        return {}
    ranked = set()
    for piece in (*pieces, *construction.pieces(training.predictor)):
        named = [piece.column] if isinstance(piece, Order) else piece._signs if isinstance(piece, Monotone) else []
        ranked |= {columns.name_of(column, encoder.schema.places, str(piece)) for column in named}
    found = encoder.tabular._lacking(encoder.raw(training.examples.table))
    return {name: own for name, own in found.items() if name not in ranked}
