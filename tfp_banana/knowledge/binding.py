"""A piece of knowledge tied to a model and to rows, ready for a compiled loop."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_banana.data.tables import Table
from tfp_banana.knowledge import catalogue
from tfp_banana.knowledge.base import Knowledge, Staged
from tfp_banana.knowledge.function import Function, Outputs, to_tensors
from tfp_banana.knowledge.rows import Rows
from tfp_banana.knowledge.selection import Selection
from tfp_banana.knowledge.verdict import Finding
from tfp_banana.likelihoods.base import Given
from tfp_banana.prediction.layout import Draw
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.support import padding, randomness, slots

_POOL, _MOST_WORK = 8192, 2**27
_MOST_REPEATS = 2**20
_LOOK, _FEWEST_ROWS = 2**26, 32  # The multiplications of one look at a draw; and its rows, however costly they are.


def _spread_out(rows: Rows, limit: int) -> np.ndarray:
    """The places of `limit` of the rows, each far from those before it. Between random rows a breach could hide."""
    pool = rows.rng.permutation(len(rows))[: max(_POOL, limit)]
    numbers = [part.reshape(len(pool), -1) for part in rows.take(pool).raw().values() if part.dtype.kind in "biuf"]
    points = np.nan_to_num(np.hstack([np.zeros((len(pool), 1)), *numbers]))
    if len(pool) <= limit or points.size * limit > _MOST_WORK:
        return np.sort(pool[:limit])
    points /= np.where(points.std(0) > 0, points.std(0), 1)
    distances, chosen = np.full(len(pool), np.inf), [int(np.square(points - points.mean(0)).sum(1).argmax())]
    while len(chosen) < limit:
        distances = np.minimum(distances, np.square(points - points[chosen[-1]]).sum(1))
        distances[chosen[-1]] = -1
        chosen.append(int(distances.argmax()))
    return np.sort(pool[chosen])


def all_rows(
    knowledge: Knowledge, predictor: Predictor, table: Table, seed: int, order: np.ndarray | None = None
) -> Rows:
    """Those that count, in that `order`. A user's penalty knows no weights, so for it the rows are repeated."""
    owner = str(knowledge)
    whole = predictor.encoder.schema.align(table, "x_unlabeled")
    selection = knowledge.select_outputs(Selection.of(predictor.heads, knowledge.output, owner))
    rng = randomness.generator(seed, "rows", type(knowledge).__name__)
    index = np.arange(len(whole)) if order is None else order
    index = index[whole.row_weights[index] > 0]
    if whole.weights is not None and not isinstance(knowledge, Staged):
        index, whole = index[_repeated(whole.weights[index])], dataclasses.replace(whole, weights=None)
    return Rows(whole, index, index, predictor.encoder, selection, owner, rng)


def _repeated(weights: np.ndarray) -> np.ndarray:
    """Each row as often as its weight says; or unless those are a few whole numbers, in proportion to it."""
    count = len(weights) if (weights % 1).any() or weights.sum() > _MOST_REPEATS else int(weights.sum())
    return np.searchsorted(np.cumsum(weights) / weights.sum(), (np.arange(count) + 0.5) / count)


def row_size(predictor: Predictor, table: Table) -> int:
    return sum(part.size for part in tf.nest.flatten(predictor.encoder.features(table.take(slice(1)))))


