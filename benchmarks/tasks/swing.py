"""A double pendulum, simulated and measured, whose energy cannot grow."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfp_banana import datasets
from tfp_banana.datasets import Task
from tfp_banana.knowledge import NonIncreasing

LABELS = 50


def measured_pendulum(data: Path) -> tuple[Task, Task, Task]:
    """A real swing, 0.1 s ahead, with angles from the lowest point. Its seconds are dealt out in turn.

    The swing dies down, so a split in time order would test only on the smallest motions.
    """
    x = pd.read_csv(data / "double_pendulum" / "free_swing_100hz.csv").drop(columns="t") - [np.pi, 0, np.pi, 0]
    task = Task(x.iloc[:-10], (x.shift(-10) - x).to_numpy()[:-10], list(x))
    second, tick = np.divmod(np.arange(len(task.y)), 100)
    train, validation, test = (
        task.take(np.flatnonzero(np.isin(second % 5, own) & (tick < 90))) for own in ([0, 2, 4], [1], [3])
    )
    return train, validation, test


def measured_energy(state: dict[str, Any]) -> tf.Tensor:
    """Joules, with the rigid arms' masses, lengths and moments of inertia as the data set gives them."""
    m1, m2, a1, a2, length, i1, i2, g = (
        0.093844,
        0.137596,
        0.108565,
        0.116779,
        0.172719,
        4.37529e-4,
        1.26883e-3,
        9.80858,
    )
    t1, w1, t2, w2 = (state[name] for name in ("theta1", "omega1", "theta2", "omega2"))
    kinetic = ((m1 * a1**2 + m2 * length**2 + i1) * w1**2 + (m2 * a2**2 + i2) * w2**2) / 2
    kinetic += m2 * length * a2 * w1 * w2 * tf.cos(t1 - t2)
    return kinetic + g * ((m1 * a1 + m2 * length) * (1 - tf.cos(t1)) + m2 * a2 * (1 - tf.cos(t2)))


def load(data: Path | None, horizon: float | None) -> tuple[tuple[Task, Task, Task], NonIncreasing]:
    """The training, validation and test rows, and the law. A `horizon` in seconds simulates; None is the real swing."""
    if horizon is None:
        return measured_pendulum(data), NonIncreasing(measured_energy, change=True)
    return datasets.pendulum(horizon), NonIncreasing(datasets.pendulum_energy, change=True)
