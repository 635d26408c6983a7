"""Rankings of named items."""
