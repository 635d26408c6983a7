"""Parametric link models, which carry a fitted mixture to a new population."""
