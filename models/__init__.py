"""Mixtures and their families: mathematics only."""
