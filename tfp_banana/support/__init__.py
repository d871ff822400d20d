"""Checks, files and randomness, which know nothing about models."""
