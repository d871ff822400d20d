"""The paper's Tables 2 and A8: how well draws obey after a move to a network 4 times wider, or narrower."""

import functools
from typing import Any

import tfp_banana as banana
from benchmarks import harness, problems

METHODS = ("mmd", "mean", "moments", "swag")
CASES = [
    "source, plain",
    "source, learned",
    *(f"{target}, {way}" for target in ("wider", "narrower") for way in ("plain", *METHODS)),
]


def main() -> None:
    options = harness.arguments(__doc__)

    @functools.cache
    def source(name: str, seed: int) -> banana.priors.Prior:
        problem = problems.load(name, options.data, options.validation, seed)
        return problem.learn(problem.net(), seed)

    def measure(case: str, seed: int) -> dict[str, Any]:
        name, target, way = case.split(", ")
        problem = problems.load(name, options.data, options.validation, seed)
        width = {"source": problem.hidden, "wider": 4 * problem.hidden, "narrower": max(4, problem.hidden // 4)}[target]
        net, prior = problem.net(width), None if way == "plain" else source(name, seed)
        if way in METHODS:
            transfer = banana.PriorTransfer(prior, net, way, seed=seed)
            transfer.fit(problem.unlabeled, verbose=0)
            prior = transfer.prior
        return problem.measure(net, prior)

    cases = [f"{name}, {case}" for name in problems.PAPER for case in CASES]
    harness.Results("transfer_tables", options).run(cases, measure)


if __name__ == "__main__":
    main()
