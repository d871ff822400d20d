"""Runs a Keras model as a function of its weights, over draws and devices."""
