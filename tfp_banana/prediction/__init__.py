"""Turns rows and draws into predictions, in Python and in the export."""
