"""Infrastructure that every other layer uses."""
