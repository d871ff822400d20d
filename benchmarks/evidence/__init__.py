"""The tables and ablations of "Bayesian Neural Networks with Domain Knowledge Priors", against all its baselines."""
