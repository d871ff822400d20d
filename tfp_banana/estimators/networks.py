"""The network that an estimator builds."""

import keras

from tfp_banana.support import checks

_MANY_ROWS, _DRAWS = 2000, 200


def units_for(rows: int) -> int:
    return 32 if rows <= _MANY_ROWS else 64


def check_size(width: int, hidden: int, outputs: int) -> None:
    size = 4 * _DRAWS * hidden * (width + 1 + 2 * outputs)
    checks.within_memory(f"The draws of {hidden:,} units on {width:,} features", size, "Lower `hidden`.")


def with_linear_path(width: int, hidden: int, outputs: int) -> keras.Model:
    """One layer of ReLUs, and a path around them.

    Both start from the same weights, so that the prior's learned scale for an input switches it off in both.
    """
    start = keras.Input((width,))
    units = keras.layers.Dense(hidden, name="hidden")(start)
    straight = keras.layers.Dense(outputs, use_bias=False, name="linear")(units)
    bent = keras.layers.Dense(outputs, name="output")(keras.layers.ReLU(name="relu")(units))
    return keras.Model(start, keras.layers.Add(name="sum")([straight, bent]), name="network")
