"""The base of all knowledge."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana.data import alignment, tables
from tfp_banana.knowledge import foreign
from tfp_banana.knowledge.function import Function, to_tensors
from tfp_banana.knowledge.rows import Rows
from tfp_banana.knowledge.selection import Selection, Which
from tfp_banana.prediction.parameters import Parameter
from tfp_banana.prediction.predictor import Predictor
from tfp_banana.support import checks, randomness


class Knowledge:
    """Something known about the function, as a loss on unlabeled rows. Subclass it and write `penalty`.

    Args:
        tolerance: The violation that is acceptable, in the units of `measure`, on average over draws.
            None picks the class's default; for your own knowledge, a hundredth of the base prior's.
        name: What reports call it.
        output: Which output it is about: a column or class of the only output, the name or number of one
            of several outputs, or `(name, column)`. By default all.

    Attributes:
        moves_mean: Whether pretraining may move the prior's mean, and not only narrow it. One-sided
            knowledge needs that; a ratio can be cheated with it.
        unit: The units of `measure`, for reports.
        holds_at_any_scale: Whether it holds whatever the size of the output. Labels may then still set that size, and
            the fit may be calibrated.
        keeps_spread: Whether a flat function would meet it. Pretraining then holds the spread of the functions.
        needs_units: Whether it speaks in the units of the labels.
        counts_rows: Whether its measure is the share of the rows in which something happens.
        population_rows: For a statistic of a population, the size of the fixed sample that it is taken on.
        region_rows: If it must hold at every point of a region, how many rows `Enforce` spreads over that.
        is_condition: Whether it fixes values on just the rows given, as a boundary condition does.
        judged_by_draws: Whether it may hold in every draw and not in their average.

    Examples:
        >>> class Positive(Knowledge):
        ...     def penalty(self, f, batch):
        ...         return tf.nn.relu(-f.mean(batch))
    """

    moves_mean = True
    unit = "units of the penalty"

    # Defaults for a subclass whose constructor does not call this one.
    tolerance: float | None = None
    name: str | None = None
    output: Which = None

    argument_names: tuple[str, ...] = ()  # The attributes that hold the constructor's own arguments.
    runs_in_steps = False  # Whether a function among them runs in every step, and not once on the rows.
    population_rows = 0
    region_rows = 0
    unknown_parameters: tuple[Parameter, ...] = ()  # What it leaves to be inferred with the weights.
    is_condition = False
    judged_by_draws = False
    copies_per_row = 1  # How many changed copies of each row it holds, if that grows with its arguments.
    keeps_spread = False
    can_be_exact = True  # A network may meet it exactly, so pretraining passes its tolerance while that is cheap.
    needs_units = False
    holds_at_any_scale = False
    counts_rows = False
    by_worst_column = False  # A measure of several columns is that of the worst, and not their mean.
    remedy_for_miss = "lengthen the warm-up (`burn_in` or `steps`), or loosen the tolerance."  # If Enforce misses that.
    remedy_for_collapse = "Make the penalty scale-free, or loosen the tolerance."

    def __init__(self, tolerance: float | None = None, name: str | None = None, output: Which = None) -> None:
        self.tolerance = None if tolerance is None else checks.positive("tolerance", tolerance)
        self.name = None if name is None else str(name)
        self.output = tuple(output) if isinstance(output, list) else output

    def penalty(self, f: Function, batch: Any) -> tf.Tensor:
        """The loss to descend: differentiable and non-negative, for each row or for the batch.

        Write it so that shrinking the output does not lower it, or a constant function will win.
        """
        raise NotImplementedError(f"{type(self).__name__} must define `penalty(self, f, batch)`.")

    def measure(self, f: Function, batch: Any) -> tf.Tensor:
        """The violation in plain units, which `tolerance` bounds. By default the penalty itself."""
        return self.penalty(f, batch)

    def __str__(self) -> str:
        return self.name or self.default_name()

    def default_name(self) -> str:
        return type(self).__name__

    def default_tolerance(self, baseline: float, enforcing: bool, selection: Selection) -> float:
        """`baseline` is the measure under the base prior; `enforcing` tells Enforce from pretraining."""
        return baseline / 100

    def audit_baseline(self, rows: Rows, spread: float) -> float | None:
        """An audit's `baseline`, if that needs no random networks. `spread` is that of the model's predictions."""
        return None

    def judged_by_worst(self) -> Self:
        piece = copy.copy(self)
        piece.by_worst_column = True
        return piece

    def may_have_floor(self, rows: Rows) -> bool:
        """Whether the network may be able to get below some violation only by losing all that it can do."""
        return False

    def select_outputs(self, selection: Selection) -> Selection:
        return selection

    def stratify(self, rows: Rows) -> np.ndarray | None:
        """Checks the knowledge against all rows, and numbers the kinds of row that a sample needs alike.

        A negative number leaves a row out.
        """
        return None

    def covered_rows(self, rows: Rows) -> np.ndarray | None:
        """The rows whose answer it sets. Pretraining holds the level of the others."""
        return None

    def for_network(self, predictor: Predictor, rows: Rows) -> "Knowledge":
        """The piece that says the same of this network, and whose rows are then prepared."""
        return self

    def prepare_rows(self, rows: Rows) -> dict[str, Any]:
        """What evaluation needs, as arrays with one entry per row.

        Floats take the network's precision, except under the key "exact". Arrays under "shared" are not by row.
        """
        raw, floats = rows.raw(), rows.selection.dtype
        sides = {
            name: values.astype(floats) if values.dtype.kind in "iuf" else values
            for name, values in rows.table.columns.items()
            if values.dtype.kind in "biufO"
        }
        wide = {name: values for name, values in raw.items() if values.dtype == np.float64 != floats}
        return {"batch": {**sides, **raw}, "exact": {"batch": wide} if wide else {}}

    def check_network(self, predictor: Predictor, rows: Rows) -> None:
        """Tries itself on the network, once it is bound to these rows."""

    def get_settings(self) -> dict[str, Any]:
        """All that the user has set. Among its values may be arrays and functions."""
        return {key: getattr(self, key) for key in (*self.argument_names, "tolerance", "name", "output", "moves_mean")}

    def is_plain_data(self) -> bool:
        """Whether the constructor's arguments hold no code and no rows, so that a prior's file can keep them."""
        return False

    def contradiction_with(self, rows: Rows, other: "Knowledge", other_rows: Rows) -> str | None:
        """Why this and `other` cannot both hold, if that can be seen without fitting."""
        return None

    def conflict_with_labels(self, rows: Rows, labels: np.ndarray) -> str | None:
        """How labelled rows contradict the knowledge, if they clearly do."""
        return None


class Staged(Knowledge):
    """Knowledge that observes each row once, and makes both the penalty and the measure from that.

    Perturbed rows are prepared and preprocessed before the compiled loop, so they work with any
    `preprocess`. An audit can observe in chunks, and resample the observations for a standard error.
    """

    can_be_exact = False

    def for_network(self, predictor: Predictor, rows: Rows) -> "Staged":
        return self

    def penalty(self, f: Function, batch: Any) -> tf.Tensor:
        piece, f = self._prepared(f, batch)
        return piece.penalty_from(piece.observations(f))

    def measure(self, f: Function, batch: Any) -> tf.Tensor:
        piece, f = self._prepared(f, batch)
        return piece.measure_from(piece.observations(f))

    def _prepared(self, f: Any, batch: Any) -> tuple["Staged", Function]:
        """This knowledge and `f` with its rows prepared, also when a user's own code is the caller."""
        if isinstance(f, Function) and f._owner is self:
            return self, f
        if not isinstance(f, Function) or batch is not f.batch:
            f = foreign.adopt(f, batch)
        # A penalty may build this piece anew at each call, functions and all, so it is known by its turn.
        f._calls += 1
        key = randomness.digest(type(self).__name__, describe(self.get_settings()), f._calls)
        if key not in f._others:
            with tf.init_scope():
                piece = copy.copy(self)
                selection = piece.select_outputs(Selection.of(f.predictor.heads, self.output, str(self)))
                rows = dataclasses.replace(f.rows, selection=selection, owner=str(self), rng=np.random.default_rng(0))
                strata = piece.stratify(rows)
                counted = np.ones(len(rows)) if strata is None else (strata >= 0).astype(float)
                piece = piece.for_network(f.predictor, rows)
                f._others[key] = (
                    piece,
                    rows,
                    *to_tensors({"weight": counted, **piece.prepare_rows(rows)}, f.predictor.dtype),
                )
        piece, rows, data, shared = f._others[key]
        data = tf.nest.map_structure(lambda values: tf.gather(values, f.prepared["index"]), data)
        f.used_units |= self.needs_units
        return piece, Function(
            f.predictor, lambda features, _: f._outputs(features), rows, {**data, "shared": shared}, piece, {}
        )

    def observations(self, f: Function) -> dict[str, tf.Tensor]:
        if f.observed is None:
            f.observed = {"weight": f.prepared["weight"], **self.observe(f, f.prepared)}
        return f.observed

    def observe(self, f: Function, data: dict[str, Any]) -> dict[str, tf.Tensor]:
        """Tensors with one entry for each row, from what `prepare_rows` returned."""
        raise NotImplementedError

    def penalty_from(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        return self.measure_from(seen)

    def measure_from(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        """The violation, and by default the penalty too. `seen` has the observations and each row's "weight"."""
        raise NotImplementedError

    def measure_by_column(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        """The measure of each column that is judged on its own."""
        return tf.reduce_mean(self.measure_from(seen))[None]

    def row_support(self, seen: dict[str, tf.Tensor]) -> np.ndarray:
        """`(rows, parts)`: the weight of each row in each part that is judged, such as a group or a column."""
        return np.asarray(seen["weight"])[:, None]

    def audit_detail(self, seen: dict[str, tf.Tensor], selection: Selection) -> str:
        """What an audit adds in words."""
        return ""


class Phi(Knowledge):
    """A bare `phi(f, x)`."""

    def __init__(self, phi: Callable[..., Any]) -> None:
        super().__init__()
        self.phi = phi

    def penalty(self, f: Function, batch: Any) -> tf.Tensor:
        return self.phi(f, batch)

    def default_name(self) -> str:
        name = getattr(self.phi, "__name__", "phi")
        return "phi" if name == "<lambda>" else name


KnowledgeLike = Knowledge | Callable[..., Any] | Sequence[Knowledge | Callable[..., Any]]


def as_list(knowledge: KnowledgeLike) -> list[Knowledge]:
    """Copies of the pieces, with bare functions wrapped and every name distinct."""
    given = list(knowledge) if isinstance(knowledge, list | tuple) else [knowledge]
    if not given:
        raise ValueError("`knowledge` is an empty list. Give at least one piece.")
    pieces: list[Knowledge] = []
    for item in given:
        if isinstance(item, type) or not (isinstance(item, Knowledge) or callable(item)):
            raise TypeError(
                "`knowledge` must be a Knowledge instance, a function phi(f, x), or a list of them. "
                f"Received: {item!r:.80}"
            )
        piece = copy.copy(item) if isinstance(item, Knowledge) else Phi(item)
        if str(piece) in map(str, pieces):
            piece.name = f"{piece} #{len(pieces) + 1}"
        pieces.append(piece)
    return pieces


def average(values: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """The weighted mean over rows of `(rows, values)`."""
    return tf.math.divide_no_nan(tf.reduce_sum(weight[:, None] * values, 0), tf.reduce_sum(weight))


def variance(values: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    return average(tf.square(values - average(values, weight)), weight)


def share(part: tf.Tensor, whole: tf.Tensor) -> tf.Tensor:
    """part / whole; 0 for a constant function, for which both vanish."""
    return part / (whole + (1e-60 if whole.dtype == tf.float64 else 1e-12))


def has_function(settings: object) -> bool:
    return any(map(has_function, settings.values())) if isinstance(settings, dict) else callable(settings)


def describe(settings: object) -> object:
    """Settings as plain values and arrays, with a word in place of each function."""
    if isinstance(settings, dict):
        return {str(name): describe(value) for name, value in settings.items()}
    parts = settings if isinstance(settings, list | tuple) else [settings]
    if all(isinstance(part, str | int | float | None) for part in parts):
        return settings
    if (index := alignment.index_of(settings)) is not None and not index.is_monotonic_increasing:
        return [tables.to_array(settings), pd.util.hash_pandas_object(index).to_numpy()]
    return "function" if callable(settings) else tables.to_array(settings)


def is_plain(spec: object) -> bool:
    return spec is None or isinstance(spec, str)
