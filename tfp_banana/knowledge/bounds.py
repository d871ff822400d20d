"""Knowledge of the output's range."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_banana.knowledge.base import is_plain
from tfp_banana.knowledge.confined import Confined, as_scores
from tfp_banana.knowledge.function import Function
from tfp_banana.knowledge.regional import Claim, Regional
from tfp_banana.knowledge.rows import ByRow, Rows
from tfp_banana.knowledge.selection import Selection
from tfp_banana.support import checks


class Bounds(Regional, Confined):
    """The output stays in a range: a probability for a classifier, otherwise in the units of `y`.

    The measure is the share of predictions outside it. The default tolerance is 0.05 in a prior and 0.01
    with `Enforce`. A constant would do, so pretraining holds the spread of the functions.

    Args:
        low: The least value, if any.
        high: The greatest value, if any.
        when: The rows that it holds for, as in `Rule`; by default all.
        **kwargs: `tolerance`, `name` and `output`; see `Knowledge`.
    """

    unit = "share of rows outside"
    argument_names = ("low", "high", "when")

    def __init__(
        self, low: float | None = None, high: float | None = None, when: ByRow | None = None, **kwargs: Any
    ) -> None:
        super().__init__(when, **kwargs)
        self.low = checks.optional(checks.finite, "low", low)
        self.high = checks.optional(checks.finite, "high", high)
        if (low is None and high is None) or self._range[0] >= self._range[1]:
            raise ValueError(f"Bounds needs `low`, `high`, or both with low < high. Received: {low=}, {high=}")

    @property
    def _range(self) -> tuple[float, float]:
        return -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high

    def default_name(self) -> str:
        return f"Bounds({self._range[0]:g}, {self._range[1]:g}{'' if self.when is None else ', ' + self._where()})"

    def is_plain_data(self) -> bool:
        return is_plain(self.when)

    def default_tolerance(self, baseline: float, enforcing: bool, selection: Selection) -> float:
        return 0.01 if enforcing else 0.05

    def select_outputs(self, selection: Selection) -> Selection:
        head, (low, high) = selection.only_head(str(self)), self._range
        if head.classifies and (low >= 1 or high <= 0 or any(1 < abs(end) < math.inf for end in self._range)):
            raise ValueError(f"{self} bounds a classifier's probability, so give it values between 0 and 1.")
        if head.output_map.log and high <= 0:
            raise ValueError(f'{self} cannot hold: with target="log" or a log link every prediction is positive.')
        return selection.directed(str(self))

    def _claim(self, rows: Rows) -> Claim:
        return Claim(*self._range, each=True)

    def prepare_rows(self, rows: Rows) -> dict[str, Any]:
        ends = as_scores(np.array(self._range)[:, None], rows.selection)
        return {"features": rows.features(), "shared": {"ends": ends}}

    def observe(self, f: Function, data: dict[str, Any]) -> dict[str, tf.Tensor]:
        score, mean = f.scores_and_means(data["features"])
        return {"excess": self._excess(score, *tf.unstack(data["shared"]["ends"])), "mean": mean}

    def audit_detail(self, seen: dict[str, tf.Tensor], selection: Selection) -> str:
        return f"predictions from {np.min(seen['mean']):.4g} to {np.max(seen['mean']):.4g}"

    def conflict_with_labels(self, rows: Rows, labels: np.ndarray) -> str | None:
        values = labels[rows.matching(self.when)]
        if len(values) < 5:
            return None
        # Labels are noisy and may cross a bound on the prediction, but their mean may not.
        mean, error = values.mean(0), np.maximum(values.std(0), 1e-12) / np.sqrt(len(values))
        if rows.selection.only_head(str(self)).classifies:
            error = np.full_like(mean, 0.5 / np.sqrt(len(values)))
        outside = np.abs(mean - np.clip(mean, *self._range)) > 3 * error
        return f"the mean of its {len(values)} labelled rows is {mean[outside][0]:.4g}" if outside.any() else None
