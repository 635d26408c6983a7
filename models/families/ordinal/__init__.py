"""Families for ordinal scales."""
