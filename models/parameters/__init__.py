"""Specifications, constraints, batches and labels of parameters."""
