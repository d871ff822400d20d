"""The four tasks of "Bayesian Neural Networks with Domain Knowledge Priors", and income, in one form."""

import copy
import dataclasses
import functools
from pathlib import Path
from typing import Any

import keras
import numpy as np

import tfp_banana as banana
from benchmarks.tasks import census, decoy, hospital, networks, splits, swing
from tfp_banana import datasets
from tfp_banana.knowledge import Ignore, Rule

PAPER = ("DecoyMNIST", "employment", "hypotension", "pendulum")
LABELS = 100


@dataclasses.dataclass(eq=False)
class Problem:
    """`few` are the labelled rows, `held` those to score on, and `spare` those that a baseline may tune on.

    Each is a pair (x, y). `hidden` is the width of the usual network.
    """

    knowledge: Any
    unlabeled: Any
    few: tuple[Any, np.ndarray]
    held: tuple[Any, np.ndarray]
    spare: tuple[Any, np.ndarray]
    loss: Any
    shape: tuple[int, int]
    hidden: int = 32
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict)

    def within(self, tolerance: float | None) -> "Problem":
        """The same, with that tolerance for its knowledge."""
        knowledge = copy.copy(self.knowledge)
        knowledge.tolerance = tolerance
        return dataclasses.replace(self, knowledge=knowledge)

    def net(self, *hidden: int) -> keras.Model:
        return networks.mlp(self.shape[0], hidden or self.hidden, self.shape[1])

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


def decoy_mnist(data: Path | None, validation: bool, seed: int, labels: int = 500, clean: bool = False) -> Problem:
    """With `clean` the images have no decoy."""
    split = decoy.split(data, seed)
    full, few, prefix = split.images, split.labelled(labels), "clean" if clean else "x"
    x = getattr(full, f"{prefix}_train")
    test, spare = ((getattr(own, f"{prefix}_test"), own.y_test) for own in (full, split.spare))
    rows = x[split.unlabeled], (x[few], full.y_train[few]), spare if validation else test, spare
    return Problem(Ignore(full.corners), *rows, networks.LOGITS, (len(full.corners), 10), 8)


@functools.cache
def load(name: str, data: Path | None, validation: bool, seed: int, horizon: float = 0.1) -> Problem:
    """A name such as "pendulum within 0.02" gives the knowledge that tolerance."""
    task, _, tolerance = name.partition(" within ")
    if tolerance:
        return load(task, data, validation, seed, horizon).within(float(tolerance))
    if name == "DecoyMNIST":
        return decoy_mnist(data, validation, seed)
    knowledge: Any = census.PARITY
    if name == "pendulum":
        (pool, spare, test), knowledge = swing.load(data, horizon)
        held = spare if validation else test
    elif name == "hypotension":
        (pool, held), knowledge = hospital.hypotension(data, validation, seed), Rule(datasets.CLINICAL_RULE, then=1)
        spare = hospital.hypotension(data, True, seed)[1]
    else:
        pool, held = census.load(name, data, validation)
        spare = splits.unlabelled(pool, LABELS, seed)
    few = splits.labelled(pool, swing.LABELS if name == "pendulum" else LABELS, seed)
    tabular = banana.preprocessing.Tabular(pool.categorical).adapt(pool.x[pool.inputs])
    loss, arguments = networks.BINARY, {"preprocess": tabular}
    if name == "pendulum":
        loss, arguments["target"] = "mse", (few.y.mean(0), few.y.std(0))
    rows = ((part.x, part.y) for part in (few, held, spare))
    return Problem(knowledge, pool.x, *rows, loss, (tabular.width, pool.y[0].size), arguments=arguments)
