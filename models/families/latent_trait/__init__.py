"""Mixtures whose columns depend on normal factors within a cluster."""
