"""The built-in kinds of knowledge, and the form in a prior's record of a piece that is pure data."""

from typing import Any

import numpy as np

from tfp_banana.knowledge.base import Knowledge, has_function
from tfp_banana.knowledge.bounds import Bounds
from tfp_banana.knowledge.curvature import Concave, Convex
from tfp_banana.knowledge.directions import Directions
from tfp_banana.knowledge.equation import Equation
from tfp_banana.knowledge.examples import FromExamples
from tfp_banana.knowledge.ignore import Ignore
from tfp_banana.knowledge.invariant import Invariant
from tfp_banana.knowledge.laws import Conserved, NonIncreasing
from tfp_banana.knowledge.monotone import Monotone
from tfp_banana.knowledge.near import Near
from tfp_banana.knowledge.order import Order
from tfp_banana.knowledge.parity import Parity
from tfp_banana.knowledge.rule import Rule
from tfp_banana.knowledge.slope import Slope
from tfp_banana.knowledge.tokens import IgnoreTokens

_SHAPES = (Concave, Convex, Monotone, Order, Slope)
_SHORTCUTS = (Directions, FromExamples, Ignore, IgnoreTokens, Invariant)
_OTHERS = (Bounds, Conserved, Equation, Near, NonIncreasing, Parity, Rule)
BUILT_IN: dict[str, type[Knowledge]] = {kind.__name__: kind for kind in (*_SHAPES, *_SHORTCUTS, *_OTHERS)}


def is_built_in(piece: Knowledge) -> bool:
    """A subclass of a built-in kind is the user's."""
    return type(piece) in BUILT_IN.values()


def has_code(piece: Knowledge) -> bool:
    """Whether its settings leave out some of what it says."""
    return not is_built_in(piece) or has_function(piece.get_settings())


def describe(piece: Knowledge) -> dict[str, Any] | None:
    """The piece as plain data, or None if it holds code or rows."""
    if not is_built_in(piece) or not piece.is_plain_data():
        return None
    settings = {name: value for name, value in piece.get_settings().items() if name != "moves_mean"}
    masks = {name: value.astype(bool).tolist() for name, value in settings.items() if isinstance(value, np.ndarray)}
    return {"class": type(piece).__name__, "config": {**settings, **masks}}


def restore(entry: dict[str, Any]) -> Knowledge:
    if entry["class"] not in BUILT_IN:
        raise ValueError(f"The prior holds knowledge of the unknown kind {entry['class']!r}. Upgrade tfp_banana.")
    return BUILT_IN[entry["class"]](**entry["config"])


def is_portable_code(piece: Knowledge) -> bool:
    """Whether it holds a function, and says the same of any rows and any network."""
    has_rows = any(np.ndim(value) for value in vars(piece).values() if hasattr(value, "shape"))
    return has_code(piece) and is_scale_free(piece) and not has_rows


def is_scale_free(piece: Knowledge) -> bool:
    """Whether it is known to hold whatever the size of the output. A user's class must say so itself."""
    return piece.holds_at_any_scale and (is_built_in(piece) or "holds_at_any_scale" in vars(type(piece)))
