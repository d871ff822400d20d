"""Scores, and tables and verdicts as text."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics

from tfp_banana.support import files


def binary_scores(y: np.ndarray, probability: np.ndarray) -> dict[str, float]:
    return {"AUROC": metrics.roc_auc_score(y, probability), "NLL": metrics.log_loss(y, probability)}


def cell(values: pd.Series | None, digits: int = 3) -> str:
    """The mean ± its standard error over seeds."""
    if values is None or values.isna().all():
        return ""
    mean, error = (f"{float(f'{value:.{own}g}'):g}" for value, own in ((values.mean(), digits), (values.sem(), 2)))
    return f"{mean} ± {error}" if values.count() > 1 else mean


def grid(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, ["---"] * len(header), *rows))


def markdown(table: pd.DataFrame) -> str:
    """One row for each case of a table whose index is (case, seed)."""

    def text(values: pd.Series) -> str:
        if values.name == "warnings":
            return f"{(values > 0).sum()}/{len(values)}"
        return f"{values.mean():.0f}" if values.name == "seconds" else cell(values)

    cases = table.groupby(level=0, sort=False)
    return f"\n{grid(['', *table], [[str(case), *(text(rows[c]) for c in table)] for case, rows in cases])}\n"


def verdict(claim: str, value: float, holds: bool) -> None:
    print(f"{'met   ' if holds else 'MISSED'} {claim}: {value:.4g}")


def filled(text: str, make: Callable[[str], str]) -> str:
    """With `make(NAME)` between each `<!-- table NAME -->` and its `<!-- end -->`."""
    pattern = re.compile(r"(<!-- table (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
    return pattern.sub(lambda match: f"{match[1]}\n{make(match[2])}\n\n{match[3]}", text)


def write(page: Path, make: Callable[[str], str]) -> None:
    text = filled(page.read_text("utf-8"), make)
    with files.replacing(page) as scratch:
        scratch.write_text(text, "utf-8")
