"""Spectral starts, surrogate models and perturbations for clusters in subspaces."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

import mixzoo as mz
from mixzoo.inference.em.em import EM
from mixzoo.inference.em.steps import compute_memberships
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.search.local_search import LocalSearch
from mixzoo.inference.search.perturbation import Perturber
from mixzoo.models.families.gaussian.subspace.spectral import compute_spectral_embedding


def simulate_subspaces(seed, n_rows, n_columns, dimensions):
    """Clusters with a common mean, each with extra variance in a random subspace."""
    rng = np.random.default_rng(seed)
    labels, data = np.arange(n_rows) % len(dimensions), rng.normal(size=(n_rows, n_columns))
    for k, dimension in enumerate(dimensions):
        data[labels == k] += rng.normal(size=(np.sum(labels == k), dimension)) @ rng.normal(size=(dimension, n_columns))
    return data, labels


@pytest.mark.parametrize("seed", range(3))
def test_embedding_matches_the_full_affinity_matrix_of_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    points, counts = rng.normal(size=(20, 7)), rng.integers(1, 4, size=20)
    affinity = (1 - cdist(*[points.repeat(counts, axis=0)] * 2, "cosine")) ** 2
    degrees = affinity.sum(axis=1)
    values, vectors = np.linalg.eigh(affinity / np.sqrt(np.outer(degrees, degrees)))
    vectors = vectors[counts.cumsum() - 1, -3:] * np.sqrt(values[-3:])
    assert pdist(compute_spectral_embedding(points, counts, 3)) ** 2 == pytest.approx(
        2 * pdist(vectors, "cosine"), abs=1e-9
    )


def test_embedding_of_a_zero_row_is_finite():
    points = np.vstack([np.eye(4), -np.eye(4), np.zeros(4)])
    assert np.isfinite(compute_spectral_embedding(points, np.ones(9), 2)).all()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_fit_recovers_subspaces_from_few_high_dimensional_rows(seed):
    data, labels = simulate_subspaces(seed, 60, 600, [4, 3, 2])
    model = mz.Mixture(mz.HDDC(), 3)
    fit = mz.fit(model, data, random_state=0)
    assert fit.bic < mz.fit(model, data, init=labels).bic + 0.1
    assert adjusted_rand_score(labels, fit.labels) > 0.85


def test_missing_values_are_imputed_for_screening_and_marginalized_in_the_fit(tmp_path):
    data, labels = simulate_subspaces(1, 60, 100, [4, 3, 2])
    data[np.random.default_rng(0).random(data.shape) < 0.02] = np.nan
    model = mz.Mixture(mz.HDDC(), 3)
    mz.fit(model, data, random_state=0).save(tmp_path / "fit.nc")
    fit = mz.load(tmp_path / "fit.nc")
    assert "screening" in set(fit.starts["status"])
    assert fit.bic < mz.fit(model, data, init=labels).bic + 0.1
    params, log_densities = fit.params.fillna(0), np.zeros((3, 60))
    for k, (mean, axes, a, b) in enumerate(
        zip(*(params[v].values for v in ("mean", "direction", "a", "b")), strict=True)
    ):
        covariance = axes.T * (a - b) @ axes + b * np.eye(100)
        for i, is_observed in enumerate(~np.isnan(data)):
            log_densities[k, i] = multivariate_normal.logpdf(
                data[i, is_observed], mean[is_observed], covariance[np.ix_(is_observed, is_observed)]
            )
    assert fit.loglik == pytest.approx(logsumexp(log_densities, axis=0, b=fit.weights[:, np.newaxis]).sum())
    assert fit.logp(data).sum() == pytest.approx(fit.loglik)


def test_costly_table_is_screened_on_a_surrogate_and_keeps_the_optimum():
    data, labels = simulate_subspaces(0, 600, 200, [1, 3, 2])
    data[np.arange(600), labels] += 12  # otherwise rows near the common mean are ambiguous
    model = mz.Mixture(mz.HDDC(), 3)
    fit = mz.fit(model, data, random_state=0)
    assert fit.bic < mz.fit(model, data, init=labels).bic + 0.1
    assert "screening" in set(fit.starts["status"])


def test_subsampling_reassigns_rows_that_em_keeps_in_the_wrong_cluster():
    data, labels = simulate_subspaces(0, 40, 600, [2, 2])
    data += 0.25 * labels[:, np.newaxis]
    model, rng = mz.Mixture(mz.HDDC(dimension=3), 2), np.random.default_rng(0)
    local_optimum = mz.fit(model, data, init=np.r_[1 - labels[:2], labels[2:]])
    problem = EncodedData.read(model, data).to_weighted_data(2, None)
    with numeric_context():
        perturber, omit_rows = Perturber(problem, rng), problem.perturbations["subsample"]
        (initial,), _ = compute_memberships(problem, local_optimum.param_batch)
        memberships = perturber.finalize_memberships(np.array([omit_rows(initial, rng) for _ in range(12)]))
        runs = LocalSearch(EM()).run_from_memberships(problem, memberships, None, np.full(12, "init"), None, rng)
        solutions, _ = compute_memberships(problem, runs.param_batch)
    expected = labels[[np.flatnonzero((data == row).all(axis=1))[0] for row in problem.rows[0]]]
    initial_ari, *aris = (adjusted_rand_score(expected, s.argmax(axis=0)) for s in (initial, *solutions))
    assert max(aris) > initial_ari


def test_spectral_starts_respect_known_labels():
    data, labels = simulate_subspaces(0, 60, 100, [2, 2, 2])
    fit = mz.fit(mz.Mixture(mz.HDDC(), 3), data, labels=np.where(np.arange(60) < 9, labels, -1), random_state=0)
    assert "k-means:angles" in set(fit.starts["kind"])
    assert np.mean(fit.labels == labels) > 0.9
