"""Knowledge of the answer, or of its rate, where a condition holds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.stats
import tensorflow as tf

from tfp_banana.knowledge.base import average, is_plain
from tfp_banana.knowledge.function import Function
from tfp_banana.knowledge.regional import Claim, Regional
from tfp_banana.knowledge.rows import ByRow, Rows
from tfp_banana.knowledge.selection import Selection
from tfp_banana.likelihoods.base import UNSET
from tfp_banana.support import checks

_SIGNIFICANT = 0.005


class Rule(Regional):
    """Where `when` holds, the answer is `then`; or its mean probability is `rate`.

    With `then`, the measure is the share of those rows whose decision is another class; the default
    tolerance is 0.02. For regression it is the mean distance from `then`,
    and the default a tenth of the base prior's. With `rate`, it is how far the mean probability lies from
    the rate; the defaults are 0.03 and 0.01.

    Raising the output's bias would meet any rule, so pretraining holds the mean output on the other rows.

    Args:
        when: Text such as "lactate > 2.2 and bicarbonate < 22", a boolean column, a function of the batch, or
            an aligned array. None means every row.
        then: A class, by an estimator's label or else by its number; or a value for regression. With
            `output=` on a softmax, 1 or 0 for that class.
        rate: A probability, or a range `(low, high)` of them.
        **kwargs: `tolerance`, `name` and `output`; see `Knowledge`.
    """

    argument_names = ("when", "then", "rate")

    def __init__(
        self,
        when: ByRow | None,
        then: float | str | None = None,
        rate: float | Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(when, **kwargs)
        if (then is None) == (rate is None):
            raise ValueError("A Rule takes either `then` or `rate`.")
        then = int(then) if isinstance(then, bool) else then
        self.then: Any = then if isinstance(then, str | None) else checks.finite("then", then)
        self.rate: list[float] | None = None
        self.unit = "share of rows that break it"
        if rate is not None:
            self.rate = [checks.finite("rate", end) for end in np.repeat(rate, 1 if np.ndim(rate) else 2)]
            if len(self.rate) != 2 or not 0 <= self.rate[0] <= self.rate[1] <= 1 or self.rate in ([0, 0], [1, 1]):
                raise ValueError(
                    "`rate` must be a probability between 0 and 1, or (low, high) in that order. For a certain "
                    f"answer use `then`. Received: rate={rate!r}"
                )
            self.unit, self.population_rows = "distance from the rate", 1024

    def default_name(self) -> str:
        if self.rate is None:
            return f"Rule({self._where()}, then={self.then:{'' if isinstance(self.then, str) else 'g'}})"
        return f"Rule({self._where()}, rate={' to '.join(f'{end:g}' for end in sorted(set(self.rate)))})"

    def is_plain_data(self) -> bool:
        return is_plain(self.when)

    def default_tolerance(self, baseline: float, enforcing: bool, selection: Selection) -> float:
        if self.rate is not None:
            return 0.01 if enforcing else 0.03
        return 0.02 if self._classifies else baseline / 10

    @property
    def counts_rows(self) -> bool:  # type: ignore[override]
        return self.rate is None and self._classifies

    def may_have_floor(self, rows: Rows) -> bool:
        return self.counts_rows  # A smooth function misses the rows in a sharp corner of the region.

    def audit_baseline(self, rows: Rows, spread: float) -> float | None:
        return 1.0 if self._classifies else None

    def select_outputs(self, selection: Selection) -> Selection:
        head = selection.only_head(str(self))
        self._classifies, answer = head.classifies, self.then
        if head.classes and answer in head.classes and selection.column is None:
            answer = head.classes.index(answer)
        if isinstance(answer, str):
            classes = f"one of {sorted(head.classes)[:30]}" if head.classes else "a number"
            raise ValueError(f"{self} names no class of this network. Give `then` as {classes}.")
        self._yes = answer != 0
        if head.likelihood is UNSET or (self.rate is not None and not head.classifies):
            raise ValueError(
                f"{self} needs to know what the output means. Call `compile(loss=...)` first; a `rate` needs a "
                "classifier's loss."
            )
        if not head.classifies:
            self.unit = "mean distance from the answer"
        elif self.then is not None:
            by_class = selection.is_softmax and selection.column is None
            if answer not in range(head.width if by_class else 2):
                raise ValueError(f"{self} names no class of this network. Give `then` as a class number.")
            if by_class:
                self._yes = head.width > 2 or self._yes
                return Selection(selection.heads, int(answer) if head.width > 2 else 1)
        selection = selection.directed(str(self))
        if selection.column is None and (width := (head.mean_shape or (1,))[-1]) > 1:
            raise ValueError(f"{self} must say which of the {width} outputs it means. Pass output=.")
        return selection

    def _claim(self, rows: Rows) -> Claim:
        if self.then is None:
            assert self.rate is not None
            return Claim(self.rate[0], self.rate[1], each=False)
        if not self._classifies:
            return Claim(self.then, self.then, each=True)
        return Claim(0.501, 1, each=True) if self._yes else Claim(0, 0.499, each=True)

    def covered_rows(self, rows: Rows) -> np.ndarray:
        return rows.matching(self.when)

    def prepare_rows(self, rows: Rows) -> dict[str, Any]:
        answer = self.rate or [float(self._yes) if self._classifies else self.then]
        return {"features": rows.features(), "answer": np.tile(np.array(answer, np.float64), (len(rows), 1))}

    def observe(self, f: Function, data: dict[str, Any]) -> dict[str, tf.Tensor]:
        outputs = f._read(data["features"])
        score, mean = f.selection.scores(outputs), f.selection.means(outputs)
        seen = {"mean": mean, "answer": data["answer"]}
        return {**seen, "score": score, "chosen": f.selection.decisions(outputs)} if self._classifies else seen

    def penalty_from(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        if not self._classifies:
            return self.measure_from(seen)
        if self.rate is None:
            return tf.reduce_mean(average(tf.nn.softplus(seen["score"] * (1 - 2 * seen["answer"])), seen["weight"]))
        # In log-odds, where a rate of 1% is as easy to reach as one of 50%.
        log_weight = tf.math.log(seen["weight"])[:, None]
        yes, no = (tf.reduce_logsumexp(log_weight + tf.math.log_sigmoid(s * seen["score"])) for s in (1, -1))
        low, high = tf.unstack(tf.math.log(seen["answer"][0] + 1e-9) - tf.math.log(1 - seen["answer"][0] + 1e-9))
        return tf.square(yes - no - tf.clip_by_value(yes - no, low, high))

    def measure_from(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        if self.rate is not None:
            rate = tf.reduce_mean(average(seen["mean"], seen["weight"]))
            return tf.abs(rate - tf.clip_by_value(rate, *tf.unstack(seen["answer"][0])))
        missed = seen["chosen" if self._classifies else "mean"] - seen["answer"]
        return tf.reduce_mean(average(tf.abs(missed), seen["weight"]))

    def audit_detail(self, seen: dict[str, tf.Tensor], selection: Selection) -> str:
        noun = "probability" if self._classifies else "prediction"
        return f"mean {noun} {float(tf.reduce_mean(average(seen['mean'], seen['weight']))):.3g}"

    def conflict_with_labels(self, rows: Rows, labels: np.ndarray) -> str | None:
        inside = rows.matching(self.when)
        if not self._classifies or not inside.any():
            return None
        events = labels[:, 0] > 0.5
        count, total = int(events[inside].sum()), int(inside.sum())
        if self.rate is not None:
            below = scipy.stats.binom.cdf(count, total, self.rate[0])
            above = scipy.stats.binom.sf(count - 1, total, self.rate[1])
            return f"its rate is {count} in {total} labelled rows" if min(below, above) < _SIGNIFICANT else None
        # A rule may be a policy that the labels follow only in part. It conflicts if they point the other way.
        agrees = events == self._yes
        table = [[agrees[part].sum(), (~agrees[part]).sum()] for part in (inside, ~inside)]
        chance = scipy.stats.fisher_exact(table, "less").pvalue
        if inside.all():
            chance = scipy.stats.binom.cdf(table[0][0], total, 0.5)
        if chance < 4 * _SIGNIFICANT:
            others = f"{table[1][0]} of the other {len(rows) - total}"
            return f"only {table[0][0]} of its {total} labelled rows have that answer, and {others}"
        return None
