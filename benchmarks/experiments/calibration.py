"""DecoyMNIST with the learned prior and default settings: calibration with 500 labels, and accuracy with 30,000."""

from typing import Any

import numpy as np

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import problems
from tfp_banana.callbacks import SGHMC, PretrainPrior
from tfp_banana.knowledge import Ignore

FEW, MANY, BY_HAND = "500 labels", "30,000 labels", "30,000 labels, tuned by hand"


def run(runner: Runner) -> None:
    def measure(case: str, seed: int) -> dict[str, Any]:
        problem = problems.decoy_mnist(runner.data, runner.validation, seed, 500 if case == FEW else 30_000)
        callbacks: list[Any] = [PretrainPrior(problem.knowledge, problem.unlabeled)]
        if case == BY_HAND:
            tight = Ignore(problem.knowledge.where, tolerance=1e-5)
            callbacks = [PretrainPrior(tight, problem.unlabeled, rank=0), SGHMC(1e-4, momentum=0.9)]
        model = problem.model(problem.net(8 if case == FEW else 64), seed)
        model.fit(*problem.few, callbacks=callbacks, verbose=0)
        p, y = model.predict_proba(problem.held[0]), problem.held[1]
        scores = {"NLL": banana.measures.nll(y, p), "ECE": banana.measures.ece(y, p)}
        return {"accuracy, %": 100 * np.mean(p.argmax(1) == y), **scores}

    few, many = runner.table("calibration", [FEW], measure), runner.table("calibration", [MANY, BY_HAND], measure, 1)
    if len(few):
        accuracy, nll, ece = few[["accuracy, %", "NLL", "ECE"]].mean()
        report.verdict("500 labels: ECE at most 0.06", ece, ece <= 0.06)
        report.verdict("500 labels: NLL at most 0.53", nll, nll <= 0.53)
        report.verdict("500 labels: accuracy at least 85%", accuracy, accuracy >= 85)
    if len(many) == 2:
        behind = many["accuracy, %"][BY_HAND].mean() - many["accuracy, %"][MANY].mean()
        report.verdict("30,000 labels: at most half a point behind the step tuned by hand", behind, behind <= 0.5)
