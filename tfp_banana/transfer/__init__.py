"""Moves a prior to another architecture."""

from tfp_banana.transfer.prior_transfer import PriorTransfer

__all__ = ["PriorTransfer"]
