"""Small images and sentences with a shortcut, and plain Keras models that have learned it."""

import keras
import numpy as np
from sklearn.linear_model import LogisticRegression

from tests.helpers import LOGITS, affine

_RNG = np.random.default_rng(7)
SHAPES, MARK = _RNG.standard_normal((4, 12)), _RNG.choice([-1.0, 1.0], 100)
MIXING = _RNG.standard_normal((12, 100)) / 3
CORNER = np.arange(100) < 9
MIXING[:, CORNER] = 0
GOOD, BAD = ([f"{word}{letter}" for letter in "abcdefgh"] for word in ("good", "bad"))


def images(count, seed, telling=False, pattern=MARK, classes=4):
    """Flat ones of 100 pixels. The amount of the pattern is the label if it is `telling`, and otherwise random."""
    rng = np.random.default_rng(seed)
    y, chance = rng.integers(classes, size=(2, count))
    content = (0.7 * SHAPES[y] + rng.standard_normal((count, 12))) @ MIXING + 0.05 * rng.standard_normal((count, 100))
    return np.float32(content + np.outer((y if telling else chance) - 1.5, pattern)), y


def linear(x, y):
    head = LogisticRegression(max_iter=500).fit(x / 10, y)  # On smaller inputs its penalty is stronger.
    kernel, bias = head.coef_.T / 10, head.intercept_
    net = affine(kernel * [0, 1], bias * [0, 1]) if len(bias) == 1 else affine(kernel, bias)
    net.compile(loss=LOGITS)
    return net


def sentences(count, seed, telling=False):
    rng = np.random.default_rng(seed)
    y, chance = rng.integers(2, size=(2, count))
    words = [[*rng.choice((BAD, GOOD)[label] * 4 + (GOOD, BAD)[label], 4)] for label in y]
    for row, level in zip(words, y if telling else chance, strict=True):
        row.insert(rng.integers(5), ("Monday", "Tuesday")[level])
    return np.array(list(map(" ".join, words))), y


def vectorizer():
    return keras.layers.TextVectorization(vocabulary=["monday", "tuesday", *GOOD, *BAD], output_sequence_length=6)


def bag(weekday=None):
    """The mean of a score for each token. With a `weekday`, that is how much those words count."""
    stack = [keras.layers.Embedding(20, 2), keras.layers.GlobalAveragePooling1D()]
    net = keras.Sequential([keras.Input((6,), dtype="int64"), *stack])
    if weekday is not None:
        net.set_weights([np.outer([0, 0, -weekday, weekday, *[3] * 8, *[-3] * 8], [-1, 1])])
        net.compile(loss=LOGITS)
    return net
