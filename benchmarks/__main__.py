"""Runs one experiment. It measures what has no current result, and prints its tables and its checks of them."""

import argparse
import importlib
import os
import pkgutil
import sys
from pathlib import Path

from benchmarks import experiments, runner


def main(arguments: list[str]) -> None:
    names = [module.name for module in pkgutil.iter_modules(experiments.__path__)]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("experiment", choices=names)
    data = os.environ.get("TFP_BANANA_DATA", runner.ROOT.parent / "shared" / "data")
    parser.add_argument("--data", type=Path, default=data, help="the folder of data sets; see benchmarks/README.md")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--validation", action="store_true", help="score on validation rows, to tune")
    parser.add_argument("--only", default="", help="run only the cases whose name contains this")
    parser.add_argument("--device", type=runner.use_device, default="cpu", help="cpu or gpu")
    parser.add_argument("--report", action="store_true", help="measure nothing: show the stored results, stale or not")
    parser.add_argument("--folder", type=Path, help="keep the results and pictures there, and not in the tree")
    # Only the chosen one is imported, since some need other libraries.
    experiment = next(
        (importlib.import_module(f"{experiments.__name__}.{n}") for n in arguments[:1] if n in names), None
    )
    if experiment is not None:
        parser.description = experiment.__doc__
        getattr(experiment, "add_arguments", id)(parser)
    options = parser.parse_intermixed_args(arguments)
    if experiment is None:
        parser.error("name the experiment first")
    experiment.run(own := runner.Runner(options))
    if own.ledger.stale:
        print(f"STALE: since {len(own.ledger.stale)} of these results were stored, their data or a canary has changed.")


if __name__ == "__main__":
    main(sys.argv[1:])
