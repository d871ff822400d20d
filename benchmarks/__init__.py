"""Benchmarks. From the repository root, `python -m benchmarks --help` lists them."""
