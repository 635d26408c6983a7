"""The kernels of the Gaussian M step against plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mixzoo.models.families.gaussian.covariance_types import COVARIANCE_TYPES, estimate_covariances, estimate_variances
from mixzoo.models.families.gaussian.kernels.cholesky import compute_inverse_factors
from mixzoo.models.families.gaussian.kernels.jacobi import MAX_JACOBI_COLUMNS, compute_eigenpairs
from mixzoo.models.families.gaussian.kernels.rotations import MAX_PACKED_AXES, optimize_common_axes


def sample_scatter(n_runs, n_clusters, n_columns, n_rows):
    rng = np.random.default_rng(n_columns)
    roots = rng.normal(size=(n_runs, n_clusters, n_columns, n_rows))
    return roots @ roots.mT, rng.uniform(5, 50, (n_runs, n_clusters))


def estimate_matrices(covariance_type, scatter, sizes):
    if covariance_type[2] == "I":
        variances = estimate_variances(covariance_type, scatter.diagonal(0, 2, 3), sizes)
        return variances[..., np.newaxis] * np.eye(scatter.shape[2])
    covariances, axes = None, np.zeros(scatter.shape) if covariance_type in ("EVE", "VVE") else None
    for _ in range(1 if axes is None else 300):
        covariances, axes = estimate_covariances(covariance_type, scatter, sizes, axes)
    return covariances


@pytest.mark.parametrize("n_columns", [1, 3, 8, 9, 37])
def test_inverse_factors_match_numpy(n_columns):
    covariances = sample_scatter(1, 3, n_columns, n_columns + 2)[0][0]
    factors, log_determinants, conditional_variances = compute_inverse_factors(covariances)
    expected = np.zeros(factors.shape)
    expected[:, :n_columns, :n_columns] = np.linalg.inv(np.linalg.cholesky(covariances))
    assert_allclose(factors, expected, atol=1e-11)
    assert_allclose(log_determinants, -np.linalg.slogdet(covariances)[1] / 2)
    assert_allclose(conditional_variances, 1 / np.linalg.inv(covariances).diagonal(0, 1, 2))


def test_conditional_variances_are_nan_unless_positive_definite():
    matrices = np.array([[[1, 2], [2, 1]], [[1, 1], [1, 1]], [[1, 1], [1, 1 + 1e-13]], [[2, 0], [0, 3]]])
    assert_allclose(compute_inverse_factors(matrices)[2], [[np.nan, np.nan]] * 3 + [[2, 3]])


@pytest.mark.parametrize("n_columns", [2, 5, MAX_JACOBI_COLUMNS, MAX_JACOBI_COLUMNS + 1])
@pytest.mark.parametrize("rank", [0, 1, 30])
def test_eigenpairs_match_numpy(n_columns, rank):
    matrices = sample_scatter(3, 3, n_columns, rank)[0]
    matrices[0, 0] = np.eye(n_columns)  # repeated eigenvalues
    eigenvalues, axes = compute_eigenpairs(matrices)
    assert_allclose(eigenvalues, np.linalg.eigvalsh(matrices), atol=1e-11)
    assert_allclose(axes * eigenvalues[..., np.newaxis, :] @ axes.mT, matrices, atol=1e-11)
    assert_allclose(axes @ axes.mT - np.eye(n_columns), 0, atol=1e-13)


@pytest.mark.parametrize(("n_clusters", "n_axes"), [(1, 4), (3, 4), (9, 4), (2, MAX_PACKED_AXES + 1)])
def test_common_axes_match_explicit_givens_rotations(n_clusters, n_axes):
    scatter = sample_scatter(1, n_clusters, n_axes, 9)[0]
    variances = np.random.default_rng(0).uniform(1, 5, (1, n_clusters, n_axes))
    expected = np.eye(n_axes)
    for a, b in zip(*np.tril_indices(n_axes, -1), strict=True):
        rotated, contrast = expected.T @ scatter[0] @ expected, 1 / variances[0, :, b] - 1 / variances[0, :, a]
        angle = np.arctan2(2 * contrast @ rotated[:, a, b], contrast @ (rotated[:, a, a] - rotated[:, b, b])) / 2
        expected[:, [a, b]] = expected[:, [a, b]] @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    axes, rotated = np.eye(n_axes)[np.newaxis].copy(), scatter.copy()
    optimize_common_axes(axes, rotated, variances)
    assert_allclose(axes[0], expected, atol=1e-9)
    assert_allclose(rotated, expected.T @ scatter @ expected, atol=1e-8)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_estimates_solve_the_likelihood_equations(covariance_type):
    scatter, sizes = sample_scatter(2, 3, 4, 9)
    covariances = estimate_matrices(covariance_type, scatter, sizes)
    # The derivative of the log-likelihood with respect to ln λ is 0: for each cluster, or in sum if λ is shared.
    residuals = np.trace(np.linalg.solve(covariances, scatter), axis1=2, axis2=3) - 4 * sizes
    assert_allclose(residuals if covariance_type[0] == "V" else residuals.sum(axis=1), 0, atol=1e-8)
    if covariance_type in ("VEI", "VEE", "EEI", "EEE"):  # likewise for a shared matrix
        products = np.linalg.solve(covariances, scatter).sum(axis=1) / sizes.sum(axis=1)[:, np.newaxis, np.newaxis]
        assert_allclose(products * (np.eye(4) if covariance_type[2] == "I" else 1) - np.eye(4), 0, atol=1e-6)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_estimates_do_not_depend_on_the_other_runs(covariance_type):
    scatter, sizes = sample_scatter(3, 3, 4, 9)
    batch = estimate_matrices(covariance_type, scatter, sizes)
    assert_array_equal(batch[2:], estimate_matrices(covariance_type, scatter[2:], sizes[2:]))
