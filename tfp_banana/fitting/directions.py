"""Tells `EarlyStopping` and its kin whether an entry of the history is better high or low."""

import types
from collections.abc import Mapping

import keras
from keras.src.trainers.compile_utils import MetricsList

_ENERGIES = ("likelihood", "prior", "knowledge", "summary", "violation")


def of(metric: keras.metrics.Metric, stock: str) -> str | None:
    """ "up" or "down". `stock` is its name if it is Keras' own, of which many do not say."""
    if (
        stock.startswith(("True", "Cosine", "Sensitivity", "Specificity", "PrecisionAt", "RecallAt"))
        or "Accuracy" in stock
    ):
        return "up"
    return getattr(metric, "_direction", "down" if stock else None)


class Directions(MetricsList):
    """The only kind of entry in a model's `metrics` that those callbacks look into. It measures nothing."""

    def __init__(self, by_name: Mapping[str, str | None]) -> None:
        pairs = {**dict.fromkeys(_ENERGIES, "down"), **by_name}.items()
        super().__init__([types.SimpleNamespace(name=name, _direction=way) for name, way in pairs if way])

    def reset_state(self) -> None:
        pass

    def result(self) -> dict[str, float]:
        return {}
