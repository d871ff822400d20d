"""Numbers to judge predictions and posteriors by.

Probabilities are `(rows, classes)`, or for a binary task that of class 1, as `(rows,)` or `(rows, 1)`. Labels
are class numbers or one-hot rows. With a label at each pixel or step, the classes are on the last axis and every label
counts as a row. Those that a NumPy mask hides are left out.
"""

from typing import Any

import numpy as np
import pandas as pd
import scipy.special
import tensorflow as tf

from tfp_banana.analysis.columns import effect, importance
from tfp_banana.compat import outside_strategy
from tfp_banana.data import tables
from tfp_banana.inference import convergence
from tfp_banana.likelihoods import Survival
from tfp_banana.model import Subject, fitted_of
from tfp_banana.prediction import footprint
from tfp_banana.prediction.ensemble import Ensemble
from tfp_banana.support import checks

__all__ = [
    "brier",
    "concordance",
    "coverage",
    "diagnose",
    "ece",
    "effect",
    "entropy",
    "importance",
    "nll",
    "novelty",
    "reliability",
]


def by_class(probabilities: Any) -> np.ndarray:
    """Checked probabilities as `(rows, classes)`."""
    p = np.asarray(probabilities, np.float64)
    p = p.reshape(-1, p.shape[-1] if p.ndim > 1 else 1)
    if p.shape[1] == 1:
        p = np.hstack([1 - p, p])
    if not len(p) or not (p >= 0).all() or np.abs(p.sum(1) - 1).max() > 1e-3:
        raise ValueError("Expected one row of probabilities per example, each summing to one. Use `predict_proba`.")
    return p


def with_labels(y: Any, probabilities: Any) -> tuple[np.ndarray, np.ndarray]:
    """Class numbers `(rows,)` and probabilities `(rows, classes)`."""
    p, labels = by_class(probabilities), y if np.ma.isMaskedArray(y) else tables.to_array(y)
    labels = labels.argmax(-1) if labels.size == p.size and labels.shape[-1] == p.shape[1] else labels
    counted = ~np.ma.getmaskarray(y).reshape(labels.size, -1).any(1) if np.ma.isMaskedArray(y) else np.s_[:]
    labels = np.ma.getdata(labels).ravel()
    if len(labels) != len(p) or not np.isin(labels[counted], np.arange(p.shape[1])).all():
        raise ValueError(f"`y` must hold a class from 0 to {p.shape[1] - 1} for each of the {len(p)} rows.")
    return labels[counted].astype(int), p[counted]


def nll(y: Any, probabilities: Any) -> float:
    """The mean negative log-probability of the labels, with probabilities floored at 1e-12."""
    labels, p = with_labels(y, probabilities)
    return float(-np.log(np.maximum(p[np.arange(len(p)), labels], 1e-12)).mean())


def brier(y: Any, probabilities: Any) -> float:
    """The mean squared error of the probabilities: of class 1 for two classes, else summed over classes."""
    labels, p = with_labels(y, probabilities)
    return float(np.square(p - np.eye(p.shape[1])[labels]).sum(1).mean() / (2 if p.shape[1] == 2 else 1))


def reliability(y: Any, probabilities: Any, bins: int = 10) -> pd.DataFrame:
    """For each occupied bin of equal width: its `rows`, the mean `predicted` probability and the `observed` rate.

    With two classes the probability is that of class 1, and with more that of the most probable class.
    """
    labels, p = with_labels(y, probabilities)
    chosen = np.ones(len(p), int) if p.shape[1] == 2 else p.argmax(1)
    table = pd.DataFrame({"predicted": p[np.arange(len(p)), chosen], "observed": labels == chosen})
    groups = table.groupby(np.minimum(table.predicted * checks.count("bins", bins), bins - 1).astype(int).rename("bin"))
    return groups.mean().assign(rows=groups.size())


def ece(y: Any, probabilities: Any, bins: int = 10) -> float:
    """The expected calibration error: the mean gap between predicted and observed over the bins of `reliability`."""
    table = reliability(y, probabilities, bins)
    return float(np.average(np.abs(table.predicted - table.observed), weights=table.rows))


def coverage(y: Any, lower: Any, upper: Any) -> float:
    """The share of labels that lie in their interval."""
    values, low, high = (np.asarray(part, np.float64).ravel() for part in (y, lower, upper))
    if not len(values) == len(low) == len(high) > 0 or np.isnan([values, low, high]).any():
        raise ValueError("`y`, `lower` and `upper` must have the same size, and no NaN.")
    return float(np.mean((low <= values) & (values <= high)))


