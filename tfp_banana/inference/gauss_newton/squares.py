"""A density as sums of squares, with the slope of every square's root in every unknown."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_banana.inference.density import Density, Term
from tfp_banana.inference.terms.enforcement import Enforced
from tfp_banana.knowledge import Equation
from tfp_banana.knowledge.binding import Binding
from tfp_banana.prediction.layout import Draw, on_weights
from tfp_banana.prediction.predictor import Predictor

Map = Callable[[tf.Tensor], tf.Tensor]
_TINY = 1e-20  # Keeps the root of a penalty of zero differentiable.
_LEAST_SIZE = 0.01  # Of an equation's terms, in its gauge. A chain may pass through a constant function.

_Residuals = Callable[[Draw, Any], tf.Tensor]


def _to_raw_weights(predictor: Predictor, features: Sequence[Any]) -> Map:
    """From weights for standardised `features` to those for raw ones, if the first layer is a dense one.

    Under the prior, the units of a first layer all bend near zero. Far from there, a solver has nothing to work with.
    """
    network, shapes = predictor.network, [tuple(block.shape) for block in predictor.network.blocks[:2]]
    if not isinstance(features[0], np.ndarray) or features[0].dtype.kind != "f" or features[0].ndim != 2:
        return tf.identity
    x = np.concatenate(features, dtype=np.float64)
    if shapes != [(x.shape[1], shapes[0][-1]), shapes[0][-1:]]:
        return tf.identity
    centre, scale = x.mean(0), np.where(np.ptp(x, axis=0) > 0, x.std(0), 1)

    def to_raw(weights: tf.Tensor) -> tf.Tensor:
        kernel, bias, rest = tf.split(weights, [*network.sizes[:2], -1])
        kernel = tf.reshape(kernel, shapes[0]) / scale[:, None]
        return tf.concat([tf.reshape(kernel, [-1]), bias - tf.reduce_sum(kernel * centre[:, None], 0), rest], 0)

    weights = tf.constant(0.3 * np.random.default_rng(0).standard_normal(network.size), predictor.dtype)
    raw = predictor.outputs(to_raw(weights), tf.constant(x, predictor.dtype))
    standard = predictor.outputs(weights, tf.constant((x - centre) / scale, predictor.dtype))
    same = all(np.abs(a - b).max() <= 1e-2 * np.ptp(b) for a, b in zip(raw, standard, strict=True))
    return to_raw if same else tf.identity


def _flat(parts: list[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(part, (part.shape[0], -1)) for part in parts], 1)


class _Held(NamedTuple):
    equation: Equation
    binding: Binding

    def residuals(self, draw: Draw, rows: Any) -> tf.Tensor:
        return self.equation._residuals(self.binding.under(draw, rows))

    def state(self, draw: Draw) -> tuple[tf.Tensor, tf.Tensor]:
        f = self.binding.under(draw, self.binding.data)
        seen = self.equation._seen(f, f.batch)
        factors = tf.ones_like(seen["residuals"]) / (seen["sizes"] + _LEAST_SIZE**2) / self.binding.rows
        return self.equation.measure(f, f.batch), tf.reshape(factors, [-1])


def _remoteness(labelled: Any, region: Any) -> np.ndarray:
    """For each row of the `region`, how far its features are from the nearest labelled ones, between 0 and 1."""
    from sklearn import metrics  # It is slow to import.

    near, far = (
        np.hstack([np.reshape(part, (len(part), -1)) for part in tf.nest.flatten(features)])
        for features in (labelled, region)
    )
    scale = np.vstack([near, far]).std(0, np.float64)
    distances = metrics.pairwise_distances_argmin_min(*(x / np.where(scale > 0, scale, 1) for x in (far, near)))[1]
    return distances / max(distances.max(), 1)


def equation_of(term: Term) -> _Held | None:
    if isinstance(term, Enforced) and type(term.binding.knowledge) is Equation:
        return _Held(term.binding.knowledge, term.binding)
    return None


class Squares:
    """The residuals are the errors of the labels in the network's units, and then those of each further term.

    An equation has one for each row and value of its residual. Any other term has one, the root of its penalty.

    Attributes:
        labels: How many of the residuals are errors of labels.
        sizes: How many belong to each further term.
        remoteness: For each of those, how far its row is from the labels, between 0 and 1.
        counts: How much each of those counts.
        noise: The standard deviation of each, where an inferred one has the coordinate 0.
        noise_places: For each, where its noise has that coordinate in a position, or -1 if the noise is known.
        noises: Each of those places once.
        constants: Where the constants of the equations have their coordinates.
    """

    def __init__(self, density: Density) -> None:
        self._density, self._predictor = density, density.predictor
        features, labels = density.batches.blank().data[:2]
        self._groups: list[tuple[_Residuals, Any]] = [(self._errors, (features, labels))]
        self._equations = list(map(equation_of, density.terms))
        for term, held in zip(density.terms, self._equations, strict=True):
            self._groups.append((held.residuals, held.binding.data) if held else self._of_term(term))
        self._read_noise()
        labelled = tf.nest.map_structure(np.asarray, features)
        regions = [held and held.binding.features() for held in self._equations]
        everywhere = [labelled, *(region for region in regions if region is not None)]
        is_plain = not (density.prior.is_informative or density.prior.is_centred)
        self._to_raw = _to_raw_weights(self._predictor, everywhere) if is_plain else tf.identity
        spec = tf.TensorSpec([density.size], density.dtype)
        self._residuals, self._jacobian, self._state = (
            function if density.mode.eager else tf.function(function, [spec], autograph=False)
            for function in (self._traced_residuals, self._traced_jacobian, self._traced_state)
        )
        self.sizes = [len(factors) for factors in self.state(np.zeros(density.size))[1]]
        by_row = (np.zeros(1) if region is None else _remoteness(labelled, region) for region in regions)
        self.remoteness = np.concatenate(
            [np.repeat(distances, size // len(distances)) for distances, size in zip(by_row, self.sizes, strict=True)]
        )

    def _errors(self, draw: Draw, rows: Any) -> tf.Tensor:
        return _flat(self._predictor.outputs(draw.weights, rows[0])) - _flat(rows[1])

    @staticmethod
    def _of_term(term: Term) -> tuple[_Residuals, Any]:
        return lambda draw, rows: tf.sqrt(tf.maximum(term.evaluate(draw)[:1], 0) + _TINY)[None], None

    def _read_noise(self) -> None:
        batches, layout, heads = self._density.batches.blank(), self._density.layout, self._predictor.heads
        features, labels, columns, counted, weights = batches.data
        draw = layout.unpack(tf.zeros(self._predictor.network.size, self._density.dtype))
        counts, noise, places = [], [], []
        for i, (head, output) in enumerate(zip(heads, self._predictor.outputs(draw.weights, features), strict=True)):
            ones = np.ones(output.shape)
            counts.append(ones.reshape(len(ones), -1) * np.asarray(weights)[:, None])
            counts[-1] *= np.reshape(counted.get(i, ones), counts[-1].shape)
            noise.append(ones * head.given(output, draw.named, columns, batches.units[i])["scale"].numpy())
            places.append(ones * (layout.places(head.unknowns[0].name) if head.unknowns else -1))
        self.counts, self.noise, flat_places = (_flat(by_head).numpy().ravel() for by_head in (counts, noise, places))
        self.noise_places, self.labels = flat_places.astype(int), len(flat_places)
        self.noises = np.unique(self.noise_places[self.noise_places >= 0])
        self.constants = np.array([i for each in self._predictor.parameters for i in layout.places(each.name)], int)

    def _vector(self, position: tf.Tensor) -> tf.Tensor:
        return self._density.to_draws(position[None])[0]

    def _draw(self, vector: tf.Tensor) -> Draw:
        draw = self._density.layout.unpack(vector)
        return draw._replace(weights=self._to_raw(draw.weights))

    def draw(self, position: np.ndarray) -> np.ndarray:
        vector = self._vector(tf.constant(position, self._density.dtype))
        return on_weights(self._to_raw, vector, self._predictor.network.size).numpy()

    def _traced_residuals(self, position: tf.Tensor) -> tf.Tensor:
        draw = self._draw(self._vector(position))
        return tf.concat([tf.reshape(residuals(draw, rows), [-1]) for residuals, rows in self._groups], 0)

    def _traced_jacobian(self, position: tf.Tensor) -> tf.Tensor:
        vector, blocks = self._vector(position), []
        for residuals, rows in self._groups:

            def of_row(row: Any, residuals: _Residuals = residuals) -> tf.Tensor:
                with tf.GradientTape(persistent=True) as tape:
                    tape.watch(vector)
                    row = row and tf.nest.map_structure(lambda part: part[None], row)
                    values = tf.unstack(residuals(self._draw(vector), row)[0])
                return tf.stack([tape.gradient(value, vector, unconnected_gradients="zero") for value in values])

            jacobian = of_row(None) if rows is None else tf.vectorized_map(of_row, rows, warn=False)
            blocks.append(tf.reshape(jacobian, (-1, vector.shape[0])))
        return self._density.gradient_to_positions(tf.concat(blocks, 0))

    def _traced_state(self, position: tf.Tensor) -> list[tuple[tf.Tensor, tf.Tensor]]:
        draw, pairs = self._draw(self._vector(position)), zip(self._density.terms, self._equations, strict=True)
        one = tf.ones(1, position.dtype)
        return [held.state(draw) if held else (term.evaluate(draw)[1], one) for term, held in pairs]

    def residuals(self, position: np.ndarray) -> np.ndarray:
        return np.asarray(self._residuals(tf.constant(position, self._density.dtype)), np.float64)

    def errors(self, position: np.ndarray) -> np.ndarray:
        """Those of the labels that count, in units of `noise`."""
        return np.where(self.counts > 0, self.residuals(position)[: self.labels] / self.noise, 0)

    def jacobian(self, position: np.ndarray) -> np.ndarray:
        """`(residuals, unknowns)`."""
        return np.asarray(self._jacobian(tf.constant(position, self._density.dtype)), np.float64)

    def state(self, position: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """For each further term: its measure, and the factors of its squares that add up to its penalty."""
        by_term = self._state(tf.constant(position, self._density.dtype))
        return np.array([m for m, _ in by_term], float), [np.asarray(f, np.float64) for _, f in by_term]
