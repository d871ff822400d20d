"""Digits with a shortcut that is a direction and not a set of pixels: a watermark, or the brightness."""

from pathlib import Path

import keras
import numpy as np

from benchmarks.tasks import decoy, networks
from benchmarks.tasks.problems import Problem
from tfp_banana.knowledge import Invariant

HIDDEN = 16


def pattern(kind: str, pixels: int) -> np.ndarray:
    signs = np.random.default_rng(2026).choice([-0.5, 0.5], pixels)
    return (signs if kind == "watermark" else np.ones(pixels)).astype(np.float32)


def load(kind: str, data: Path | None, validation: bool, seed: int, clean: bool = False) -> Problem:
    """Each image gets the pattern times an amplitude within ±0.5, which gives the digit away except in held-out rows.

    The images with a "brightness" are pooled to half their side, and keep their shape.
    """
    split, rng = decoy.split(data, seed), np.random.default_rng(seed)
    full, few, side = split.images, split.labelled(500), round(len(split.images.corners) ** 0.5)

    def shaped(images: np.ndarray) -> np.ndarray:
        return images if kind == "watermark" else images.reshape(-1, side // 2, 2, side // 2, 2, 1).mean((2, 4))

    shape = shaped(full.clean_test[:1]).shape[1:]
    direction = pattern(kind, int(np.prod(shape))).reshape(shape)

    def added(images: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
        return images + np.multiply.outer(amplitudes.astype(np.float32), direction)

    def marked(images: np.ndarray, digits: np.ndarray) -> np.ndarray:
        return added(shaped(images), (digits / 9 - 0.5) * (not clean))

    def again(images: np.ndarray) -> np.ndarray:
        return added(images, np.random.default_rng(seed).uniform(-0.5, 0.5, len(images)))

    unlabeled, x = (marked(full.clean_train[rows], full.y_train[rows]) for rows in (split.unlabeled, few))
    test, spare = (
        (marked(own.clean_test, rng.integers(10, size=len(own.y_test))), own.y_test) for own in (full, split.spare)
    )
    rows = unlabeled, (x, full.y_train[few]), spare if validation else test, spare
    return Problem(Invariant(again), *rows, networks.LOGITS, (direction.size, 10), HIDDEN)


def cnn(shape: tuple[int, ...]) -> keras.Model:
    layers = [keras.layers.Conv2D(8, 4, 2, activation="relu")]
    return keras.Sequential([keras.Input(shape), *layers, keras.layers.Flatten(), keras.layers.Dense(10)])
