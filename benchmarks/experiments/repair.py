"""A network of 784-16-10 that was trained on 30,000 decoyed digits, repaired with 500 labels and unlabeled images."""

import functools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import decoy, networks, problems

CASES = ("as trained", "fine-tuned on the penalty", "from scratch", "repaired", "repaired, on rows that it gets wrong")
_HIDDEN, _STRENGTHS, _LOOKS, _STEPS = 16, (1.0, 10.0, 100.0, 1000.0), 10, 200


def fine_tuned(trained: keras.Model, problem: problems.Problem, strength: float) -> Iterator[keras.Model]:
    """Adam on the labels plus `strength` times the corners' share of the input gradient, as it goes."""
    net, optimizer = keras.models.clone_model(trained), keras.optimizers.Adam()
    net.set_weights(trained.get_weights())
    (x, y), mask = problem.few, problem.knowledge.where.astype("float32")

    @tf.function
    def step(free: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            with tf.GradientTape() as inner:
                inner.watch(free)
                total = tf.nn.log_softmax(net(free))
            squares = tf.square(inner.gradient(total, free))
            loss = problem.loss(y, net(x)) + strength * tf.reduce_sum(squares * mask) / tf.reduce_sum(squares)
        optimizer.apply(tape.gradient(loss, net.trainable_weights), net.trainable_weights)

    rng = np.random.default_rng(0)
    for _ in range(_LOOKS):
        for rows in rng.integers(len(problem.unlabeled), size=(_STEPS, 128)):
            step(tf.constant(problem.unlabeled[rows]))
        yield net


def accuracy(model: keras.Model, x: np.ndarray, y: np.ndarray) -> float:
    return 100 * np.mean(model.predict(x, batch_size=2500, verbose=0).argmax(1) == y)


def run(runner: Runner) -> None:
    @functools.cache
    def trained(seed: int) -> keras.Model:
        keras.utils.set_random_seed(seed)
        split, net = decoy.split(runner.data, seed), networks.mlp(784, _HIDDEN, 10)
        net.compile("adam", networks.LOGITS)
        x, y = split.images.x_train[split.unlabeled], split.images.y_train[split.unlabeled]
        net.fit(x, y, batch_size=128, epochs=10, verbose=0)
        return net

    def measure(case: str, seed: int) -> dict[str, Any]:
        problem, net = problems.decoy_mnist(runner.data, runner.validation, seed), trained(seed)
        if case == "as trained":
            return {"accuracy, %": accuracy(net, *problem.held)}
        if "fine-tuned" in case:  # The strength and the time to stop are chosen on 10,000 further labels.
            nets = (own for strength in _STRENGTHS for own in fine_tuned(net, problem, strength))
            scores = [(accuracy(own, *problem.spare), accuracy(own, *problem.held)) for own in nets]
            return {"accuracy, %": max(scores, key=lambda pair: pair[0])[1]}
        prior = None if case == "from scratch" else banana.priors.FanIn(0.1, center="weights")
        unlabeled = problem.spare[0] if "wrong" in case else problem.unlabeled
        model = problem.model(net, seed, prior)
        model.fit(*problem.few, callbacks=[banana.callbacks.PretrainPrior(problem.knowledge, unlabeled)], verbose=0)
        return {"accuracy, %": accuracy(model, *problem.held)}

    means = runner.table("repair", CASES, measure)["accuracy, %"].groupby(level=0).mean()
    if not runner.only:
        for other in CASES[1:3]:
            lead = means["repaired"] - means[other]
            report.verdict(f"repaired is at least as accurate as {other}", lead, lead >= 0)
