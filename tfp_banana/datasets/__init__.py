"""The tasks of the papers, from their official files."""

from tfp_banana.datasets.acs import acs_employment
from tfp_banana.datasets.decoy import Decoy, decoy_mnist
from tfp_banana.datasets.mimic import CLINICAL_RULE, mimic_hypotension
from tfp_banana.datasets.sources import Task
from tfp_banana.datasets.swing import pendulum, pendulum_energy

__all__ = [
    "CLINICAL_RULE",
    "Decoy",
    "Task",
    "acs_employment",
    "decoy_mnist",
    "mimic_hypotension",
    "pendulum",
    "pendulum_energy",
]
