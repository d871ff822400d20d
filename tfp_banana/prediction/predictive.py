"""The posterior predictive: from draws and features to averages, spreads, intervals and distributions.

Everything here is TensorFlow operations, so `predict` and the export share it.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_banana.data.tables import Table
from tfp_banana.likelihoods import Classification, Regression
from tfp_banana.prediction.heads import Head
from tfp_banana.prediction.predictor import Predictor, signature
from tfp_banana.support import checks

AVERAGES = ("probability", "logit", "vote")
_BISECTIONS = 48
_GROUP_BYTES = 2**25


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """One head under many draws.

    Attributes:
        values: `(draws, rows, ...)`: logits for a classifier, otherwise the network's outputs.
        coordinates: `(draws, noise_size)`.
    """

    head: Head
    values: tf.Tensor
    coordinates: tf.Tensor

    def _classifier(self, what: str) -> Classification:
        if not isinstance(self.head.likelihood, Classification):
            raise ValueError(f"{what} is for classifiers, and the likelihood is {self.head.likelihood}.")
        return self.head.likelihood

    def _regressor(self, what: str) -> Regression:
        if not isinstance(self.head.likelihood, Regression):
            raise ValueError(
                f"{what} needs a Gaussian or Laplace likelihood, and the likelihood is {self.head.likelihood}. "
                "Use predict_draws or predict_proba."
            )
        return self.head.likelihood

    def _noise(self) -> tf.Tensor:
        noise = self.head.noise(self.coordinates)
        return tf.reshape(noise, [-1, *[1] * (self.values.shape.rank - 2), self.head.width])

    def draws(self) -> tf.Tensor:
        likelihood = self.head.likelihood
        if isinstance(likelihood, Classification):
            return likelihood._output(self.values)
        return self.head.mapping.to_user(self.values)

    def means(self) -> tf.Tensor:
        """Each draw's probabilities, or its values in the user's units."""
        likelihood = self.head.likelihood
        return likelihood._squash(self.values) if isinstance(likelihood, Classification) else self.draws()

    def prediction(self, average: str = "probability") -> tf.Tensor:
        if average == "probability" and not self.head.classifies:
            return tf.reduce_mean(self.draws(), 0)
        likelihood = self._classifier(f"average={average!r}")
        if average == "vote" and not likelihood.from_logits:
            return self.probability(average)
        return likelihood._output(self.logits(average))

    def as_output(self) -> tf.Tensor:
        """The output of a single network that would predict the model average."""
        if self.head.classifies:
            return self.prediction()
        if not self.head.mapping.log:
            return tf.reduce_mean(self.values, 0)
        scale = tf.constant(self.head.mapping.scale, self.values.dtype)
        return tfp.math.reduce_logmeanexp(self.values * scale, 0) / scale

    def logits(self, average: str = "probability") -> tf.Tensor:
        likelihood = self._classifier("Predicting probabilities")
        if average == "vote":
            return likelihood._link(self.probability(average))
        return tf.reduce_mean(self.values, 0) if average == "logit" else likelihood._average(self.values)

    def probability(self, average: str = "probability") -> tf.Tensor:
        likelihood = self._classifier("Predicting probabilities")
        if average == "vote":
            return tf.reduce_mean(likelihood._votes(self.values), 0)
        return likelihood._squash(self.logits(average))

    def std(self) -> tf.Tensor:
        """The spread of the probabilities over draws; for regression, that of a new label."""
        likelihood = self.head.likelihood
        if isinstance(likelihood, Classification):
            return tf.math.reduce_std(likelihood._squash(self.values), 0)
        means, mapping = self.draws(), self.head.mapping
        if not isinstance(likelihood, Regression):
            return tf.math.reduce_std(means, 0)
        noise = self._noise() * tf.constant(mapping.scale, means.dtype)
        within = likelihood._variance * noise**2
        if mapping.log:
            first, second = likelihood._log_mean_exp(noise), likelihood._log_mean_exp(2 * noise)
            means *= tf.exp(first)
            within = means**2 * tf.math.expm1(second - 2 * first)
        return tf.sqrt(tf.math.reduce_variance(means, 0) + tf.reduce_mean(within, 0))

    def quantile(self, probability: float) -> tf.Tensor:
        """A quantile of the mixture over draws, by bisection."""
        likelihood, noise = self._regressor("A predictive interval"), self._noise()
        each = self.values + noise * likelihood._quantile(probability)

        def halve(i: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> Any:
            middle = (low + high) / 2
            below = tf.reduce_mean(likelihood._cdf((middle - self.values) / noise), 0) < probability
            return i + 1, tf.where(below, middle, low), tf.where(below, high, middle)

        ends = (tf.reduce_min(each, 0), tf.reduce_max(each, 0))
        _, low, high = tf.while_loop(lambda i, *_: i < _BISECTIONS, halve, (0, *ends))
        return self.head.mapping.to_user((low + high) / 2)

    def interval(self, level: float) -> tuple[tf.Tensor, tf.Tensor]:
        return self.quantile((1 - level) / 2), self.quantile((1 + level) / 2)

    def distribution(self) -> tfp.distributions.Distribution:
        tfd = tfp.distributions
        if isinstance(self.head.likelihood, Classification):
            return self.head.likelihood._distribution(self.logits())
        family, mapping = self._regressor("A predictive distribution")._family, self.head.mapping
        noise = self._noise() * tf.constant(mapping.scale, self.values.dtype)
        loc, scale = (tf.experimental.numpy.moveaxis(part, 0, -1) for part in (mapping.affine(self.values), noise))
        parts = family(loc, scale)
        if mapping.log:
            parts = tfd.LogNormal(loc, scale) if family is tfd.Normal else tfp.bijectors.Exp()(parts)
        return tfd.MixtureSameFamily(tfd.Categorical(tf.zeros(loc.shape[-1], loc.dtype)), parts)

    def log_probs(self, labels: np.ndarray) -> tf.Tensor:
        """The log-likelihood of each row under each draw, as a density in the user's units."""
        head, likelihood, mapping = self.head, self.head.likelihood, self.head.mapping
        draws, rows = self.values.shape[:2]
        y = tf.constant(head.to_network(labels, self.values.dtype.name))
        noise = None
        if isinstance(likelihood, Classification):
            likelihood = type(likelihood)(True, likelihood.label_smoothing)
        elif head.regresses:
            noise = tf.repeat(self._noise(), rows, 0)
            noise = tf.reshape(noise, [draws * rows, *noise.shape[2:]])
        assert likelihood is not None
        flat = tf.reshape(self.values, [draws * rows, *self.values.shape[2:]])
        values = likelihood._log_prob(flat, tf.tile(y, [draws, *[1] * (y.shape.rank - 1)]), noise)
        stretch = np.log(mapping.scale) + (np.log(labels) if mapping.log else np.zeros(labels.shape))
        return tf.reduce_sum(tf.reshape(values, (draws, rows, -1)), 2) - stretch.reshape(rows, -1).sum(1)


