"""Algorithms that run a declared mixture, and their results."""
