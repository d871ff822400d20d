"""A learned mixture of five on DecoyMNIST; and right knowledge mixed with its reverse, there and in intensive care."""

import functools
from typing import Any

import numpy as np

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import hospital, networks, problems, splits

PAIRS = ("right alone", "right and reversed", "right and reversed, even")
CASES = (*(f"DecoyMNIST, {way}" for way in (PAIRS[0], "five", PAIRS[1])), *(f"death, {way}" for way in PAIRS))


def run(runner: Runner) -> None:
    def problem_of(task: str, seed: int, reverse: bool = False) -> problems.Problem:
        if task == "DecoyMNIST":
            problem = problems.decoy_mnist(runner.data, runner.validation, seed)
            problem.knowledge = banana.knowledge.Ignore(problem.knowledge.where ^ reverse)
            return problem
        pool, held = hospital.death(runner.data, runner.validation)
        tabular = banana.preprocessing.Tabular().adapt(pool.x[pool.inputs])
        rows = ((part.x, part.y) for part in (splits.labelled(pool, 100, seed), held, held))
        knowledge, shape = hospital.death_knowledge(pool, reverse), (tabular.width, 1)
        return problems.Problem(knowledge, pool.x, *rows, networks.BINARY, shape, arguments={"preprocess": tabular})

    @functools.cache
    def learned(task: str, seed: int, reverse: bool = False, components: int | None = None) -> banana.priors.Prior:
        problem = problem_of(task, seed, reverse)
        return problem.learn(problem.net(), seed, components=components)

    def measure(case: str, seed: int) -> dict[str, Any]:
        task, way = case.split(", ", 1)
        problem, prior = problem_of(task, seed), learned(task, seed, False, 5 if way == "five" else None)
        if "reversed" in way:
            prior = banana.priors.Mixture([prior, learned(task, seed, True)], weighted="even" not in way)
        model, (x, y) = problem.model(problem.net(), seed, prior), problem.held
        model.fit(*problem.few, verbose=0)
        p = model.predict_proba(x)
        return {
            "accuracy, %": 100 * np.mean((p.argmax(1) if p.shape[1] > 1 else p[:, 0] > 0.5) == y),
            "NLL": model.evaluate(x, y, verbose=0),
            "weight of the first": model.component_weights[0],
        }

    accuracy = runner.table("mixtures", CASES, measure)["accuracy, %"].groupby(level=0).mean()
    for case in ("DecoyMNIST, five", f"DecoyMNIST, {PAIRS[1]}", f"death, {PAIRS[1]}"):
        if not runner.only:
            lost = accuracy[f"{case.partition(',')[0]}, {PAIRS[0]}"] - accuracy[case]
            report.verdict(f"{case}: within a point of one right Gaussian", lost, lost <= 1)
