"""Writes the files in saved_priors/, and prints the effects that their cards quote."""

from typing import Any

import numpy as np

import tfp_banana as banana
from benchmarks import harness, problems

FILES = {"DecoyMNIST": "decoy_mnist", "employment": "fairness", "hypotension": "clinical_rule", "pendulum": "pendulum"}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--measure", action="store_true", help="measure the files that are there, and write none")
    options = parser.parse_args()
    paths = {name: harness.ROOT / "saved_priors" / f"{file}.keras" for name, file in FILES.items()}
    for name, path in paths.items():
        if not options.measure and options.only in name:
            problem = problems.load(name, options.data, options.validation, 0)
            problem.learn(problem.net(), 0).save(path)

    def measure(case: str, seed: int) -> dict[str, Any]:
        name, way = case.split(", ")
        problem = problems.load(name, options.data, options.validation, seed)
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
    harness.Results("saved_priors", options).run(cases, measure, seeds=1)


if __name__ == "__main__":
    main()
