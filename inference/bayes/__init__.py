"""Bayesian sampling and its results."""
