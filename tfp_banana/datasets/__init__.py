"""The tasks of the papers, from their official files."""

from tfp_banana.datasets.decoy import decoy_mnist

__all__ = ["decoy_mnist"]
