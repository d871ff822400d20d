"""Turns knowledge into a prior."""
