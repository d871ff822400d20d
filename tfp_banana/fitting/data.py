"""Keras' ways to pass labelled rows: arrays, data sets, class weights and a validation split."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfp_banana.data import label_mask, streams, tables
from tfp_banana.inference.batches import Minibatches, StreamedMinibatches
from tfp_banana.network import augmentation
from tfp_banana.prediction.corrections import ENOUGH_TO_CORRECT
from tfp_banana.prediction.predictor import Examples, Predictor
from tfp_banana.support import checks, randomness

_NEAR_ONE = 5.0  # Fractional weights count rows if their mean is within this factor of 1.
_WINDOW = 1024  # Rows that are augmented at a time.


def _unit_of(weights: np.ndarray) -> float:
    """The weight of one row. Fractions far from 1, such as shares of a total or a survey's weights, count no rows."""
    mean = float(weights[weights > 0].mean()) if weights.any() else 1.0
    return mean if (weights % 1).any() and not 1 / _NEAR_ONE <= mean <= _NEAR_ONE else 1.0


def _is_stream(x: Any, y: Any, weights: Any, name: str) -> bool:
    if streams.is_stream(x) and (y is not None or weights is not None):
        raise ValueError(f"With a data set as `{name}`, labels and weights go in it, as (x, y, sample_weight).")
    return streams.is_stream(x)


def read(
    x: Any, y: Any, weights: Any, rows: int | None, split: bool
) -> tuple[tables.Table, Any, streams.Survey | None]:
    """The table with its weights and the labels that `fit` was given; and the survey of a stream that is read again.

    A `split` needs every row at hand.
    """
    survey = None
    if not _is_stream(x, y, weights, "x"):
        table = tables.read(x)
        if rows not in (None, len(table)):
            raise ValueError(f"num_examples={rows}, but `x` has {len(table)} rows. Leave num_examples out.")
    elif split:
        table, y, weights = tables.unpack(streams.in_content_order(streams.whole(x, "x", rows)), "x")
    else:
        table, y, weights = tables.unpack_sample(survey := streams.survey(x, "x", rows).read_again())
    return table.weighted(weights), y, None if survey is None or (survey.held and not survey.varies) else survey


@dataclasses.dataclass
class Training:
    """The rows that a posterior is about. With a `survey`, `examples` is only a sample of them.

    Attributes:
        given: The examples as they came, with any of weight zero, for knowledge that has arrays aligned with them.
    """

    predictor: Predictor
    examples: Examples
    survey: streams.Survey | None
    class_weight: dict[int, float] | str | None
    validation: Iterable[Examples] | None = None

    def __post_init__(self) -> None:
        self.given, self._factors, self._unit = self.examples, self._read_factors(), 1.0
        self._unit = _unit_of(self._weighed(self.examples).weights)
        self.mark(lambda examples: examples)
        if not self.examples.weights.any():
            raise ValueError("`class_weight` gives every row the weight 0.")
        if self.class_weight:
            checks.warn(
                "`class_weight` counts rows more or less than once, which shifts the predicted probabilities. For "
                "calibrated ones, leave it out and move the decision threshold."
            )

    def __len__(self) -> int:
        return len(self.examples) if self.survey is None else self.survey.rows

    @property
    def identity(self) -> object:
        if self.survey is not None:
            return self.survey.identity, self.class_weight
        return tf.nest.flatten(self.examples.features), *self.labelling

    @property
    def labelling(self) -> list[object]:
        labels = self.examples.labels
        return [labels, self.examples.weights, *(mask for mask in map(label_mask.counted, labels) if mask is not None)]

    def mark(self, marked: Callable[[Examples], Examples]) -> None:
        """Sets what adds the columns that further terms read. It sees all rows `given`, as aligned arrays need."""
        self._marked, examples = marked, self._weighed(marked(self.given))
        self.examples = examples.counted() if self.survey is None else examples

    def minibatches(self, batch_size: int, seed: int, examples: Examples | None = None) -> Minibatches:
        """Of these rows, or of other `examples` in their place."""
        predictor, examples, survey = self.predictor, examples or self.examples, self.survey
        if survey is not None:
            window = max(len(self), _WINDOW) if survey.held else len(examples) // 2
            batches: Minibatches = StreamedMinibatches(
                predictor,
                examples,
                batch_size,
                len(self),
                self._windows,
                seed,
                not survey.varies and not survey.ordered,
                window,
            )
        elif predictor.augmenting_ahead:
            windows = functools.partial(self._augmented, examples)
            batches = StreamedMinibatches(predictor, examples, batch_size, len(self), windows, seed, False, _WINDOW)
            batches.examples = examples
        else:
            batches = Minibatches(predictor, examples, batch_size)
        batches.validation = next(iter(self.validation or ()), None)
        batches.may_be_memorised = self.unseen is not None
        return batches

    @functools.cached_property
    def unseen(self) -> Examples | None:
        """Validation rows to calibrate on, if there is a frozen backbone, which may have memorised the others."""
        rows = None if self.predictor.encoder.backbone is None else next(iter(self.validation or ()), None)
        return rows if rows and np.count_nonzero(rows.weights) >= ENOUGH_TO_CORRECT else None

    def _augmenting(self, seed: int, window: int) -> contextlib.AbstractContextManager:
        key = tf.constant([randomness.derive(seed, "augmentation"), window])
        return augmentation.switched_on(self.predictor.augmenting_ahead, key)

    def _augmented(self, examples: Examples, size: int, seed: int, first: int) -> Iterator[Examples]:
        """Windows whose features are computed afresh. All chains or members share that work."""
        for number in itertools.count(first):
            window = examples.take(randomness.batches(seed, len(examples), size, number, 1)[0])
            with self._augmenting(seed, number):
                features = self.predictor.encoder.features(window.table)
            yield dataclasses.replace(window, features=features)

    def _windows(self, size: int, seed: int, first: int) -> Iterator[Examples]:
        assert self.survey is not None
        for number, window in enumerate(self.survey.windows(size, seed, first), first):
            with self._augmenting(seed, number):
                examples = self.predictor.examples(*tables.unpack(window, "x"), part=True)
            yield self._marked(self._weighed(examples))

    def _classes(self, examples: Examples) -> np.ndarray:
        heads, labels = self.predictor.heads, np.ma.getdata(examples.labels[0])
        classes = labels.argmax(-1) if heads[0].is_softmax and labels.dtype.kind == "f" else np.round(labels)
        if len(heads) > 1 or not heads[0].classifies or classes.size != len(examples):
            raise ValueError("`class_weight` needs one class per row. Use `sample_weight`.")
        return classes.ravel().astype(int)

    def _read_factors(self) -> np.ndarray | None:
        if not (given := self.class_weight):
            return None
        classes, factors = self._classes(self.examples), np.ones(max(2, self.predictor.heads[0].width))
        if given == "balanced":
            totals = np.bincount(classes, self.examples.weights, len(factors))
            return np.divide(totals[totals > 0].mean(), totals, factors, where=totals > 0)
        if not isinstance(given, Mapping):
            raise TypeError(f'`class_weight` must be "balanced" or a dict by class. Received: {given!r:.60}')
        labels = self.predictor.heads[0].classes or list(range(len(factors)))
        if unknown := set(given) - set(labels):
            raise ValueError(f"`class_weight` names {sorted(unknown, key=str)}, which are no classes of the network.")
        for key, value in given.items():
            factors[labels.index(key)] = checks.positive("class_weight", value, or_zero=True)
        return factors

    def _weighed(self, examples: Examples) -> Examples:
        factors = 1.0 if self._factors is None else self._factors[self._classes(examples)]
        return dataclasses.replace(examples, weights=examples.weights * factors / self._unit)


