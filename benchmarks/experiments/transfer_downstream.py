"""Posteriors under a moved prior, against those under a prior learned on the same network, and a plain one."""

from typing import Any

import keras
import numpy as np

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import problems

TARGETS = {
    "DecoyMNIST, wider": (32,),
    "DecoyMNIST, deeper": (16, 16),
    "income, wider": (128,),
    "income, deeper": (32, 32),
    "DecoyMNIST, CNN": None,
}
WAYS = ("plain", "learned there", "moved")
# Convolutions are slow on a CPU, so the CNN gets less than the defaults.
SHORT: dict[str, dict[str, int]] = {
    "pretraining": {"steps": 400},
    "transfer": {"draws": 8},
    "matching": {"batch_size": 128},
    "sampling": {"chains": 2, "burn_in": 600, "draws": 20},
}


def cnn() -> keras.Model:
    layers = [keras.layers.Reshape((28, 28, 1)), keras.layers.Conv2D(4, 4, 3, activation="relu")]
    return keras.Sequential([keras.Input((784,)), *layers, keras.layers.Flatten(), keras.layers.Dense(10)])


def run(runner: Runner) -> None:
    def measure(case: str, seed: int) -> dict[str, Any]:
        name, target, way = case.split(", ")
        problem, hidden = problems.load(name, runner.data, runner.validation, seed), TARGETS[f"{name}, {target}"]
        net, short = (cnn(), SHORT) if hidden is None else (problem.net(*hidden), dict.fromkeys(SHORT, {}))
        prior = problem.learn(net, seed, **short["pretraining"]) if way == "learned there" else None
        prior = banana.priors.FanIn() if way == "fixed scales" else prior
        if way == "moved":
            transfer = banana.PriorTransfer(problem.source(seed), net, seed=seed, **short["transfer"])
            transfer.fit(problem.unlabeled, verbose=0, **short["matching"])
            prior = transfer.prior
        model, (x, y) = problem.model(net, seed, prior), problem.held
        model.fit(*problem.few, callbacks=[banana.callbacks.SGHMC(**short["sampling"])], verbose=0)
        p = model.predict_proba(x)
        if name == "DecoyMNIST":
            return {"accuracy, %": 100 * np.mean(p.argmax(1) == y)}
        gap = abs(p[x.race == "White"].mean() - p[x.race == "Black"].mean())
        return {"accuracy, %": 100 * np.mean((p[:, 0] > 0.5) == y), "score gap": gap}

    cases = [f"{target}, {way}" for target in TARGETS for way in WAYS] + ["DecoyMNIST, deeper, fixed scales"]
    means = runner.table("transfer_downstream", cases, measure).groupby(level=0).mean()
    for target in TARGETS:
        if all(f"{target}, {way}" in means.index for way in WAYS):
            column = "score gap" if "income" in target else "accuracy, %"
            plain, direct, moved = (means[column][f"{target}, {way}"] for way in WAYS)
            kept = (moved - plain) / (direct - plain)
            report.verdict(f"{target}: keeps at least 0.8 of the gain in {column}", kept, kept >= 0.8)
