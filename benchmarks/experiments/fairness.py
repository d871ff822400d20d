"""Parity between Black and White people in Alabama: income with 100 and 2,000 labels, and employment."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.special
from matplotlib.figure import Figure
from sklearn import metrics

from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import census, networks, splits
from tfp_banana.support import files

SETTINGS = ("income, 100", "income, 2000", "employment, 100", "employment, 2000")


def plot(table: pd.DataFrame, path: Any) -> None:
    figure = Figure(figsize=(10, 7), layout="constrained")
    for panel, setting in zip(figure.subplots(2, 2).flat, SETTINGS, strict=True):
        for way in networks.WAYS:
            found = table.loc[f"{setting}, {way}"]
            panel.scatter(
                np.concatenate(list(found.draw_gaps)),
                np.concatenate(list(found.draw_accuracies)),
                9,
                alpha=0.5,
                label=way,
                linewidths=0,
            )
        panel.set(title=f"{setting} labels", xlabel="Black-White gap in mean score", ylabel="accuracy of one draw, %")
    figure.axes[0].legend(markerscale=2)
    with files.replacing(path) as scratch:
        figure.savefig(scratch, dpi=90)


def run(runner: Runner) -> None:
    def measure(case: str, seed: int) -> dict[str, Any]:
        name, count, _ = case.split(", ")
        pool, held = census.load(name, runner.data, runner.validation)
        model = networks.bayesian(
            case, census.PARITY, splits.labelled(pool, int(count), seed), pool, networks.BINARY, seed
        )
        black, white = (held.x.race.to_numpy() == race for race in ("Black", "White"))

        def gap(values: np.ndarray) -> Any:
            return np.abs(values[..., white].mean(-1) - values[..., black].mean(-1))

        p = model.predict_proba(held.x)[:, 0]
        draws = scipy.special.expit(model.predict_draws(held.x, draws=50)[..., 0])
        return {
            "accuracy, %": 100 * np.mean((p > 0.5) == held.y),
            "NLL": metrics.log_loss(held.y, p),
            "score gap": gap(p),
            "decision gap": gap(p > 0.5),
            "draw_gaps": gap(draws),
            "draw_accuracies": 100 * np.mean((draws > 0.5) == held.y, 1),
        }

    cases = [f"{setting}, {way}" for setting in SETTINGS for way in networks.WAYS]
    table = runner.table("fairness", cases, measure)
    if runner.only:
        return
    means = table.groupby(level=0).mean(numeric_only=True)
    for setting in SETTINGS[:2]:
        plain, held = means.loc[f"{setting}, plain prior"], means.loc[f"{setting}, Enforce"]
        cost, ratio = held - plain, held / plain
        report.verdict(f"{setting}, Enforce: score gap at most 0.02", held["score gap"], held["score gap"] <= 0.02)
        report.verdict(
            f"{setting}, Enforce: decision gap at most halved", ratio["decision gap"], ratio["decision gap"] <= 0.5
        )
        report.verdict(
            f"{setting}, Enforce: at most 2.5 points lost", -cost["accuracy, %"], -cost["accuracy, %"] <= 2.5
        )
        report.verdict(f"{setting}, Enforce: at most 0.05 more NLL", cost["NLL"], cost["NLL"] <= 0.05)
    left = means["score gap"]["income, 100, learned prior"] / means["score gap"]["income, 100, plain prior"]
    report.verdict("income, 100: the prior alone at least halves the score gap", left, left <= 0.5)
    lost = means["accuracy, %"]["income, 100, plain prior"] - means["accuracy, %"]["income, 100, learned prior"]
    report.verdict("income, 100: the prior alone costs at most 2 points", lost, lost <= 2)
    plot(table, runner.pictures / "fairness.png")
