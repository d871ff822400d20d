"""What `Tabular` learns of one column, and whether later values are of the same kind."""

from typing import Any, NotRequired, TypedDict

import numpy as np
import pandas as pd

from tfp_banana.data import scaling, tables, text, times
from tfp_banana.support import checks

_MAX_CATEGORIES, _QUANTILES = 1000, 32
_FEW_ROWS, _WITHHELD = 5, "(withheld {})"  # A prior's file withholds text that fewer rows had.
_FEWEST_TO_COMPARE, _OTHER_UNIT, _SAME_FACTOR = 20, 8.0, 1.5  # Distinct values, and factors on their level.


class Encoding(TypedDict):
    """Plain data, as a file holds it. Categories have `levels`, and numbers a `mean` and a `scale`.

    Attributes:
        gaps: Whether it has a last feature that flags a missing number.
        shares: What each of its features is centred on.
        order: The levels from low to high, if they have an order.
        counts: The rows that had each level.
        fill: The median.
        reach: How many scales from the mean its feature is linear.
        quantiles: Evenly spaced ones.
        time: For dates and durations, what `times.kind_of` calls them.
        wide: Whether it needs float64.
        is_blank: Whether its one feature is 0 in every row.
    """

    gaps: bool
    shares: NotRequired[list[float]]
    levels: NotRequired[list[Any]]
    order: NotRequired[list[Any]]
    counts: NotRequired[list[int]]
    fill: NotRequired[float]
    mean: NotRequired[float]
    scale: NotRequired[float]
    reach: NotRequired[float]
    quantiles: NotRequired[list[float]]
    time: NotRequired[str | bool]
    wide: NotRequired[bool]
    is_blank: NotRequired[bool]


def learn(name: str, values: np.ndarray, categorical: bool, dtype: str) -> Encoding | None:
    """None for a column that has nothing to learn from. It is `categorical` if the user has said so."""
    what = f"The column {name!r}"
    if values.ndim != 1 or values.dtype.kind not in "biufOMm":
        raise ValueError(f"{what} holds neither numbers, dates nor text ({values.dtype}). Convert or drop it.")
    if tables.is_missing(values).all():
        return None
    if times.is_time(values) and not (tables.is_text(values) and categorical):
        return {**_of_numbers(times.seconds(values, what), dtype), "time": times.kind_of(values, what)}
    if not tables.is_text(values):
        tables.check_finite(values, what, "Make those missing.", allow_missing=True)
        if name == "Unnamed: 0" and values.dtype.kind in "iu" and not categorical:
            return None  # The index of a frame that was saved with it.
        return _of_categories(what, values, dtype) if categorical else _of_numbers(values.astype(np.float64), dtype)
    if not categorical:
        counts = pd.Series(values[values != ""]).value_counts().sort_index()
        text.refuse_numbers(name, counts.index.tolist())
        if text.hardly_repeats(counts):
            checks.warn(
                f"{what} has {len(counts)} values in {counts.sum()} rows, as an identifier or a note would, so it is "
                "left out. Drop it; or if they are categories, list it in `categorical`."
            )
            return None
        text.refuse_spellings(what, counts.index)
    return _of_categories(what, values, dtype)


def blank(values: np.ndarray) -> Encoding:
    """Its one level is one that no group can be."""
    return {
        "gaps": False,
        "shares": [0.0],
        "levels": ["" if tables.is_text(values) else 0.5],
        "wide": True,
        "is_blank": True,
    }


def _share_of_gaps(values: np.ndarray) -> list[float]:
    return [float(np.mean(missing))] if (missing := pd.isna(values)).any() else []


def _of_numbers(values: np.ndarray, dtype: str) -> Encoding:
    known, gaps = values[~np.isnan(values)], _share_of_gaps(values)
    mean, scale = scaling.centre_and_scale(known)
    real, scale = known[~scaling.is_wild(known)], scale or 1.0
    encoding: Encoding = {
        "gaps": bool(gaps),
        "shares": [0.0, *gaps],
        "fill": float(np.median(known)),
        "mean": mean,
        "scale": scale,
        "reach": scaling.GAP * max(float(np.abs(real - mean).max()) / scale, 1.0),
        "quantiles": np.quantile(real, (np.arange(_QUANTILES) + 0.5) / _QUANTILES, method="nearest").tolist(),
    }
    return encoding if scaling.is_resolved(mean, scale, dtype) else {**encoding, "wide": True}


def _of_categories(what: str, values: np.ndarray, dtype: str) -> Encoding:
    counts, gaps = pd.Series(values).value_counts().sort_index(), _share_of_gaps(values)
    if len(counts) > _MAX_CATEGORIES:
        raise ValueError(
            f"{what} has {len(counts)} categories, and the limit is {_MAX_CATEGORIES}. If it is an identifier, drop "
            "it. Otherwise leave it out of Tabular, and name it in the model's `groups`."
        )
    levels = counts.index.to_numpy(object if tables.is_text(values) else np.float64)
    encoding: Encoding = {
        "levels": levels.tolist(),
        "gaps": bool(gaps),
        "shares": [*(counts / len(values)).tolist(), *gaps],
        "counts": counts.tolist(),
    }
    if tables.is_text(values) or len(np.unique(levels.astype(dtype))) == len(levels):
        return encoding
    if len(np.unique(levels)) < len(levels):
        raise ValueError(f"{what} has codes too long to tell apart in float64. Make them text, with astype(str).")
    return {**encoding, "wide": True}


