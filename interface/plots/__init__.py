"""Plots of every result, on Matplotlib."""

from mixzoo.plots.catalog import gallery, plot

__all__ = ["gallery", "plot"]
