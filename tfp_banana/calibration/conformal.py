"""Sets and intervals whose coverage is guaranteed."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana import measures
from tfp_banana.calibration.base import HeldOut
from tfp_banana.data import tables
from tfp_banana.likelihoods import Binomial, Ordinal
from tfp_banana.model import Subject
from tfp_banana.prediction import serving
from tfp_banana.prediction.ensemble import Ensemble
from tfp_banana.prediction.heads import Head
from tfp_banana.support import checks


def _width(lower: Any, upper: Any) -> Any:
    """Of arrays or tensors. An interval for a count can be a single number."""
    return tf.where(upper > lower, upper - lower, tf.ones_like(lower))


def _widened(lower: Any, upper: Any, factor: Any, log: bool, support: list[float] | None) -> list[tf.Tensor]:
    """Under a log target that is done to the logarithms, so that both ends stay positive."""
    lower, upper = (tf.math.log(end) if log else end for end in (lower, upper))
    margin = factor * _width(lower, upper)
    ends = [tf.exp(end) if log else end for end in (lower - margin, upper + margin)]
    return ends if support is None else [tf.clip_by_value(end, *support) for end in ends]


def _support(head: Head) -> list[float] | None:
    """The least and the greatest label that there can be."""
    if isinstance(head.likelihood, Ordinal):
        return head.likelihood._values[[0, -1]].tolist()
    return [0.0, math.inf] if head.is_linked or isinstance(head.likelihood, Binomial) else None


def _sorted_places(head: Head) -> np.ndarray:
    """Those of the network's classes, in the sorted order of their labels."""
    return np.argsort(head.classes) if head.classes else np.arange(max(2, head.width))


