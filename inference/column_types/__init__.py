"""Infers a family for each column of a table when the user names none."""
