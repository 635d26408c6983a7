"""Sequences of states: qualitative curves."""
