"""Pictures that check a fit: its scores, its calibration, its chains and its gradients."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.special
import tensorflow as tf

from tfp_banana import measures
from tfp_banana.analysis.checking import residuals_of
from tfp_banana.data import tables
from tfp_banana.fitting import misfit
from tfp_banana.inference import convergence
from tfp_banana.model import Subject, fitted_of, model_of
from tfp_banana.plots.canvas import axes
from tfp_banana.summary import Summary
from tfp_banana.summary.forms import Histogram


def score_histogram(model: Subject, x: Any, summary: Summary | None = None, ax: Any = None) -> Any:
    """The share of rows in each cell of `summary`, or in ten bins of a binary score.

    A summary speaks of single draws, so they are shown as well as the model average.
    """
    ax, fitted = axes(ax), fitted_of(model)
    form = summary or Histogram(np.full(10, 0.1), np.linspace(0, 1, 11))
    form._check(fitted.predictor.heads[0])
    draws = np.concatenate(fitted.chain_predictions(tables.read(x)), 1)
    draws = draws.reshape(-1, *draws.shape[2:])

    def shares(p: np.ndarray) -> np.ndarray:
        return np.mean(form._cells(tf.constant(np.log(np.maximum(measures.by_class(p), 1e-30))), 1e-6), 0)

    edges = form.edges if isinstance(form, Histogram) else np.arange(len(form.mass) + 1) - 0.5
    ax.stairs(np.mean([shares(p) for p in draws], 0), edges, fill=True, alpha=0.45, label="single draws")
    ax.stairs(shares(draws.mean(0)), edges, linewidth=1.5, color="C1", label="model average")
    if summary is not None:
        ax.stairs(summary.mass, edges, color="black", linestyle="--", linewidth=1.5, label="summary")
    ax.set(xlabel="predicted probability" if isinstance(form, Histogram) else "cell", ylabel="share of rows")
    ax.legend()
    return ax


def reliability(y: Any, probabilities: Any, bins: int = 10, ax: Any = None) -> Any:
    """Observed rates against predicted probabilities, with the sampling error of a calibrated model."""
    ax, table = axes(ax), measures.reliability(y, probabilities, bins)
    ax.plot([0, 1], [0, 1], "--", color="grey")
    ax.errorbar(
        table.predicted, table.observed, np.sqrt(table.predicted * (1 - table.predicted) / table.rows), fmt="o-"
    )
    title = f"ECE {measures.ece(y, probabilities, bins):.3f}"
    ax.set(xlabel="predicted probability", ylabel="observed rate", xlim=(0, 1), ylim=(-0.02, 1.02), title=title)
    return ax


def check(model: Subject, x: Any, y: Any, ax: Any = None, *, output: int | str | None = None) -> Any:
    """The residuals behind `banana.check` against the prediction, with its verdict as the title.

    If the likelihood fits, they scatter evenly around 0, and nine in ten lie in the band.
    """
    residuals, ax = residuals_of(model, x, y, output), axes(ax)
    verdicts, scores, predictions = misfit.table(residuals), residuals.scores[0], residuals.columns["the prediction"]
    ax.axhspan(*scipy.special.ndtri([0.05, 0.95]), color="0.9", label="90% expected")
    ax.scatter(predictions, scores, 8, alpha=min(1, 20 / len(scores) ** 0.5), linewidths=0, label="labels")
    by_bin = pd.DataFrame({"at": predictions, "score": scores}).groupby(misfit.bins_of(predictions))
    for level, style in ((0.05, "--"), (0.5, "-"), (0.95, "--")):
        ax.plot(by_bin["at"].median(), by_bin.score.quantile(level), style, color="C1")
    ax.lines[1].set_label("5%, 50% and 95% observed")
    rejected = ", ".join(verdicts.index[verdicts.verdict == "rejected"])
    title = f"Rejected: {rejected}" if rejected else "Nothing is rejected"
    ax.set(xlabel="prediction", ylabel="residual, as a normal score", title=title)
    ax.legend(fontsize="small")
    return ax


def traces(model: Subject, x: Any, ax: Any = None) -> Any:
    """Each chain's draws of the prediction, among those for `x`, on which the chains agree least."""
    model = model_of(model)
    ax, components = axes(ax), fitted_of(model).chain_predictions(tables.read(x))
    worst = measures.diagnose(model, x).r_hat
    row = int(worst.argmax())
    values = max((draws[:, :, row] for draws in components), key=lambda draws: convergence.r_hat(draws).max())
    lines = ax.plot(values[:, :, convergence.r_hat(values).argmax()], linewidth=1)
    ax.legend(lines, [f"chain {i}" for i in range(len(lines))], ncols=2)
    ax.set(xlabel="draw", ylabel="prediction", title=f"Row {row}: R-hat {worst[row]:.2f}")
    return ax


def saliency(model: Subject, x: Any, shape: tuple[int, int] | None = None, ax: Any = None) -> Any:
    """The mean size of the gradient of the largest output with respect to each input, for one array `x`.

    Images are shown summed over channels, and flat inputs as bars unless `shape` folds them.
    """
    model = model_of(model)
    raw = fitted_of(model).predictor.encoder.raw(tables.read(x))
    if len(raw) != 1 or next(iter(raw.values())).dtype.kind != "f":
        raise ValueError("`saliency` needs one array of floats as input. For a table, use `importance`.")
    inputs, total = next(iter(raw.values())), 0.0
    for start in range(0, len(inputs), 256):
        batch = tf.constant(inputs[start : start + 256])
        with tf.GradientTape() as tape:
            tape.watch(batch)
            largest = tf.reduce_max(tf.reshape(tf.nest.flatten(model(batch))[0], (len(batch), -1)), 1)
        total += np.abs(tape.gradient(largest, batch, unconnected_gradients="zero")).sum(0)
    sizes, ax = np.reshape(total, shape or np.shape(total)) / len(inputs), axes(ax)
    if sizes.ndim == 1:
        ax.bar(np.arange(len(sizes)), sizes)
        ax.set(xlabel="input", ylabel="mean size of the gradient")
    else:
        ax.imshow(sizes.reshape(*sizes.shape[:2], -1).sum(2), cmap="magma", vmin=0)
        ax.set(xticks=[], yticks=[])
    return ax
