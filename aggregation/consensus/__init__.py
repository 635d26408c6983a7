"""Consensus rules: one prediction and its distribution from the predictions of several candidates."""
