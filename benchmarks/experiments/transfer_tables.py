"""The paper's Tables 2 and A8: how well draws obey after a move to a network twice as wide, or half."""

from typing import Any

import tfp_banana as banana
from benchmarks.runner import Runner
from benchmarks.tasks import problems

METHODS = ("mmd", "mean", "moments", "swag")
CASES = [
    "source, plain",
    "source, learned",
    *(f"{target}, {way}" for target in ("wider", "narrower") for way in ("plain", *METHODS)),
]


def run(runner: Runner) -> None:
    def measure(case: str, seed: int) -> dict[str, Any]:
        name, target, way = case.split(", ")
        problem = problems.load(name, runner.data, runner.validation, seed)
        width = int(problem.hidden * {"source": 1, "wider": 2, "narrower": 0.5}[target])
        net, prior = problem.net(width), None if way == "plain" else problem.source(seed)
        if way in METHODS:
            transfer = banana.PriorTransfer(prior, net, way, seed=seed)
            transfer.fit(problem.unlabeled, batch_size=512 if problem.shape[0] <= 8 else None, verbose=0)
            prior = transfer.prior
        return problem.measure(net, prior)

    cases = [f"{name}, {case}" for name in problems.PAPER for case in CASES]
    cases += [f"pendulum within 0.002, {case}" for case in ("source, learned", "wider, mmd", "narrower, mmd")]
    runner.table("transfer_tables", cases, measure)