def occurrences(encoding: Encoding, values: np.ndarray) -> list[int]:
    """For each of its features, how many of `values` are that level, a known number or a gap."""
    missing = tables.is_missing(values)
    if "levels" not in encoding:
        return [int(np.sum(~missing)), *[int(missing.sum())] * encoding["gaps"]]
    is_text = isinstance(encoding["levels"][0], str)
    dtype = object if is_text else np.float32 if values.dtype == np.float32 else np.float64
    levels = pd.Index(np.array(encoding["levels"], dtype))
    places = levels.get_indexer(np.where(missing, "" if is_text else np.nan, values.astype(object)).astype(dtype))
    counts = np.bincount(places[places >= 0], minlength=len(levels)).tolist()
    return [*counts, *[int(missing.sum())] * encoding["gaps"]]


def centre_unvaried(name: str, encoding: Encoding, labelled: np.ndarray) -> None:
    """Makes each feature 0 in the `labelled` rows if it does not vary in them."""
    if "time" in encoding and labelled.dtype.kind in "OMm":
        labelled = times.seconds(labelled, f"The column {name!r}")
    if "levels" not in encoding:
        filled = np.where(tables.is_missing(labelled), encoding["fill"], labelled).astype(np.float64)
        if (filled == filled[0]).all():
            encoding["mean"] = float(filled[0])
    encoding["shares"] = np.where(occurrences(encoding, labelled), encoding["shares"], 0.0).tolist()


def fills_in(encoding: Encoding) -> bool:
    """Whether each draw takes a value of its own for an unknown one. Files before version 4 hold none to take."""
    return "counts" in encoding or "quantiles" in encoding


def stand_ins(encoding: Encoding, counts: list[int] | None, ranks: np.ndarray) -> np.ndarray:
    """The values at these `ranks`, from 0 to 1, in the column's distribution; for levels, by any `counts` given."""
    if "levels" not in encoding:
        return np.array(encoding["quantiles"])[(ranks * len(encoding["quantiles"])).astype(int)]
    below = np.cumsum((counts or encoding["counts"])[: len(encoding["levels"])])
    return np.array(encoding["levels"], object)[np.searchsorted(below, ranks * below[-1])]


def unseen(name: str, encoding: Encoding, values: np.ndarray) -> list[Any]:
    """The categories among `values` that it does not know."""
    distinct = pd.unique(values[~tables.is_missing(values)])
    new = distinct[pd.Index(np.array(encoding["levels"], values.dtype)).get_indexer(distinct) < 0].tolist()
    if tables.is_text(values):
        text.refuse_spellings(f"The column {name!r}", new, encoding["levels"])
    return new


def refuse_other_unit(name: str, encoding: Encoding, values: np.ndarray) -> None:
    """Rows from far away have another level. Rows in another unit have a spread that differs by the same factor."""
    known = values[~np.isnan(values)].astype(np.float64)
    if "quantiles" not in encoding or len(distinct := np.unique(known)) < _FEWEST_TO_COMPARE:
        return
    (low, middle, high), then = (np.quantile(values, [0.25, 0.5, 0.75]) for values in (known, encoding["quantiles"]))
    is_grid = np.allclose(np.diff(distinct, 2), 0, atol=1e-3 * np.ptp(distinct) / len(distinct))
    if is_grid or min(low, then[0], high - low, then[2] - then[0]) <= 0:
        return
    level, spread = np.log([middle / then[1], (high - low) / (then[2] - then[0])])
    is_apart = low > encoding["mean"] + encoding["reach"] * encoding["scale"] or high < encoding["quantiles"][0]
    if is_apart and abs(level) > np.log(_OTHER_UNIT) and abs(level - spread) < np.log(_SAME_FACTOR):
        raise ValueError(
            f"The column {name!r} seems to be in another unit than Tabular was adapted on: both its median and its "
            f"spread are about {np.exp(level):.2g} times what they were. Convert it. If these values are right, pass "
            "them together with as many usual rows."
        )


def withheld(encoding: Encoding) -> Encoding:
    """With a placeholder for each text that only a few rows had."""
    pairs = enumerate(zip(encoding.get("levels", []), encoding.get("counts", []), strict=False))
    rare = {level: _WITHHELD.format(i) for i, (level, count) in pairs if count < _FEW_ROWS and level != ""}
    return _renamed(encoding, {level: name for level, name in rare.items() if isinstance(level, str)})


def disclosed(encoding: Encoding, other: Encoding) -> Encoding:
    """With each placeholder replaced by the level that `other` has in its place."""
    pairs = enumerate(zip(encoding.get("levels", []), other.get("levels", []), strict=False))
    return _renamed(encoding, {level: name for i, (level, name) in pairs if level == _WITHHELD.format(i)})


def _renamed(encoding: Encoding, names: dict[str, str]) -> Encoding:
    if "levels" not in encoding:
        return encoding
    renamed, levels = encoding.copy(), encoding["levels"]
    renamed["levels"] = [names.get(level, level) for level in levels]
    if "order" in encoding:
        renamed["order"] = [names.get(level, level) for level in encoding["order"] if level in levels]
    return renamed
