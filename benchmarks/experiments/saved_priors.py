"""Writes the files in saved_priors/, and prints the effects that their cards quote."""

import argparse
from typing import Any

import numpy as np

import tfp_banana as banana
from benchmarks.runner import ROOT, Runner
from benchmarks.tasks import problems

FILES = {"DecoyMNIST": "decoy_mnist", "employment": "fairness", "hypotension": "clinical_rule", "pendulum": "pendulum"}
TIGHTER = {"pendulum": "pendulum within 0.02"}  # On validation rows that costs no accuracy.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--measure", action="store_true", help="measure the files that are there, and write none")


def run(runner: Runner) -> None:
    paths = {name: ROOT / "saved_priors" / f"{file}.keras" for name, file in FILES.items()}
    for name, path in paths.items():
        if not (runner.options.measure or runner.options.report) and runner.only in name:
            problem = problems.load(TIGHTER.get(name, name), runner.data, runner.validation, 0)
            problem.learn(problem.net(), 0).save(path)
            runner.ledger.forget("saved_priors", f"{name}, saved")

    def measure(case: str, seed: int) -> dict[str, Any]:
        name, way = case.split(", ")
        problem = problems.load(name, runner.data, runner.validation, seed)
        prior = banana.load_prior(paths[name]) if way == "saved" else None
        model, (x, y) = problem.model(problem.net(), seed, prior), problem.held
        model.fit(*problem.few, verbose=0)
        found = problem.measure(problem.net(), prior)
        rows = x[:500] if isinstance(x, np.ndarray) else x
        found["φ after fit"] = banana.audit(model, problem.knowledge, rows, draws=1).violation.iloc[0]
        if name == "pendulum":
            return {**found, "L1": np.abs(model.predict(x) - y).mean()}
        p = banana.measures.by_class(model.predict_proba(x))
        return {**found, "accuracy, %": 100 * np.mean(p.argmax(1) == y), "NLL": banana.measures.nll(y, p)}

    cases = [f"{name}, {way}" for name in FILES for way in ("plain", "saved")]
    runner.table("saved_priors", cases, measure, seeds=1)
