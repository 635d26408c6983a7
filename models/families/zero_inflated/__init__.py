"""Excess zeros: zero inflation for counts, and hurdles for continuous values."""
