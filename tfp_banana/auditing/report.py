"""`audit`: measures each part of each piece of knowledge, and reports the worst."""

import dataclasses
import functools
import heapq
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from sklearn.base import BaseEstimator

from tfp_banana.auditing import parts, subjects, tolerances
from tfp_banana.auditing.observer import Observer, Seen
from tfp_banana.compat import outside_strategy
from tfp_banana.data import scaling, streams, tables
from tfp_banana.fitting import construction
from tfp_banana.fitting.fitted import Fitted
from tfp_banana.knowledge import Ignore, verdict
from tfp_banana.knowledge.base import Knowledge, KnowledgeLike, as_list
from tfp_banana.knowledge.binding import Binding, row_size
from tfp_banana.knowledge.function import Outputs
from tfp_banana.knowledge.rows import Rows
from tfp_banana.likelihoods.base import Given
from tfp_banana.model import BayesianModel
from tfp_banana.network.devices import full_precision
from tfp_banana.prediction.heads import Output
from tfp_banana.prediction.layout import Draws
from tfp_banana.priors import Prior
from tfp_banana.support import checks, randomness

_MAX_VALUES, _CHUNK_VALUES = 2**25, 2**19
_SPREAD_ROWS, _CHANGED_ROWS = 512, 2048
_JUDGED_OUTPUTS, _SCREENED_ROWS = 32, 1024  # Of more outputs, the worst on a sample of rows are judged.


@outside_strategy()
@full_precision()
def audit(
    model_or_prior: keras.Model | BaseEstimator | Prior,
    knowledge: KnowledgeLike,
    x: Any,
    *,
    source: str = "posterior",
    draws: int = 50,
    inputs: list[str] | None = None,
    preprocess: keras.layers.Layer | None = None,
    loss: Any = None,
    sample_weight: Any = None,
) -> pd.DataFrame:
    """The violation of each piece of knowledge on the rows `x`, in plain units.

    Each column, group and output is judged on its own, and the worst is reported.

    Args:
        model_or_prior: A `BayesianModel`, a fitted estimator, a prior, or a plain Keras model.
        knowledge: A `Knowledge`, a function `phi(f, x)`, or a list of them.
        x: The rows, in any order. Held-out ones show whether the knowledge generalises. Beyond 2²⁵ input values,
            counted once for each column of a `Monotone`, a stratified sample of them is used.
        source: For a `BayesianModel`, "posterior" or "prior".
        draws: How many draws to measure one by one. The model average always uses all.
        inputs: For a plain Keras model, as in `BayesianModel`.
        preprocess: For a plain Keras model, as in `BayesianModel`.
        loss: For a plain Keras model, says what its output means. By default the loss that it was compiled
            with, or else its last activation.
        sample_weight: How much each row counts.

    Returns:
        One row per piece, with the columns `knowledge` and `unit`; `violation` and `std_error` (over rows)
        for the model average; `draws_mean`, `draws_low` and `draws_high` (5% and 95%) across single draws;
        `rows`; `spread`, the standard deviation of the average prediction over rows, which is 0 for a
        constant function; `tolerance`; `holds`, which is true only if `verdict` is "holds", and not "cannot tell" or
        "does not hold"; and `detail`, in words. A prior is judged by `draws_mean`, and so is an `Equation`.
    """
    model_or_prior = getattr(model_or_prior, "model_", model_or_prior)
    pieces, count = as_list(knowledge), checks.count("draws", draws)
    table = tables.sample(x).weighted(sample_weight)
    if isinstance(model_or_prior, BayesianModel | Prior):
        subjects.refuse_plain_options(inputs, preprocess, loss)
        subject = subjects.bayesian(model_or_prior, table.counted(), source)
    else:
        subject = subjects.plain(model_or_prior, table, inputs, preprocess, loss)
    subject.predictor.encoder.check(table)
    is_prior = isinstance(model_or_prior, Prior) or (isinstance(model_or_prior, BayesianModel) and source == "prior")
    order = np.argsort(streams.row_hashes(table.columns), kind="stable")
    setting = _Setting(subject, subject.pooled(), table, order, row_size(subject.predictor, table), is_prior, count)
    return pd.DataFrame([_worst(piece, setting) for piece in pieces])


