"""Summaries of the predicted scores over a population, for `callbacks.SummaryLikelihood`."""

from tfp_banana.summary.forms import Summary
from tfp_banana.summary.makers import (
    from_accuracy,
    from_beta,
    from_class_fractions,
    from_confidence,
    from_histogram,
    from_prevalence,
)

__all__ = [
    "Summary",
    "from_accuracy",
    "from_beta",
    "from_class_fractions",
    "from_confidence",
    "from_histogram",
    "from_prevalence",
]
