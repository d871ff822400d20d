"""Markov chains: the loop that runs them, and the kernels that move them."""
