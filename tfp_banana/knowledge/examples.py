"""The patterns that set examples with an artefact apart from examples without it."""

from typing import Any

import numpy as np
import scipy.linalg

from tfp_banana.data import tables
from tfp_banana.data.tables import Table
from tfp_banana.knowledge import changes, directions
from tfp_banana.knowledge.rows import Rows
from tfp_banana.prediction.predictor import Predictor

_NAMES = ("with_it", "without_it")
_FEWEST_UNPAIRED, _MOST_ROWS = 5, 1000
_SHUFFLES, _CHANCE, _VARIED_AXES = 299, 0.01, 3
_SNAPPED_ROWS, _MOST_AXES = 2000, 100
_MOST_MOVED = 0.1  # Of its square. Rows that lack the artefact would move a pattern further.
_LEAST_SIZE, _MOST_PATTERNS = 0.1, 16  # The first is a share of the size of the first pattern.


class FromExamples(changes.Unchanged):
    """What `Ignore.from_examples` gives. On a network it becomes `Directions`, which holds no rows and can be saved."""

    def __init__(self, with_it: Any, without_it: Any, paired: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        first, second = map(tables.read, (with_it, without_it), _NAMES)
        shapes = [{name: values.shape[1:] for name, values in table.columns.items()} for table in (first, second)]
        counts = f"`with_it` has {len(first)} rows and `without_it` {len(second)}"
        if shapes[0] != shapes[1]:
            raise ValueError(f"`with_it` has rows of the shapes {shapes[0]}, and `without_it` {shapes[1]}. Match them.")
        if paired and len(first) != len(second):
            raise ValueError(f"{counts}. Pairs need each row once with the artefact and once without, in one order.")
        if not paired and min(len(first), len(second)) < _FEWEST_UNPAIRED:
            raise ValueError(f"{counts}. Give at least {_FEWEST_UNPAIRED} of each, or pairs with paired=True.")
        if max(len(first), len(second)) > _MOST_ROWS:
            raise ValueError(f"{counts}, and the limit is {_MOST_ROWS}. Pass a sample.")
        if all(np.array_equal(values, second.columns[name]) for name, values in first.columns.items()):
            raise ValueError("`with_it` and `without_it` do not differ. Give rows with the artefact, and rows without.")
        self.sets, self.paired = (first, second), bool(paired)

    def default_name(self) -> str:
        return "Ignore(pattern)"

    def get_settings(self) -> dict[str, Any]:
        return {**super().get_settings(), "sets": [table.columns for table in self.sets], "paired": self.paired}

    def for_network(self, predictor: Predictor, rows: Rows) -> directions.Directions:
        encoder = predictor.encoder
        in_features = directions.reads_features(encoder)

        def read(table: Table, name: str) -> np.ndarray:
            parts = encoder.features(table, name) if in_features else list(encoder.raw(table, name).values())
            return directions.as_matrix(parts)

        first, second = map(read, self.sets, _NAMES)
        further = directions.as_matrix(rows.features() if in_features else list(rows.raw().values()))
        found = patterns(first, second, further, self.paired)
        features = directions.features_hash(predictor) if in_features else None
        piece = directions.Directions(found, features, tolerance=self.tolerance, name=self.name, output=self.output)
        piece.moves_mean = self.moves_mean
        return piece


def patterns(with_it: np.ndarray, without_it: np.ndarray, further: np.ndarray, paired: bool) -> np.ndarray:
    """One row for each. The `further` rows may or may not have the artefact."""
    found = _of_pairs(with_it - without_it) if paired else _of_sets(with_it, without_it, further)
    if not len(found):
        raise ValueError(
            "To the network, `with_it` and `without_it` do not differ by more than chance. Give more examples or "
            "plainer ones, or the same rows with and without the artefact and paired=True."
        )
    return found


def _of_pairs(differences: np.ndarray) -> np.ndarray:
    """The leading singular vectors. Half a difference is the spread of rows of which half have the artefact."""
    sizes, axes = np.linalg.svd(differences / (2 * np.sqrt(len(differences))), full_matrices=False)[1:]
    return (sizes[:, None] * axes)[sizes > _LEAST_SIZE * sizes[0]][:_MOST_PATTERNS]


def _snapped(difference: np.ndarray, deviations: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A `difference` along just those principal axes of many `rows` on which it stands out, if that is near it.

    The sums of the squares of the `deviations` give its noise, through which a network would still read the artefact.
    """
    rows = rows[:: -(-len(rows) // _SNAPPED_ROWS)] - rows.mean(0)
    if not (count := min(_MOST_AXES, len(rows) // 5, rows.shape[1])):
        return difference
    squares, amounts = scipy.linalg.eigh(np.float64(rows @ rows.T), subset_by_index=[len(rows) - count, len(rows) - 1])
    kept = squares > 1e-6 * squares[-1] + 1e-20
    spreads, amounts = np.sqrt(squares[kept]), amounts[:, kept]
    axes = (amounts / spreads).T @ rows
    along, noise = axes @ difference, np.sum((deviations @ axes.T) ** 2, 0)
    pattern = (along * np.maximum(1 - 2 * noise / (along**2 + 1e-30), 0)) @ axes
    allowed = 2 * np.sum(deviations**2) + _MOST_MOVED * np.sum(difference**2)
    return pattern if pattern.any() and np.sum((pattern - difference) ** 2) < allowed else difference


def _of_sets(first: np.ndarray, second: np.ndarray, further: np.ndarray) -> np.ndarray:
    """The difference of the means, and the axis along which only `first` varies, unless chance explains them."""
    rows = np.vstack([first, second]).astype(np.float64)
    rows -= rows.mean(0)
    contrast = np.repeat([1 / len(first), -1 / len(second)], [len(first), len(second)])
    shuffled = np.random.default_rng(0).permuted(np.tile(contrast, (_SHUFFLES, 1)), axis=1)
    contrasts, found = np.vstack([contrast, shuffled]), []

    def stands_out(statistics: np.ndarray) -> bool:
        return bool(np.mean(statistics >= statistics[0] - 1e-9 * abs(statistics[0])) <= _CHANCE)

    if stands_out(np.sum(contrasts @ (rows @ rows.T) * contrasts, 1)):
        difference = contrast @ rows
        deviations = np.vstack([(part - part.mean(0)) / len(part) for part in (first, second)])
        found.append(_snapped(difference, deviations, further) / 2)
        rows -= np.outer(rows @ difference, difference) / (difference @ difference)
    axes = np.linalg.svd(rows, full_matrices=False)[2][:_VARIED_AXES]
    excess, mixtures = np.linalg.eigh(np.einsum("sr,ri,rj->sij", contrasts, rows @ axes.T, rows @ axes.T))
    if stands_out(excess[:, -1]) and excess[0, -1] > 1e-9 * first.var():
        found.append(np.sqrt(excess[0, -1]) * mixtures[0, :, -1] @ axes)
    return np.array(found)
