"""Gaussian families."""
