"""The warnings and errors that a program may want to catch by type."""

__all__ = ["DivergenceError", "KnowledgeWarning", "LikelihoodWarning", "SamplingWarning"]


class KnowledgeWarning(UserWarning):
    """Knowledge was missed, was met by a near-constant function, or conflicts with the labels."""


class LikelihoodWarning(UserWarning):
    """The labels of a fit reject its likelihood."""


class SamplingWarning(UserWarning):
    """Some draws of the posterior cannot be trusted."""


class DivergenceError(RuntimeError):
    """Every chain, or the optimisation, ran away."""
