import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixzoo as mz
from mixzoo.models.families.ordinal.dso_kernels import evaluate_polynomials, maximize_params
from mixzoo.models.families.ordinal.dso_table import get_polynomial_table

REFERENCE = Path(__file__).parents[1] / "reference"


def maximize_from_random_start(counts):
    rng, (n_cases, n_levels) = np.random.default_rng(0), counts.shape
    modes, precisions = rng.integers(n_levels, size=n_cases), rng.uniform(-0.1, 1.1, n_cases).clip(0, 1)
    maximize_params(counts, modes, precisions, True, *get_polynomial_table(n_levels))
    return modes, precisions


def compute_probabilities(n_levels, mode, precision):
    model = mz.Mixture(mz.DSO(range(1, n_levels + 1)), 1).with_params(mode=[mode], precision=[precision])
    return np.exp(model.logp(np.arange(1, n_levels + 1)))


def enumerate_searches(low, high, mode):
    """For every search from an interval: its outcome, its coefficient, and its numbers of accurate and blind steps."""
    if low == high:
        yield low, 1.0, 0, 0
        return
    size = high - low + 1
    for cut in range(low, high + 1):
        parts = [(a, b) for a, b in [(low, cut - 1), (cut, cut), (cut + 1, high)] if a <= b]
        nearest = min(parts, key=lambda part: max(part[0] - mode, mode - part[1], 0))
        for a, b in parts:
            for level, coefficient, accurate, blind in enumerate_searches(a, b, mode):
                yield level, coefficient * (b - a + 1) / size**2, accurate, blind + 1
                if (a, b) == nearest:
                    yield level, coefficient / size, accurate + 1, blind


def test_probabilities_match_ordinalclust():
    for case in json.loads((REFERENCE / "dso_probabilities.json").read_text())["cases"]:
        actual = compute_probabilities(case["n_levels"], case["mode"], case["precision"])
        assert_allclose(actual, case["probabilities"], rtol=0, atol=1e-12)


