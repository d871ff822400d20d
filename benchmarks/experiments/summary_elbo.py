"""SST-2 and CIFAR-10: the Summary ELBO against the ELBO, label smoothing, evidential learning and a temperature."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special

import tfp_banana as banana
from benchmarks import report
from benchmarks.baselines import evidential
from benchmarks.runner import Runner
from benchmarks.tasks.summaries import Problem, cifar10, sst2

SETTINGS = ("SST-2", "SST-2 weak KL", "CIFAR-10", "CIFAR-10 imbalanced")
METHODS = ("ELBO", "temperature scaling", "label smoothing", "evidential", "Summary ELBO")
GRIDS = {"label smoothing": (0.02, 0.1, 0.3), "evidential": (0.01, 0.1, 1), "Summary ELBO": (100, 3000, 100_000)}
STEPS = 2000


def bayesian(problem: Problem, seed: int, smoothing: float = 0.0, alpha: float = 0.0) -> banana.BayesianModel:
    callbacks: list[Any] = [banana.callbacks.Variational(steps=STEPS, samples=1, draws=32)]
    if alpha:
        asked = problem.summary, problem.unlabeled, alpha * problem.repeats
        callbacks.append(banana.callbacks.SummaryLikelihood(*asked, representative=True))  # As in the paper.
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


def run(runner: Runner) -> None:
    @functools.lru_cache(1)
    def load(setting: str) -> Problem:
        return (sst2 if "SST" in setting else cifar10)(runner.data, setting.endswith(("KL", "imbalanced")))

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
        return scores(predict, *(problem.validation if runner.validation else problem.test), problem.foreign)

    only, runner.only = runner.only, ""
    for setting in (setting for setting in SETTINGS if only in setting):
        methods = [*METHODS[:2], *["shifted log-odds"] * ("imbalanced" in setting), *METHODS[2:]]
        cases = {
            method: f"{setting}, {method}" for method in methods if "weak" not in setting or method != "evidential"
        }
        for method in (method for method in cases if method in GRIDS):
            tried = runner.table(
                "summary_elbo_tuning", [f"{cases[method]}, {value:g}" for value in GRIDS[method]], tune, seeds=1
            )
            cases[method] = tried["validation NLL"].idxmin()[0]
        means = runner.table("summary_elbo", cases.values(), measure).groupby(level=0).mean()
        change = means.loc[cases["Summary ELBO"]] / means.loc[cases["ELBO"]] - 1
        for column, aim in ({"NLL": 0.16, "ECE": 0.42} if "SST" in setting else {"NLL": 0.11}).items():
            report.verdict(f"{setting}: {column} {aim:.0%} below the ELBO's", change[column], change[column] <= -aim)
