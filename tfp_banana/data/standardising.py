"""Brings inputs that are far from unit size to it, for a network that does not scale them itself."""

import dataclasses

import keras
import numpy as np

from tfp_banana.data import scaling
from tfp_banana.data.inputs import MOST_COLUMNS, Encoder, Schema
from tfp_banana.data.tables import Table
from tfp_banana.network.network import layers_of

_LARGE, _SMALL = 10.0, 0.05
_FEWEST_ROWS, _MOST_VALUES = 10, 2**20
_PASSING = (keras.layers.InputLayer, keras.layers.Flatten, keras.layers.Reshape, keras.layers.Dropout)
_READING = (
    *(keras.layers.Dense, keras.layers.RNN, keras.layers.Bidirectional),
    *(keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Conv3D),
)
_NEEDING_RAW = (
    *(keras.layers.Normalization, keras.layers.Rescaling, keras.layers.Discretization),
    *(keras.layers.Masking, keras.layers.Lambda),
)


def _first_step(layer: keras.Operation) -> keras.Operation | None:
    """None if the user's own code comes first, or if any step is a bare operation, which may read raw values."""
    if not isinstance(layer, keras.Model):
        return layer
    steps = layer.layers if isinstance(layer, keras.Sequential) else getattr(layer, "operations", [])
    if not all(isinstance(step, keras.layers.Layer) for step in steps):
        return None
    return next((_first_step(step) for step in steps if not isinstance(step, _PASSING)), None)


def _takes_any_unit(net: keras.layers.Layer) -> bool:
    first = _first_step(net)
    reads = first is not None and type(first) in _READING and first.trainable
    return reads and not any(isinstance(layer, _NEEDING_RAW) for layer in layers_of(net))


def schema_for(encoder: Encoder, net: keras.layers.Layer, table: Table) -> Schema:
    """That of the `encoder`, with the shift and scale that the rows of `table` need, if they need any."""
    schema, table = encoder.schema, table.counted()
    plain = encoder.preprocess is None and not encoder.discrete and schema.layout in ("tensor", "matrix")
    if not (plain and "float" in schema.fields[0].dtype and len(table) >= _FEWEST_ROWS and _takes_any_unit(net)):
        return schema
    size = sum(values.size for values in table.columns.values())
    features = encoder.features(table.take(slice(None, None, -(-size // _MOST_VALUES))), cached=False)
    values = features.reshape(-1, features.shape[-1]).astype(np.float64)
    is_signal = features.ndim > 2 or values.shape[1] > MOST_COLUMNS
    if is_signal and np.median(ranges := np.ptp(values, axis=0)) > ranges.max() / _LARGE:
        values = values.reshape(-1, 1)  # They share one unit, as pixels do.
    centres, scales = np.array([scaling.centre_and_scale(column) for column in values.T]).T
    if not len(varying := scales[scales > 0]):
        return schema
    if max(np.abs(centres).max(), varying.max()) <= _LARGE and (max if is_signal else min)(varying) >= _SMALL:
        return schema
    scales = np.where(scales > 0, scales, np.maximum(np.abs(centres), np.median(varying)))
    return dataclasses.replace(schema, shift=tuple(centres.tolist()), scale=tuple(scales.tolist()))
