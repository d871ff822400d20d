"""The penalties that are added to the posterior's energy."""
