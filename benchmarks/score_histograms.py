"""MNIST 3 against 5 with 1,000 labels: the histogram of the scores follows the summary."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

import tfp_banana as banana
from benchmarks import harness, models
from tfp_banana import files

ALPHA = 10_000
SUMMARIES = {f"Beta({a:g}, {a:g})": banana.summary.from_beta(a, a) for a in (0.1, 1, 5)}
CASES = ["ELBO", *SUMMARIES, "ELBO, ReLU", "Beta(1, 1), ReLU"]


def shrunk(images: np.ndarray) -> np.ndarray:
    return images.reshape(-1, 14, 2, 14, 2).mean((2, 4)).reshape(len(images), -1)


def main() -> None:
    options = harness.arguments(__doc__)
    data = banana.datasets.decoy_mnist(options.data / "mnist")
    pairs = ((data.clean_train, data.y_train), (data.clean_test, data.y_test))
    (x, y), held = ((images[np.isin(digits, (3, 5))], digits[np.isin(digits, (3, 5))] == 5) for images, digits in pairs)
    x_test, y_test = (x[-2000:], y[-2000:]) if options.validation else held
    centre = shrunk(x).mean(0)
    x, x_test = ((shrunk(images) - centre) / (shrunk(x) - centre).std() for images in (x, x_test))

    def measure(case: str, seed: int) -> dict[str, Any]:
        few, unlabeled = np.split(np.random.default_rng(seed).permutation(len(x) - 2000), [1000])
        summary = SUMMARIES.get(case.removesuffix(", ReLU"))
        callbacks: list[Any] = [banana.callbacks.Variational(samples=2)]
        if summary is not None:
            callbacks.append(banana.callbacks.SummaryLikelihood(summary, x[unlabeled], ALPHA, rows=4096))
        model = banana.BayesianModel(harness.mlp(196, 16, 1, "relu" if "ReLU" in case else "tanh"), seed=seed)
        model.compile(loss=models.BINARY)
        model.fit(x[few], y[few], callbacks=callbacks, verbose=0)
        p = model.predict_proba(x_test)[:, 0]
        shares = np.histogram(p, 10, (0, 1))[0] / len(p)
        distance = np.nan if summary is None else np.abs(shares - summary.mass).sum() / 2
        return {"accuracy, %": 100 * np.mean((p > 0.5) == y_test), "total variation": distance, "shares": shares}

    table = harness.Results("score_histograms", options).run(CASES, measure)
    if options.only:
        return
    means = table.groupby(level=0).mean(numeric_only=True)
    for case in SUMMARIES:
        lost, distance = means["accuracy, %"]["ELBO"] - means["accuracy, %"][case], means["total variation"][case]
        harness.verdict(f"{case}: accuracy within two points", lost, lost <= 2)
        if "0.1" not in case:
            harness.verdict(f"{case}: total variation at most 0.1", distance, distance <= 0.1)
    figure, edges = Figure(figsize=(11, 2.8), layout="constrained"), np.linspace(0, 1, 11)
    for panel, case in zip(figure.subplots(1, 4, sharey=True), ["ELBO", *SUMMARIES], strict=True):
        panel.stairs(np.mean(list(table.loc[case].shares), 0), edges, fill=True, alpha=0.5, label="test scores")
        if case in SUMMARIES:
            panel.stairs(SUMMARIES[case].mass, edges, color="black", linestyle="--", label="summary")
        panel.set(title=case, xlabel="probability of a 5")
    figure.axes[-1].legend()
    with files.replacing(harness.RUNS / "score_histograms.png") as scratch:
        figure.savefig(scratch, dpi=90)


if __name__ == "__main__":
    main()
