"""Bregman k-means."""
