"""The search for multiple-group models, and tests of measurement invariance."""
