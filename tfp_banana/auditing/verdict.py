"""Whether some rows show that a violation is within its tolerance."""

from typing import NamedTuple

HOLDS, OPEN, BROKEN = VERDICTS = ("holds", "cannot tell", "does not hold")

_SURE = 2.0  # Standard errors.
_FEWEST_ROWS = 20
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