def groups(draws: np.ndarray) -> list[np.ndarray]:
    """TensorFlow copies what it is given, so it gets the draws a few at a time."""
    return np.array_split(draws, min(len(draws), 1 + draws.nbytes // _GROUP_BYTES))


def _stacked(function: Callable[[tf.Tensor], list[tf.Tensor]], count: int) -> list[tf.Tensor]:
    """`tf.map_fn` over a range, without the tensor lists that TensorFlow Lite cannot convert."""

    def step(i: tf.Tensor, found: list[tf.Tensor]) -> Any:
        pairs = zip(found, function(i), strict=True)
        return i + 1, [tf.tensor_scatter_nd_update(whole, [[i]], part[None]) for whole, part in pairs]

    first = [tf.tile(part[None], [count, *[1] * part.shape.rank]) for part in function(tf.constant(0))]
    return tf.while_loop(lambda i, _: i < count, step, (1, first))[1] if count > 1 else first


class Predictive:
    """Evaluates a predictor under many draws. A `portable` one is for the export, and is traced with its caller."""

    def __init__(self, predictor: Predictor, eager: bool = False, portable: bool = False) -> None:
        self.predictor, self._portable = predictor, portable
        specs = [tf.TensorSpec((None, None), predictor.dtype), signature(predictor.feature_spec)]
        self._compiled = self._values
        if not (eager or portable):
            self._compiled = tf.function(self._values, autograph=False).get_concrete_function(*specs)

    def _values(self, draws: tf.Tensor, features: Any) -> list[tf.Tensor]:
        def one(i: tf.Tensor) -> list[tf.Tensor]:
            size = self.predictor.network.size
            weights = tf.ensure_shape(tf.gather(draws, i)[:size], [size])
            pairs = zip(self.predictor.heads, self.predictor.outputs(weights, features), strict=True)
            return [head.logits(output) for head, output in pairs]

        if self._portable:
            return _stacked(one, draws.shape[0])
        types = [draws.dtype] * len(self.predictor.heads)
        return tf.map_fn(one, tf.range(tf.shape(draws)[0]), fn_output_signature=types)

    def __call__(self, draws: Any, features: Any) -> list[Ensemble]:
        """`draws` is an array, or its `groups` as tensors."""
        predictor = self.predictor
        specs, features = signature(predictor.feature_spec), predictor.network.cache(features)
        leaves = zip(tf.nest.flatten(features), tf.nest.flatten(specs), strict=True)
        features = tf.nest.pack_sequence_as(specs, [tf.cast(tf.convert_to_tensor(a), s.dtype) for a, s in leaves])
        parts = draws if isinstance(draws, list) else groups(draws)
        found = [self._compiled(tf.convert_to_tensor(part), features) for part in parts]
        values = [tf.concat(own, 0) for own in zip(*found, strict=True)]
        coordinates = tf.concat([part[:, predictor.network.size :] for part in parts], 0)
        noise = tf.split(coordinates, [head.noise_size for head in predictor.heads], 1)
        return [Ensemble(*part) for part in zip(predictor.heads, values, noise, strict=True)]

    def chunks(self, rows: int, draws: int, batch_size: int | None) -> Iterator[slice]:
        """Runs of rows for which the outputs of all draws, and one draw's activations, stay small."""
        specs = tf.nest.flatten(signature(self.predictor.feature_spec))
        width = sum(math.prod(size or 64 for size in spec.shape[1:]) for spec in specs)
        size = max(1, min(4096, 2**20 // width, 2**23 // (draws * self.predictor.output_size)))
        step = size if batch_size is None else checks.count("batch_size", batch_size)
        return (slice(start, start + step) for start in range(0, rows, step))

    def by_chain(self, draws: np.ndarray, table: Table) -> np.ndarray:
        """Probabilities or means under `(draws, chains, size)`, as `(draws, chains, rows, values)`."""
        found = self.apply(Ensemble.means, draws.reshape(-1, draws.shape[2]), [table], None, axis=1)
        return np.concatenate([part.reshape(*draws.shape[:2], len(table), -1) for part in found], 3)

    def apply(
        self,
        function: Callable[[Ensemble], Any],
        draws: np.ndarray,
        tables: Iterable[Table],
        batch_size: Any,
        axis: int = 0,
    ) -> list[Any]:
        """`function` of each head on the rows of all `tables`, as arrays joined on `axis`."""
        encoder, results, seen, size = self.predictor.encoder, [], 0, 0
        for table in tables:
            checked, seen, arrays = encoder.check(table), seen + len(table), None
            for rows in self.chunks(len(table), len(draws), batch_size):
                found = [function(ensemble) for ensemble in self(draws, encoder.features(checked.take(rows)))]
                parts = [np.asarray(part) for part in tf.nest.flatten(found)]
                if arrays is None:  # Made once: a list of small results would pin the freed memory between them.
                    size += len(table) * sum(part.nbytes // part.shape[axis] for part in parts)
                    what = f"The result of {len(draws):,} draws on {seen:,} rows"
                    checks.within_memory(what, size, "Ask for fewer rows at a time.")
                    arrays = [np.empty((*p.shape[:axis], len(table), *p.shape[axis + 1 :]), p.dtype) for p in parts]
                for array, part in zip(arrays, parts, strict=True):
                    array[(slice(None),) * axis + (rows,)] = part
            results.append(tf.nest.pack_sequence_as(found, arrays))
        return results[0] if len(results) == 1 else tf.nest.map_structure(lambda *r: np.concatenate(r, axis), *results)
