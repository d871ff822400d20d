"""MNIST 3 against 5 with 1,000 and 8,000 labels: the histogram of the scores follows the summary."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

import tfp_banana as banana
from benchmarks import report
from benchmarks.runner import Runner
from benchmarks.tasks import digits, networks
from tfp_banana.support import files

LABELS = (1000, 8000)
ALPHA_PER_LABEL = 2
SUMMARIES = {f"Beta({a:g}, {a:g})": banana.summary.from_beta(a, a) for a in (0.1, 1, 5)}


def run(runner: Runner) -> None:
    x, y, x_test, y_test = digits.load(runner.data, runner.validation)

    def measure(case: str, seed: int) -> dict[str, Any]:
        labels, _, name = case.partition(" labels, ")
        unlabeled = np.random.default_rng(seed).permutation(len(x) - digits.SPARE)
        few, summary = unlabeled[: int(labels)], SUMMARIES.get(name)
        callbacks: list[Any] = [banana.callbacks.Variational(samples=2)]
        if summary is not None:
            alpha = ALPHA_PER_LABEL * len(few)
            callbacks.append(banana.callbacks.SummaryLikelihood(summary, x[unlabeled], alpha, rows=4096))
        model = banana.BayesianModel(networks.mlp(196, 16, 1), seed=seed)
        model.compile(loss=networks.BINARY)
        model.fit(x[few], y[few], callbacks=callbacks, verbose=0)
        p = model.predict_proba(x_test)[:, 0]
        shares = np.histogram(p, 10, (0, 1))[0] / len(p)
        distance = np.nan if summary is None else np.abs(shares - summary.mass).sum() / 2
        return {"accuracy, %": 100 * np.mean((p > 0.5) == y_test), "total variation": distance, "shares": shares}

    cases = [f"{labels} labels, {name}" for labels in LABELS for name in ("ELBO", *SUMMARIES)]
    table = runner.table("score_histograms", cases, measure)
    if runner.only:
        return
    means = table.groupby(level=0).mean(numeric_only=True)
    for case in (case for case in cases if "Beta" in case):
        lost = means["accuracy, %"][f"{case.split()[0]} labels, ELBO"] - means["accuracy, %"][case]
        report.verdict(f"{case}: accuracy within two points", lost, lost <= 2)
        if "0.1" not in case:
            distance = means["total variation"][case]
            report.verdict(f"{case}: total variation at most 0.1", distance, distance <= 0.1)
    figure, edges = Figure(figsize=(11, 2.8), layout="constrained"), np.linspace(0, 1, 11)
    for panel, case in zip(figure.subplots(1, 4, sharey=True), ["ELBO", *SUMMARIES], strict=True):
        shares = np.mean(list(table.loc[f"{LABELS[0]} labels, {case}"].shares), 0)
        panel.stairs(shares, edges, fill=True, alpha=0.5, label="test scores")
        if case in SUMMARIES:
            panel.stairs(SUMMARIES[case].mass, edges, color="black", linestyle="--", label="summary")
        panel.set(title=case, xlabel="probability of a 5")
    figure.axes[-1].legend()
    with files.replacing(runner.pictures / "score_histograms.png") as scratch:
        figure.savefig(scratch, dpi=90)
