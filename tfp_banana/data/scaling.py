"""The centre and the scale of a column, in float64, by a rule that wild values and rounding do not sway."""

import numpy as np

_WILD = 15.0  # Usual distances from the median. For a normal column that is ten standard deviations.
_MOST, _BEYOND_MOST = 0.9, 3.0
GAP = 5.0
"""A wild value lies this many times as far out as any value that is not. A feature is linear up to there."""
_FARTHEST_USUAL = 3.0  # In units of the scale.
_ROUNDING, _ROUNDED_FORMS = 4 * np.finfo(np.float32).eps, 4
_CLIPPED = 4.5  # Usual distances. For a normal column that is three standard deviations.
_RESOLVED = 1e-3  # The share of its scale to which a type must resolve a column.


def _distances(values: np.ndarray) -> np.ndarray:
    """From the median. A few fractions that differ from it only in their last digits are the same number."""
    distances = np.abs(values - (median := np.median(values)))
    near = distances <= _ROUNDING * abs(median)
    is_rounding = (values[near] % 1).any() and len(np.unique(values[near])) <= _ROUNDED_FORMS
    return np.where(near & is_rounding, 0, distances)


def _usual(distances: np.ndarray) -> float:
    """The median of those that are not 0, so that it serves a column that is mostly one value."""
    return float(np.median(distances[distances > 0])) if distances.any() else 0.0


def is_tame(values: np.ndarray) -> np.ndarray:
    """Many different values far out are a second cluster or a long tail. A code for a gap is one, however often."""
    distances = _distances(values)
    most = np.quantile(np.unique(distances), _MOST, method="lower")
    return distances <= max(_WILD * _usual(distances), _BEYOND_MOST * most)


def is_wild(values: np.ndarray) -> np.ndarray:
    """Those that are not tame, and that no long tail leads up to."""
    distances = _distances(values)
    outwards = np.unique(distances[distances >= distances[is_tame(values)].max()])
    return distances >= outwards[1:][outwards[1:] > GAP * outwards[:-1]].min(initial=np.inf)


def centre_and_scale(values: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation of the tame values. A constant column has the scale 0.

    The usual distance sets a floor on the scale, without which a rare flag would be huge wherever it is set.
    """
    if not (usual := _usual(_distances(values))):
        return float(np.median(values)), 0.0
    tame = values[is_tame(values)]
    return float(tame.mean()), float(max(tame.std(), usual / _FARTHEST_USUAL))


def _by_column(*arrays: np.ndarray) -> list[np.ndarray]:
    return [array.reshape(-1, array.shape[-1] if array.ndim > 1 else 1) for array in arrays]


def moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted mean and standard deviation of each column of the last axis. That of a constant one is 1."""
    values, weights = _by_column(values, weights)
    weights = np.where(weights.any(0), weights, 1)
    mean = np.average(values, 0, weights)
    std = np.sqrt(np.average(np.square(values - mean), 0, weights))
    return mean, np.where(std > 1e-12 * np.abs(values).max(0), std, 1.0)


def robust_moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`moments`, with the values that are far out in a column drawn in."""
    values, weights = _by_column(values, weights)
    counted = [column[flags] if flags.any() else column for column, flags in zip(values.T, weights.T > 0, strict=True)]
    centre, reach = np.array([(np.median(column), _CLIPPED * _usual(_distances(column))) for column in counted]).T
    return moments(np.clip(values, centre - reach, centre + reach), weights)


def is_resolved(centre: float, scale: float, dtype: str) -> bool:
    """Whether `dtype` keeps the differences within a column."""
    limits = np.finfo(dtype)
    return float(limits.eps) * abs(centre) <= _RESOLVED * scale and float(limits.tiny) < scale**2 < float(limits.max)
