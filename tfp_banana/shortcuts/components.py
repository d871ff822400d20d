"""The independent components of the new rows, in which an artefact stands apart from the content."""

import warnings

import numpy as np
from sklearn.decomposition import PCA, FastICA
from sklearn.exceptions import ConvergenceWarning

_MOST, _COARSE, _ROWS_EACH = 40, 8, 12  # Components in all, and in a coarse search; and new rows for each.
_ROWS_TO_UNMIX = 30  # With fewer for each component, chance outliers lead the search. The rest stay principal ones.
_OWNED, _TOUCHED = 0.5, 0.1  # The shares of an input's variance that an artefact explains, inside it and at its edge.
_INSIDE, _SHARP = 0.6, 0.05  # The shares of a pattern that must lie inside a region, and that may lie at its edge.


def amplitudes(
    training: np.ndarray, new: np.ndarray, new_predictions: np.ndarray, fine: bool
) -> tuple[np.ndarray, np.ndarray]:
    """`(rows, components)` for both sets. In training an artefact goes with the content, so only `new` sets them.

    They lie in the span of the first principal components, and of whatever else moves with the model's predictions.
    Unless they are `fine`, only the first few are unmixed, so that a broad thing such as a background stays whole.
    """
    centre = new.mean(0)
    training, new = training - centre, new - centre
    count = min(_MOST, len(new) // _ROWS_EACH, new.shape[1])
    basis = PCA(count, svd_solver="randomized", random_state=0).fit(new).components_
    moving = new_predictions.T.astype(new.dtype) @ new
    rest = np.linalg.svd(moving - moving @ basis.T @ basis, full_matrices=False)[2][:1]
    basis = np.vstack([basis, rest])
    spreads, axes = np.linalg.svd(new @ basis.T, full_matrices=False)[1:]
    kept = spreads > 1e-4 * spreads[0]
    filters = basis.T @ (axes[kept].T / spreads[kept]) * np.sqrt(len(new))
    mixed = min(filters.shape[1], max(2, len(new) // _ROWS_TO_UNMIX), filters.shape[1] if fine else _COARSE)
    # Components of the content are not independent, and never settle. An artefact does within a few rounds.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        ica = FastICA(whiten=False, max_iter=100, w_init=np.eye(mixed)).fit(np.float64(new @ filters[:, :mixed]))
    filters[:, :mixed] = filters[:, :mixed] @ ica.components_.T
    return training @ filters, new @ filters


def patterns(rows: np.ndarray, uncorrelated: np.ndarray) -> np.ndarray:
    """How the `rows` change with one unit of each of these amplitudes."""
    return (uncorrelated - uncorrelated.mean(0)).T @ rows / len(rows)


def region(found: np.ndarray, variance: np.ndarray) -> np.ndarray | None:
    """The inputs that belong to these patterns, if the first lies among them and they end sharply.

    A mask has no error of estimation, and also removes any form of the artefact that the patterns have missed.
    """
    squares, variance = found**2, variance + 1e-6 * variance.max()
    mask = squares.sum(0) > _OWNED * variance
    is_inside = squares[:, mask].sum(1) > _INSIDE * squares.sum(1)
    explained = squares[is_inside].sum(0)
    mask, edge = explained > _OWNED * variance, explained > _TOUCHED * variance
    is_sharp = explained[edge & ~mask].sum() < _SHARP * explained[mask].sum()
    return mask if is_inside[0] and is_sharp and mask.mean() < 0.5 else None
