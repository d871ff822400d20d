"""The one judge of whether knowledge holds: for pretraining, for a posterior and for an audit."""

import math
from typing import NamedTuple, TypedDict

HOLDS, OPEN, BROKEN = VERDICTS = ("holds", "cannot tell", "does not hold")

_SURE = 2.0  # Standard errors.
_FEWEST_ROWS = 20  # Of each group and column, for a piece to be said to hold.
_SLACK, _RULED_OUT = 1.5, 3.0  # Times the tolerance.
_UNSEEN = 3.0  # What happens in none of n rows happens in less than this many n-ths of all, with 95% confidence.


class Evidence(NamedTuple):
    """`counts` says whether the violation is a share of the `rows`. `more` names what would lower its `error`."""

    violation: float
    error: float
    rows: int
    counts: bool
    more: str
    whole: bool = False  # The rows are all that the knowledge is about, and not a sample of them.


class Finding(TypedDict):
    """How far a piece of knowledge holds in a posterior, on average over its draws."""

    name: str
    unit: str
    violation: float
    tolerance: float
    holds: bool


def is_missed(violation: float, error: float, tolerance: float) -> bool:
    """Whether a fit has missed its tolerance on its own rows. No search aims more closely than a quarter of that."""
    evidence = Evidence(violation, max(error, tolerance / 4), 1, False, "draws", whole=True)
    return math.isnan(violation) or judge(evidence, tolerance)[0] == BROKEN


def judge(evidence: Evidence, tolerance: float) -> tuple[str, str]:
    """The verdict, and why if it is open."""
    violation, error, rows, counts, more, whole = evidence
    if violation - _SURE * error > tolerance and (rows > 1 or whole):
        return BROKEN, ""
    if rows < _FEWEST_ROWS and not whole:
        return OPEN, f"cannot tell from only {rows} rows"
    unseen = _UNSEEN / rows if counts else 0.0
    most = violation + max(_SURE * error, unseen)
    if violation > _SLACK * tolerance or most > _RULED_OUT * tolerance:
        needed = "rows" if unseen > _SURE * error else more
        return OPEN, f"cannot tell without more {needed}: the violation may be as large as {most:.2g}"
    return HOLDS, ""
