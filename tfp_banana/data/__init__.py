"""Reads and checks the user's rows."""
