"""SST-2 and CIFAR-10, each with a summary of its scores and with foreign rows."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
from sklearn import linear_model

import tfp_banana as banana
from benchmarks.tasks import networks

Pair = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Problem:
    """`repeats` is how often each label and the summary count, which weakens the KL by as much."""

    train: Pair
    validation: Pair
    test: Pair
    unlabeled: np.ndarray
    foreign: np.ndarray
    summary: banana.summary.Summary
    net: Callable[[], keras.Model]
    repeats: float = 1.0


def small_cnn() -> keras.Model:
    layers = keras.layers
    stem = [layers.Conv2D(24, 4, 4, activation="relu"), layers.Conv2D(32, 3, activation="relu"), layers.MaxPool2D()]
    return keras.Sequential([keras.Input((32, 32, 3)), *stem, layers.Flatten(), layers.Dense(10)])


def sst2(data: Path, weak: bool) -> Problem:
    found = np.load(data / "sst2" / "minilm_embeddings.npz")
    raw, rng = found["x_train"].astype(np.float32), np.random.default_rng(0)
    mean, spread = raw.mean(0), (raw - raw.mean(0)).std()
    (x, y), validation, test = (((found[f"x_{p}"] - mean) / spread, found[f"y_{p}"]) for p in ("train", "dev", "test"))
    unlabeled, labelled = np.split(rng.permutation(len(y)), [1024])
    accuracy = linear_model.LogisticRegression(C=0.01).fit(x[labelled], y[labelled]).score(*validation)
    summary, net = banana.summary.from_accuracy(accuracy), functools.partial(networks.mlp, 384, 32, 2)
    parts = ((x[labelled], y[labelled]), validation, test, x[unlabeled], rng.permuted(validation[0], axis=0))
    return Problem(*parts, summary, net, 100 if weak else 1)


def cifar10(data: Path, imbalanced: bool) -> Problem:
    found = np.load(data / "cifar10" / "cifar10_subset.npz")
    digits = banana.datasets.decoy_mnist(data / "mnist").clean_test[:1000].reshape(-1, 28, 28)
    digits = np.pad(digits, [(0, 0), (2, 2), (2, 2)])[..., None]
    x, x_test, foreign = (
        (np.broadcast_to(images, (len(images), 32, 32, 3)).astype(np.float32) - 120) / 64
        for images in (found["x_train"], found["x_test"], 255 * digits)
    )
    y, labelled = found["y_train"], np.arange(1512, 10_000)
    summary = banana.summary.from_confidence([0.1] * 10, sure=0.05, likely=0.05)
    if imbalanced:
        rows = [labelled[y[labelled] == k] for k in range(10)]
        labelled = np.concatenate([own[: -(-len(own) // 2**k)] for k, own in enumerate(rows)])
        summary = banana.summary.from_class_fractions([0.1] * 10)
    parts = ((x[labelled], y[labelled]), (x[:1000], y[:1000]), (x_test, found["y_test"]), x[1000:1512], foreign)
    return Problem(*parts, summary, small_cnn)
