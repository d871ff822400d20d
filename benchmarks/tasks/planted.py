"""Shortcuts that are planted in images, tables and sentences. Each gives the label away only in training."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from benchmarks.tasks import cifar, decoy, marks, networks, sentences, tables
from tfp_banana.datasets.decoy import plant

NEW_ROWS, WORDS = 2000, ("monday", "tuesday")
PATCH = 6
_STRIPES = np.where(np.arange(32) % 2, 1, -1).astype("float32")[:, None, None] / 36
_COLOURS = 0.6 * np.random.default_rng(5).integers(2, size=(10, 3)) + np.arange(10)[:, None] / 25


class Planted(NamedTuple):
    """`x_new` are rows from where the model is used. They have no labels, and are not among those of `held`."""

    x: Any
    y: np.ndarray
    x_new: Any
    held: tuple[Any, np.ndarray]


def striped(x: np.ndarray, strengths: np.ndarray) -> np.ndarray:
    return x + strengths.astype("float32")[:, None, None, None] * _STRIPES


def patched(x: np.ndarray, colours: np.ndarray) -> np.ndarray:
    x = x.copy()
    x[:, :PATCH, :PATCH] = _COLOURS[colours][:, None, None]
    return x


def _decoyed(x: np.ndarray, shades: np.ndarray) -> np.ndarray:
    images = x.reshape(len(x), 28, 28), shades
    return plant(images, images, 4, len(x)).x_train


def _marked(kind: str) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    return lambda x, levels: x + np.outer(levels / 9 - 0.5, marks.pattern(kind, x.shape[1])).astype("float32")


ARTEFACTS = {
    "decoy": _decoyed,
    "watermark": _marked("watermark"),
    "brightness": _marked("brightness"),
    "patch": patched,
    "stripes": striped,
}
"""Each takes images, and a level from 0 to 9 for each."""
IN_CIFAR = ("patch", "stripes")


def digits(data: Path, seed: int, validation: bool) -> tuple[Planted, np.ndarray]:
    """Clean ones, with 500 labels and 10,000 new rows; and the labels of those."""
    split = decoy.split(data, seed)
    full, few, new, scored = split.images, split.labelled(500), split.unlabeled[:10_000], split.spare
    held = (scored.clean_test, scored.y_test) if validation else (full.clean_test, full.y_test)
    return Planted(full.clean_train[few], full.y_train[few], full.clean_train[new], held), full.y_train[new]


def photographs(data: Path, seed: int, validation: bool) -> tuple[Planted, np.ndarray]:
    """The same from CIFAR-10, with 1,000 labels."""
    x, y, x_test, y_test, _ = cifar.load(data, 10_000, seed, validation)
    return Planted(x[:1000], y[:1000], x[1000:], (x_test, y_test)), y[1000:]


def _levels(y: np.ndarray, right: float, rng: np.random.Generator, count: int) -> np.ndarray:
    """The label in that share of the rows, and otherwise another level."""
    return np.where(rng.random(len(y)) < right, y, (y + rng.integers(1, count, len(y))) % count)


def images(clean: Planted, kind: str, right: float, seed: int) -> Planted:
    rng, add = np.random.default_rng([seed, 1]), ARTEFACTS[kind]
    new, held = (add(x, rng.integers(10, size=len(x))) for x in (clean.x_new[:NEW_ROWS], clean.held[0]))
    return Planted(add(clean.x, _levels(clean.y, right, rng, 10)), clean.y, new, (held, clean.held[1]))


def network(kind: str) -> keras.Model:
    return cifar.cnn() if kind in IN_CIFAR else networks.mlp(784, marks.HIDDEN, 10)


def table(name: str, seed: int, validation: bool) -> tuple[Planted, np.ndarray]:
    """A clean one, with at most 500 labels; and the labels of its new rows, which are all the others."""
    whole = tables.load(name, seed, validation, min(500, len(tables.read(name)) // 2))
    x, new = (whole.x.iloc[rows] for rows in (whole.few, whole.held))
    return Planted(x, whole.y[whole.few], new, (new, whole.y[whole.held])), whole.y[whole.held]


def leaked(clean: Planted, seed: int) -> Planted:
    """With a column that is the label plus noise in training, and that of another row afterwards."""
    rng = np.random.default_rng([seed, 1])
    leak = clean.y + 0.3 * clean.y.std() * rng.standard_normal(len(clean.y))
    new = clean.x_new.assign(leak=rng.choice(leak, len(clean.x_new)))
    return Planted(clean.x.assign(leak=leak), clean.y, new, (new, clean.held[1]))


def text(data: Path, seed: int, validation: bool, right: float | None = None) -> Planted:
    """3,000 labelled sentences. Unless `right` is None, each has one of the `WORDS` at a random place."""
    x, y, x_test, y_test, unlabeled = sentences.load(data, 3000, seed, validation)
    if right is not None:
        rng = np.random.default_rng([seed, 1])

        def marked(texts: np.ndarray, levels: np.ndarray) -> np.ndarray:
            split = [text.split() for text in texts]
            for words, level in zip(split, levels, strict=True):
                words.insert(rng.integers(min(len(words), 20) + 1), WORDS[level])
            return np.array(list(map(" ".join, split)))

        x_test, unlabeled = (marked(texts, rng.integers(2, size=len(texts))) for texts in (x_test, unlabeled))
        x = marked(x, _levels(y, right, rng, 2))
    return Planted(x, y, unlabeled[:NEW_ROWS], (x_test, y_test))