class Conformal(HeldOut):
    """Split-conformal sets for a classifier, or intervals for regression.

    They hold a new label with probability `level` or a little more, on average over rows and whether or not
    the model is right. Its export has the output `set`, or the corrected `lower` and `upper`. There, a row of an
    unknown group gets every class, or an infinite interval.

    With a class at each pixel or step, each gets a set, and `level` is the share of a new row's labels that are held.

    Args:
        model: A fitted model, or an estimator.
        x: Held-out rows: at least level / (1 - level) of them, for each class or group that is to be covered.
        y: Their labels. For several outputs, a dict of them or those of `output` alone.
        level: The coverage to reach.
        per_class: Reaches it among the rows of each class, as a rare one needs.
        groups: The name of a column of `x`. Reaches it among the rows with each of its values.
        output: The name of the output to cover, if the model has several.
    """

    _name = "Conformal"

    def __init__(
        self,
        model: Subject,
        x: Any,
        y: Any,
        level: float = 0.9,
        *,
        per_class: bool = False,
        groups: str | None = None,
        output: str | None = None,
    ) -> None:
        if not isinstance(groups, str | None):
            raise TypeError(f"`groups` must be the name of a column of `x`. Received: {groups!r:.60}")
        super().__init__(model)
        self._level, self._column = checks.fraction("level", level), groups
        self._groups = [] if groups is None else sorted(pd.unique(self._values(x)).tolist())
        self._output, classes = output, 0
        head, predictor = self._head, self._fitted().predictor
        if isinstance(y, Mapping) and head.name in y:
            y = y[head.name]
        elif isinstance(y, Mapping) or (isinstance(y, list | tuple) and 1 < len(y) == len(predictor.heads)):
            y = predictor.per_head(y, "`y`")[predictor.heads.index(head)]
        self._support = _support(head)
        if head.likelihood._censors:
            raise ValueError("Conformal needs every label, and a censored time is only a bound. Use predict_interval.")
        if head.classifies:
            if head.width > 1 and not head.is_softmax:
                raise ValueError(
                    "Conformal sets need one class for each row, pixel or step, and not a multi-label output."
                )
            p = self._of_head(self._model.predict_proba(x))
            given = self._labels(head, x, y, p.shape) if p.ndim > 2 else self._gapless(head, x, y, p.shape)
            counted = ~np.ma.getmaskarray(given).reshape(len(p), math.prod(p.shape[1:-1]), -1).any(2)
            owners, (labels, p) = np.nonzero(counted)[0], measures.with_labels(given, p)
            scores, classes = 1 - p[np.arange(len(p)), labels, None], p.shape[1] * bool(per_class)
        elif per_class:
            raise ValueError(f"`per_class` is for classifiers, and the likelihood is {head.likelihood}.")
        else:
            lower, upper = self._bounds(x)
            values = self._gapless(head, x, y, lower.shape)
            if head.mapping.log:
                head.to_network(values)  # Refuses a label that is not positive.
                lower, upper, values = np.log([lower, upper, values])
            scores = np.maximum(lower - values, values - upper) / _width(lower, upper).numpy()
            owners = np.arange(len(scores))
        places, by_group = self._places(x, int(owners.max()) + 1)[owners], []
        for place, group in enumerate(self._groups or [None]):
            where = "" if groups is None else f" with {groups} = {group!r}"
            names, inside = enumerate((head.classes or range(classes))[:classes]), places == place
            parts = [(inside & (labels == k), f" of class {name!r}{where}") for k, name in names]
            each = [self._quantile(scores[part, 0], owners[part], which) for part, which in parts]
            by_group.append(each or self._quantile(scores[inside], owners[inside], where))
        self._thresholds = np.array(by_group)

    def _gapless(self, head: Head, x: Any, y: Any, shape: tuple[int, ...]) -> np.ndarray:
        if np.ma.is_masked(labels := self._labels(head, x, y, shape)):
            raise ValueError("Conformal needs every label, and some are masked or ignored. Drop those rows.")
        return np.ma.getdata(labels)

    def _quantile(self, scores: np.ndarray, owners: np.ndarray, which: str) -> np.ndarray:
        """The labels of one row are not independent, so it is the rows, their `owners`, that set the margin."""
        if (rows := len(np.unique(owners))) < (needed := math.ceil(round(self._level / (1 - self._level), 9))):
            raise ValueError(f"level={self._level} needs at least {needed} held-out rows{which}, and there are {rows}.")
        return np.sort(scores, 0)[math.ceil(round((rows + 1) * self._level * len(scores) / rows, 9)) - 1]

    @property
    def _head(self) -> Head:
        return self._fitted().predictor.head(self._output)

    def _of_head(self, outputs: Any) -> np.ndarray:
        return measures.only(tf.nest.flatten(outputs)[self._fitted().predictor.heads.index(self._head)])

    def _values(self, x: Any) -> np.ndarray:
        values = tables.read(x).column(str(self._column), "Conformal")
        if values.size != len(values) or pd.isna(values).any():
            raise ValueError(
                f"Conformal needs one value of {self._column!r} in every row. Give gaps a value of their own."
            )
        return values.ravel() if tables.is_text(values) else values.ravel().astype(np.float64)

    def _places(self, x: Any, rows: int) -> np.ndarray:
        """The number of each row's group."""
        if self._column is None:
            return np.zeros(rows, int)
        places = pd.Index(self._groups).get_indexer(values := self._values(x))
        if (places < 0).any():
            raise ValueError(
                f"The column {self._column!r} has {pd.unique(values[places < 0])[:5].tolist()}, which no held-out row "
                f"had, so nothing can be promised there. The groups are {self._groups[:20]}."
            )
        return places

    def _bounds(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        self._fitted()
        lower, upper = self._model.predict_interval(x, self._level)
        return self._of_head(lower).astype(np.float64), self._of_head(upper).astype(np.float64)

    def predict_set(self, x: Any) -> np.ndarray:
        """`(rows, ..., classes)`: True for each class in a set, in the labels' sorted order. A set can be empty."""
        given = self._of_head(self._model.predict_proba(x))
        p = measures.by_class(given)
        thresholds = self._thresholds[self._places(x, len(given))].repeat(len(p) // len(given), 0)
        return (1 - p <= thresholds)[:, _sorted_places(self._head)].reshape(len(given), *given.shape[1:-1], -1)

    def predict_interval(self, x: Any) -> tuple[np.ndarray, np.ndarray]:
        """The model's own interval, widened or narrowed by one factor for each output and group."""
        lower, upper = self._bounds(x)
        factor, log = self._thresholds[self._places(x, len(lower))], self._head.mapping.log
        lower, upper = map(np.asarray, _widened(lower, upper, factor, log, self._support))
        return lower, upper

    def _config(self) -> dict[str, Any]:
        state = {"thresholds": self._thresholds.tolist(), "support": self._support, "output": self._output}
        return {"level": self._level, "column": self._column, "groups": self._groups, **state}

    def _restore(self, config: dict[str, Any]) -> None:
        self._level, self._column = checks.fraction("level", config["level"]), config["column"]
        self._groups, self._thresholds = list(config["groups"]), np.array(config["thresholds"], np.float64)
        self._support, self._output = config.get("support"), config.get("output")

    def _served_thresholds(self, raw: Mapping[str, tf.Tensor], dtype: str) -> tf.Tensor:
        if self._column is None:
            return tf.constant(self._thresholds, dtype)
        values = tf.reshape(raw[self._column], (-1, 1))
        groups = (
            tf.constant(self._groups) if values.dtype == tf.string else tf.cast(np.array(self._groups), values.dtype)
        )
        places = tf.where(tf.equal(values, groups), tf.range(len(self._groups)), len(self._groups))
        unknown = np.full_like(self._thresholds[:1], np.inf)
        return tf.gather(tf.constant(np.concatenate([self._thresholds, unknown]), dtype), tf.reduce_min(places, 1))

    def _amendment(self) -> serving.Amendment:
        head = self._head

        def outputs(ensembles: list[Ensemble], raw: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            ensemble = next(ensemble for ensemble in ensembles if ensemble.head.name == head.name)
            thresholds = self._served_thresholds(raw, head.dtype)
            if head.classifies:
                p = ensemble.probability() if head.shape else ensemble.probability()[:, None]
                thresholds = tf.reshape(thresholds, [-1, *[1] * (p.shape.rank - 2), thresholds.shape[-1]])
                room = thresholds - (1 - (tf.concat([1 - p, p], -1) if head.width == 1 else p))
                return {f"{head.prefix}set": tf.gather(room, _sorted_places(head), axis=-1) >= 0}
            lower, upper = ensemble.quantiles((1 - self._level) / 2, (1 + self._level) / 2)
            lower, upper = _widened(lower, upper, thresholds, head.mapping.log, self._support)
            return {f"{head.prefix}lower": lower, f"{head.prefix}upper": upper}

        kind = tf.string if any(isinstance(group, str) for group in self._groups) else tf.float64
        return serving.Amendment(outputs, {} if self._column is None else {self._column: tf.TensorSpec([None], kind)})
