"""Knowledge that is pure data, written to and read from a prior's record."""

from typing import Any

from tfp_banana.knowledge.base import Knowledge
from tfp_banana.knowledge.bounds import Bounds
from tfp_banana.knowledge.ignore import Ignore
from tfp_banana.knowledge.monotone import Monotone
from tfp_banana.knowledge.parity import Parity
from tfp_banana.knowledge.rule import Rule

_CLASSES: dict[str, type[Knowledge]] = {kind.__name__: kind for kind in (Bounds, Ignore, Monotone, Parity, Rule)}


def describe(piece: Knowledge) -> dict[str, Any] | None:
    """The piece as plain data, or None if it holds code or rows."""
    config = piece._config() if type(piece) in _CLASSES.values() else None
    if config is None:
        return None
    common = {"tolerance": piece.tolerance, "name": piece.name, "output": piece.output}
    return {"class": type(piece).__name__, "config": {**config, **common}}


def restore(entry: dict[str, Any]) -> Knowledge:
    if entry["class"] not in _CLASSES:
        raise ValueError(f"The prior holds knowledge of the unknown kind {entry['class']!r}. Upgrade tfp_banana.")
    return _CLASSES[entry["class"]](**entry["config"])
