"""The checks before the long work of a `fit`, and after it."""

import dataclasses

import numpy as np
import tensorflow as tf

from tfp_banana.fitting.evaluation import Evaluator
from tfp_banana.fitting.fitted import Fitted
from tfp_banana.fitting.plan import Plan, PriorRequest, TermRequest
from tfp_banana.fitting.state import State
from tfp_banana.inference.method import Inference
from tfp_banana.knowledge import consistency
from tfp_banana.knowledge.binding import Binding, Finding
from tfp_banana.prediction.predictor import Examples
from tfp_banana.priors import Prior
from tfp_banana.support import checks, randomness

_REHEARSED_ROWS, _REHEARSED_DRAWS = 32, 8
_REVIEWED_ROWS, _REVIEWED_DRAWS, _SLACK = 256, 16, 1.25


def rehearse(state: State, evaluator: Evaluator, examples: Examples, validation: Examples | None) -> None:
    """Runs the likelihood and the metrics once, so that their faults do not wait for pretraining."""
    predictor, few = state.built, examples.take(slice(_REHEARSED_ROWS))
    own_code = any(head.trial for head in predictor.heads)
    weights = state.base._draw(randomness.generator(state.seed, "rehearsal"), _REHEARSED_DRAWS if own_code else 1)
    draws, features = predictor.layout.complete(weights), tf.nest.map_structure(tf.constant, few.features)
    for head, output in zip(predictor.heads, predictor.outputs(tf.constant(weights[0]), features), strict=True):
        head.likelihood._check_output(output)
    for part in filter(None, (examples, validation)):
        for head, labels in zip(predictor.heads, part.labels, strict=True):
            head.to_network(labels)
    ensembles = evaluator.predictive(draws, features, few.columns) if own_code else []
    for ensemble, labels in zip(ensembles, few.labels, strict=False):
        if ensemble.head.trial and not np.isfinite(ensemble.log_probs(labels)).all():
            raise ValueError(
                f"{ensemble.head.likelihood} gives NaN or infinity under a draw from the prior, whose outputs run from "
                f"{np.min(ensemble.values):.3g} to {np.max(ensemble.values):.3g}. Every output must make a valid "
                "distribution: pass a rate or a scale through tf.exp or tf.nn.softplus, and scale the inputs."
            )
    evaluator.evaluate([dataclasses.replace(few, weights=np.ones(len(few)))], evaluator.predictive, draws)
    if state.target not in ("standardize", None) and not any(head.takes_target for head in predictor.heads):
        checks.warn(
            f"target={state.target!r} plays no part, since {predictor.heads[0].likelihood} takes the labels as they "
            "are. Leave `target` out, and transform the labels yourself."
        )


def warn_of_conflicts(state: State, plan: Plan, examples: Examples) -> None:
    requests: list[PriorRequest | TermRequest] = [*plan.priors, *plan.terms]
    pieces = {str(piece): (piece, False) for piece in state.base.knowledge}
    pieces.update({str(piece): (piece, own.rows is None) for own in requests for piece in own.pieces})
    for piece, aligned in pieces.values():
        consistency.warn_of_conflict(piece, state.built, examples, aligned)


def findings(phase: Inference, fitted: Fitted, learned: list[Binding], prior: Prior) -> list[Finding]:
    """How far the enforced knowledge holds in the posterior, and that which the `prior` has just `learned`."""
    found = phase.density.review(phase.progress.arrays["measures"], draws := fitted.pooled())
    tolerances = {entry["name"]: entry["tolerance"] for entry in (prior._record.report or {}).get("knowledge", [])}
    for binding in learned:
        if (name := str(binding.knowledge)) in tolerances and all(name != own["name"] for own in found):
            rows = binding.rows if binding.knowledge._reference_rows else _REVIEWED_ROWS
            violation = binding.survey(fitted.pooled(min(len(draws), _REVIEWED_DRAWS)), rows)[:, 1].mean()
            found.append(binding.finding(violation, tolerances[name], violation <= _SLACK * tolerances[name]))
    return found
