"""Validation and alignment of tabular data."""
