"""Ways to say what you know about the function."""

from tfp_banana.knowledge.base import Knowledge
from tfp_banana.knowledge.ignore import Ignore

__all__ = ["Ignore", "Knowledge"]
