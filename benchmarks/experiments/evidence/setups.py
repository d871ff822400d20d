"""Each task in the one form that all methods take: as a user would pass it, and as plain features."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

import tfp_banana as banana
from benchmarks.baselines import losses
from benchmarks.tasks import decoy, problems, splits
from tfp_banana import datasets
from tfp_banana.knowledge import Ignore

VALIDATION_LABELS = 1000
_RULE_SIGNS = {"lactate": 1, "bicarbonate": -1, "creatinine": 1, "bun": 1, "urine": -1}


@dataclasses.dataclass(eq=False)
class Setup:
    """`problem` is for the library. The rest are dicts of "features", the side columns of `phi`, and perhaps "y".

    Attributes:
        metric: "accuracy", "fair accuracy", "AUROC" or "L1".
        target: For regression, the shift and scale from outputs to labels. "y" is in the units of the outputs.
        signs: For a table, the direction of each feature that the knowledge implies, or 0.
    """

    problem: problems.Problem
    phi: losses.Phi
    metric: str
    labelled: dict[str, np.ndarray]
    unlabeled: dict[str, np.ndarray]
    validation: dict[str, np.ndarray]
    test: dict[str, np.ndarray]
    target: tuple[np.ndarray, np.ndarray] | None = None
    signs: list[int] | None = None

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.problem.shape[0], self.problem.hidden, self.problem.shape[1]


def images(data: Path | None, seed: int, mask: str = "corners", labels: int = 500, hidden: int = 8) -> Setup:
    """`mask` is "corners"; "blank", the paper's; "reversed", all but the corners; or "clean", with no decoy.

    Without `data` the images are scikit-learn's digits.
    """
    split = decoy.split(data, seed)
    full, problem = split.images, problems.decoy_mnist(data, False, seed, labels, mask == "clean")

    def rows(images: datasets.decoy.Decoy, part: str, index: Any) -> dict[str, np.ndarray]:
        x, clean, y = (getattr(images, f"{name}_{part}")[index] for name in ("x", "clean", "y"))
        where = clean == 0 if mask == "blank" else np.broadcast_to(full.corners, x.shape)
        both = {"blank": clean == 0, "corners": np.broadcast_to(full.corners, x.shape)} if part == "test" else {}
        return {"features": clean if mask == "clean" else x, "mask": where, "y": y, **both}

    labelled, free = rows(full, "train", split.labelled(labels)), rows(full, "train", split.unlabeled)
    validation, test = rows(split.spare, "test", slice(VALIDATION_LABELS)), rows(full, "test", slice(None))
    del free["y"]
    knowledge = Ignore({"blank": free["mask"], "reversed": ~full.corners}.get(mask, full.corners))
    problem = dataclasses.replace(problem, knowledge=knowledge, hidden=hidden)
    return Setup(problem, losses.background, "accuracy", labelled, free, validation, test)


def table(name: str, data: Path | None, seed: int) -> Setup:
    """The task "employment", "hypotension" or "pendulum"."""
    problem = problems.load(name, data, False, seed, horizon=0.005)
    tabular: banana.preprocessing.Tabular = problem.arguments["preprocess"]
    target = problem.arguments.get("target")

    def rows(x: Any, y: np.ndarray | None = None) -> dict[str, np.ndarray]:
        found = {"features": np.asarray(tabular({column: x[column].to_numpy() for column in tabular._adapted()}))}
        if name == "employment":
            found.update(a=x.race == "Black", b=x.race == "White")
        elif name == "hypotension":
            found.update(holds=splits.holds(datasets.CLINICAL_RULE, x))
        else:
            found.update(state=x)
        if y is not None:
            found.update(y=y if target is None else (y - target[0]) / target[1])
        return {key: np.asarray(values, "float32") for key, values in found.items()}

    signs = [
        _RULE_SIGNS.get(column, 0) * (i == 0)
        for column, kind in tabular._adapted().items()
        for i in range(len(kind.get("levels", [0])) + kind["gaps"])
    ]
    phi, metric = {
        "employment": (losses.fairness, "fair accuracy"),
        "hypotension": (losses.clinical, "AUROC"),
    }.get(name) or (losses.damping(*target), "L1")
    held = splits.labelled(datasets.Task(*problem.spare, []), VALIDATION_LABELS, 0)
    parts = rows(*problem.few), rows(problem.unlabeled), rows(held.x, held.y), rows(*problem.held)
    return Setup(problem, phi, metric, *parts, target, signs)
