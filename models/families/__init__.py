"""The built-in families. Each module defines a declaration and its component model."""