@dataclasses.dataclass(frozen=True)
class _Setting:
    """What all pieces share. `order` depends only on what the rows hold, and `width` counts the values of one."""

    subject: Fitted
    draws: Draws
    table: tables.Table
    order: np.ndarray
    width: int
    is_prior: bool
    count: int

    @property
    def average(self) -> Outputs:
        return self.subject.average(self.draws)


def _spread(means: np.ndarray, weights: np.ndarray) -> float:
    return float(np.sqrt(np.average(np.square(means - np.average(means, 0, weights)).mean(1), 0, weights)))


class _Part:
    """One part of a piece, measured and judged. `words` say which it is."""

    def __init__(self, piece: Knowledge, words: list[str], setting: _Setting, most: int = _MAX_VALUES) -> None:
        self._setting, self.words, predictor = setting, words, setting.subject.predictor
        limit = min(most, max(256, _MAX_VALUES // (setting.width * piece.copies_per_row)))
        self.binding = binding = Binding(piece, predictor, setting.table, limit, 0, setting.order)
        chunk = min(_CHUNK_VALUES // setting.width, 2**21 // (len(setting.draws) * predictor.output_size), 4096)
        self._observer = observer = Observer(binding, max(16, chunk))
        if piece.judged_by_draws:
            seen, (values, errors) = Seen(), self._over_draws()
        else:
            seen = observer.under(setting.average)
            values, errors = self._checked(observer.values(seen)), observer.std_errors(setting.average, seen)
        self._spread, constant, self.tolerance = self._scale()

        judged, margins, more = values, errors, "rows"
        if setting.is_prior or piece.judged_by_draws:
            (judged, margins), more = self._over_draws(), "draws"
        whole = binding.knowledge.is_condition
        about = observer.fewest_rows(seen), binding.knowledge.counts_rows, more, whole
        constant = constant and not whole
        evidence = [verdict.Evidence(value, margin, *about) for value, margin in zip(judged, margins, strict=True)]
        said = [verdict.judge(column_evidence, self.tolerance) for column_evidence in evidence]
        self._column = column = max(range(len(said)), key=lambda i: (verdict.VERDICTS.index(said[i][0]), judged[i]))
        self._verdict, reason = (verdict.OPEN, "the prediction is constant") if constant else said[column]
        if not constant and not values.any() and construction.proves(predictor, piece, binding.source):
            self._verdict, reason = verdict.HOLDS, "by construction"
        if self._verdict == verdict.HOLDS and (doubt := setting.subject.posterior.diagnostics.doubts.get(str(piece))):
            self._verdict, reason = verdict.OPEN, f"the draws obey it, but {doubt}"
        self._violation, self._error = float(values[column]), float(errors[column])
        self._detail = "; ".join(filter(None, [reason, *words, observer.detail(seen), *self._assumed()]))
        self.severity = verdict.VERDICTS.index(self._verdict), judged[column] / self.tolerance

    def _assumed(self) -> list[str]:
        predictor = self.binding.predictor
        known = [parameter.name for parameter in predictor.parameters]
        lacking = (each.name for each in self.binding.knowledge.unknown_parameters if each.name not in known)
        return [f"{name!r} was not inferred, and is taken at the median of its prior" for name in lacking]

    def _checked(self, values: np.ndarray) -> np.ndarray:
        if not np.isfinite(values).all():
            piece = self.binding.knowledge
            raise ValueError(f"{piece} is NaN or infinite on these rows. Look for missing values in what it reads.")
        self.binding.check_sign(values.min())
        return values

    def _predictions(self, rows: Rows) -> tuple[Any, list[Output], np.ndarray]:
        """Their features, the model's outputs, and the means that the knowledge speaks of."""
        outputs = self._setting.average(features := tf.nest.map_structure(tf.constant, rows.features()), None)
        means = rows.selection.means(self.binding.predictor.of_real_steps(outputs, features))
        return features, outputs, means.numpy().astype(np.float64)

    def _scale(self) -> tuple[float, bool, float]:
        """The spread of the predictions, whether they are constant, and the tolerance, which no wild one may widen."""
        binding, setting = self.binding, self._setting
        rows = binding.source.take(slice(None, None, -(-len(binding.source) // _SPREAD_ROWS)))
        features, outputs, means = self._predictions(rows)
        spread = _spread(means, rows.weights)
        constant = len(means) > 1 and spread <= 1e-6 * np.abs(means).max()
        if tolerance := binding.knowledge.tolerance:
            return spread, constant, tolerance
        if setting.is_prior:
            return spread, constant, tolerances.of_prior(binding, setting.subject.base)
        tame = scaling.is_tame(means.mean(1))
        if not (tame.all() or any(head.classifies for head in rows.selection.heads.values())):
            features, outputs, means = self._predictions(rows := rows.take(np.flatnonzero(tame)))
        return spread, constant, tolerances.of_model(binding, features, outputs, _spread(means, rows.weights))

    @functools.cached_property
    def _each(self) -> np.ndarray:
        """`(draws, columns)`."""
        draws, observer = self._setting.draws, self._observer
        chosen = (draws[i] for i in np.random.default_rng(0).permutation(len(draws))[: self._setting.count])
        return self._checked(np.array([observer.values(observer.under_draw(tf.constant(draw))) for draw in chosen]))

    def _over_draws(self) -> tuple[np.ndarray, np.ndarray]:
        return self._each.mean(0), self._each.std(0) / np.sqrt(len(self._each))

    def row(self) -> dict[str, Any]:
        each = self._each[:, self._column]
        return {
            "unit": self.binding.knowledge.unit,
            "violation": self._violation,
            "std_error": self._error,
            "draws_mean": float(np.mean(each)),
            "draws_low": float(np.quantile(each, 0.05)),
            "draws_high": float(np.quantile(each, 0.95)),
            "rows": self.binding.rows,
            "spread": self._spread,
            "tolerance": self.tolerance,
            "holds": self._verdict == verdict.HOLDS,
            "verdict": self._verdict,
            "detail": self._detail,
        }


def _with_changes(part: _Part, setting: _Setting) -> _Part:
    """`part`; or a change of its inputs, if that has a worse verdict."""
    if part.severity[0] == verdict.VERDICTS.index(verdict.BROKEN):
        return part
    pieces = parts.by_change(part.binding, part.tolerance).items()
    changed = (_Part(piece, [*part.words, words], setting, _CHANGED_ROWS) for words, piece in pieces)
    return max(
        (candidate for candidate in changed if candidate.severity[0] > part.severity[0]),
        key=lambda candidate: candidate.severity,
        default=part,
    )


def _worst_outputs(outputs: parts.Parts, setting: _Setting) -> parts.Parts:
    """Judging is slow, so of many outputs only those with the largest violations go on to it."""
    if len(outputs) <= _JUDGED_OUTPUTS:
        return outputs
    last: dict[str, list[Output]] = {}

    def average(features: Any, groups: Given | None) -> list[Output]:
        """All parts ask for the same rows. A gradient, though, needs the network to run under its own tape."""
        key = randomness.digest(list(map(np.asarray, tf.nest.flatten([features, groups or {}]))))
        if key not in last or isinstance(first, Ignore):
            last[key] = setting.average(features, groups)
        return last[key]

    def violation(words: str) -> float:
        rows = min(_SCREENED_ROWS, max(64, 2**25 // (len(setting.draws) * predictor.output_size)))
        observer = Observer(Binding(outputs[words], predictor, setting.table, rows, 0, setting.order), rows)
        return float(observer.values(observer.under(average)).max())

    first, predictor = next(iter(outputs.values())), setting.subject.predictor
    return {words: outputs[words] for words in heapq.nlargest(_JUDGED_OUTPUTS, outputs, violation)}


def _worst(piece: Knowledge, setting: _Setting) -> dict[str, Any]:
    outputs = _worst_outputs(parts.by_output(piece, setting.subject.predictor.heads), setting).items()
    judged = (_with_changes(_Part(part, [words], setting), setting) for words, part in outputs)
    return {"knowledge": str(piece), **max(judged, key=lambda part: part.severity).row()}
