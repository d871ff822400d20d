"""Measures how far a model or a prior is from what you know."""

import dataclasses
import functools
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana.data import tables
from tfp_banana.data.tables import Table
from tfp_banana.fitting.fitted import Fitted
from tfp_banana.inference.terms.enforcement import reference_draws
from tfp_banana.knowledge.base import KnowledgeLike, Staged, as_list
from tfp_banana.knowledge.binding import Binding, row_size
from tfp_banana.knowledge.function import Outputs
from tfp_banana.likelihoods import Gaussian
from tfp_banana.likelihoods.losses import from_activation, from_keras
from tfp_banana.model import BayesianModel
from tfp_banana.network.carrying import weights_of
from tfp_banana.network.devices import unscoped
from tfp_banana.network.network import Network, check_keras
from tfp_banana.prediction.heads import Output
from tfp_banana.prediction.predictive import Predictive
from tfp_banana.prediction.predictor import Predictor, build_encoder
from tfp_banana.prediction.target import TargetMap
from tfp_banana.priors import FanIn, Prior, rebuilding, units
from tfp_banana.support import checks, randomness

_MAX_VALUES = 2**25
_CHUNK_VALUES = 2**19
_RESAMPLES = 40


@unscoped()
def audit(
    model_or_prior: keras.Model | Prior,
    knowledge: KnowledgeLike,
    x: Any,
    *,
    source: str = "posterior",
    draws: int = 50,
    inputs: list[str] | None = None,
    preprocess: keras.layers.Layer | None = None,
    loss: Any = None,
) -> pd.DataFrame:
    """The violation of each piece of knowledge on the rows `x`, in plain units.

    Args:
        model_or_prior: A `BayesianModel`, a prior, or a plain Keras model.
        knowledge: A `Knowledge`, a function `phi(f, x)`, or a list of them.
        x: The rows. Held-out ones show whether the knowledge generalises. Beyond 2²⁵ input values, counted
            once for each column of a `Monotone`, a stratified sample of them is used.
        source: For a `BayesianModel`, "posterior" or "prior".
        draws: How many draws to measure one by one. The model average always uses all.
        inputs: For a plain Keras model, as in `BayesianModel`.
        preprocess: For a plain Keras model, as in `BayesianModel`.
        loss: For a plain Keras model, says what its output means. By default the loss that it was compiled
            with, or else its last activation.

    Returns:
        One row per piece, with the columns `knowledge` and `unit`; `violation` and `std_error` (over rows)
        for the model average; `draws_mean`, `draws_low` and `draws_high` (5% and 95%) across single draws;
        `rows`; `spread`, the standard deviation of the average prediction over rows, which is 0 for a
        constant function; `tolerance`; `holds`, true if the violation (of a prior: `draws_mean`) is within
        two standard errors of it and the function is not constant; and `detail`, in words.
    """
    pieces, table, count = as_list(knowledge), tables.sample(x), checks.count("draws", draws)
    if isinstance(model_or_prior, BayesianModel | Prior):
        if any(argument is not None for argument in (inputs, preprocess, loss)):
            raise ValueError("`inputs`, `preprocess` and `loss` are for a plain Keras model. Leave them out.")
        subject = _bayesian(model_or_prior, table, source)
    else:
        subject = _plain(model_or_prior, table, inputs, preprocess, loss)
    subject.predictor.encoder.check(table)
    width = row_size(subject.predictor, table)
    limits = [max(256, _MAX_VALUES // (width * piece._copies)) for piece in pieces]
    bindings = [Binding(piece, subject.predictor, table, limit, 0) for piece, limit in zip(pieces, limits, strict=True)]
    is_prior = isinstance(model_or_prior, Prior) or (isinstance(model_or_prior, BayesianModel) and source == "prior")
    return pd.DataFrame([_measure(binding, subject, is_prior, count, width) for binding in bindings])


def _bayesian(subject: BayesianModel | Prior, table: Table, source: str) -> Fitted:
    if isinstance(subject, BayesianModel):
        return subject._fitted(source, first=table)
    predictor = subject._record.predictor or rebuilding.rebuild(subject._record)
    units.warn(subject, predictor.encoder, table)
    return Fitted.of_weights(Predictive(predictor), subject._draw(randomness.generator(0, "prior"), 100), subject)


def _plain(net: Any, table: Table, names: Any, preprocess: Any, loss: Any) -> Fitted:
    check_keras("model_or_prior", net)
    encoder = build_encoder(net, preprocess, names, table)
    features = encoder.features(table.take(slice(2)))
    # Every float weight counts, so that a model that was frozen after training can be audited too.
    network = Network(
        net, None if net.trainable_weights else [i for i, v in enumerate(weights_of(net)) if "float" in v.dtype]
    )
    predictor, weights = Predictor(network, encoder, features), network.current_weights()
    given = getattr(net, "loss", None) if loss is None else loss
    outputs = predictor.outputs(tf.constant(weights), tf.nest.map_structure(tf.constant, features))
    for head, own, output in zip(predictor.heads, predictor.losses(given), outputs, strict=True):
        head.target = TargetMap()
        try:
            head.likelihood = from_keras(own)
        except ValueError:
            if loss is not None:
                raise
            head.likelihood = from_activation(output) or Gaussian()
        head.likelihood._check_output(output)
    return Fitted.of_weights(Predictive(predictor), weights[None], FanIn()._tied_to(network))


class _Observer:
    """Evaluates one binding under any function: built-in knowledge in chunks, other knowledge at once."""

    def __init__(self, binding: Binding, chunk: int) -> None:
        self._binding = binding
        self.staged = type(binding.knowledge).measure is Staged.measure
        step = chunk if self.staged else binding.rows
        self._chunks = [
            binding.take(np.arange(start, min(start + step, binding.rows))) for start in range(0, binding.rows, step)
        ]
        self._traced: dict[int, Any] = {}

    def _observe(self, outputs: Outputs, data: Any) -> Any:
        knowledge: Any = self._binding.knowledge
        f = self._binding.function(outputs, data)
        return knowledge._observations(f) if self.staged else {"value": self._binding.values(f)[1][None]}

    def under(self, outputs: Outputs) -> dict[str, tf.Tensor]:
        return tf.nest.map_structure(
            lambda *parts: tf.concat(parts, 0), *(self._observe(outputs, c) for c in self._chunks)
        )

    def under_draw(self, draw: tf.Tensor) -> dict[str, tf.Tensor]:
        def observe(draw: tf.Tensor, data: Any) -> Any:
            predictor = self._binding.predictor
            return self._observe(functools.partial(predictor.under, predictor.layout.unpack(draw)), data)

        found = []
        for data in self._chunks:
            rows = len(data["weight"])
            if rows not in self._traced:
                self._traced[rows] = tf.function(observe, autograph=False).get_concrete_function(draw, data)
            found.append(self._traced[rows](draw, data))
        return tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *found)

    def value(self, seen: dict[str, tf.Tensor]) -> float:
        knowledge: Any = self._binding.knowledge
        return float(np.mean(knowledge._measure(seen) if self.staged else seen["value"]))

    def std_error(self, outputs: Outputs, seen: dict[str, tf.Tensor]) -> float:
        """By the bootstrap over rows, within the strata that the knowledge compares."""
        binding, staged, rng = self._binding, self.staged, np.random.default_rng(0)
        if not staged and np.size(seen["value"]) > 1:
            return float(np.std(seen["value"]) / np.sqrt(binding.rows))
        members = [np.flatnonzero(binding.strata == stratum) for stratum in np.unique(binding.strata)]
        values = []
        for _ in range(_RESAMPLES):
            index = np.concatenate([rng.choice(rows, len(rows)) for rows in members])
            again = (
                {k: tf.gather(v, index) for k, v in seen.items()}
                if staged
                else self._observe(outputs, binding.take(index))
            )
            values.append(self.value(again))
        return float(np.std(values, ddof=1))


def _measure(binding: Binding, subject: Fitted, is_prior: bool, count: int, width: int) -> dict[str, Any]:
    piece, predictor, draws = binding.knowledge, subject.predictor, subject.pooled()

    def average(features: Any) -> list[Output]:
        return [ensemble.as_output() for ensemble in subject.predictive(draws, features, None)]

    chunk = max(16, min(_CHUNK_VALUES // width, 2**21 // (len(draws) * predictor.output_size), 4096))
    observer = _Observer(binding, chunk)
    seen = observer.under(average)
    violation, error = observer.value(seen), observer.std_error(average, seen)
    chosen = draws[np.random.default_rng(0).permutation(len(draws))[:count]]
    each = [observer.value(observer.under_draw(tf.constant(draw))) for draw in chosen]
    if not np.isfinite([violation, *each]).all():
        raise ValueError(f"{piece} is NaN or infinite on these rows. Look for missing values in what it reads.")
    binding.check_sign(min(violation, *each))

    baseline = binding.survey(reference_draws(predictor, subject.base, 0), 4096 if piece._reference_rows else 256)
    tolerance = binding.tolerance(float(baseline[:, 1].mean()), enforcing=not is_prior)
    source = binding.source
    sample = dataclasses.replace(source, index=source.index[:: -(-len(source) // 512)])
    means = binding.selection.means(average(sample.features())).numpy().astype(np.float64)
    spread = float(np.sqrt(means.var(0).mean()))
    constant = len(means) > 1 and spread <= 1e-6 * np.abs(means).max()
    judged, margin = (np.mean(each), np.std(each) / np.sqrt(len(each))) if is_prior else (violation, error)
    detail = piece._detail(seen, binding.selection) if isinstance(piece, Staged) and observer.staged else ""
    return {
        "knowledge": str(piece),
        "unit": piece.unit,
        "violation": violation,
        "std_error": error,
        "draws_mean": float(np.mean(each)),
        "draws_low": float(np.quantile(each, 0.05)),
        "draws_high": float(np.quantile(each, 0.95)),
        "rows": binding.rows,
        "spread": spread,
        "tolerance": tolerance,
        "holds": bool(judged <= tolerance + 2 * margin and not constant),
        "detail": "the prediction is constant" if constant else detail,
    }
