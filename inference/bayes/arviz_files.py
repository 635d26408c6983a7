"""Posterior draws in a netCDF file that both `load` and ArviZ open."""

import os
import warnings

import numpy as np
import xarray as xr

from mixzoo.core.errors import DataWarning
from mixzoo.core.serialization.data_tree import STATE_GROUP, open_state_group, write_data_tree
from mixzoo.inference.bayes.arviz_data import from_arviz, to_arviz
from mixzoo.inference.bayes.draws import Draws


def write_draws(draws: Draws, path: str | os.PathLike[str]) -> None:
    """Write the groups that `sample` returns by default."""
    # `sample` has already warned if the pointwise log-likelihood is left out, and `read_draws` does not need it.
    with warnings.catch_warnings(action="ignore", category=DataWarning):
        tree = to_arviz(draws, log_likelihood=None, predictive=False, rng=np.random.default_rng(0))
    write_data_tree(tree, path)


def read_draws(path: str | os.PathLike[str]) -> Draws:
    """Read the state group only: the other groups are derived from it, and can be much larger."""
    with open_state_group(path) as state:
        return from_arviz(xr.DataTree.from_dict({STATE_GROUP: state.load()}))
