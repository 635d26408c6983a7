"""The `slow` marker for sweeps."""

import pytest

# A case for each kind of data.
REPRESENTATIVE_CASES = ("Gaussian", "Poisson", "DSO", "ISR", "FunHDDC", "MarkovChain", "Regression", "mixed")


def mark_slow(names, except_for=REPRESENTATIVE_CASES):
    """`names` as test parameters, of which `make test` runs only those in `except_for`."""
    assert set(except_for) & set(names)
    return [pytest.param(name, marks=() if name in except_for else pytest.mark.slow) for name in names]
