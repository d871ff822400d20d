"""DecoyMNIST: 784-8-10, 50 labels a class, 30,000 unlabeled images, the corners masked, default settings."""

from typing import Any

import keras
import numpy as np

import tfp_banana as banana
from benchmarks import harness
from tfp_banana.datasets import decoy, decoy_mnist

CASES = ("plain prior", "learned prior", "plain prior, SGLD", "learned prior, SGLD", "no decoy")


def main() -> None:
    options = harness.arguments(__doc__)

    def measure(case: str, seed: int) -> dict[str, Any]:
        data = decoy_mnist(options.data / "mnist", seed)
        unlabeled, pool, spare = np.split(np.random.default_rng(seed).permutation(60_000), [30_000, 50_000])
        labelled = np.concatenate([pool[data.y_train[pool] == digit][:50] for digit in range(10)])
        held = data
        if options.validation:
            images = (data.clean_train[spare].reshape(-1, 28, 28), data.y_train[spare])
            held = decoy.plant(images, images, 4, seed)
        x, x_test = (data.clean_train, held.clean_test) if case == "no decoy" else (data.x_train, held.x_test)
        knowledge = banana.knowledge.Ignore(data.corners)
        callbacks: list[Any] = [banana.callbacks.SGLD()] if "SGLD" in case else []
        if "learned" in case:
            callbacks.append(banana.callbacks.PretrainPrior(knowledge, x[unlabeled]))
        model = banana.BayesianModel(harness.mlp(784, 8, 10), seed=seed)
        model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
        model.fit(x[labelled], data.y_train[labelled], callbacks=callbacks, verbose=0)
        nll, accuracy = model.evaluate(x_test, held.y_test, verbose=0)
        share = banana.audit(model, knowledge, x_test[:500], draws=16).violation.iloc[0]
        return {"accuracy, %": 100 * accuracy, "NLL": nll, "corners' share of sensitivity": share}

    table = harness.Results("decoy_mnist", options).run(CASES, measure)
    if not options.only:
        accuracy = table["accuracy, %"].groupby(level=0).mean()
        for sampler in ("", ", SGLD"):
            plain, learned = accuracy[f"plain prior{sampler}"], accuracy[f"learned prior{sampler}"]
            closed = (learned - plain) / (accuracy["no decoy"] - plain)
            harness.verdict(f"learned prior{sampler}: at least 82%", learned, learned >= 82)
            harness.verdict(f"learned prior{sampler}: closes at least 0.7 of the gap", closed, closed >= 0.7)
        slowest = table.seconds["learned prior"].max()
        harness.verdict("one seed takes under 60 s", slowest, slowest < 60)


if __name__ == "__main__":
    main()
