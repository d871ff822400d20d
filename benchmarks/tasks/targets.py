"""Three classifiers on real rows, and the posterior that every library is asked to sample."""

import dataclasses
from pathlib import Path
from typing import Any

import keras
import numpy as np

import tfp_banana as banana
from benchmarks.tasks import hospital, networks
from tfp_banana import datasets, demo

NAMES = ("8-32-1", "784-8-10", "CNN")
STRIDE = 2


@dataclasses.dataclass(frozen=True)
class Target:
    """ReLU layers with the kernels `kernels`, on the rows `x`. One output is a Bernoulli logit."""

    kernels: tuple[tuple[int, ...], ...]
    x: np.ndarray
    y: np.ndarray
    held: np.ndarray
    knowledge: Any

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """In the order of the flat weight vector."""
        return [shape for kernel in self.kernels for shape in (kernel, kernel[-1:])]

    @property
    def cuts(self) -> list[int]:
        return np.cumsum([np.prod(shape) for shape in self.shapes]).tolist()

    def first(self, rows: int) -> "Target":
        return dataclasses.replace(self, x=self.x[:rows], y=self.y[:rows])

    def model(self, prior: Any = None, seed: int = 0) -> banana.BayesianModel:
        *hidden, (_, outputs) = self.kernels
        if self.x.ndim == 2:
            net = networks.mlp(self.x.shape[1], tuple(width for _, width in hidden), outputs)
        else:
            layers = [keras.layers.Conv2D(k[-1], k[:2], STRIDE, activation="relu") for k in hidden]
            net = keras.Sequential(
                [keras.Input(self.x.shape[1:]), *layers, keras.layers.Flatten(), keras.layers.Dense(outputs)]
            )
        model = banana.BayesianModel(net, prior, seed=seed)
        loss = keras.losses.BinaryCrossentropy if outputs == 1 else keras.losses.SparseCategoricalCrossentropy
        model.compile(loss=loss(from_logits=True))
        return model

    def learn(self) -> banana.priors.Prior:
        """With fixed scales, so that the peers can be given the same density."""
        model = self.model()
        model.fit(self.x, callbacks=[banana.callbacks.PretrainPrior(self.knowledge)], verbose=0)
        return model.prior.with_learned_scales(False)


def load(name: str, data: Path) -> Target:
    if name == "8-32-1":
        pool, held = hospital.death(data, validation=False)
        x, x_held = (((part.x - pool.x.mean()) / pool.x.std()).to_numpy("float32") for part in (pool, held))
        rises, falls = ([pool.inputs.index(n) for n in names] for names in (hospital.RISES, hospital.FALLS))
        return Target(((8, 32), (32, 1)), x, pool.y, x_held[:200], banana.knowledge.Monotone(rises, falls))
    if name == "784-8-10":
        images = datasets.decoy_mnist(data / "mnist", 0)
        rows = images.x_train[:10_000], images.y_train[:10_000], images.x_test[:200]
        return Target(((784, 8), (8, 10)), *rows, banana.knowledge.Ignore(images.corners))
    images = demo.digits()
    x, x_held = (part.reshape(-1, 16, 16, 1) for part in (images.x_train, images.x_test[:200]))
    corners = banana.knowledge.Ignore(images.corners.reshape(16, 16))
    return Target(((3, 3, 1, 8), (3, 3, 8, 16), (144, 10)), x, images.y_train, x_held, corners)
