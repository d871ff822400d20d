"""Corrections from held-out labels. Those rows must not have been used to fit, and must be like the new ones."""

from tfp_banana.calibration.conformal import Conformal
from tfp_banana.calibration.loading import load
from tfp_banana.calibration.temperature import TemperatureScaling

__all__ = ["Conformal", "TemperatureScaling", "load"]
