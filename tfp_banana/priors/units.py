"""The ranges of the inputs that a prior was learned on, and the check for plainly other units."""

import numpy as np
import tensorflow as tf

from tfp_banana.data import tables
from tfp_banana.data.inputs import Encoder
from tfp_banana.data.tables import Table
from tfp_banana.priors.prior import Prior
from tfp_banana.priors.records import Ranges
from tfp_banana.support import checks

_SAMPLE, _MAX_COLUMNS = 2000, 256
_FEWEST = 10
_WIDER, _NARROWER, _MARGIN = 4.0, 25.0, 0.1  # A range that changes by such a factor is in other units.


def ranges(raw: dict[str, np.ndarray]) -> Ranges:
    """The 1st, 50th and 99th percentiles of each numeric input: per column of a table, else overall."""
    by_column = {}
    for name, values in raw.items():
        if not tables.is_text(values):
            sample = np.asarray(values[:: max(1, len(values) // _SAMPLE)], np.float64)
            axis = 0 if sample.ndim == 2 and sample.shape[1] <= _MAX_COLUMNS else None
            filled = np.where(np.isnan(sample).all(axis=axis), 0, sample)
            low, median, high = np.nanpercentile(filled, [1, 50, 99], axis=axis).tolist()
            by_column[name] = {"low": low, "median": median, "high": high}
    return by_column


def _pairs(prior: Prior, encoder: Encoder, table: Table) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """For each input that both sides have: its name, the prior's (low, median, high), and the values in `table`."""
    recorded, theirs = prior.record.ranges or {}, prior.record.preprocess
    raw = encoder.raw(table)
    if theirs is None and encoder.preprocess is not None:  # It may be there to convert.
        features = [np.asarray(part) for part in tf.nest.flatten(encoder(raw))]
        raw = {tables.ARRAY: features[0]} if len(features) == 1 else {}
    elif theirs is not None and encoder.preprocess is None:
        return []
    known = {
        name: np.reshape([limits["low"], limits["median"], limits["high"]], (3, -1)).T
        for name, limits in recorded.items()
    }
    if not set(known) <= set(raw):  # One side has no names, and goes by position.
        if not raw or min(len(known), len(raw)) != 1:
            return []
        labels = list(known if len(known) > 1 else raw)
        matrix = np.column_stack(list(raw.values())) if len(raw) > 1 else next(iter(raw.values()))
        limits = np.concatenate(list(known.values()))
        if len(labels) > 1:
            fits = matrix.shape[1:] == (len(limits),) == (len(labels),)
            return list(zip(labels, limits, matrix.T, strict=True)) if fits else []
        known, raw = {labels[0]: limits}, {labels[0]: matrix}
    pairs = []
    for name, limits in known.items():
        if len(limits) == 1:
            pairs.append((name, limits[0], raw[name]))
        elif raw[name].shape[1:] == (len(limits),):
            pairs += [(f"{name}[{i}]", limit, raw[name][:, i]) for i, limit in enumerate(limits)]
    return pairs


def _differs(limits: np.ndarray, values: np.ndarray) -> bool:
    low, median, high = limits
    if len(values) < _FEWEST or low == high:
        return False
    # At least four values lie beyond each end, so that a few outliers cannot decide.
    tail = float(np.clip(4 / len(values), 0.01, 0.25))
    first, middle, last = np.quantile(values, [tail, 0.5, 1 - tail])
    displaced = not low - _MARGIN * (median - low) <= middle <= high + _MARGIN * (high - median)
    narrower = np.ptp(values) < (high - low) / _NARROWER and len(np.unique(values)) >= _FEWEST
    return bool(displaced or narrower or last - first > _WIDER * (high - low))


def _complaint(prior: Prior, encoder: Encoder, table: Table) -> str | None:
    """Why the rows of `table` are plainly in other units than the prior was learned in, if they are."""
    if not prior.is_informative or not prior.record.ranges:
        return None
    limit = max(_FEWEST, min(_SAMPLE, 2**23 // sum(values[:1].size for values in table.columns.values())))
    faults = []
    for name, limits, values in _pairs(prior, encoder, table.take(slice(None, None, -(-len(table) // limit)))):
        if not tables.is_text(values) and _differs(limits, known := values[values == values].astype(np.float64)):
            ours = np.percentile(known, [1, 50, 99])
            faults.append("{!r} runs from {:.3g} to {:.3g} (median {:.3g})".format(name, *ours[[0, 2, 1]]))
            faults[-1] += " here, and from {:.3g} to {:.3g} (median {:.3g}) in the prior".format(*limits[[0, 2, 1]])
    if not faults:
        return None
    more = f"; and {len(faults) - 3} more" if len(faults) > 3 else ""
    return (
        f"The inputs seem to be in other units, or another order, than the prior was learned in: "
        f"{'; '.join(faults[:3])}{more}. Convert them, or the prior with PriorTransfer(..., to_source=). If the "
        "units are right and only the population differs, use `prior.without_ranges()`."
    )


def check(prior: Prior, encoder: Encoder, table: Table) -> None:
    if message := _complaint(prior, encoder, table):
        raise ValueError(message)


def warn(prior: Prior, encoder: Encoder, table: Table) -> None:
    """For a mere look at the prior, which may well be on unusual rows."""
    if message := _complaint(prior, encoder, table):
        checks.warn(message)
