"""The warnings and errors that a program may want to catch by type."""

__all__ = ["DivergenceError", "KnowledgeWarning", "SamplingWarning"]


class KnowledgeWarning(UserWarning):
    """Knowledge was missed, was met by a near-constant function, or conflicts with the labels."""


class SamplingWarning(UserWarning):
    """Some draws of the posterior cannot be trusted."""


class DivergenceError(RuntimeError):
    """Every chain, or the optimisation, ran away."""
