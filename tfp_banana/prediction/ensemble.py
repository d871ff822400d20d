"""One head under many draws: averages, spreads, quantiles and distributions, for any likelihood.

Everything here is TensorFlow operations, so `predict` and the export share it.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NoReturn

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from tensorflow_probability import distributions as tfd

from tfp_banana.data import label_mask
from tfp_banana.likelihoods.base import Given, log_mean_exp
from tfp_banana.prediction import quantiles
from tfp_banana.prediction.corrections import Correction
from tfp_banana.prediction.heads import Head, Output
from tfp_banana.prediction.layout import Layout
from tfp_banana.prediction.target import TargetMap


class Unavailable(ValueError):
    """The likelihood's distribution lacks what was asked for."""


def _sizes(tensor: tf.Tensor) -> list[int | tf.Tensor]:
    return [tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(tensor.shape)]


def _traced_once(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """For calls with tensors of one shape. Outside a graph, `tf.vectorized_map` would trace at each of them."""
    graphs: list[Callable[..., tf.Tensor]] = []

    def call(*tensors: tf.Tensor) -> tf.Tensor:
        if not graphs:
            graphs.append(tf.function(function, autograph=False).get_concrete_function(*tensors))
        return graphs[0](*tensors)

    return call


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """The posterior predictive of a head is the even mixture over its draws.

    Attributes:
        values: `(draws, rows, ...)`: logits for a classifier, otherwise the network's outputs.
        coordinates: Those of `layout`, for each draw.
        columns: Those that the likelihood reads, for each row; or None, as knowledge has it.
        added: For each row, variance that smoothing has moved from the draws into their noise.
    """

    head: Head
    values: tf.Tensor
    layout: Layout
    coordinates: tf.Tensor
    columns: Given | None
    correction: Correction = Correction()
    added: tf.Tensor | None = None

    def _smoothed(self) -> "Ensemble":
        """The mixture whose density and quantiles are those of the predictive."""
        if not (share := self.correction.smoothing):
            return self
        mean = tf.reduce_mean(self.values, 0)
        added = share * tf.reduce_mean(tf.square(self.values - mean), 0)
        values = mean + (1 - share) ** 0.5 * (self.values - mean)
        return dataclasses.replace(self, values=values, correction=Correction(), added=added)

    def _each(self, function: Callable[..., tf.Tensor], what: str) -> Callable[..., tf.Tensor]:
        """`function(*by_row, output, given)` under every draw, as a function of `by_row` alone."""
        head, (draws, rows, *rest) = self.head, _sizes(self.values)

        def call(*arguments: tf.Tensor | Given) -> tf.Tensor:
            try:
                return tf.cast(function(*arguments), head.dtype)
            except NotImplementedError as error:
                self._lacks(what, error)

        def one(by_row: tuple[tf.Tensor, ...], draw: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            return call(*by_row, draw[0], head.given(draw[0], self.layout.named(draw[1]), self.columns))

        def mapped(*by_row: tf.Tensor) -> tf.Tensor:
            return tf.vectorized_map(functools.partial(one, by_row), (self.values, self.coordinates), warn=False)

        if head.unknowns and head.custom is not None:  # A user's code expects the unknowns of one draw.
            return _traced_once(mapped) if tf.executing_eagerly() else mapped

        def tiled(by_row: tf.Tensor) -> tf.Tensor:
            # On an axis of its own: LiteRT's converter drops a tiling of the rows' axis.
            return tf.reshape(tf.tile(by_row[None], [draws, *[1] * len(by_row.shape)]), [-1, *_sizes(by_row)[1:]])

        def repeated(value: tf.Tensor) -> tf.Tensor:
            shape = [-1, *[1] * (len(rest) - 1), *value.shape[1:]]
            return tf.reshape(tf.tile(value[:, None], [1, rows, *[1] * (value.shape.rank - 1)]), shape[: len(rest) + 1])

        # All else takes the draws as further rows.
        output = tf.reshape(self.values, [-1, *rest])
        named = self.layout.named(self.coordinates, [unknown.name for unknown in head.unknowns])
        columns = self.columns and {name: tiled(self.columns[name]) for name in head.likelihood.columns}
        given = head.given(output, {name: repeated(value) for name, value in named.items()}, columns)
        given = given if self.added is None else head.likelihood._widened(given, tiled(self.added))

        def flat(*by_row: tf.Tensor) -> tf.Tensor:
            values = call(*map(tiled, by_row), output, given)
            return tf.reshape(values, [draws, -1, *_sizes(values)[1:]])

        return flat

    def _lacks(self, what: str, reason: object) -> NoReturn:
        remedy = (
            "Write `mean` or `cdf` in a subclass of Likelihood"
            if self.head.custom
            else "Use predict_draws or predict_proba"
        )
        raise Unavailable(
            f"{what} needs a Gaussian or Laplace likelihood, or another that can give it, and the likelihood is "
            f"{self.head.likelihood}: {reason}. {remedy}."
        )

    def _typical(self) -> tf.Tensor:
        return self._each(self.head.likelihood._typical, "A prediction")()

    def draws(self) -> tf.Tensor:
        """What each draw predicts, in the form of `prediction`."""
        return self.head.mapping.to_user(self._typical())

    def means(self) -> tf.Tensor:
        """Each draw's probabilities, or its values in the user's units."""
        return self.draws()

    def calibrated(self) -> "Ensemble":
        """With draws whose plain average is the model's prediction."""
        return self

    def calibrated_means(self) -> tf.Tensor:
        return self.calibrated().means()

    def prediction(self, average: str = "probability") -> tf.Tensor:
        return tf.reduce_mean(self.draws(), 0) if average == "probability" else self.logits(average)

    def logits(self, average: str = "probability") -> tf.Tensor:
        what = "Predicting probabilities" if average == "probability" else f"average={average!r}"
        raise ValueError(f"{what} is for classifiers, and the likelihood is {self.head.likelihood}.")

    def probability(self, average: str = "probability") -> tf.Tensor:
        return self.logits()

    def as_output(self) -> Output:
        """What a single network would give that predicted the model average."""

        def average(values: tf.Tensor, mapping: TargetMap) -> tf.Tensor:
            scale = tf.constant(mapping.scale, values.dtype)
            return tfp.math.reduce_logmeanexp(values * scale, 0) / scale if mapping.log else tf.reduce_mean(values, 0)

        head = self.head
        raw = average(self.values, head.output_map if head.custom is None or head.is_linked else TargetMap())
        return Output(head, raw, lambda: average(self._typical(), head.mapping))

    def _log_mean_exp(self, power: int) -> tf.Tensor:
        scale = power * tf.constant(self.head.mapping.scale, self.values.dtype)
        return self._each(lambda *args: log_mean_exp(self.head.likelihood._distribution(*args), scale), "A moment")()

    def mean(self) -> tf.Tensor:
        """The mean of a new label."""
        if self.head.mapping.log:
            return tf.reduce_mean(self.draws() * tf.exp(self._log_mean_exp(1)), 0)
        return self.head.mapping.affine(tf.reduce_mean(self._each(self.head.likelihood.mean, "A mean label")(), 0))

    def _mean_labels(self) -> tf.Tensor:
        return self.means()

    def std(self) -> tf.Tensor:
        """The standard deviation of a new label."""
        means, mapping = self._mean_labels(), self.head.mapping
        if mapping.log:
            first, second = self._log_mean_exp(1), self._log_mean_exp(2)
            means *= tf.exp(first)
            excess = second - 2 * first  # The expm1 of LiteRT is inexact near 0.
            within = means**2 * tf.where(excess < 1e-3, excess + excess**2 / 2, tf.math.expm1(excess))
        else:
            within = self._each(self.head.likelihood._variance, "A spread")() * np.square(mapping.scale)
        return tf.sqrt(tf.math.reduce_variance(means, 0) + tf.reduce_mean(within, 0))

    def quantiles(self, *probabilities: float) -> list[tf.Tensor]:
        if not self.head.regresses:
            self._lacks("An interval or a quantile", "its labels have no distribution over numbers")
        smoothed = self._smoothed()
        cdf = smoothed._each(self.head.likelihood.cdf, "An interval or a quantile")
        typical = smoothed._typical()
        whole = self.head.likelihood._whole if self.head.custom is None else self.head.custom.is_whole()
        ends = [quantiles.of_mixture(cdf, typical, probability, whole) for probability in probabilities]
        if self.head.likelihood._has_zeros:  # The search would only come near it.
            at_zero = tf.reduce_mean(cdf(zeros := tf.zeros_like(ends[0])), 0)
            ends = [tf.where(at_zero < level, end, zeros) for level, end in zip(probabilities, ends, strict=True)]
        return list(map(self.head.mapping.to_user, ends))

    def brackets(self, labels: np.ndarray) -> np.ndarray:
        """`(2, draws, rows, values)`: the chances of a label below each of these, and of one that is not above it."""
        likelihood, y = self.head.likelihood, tf.constant(self.head.to_network(labels), self.head.dtype)
        if self.head.custom is not None and self.head.custom.is_whole():
            cdf = self._each(likelihood.cdf, "A check")
            ends = np.stack([np.nan_to_num(cdf(y - 1)), cdf(y)])
        else:
            ends = self._each(lambda *arguments: tf.stack(likelihood._bracket(*arguments), -1), "A check")(y)
            ends = np.moveaxis(ends, -1, 0)
        return ends.reshape(*ends.shape[:3], -1)

    def sample(self, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A new label for each row under each of the draws with these `numbers`, in the user's units."""
        head, chosen = self.head, self.calibrated()
        if not head.likelihood._has_distribution:
            self._lacks("A sample of labels", "it has no distribution")
        likelihood = head.on_logits().likelihood if head.classifies else head.likelihood

        def sample(some: np.ndarray) -> tf.Tensor:
            values, coordinates = (tf.gather(part, some) for part in (chosen.values, self.coordinates))
            seed = tf.constant(rng.integers(2**31, size=2), tf.int32)
            if head.custom is None:
                part = dataclasses.replace(self, values=values, coordinates=coordinates)
                return part._each(
                    lambda *arguments: likelihood._distribution(*arguments).sample(seed=seed), "A sample"
                )()
            given = head.given(values[0], self.layout.named(coordinates[0]), self.columns)
            return tf.cast(likelihood._distribution(values[0], given).sample(1, seed=seed), head.dtype)

        runs = np.array_split(numbers, len(numbers) if head.custom else -(-len(numbers) // len(self.values)))
        labels = head.mapping.to_user(tf.concat(list(map(sample, runs)), 0)).numpy()
        return labels.astype(int) if head.classifies else labels

    def distribution(self) -> tfd.Distribution:
        head, mapping = self.head, self.head.mapping
        if not head.regresses:
            self._lacks("A predictive distribution", "it has none")
        shift, scale = (tf.constant(part, head.dtype) for part in (mapping.shift, mapping.scale))

        def component(i: int) -> tfd.Distribution:
            given = head.given(self.values[i], self.layout.named(self.coordinates[i]), self.columns)
            return head.likelihood._distribution(self.values[i], given)

        def spread(output: tf.Tensor, given: Given) -> tf.Tensor:
            distribution = head.likelihood._distribution(output, given)
            return distribution.scale + tf.zeros_like(distribution.loc)

        first, even = component(0), tf.zeros(len(self.values), head.dtype)
        if type(first) in (tfd.Normal, tfd.Laplace):  # These stay in their family in other units.
            smoothed = self._smoothed()
            parameters = shift + scale * smoothed._typical(), scale * smoothed._each(spread, "A spread")()
            loc, scale = (tf.experimental.numpy.moveaxis(parameter, 0, -1) for parameter in parameters)
            parts = type(first)(loc, scale)
            if mapping.log:
                parts = tfd.LogNormal(loc, scale) if type(first) is tfd.Normal else tfp.bijectors.Exp()(parts)
            return tfd.MixtureSameFamily(tfd.Categorical(even), parts)
        steps = [tfp.bijectors.Exp()] * mapping.log + [tfp.bijectors.Shift(shift), tfp.bijectors.Scale(scale)]
        components = [component(i) for i in range(len(self.values))]
        components = list(map(tfp.bijectors.Chain(steps), components)) if head.takes_target else components
        return tfd.Mixture(tfd.Categorical(tf.broadcast_to(even, (*first.batch_shape, len(even)))), components)

    def log_probs(self, labels: np.ndarray) -> tf.Tensor:
        """The log-likelihood of each row under each draw, as a density in the user's units."""
        head, mapping, counted = self.head, self.head.mapping, label_mask.counted(labels)
        stretch = np.log(mapping.scale) + (np.log(labels) if mapping.log else np.zeros(labels.shape))
        by_row = [head.to_network(labels)]
        if counted is not None:
            stretch, by_row = np.where(counted, stretch, 0), [*by_row, counted.astype(head.dtype)]
        each = self._smoothed()._each(lambda y, *rest: head.log_prob(y, *rest[-2:], *rest[:-2]), "A loss")
        return each(*map(tf.constant, by_row)) - stretch.reshape(len(labels), -1).sum(1)
