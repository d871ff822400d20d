"""The marks that a carelessly saved or read file leaves on a DataFrame, each with a message that names the cause."""

import re

import numpy as np
import pandas as pd

from tfp_banana.support import checks

_UNNAMED = re.compile(r"Unnamed: \d+")


def number_remedy(text: str) -> str:
    """What to do about `text` in a column of numbers."""
    if any(map(str.isdigit, text)):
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
