"""How a table is split, and which of its rows get labels."""

import numpy as np
import pandas as pd

from tfp_banana.datasets import Task
from tfp_banana.knowledge import comparing
from tfp_banana.knowledge.conditions import Condition


def split(task: Task, validation: bool, held: float = 0.5) -> tuple[Task, Task]:
    """The rows to learn from and those to score on. To tune, the first part is split again."""
    order = np.random.default_rng(2024).permutation(len(task.y))
    test, train = np.split(order, [int(held * len(order))])
    return split(task.take(train), False, 0.35) if validation else (task.take(train), task.take(test))


def holds(condition: str, x: pd.DataFrame) -> np.ndarray:
    return Condition(condition)(lambda name: comparing.read(x[name].to_numpy()))


def labelled(task: Task, count: int, seed: int) -> Task:
    return task.take(np.random.default_rng(seed).permutation(len(task.y))[:count])


def unlabelled(task: Task, count: int, seed: int) -> Task:
    """The rows that `labelled` leaves."""
    return task.take(np.random.default_rng(seed).permutation(len(task.y))[count:])
