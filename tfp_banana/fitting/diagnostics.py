"""How a fit went: how far the knowledge holds in its posterior, and all of it in a few plain lines."""

import contextlib
from collections.abc import Iterator

import numpy as np

from tfp_banana.exceptions import KnowledgeWarning
from tfp_banana.fitting.fitted import Fitted
from tfp_banana.fitting.problem import Learning
from tfp_banana.fitting.state import ModelState
from tfp_banana.inference.density import Density
from tfp_banana.inference.method import Method
from tfp_banana.knowledge import catalogue
from tfp_banana.knowledge.binding import Binding
from tfp_banana.knowledge.verdict import Finding, is_missed
from tfp_banana.likelihoods.noise import Noise
from tfp_banana.prediction.heads import Head
from tfp_banana.prediction.predictor import Examples
from tfp_banana.support import checks

_FEWEST_ROWS, _REVIEWED_ROWS, _REVIEWED_DRAWS = 32, 256, 32


def remember(state: ModelState, learning: Learning | None) -> None:
    """Keeps enough of the request that the prior was learned from, for this and any later `fit` to be judged by it."""
    if learning is not None:
        kept = [binding.reduced(_REVIEWED_ROWS) for binding in learning.bindings()]
        state.cache.learned = {state.prior.record.learned_from: kept}


def _learned(state: ModelState, examples: Examples) -> list[Binding]:
    """For a prior from elsewhere, the knowledge that it names and that a few labelled rows can speak to."""
    if (kept := state.cache.learned.get(state.prior.record.learned_from)) is not None:
        return kept
    bindings = []
    for piece in filter(catalogue.is_scale_free, state.prior.knowledge if len(examples) >= _FEWEST_ROWS else []):
        with contextlib.suppress(ValueError):  # These rows lack a column that it reads, or do not vary in it.
            bindings.append(Binding(piece, state.built, examples.table, _REVIEWED_ROWS, state.spec.seed))
    return bindings


def constraint_report(density: Density, measures: np.ndarray, fitted: Fitted, state: ModelState) -> list[Finding]:
    """For the enforced knowledge, whose mean `measures` are given, and for that which the prior has learned."""
    pairs = zip(density.terms, measures, strict=False)
    reviews = (term.review(float(measure), fitted.pooled()[:]) for term, measure in pairs)
    findings = list(filter(None, reviews))
    entries = {entry["name"]: entry for entry in (state.prior.record.report or {}).get("knowledge", [])}
    for binding in _learned(state, density.monitor.examples) if entries else []:
        if (name := str(binding.knowledge)) in entries and all(name != finding["name"] for finding in findings):
            draws, tolerance = fitted.pooled(min(len(fitted.posterior), _REVIEWED_DRAWS))[:], entries[name]["tolerance"]
            violations = binding.survey(draws, binding.rows)[:, 1]
            missed = is_missed(violations.mean(), violations.std() / np.sqrt(len(draws)), tolerance)
            findings.append(binding.finding(violations.mean(), tolerance, not missed))
            if missed and entries[name]["met"]:
                checks.warn(
                    f"The prior met its tolerance, but the labels have overridden it: in the posterior {name} is at "
                    f"{violations.mean():.3g} against {tolerance:.3g} ({binding.knowledge.unit}). If the knowledge is "
                    "right, add Enforce(knowledge, x_unlabeled) to the callbacks.",
                    KnowledgeWarning,
                )
    return findings


def summary_lines(state: ModelState, eager: bool) -> Iterator[str]:
    if state.request is None or state.posterior is None:
        yield "Not fitted: the model has no posterior yet."
        yield _prior(state, None)
        yield from _unchecked(state, [])
        return
    fitted, request, diagnostics = state.fitted(eager), state.request, state.posterior.diagnostics
    batches = "" if request.batch_size == request.rows else f" in batches of {request.batch_size:,}"
    yield (
        f"Fitted: {request.method.title} on {request.rows:,} rows{batches}, for {diagnostics.steps:,} steps. "
        f"Draws kept: {len(fitted.posterior):,}."
    )
    yield _prior(state, request.method)
    if (weights := fitted.posterior.mixture_weights) is not None:
        yield f"Weights of its components: {', '.join(f'{weight:.2f}' for weight in weights)}."
    if diagnostics.reason:
        word = {True: "yes", False: "NO", None: "cannot tell"}[diagnostics.converged]
        yield f"Converged: {word}. {diagnostics.reason}"
    else:
        yield "Converged: not judged, since these draws are not from the end of a fit by this release."
    coordinates = fitted.predictor.layout.coordinates_of(fitted.pooled())[:, None]
    for head, correction in zip(fitted.predictor.heads, fitted.predictive.corrections, strict=True):
        yield from _noise(head, fitted.predictor.layout.by_name(coordinates))
        if correction.inverse_temperature != 1:
            factor = correction.inverse_temperature
            yield f"Calibration{_of(head)}: left-out rows gave the logits a factor of {factor:.2f}."
    for name, draws in fitted.predictor.parameter_draws(coordinates).items():
        yield f"Unknown {name!r}: {_range(draws)}."
    for name, draws in fitted.predictor.spread_draws(coordinates).items():
        yield f"Groups, {name}: {_range(draws)}."
    for entry in diagnostics.knowledge:
        yield (
            f"Knowledge: {entry['name']} {'holds' if entry['holds'] else 'does NOT hold'} on its rows: "
            f"{entry['violation']:.2g} against a tolerance of {entry['tolerance']:.2g} ({entry['unit']})."
        )
    yield from (f"In doubt: under {name}, {doubt}." for name, doubt in diagnostics.doubts.items())
    yield from _unchecked(state, [entry["name"] for entry in diagnostics.knowledge])


def _of(head: Head) -> str:
    return f" of {head.name}" if head.prefix else ""


def _prior(state: ModelState, method: Method | None) -> str:
    record = state.prior.record
    made = record.report and ("transferred" if "transferred_by" in record.report else "learned from knowledge")
    learns = record.learns_scales and (
        method is None or method.learns_scales or method.keeps_weights or method.trains_as_keras
    )
    scales = "with scales that the labels set" if learns else "with fixed scales"
    return f"Prior: {made or type(state.prior).__name__}, {scales}."


def _noise(head: Head, named: dict[str, np.ndarray]) -> Iterator[str]:
    units = " in log units" if head.mapping.log else ""
    noise = head.likelihood if isinstance(head.likelihood, Noise) else None
    if noise is not None and noise.scale is not None:
        given = f"the column {noise.scale!r}" if isinstance(noise.scale, str) else f"{noise.scale:.3g}"
        yield f"Noise{_of(head)}: {given}{units}, as given."
    for name, draws in head.reported(named).items():
        listed = _range(draws)
        is_noise = noise is not None and name == f"{head.prefix}scale"
        yield f"Noise{_of(head)}: {listed}{units}." if is_noise else f"Unknown {name!r}: {listed}."


def _range(draws: np.ndarray) -> str:
    low, middle, high = np.quantile(draws.reshape(*draws.shape[:2], -1), [0.05, 0.5, 0.95], (0, 1))
    each = [f"{m:.3g} (90% between {a:.3g} and {b:.3g})" for a, m, b in zip(low, middle, high, strict=True)]
    return f"{', '.join(each[:4])}{', ...' * (len(each) > 4)}"


def _unchecked(state: ModelState, judged: list[str]) -> Iterator[str]:
    for piece in state.prior.knowledge:
        if str(piece) not in judged:
            yield f"Knowledge: {piece} is in the prior. Whether it holds is for `audit` to say."
