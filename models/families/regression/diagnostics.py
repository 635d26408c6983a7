"""The detection of coefficients that a cluster's rows do not determine."""

import numpy as np

from mixzoo.core.arrays import Array

MIN_INFORMATION = 1e-3  # below, a change of a linear predictor by 30 is within one standard error


def find_undetermined_coefficients(information: Array, moments: Array) -> Array:
    """The indices of the coefficients that span the directions in which `information` is negligible.

    `moments` are the mean products of the coefficients' terms in all rows, so that correlated terms do not count.
    """
    whitening = np.linalg.inv(np.linalg.cholesky(moments + 1e-9 * np.eye(len(moments))))
    eigenvalues, eigenvectors = np.linalg.eigh(whitening @ information @ whitening.T)
    loadings = np.linalg.norm(whitening.T @ eigenvectors[:, eigenvalues < MIN_INFORMATION], axis=1)
    return np.flatnonzero(loadings > 0.2 * loadings.max(initial=0))
