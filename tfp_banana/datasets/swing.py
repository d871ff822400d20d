"""The double pendulum with friction of "Controlling Neural Networks with Rule Representations"."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.integrate
import tensorflow as tf

from tfp_banana.datasets.sources import Task
from tfp_banana.support import checks

_STATE = ["theta1", "omega1", "theta2", "omega2"]
_START = (0.4725, 0.0, 0.3449, 0.0)
_M1, _M2, _G, _FRICTION = 1.0, 5.0, 9.81, 0.001  # Both arms are 1 m long.
_ROWS, _SPACING, _STEP = 30_000, 0.1, 0.005


def pendulum_energy(state: Any) -> tf.Tensor:
    """The energy in joules of states `(rows, 4)`, or of a dict or DataFrame of their columns."""
    named = isinstance(state, Mapping | pd.DataFrame)
    columns = [tf.convert_to_tensor(state[name]) for name in _STATE] if named else tf.unstack(state, 4, axis=-1)
    theta1, omega1, theta2, omega2 = columns
    potential = _G * ((_M1 + _M2) * (1 - tf.cos(theta1)) + _M2 * (1 - tf.cos(theta2)))
    kinetic = ((_M1 + _M2) * omega1**2 + _M2 * omega2**2) / 2 + _M2 * omega1 * omega2 * tf.cos(theta1 - theta2)
    return potential + kinetic


def _rates(state: Any, maths: Any) -> list[Any]:
    theta1, omega1, theta2, omega2 = state
    sine, coupling = maths.sin(theta1 - theta2), _M2 * maths.cos(theta1 - theta2)
    first = -_M2 * omega2**2 * sine - (_M1 + _M2) * _G * maths.sin(theta1) - _FRICTION * omega1
    second = _M2 * omega1**2 * sine - _M2 * _G * maths.sin(theta2) - _FRICTION * omega2
    determinant = (_M1 + _M2) * _M2 - coupling**2
    return [
        omega1,
        (_M2 * first - coupling * second) / determinant,
        omega2,
        ((_M1 + _M2) * second - coupling * first) / determinant,
    ]


@functools.cache
def _trajectory() -> np.ndarray:
    times = _SPACING * np.arange(_ROWS)
    return scipy.integrate.odeint(lambda state, _: _rates(state.tolist(), math), _START, times, rtol=1e-11, atol=1e-11)


def pendulum(horizon: float = _STEP) -> tuple[Task, Task, Task]:
    """A simulated swing of 3,000 s, seen every 0.1 s. `y` is the change of the state over `horizon` seconds.

    Returns 18,000 training, 3,000 validation and 9,000 test rows, in time order. Angles are in radians.
    """
    if checks.positive("horizon", horizon) > 10:
        raise ValueError(f"`horizon` is in seconds, and may be 10 at most. Received: horizon={horizon}")
    before = _trajectory()
    steps = math.ceil(horizon / _STEP)
    state, h = before.T, horizon / steps
    for _ in range(steps):  # Runge-Kutta, on all rows at once.
        slopes = [np.array(_rates(state, np))]
        for reach in (h / 2, h / 2, h):
            slopes.append(np.array(_rates(state + reach * slopes[-1], np)))
        state = state + h * np.average(slopes, 0, [1, 2, 2, 1])
    task = Task(pd.DataFrame(before, columns=_STATE, copy=True), state.T - before, list(_STATE))
    return task.take(slice(18_000)), task.take(slice(18_000, 21_000)), task.take(slice(21_000, None))
