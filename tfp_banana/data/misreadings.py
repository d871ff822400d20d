"""The marks that a carelessly saved or read file leaves on a DataFrame, each with a message that names the cause."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from tfp_banana.data import times
from tfp_banana.support import checks

_DIGITS = r"(\d+|\d{1,3}([,.'\s]\d{3})+)?([.,]\d+)?([eE][-+]?\d+)?"
_NUMBER = re.compile(rf"\s*(?=.*\d)[-+−(]?[$€£]?\s?{_DIGITS}\s?[%$€£)]?\s*")
_UNNAMED = re.compile(r"Unnamed: \d+")
_MANY = 50


def _is_written_number(text: str) -> bool:
    """Whether `text` is a number as a spreadsheet may show it, such as "1.234,5", "$12" or "7%"."""
    return len(text) < 40 and _NUMBER.fullmatch(text) is not None


def number_remedy(text: str) -> str:
    """What to do about `text` in a column of numbers."""
    if _is_written_number(text):
        return "Read the file with decimal= or thousands=, or strip the signs and use pandas.to_numeric."
    return "If that marks a gap, read the file with na_values=."


def _is_titled(frame: pd.DataFrame) -> bool:
    unnamed = all(_UNNAMED.fullmatch(str(column)) for column in frame.columns[1:])
    return unnamed and not any(pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes)


def check_frame(frame: pd.DataFrame, name: str) -> None:
    """Refuses a table that was split at the wrong separator or line, and warns of blank lines."""
    if frame.shape[1] == 1:
        # With decimal commas, pandas moves the start of each line into the index.
        header, first = str(frame.columns[0]), "".join(map(str, [*np.ravel(frame.index[0]), frame.iloc[0, 0]]))
        for separator in ";\t|,":
            if header.count(separator) == first.count(separator) > 0:
                raise ValueError(
                    f"`{name}` has one column, {header!r:.80}, so its file was split at the wrong separator. Read it "
                    f"with sep={separator!r}. If it is one column, rename it."
                )
    elif _is_titled(frame):
        raise ValueError(
            f"`{name}` has the columns {list(frame.columns[:3])}, and names in its first rows, so a title seems to "
            "stand above its file's header. Read it with skiprows=."
        )
    elif frame.iloc[:, 0].hasnans and (empty := frame.isna().all(axis=1).to_numpy()).any() and not empty.all():
        checks.warn(
            f"`{name}` has {empty.sum()} empty rows, the first at row {empty.argmax()}. They count as rows whose "
            "values are all missing. If they are blank lines of a file, drop them with dropna(how='all')."
        )


def warn_of_unnamed(columns: Iterable[str]) -> None:
    if unnamed := [name for name in columns if _UNNAMED.fullmatch(name)]:
        checks.warn(
            f"The columns {unnamed[:3]} had no name in their file, and become inputs. If that is a saved index, read "
            "the file with index_col=0."
        )


def warn_of_spellings(name: str, levels: Iterable[str]) -> None:
    spellings: dict[str, list[str]] = {}
    for level in levels:
        spellings.setdefault(unicodedata.normalize("NFKC", level).strip().casefold(), []).append(level)
    if alike := next((group for group in spellings.values() if len(group) > 1), None):
        checks.warn(
            f"The column {name!r} has the values {alike[:4]}, which differ only in letter case, spaces or Unicode "
            "form, and count as different ones. Unify them with .str.normalize('NFKC').str.strip().str.lower()."
        )


def check_text(name: str, levels: list[str], rows: int) -> None:
    """Looks at the distinct values of a text column that is about to become categories."""
    written = [level for level in levels if level]
    if len(dates := times.written_as_dates(written)) > max(1, 0.8 * len(written)):
        example = min(set(written) - set(dates) or dates)
        checks.warn(
            f"The column {name!r} seems to hold dates, but not all have a form such as '2024-11-19': one is "
            f"{example!r}. They become categories, which say nothing of the days between. Convert them with "
            "pandas.to_datetime."
        )
        return
    others = [level for level in written if not _is_written_number(level)]
    if len(written) - len(others) >= 10 and len(others) < 0.2 * len(written):
        odd = others or [level for level in written if not level.isdigit()] or written
        raise ValueError(
            f"The column {name!r} looks numeric but holds text such as {odd[:3]}. {number_remedy(odd[0])} If these "
            "are codes, list the column in `categorical`."
        )
    warn_of_spellings(name, levels)
    if len(levels) > max(_MANY, rows / 2):
        checks.warn(
            f"The column {name!r} has {len(levels)} categories in {rows} rows, such as {written[0]!r:.40}. Drop an "
            "identifier. If they are categories, list the column in `categorical`."
        )
