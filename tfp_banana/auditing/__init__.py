"""Measures how far a model or a prior is from what you know."""

from tfp_banana.auditing.report import audit

__all__ = ["audit"]
