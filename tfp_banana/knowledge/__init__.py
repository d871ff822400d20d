"""Ways to say what you know about the function."""

from tfp_banana.knowledge.base import Knowledge
from tfp_banana.knowledge.bounds import Bounds
from tfp_banana.knowledge.ignore import Ignore
from tfp_banana.knowledge.invariant import Invariant
from tfp_banana.knowledge.laws import Conserved, NonIncreasing
from tfp_banana.knowledge.monotone import Monotone
from tfp_banana.knowledge.parity import Parity
from tfp_banana.knowledge.rule import Rule

__all__ = ["Bounds", "Conserved", "Ignore", "Invariant", "Knowledge", "Monotone", "NonIncreasing", "Parity", "Rule"]
