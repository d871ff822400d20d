"""One scorer for every method."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy.special
import scipy.stats
import sklearn.metrics
import tensorflow as tf

from benchmarks.baselines.losses import Function
from benchmarks.experiments.evidence.setups import Setup
from tfp_banana import measures

_PHI_MEMBERS, _PHI_IMAGES = 10, 500


@dataclasses.dataclass
class Fitted:
    """Functions from features to logits or standardised outputs, and what they are averaged as."""

    members: Sequence[Function]
    average: str = "probability"
    power: float = 1.0  # By which the fit has calibrated itself.

    def outputs(self, rows: dict[str, np.ndarray]) -> np.ndarray:
        x = tf.constant(rows["features"])
        return np.stack([np.asarray(member(x), np.float64) for member in self.members])

    def spaced(self, count: int) -> "Fitted":
        index = np.unique(np.linspace(len(self.members) - 1, 0, count).round().astype(int))
        return Fitted([self.members[i] for i in index], self.average)


def probabilities(logits: np.ndarray, average: str) -> np.ndarray:
    """From `(members, rows, outputs)` to `(rows, classes)`."""
    logits = np.concatenate([np.zeros_like(logits), logits], 2) if logits.shape[2] == 1 else logits
    if average == "vote":
        return np.eye(logits.shape[2])[logits.argmax(2)].mean(0)
    return scipy.special.softmax(logits.mean(0, keepdims=True) if average == "logit" else logits, 2).mean(0)


def _task_scores(
    setup: Setup, outputs: np.ndarray, average: str, rows: dict[str, np.ndarray], power: float = 1.0
) -> dict[str, float]:
    """`goal`, where higher is better, is what tuning maximises."""
    y = rows["y"]
    if setup.target is not None:
        error = float(np.abs((outputs.mean(0) - y) * setup.target[1]).mean())
        return {"metric": error, "goal": -error}
    p = probabilities(outputs, average) ** power
    p /= p.sum(1, keepdims=True)
    metric = sklearn.metrics.roc_auc_score(y, p[:, 1]) if setup.metric == "AUROC" else 100 * np.mean(p.argmax(1) == y)
    found = {"metric": metric, "goal": metric, "NLL": measures.nll(y, p), "ECE": measures.ece(y, p)}
    if setup.metric == "fair accuracy":  # By accuracy alone, tuning would switch the knowledge off.
        found["gap"] = abs(np.average(p[:, 1], weights=rows["a"]) - np.average(p[:, 1], weights=rows["b"]))
        found["goal"] -= 100 * found["gap"]
    return found


def goal(setup: Setup, fitted: Fitted) -> float:
    """The score on the validation rows."""
    outputs = fitted.outputs(setup.validation)
    if not np.isfinite(outputs).all():
        return -np.inf
    return _task_scores(setup, outputs, fitted.average, setup.validation, fitted.power)["goal"]


def scores(setup: Setup, fitted: Fitted) -> dict[str, float]:
    """Those on the test rows. φ is the mean over single members, as in the paper."""
    outputs = fitted.outputs(setup.test)
    found = _task_scores(setup, outputs, fitted.average, setup.test, fitted.power)
    if setup.target is not None:
        noise = np.sqrt(np.mean((fitted.outputs(setup.validation).mean(0) - setup.validation["y"]) ** 2, 0))
        each = scipy.stats.norm.logpdf(setup.test["y"], outputs, noise).sum(2)
        found["NLL"] = np.log(setup.target[1]).sum() - np.mean(scipy.special.logsumexp(each, 0) - np.log(len(each)))
    rows = {key: tf.constant(part[: _PHI_IMAGES if "mask" in setup.test else None]) for key, part in setup.test.items()}
    forms = {f"φ {mask}": {**rows, "mask": rows[mask]} for mask in ("corners", "blank") if mask in rows} or {"φ": rows}
    for name, form in forms.items():
        found[name] = np.mean([np.mean(setup.phi(f, form)) for f in fitted.spaced(_PHI_MEMBERS).members])
    if setup.metric == "accuracy":
        for average in ("probability", "logit", "vote"):
            found[f"by {average}"] = _task_scores(setup, outputs, average, setup.test)["metric"]
        for count in (n for n in (1, 2, 5, 15, 50, 200) if n <= len(outputs)):
            some = outputs[np.random.default_rng(0).permutation(len(outputs))[:count]]
            found[f"with {count}"] = _task_scores(setup, some, fitted.average, setup.test)["metric"]
    return {key: float(value) for key, value in found.items()}
