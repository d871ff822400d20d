"""A frozen ResNet-18 with a Bayesian linear head, told that the background does not matter."""

import argparse
from pathlib import Path
from typing import Any

import keras
import numpy as np

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import networks, resnet, scenes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--waterbirds", type=Path, help="the Waterbirds folder, in place of the pets")
    parser.add_argument("--masks", type=Path, help="CUB's segmentations; by default that folder inside Waterbirds")
    parser.add_argument("--weights", type=Path, help="model.safetensors of timm/resnet18.a1_in1k, if you have it")
    parser.add_argument("--side", type=int, default=128, help="images are resized to this many pixels a side")


def run(runner: Runner) -> None:
    options = runner.options
    backbone = resnet.resnet18(options.side, options.weights)

    def measure(case: str, seed: int) -> dict[str, Any]:
        if options.waterbirds:
            masks = options.masks or options.waterbirds / "segmentations"
            few, unlabeled, held = scenes.waterbirds(options.waterbirds, masks, runner.validation, options.side)
        else:
            few, unlabeled, held = scenes.pets(runner.data, runner.validation, options.side, seed)
        knowledge, callbacks = banana.knowledge.Ignore(unlabeled.background), []
        if "learned prior" in case:
            callbacks.append(banana.callbacks.PretrainPrior(knowledge, unlabeled.images))
        prior = banana.priors.FanIn() if "fixed" in case else None
        model = banana.BayesianModel(keras.Sequential([backbone, keras.layers.Dense(1)]), prior, seed)
        model.compile(loss=networks.BINARY)
        model.fit(few.images, few.y, callbacks=callbacks, verbose=0)
        right, groups = (model.predict_proba(held.images)[:, 0] > 0.5) == held.y, 2 * held.y + held.place
        worst = min(right[groups == group].mean() for group in np.unique(groups))
        return {"accuracy, %": 100 * right.mean(), "worst group, %": 100 * worst}

    name = f"{'waterbirds' if options.waterbirds else 'pets'}_{options.side}"
    table = runner.table(name, [*networks.WAYS[:2], "plain prior, fixed scales"], measure)
    if not runner.only:
        worst = table["worst group, %"].groupby(level=0).mean()
        gain = worst["learned prior"] - worst["plain prior"]
        report.verdict("the learned prior adds 15 points to the worst group", gain, gain >= 15)
        report.verdict("the worst group reaches 65%", worst["learned prior"], worst["learned prior"] >= 65)
