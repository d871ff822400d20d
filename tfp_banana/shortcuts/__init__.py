"""Finds what a model relies on, and new rows contradict."""

from tfp_banana.shortcuts.search import find_shortcuts
from tfp_banana.shortcuts.suspect import Suspect

__all__ = ["Suspect", "find_shortcuts"]
