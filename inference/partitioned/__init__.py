"""Fits to data that stay in Dask partitions: a search on a subsample, then EM on the sums of their statistics."""
