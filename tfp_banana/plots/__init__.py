"""Pictures of a fitted model or estimator. Each draws on `ax`, or on a new pyplot figure, and returns the axes."""

from tfp_banana.plots.attribution import explanation, importance
from tfp_banana.plots.checks import check, reliability, saliency, score_histogram, traces
from tfp_banana.plots.curves import bands, effect, survival

__all__ = [
    "bands",
    "check",
    "effect",
    "explanation",
    "importance",
    "reliability",
    "saliency",
    "score_histogram",
    "survival",
    "traces",
]
