"""Exact marginalization of partial rankings by a forward-backward recursion over subsets of items.

`graph` builds the lattice, `paths` and `circuit` are faster layouts of it, and `model` has the base classes of the
models that use it. Each of those models has one module of kernels.
"""
