"""The bridge to PyMC. The rest of mixzoo imports this package lazily."""
