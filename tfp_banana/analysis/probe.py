"""Asks a model what it would predict for rows whose columns were changed."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana.data import columns as naming
from tfp_banana.data import streams, tables, times
from tfp_banana.exceptions import SamplingWarning
from tfp_banana.model import Subject, fitted_of
from tfp_banana.prediction.ensemble import Ensemble
from tfp_banana.support import checks

_FEWEST_DRAWS = 30  # With fewer effective ones, the end of a 90% interval is off by over a quarter of its half-width.

Columns = dict[str | int, np.ndarray]


class Probe:
    """One output of a model under each draw, as a function of the columns that it reads.

    Attributes:
        columns: Those of `x`, by name, or by place for a plain array.
        unit: What the output is, in words.
        draws: How many it has: all, or the `most` that were asked for.
    """

    def __init__(
        self, subject: Subject, x: Any, output: int | str | None, most: int | None = None, name: str = "x"
    ) -> None:
        self._fitted = fitted = fitted_of(subject)
        self.draws, predictor = min(len(fitted.posterior), most or len(fitted.posterior)), fitted.predictor
        self._draws, self._schema = fitted.pooled(self.draws), predictor.encoder.schema
        self.columns = self.read(x, name)
        predictor.encoder.check(dataclasses.replace(self._table(self.columns), checked=False), name)
        predictor.columns(self._table(self.columns), name)
        self._order = np.argsort(streams.row_hashes(self._table(self.columns).columns), kind="stable")
        self._head, self._place = head, place = predictor.value(output)
        self.unit = "median time" if head.likelihood._censors else "prediction"
        if head.classifies:
            self.unit = f"probability of class {place}" if head.is_softmax else "probability"
            if head.classes:
                self.unit = f"probability of {head.classes[place if head.is_softmax else 1]!r}"
        elif head.has_classes:
            self.unit = "mean level"

    def read(self, x: Any, name: str) -> Columns:
        table, predictor = tables.sample(x, name), self._fitted.predictor
        table = self._schema.align(table, name)
        if table.kind == "named":
            read = dict.fromkeys([*self._schema.names, *predictor.column_specs])
            columns: Columns = {column: table.column(column, "The model") for column in read}
        else:
            columns = dict(enumerate(next(iter(table.columns.values())).reshape(len(table), -1).T))
        if table.kind == "list" or any(column.ndim > 1 + (table.kind == "array") for column in table.columns.values()):
            raise ValueError("This needs a table, with one value in each column. For images, use `plots.saliency`.")
        return columns

    def _table(self, columns: Columns) -> tables.Table:
        if self._schema.kind == "named":
            return tables.Table("named", {str(name): column for name, column in columns.items()}, checked=True)
        return tables.Table("array", {tables.ARRAY: np.stack(list(columns.values()), 1)})

    def column(self, name: str | int) -> str | int:
        """The key in `columns` of a name or a place."""
        if self._schema.kind == "named":
            name = naming.name_of(
                name, list(dict.fromkeys([*self._schema.places, *map(str, self.columns)])), "`column`"
            )
        if name not in self.columns:
            raise ValueError(
                f"The model reads no column {name!r}. " + checks.available(str(name), map(str, self.columns))
            )
        return name

    def any_column(self, table: tables.Table, name: str | int) -> np.ndarray:
        """The values of one that the model need not read."""
        if (table := self._schema.align(table)).kind != "named":
            return self.columns[self.column(name)]
        return table.columns[naming.name_of(name, list(table.columns), "`by`")]

    def _learned(self, name: str | int) -> Mapping[str, Any]:
        return getattr(self._fitted.predictor.encoder.preprocess, "encodings", {}).get(name, {})

    def _levels(self, name: str | int) -> list[Any]:
        """The only values that the model knows the column to have. Empty if it has no such list."""
        values, learned = self.columns[name], self._learned(name)
        for grouping in self._fitted.predictor.encoder.groupings:
            if grouping.name == name:
                return grouping.values.tolist()
        if "levels" in learned or (tables.is_text(values) and not learned):
            return learned.get("levels") or pd.unique(values).tolist()
        seen = {*pd.unique(values).tolist(), *learned.get("quantiles", [])}
        return [0, 1] if values.dtype.kind in "biuf" and seen == {0, 1} else []

    def value(self, name: str | int, given: Any) -> np.ndarray:
        """One that the column could be set to, as an array of one."""
        value, levels = tables.to_array(pd.Series([given])), self._levels(name)
        if levels and value[0] not in levels:
            guess = checks.did_you_mean(str(given), map(str, levels))
            raise ValueError(
                f"The column {name!r} has no level {given!r}. {guess}Its levels "
                f"are {levels[:30]}{' ...' * (len(levels) > 30)}."
            )
        if not levels and value.dtype.kind not in "biuf" and "time" not in self._learned(name):
            raise ValueError(f"The column {name!r} holds numbers, and cannot be set to {given!r}.")
        return value

    def categories(self, name: str | int) -> list[Any]:
        """Those that the column has in `x`, in their order if they have one. Empty for numbers and dates."""
        values, learned = self.columns[name], self._learned(name)
        if self._levels(name) or (values.dtype.kind in "biuf" and np.isin(values, (0, 1)).all()):
            levels = pd.Index(values).unique().sort_values().tolist()
            return sorted(levels, key=[*learned.get("order", []), *levels].index)
        return []

    def numbers(self, name: str | int) -> np.ndarray:
        """A column that has no categories, with dates as dates, however they were written."""
        values = self.columns[name]
        if not tables.is_text(values):
            return values
        return pd.to_datetime(times.seconds(values, f"The column {name!r}"), unit="s").to_numpy()

    def sample(self, count: int, rng: np.random.Generator) -> Columns:
        """That many rows, whatever the order of `x`. Rows are repeated only if there are too few."""
        chosen = np.resize(rng.permutation(self._order), count)
        return {name: column[chosen] for name, column in self.columns.items()}

    def __len__(self) -> int:
        return len(self._order)

    def _apply(self, function: Callable[[Ensemble], tf.Tensor], columns: Columns) -> np.ndarray:
        """The output's values in what `function` gives, which has the rows on its second axis."""

        def picked(ensemble: Ensemble) -> Any:
            if ensemble.head.name != self._head.name:
                return ()
            return np.reshape(values := function(ensemble), (*values.shape[:2], -1))[..., self._place]

        by_head = self._fitted.predictive.apply(picked, self._draws, [self._table(columns)], None, axis=1)
        return tf.nest.flatten(by_head)[0].astype(np.float64)

    def __call__(self, columns: Columns) -> np.ndarray:
        """`(draws, rows)`. Their average is the model's prediction, with any calibration."""
        return self._apply(lambda ensemble: ensemble.calibrated_means(), columns)

    def spread(self, columns: Columns) -> np.ndarray:
        """The standard deviation of a new label for each row."""
        return self._apply(lambda ensemble: ensemble.std()[None], columns)[0]

    @property
    def label_range(self) -> np.ndarray | None:
        """The least and the greatest label of the fit, if the labels are what the output predicts."""
        ranges = self._fitted.posterior.label_ranges.get(self._head.name)
        return None if ranges is None else ranges[:, self._place]

    def warn_if_rough(self, draws: np.ndarray, what: str) -> None:
        """`draws` has a column for each line of a result."""
        worth = self._fitted.effective_draws(draws) if len(draws) == len(self._fitted.posterior) else None
        if worth is not None and (typical := np.median(worth)) < _FEWEST_DRAWS:
            checks.warn(
                f"{what} rests on draws that are worth only {typical:.0f} independent ones, so its interval is rough. "
                "Fit with callbacks=[SGHMC(draws=200)]. With many thousands of rows, make the column an estimator's "
                "`treatment`, or give `fit` all the rows as its `batch_size`.",
                SamplingWarning,
            )


def ends(level: float) -> list[float]:
    return [(1 - checks.fraction("level", level)) / 2, (1 + level) / 2]


def summarised(draws: np.ndarray, level: float, index: pd.Index | None = None) -> pd.DataFrame:
    """For each column of `draws`, the mean and the ends of the central interval."""
    lower, upper = np.quantile(draws, ends(level), 0)
    return pd.DataFrame({"mean": draws.mean(0), "lower": lower, "upper": upper}, index)


def shown(value: Any) -> str:
    if pd.isna(value) or (isinstance(value, str) and not value):
        return "missing"
    if isinstance(value, np.datetime64):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    return f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)
