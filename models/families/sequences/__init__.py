"""Markov chains and optimal encodings for sequences of states."""