def concordance(y: Any, predicted: Any) -> float:
    """Harrell's C: among the pairs of rows of which one is known to have lasted longer, the share ranked rightly.

    `y` has the times and the event flags, as for `Survival`, and `predicted` rises with the time. A guess scores 0.5.
    """
    labels, scores = tables.to_array(y), np.asarray(predicted, np.float64).ravel()
    labels = Survival().check_labels(labels.astype(np.float64), ())
    if len(scores) != len(labels) or np.isnan(scores).any() or np.isnan(labels).any():
        raise ValueError("`y` and `predicted` must have the same rows, and no NaN.")
    (time, event), right, pairs = labels.T, 0.0, 0
    for row in np.flatnonzero(event):
        later = scores[(time > time[row]) | ((time == time[row]) & (event == 0))]
        right, pairs = right + np.sum(1 + np.sign(later - scores[row])) / 2, pairs + len(later)
    if not pairs:
        raise ValueError(
            "No row is known to have outlasted another, so there is nothing to rank. Add rows with events."
        )
    return float(right / pairs)


def entropy(model: Subject, x: Any, output: str | None = None) -> pd.DataFrame:
    """A classifier's predictive entropy for each row, in nats: `total` = `aleatoric` + `epistemic`.

    The aleatoric part is the mean entropy of single draws. The rest is what the draws disagree on. With a label at each
    pixel or step the table has a line for each, and its index has the row and then the place.

    Args:
        output: The name of one, if several are classifiers.
    """
    fitted = fitted_of(model)
    chosen = fitted.predictor.head(output, lambda head: head.classifies)
    if not chosen.classifies:
        raise ValueError(f"Entropy is for classifiers, and the likelihood is {chosen.likelihood}.")

    def parts(ensemble: Ensemble) -> np.ndarray:
        p = ensemble.means().numpy().astype(np.float64)
        p = (
            p
            if chosen.is_softmax
            else np.concatenate([1 - p, p] if chosen.shape else [1 - p[..., None], p[..., None]], -1)
        )
        return np.stack([scipy.special.entr(p.mean(0)).sum(-1), scipy.special.entr(p).sum(-1).mean(0)], -1)

    both = only(fitted.apply(parts, x, only=lambda head: head.name == chosen.name))
    index = pd.MultiIndex.from_product(map(range, both.shape[:-1])) if both.ndim > 2 else None
    total, aleatoric = both.reshape(-1, 2).T
    return pd.DataFrame({"total": total, "aleatoric": aleatoric, "epistemic": np.maximum(total - aleatoric, 0)}, index)


@outside_strategy()
def novelty(model: Subject, x: Any) -> pd.Series:
    """How far each row lies from those of the fit. One in a hundred rows that are like them is above 1.

    It is measured in the network's inputs, or in the features of a frozen backbone. It sees a value that is out of
    range, a gap between clusters and an unusual combination, but not every row that is unlike the others.
    """
    fitted, table = fitted_of(model), tables.read(x)
    if (known := fitted.posterior.footprint) is None:
        raise ValueError(
            f"`novelty` needs a fit by this release on {footprint.FEWEST_ROWS} rows or more, whose inputs or frozen "
            f"features are up to {footprint.MOST_FEATURES:,} numbers in a row. For images or text, use `entropy`."
        )
    encoder, chunks = fitted.predictor.encoder, fitted.predictive.chunks(len(table), 1, None)
    checked = encoder.check(table)
    distances = np.concatenate([known(encoder.features(checked.take(rows))) for rows in chunks])
    return pd.Series(distances, table.index, name="novelty")


def only(outputs: Any) -> np.ndarray:
    """The one output that a measure applies to."""
    present = [output for output in tf.nest.flatten(outputs) if output is not None]
    if len(present) != 1:
        raise ValueError(f"This needs a model with one output of its kind, and this one has {len(present)}.")
    return np.asarray(present[0])


def diagnose(model: Subject, x: Any) -> pd.DataFrame:
    """For each row, the worst `r_hat` and bulk effective sample size `ess` among its predictions.

    Both are those of "Rank-normalization, folding, and localization: An improved R-hat for assessing convergence of
    MCMC".

    R-hat near 1 says that the chains agree; above about 1.1, run them longer. Under a mixture only the chains of
    one component should agree: R-hat is that of the worst component, and the sample sizes add up.

    `copied_chains` counts those that were trapped, and that burn-in replaced by a copy of another. If it
    is not 0, the chains began closer together than R-hat assumes, and it can miss a second mode.
    """
    fitted = fitted_of(model)
    if not fitted.posterior.is_markov or len(fitted.posterior.by_chain()) < convergence.MIN_DRAWS:
        raise ValueError(f"R-hat needs chains of {convergence.MIN_DRAWS} draws or more. Fit with SGLD or SGHMC.")
    components = fitted.chain_predictions(tables.read(x))
    r_hat = np.max([convergence.r_hat(values) for values in components], 0)
    ess = np.sum([convergence.effective_sample_size(values) for values in components], 0)
    return pd.DataFrame(
        {"r_hat": r_hat.max(1), "ess": ess.min(1), "copied_chains": fitted.posterior.diagnostics.copied_chains}
    )
