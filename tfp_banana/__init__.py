"""Bayesian Keras models that obey what you know."""

import importlib
from typing import TYPE_CHECKING

from tfp_banana import (
    calibration,
    callbacks,
    exceptions,
    knowledge,
    layers,
    likelihoods,
    measures,
    preprocessing,
    priors,
    summary,
)
from tfp_banana.analysis.checking import check
from tfp_banana.analysis.contrasts import contrast
from tfp_banana.analysis.suggestion import suggest
from tfp_banana.auditing import audit
from tfp_banana.comparison import compare, cross_validate
from tfp_banana.model import BayesianModel, load_model
from tfp_banana.priors.loading import load_prior
from tfp_banana.transfer import PriorTransfer

if TYPE_CHECKING:
    from tfp_banana import datasets, estimators, plots, shortcuts
    from tfp_banana.shortcuts.search import find_shortcuts

__version__ = "0.2.0"
__all__ = [
    "BayesianModel",
    "PriorTransfer",
    "audit",
    "calibration",
    "callbacks",
    "check",
    "compare",
    "contrast",
    "cross_validate",
    "datasets",
    "estimators",
    "exceptions",
    "find_shortcuts",
    "knowledge",
    "layers",
    "likelihoods",
    "load_model",
    "load_prior",
    "measures",
    "plots",
    "preprocessing",
    "priors",
    "shortcuts",
    "suggest",
    "summary",
]


def __getattr__(name: str) -> object:
    """`datasets`, `estimators`, `plots` and `shortcuts` are imported when they are first used."""
    if name == "find_shortcuts":
        return importlib.import_module(f"{__name__}.shortcuts.search").find_shortcuts
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
