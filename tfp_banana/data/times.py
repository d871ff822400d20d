"""Dates, times and durations, as seconds."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

_YEAR_FIRST = re.compile(r"\s*\d{4}[-/]\d\d?([-/]\d\d?([ T].*)?)?\s*")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_OTHER = re.compile(rf"\s*(\d\d?[-/.]\d\d?[-/.]\d{{2,4}}|(\d\d?[-. ]+)?{_MONTH}[-, ]+(\d\d?, ?)?\d{{2,4}})\b.*", re.I)


def _parsed(text: np.ndarray) -> np.ndarray:
    """NaT where it is no date with the year first. A time without a zone counts as UTC."""
    codes, levels = pd.factorize(text.ravel())
    dated = [level.strip() if _YEAR_FIRST.fullmatch(level) else None for level in levels]
    found = pd.to_datetime(dated, format="ISO8601", utc=True, errors="coerce").tz_localize(None)
    return found.to_numpy()[codes].reshape(text.shape)


def is_time(values: np.ndarray) -> bool:
    """Whether these are dates or durations, or text of which all is dates with the year first."""
    if values.dtype.kind != "O":
        return values.dtype.kind in "Mm"
    written = values[values != ""]
    return bool(len(written) and _YEAR_FIRST.fullmatch(written[0]) and not np.isnat(_parsed(written)).any())


def written_as_dates(levels: Iterable[str]) -> list[str]:
    """Those that have the form of a date, whether or not it can be read."""
    return [own for own in levels if len(own) < 40 and (_OTHER.fullmatch(own) or _YEAR_FIRST.fullmatch(own))]


def seconds(values: np.ndarray, what: str) -> np.ndarray:
    """A date counts from the start of 1970, in UTC. NaN is missing."""
    if values.dtype.kind == "O":
        text, values = values, _parsed(values)
        if len(unread := text[np.isnat(values) & (text != "")]):
            raise ValueError(
                f"{what} holds {unread[0]!r}, where a date such as '2024-11-19' is needed. Convert it with "
                "pandas.to_datetime."
            )
    return (values - np.datetime64(0, "s") if values.dtype.kind == "M" else values) / np.timedelta64(1, "s")
