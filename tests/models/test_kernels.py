"""The shared kernels against plain NumPy and SciPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import digamma, logsumexp, softmax

import mixzoo as mz
from mixzoo.core.unique_rows import find_unique_rows
from mixzoo.models.e_steps.lookup import LevelCombinations, LookupEStep
from mixzoo.models.e_steps.memberships import normalize_memberships
from mixzoo.models.families.exponential.polygamma import solve_gamma_shapes
from mixzoo.models.families.gaussian.e_steps import FullEStep, PackedRows


@pytest.mark.parametrize("n_rows", [1, 8, 37])
def test_normalize(n_rows):
    rng = np.random.default_rng(n_rows)
    values = rng.normal(size=(3, 5, n_rows)) * np.array([1, 50, 1e6])[:, None, None]
    log_weights, counts = np.log(rng.dirichlet(np.ones(5), 3)), rng.random(n_rows)
    joint, max_joint, logp, sizes = values + log_weights[..., None], *np.empty((2, 3, n_rows)), np.zeros((3, 5))
    normalize_memberships(values, log_weights, counts, max_joint, logp, sizes)
    assert_allclose(values, softmax(joint, axis=1) * counts, rtol=1e-13, atol=1e-120)
    assert_allclose(logp, logsumexp(joint, axis=1), rtol=1e-14, atol=1e-15)
    assert_allclose(sizes, values.sum(axis=2))


def test_normalize_keeps_impossible_and_undefined_rows_apart():
    values = np.array([[[-np.inf, np.nan, -np.inf, 1.0], [-np.inf, 0.0, 2.0, 1.0]]])
    max_joint, logp = np.empty((2, 1, 4))
    normalize_memberships(values, np.log([[0.5, 0.5]]), np.ones(4), max_joint, logp, np.zeros((1, 2)))
    assert_allclose(logp[0], [-np.inf, np.nan, 2 - np.log(2), 1])
    assert_allclose(values[0][:, [0, 2, 3]], [[0, 0, 0.5], [0, 1, 0.5]])


def test_gamma_shapes_invert_the_digamma_function():
    shapes = np.geomspace(1e-3, 1e5, 200)
    assert_allclose(solve_gamma_shapes(np.log(shapes) - digamma(shapes)), shapes, rtol=1e-8)
    assert np.isnan(solve_gamma_shapes(np.array([0, -1, np.nan, np.inf]))).all()


@pytest.mark.parametrize("n_rows", [3, 100, 2000])
def test_lookup(n_rows):
    rng = np.random.default_rng(n_rows)
    sizes = np.array([2, 2, 3, 70, 5, 4])
    codes = rng.integers([-1, 0, -1, 0, 0, -1], sizes, (n_rows, 6))
    one_hot = np.hstack([codes[:, [j]] == np.arange(m) for j, m in enumerate(sizes)])
    table, memberships = rng.normal(size=(3, 3, sizes.sum())), rng.random((3, 3, n_rows))
    lookup = LookupEStep(LevelCombinations.from_codes(codes, sizes), table)
    assert_allclose(lookup.compute_log_density(slice(1, n_rows)), table @ one_hot[1:].T, atol=1e-12)
    lookup.accumulate_statistics(slice(0, n_rows), memberships)
    assert_allclose(lookup.get_statistics(), memberships @ one_hot)


def test_find_unique_rows_matches_pandas():
    rng = np.random.default_rng(0)
    small, real = rng.integers(3, size=(500, 3), dtype=np.int8), rng.choice([0.5, np.nan], (500, 2))
    unique_indices, inverse_indices = find_unique_rows([small, real])
    assert_array_equal(
        inverse_indices, pd.factorize(np.array([f"{a}{b}" for a, b in zip(small, real, strict=True)]))[0]
    )
    assert_array_equal(unique_indices, np.unique(inverse_indices, return_index=True)[1])


@pytest.mark.parametrize(("size", "n_cases", "step"), [(1, 1, 2600), (3, 11, 264), (9, 3, 1032), (14, 8, 2600)])
def test_missing_values_match_per_row_regression_across_slices(size, n_cases, step):
    rng = np.random.default_rng(size)
    rows = np.where(rng.random((2600, size)) < 0.3, np.nan, rng.normal(size=(2600, size)))
    rows[1000:2100] = rng.normal(size=(1100, size))  # a whole block without a missing value
    means, roots = rng.normal(size=(n_cases, size)), rng.normal(size=(n_cases, size, size + 2))
    covariances, memberships = roots @ roots.mT, rng.random((n_cases, 2600)) * (rng.random(2600) < 0.8)
    logs, firsts, seconds = np.empty_like(memberships), 0, 0
    for i, row in enumerate(rows):
        is_observed = ~np.isnan(row)
        inner, deviations = covariances[:, is_observed][..., is_observed], row[is_observed] - means[:, is_observed]
        inverse = np.linalg.inv(inner)
        distances = np.einsum("ca,cab,cb->c", deviations, inverse, deviations)
        logs[:, i] = -(distances + np.linalg.slogdet(2 * np.pi * inner)[1]) / 2
        coefficients = covariances[..., is_observed] @ inverse
        imputed = means + np.einsum("cab,cb->ca", coefficients, deviations)
        square = imputed[..., None] * imputed[:, None] + covariances - coefficients @ covariances[:, is_observed]
        firsts, seconds = (
            firsts + memberships[:, [i]] * imputed,
            seconds + memberships[:, [i]] * square.reshape(n_cases, -1),
        )
    e_step = FullEStep(PackedRows.from_rows(rows, np.zeros(size), np.ones(size)), means[None], covariances)
    for start in range(0, 2600, step):
        span = slice(start, min(start + step, 2600))
        assert_allclose(e_step.compute_log_density(span)[0], logs[:, span], atol=1e-9)
        e_step.accumulate_statistics(span, memberships[None, :, span].copy())
    assert_allclose(e_step.get_statistics()[0, :, :-1], np.hstack([firsts, seconds]), rtol=1e-9, atol=1e-8)


@pytest.mark.parametrize("variance", [1e-200, 1e-9, 0.5, 1, 2, 3e7, 1e200])
def test_empty_row_has_density_one_at_any_scale(variance):
    model = mz.Mixture(mz.Gaussian(), 1).with_params(mean=[[0, 0]], covariance=variance * (1 + np.eye(2)))
    assert_allclose(model.logp([[np.nan, np.nan]]), 0, atol=1e-12)
