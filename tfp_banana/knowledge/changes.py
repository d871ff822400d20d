"""How much of the output a change of the inputs moves."""

from typing import Any

import tensorflow as tf

from tfp_banana.knowledge.base import Staged, average, share, variance
from tfp_banana.knowledge.function import Function
from tfp_banana.knowledge.rows import Rows
from tfp_banana.knowledge.selection import Selection


def prepare(rows: Rows, features: Any, changed: Any) -> dict[str, Any]:
    """Behind a frozen backbone, each feature is also shuffled among the rows on its own."""
    prepared = {"features": features, "changed": changed}
    if rows.encoder.backbone:
        prepared["shuffled"] = tf.nest.map_structure(lambda part: rows.rng.permuted(part, axis=0), features)
    return prepared


def observe(f: Function, data: dict[str, Any]) -> dict[str, tf.Tensor]:
    return {name: f.scores(data[name]) for name in ("features", "changed", "shuffled") if name in data}


def _moved(seen: dict[str, tf.Tensor], *reference: str) -> tf.Tensor:
    change = average(tf.square(seen["features"] - seen["changed"]), seen["weight"]) / 2
    spread = tf.add_n([variance(seen[name], seen["weight"]) for name in reference]) / len(reference)
    return share(tf.reduce_sum(change), tf.reduce_sum(spread))


def measure(seen: dict[str, tf.Tensor]) -> tf.Tensor:
    """The share of the score's variance that the change accounts for."""
    return _moved(seen, "features", "changed")


def penalty(seen: dict[str, tf.Tensor]) -> tf.Tensor:
    """A backbone's features vary together, most of all with a shortcut, which the measure's divisor would then reward.

    Shuffled features leave a divisor that grows with the size of the weights and favours no direction.
    """
    return _moved(seen, "shuffled") if "shuffled" in seen else measure(seen)


class Unchanged(Staged):
    """The output is the same for the changed rows that `prepare_rows` gives."""

    unit = "share of variance"
    can_be_exact = keeps_spread = holds_at_any_scale = True

    def default_tolerance(self, baseline: float, enforcing: bool, selection: Selection) -> float:
        return baseline / 10

    def may_have_floor(self, rows: Rows) -> bool:
        return True

    def observe(self, f: Function, data: dict[str, Any]) -> dict[str, tf.Tensor]:
        return observe(f, data)

    def penalty_from(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        return penalty(seen)

    def measure_from(self, seen: dict[str, tf.Tensor]) -> tf.Tensor:
        return measure(seen)
