"""SST-2 and CIFAR-10: the Summary ELBO against the ELBO, label smoothing, evidential learning and a temperature."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import scipy.special
from sklearn import linear_model

import tfp_banana as banana
from benchmarks import evidential, harness

SETTINGS = ("SST-2", "SST-2 weak KL", "CIFAR-10", "CIFAR-10 imbalanced")
METHODS = ("ELBO", "temperature scaling", "label smoothing", "evidential", "Summary ELBO")
GRIDS = {"label smoothing": (0.02, 0.1, 0.3), "evidential": (0.01, 0.1, 1), "Summary ELBO": (100, 3000, 100_000)}
STEPS = 2000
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
    summary, net = banana.summary.from_accuracy(accuracy), functools.partial(harness.mlp, 384, 32, 2)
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


def bayesian(problem: Problem, seed: int, smoothing: float = 0.0, alpha: float = 0.0) -> banana.BayesianModel:
    callbacks: list[Any] = [banana.callbacks.Variational(steps=STEPS, samples=1, draws=32)]
    if alpha:
        callbacks.append(
            banana.callbacks.SummaryLikelihood(problem.summary, problem.unlabeled, alpha * problem.repeats)
        )
    model = banana.BayesianModel(problem.net(), seed=seed)
    model.compile(loss=banana.likelihoods.Categorical(label_smoothing=smoothing))
    weights = np.full(len(problem.train[1]), problem.repeats)
    model.fit(*problem.train, sample_weight=weights, callbacks=callbacks, verbose=0)
    return model


def scores(predict: Callable[[Any], np.ndarray], x: np.ndarray, y: np.ndarray, foreign: np.ndarray) -> dict[str, float]:
    noise = np.random.default_rng(0).standard_normal(x.shape, np.float32)
    clean, found = predict(x), {}
    for prefix, p in (("", clean), ("corrupted ", predict(0.6 * x + 0.4 * noise))):
        found[f"{prefix}NLL"], found[f"{prefix}ECE"] = banana.measures.nll(y, p), banana.measures.ece(y, p)
        found[f"{prefix}accuracy, %"] = 100 * np.mean(p.argmax(1) == y)
    inside, outside = (scipy.special.entr(p).sum(1).mean() for p in (clean, predict(foreign)))
    return {**found, "entropy gap": outside - inside}


def main() -> None:
    options = harness.arguments(__doc__)

    @functools.lru_cache(1)
    def load(setting: str) -> Problem:
        return (sst2 if "SST" in setting else cifar10)(options.data, setting.endswith(("KL", "imbalanced")))

    @functools.lru_cache(16)
    def fitted(setting: str, method: str, value: float, seed: int) -> Any:
        problem = load(setting)
        if method == "evidential":
            return evidential.fit(problem.net(), problem.train, problem.validation, value, STEPS)
        if method == "temperature scaling":
            model = fitted(setting, "ELBO", 0.0, seed).__self__
            return banana.calibration.TemperatureScaling(model, *problem.validation).predict_proba
        if method == "shifted log-odds":
            plain, shift = fitted(setting, "ELBO", 0.0, seed).__self__, np.log(np.bincount(problem.train[1]))
            return lambda x: scipy.special.softmax(plain.predict(x) - shift, 1)
        arguments = {"label smoothing": {"smoothing": value}, "Summary ELBO": {"alpha": value}}.get(method, {})
        return bayesian(problem, seed, **arguments).predict_proba

    def predictor(case: str, seed: int) -> tuple[Problem, Any]:
        setting, method, *value = case.split(", ")
        return load(setting), fitted(setting, method, float(*value), seed)

    def tune(case: str, seed: int) -> dict[str, float]:
        problem, predict = predictor(case, seed)
        return {"validation NLL": banana.measures.nll(problem.validation[1], predict(problem.validation[0]))}

    def measure(case: str, seed: int) -> dict[str, float]:
        problem, predict = predictor(case, seed)
        return scores(predict, *(problem.validation if options.validation else problem.test), problem.foreign)

    only, options.only = options.only, ""
    tuning, results = (harness.Results(name, options) for name in ("summary_elbo_tuning", "summary_elbo"))
    for setting in (setting for setting in SETTINGS if only in setting):
        methods = [*METHODS[:2], *["shifted log-odds"] * ("imbalanced" in setting), *METHODS[2:]]
        cases = {
            method: f"{setting}, {method}" for method in methods if "weak" not in setting or method != "evidential"
        }
        for method in (method for method in cases if method in GRIDS):
            tried = tuning.run([f"{cases[method]}, {value:g}" for value in GRIDS[method]], tune, seeds=1)
            cases[method] = tried["validation NLL"].idxmin()[0]
        means = results.run(cases.values(), measure).groupby(level=0).mean()
        change = means.loc[cases["Summary ELBO"]] / means.loc[cases["ELBO"]] - 1
        for column, aim in ({"NLL": 0.16, "ECE": 0.42} if "SST" in setting else {"NLL": 0.11}).items():
            harness.verdict(f"{setting}: {column} {aim:.0%} below the ELBO's", change[column], change[column] <= -aim)


if __name__ == "__main__":
    main()
