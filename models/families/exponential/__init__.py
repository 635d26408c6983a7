"""Families for numbers, counts and categories."""
