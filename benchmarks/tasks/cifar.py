"""CIFAR-10, an ordinary small CNN, and the usual ways to train a network with Keras."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import scipy.special
from sklearn.metrics import roc_auc_score

import tfp_banana as banana
from benchmarks.tasks.networks import LOGITS
from tfp_banana import measures


class Images(NamedTuple):
    """`foreign` are images of another kind, on which a model should be unsure."""

    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    foreign: np.ndarray


def load(data: Path, rows: int, seed: int, validation: bool) -> Images:
    """The first 2,000 images of the test set serve for validation, and the rest for the test."""
    with np.load(data / "cifar10" / "cifar10_subset.npz") as file:
        x, y, x_test, y_test = (file[name] for name in ("x_train", "y_train", "x_test", "y_test"))
    chosen = np.random.default_rng(seed).permutation(len(x))[:rows]
    scored = np.s_[:2000] if validation else np.s_[2000:]
    digits = banana.datasets.decoy_mnist(data / "mnist", seed).clean_test[:1000].reshape(-1, 28, 28, 1)
    foreign = np.pad(digits, [(0, 0), (2, 2), (2, 2), (0, 0)]).repeat(3, -1)
    x, x_test = (part.astype("float32") / 255 for part in (x[chosen], x_test[scored]))
    return Images(x, y[chosen].ravel(), x_test, y_test[scored].ravel(), foreign)


def cnn(depth: int = 1) -> keras.Model:
    """Three stages of `depth` convolutions with batch normalisation, dropout and augmentation. 1 has 16,000 weights."""
    layers = keras.layers
    stack = [keras.Input((32, 32, 3)), layers.RandomFlip("horizontal"), layers.RandomTranslation(0.1, 0.1)]
    for filters in (16, 32, 32):
        for _ in range(depth):
            stack += [layers.Conv2D(filters, 3, padding="same"), layers.BatchNormalization(momentum=0.9), layers.ReLU()]
        stack.append(layers.MaxPooling2D())
    return keras.Sequential(
        [*stack, layers.AveragePooling2D(2), layers.Flatten(), layers.Dropout(0.2), layers.Dense(10)]
    )


def early_stopped(
    net: keras.Model, x: Any, y: np.ndarray, optimizer: object = "adam", patience: int = 5
) -> keras.Model:
    """Trained until the loss on the last fifth of the rows has not fallen for `patience` epochs."""
    net.compile(optimizer, LOGITS)
    stop = keras.callbacks.EarlyStopping(patience=patience, restore_best_weights=True)
    net.fit(x, y, epochs=300, validation_split=0.2, callbacks=[stop], verbose=0)
    return net


def draws_of(nets: list[keras.Model]) -> Callable[[np.ndarray], np.ndarray]:
    return lambda x: np.array([net.predict(x, 256, verbose=0) for net in nets])


def scores(images: Images, draws: Callable[[np.ndarray], np.ndarray], probability: np.ndarray | None = None) -> dict:
    """`draws` gives logits. The AUROC is that of the epistemic entropy, against the foreign images."""

    def epistemic(x: np.ndarray) -> np.ndarray:
        p = scipy.special.softmax(draws(x), -1)
        return scipy.special.entr(p.mean(0)).sum(1) - scipy.special.entr(p).sum(2).mean(0)

    p = scipy.special.softmax(draws(images.x_test), -1).mean(0) if probability is None else probability
    doubts = np.concatenate([epistemic(images.x_test[:1000]), epistemic(images.foreign)])
    return {
        "accuracy, %": 100 * np.mean(p.argmax(1) == images.y_test),
        "NLL": measures.nll(images.y_test, p),
        "ECE": measures.ece(images.y_test, p),
        "AUROC": roc_auc_score(np.arange(len(doubts)) >= 1000, doubts),
    }
