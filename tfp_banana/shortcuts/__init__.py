"""What `find_shortcuts` reports."""

from tfp_banana.shortcuts.suspect import Suspect

__all__ = ["Suspect"]
