"""Sets each head's target map from the labels of a `fit`."""

import numpy as np
import tensorflow as tf

from tfp_banana.data import gaps
from tfp_banana.fitting.state import State
from tfp_banana.prediction.heads import Head
from tfp_banana.prediction.predictor import Examples
from tfp_banana.support import checks

_TRIED_ROWS = 512


def adapt(state: State, examples: Examples) -> bool:
    """Fits each head to its labels, and says whether a target map has been replaced.

    Under a prior that is centred on a trained network, its units may stay.
    """
    predictor, trained = state.built, None
    replaced = [
        _frees_target(state, *own, examples.weights) for own in zip(predictor.heads, examples.labels, strict=True)
    ]
    if state.base._is_centred and any(head.takes_target and head.target is None for head in predictor.heads):
        mean = state.base._gaussians()[0]._arrays()[0].astype(predictor.dtype)
        features = examples.take(slice(_TRIED_ROWS)).features
        trained = predictor.outputs(*tf.nest.map_structure(tf.constant, (mean, features)))
    for i, (head, labels) in enumerate(zip(predictor.heads, examples.labels, strict=True)):
        head.adapt(labels, examples.weights, state.target == "log", trained and trained[i])
        if (names := examples.names[i]) and set(names) != set(head.names or []):
            head.names = names
    return any(replaced)


def _frees_target(state: State, head: Head, labels: np.ndarray, weights: np.ndarray) -> bool:
    """Opens a target map that does not suit these labels, unless the user or the prior has fixed it."""
    if state.target is None or head.target is None or not head.takes_target or state.base._is_centred:
        return False
    if np.size(head.target.scale) not in (1, labels.shape[-1]):
        return False  # `Head.adapt` refuses it.
    if head.target.suits(np.ma.getdata(labels), gaps.weights(labels, weights)):
        return False
    if is_free := isinstance(state.target, str) and state.prior._is_scale_free:
        head.target = None
    else:
        remedy = "Convert them, or make a new model and learn its prior with these labels."
        checks.warn(
            f"The labels, which run from {labels.min():.3g} to {labels.max():.3g}, are not on the scale of the "
            f"model's target map, {head.target}, so the fit may be far off. "
            + (remedy if isinstance(state.target, str) else "Leave `target` out, or give it their mean and spread.")
        )
    return is_free
