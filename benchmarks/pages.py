"""Writes the tables of the pages of results from the stored lines: `python -m benchmarks.pages`.

A page marks the place of each with `<!-- table NAME -->` and `<!-- end -->`. NAME is that of a result file, and may be
followed by a pattern that the cases must match. The few tables that are more than means have a function here.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks import report
from benchmarks.experiments.evidence.cases import TABLES
from benchmarks.experiments.evidence.tuning import Case, Study
from benchmarks.runner import NOT_SCORES, RESULTS, ROOT, Ledger
from benchmarks.tasks import grouped

PAGES = (ROOT / "README.md", ROOT / "docs" / "results.md", ROOT / "benchmarks" / "README.md")


def scores(file: str, pattern: str = "") -> pd.DataFrame:
    """The numbers of a result file, with the index (case, seed)."""
    lines = pd.DataFrame(Ledger(RESULTS, False).entries(file)).set_index(["method", "seed"])
    lines = lines[lines.index.get_level_values(0).str.contains(pattern)].dropna(axis=1, how="all")
    numbers = lines.drop(columns=[*NOT_SCORES, "warnings"], errors="ignore").select_dtypes(["number", "bool"])
    return numbers.astype(float).assign(warnings=lines.warnings.map(len), seconds=lines.seconds)


def _by_last_part(values: pd.Series) -> pd.DataFrame:
    """The mean of each case, with a column for what follows the last comma of its name."""
    means = values.groupby(level=0).mean()
    return means.set_axis(pd.MultiIndex.from_tuples([case.rsplit(", ", 1) for case in means.index])).unstack()


def _geometric_mean(ratios: pd.Series) -> str:
    logs = np.log(ratios)
    return f"{np.exp(logs.mean()):.3f} ± {np.exp(logs.mean()) * logs.sem():.3f}"


def _small_tables(labels: str) -> pd.DataFrame:
    losses = _by_last_part(scores("small_tables", f"^{labels} labels").loss)
    return losses.assign(ratio=losses.ours / losses[["linear", "boosting", "forest"]].min(axis=1))


def _groups(which: str) -> pd.DataFrame:
    losses = _by_last_part(scores("groups", "^(?!curved)")[which])
    return losses.assign(ratio=losses.tfp_banana / losses["mixed model"])


def _with_ratios(losses: pd.DataFrame) -> str:
    rows = [[name, *("" if np.isnan(loss) else f"{loss:.4g}" for loss in row)] for name, row in losses.iterrows()]
    last = ["geometric mean", *[""] * (losses.shape[1] - 1), _geometric_mean(losses.ratio)]
    return report.grid(["", *losses], [*rows, last])


def _trials() -> str:
    trials = scores("effects_trials")
    is_covered = (trials.lower < grouped.EFFECT) & (trials.upper > grouped.EFFECT)
    is_found = trials.lower > 0
    return report.markdown(pd.DataFrame({"mean": trials["mean"], "covered": is_covered * 1, "found": is_found * 1}))


def _ranks() -> str:
    ranks = scores("effects_ranks")["rank"]
    return report.markdown(pd.DataFrame({"rank": ranks, "in the 90% interval": ranks.between(0.05, 0.95) * 1}))


class Line(NamedTuple):
    """One of the digest. `ours` and `theirs` are a case of `file`, or a case and a column if that is not `score`.

    A `Case` is a row of the paper's tables.
    """

    task: str
    experiment: str
    file: str
    score: str
    ours: str | tuple[str, str]
    theirs: str | tuple[str, str] | Case
    baseline: str
    baseline_file: str | None = None

    def _cell(self, file: str, side: str | tuple[str, str] | Case) -> str:
        if isinstance(side, Case):
            return report.cell(Study(Ledger(RESULTS, False), None, 5).results(side).metric)
        case, column = (side, self.score) if isinstance(side, str) else side
        return report.cell(scores(file).loc[case][column])

    def cells(self) -> list[str]:
        ours, theirs = self._cell(self.file, self.ours), self._cell(self.baseline_file or self.file, self.theirs)
        return [f"{self.task}: {self.score}", ours, f"{theirs}, {self.baseline}", f"`{self.experiment}`"]


_CNN, _ACCURACY = "CIFAR-10, 1,000 images", "accuracy, %"
_LINES = (
    Line(
        "A CNN on 1,000 CIFAR-10 images",
        "real_networks",
        "real_networks",
        _ACCURACY,
        _CNN,
        (_CNN, f"Keras: {_ACCURACY}"),
        "four Keras networks",
    ),
    Line(
        "MNIST with a watermark that the search must find",
        "shortcuts",
        "shortcuts_digits",
        _ACCURACY,
        ("digits: watermark, 100%", "after"),
        "watermark, fixed scales",
        "a plain fit with fixed scales",
        baseline_file="directions",
    ),
    Line(
        "A trained network with a shortcut, repaired",
        "repair",
        "repair",
        _ACCURACY,
        "repaired",
        "fine-tuned on the penalty",
        "fine-tuning on the penalty",
    ),
    Line(
        "Death in intensive care, 100 labels, directions and rates",
        "intensive_care",
        "death",
        "AUROC",
        "death, learned prior",
        "death, plain prior",
        "a plain fit",
    ),
    Line(
        "DecoyMNIST with a mask, 500 labels",
        "decoy_mnist",
        "decoy_mnist",
        _ACCURACY,
        "learned prior",
        TABLES["corners"]["Lagrangian ensemble"],
        "a tuned ensemble with the penalty",
    ),
    Line(
        "Cats on telling backgrounds, with masks",
        "backgrounds",
        "pets_128",
        "worst group, %",
        "learned prior",
        "plain prior",
        "a plain fit",
    ),
    Line(
        "DistilBERT on 500 sentences",
        "text",
        "text",
        "NLL",
        "DistilBERT with LoRA",
        ("DistilBERT with LoRA", "Keras: NLL"),
        "one Keras network",
    ),
    Line(
        "A balanced sample and a known death rate",
        "prevalence",
        "prevalence",
        "ECE",
        "death, summary",
        "death, shifted log-odds",
        "shifted log-odds",
    ),
    Line(
        "Income under equalised odds",
        "odds",
        "odds",
        _ACCURACY,
        "ours, fair",
        "boosting, fair",
        "boosting with fairlearn",
    ),
    Line(
        "Fuel economy under a guarantee",
        "guarantee",
        "guarantee",
        "MSE",
        "guarantee",
        "monotone boosting",
        "monotone boosting",
    ),
    Line(
        "A damped oscillator, 20 noisy points",
        "equations",
        "equations",
        "error after the last point",
        ("oscillator, 1", "error beyond"),
        ("oscillator, 1", "error beyond, plain"),
        "a plain fit",
    ),
    Line(
        "The best hundredth of 1,030 concretes",
        "suggestions",
        "suggestions",
        "trials",
        "concrete, tfp_banana",
        "concrete, Gaussian process",
        "a Gaussian process",
    ),
)


def _digest(lines: int) -> str:
    tables = _geometric_mean(_small_tables("100").ratio), "1, the best of a linear model, boosting and a forest"
    rows = [["Twelve tables with 100 labels and directions: ratio of the loss", *tables, "`small_tables`"]]
    for which in ("known groups", "new groups"):
        ratio = _geometric_mean(_groups(which).ratio)
        rows.append([f"Eight grouped tables, {which}: ratio of the loss", ratio, "1, a linear mixed model", "`groups`"])
    rows = [rows[0], *(line.cells() for line in _LINES[:4]), *rows[1:], *(line.cells() for line in _LINES[4:])]
    return report.grid(["task", "ours", "baseline", "name"], rows[:lines])


_MADE: dict[str, Callable[[str], str]] = {
    "digest": lambda lines: _digest(int(lines or 99)),
    "small_tables": lambda labels: _with_ratios(_small_tables(labels)),
    "groups_ratios": lambda which: _with_ratios(_groups(which)),
    "effects_trials": lambda _: _trials(),
    "effects_ranks": lambda _: _ranks(),
}


def table(request: str) -> str:
    name, _, argument = request.partition(" ")
    return (
        _MADE[name](argument)
        if name in _MADE
        else report.markdown(scores(name, argument).sort_index(level=0, sort_remaining=False))
    ).strip()


if __name__ == "__main__":
    for path in PAGES:
        report.write(path, table)
