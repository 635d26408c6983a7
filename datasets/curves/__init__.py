"""Curves and their times."""
