"""Reads the user's labels for one head."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from tfp_banana.data import alignment, frames, label_mask, tables
from tfp_banana.likelihoods.base import BadLabel, Columns
from tfp_banana.prediction.heads import Head
from tfp_banana.support.unknown import Shape


@contextlib.contextmanager
def naming(what: str, names: Sequence[object]) -> Iterator[None]:
    """Makes an error speak of `what` where it says `y`, and of a bad label's column if that has one of these names."""
    try:
        yield
    except ValueError as error:
        if isinstance(error, BadLabel) and error.column < len(names) and isinstance(names[error.column], str):
            what = f"The column {names[error.column]!r} of {what}"
        error.args = (str(error).replace("`y`", what),)
        raise


def read(
    head: Head,
    y: object,
    table: tables.Table,
    shape: Shape,
    columns: Columns,
    mask: np.ndarray | None,
    what: str = "`y`",
) -> np.ndarray:
    """`y` for the rows of `table`, checked against an output of `shape`, and still in the user's units.

    It is a masked array if any label could be left out: by the output's `mask`, the user or the likelihood, or as a
    missing one among several outputs.
    """
    y = alignment.by_name(frames.to_pandas(alignment.by_index(y, table.index, what)), head.names, what)
    with naming(what, list(y.columns) if isinstance(y, pd.DataFrame) else [getattr(y, "name", None)]):
        return _checked(head, y, table, shape, columns, mask)


def _checked(
    head: Head, y: object, table: tables.Table, shape: Shape, columns: Columns, mask: np.ndarray | None
) -> np.ndarray:
    labels, likelihood, trial = tables.to_array(y), head.likelihood, head.custom
    if labels.ndim == 0 or len(labels) != shape[0]:
        raise ValueError(
            f"The inputs and `y` have unequal lengths: {shape[0]} rows and "
            f"{len(labels) if labels.ndim else 'one'} labels. Give one label per row."
        )
    if head.classes and labels.size == len(labels):
        numbers = head.class_numbers(labels)
        counted = ~tables.is_missing(labels) & label_mask.along_first_axes(table.row_weights > 0, labels.shape)
        reason = f"the model was fitted on the classes {sorted(head.classes)[:30]}. Give labels as in its `classes_`."
        BadLabel.refuse(labels, counted & np.isnan(numbers), reason)
        labels = numbers
    labels = labels if labels.dtype.kind in "biuf" else likelihood._numbers(labels)
    left_out = [
        np.ma.getmaskarray(np.asanyarray(y)) if np.ma.is_masked(y) else None,
        likelihood._ignored(labels),
        missing := _missing(head, labels),
    ]
    if mask is not None and mask.shape == labels.shape[: mask.ndim]:
        left_out.append(label_mask.along_first_axes(~mask, labels.shape))
    masks = [name for name in left_out if name is not None]
    hidden = np.any([label_mask.along_first_axes(table.row_weights == 0, labels.shape), *masks], 0)
    shape = (shape[0], *(likelihood._label_shape(shape[1:]) if trial is None else trial.label_shape()))
    if missing is not None and hidden.all():
        labels = np.full(
            labels.shape, 1 / head.width if head.is_softmax and labels.shape == shape else likelihood._some_label
        )
    labels = label_mask.filled(labels, hidden)
    tables.check_finite(labels, "`y`", "Drop those rows; they can still serve as unlabeled data.")
    labels = np.asarray(likelihood.check_labels(labels.astype(np.float64), shape))
    likelihood._check_beside(
        np.where(hidden.reshape(labels.shape), 0, labels) if hidden.size == labels.size else labels, columns
    )
    if trial is not None and not head.takes_target:
        trial.check_support(labels, columns)
    return np.ma.masked_array(labels, np.any(masks, 0)) if masks else labels


def _missing(head: Head, labels: np.ndarray) -> np.ndarray | None:
    """The values of a one-hot row, and a time with its flag, are one label."""
    joint = head.is_softmax or head.likelihood._censors
    several = head.prefix or (not joint and head.mean_shape[-1:] > (1,))
    if not several or not (missing := np.isnan(labels)).any():
        return None
    if head.likelihood._censors or (joint and labels.shape[1:] == head.shape):
        return np.broadcast_to(missing.any(-1, keepdims=True), labels.shape)
    return missing
