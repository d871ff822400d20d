"""Ways to say what you know about the function."""

from tfp_banana.knowledge.base import Knowledge, Staged
from tfp_banana.knowledge.bounds import Bounds
from tfp_banana.knowledge.curvature import Concave, Convex
from tfp_banana.knowledge.equation import Equation
from tfp_banana.knowledge.ignore import Ignore
from tfp_banana.knowledge.invariant import Invariant
from tfp_banana.knowledge.laws import Conserved, NonIncreasing
from tfp_banana.knowledge.monotone import Monotone
from tfp_banana.knowledge.near import Near
from tfp_banana.knowledge.order import Order
from tfp_banana.knowledge.parity import Parity
from tfp_banana.knowledge.rule import Rule
from tfp_banana.knowledge.slope import Slope
from tfp_banana.knowledge.tokens import IgnoreTokens

__all__ = [
    "Bounds",
    "Concave",
    "Conserved",
    "Convex",
    "Equation",
    "Ignore",
    "IgnoreTokens",
    "Invariant",
    "Knowledge",
    "Monotone",
    "Near",
    "NonIncreasing",
    "Order",
    "Parity",
    "Rule",
    "Slope",
    "Staged",
]
