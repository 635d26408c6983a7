"""Conversions between data and encoded rows."""
