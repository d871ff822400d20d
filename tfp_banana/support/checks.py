"""Checks of arguments and sizes, each with an error that says what to do."""

import difflib
import itertools
import math
import numbers
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

_INNER = ("tfp_banana", "keras", "tensorflow", "contextlib")

MAX_BYTES = 4 * 2**30
"""The largest single array (rows read from a data set, draws, predictions) that is ever built."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warns at the user's own line: the first on the stack outside this package and the libraries that call it."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _INNER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def finite(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"`{name}` must be a finite number. Received: {name}={value!r}")
    return float(value)


def positive(name: str, value: Any, *, or_zero: bool = False) -> float:
    number = finite(name, value)
    if number < 0 or (number == 0 and not or_zero):
        kind = "zero or positive" if or_zero else "positive"
        raise ValueError(f"`{name}` must be {kind}. Received: {name}={value!r}")
    return number


def fraction(name: str, value: Any) -> float:
    number = finite(name, value)
    if not 0 < number < 1:
        raise ValueError(f"`{name}` must lie strictly between 0 and 1. Received: {name}={value!r}")
    return number


def all_positive(values: np.ndarray, what: str, reason: str) -> None:
    if (bad := values <= 0).any():
        row = int(bad.argmax())
        raise ValueError(f"{what} has {values[row]:g} at row {row} ({bad.sum()} such rows in all), but {reason}")


def count(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"`{name}` must be a whole number, {minimum} or more. Received: {name}={value!r}")
    return int(value)


def distinct(name: str, values: Iterable[T], most: int) -> list[T]:
    """Two or more different values. Too many are refused before they have been made."""
    listed = list(itertools.islice(values, most + 1))
    if not 2 <= len(listed) == len(set(np.ravel(np.array(listed, object)))) <= most:
        raise ValueError(f"`{name}` must list 2 to {most} different {name}. Received: {values!r:.200}")
    return listed


def one_of(name: str, value: Any, options: Sequence[Any]) -> Any:
    if not isinstance(value, str | None) or value not in options:
        raise ValueError(f"`{name}` must be one of {list(options)}. Received: {name}={value!r}")
    return value


def optional(check: Callable[[str, Any], T], name: str, value: Any) -> T | None:
    return None if value is None else check(name, value)


def within_memory(what: str, size: float, remedy: str) -> None:
    if size > MAX_BYTES:
        raise ValueError(
            f"{what} would take {size / 2**30:.1f} GiB, and the limit is {MAX_BYTES / 2**30:g} GiB. {remedy}"
        )


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A question that offers the known name nearest to this unknown one, if any is near."""
    by_folded = {option.strip().casefold(): option for option in known}
    close = difflib.get_close_matches(name.strip().casefold(), by_folded, n=1)
    close = close or [option for option in by_folded if len(name) > 2 and name.casefold() in option]
    return f"Did you mean {by_folded[close[0]]!r}? " if close else ""


def available(name: str, known: Iterable[str]) -> str:
    """The same, and what there is."""
    names = list(known)
    return f"{did_you_mean(name, names)}Available: {names[:30]}{' ...' if len(names) > 30 else ''}."
