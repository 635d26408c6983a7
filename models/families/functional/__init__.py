"""Bases, smoothing and families for curves."""
