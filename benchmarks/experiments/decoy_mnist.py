"""DecoyMNIST with its corners masked, and default settings: 784-8-10 on 500 labels, and 784-64-10 on 30,000."""

from typing import Any

import numpy as np

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import problems
from tfp_banana.callbacks import SGHMC, SGLD, PretrainPrior

CASES = (
    "plain prior",
    "plain prior, fixed scales",
    "learned prior",
    "plain prior, SGLD",
    "learned prior, SGLD",
    "no decoy",
)
MANY = ("default", "tuned by hand")


def _scores(model: banana.BayesianModel, problem: problems.Problem) -> dict[str, float]:
    p, y = model.predict_proba(problem.held[0]), problem.held[1]
    accuracy = 100 * np.mean(p.argmax(1) == y)
    return {"accuracy, %": accuracy, "NLL": banana.measures.nll(y, p), "ECE": banana.measures.ece(y, p)}


def run(runner: Runner) -> None:
    def measure(case: str, seed: int) -> dict[str, Any]:
        problem = problems.decoy_mnist(runner.data, runner.validation, seed, clean=case == "no decoy")
        callbacks: list[Any] = [SGLD()] if "SGLD" in case else []
        if "learned" in case:
            callbacks.append(PretrainPrior(problem.knowledge, problem.unlabeled))
        model = problem.model(problem.net(), seed, banana.priors.FanIn() if "fixed" in case else None)
        model.fit(*problem.few, callbacks=callbacks, verbose=0)
        share = banana.audit(model, problem.knowledge, problem.held[0][:500], draws=16).violation.iloc[0]
        return {**_scores(model, problem), "corners' share of sensitivity": share}

    def with_many(case: str, seed: int) -> dict[str, Any]:
        problem = problems.decoy_mnist(runner.data, runner.validation, seed, 30_000)
        callbacks: list[Any] = [PretrainPrior(problem.knowledge, problem.unlabeled)]
        if case == "tuned by hand":
            tight = banana.knowledge.Ignore(problem.knowledge.where, tolerance=1e-5)
            callbacks = [PretrainPrior(tight, problem.unlabeled, rank=0), SGHMC(1e-4, momentum=0.9)]
        (model := problem.model(problem.net(64), seed)).fit(*problem.few, callbacks=callbacks, verbose=0)
        return _scores(model, problem)

    table, many = runner.table("decoy_mnist", CASES, measure), runner.table("decoy_many", MANY, with_many, 3)
    if not runner.only:
        accuracy = table["accuracy, %"].groupby(level=0).mean()
        for sampler in ("", ", SGLD"):
            plain, learned = accuracy[f"plain prior{sampler}"], accuracy[f"learned prior{sampler}"]
            closed = (learned - plain) / (accuracy["no decoy"] - plain)
            report.verdict(f"learned prior{sampler}: at least 82%", learned, learned >= 82)
            report.verdict(f"learned prior{sampler}: closes at least 0.7 of the gap", closed, closed >= 0.7)
        slowest = table.seconds["learned prior"].max()
        report.verdict("one seed takes under 60 s", slowest, slowest < 60)
        default, nll, ece = table.loc["learned prior"][["accuracy, %", "NLL", "ECE"]].mean()
        report.verdict("learned prior: accuracy at least 85%", default, default >= 85)
        report.verdict("learned prior: ECE at most 0.06", ece, ece <= 0.06)
        report.verdict("learned prior: NLL at most 0.53", nll, nll <= 0.53)
        behind = many["accuracy, %"]["tuned by hand"].mean() - many["accuracy, %"]["default"].mean()
        report.verdict("30,000 labels: at most half a point behind the step tuned by hand", behind, behind <= 0.5)
