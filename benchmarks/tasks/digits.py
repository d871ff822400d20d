"""MNIST 3 against 5, pooled to 14×14 and standardised. The last 2,000 training images are for validation."""

from pathlib import Path

import numpy as np

import tfp_banana as banana

SPARE = 2000


def threes_and_fives(images: np.ndarray, digits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As many of each. MNIST has 53% threes, which a symmetric summary would contradict."""
    fives = np.flatnonzero(digits == 5)
    rows = np.random.default_rng(0).permutation(np.r_[fives, np.flatnonzero(digits == 3)[: len(fives)]])
    return images[rows], digits[rows] == 5


def shrunk(images: np.ndarray) -> np.ndarray:
    return images.reshape(-1, 14, 2, 14, 2).mean((2, 4)).reshape(len(images), -1)


def load(folder: Path, validation: bool) -> tuple[np.ndarray, ...]:
    data = banana.datasets.decoy_mnist(folder / "mnist")
    pairs = ((data.clean_train, data.y_train), (data.clean_test, data.y_test))
    (x, y), held = (threes_and_fives(*pair) for pair in pairs)
    x_test, y_test = (x[-SPARE:], y[-SPARE:]) if validation else held
    centre = shrunk(x).mean(0)
    x, x_test = ((shrunk(images) - centre) / (shrunk(x) - centre).std() for images in (x, x_test))
    return x, y, x_test, y_test
