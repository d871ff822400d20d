"""The draws that a method has produced, and which of them count."""

import numpy as np

from tfp_banana.inference.phase import Progress


class Store:
    """Room for draws to grow into, so that keeping n of them does not copy n². Unused room takes no memory."""

    def __init__(self, most: int | None) -> None:
        self._most, self._room, self._filled = most, np.zeros(0), np.zeros(0)

    def extend(self, kept: np.ndarray, new: np.ndarray) -> np.ndarray:
        """`kept` and then `new`. No array that was returned before changes."""
        count = len(kept) + len(new)
        if kept is not self._filled or count > len(self._room):
            self._room = np.empty((max(count, self._most or 2 * count), *kept.shape[1:]), kept.dtype)
            self._room[: len(kept)] = kept
        self._filled = self._room[:count]
        self._filled[len(kept) :] = new
        return self._filled


def by_chain(progress: Progress | None) -> np.ndarray:
    """The draws of the chains that never diverged, as `(draws, chains, size)`."""
    if progress is None or "latest" not in progress.arrays:
        raise ValueError(
            "The model has no posterior draws yet. Call `fit(x, y)` first, or look at the prior with "
            'predict_draws(x, source="prior").'
        )
    arrays = progress.arrays
    healthy = arrays["healthy"].astype(bool)
    if not healthy.any():
        raise ValueError("Every chain diverged, so there is nothing to predict with. Fit with a smaller step.")
    draws = arrays["draws"] if len(arrays["draws"]) else arrays["latest"][None]
    return draws if healthy.all() else draws[:, healthy]


def owners(healthy: np.ndarray, components: int) -> np.ndarray:
    """The component of the prior for each of those chains. Only the chains of one should agree."""
    return (np.arange(len(healthy)) * components // len(healthy))[healthy > 0]


def pooled(draws: np.ndarray, count: int | None = None) -> np.ndarray:
    """Draws by chain as `(draws, size)`, by time and then by chain; or `count` of them, spread over both."""
    times, chains, size = draws.shape
    if count is None or count == times * chains:
        return draws.reshape(-1, size)
    _check_count(draws, count)
    chosen = np.linspace(times * chains - 1, 0, count).round().astype(int)[::-1]
    return draws[chosen % times, chosen // times]


def shared_out(draws: np.ndarray, owners: np.ndarray, shares: np.ndarray, count: int | None = None) -> np.ndarray:
    """As `pooled`, but each component gives its share of the draws. One with too few of its own repeats them."""
    count = count or draws.shape[0] * draws.shape[1]
    _check_count(draws, count)
    alive = np.unique(owners)
    ends = np.cumsum(shares[alive] + 1e-12)
    quotas = np.diff(np.round(count * ends / ends[-1]).astype(int), prepend=0)
    parts = (
        (draws[:, owners == owner].swapaxes(0, 1).reshape(-1, draws.shape[2]), quota)
        for owner, quota in zip(alive, quotas, strict=True)
    )
    return np.concatenate([own[np.arange(quota) * len(own) // max(quota, 1)] for own, quota in parts])


def _check_count(draws: np.ndarray, count: int) -> None:
    if count > (total := draws.shape[0] * draws.shape[1]):
        raise ValueError(f"draws={count}, but the posterior has only {total}. Fit for more.")


def latest(progress: Progress) -> np.ndarray:
    return progress.arrays["latest"][progress.arrays["healthy"].astype(bool)]
