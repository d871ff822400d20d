"""Six UCI regression sets with default settings, against the published MC dropout. Each seed is one standard split."""

from typing import Any

from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import uci


def add_arguments(parser: Any) -> None:
    parser.set_defaults(seeds=20)


def run(runner: Runner) -> None:
    def measure(name: str, seed: int) -> dict[str, Any]:
        split = uci.load(runner.data, name, seed, runner.validation)
        return uci.scores(uci.fitted(split, seed), split)

    names = [name for name in uci.SPLITS if runner.only in name]
    tables = {name: runner.table("uci", [name], measure, min(runner.options.seeds, uci.SPLITS[name])) for name in names}
    for name, table in tables.items():
        found, coverage = table["log-likelihood"].mean(), table["90% coverage, %"].mean()
        report.verdict(
            f"{name}: log-likelihood above MC dropout's {uci.DROPOUT[name]}", found, found > uci.DROPOUT[name]
        )
        report.verdict(f"{name}: coverage from 86% to 94%", coverage, 86 <= coverage <= 94)
    warned = sum((table.warnings > 0).sum() for table in tables.values()) / sum(map(len, tables.values()))
    report.verdict("at most one fit in twenty warns", warned, warned <= 0.05)
