"""Predictive distributions, model averaging, consensus rules and KFC."""