def _sample(strata: np.ndarray, limit: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """At most about `limit` rows, spread evenly over the strata, with factors that undo the evenness."""
    members = sorted((np.flatnonzero(strata == s) for s in np.unique(strata[strata >= 0])), key=len)
    index, weight, left = [], [], limit
    for i, rows in enumerate(members):
        taken = min(len(rows), max(1, left // (len(members) - i)))
        left -= taken
        index.append(np.sort(rng.choice(rows, taken, replace=False)))
        weight.append(np.full(taken, len(rows) / taken))
    return np.concatenate(index), np.concatenate(weight)


class Binding:
    """Evaluates one piece of knowledge on at most `limit` of the rows of `table`."""

    def __init__(
        self,
        knowledge: Knowledge,
        predictor: Predictor,
        table: Table,
        limit: int,
        seed: int,
        order: np.ndarray | None = None,
    ) -> None:
        knowledge = copy.copy(knowledge)  # It notes what it learns of these rows.
        self.predictor = predictor
        self.source = all_rows(knowledge, predictor, table, seed, order)
        self.selection = self.source.selection
        strata = knowledge.stratify(self.source)
        self._all_strata = strata = np.zeros(len(self.source), int) if strata is None else strata
        index, weight = _sample(strata, limit, self.source.rng)
        if knowledge.region_rows:
            index = _spread_out(self.source, limit)
        self.rows, self.strata = len(index), strata[index]
        self._sampled = self.source.take(index)
        self.knowledge = knowledge = knowledge.for_network(predictor, self._sampled)
        weight *= self._sampled.weights
        prepared = {
            "weight": weight / weight.mean(),
            "index": np.arange(self.rows),
            **knowledge.prepare_rows(self._sampled),
        }
        if "batch" not in prepared and not catalogue.is_built_in(knowledge):
            usual = Knowledge.prepare_rows(knowledge, self._sampled)  # A user's subclass may read its batch.
            prepared.update(batch=usual["batch"], exact={**prepared.get("exact", {}), **usual["exact"]})
        if predictor.effects:
            groups = predictor.groups_in(self._sampled.table, "x_unlabeled", may_lack=True)
            prepared["exact"] = {**prepared.get("exact", {}), "groups": groups}
        self.data, self._shared = to_tensors(prepared, predictor.dtype)
        knowledge.check_network(predictor, self._sampled)
        self._returned = [randomness.digest(self.source.returned)]
        self.source.returned.clear()
        self._others: dict[str, Any] = {}
        self._graphs: dict[tuple[int, int], Callable[..., tf.Tensor]] = {}
        self.used_units = knowledge.needs_units

    @property
    def slots(self) -> list[slots.Slot]:
        return slots.of(self, "data", "_shared")

    @functools.cached_property
    def row_cost(self) -> int:
        return self.predictor.row_cost(self._sampled.take(slice(1)).features())

    @property
    def affordable_rows(self) -> int:
        """How many are enough for a look at one of many draws."""
        return max(_FEWEST_ROWS, _LOOK // max(1, self.row_cost))

    def _batch(self, rng: np.random.Generator, rows: int) -> dict[str, Any]:
        rows = rows if self.knowledge.population_rows else min(rows, self.affordable_rows)
        return self.take(rng.permutation(self.rows)[:rows])

    def contents(self) -> Sequence[np.ndarray | str]:
        """What the user's functions returned for the rows. For a class of the user's, all that it has made of them."""
        if catalogue.is_built_in(self.knowledge):
            return self._returned
        return [self._all_strata, *map(np.asarray, tf.nest.flatten([self.data, self._shared]))]

    def features(self) -> Any:
        return self._sampled.features()

    def take(self, index: tf.Tensor) -> dict[str, Any]:
        return tf.nest.map_structure(lambda values: tf.gather(values, index), self.data)

    def reduced(self, rows: int) -> "Binding":
        """A copy that holds at most `rows` of its rows, unless it needs them all for a statistic of a population."""
        smaller = copy.copy(self)
        if not self.knowledge.population_rows:
            index = np.random.default_rng(0).permutation(self.rows)[:rows]
            smaller.data, smaller.rows, smaller.strata = self.take(index), len(index), self.strata[index]
        return smaller

    def padded(self) -> "Binding":
        """A copy whose `data` go on with rows of no weight, up to a usual size. A user's code might count those."""
        longer = copy.copy(self)
        if isinstance(self.knowledge, Staged) and not catalogue.has_code(self.knowledge):
            data, weight = padding.padded(self.data, self.data["weight"], self.row_cost)
            longer.data = {**data, "weight": weight}
        return longer

    def function(self, outputs: Outputs, data: dict[str, Any], named: Given | None = None) -> Function:
        data = {**data, "shared": self._shared}
        return Function(self.predictor, outputs, self._sampled, data, self.knowledge, self._others, named)

    def under(self, draw: Draw, data: dict[str, Any]) -> Function:
        return self.function(functools.partial(self.predictor.under, draw), data, draw.named)

    def values(self, f: Function) -> tuple[tf.Tensor, tf.Tensor]:
        """The penalty and the measure under `f`: scalars, or one value per row."""
        knowledge, batch = self.knowledge, f.batch
        penalty = self._checked(knowledge.penalty(f, batch), f, "penalty")
        same = type(knowledge).measure is Knowledge.measure
        measure = penalty if same else self._checked(knowledge.measure(f, batch), f, "measure")
        self.used_units |= f.used_units
        return penalty, tf.stop_gradient(measure)

    def _checked(self, value: Any, f: Function, what: str) -> tf.Tensor:
        if value is None:
            raise ValueError(f"The {what} of {self.knowledge} returned None. Return a tensor.")
        value = tf.cast(value, self.predictor.dtype)
        if value.shape.rank == 0:
            return value
        if value.shape[0] not in (None, 1, f.prepared["weight"].shape[0]):
            raise ValueError(
                f"The {what} of {self.knowledge} has shape {value.shape} on {f.prepared['weight'].shape[0]} rows. "
                "Return one value per row, or one for the batch."
            )
        value = f._without_padding(value)
        flat = tf.reshape(value, (tf.shape(value)[0], -1))
        # A negative entry must not hide in the sum over a row.
        return tf.where(tf.reduce_min(flat, 1) < 0, tf.reduce_min(flat, 1), tf.reduce_sum(flat, 1))

    def evaluate(self, draw: Draw, data: dict[str, Any], power: float = 1.0) -> tf.Tensor:
        """Under one draw: the mean of penalty**power, the mean measure, and the least penalty."""
        penalty, measure = self.values(self.under(draw, data))
        raised = penalty if power == 1 else penalty**power
        means = (tf.reduce_mean(value * data["weight"] if value.shape.rank else value) for value in (raised, measure))
        return tf.stack([*means, tf.reduce_min(penalty)])

    def _surveyed(self, draw: tf.Tensor, data: dict[str, Any]) -> tf.Tensor:
        """`evaluate` through a graph, which is several times as fast, unless some code of the user's may not trace."""

        def evaluate(draw: tf.Tensor, data: dict[str, Any]) -> tf.Tensor:
            return self.evaluate(self.predictor.layout.unpack(draw), data)

        if catalogue.has_code(self.knowledge) or not self.predictor.is_stock:
            return evaluate(draw, data)
        if (shape := (len(draw), len(data["weight"]))) not in self._graphs:
            self._graphs[shape] = tf.function(evaluate, autograph=False).get_concrete_function(draw, data)
        return self._graphs[shape](draw, data)

    def survey(self, draws: np.ndarray, batch_rows: int) -> np.ndarray:
        """`evaluate` for each draw on a batch of its own, refusing values that no penalty can have."""
        rng = np.random.default_rng(0)
        batches = (self._batch(rng, batch_rows) for _ in draws)
        values = np.array([self._surveyed(tf.constant(draw), data) for draw, data in zip(draws, batches, strict=True)])
        if not np.isfinite(values).all():
            raise ValueError(
                f"{self.knowledge} is NaN or infinite under a draw from the prior. Look for a division by zero, "
                "a logarithm, or missing values in the columns that it reads."
            )
        self.check_sign(values[:, 2].min())
        return values

    def check_sign(self, least: float) -> None:
        if least < -1e-6:
            raise ValueError(
                f"{self.knowledge} is negative ({least:.3g}), and a penalty must be zero or positive. Square it, "
                "or keep its positive part with tf.nn.relu."
            )

    def check_gradient(self, draw: np.ndarray, batch_rows: int) -> None:
        """Refuses a penalty that is above zero under `draw` and gives no direction to lower it."""
        weights = tf.constant(draw)
        with tf.GradientTape() as tape:
            tape.watch(weights)
            batch = self._batch(np.random.default_rng(0), batch_rows)
            penalty = self.evaluate(self.predictor.layout.unpack(weights), batch)[0]
        gradient = tape.gradient(penalty, weights)
        if gradient is None or (penalty > 0 and not np.any(gradient)):
            raise ValueError(
                f"{self.knowledge} has no gradient with respect to the weights. Compute it from f(x) with "
                "TensorFlow or keras.ops, and not through NumPy, argmax, rounding or a comparison."
            )
        if not np.isfinite(gradient).all():
            raise ValueError(f"The gradient of {self.knowledge} is NaN or infinite. Look for a square root of 0.")

    def baseline(self, draws: np.ndarray, batch_rows: int) -> tuple[float, float]:
        """Checks the knowledge under `draws`, and returns its mean penalty and measure there."""
        values = self.survey(draws, batch_rows)
        self.check_gradient(draws[values[:, 0].argmax()], batch_rows)
        return float(values[:, 0].mean()), float(values[:, 1].mean())

    def tolerance(self, baseline: float, enforcing: bool) -> float:
        default = self.knowledge.default_tolerance(baseline, enforcing, self.selection)
        return self.knowledge.tolerance or max(default, 1e-12)

    def finding(self, violation: float, tolerance: float, holds: bool) -> Finding:
        name, unit = str(self.knowledge), self.knowledge.unit
        return Finding(name=name, unit=unit, violation=float(violation), tolerance=float(tolerance), holds=bool(holds))
