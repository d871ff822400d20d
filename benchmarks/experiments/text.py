"""The default fit on sentences of SST-2: a GRU that is then distilled, and DistilBERT with LoRA.

DistilBERT needs keras-hub; see docs/networks.md. Run the GRU alone with `--only GRU`.
"""

import functools
from typing import Any

import keras
import numpy as np
import scipy.optimize
import scipy.special

from benchmarks.runner import Runner
from benchmarks.tasks import cifar, networks, sentences
from benchmarks.tasks.costs import against_plain, timed
from tfp_banana import measures


def add_arguments(parser: Any) -> None:
    parser.set_defaults(seeds=3)


def _scores(y: np.ndarray, p: np.ndarray, prefix: str = "") -> dict[str, float]:
    return {f"{prefix}accuracy, %": 100 * np.mean(p.argmax(1) == y), f"{prefix}NLL": measures.nll(y, p)}


def _tempered(net: keras.Model, text: sentences.Sentences) -> np.ndarray:
    """Its probabilities, with the temperature that suits the fifth of the rows on which it was stopped."""
    held = np.s_[-len(text.y) // 5 :]
    logits, scored = (
        net.predict(x, verbose=0) for x in (keras.tree.map_structure(lambda part: part[held], text.x), text.x_test)
    )
    factor = scipy.optimize.minimize_scalar(
        lambda factor: measures.nll(text.y[held], scipy.special.softmax(factor * logits, 1)), bounds=(0.05, 5)
    ).x
    return scipy.special.softmax(factor * scored, 1)


def run(runner: Runner) -> None:
    def distilled(case: str, seed: int) -> dict[str, float]:
        text = sentences.as_words(sentences.load(runner.data, 2000, seed, runner.validation))
        net = cifar.early_stopped(sentences.gru(), text.x, text.y)
        model = networks.classifier(sentences.gru(), text.x, text.y, seed)
        served, ratios = against_plain(
            net, functools.partial(model.export, verbose=False, distill=text.unlabeled), text.x_test
        )
        ours = measures.nll(text.y_test, served.serve(text.x_test)["probability"])
        one, whole = (each.evaluate(text.x_test, text.y_test, verbose=0) for each in (net, model))
        losses = {"NLL": ours, "the model's": whole, "one network's": one}
        return {**losses, "share of the gain": (one - ours) / (one - whole), **ratios}

    def fine_tuned(case: str, seed: int) -> dict[str, float]:
        text = sentences.as_word_pieces(sentences.load(runner.data, 500, seed, runner.validation))
        optimizer = keras.optimizers.Adam(5e-4)
        net, theirs = timed(lambda: cifar.early_stopped(sentences.distilbert(), text.x, text.y, optimizer, patience=2))
        baseline = _scores(text.y_test, _tempered(net, text), "Keras: ")
        model, ours = timed(lambda: networks.classifier(sentences.distilbert(), text.x, text.y, seed))
        return {**_scores(text.y_test, model.predict_proba(text.x_test)), **baseline, "× time": ours / theirs}

    runner.table("distillation", ["GRU"], distilled)
    runner.table("text", ["DistilBERT with LoRA"], fine_tuned)
