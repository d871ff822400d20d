"""What is run for each table and figure, and what the paper found."""

from benchmarks.experiments.evidence.methods import BASELINES, FOR_TABLES, OURS
from benchmarks.experiments.evidence.tuning import Case

DECOY = "DecoyMNIST"
_WIDE, _STEP = {"labels": 30_000, "hidden": 64}, ("step_size", 1e-4)
_WEAKER = (("unit", 0.001),)  # The blank mask covers ten times as many pixels, so φ must weigh far less.
_WEIGH_PHI = ("the paper's recipe", "Lagrangian", "Lagrangian ensemble")

TABLES = {
    "corners": {name: Case(DECOY, name) for name in (*OURS, *BASELINES)},
    "blank": {
        name: Case(DECOY, name, "blank", settings=_WEAKER * (name in _WEIGH_PHI)) for name in (*OURS, *BASELINES)
    },
    **{
        task: {name: Case(task, name) for name in (*OURS, *BASELINES, *FOR_TABLES)}
        for task in ("employment", "hypotension", "pendulum")
    },
    "blank-30000": {name: Case(DECOY, name, "blank", 30_000) for name in ("plain prior", "learned prior")},
    "corners-30000": {
        "learned prior": Case(DECOY, "learned prior", **_WIDE, settings=(_STEP, ("tolerance", 1e-5), ("rank", 0))),
        "plain prior, no decoy": Case(DECOY, "plain prior", "clean", **_WIDE, settings=(_STEP,)),
    },
}


def _learned(**settings: int) -> Case:
    return Case(DECOY, "learned prior", settings=tuple(settings.items()))


ABLATIONS = {
    "labels": {
        name: {count: Case(DECOY, name, labels=count) for count in (100, 500, 2000)}
        for name in ("plain prior", "learned prior")
    },
    "rank": {"learned prior": {0: _learned(rank=0), 5: _learned(rank=5), 30: _learned()}},
    "components": {"mixture": {count: _learned(components=count) for count in (1, 2, 4)}},
    "knowledge": {
        "": {
            "none": Case(DECOY, "plain prior"),
            "right": _learned(),
            "reversed": Case(DECOY, "learned prior", "reversed"),
        }
    },
}

_ROWS = (
    *("the paper's recipe", "isotropic prior", "Laplace prior", "GP-matched prior", "Pretrain Your Loss"),
    *("MC dropout", "deep ensemble", "Lagrangian", "Lagrangian ensemble"),
)
PAPER = {
    table: dict(zip(_ROWS, figures.split(), strict=True))
    for table, figures in {
        "blank": "73.6 69.1 54.8 71.1 71.8 69.9 70.8 56.9 74.4",
        "hypotension": "0.678 0.656 0.452 0.656 0.667 0.669 0.681 0.684 0.682",
        "pendulum": "0.010 0.010 21.2 - 0.330 0.017 0.012 2.0 0.011",
    }.items()
}
PAPER.update({"corners": PAPER["blank"], "employment": {"the paper's recipe": "75.8"}})
PAPER["blank-30000"] = {"plain prior": "76.4", "learned prior": "78.2"}
DIFFERS = {"corners": "other mask", "employment": "other data", "hypotension": "other data"}
"""Why the paper's figures are not strictly comparable."""
