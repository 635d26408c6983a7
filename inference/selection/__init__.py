"""Comparing candidate mixtures on the same data."""
