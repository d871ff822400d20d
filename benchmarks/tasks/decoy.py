"""DecoyMNIST: half of the training images are unlabeled, a third may get labels, and a sixth are for validation."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfp_banana import datasets, demo


class Split(NamedTuple):
    """The test part of `spare` is the validation images, with test-time decoys. The rest number training images."""

    images: datasets.Decoy
    spare: datasets.Decoy
    unlabeled: np.ndarray
    pool: np.ndarray

    def labelled(self, count: int) -> np.ndarray:
        """As many of each digit. Beyond the pool, unlabeled images get labels too."""
        rows = np.concatenate([self.pool, self.unlabeled])
        return np.concatenate([rows[self.images.y_train[rows] == digit][: count // 10] for digit in range(10)])


@functools.lru_cache(1)
def split(data: Path | None, seed: int) -> Split:
    """Without `data` the images are scikit-learn's digits."""
    full = demo.digits() if data is None else datasets.decoy_mnist(data / "mnist", seed)
    count, side = len(full.y_train), round(len(full.corners) ** 0.5)
    unlabeled, pool, spare = np.split(np.random.default_rng(seed).permutation(count), [count // 2, count * 5 // 6])
    images = full.clean_train[spare].reshape(-1, side, side), full.y_train[spare]
    return Split(full, datasets.decoy.plant(images, images, 4, seed), unlabeled, pool)
