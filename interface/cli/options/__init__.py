"""The declaration of options, and the parsing of their values."""
