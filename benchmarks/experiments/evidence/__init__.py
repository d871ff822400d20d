"""The tables and ablations of "Bayesian Neural Networks with Domain Knowledge Priors", against all its baselines."""

import argparse
import copy
import functools
import shutil

from benchmarks import report
from benchmarks.experiments.evidence import cases, page
from benchmarks.experiments.evidence.tuning import Study
from benchmarks.runner import ROOT, RUNS, Ledger, Runner

FOLDER, PAGE, FIGURE = ROOT / "benchmarks", "evidence.md", "ablations.png"
_PARTS, _NEED_NO_FILES = [*cases.TABLES, *cases.ABLATIONS], ("corners", "pendulum")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("parts", nargs="*", help=f"any of {_PARTS}; by default all")
    parser.add_argument(
        "--quick", action="store_true", help="one short run of each method, on data that needs no files"
    )


def run(runner: Runner) -> None:
    """Also writes the tables and the figure of benchmarks/evidence.md from the results."""
    options, folder = runner.options, runner.options.folder
    if unknown := set(options.parts) - set(_PARTS):
        raise SystemExit(f"There is no part {sorted(unknown)}. See --help.")
    if runner.validation:
        raise SystemExit("Every run records its validation score, so --validation is not needed.")
    if options.quick:
        runner.ledger = Ledger(folder := folder or RUNS / "quick", runner.ledger.measuring)
    settings = (None, 1, True) if options.quick else (runner.data, options.seeds)
    study, stored = Study(runner.ledger, *settings), Study(reader := copy.copy(runner.ledger), *settings)
    reader.measuring = False
    for part in options.parts or (_NEED_NO_FILES if options.quick else _PARTS):
        lines = [cases.TABLES[part]] if part in cases.TABLES else cases.ABLATIONS[part].values()
        for case in (case for line in lines for case in line.values() if runner.only in case.method):
            study.results(case)
        if part in cases.TABLES:
            print(f"\n{part}\n\n{page.table(stored, part)}\n", flush=True)
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(FOLDER / PAGE, folder)
    report.write((folder or FOLDER) / PAGE, functools.partial(page.table, stored))
    page.write_figure(stored, (folder or FOLDER) / FIGURE)
    if not options.quick:
        page.verdicts(stored)
