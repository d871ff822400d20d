"""A named number, or array of them, that is inferred along with the weights."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

Shape = tuple[int, ...]


class Unknown(NamedTuple):
    """Something that a likelihood leaves to be inferred, such as the size of the noise.

    Attributes:
        name: Its key in `given`, and in `posterior_draws`.
        shape: () for one number.
        constrain: Makes its value from a standard normal tensor of that shape, and so sets its prior. `tf.exp`
            gives a positive number that is near 1, give or take a factor of 2.7.
    """

    name: str
    shape: Shape = ()
    constrain: Callable[[tf.Tensor], tf.Tensor] = tf.identity