class Scored:
    """Labelled rows to score on, as runs of `Examples`. A long stream is read again for each use."""

    def __init__(self, predictor: Predictor, x: Any, y: Any, weights: Any, name: str, steps: int | None) -> None:
        self._predictor, self._stream, self._name, self._steps = predictor, x, name, steps
        self._held: list[Examples] | None = None
        if not _is_stream(x, y, weights, name):
            self._held = [predictor.examples(tables.read(x, name), y, weights, name)]

    @classmethod
    def of_validation(cls, predictor: Predictor, validation_data: Any, steps: int | None) -> Self:
        parts = validation_data if isinstance(validation_data, tuple | list) else (validation_data,)
        x, y, weights = keras.utils.unpack_x_y_sample_weight(tuple(parts))
        return cls(predictor, x, y, weights, "validation_data", steps)

    def __iter__(self) -> Iterator[Examples]:
        if self._held is not None:
            yield from self._held
            return
        count = 0
        for chunk in streams.chunks(self._stream, self._name, self._steps):
            examples = self._predictor.examples(*tables.unpack(chunk, self._name), self._name, part=True)
            count += 1
            yield examples
        self._held = [examples] if count == 1 else None


def _cut(rows: int, fraction: float) -> int:
    cut = int(rows * (1 - checks.fraction("validation_split", fraction)))
    if not 0 < cut < rows:
        raise ValueError(f"validation_split={fraction} leaves one side of {rows} rows empty.")
    return cut


def fitted_rows(table: tables.Table, survey: streams.Survey | None, fraction: float) -> tables.Table:
    """All those of a `fit`, to learn the groups from, without the `fraction` that is split off."""
    if survey is not None:
        raise ValueError("A model with `groups` needs all its rows at hand. Pass a DataFrame, and not this data set.")
    return table.take(slice(_cut(len(table), fraction))) if fraction else table


def split_off(examples: Examples, fraction: float) -> tuple[Examples, Examples]:
    """The last `fraction` of the rows become validation data, as in Keras."""
    cut = _cut(len(examples), fraction)
    if not examples.weights[:cut].any():
        raise ValueError(f"validation_split={fraction} leaves only rows of weight zero to fit.")
    return examples.take(slice(cut)), examples.take(slice(cut, None))
