"""An artefact that gives the label away in 1,000 CIFAR-10 images, the prior that removes it, and that prior's transfer.

At test the artefact is random. The knowledge also gets 2,000 more images, without their labels.
"""

import functools
from typing import Any

import keras
import numpy as np

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import cifar, networks
from benchmarks.tasks.costs import timed
from benchmarks.tasks.planted import PATCH, patched, striped

_LABELS = 1000
ARTEFACTS = {
    "a patch": (patched, banana.knowledge.Ignore(np.pad(np.ones((PATCH, PATCH), bool), (0, 32 - PATCH)))),
    "stripes": (
        striped,
        banana.knowledge.Invariant(lambda x: striped(x, np.random.default_rng(1).uniform(-9, 9, len(x)))),
    ),
}


def add_arguments(parser: Any) -> None:
    parser.set_defaults(seeds=3)


def _fit(net: keras.Model, images: cifar.Images, seed: int, *callbacks: Any, prior: Any = None) -> tuple:
    """The model, its accuracy in per cent, and the seconds of its fit."""
    x, y = images.x[:_LABELS], images.y[:_LABELS]
    model, seconds = timed(lambda: networks.classifier(net, x, y, seed, *callbacks, prior=prior))
    return model, 100 * np.mean(model.predict(images.x_test).argmax(1) == images.y_test), seconds


def run(runner: Runner) -> None:
    def images_of(case: str | None, seed: int) -> cifar.Images:
        images = cifar.load(runner.data, 3 * _LABELS, seed, runner.validation)
        if case is None:
            return images
        plant, chance = ARTEFACTS[case][0], np.random.default_rng(seed).integers(10, size=len(images.y_test))
        return images._replace(x=plant(images.x, images.y), x_test=plant(images.x_test, chance))

    @functools.cache
    def plain(case: str | None, seed: int) -> tuple:
        return _fit(cifar.cnn(), images_of(case, seed), seed)[1:]

    @functools.cache
    def informed(case: str, seed: int) -> tuple:
        images = images_of(case, seed)
        return _fit(cifar.cnn(), images, seed, banana.callbacks.PretrainPrior(ARTEFACTS[case][1], images.x))

    def removed(case: str, seed: int) -> dict[str, float]:
        clean, _ = plain(None, seed)
        misled, usual = plain(case, seed)
        model, accuracy, seconds = informed(case, seed)
        audited = banana.audit(model, ARTEFACTS[case][1], images_of(case, seed).x_test[:256]).iloc[0]
        return {
            "clean images": clean,
            "plain fit": misled,
            "with the prior": accuracy,
            "gap closed": (accuracy - misled) / (clean - misled),
            "× time": seconds / usual,
            "violation": audited["violation"],
        }

    def transferred(case: str, seed: int) -> dict[str, float]:
        (source, accuracy, _), images, deeper = informed(case, seed), images_of(case, seed), cifar.cnn(2)
        transfer = banana.PriorTransfer(source.prior, deeper, seed=seed)
        _, seconds = timed(lambda: transfer.fit(images.x, verbose=0))
        misled, moved = (_fit(deeper, images, seed, prior=prior)[1] for prior in (None, transfer.prior))
        kept = (moved - misled) / (accuracy - plain(case, seed)[0])
        return {"plain fit": misled, "with the prior": moved, "gain kept": kept, "transfer, s": seconds}

    for case in (case for case in ARTEFACTS if runner.only in case):
        mean = runner.table("artefacts", [case], removed).mean()
        report.verdict("the prior closes 85% of the gap", mean["gap closed"], mean["gap closed"] >= 0.85)
        report.verdict("it takes at most twice as long", mean["× time"], mean["× time"] <= 2)
        kept = runner.table("artefacts_transferred", [case], transferred, seeds=1).mean()["gain kept"]
        report.verdict("a deeper network keeps 80% of the gain", kept, kept >= 0.8)
