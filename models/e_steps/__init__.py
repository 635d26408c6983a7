"""Building blocks of E steps that several families share."""