@pytest.mark.parametrize("n_levels", range(2, 8))
def test_probabilities_match_enumeration_of_searches(n_levels):
    for mode in range(n_levels):
        level, coefficient, accurate, blind = np.array(list(enumerate_searches(0, n_levels - 1, mode))).T
        for p in (0, 0.23, 0.9, 1):
            expected = np.bincount(level.astype(int), coefficient * p**accurate * (1 - p) ** blind)
            assert_allclose(compute_probabilities(n_levels, mode + 1, p), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("n_levels", [2, 3, 5])
def test_m_step_matches_em_over_search_paths(n_levels):
    counts = np.random.default_rng(n_levels).gamma(0.7, 10, (8, n_levels))
    searches = [np.array(list(enumerate_searches(0, n_levels - 1, mode))).T for mode in range(n_levels)]
    for row, mode, precision in zip(counts, *maximize_from_random_start(counts), strict=True):
        best = -np.inf
        for level, coefficient, accurate, blind in searches:
            p, level = 0.5, level.astype(int)
            for _ in range(400):
                joint = coefficient * p**accurate * (1 - p) ** blind
                expected_counts = joint * (row / np.bincount(level, joint))[level]
                p = expected_counts @ accurate / (expected_counts @ (accurate + blind))
            best = max(best, row @ np.log(np.bincount(level, joint)))
        assert row @ np.log(compute_probabilities(n_levels, mode + 1, precision)) == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize("n_levels", [2, 4, 7, 11, 30, 45])
def test_m_step_is_at_least_as_good_as_grid_search(n_levels):
    rng = np.random.default_rng(n_levels)
    counts = np.vstack([rng.gamma(shape, 10, (100, n_levels)) for shape in (0.01, 0.2, 5, 500)])
    grid = np.append(np.linspace(0, 1, 300, endpoint=False), 1 - np.logspace(-3, -12, 50))
    grid_log_probabilities = np.log(
        evaluate_polynomials(
            get_polynomial_table(n_levels).value, np.repeat(np.arange(n_levels), len(grid)), np.tile(grid, n_levels)
        )
    )
    log_probabilities = np.log(
        evaluate_polynomials(get_polynomial_table(n_levels).value, *maximize_from_random_start(counts)) + 1e-300
    )
    assert ((counts * log_probabilities).sum(axis=1) >= (counts @ grid_log_probabilities.T).max(axis=1) - 1e-8).all()
    # The M step prunes modes by tangent bounds, which requires concavity in the precision.
    assert np.diff(grid_log_probabilities.reshape(n_levels, len(grid), n_levels)[:, :300], 2, axis=1).max() < 1e-10
    assert_allclose(np.exp(grid_log_probabilities).sum(axis=1), 1, rtol=1e-12)


def test_aeres_reproduces_published_analysis():
    choice = mz.select(mz.DSO(), mz.datasets.load_aeres(), range(1, 7), random_state=0)
    assert_allclose(-choice.table.bic[[0, 1, 3]] / 2, [-111.904, -109.145, -104.253], atol=2e-3)
    assert {tuple(row) for row in choice.best.params["mode"].values} == {
        ("B", "B", "B", "B"),
        ("A", "A", "A", "B"),
        ("B", "A", "A+", "A"),
        ("C", "B", "B", "C"),
    }
    assert_allclose(choice.fits[0].params.precision[0], [0.374, 0.395, 0.270, 0.601], atol=1e-3)


@pytest.mark.slow
def test_median_seed_is_near_the_best_known_loglik_of_bfi():
    best_loglik = json.loads((REFERENCE / "best_known.json").read_text())["dso"]["bfi A1..O5"]["3"]
    fits = [mz.fit(mz.Mixture(mz.DSO(), 3), mz.datasets.load_bfi(), random_state=seed) for seed in range(9)]
    assert np.median([fit.loglik for fit in fits]) > best_loglik - 5


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_defaults_reach_best_known_logliks(seed):
    best_known = json.loads((REFERENCE / "best_known.json").read_text())["dso"]
    choice = mz.select(mz.DSO(), mz.datasets.load_aeres(), random_state=seed)
    assert (choice.table.loglik > np.array(list(best_known["aeres"].values())) - 0.01).all()
    bfi = mz.datasets.load_bfi()
    fit = mz.fit(mz.Mixture(mz.DSO(), 3), bfi, random_state=seed)
    # The same likelihood from the enumerated probabilities, with missing values marginalized.
    searches = [np.array(list(enumerate_searches(0, 5, mode))).T for mode in range(6)]
    joint = np.tile(fit.weights, (len(bfi), 1))
    for (k, j), mode in np.ndenumerate(fit.params["mode"].values):
        level, coefficient, accurate, blind = searches[mode - 1]
        p = fit.params.precision.values[k, j]
        probabilities = np.bincount(level.astype(int), coefficient * p**accurate * (1 - p) ** blind)
        joint[:, k] *= np.append(probabilities, 1)[bfi.iloc[:, j].cat.codes]
    assert_allclose(np.log(joint.sum(axis=1)).sum(), fit.loglik, rtol=1e-12)


def test_parameters_are_recovered_with_different_level_counts():
    levels = {"a": range(2), "b": range(30), "c": list("vwxyz"), "d": range(11), "e": range(11)}
    modes = pd.DataFrame({"a": [0, 1], "b": [3, 22], "c": ["y", "v"], "d": [9, 5], "e": [0, 10]})
    model = mz.Mixture(mz.DSO(levels), 2)
    data = model.with_params([0.7, 0.3], mode=modes, precision=[0.5, 0.7]).simulate(20_000, 0)
    fit = mz.fit(model, data, random_state=0)
    assert fit.params["mode"].values.tolist() == modes.to_numpy().tolist()
    assert_allclose(fit.params.precision, [[0.5] * 5, [0.7] * 5], atol=0.03)
    assert_allclose(fit.weights, [0.7, 0.3], atol=0.02)
    assert "screening" in set(fit.starts.status)
