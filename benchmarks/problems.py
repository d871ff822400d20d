"""The four tasks of "Bayesian Neural Networks with Domain Knowledge Priors", and income, in one form."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import keras
import numpy as np

import tfp_banana as banana
from benchmarks import harness, models, tasks
from tfp_banana import datasets
from tfp_banana.knowledge import Ignore, NonIncreasing, Parity, Rule

PAPER = ("DecoyMNIST", "employment", "hypotension", "pendulum")
PARITY = Parity("race", between=["Black", "White"])


@dataclasses.dataclass(eq=False)
class Problem:
    """`few` and `held` are pairs (x, y). `hidden` is the width of the usual network."""

    knowledge: Any
    unlabeled: Any
    few: tuple[Any, np.ndarray]
    held: tuple[Any, np.ndarray]
    loss: Any
    shape: tuple[int, int]
    hidden: int = 32
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict)

    def net(self, *hidden: int) -> keras.Model:
        return harness.mlp(self.shape[0], hidden or self.hidden, self.shape[1])

    def model(self, net: keras.Model, seed: int, prior: Any = None) -> banana.BayesianModel:
        model = banana.BayesianModel(net, prior, seed=seed, **self.arguments)
        model.compile(loss=self.loss)
        return model

    def learn(self, net: keras.Model, seed: int, **settings: Any) -> banana.priors.Prior:
        model = self.model(net, seed)
        model.fit(self.unlabeled, callbacks=[banana.callbacks.PretrainPrior(self.knowledge, **settings)], verbose=0)
        return model.prior

    @functools.cache  # noqa: B019  `load` keeps every problem anyway.
    def source(self, seed: int) -> banana.priors.Prior:
        """The prior of the usual network."""
        return self.learn(self.net(), seed)

    def measure(self, net: keras.Model, prior: Any) -> dict[str, float]:
        """The violation of 50 draws of a prior on held-out rows, and the typical spread of one over those rows."""
        x, model = self.held[0], self.model(net, 0, prior)
        x = x[:500] if isinstance(x, np.ndarray) else x
        spread = np.median(np.sqrt(model.predict_draws(x, "prior", draws=50).var(1).mean(-1)))
        return {"φ": banana.audit(model, self.knowledge, x, source="prior").draws_mean.iloc[0], "spread": spread}


def decoy(data: Path, validation: bool, seed: int) -> Problem:
    """50 labels a class and 30,000 unlabeled images. To tune, spare training images get test-time decoys."""
    full = held = datasets.decoy_mnist(data / "mnist", seed)
    unlabeled, pool, spare = np.split(np.random.default_rng(seed).permutation(60_000), [30_000, 50_000])
    few = np.concatenate([pool[full.y_train[pool] == digit][:50] for digit in range(10)])
    if validation:
        images = (full.clean_train[spare].reshape(-1, 28, 28), full.y_train[spare])
        held = datasets.decoy.plant(images, images, 4, seed)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    rows = full.x_train[unlabeled], (full.x_train[few], full.y_train[few]), (held.x_test, held.y_test)
    return Problem(Ignore(full.corners), *rows, loss, (784, 10), 8)


@functools.cache
def load(name: str, data: Path, validation: bool, seed: int, horizon: float = 0.1) -> Problem:
    if name == "DecoyMNIST":
        return decoy(data, validation, seed)
    knowledge: Any = PARITY
    if name == "pendulum":
        parts, knowledge = datasets.pendulum(horizon), NonIncreasing(datasets.pendulum_energy, change=True)
        pool, held = parts[0], parts[1 if validation else 2]
    elif name == "hypotension":
        (pool, held), knowledge = tasks.hypotension(data, validation, seed), Rule(datasets.CLINICAL_RULE, then=1)
    else:
        task = tasks.acs_income(data) if name == "income" else datasets.acs_employment(data / "acs_pums")
        pool, held = tasks.split(task, validation)
    few = tasks.labelled(pool, 50 if name == "pendulum" else 100, seed)
    tabular = banana.preprocessing.Tabular(pool.categorical).adapt(pool.x[pool.inputs])
    loss, arguments = models.BINARY, {"preprocess": tabular}
    if name == "pendulum":
        loss, arguments["target"] = "mse", (few.y.mean(0), few.y.std(0))
    shape = tabular.width, pool.y[0].size
    return Problem(knowledge, pool.x, (few.x, few.y), (held.x, held.y), loss, shape, arguments=arguments)
