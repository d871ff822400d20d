"""Knowledge that the function solves an equation."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_banana.data import scaling
from tfp_banana.knowledge.base import Knowledge
from tfp_banana.knowledge.function import Function, to_tensors
from tfp_banana.knowledge.rows import Rows
from tfp_banana.knowledge.selection import Selection, Which
from tfp_banana.prediction.parameters import Parameter
from tfp_banana.prediction.predictor import Predictor

_TOLERANCE, _PRIOR_TOLERANCE = 0.01, 0.1
_GAUGED_NETWORKS, _GAUGED_ROWS = 6, 64
_LEAST_SIZE = 1e-12  # In gauges.


class _Gauge(NamedTuple):
    """For each value of a row's residual: its spread under random networks, and whether it has terms that cancel."""

    unit: np.ndarray
    cancels: np.ndarray


class Equation(Knowledge):
    """The function solves an equation, which may have derivatives and unknown constants.

    The violation is the root mean square of the residual, as a share of the size of the equation's terms. So it does
    not depend on the units, and a function cannot lower it by shrinking. A condition such as f(0) = 1 has no terms that
    could cancel, and is measured against the spread of the labels.

    Args:
        residual: `residual(f, x, **parameters)` is zero where the equation holds. It uses `f.mean(x)` and
            `f.derivative(x, column)`, and treats each row on its own. For a system it returns a list, or several
            columns, and the worst counts.
        parameters: A TFP distribution for each unknown constant, by name. Under `Enforce` they are inferred with the
            weights. Equations that use one name share the constant.
        tolerance: By default 0.01 for a model, and 0.1 for a prior.

    Examples:
        >>> def cooling(f, t, rate):
        ...     return f.derivative(t, 0) + rate * (f.mean(t) - 20.0)
        >>> Equation(cooling, {"rate": tfp.distributions.LogNormal(-2.0, 1.0)})
    """

    unit = "share of the size of its terms"
    argument_names = ("residual", "_quantiles")
    needs_units = runs_in_steps = judged_by_draws = keeps_spread = True
    can_be_exact = False
    region_rows = 256
    remedy_for_miss = "give the network more units and a smooth activation, and fit with GaussNewton()."
    remedy_for_collapse = "Check the equation, and fit with GaussNewton()."
    _gauge: _Gauge

    def __init__(
        self,
        residual: Callable[..., Any],
        parameters: Mapping[str, tfp.distributions.Distribution] | None = None,
        *,
        tolerance: float | None = None,
        name: str | None = None,
        output: Which = None,
    ) -> None:
        super().__init__(tolerance, name, output)
        if not callable(residual):
            raise TypeError(f"`residual` must be a function residual(f, x). Received: {residual!r:.80}")
        if not isinstance(parameters, Mapping | None):
            raise TypeError(f"`parameters` must map names to TFP distributions. Received: {parameters!r:.80}")
        self.residual, self.parameters = residual, dict(parameters or {})
        try:
            inspect.signature(residual).bind("f", "x", **self.parameters)
        except TypeError as error:
            raise TypeError(
                f"`residual` must take f, x and then each of the parameters {list(self.parameters)} by name: {error}."
            ) from None
        self.unknown_parameters = tuple(Parameter.of(*item) for item in self.parameters.items())

    @property
    def _quantiles(self) -> dict[str, np.ndarray]:
        return {parameter.name: np.array(parameter.quantiles) for parameter in self.unknown_parameters}

    def default_name(self) -> str:
        name = getattr(self.residual, "__name__", "<lambda>")
        return "Equation" if name == "<lambda>" else f"Equation({name})"

    def default_tolerance(self, baseline: float, enforcing: bool, selection: Selection) -> float:
        return _TOLERANCE if enforcing else _PRIOR_TOLERANCE

    def may_have_floor(self, rows: Rows) -> bool:
        return True

    def covered_rows(self, rows: Rows) -> np.ndarray:
        return np.ones(len(rows), bool)

    def audit_baseline(self, rows: Rows, spread: float) -> float:
        return 1.0

    def prepare_rows(self, rows: Rows) -> dict[str, Any]:
        """The columns come in the precision of `f`, so that the two can be combined, unless that would blur them."""
        prepared, dtype = super().prepare_rows(rows), rows.selection.dtype
        wide = prepared["exact"].get("batch", {})
        kept = {k: v for k, v in wide.items() if np.ptp(v) and not scaling.is_resolved(v.mean(), v.std(), dtype)}
        return {**prepared, "exact": {"batch": kept}}

    def penalty(self, f: Function, batch: Any) -> tf.Tensor:
        """It is no share of the terms, or a function could lower it by making those huge somewhere."""
        return tf.reduce_sum(tf.square(self._seen(f, batch)["residuals"]), 1)

    def measure(self, f: Function, batch: Any) -> tf.Tensor:
        seen = self._seen(f, batch)
        return tf.sqrt(tf.reduce_max(tf.reduce_mean(tf.square(seen["residuals"]), 0) / seen["sizes"]))

    def _seen(self, f: Function, batch: Any) -> dict[str, tf.Tensor]:
        """The residual `(rows, values)` in gauges, and the squared size of each value's terms."""
        if not isinstance(f, Function) or f._owner is not self or batch is not f.batch:
            raise TypeError(f"{self} cannot be called from other code. Give it to Enforce, PretrainPrior or `audit`.")
        if f.observed is None:
            (unit, cancels), (residuals, terms) = self._gauge, self._terms(f)
            sizes = sum((tf.reduce_mean(tf.square(term / unit), 0) for _, term in terms), tf.zeros_like(unit))
            f.observed = {"residuals": residuals / unit, "sizes": tf.where(cancels, sizes + _LEAST_SIZE**2, 1)}
        return f.observed

    def _columns(self, f: Function) -> list[tf.Tensor]:
        """The values of the residual, each with an entry for every row or one for all."""
        dtype = f.predictor.dtype
        given = {
            parameter.name: f._named[parameter.name] if parameter.name in f._named else parameter.median(dtype)
            for parameter in self.unknown_parameters
        }
        if (residual := self.residual(f, f.batch, **given)) is None:
            raise ValueError(f"The residual of {self} returned None. Return a tensor, or a list of them.")
        parts = [tf.cast(part, dtype) for part in tf.nest.flatten(residual)]
        rows = f.prepared["weight"].shape[0]
        if any(part.shape.rank and part.shape[0] not in (1, rows) for part in parts):
            raise ValueError(
                f"The residual of {self} has the shapes {[tuple(part.shape) for part in parts]} on {rows} rows. Return "
                "one entry for each row, or a list of such tensors for a system."
            )
        flat = (tf.reshape(part, (-1, math.prod(part.shape[1:]))) for part in parts)
        return [column for part in flat for column in tf.unstack(part, axis=1)]

    def _stacked(self, f: Function, columns: list[tf.Tensor]) -> tf.Tensor:
        return tf.stack([tf.broadcast_to(column, f.prepared["weight"].shape) for column in columns], 1)

    def _residuals(self, f: Function) -> tf.Tensor:
        """`(rows, values)`, in gauges."""
        return self._stacked(f, self._columns(f)) / self._gauge.unit

    def _terms(self, f: Function) -> tuple[tf.Tensor, list[tuple[int, tf.Tensor]]]:
        """The residual, and for each output of each call of `f` its order and `(rows, values)` of what it adds.

        A term is what `f` gave, times the residual's slope in that. A level says nothing of size, so it is left out.
        """
        calls: list[tuple[int, tf.Tensor]] = []

        def listen(value: Any, order: int) -> Any:
            value = tf.nest.map_structure(tf.identity, value)
            tape.watch(value)
            calls.extend((order, part) for part in tf.nest.flatten(value))
            return value

        f._listener = listen
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            columns = self._columns(f)
        terms = []
        for order, value in calls:
            slopes = tf.stack([tape.gradient(column, value, unconnected_gradients="zero") for column in columns], -1)
            sized = slopes * (value if order else value - tf.reduce_mean(value, 0))[..., None]
            flat = tf.reshape(sized, (-1, math.prod(value.shape[1:]), len(columns)))
            terms += [(order, column) for column in tf.unstack(flat, axis=1)]
        return self._stacked(f, columns), terms

    def _random_function(self, predictor: Predictor, rows: Rows, seed: int) -> Function:
        rng = np.random.default_rng(seed)
        parts = [rng.normal(0, math.prod(block.shape[:-1]) ** -0.5, block.shape) for block in predictor.network.blocks]
        draw = predictor.layout.unpack(tf.constant(np.concatenate([part.ravel() for part in parts]), predictor.dtype))
        data, _ = to_tensors({"weight": np.ones(len(rows)), **self.prepare_rows(rows)}, predictor.dtype)
        named = {parameter.name: parameter.median(predictor.dtype) for parameter in self.unknown_parameters}
        return Function(predictor, lambda features, _: predictor.under(draw, features), rows, data, self, {}, named)

    def check_network(self, predictor: Predictor, rows: Rows) -> None:
        rows = rows.some(_GAUGED_ROWS, np.random.default_rng(0))
        functions = [self._random_function(predictor, rows, seed) for seed in range(_GAUGED_NETWORKS)]
        self._check(functions[0], self._random_function(predictor, rows.take(slice(1)), 0))
        by_function = list(map(self._terms, functions))
        residuals = np.array([residual for residual, _ in by_function], np.float64)
        if not (finite := np.isfinite(residuals).all((1, 2))).any():
            raise ValueError(f"The residual of {self} is NaN or infinite. Look for a logarithm, a root or a division.")
        unit = np.sqrt(residuals[finite].var(0).mean(0))
        used = [(order, np.any(term, 0)) for order, term in by_function[finite.argmax()][1]]
        cancels = (sum(value.astype(int) for _, value in used) > 1) & (sum(value * order for order, value in used) > 0)
        self._gauge = _Gauge(np.where(unit > 0, unit, 1).astype(predictor.dtype), np.asarray(cancels))
        # A network that is flat under any weights shows no terms at all, which does not make this a condition.
        slopes = [value.any() for order, value in used if order]
        self.is_condition = not np.any(cancels) and (not slopes or any(slopes))

    def _check(self, f: Function, on_first_row: Function) -> None:
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(f._named)
            whole = self._stacked(f, self._columns(f))
        if ignored := [name for name, value in f._named.items() if tape.gradient(whole, value) is None]:
            raise ValueError(
                f"The residual of {self} does not use {ignored[0]!r}, so nothing could be learned of it. Use it, with "
                "TensorFlow's operations, or take it out of `parameters`."
            )
        alone = self._stacked(on_first_row, self._columns(on_first_row))
        if alone.shape[1] != whole.shape[1]:
            raise ValueError(
                f"The residual of {self} pairs each row with every other. A column has the shape (rows,) and f.mean(x) "
                "has (rows, outputs), so write column[:, None] where the two meet."
            )
        if np.any(np.abs(alone[0] - whole[0]) > 1e-3 * np.abs(whole).max(0)):
            raise ValueError(f"The residual of {self} mixes its rows. Compute each from that row of `x` alone.")
