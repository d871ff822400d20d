"""DecoyMNIST: 784-8-10, 50 labels a class, 30,000 unlabeled images, the corners masked, default settings."""

from typing import Any

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import problems

CASES = (
    "plain prior",
    "plain prior, fixed scales",
    "learned prior",
    "plain prior, SGLD",
    "learned prior, SGLD",
    "no decoy",
)


def run(runner: Runner) -> None:
    def measure(case: str, seed: int) -> dict[str, Any]:
        problem = problems.decoy_mnist(runner.data, runner.validation, seed, clean=case == "no decoy")
        callbacks: list[Any] = [banana.callbacks.SGLD()] if "SGLD" in case else []
        if "learned" in case:
            callbacks.append(banana.callbacks.PretrainPrior(problem.knowledge, problem.unlabeled))
        model = problem.model(problem.net(), seed, banana.priors.FanIn() if "fixed" in case else None)
        model.compile(loss=problem.loss, metrics=["accuracy"])
        model.fit(*problem.few, callbacks=callbacks, verbose=0)
        nll, accuracy = model.evaluate(*problem.held, verbose=0)
        share = banana.audit(model, problem.knowledge, problem.held[0][:500], draws=16).violation.iloc[0]
        return {"accuracy, %": 100 * accuracy, "NLL": nll, "corners' share of sensitivity": share}

    table = runner.table("decoy_mnist", CASES, measure)
    if not runner.only:
        accuracy = table["accuracy, %"].groupby(level=0).mean()
        for sampler in ("", ", SGLD"):
            plain, learned = accuracy[f"plain prior{sampler}"], accuracy[f"learned prior{sampler}"]
            closed = (learned - plain) / (accuracy["no decoy"] - plain)
            report.verdict(f"learned prior{sampler}: at least 82%", learned, learned >= 82)
            report.verdict(f"learned prior{sampler}: closes at least 0.7 of the gap", closed, closed >= 0.7)
        slowest = table.seconds["learned prior"].max()
        report.verdict("one seed takes under 60 s", slowest, slowest < 60)
