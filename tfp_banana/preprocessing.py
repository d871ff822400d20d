"""A ready-made `preprocess=` layer for tables."""

from tfp_banana.data.tabular import Tabular

__all__ = ["Tabular"]
