"""Keras' ways to pass labelled rows: data sets, class weights and a validation split."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from tfp_banana import checks, tables
from tfp_banana.predictor import Examples, Predictor


def read_labelled(x: Any, y: Any, weights: Any, name: str, rows: int | None = None, steps: Any = None) -> Any:
    """The table, labels and row weights of arrays or of a data set."""
    if not tables.is_stream(x):
        table = tables.read(x, name)
        if rows not in (None, len(table)):
            raise ValueError(f"num_examples={rows}, but `{name}` has {len(table)} rows. Leave num_examples out.")
        return table, y, weights
    if y is not None or weights is not None:
        raise ValueError(f"With a data set as `{name}`, labels and weights go in it, as (x, y, sample_weight).")
    return tables.read_stream(x, name, rows, steps, sort=True)


def weigh_classes(examples: Examples, predictor: Predictor, class_weight: dict[int, float]) -> Examples:
    head, labels = predictor.heads[0], examples.labels[0]
    categorical = head.is_softmax
    classes = labels.argmax(-1) if categorical and labels.dtype.kind == "f" else np.round(labels)
    if len(predictor.heads) > 1 or not head.classifies or classes.size != len(examples):
        raise ValueError("`class_weight` needs one class per row. Use `sample_weight`.")
    if unknown := set(class_weight) - set(range(max(2, head.width))):
        raise ValueError(f"`class_weight` names {sorted(unknown, key=str)}, which are no classes of the network.")
    warnings.warn(
        "`class_weight` counts rows more or less than once, which shifts the predicted probabilities. For "
        "calibrated ones, leave it out and move the decision threshold.",
        stacklevel=3,
    )
    factors = {key: checks.positive("class_weight", value, or_zero=True) for key, value in class_weight.items()}
    weights = examples.weights * [factors.get(int(label), 1.0) for label in classes.flat]
    return dataclasses.replace(examples, weights=weights)


def split_off(examples: Examples, fraction: float) -> tuple[Examples, Examples]:
    """The last `fraction` of the rows become validation data, as in Keras."""
    cut = int(len(examples) * (1 - checks.fraction("validation_split", fraction)))
    if not 0 < cut < len(examples):
        raise ValueError(f"validation_split={fraction} leaves one side of {len(examples)} rows empty.")
    return examples.take(slice(cut)), examples.take(slice(cut, None))
