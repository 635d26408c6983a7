import numpy as np
import pytest

import mixzoo as mz
from mixzoo.inference.em.em import EM
from mixzoo.inference.em.steps import compute_memberships
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.search.dimensions import DimensionSearch


def simulate_two_factor_clusters(seed, n_rows, n_columns, n_clusters):
    """Overlapping clusters with two latent factors each."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(n_clusters, size=n_rows)
    centers, loadings = 1.4 * rng.normal(size=(n_clusters, n_columns)), rng.normal(size=(n_clusters, 2, n_columns))
    factor_terms = np.einsum("if,ifc->ic", rng.normal(size=(n_rows, 2)), loadings[labels])
    return centers[labels] + factor_terms + rng.normal(size=(n_rows, n_columns))


def test_swap_repairs_dimensions_assigned_to_the_wrong_clusters():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(200, 6)) * np.repeat([[4, 1, 1, 1, 1, 1], [1, 4, 4, 4, 1, 1]], 100, axis=0)
    data[100:, -1] += 30
    model = mz.Mixture(mz.HDDC(), 2)
    problem = EncodedData.read(model, data).to_weighted_data(2, None)
    expected = mz.fit(model, data, init=np.arange(200) // 100)
    search = DimensionSearch(EM(dimension_selection_iterations=0))
    with numeric_context():
        memberships = compute_memberships(problem, expected.param_batch)[0][:, ::-1].copy()
        runs = search.run_from_memberships(problem, memberships, expected.param_batch, np.array(["init"]), None, rng)
        swapped = search.swap_dimensions(problem, runs, rng)
    assert sorted(expected.params["dimension"].values) == [1, 3]
    assert runs.best_objective < -expected.bic / 2 - 50
    assert swapped.best_objective == pytest.approx(-expected.bic / 2, abs=0.01)


@pytest.mark.slow
def test_dimension_search_reaches_the_best_of_many_single_runs():
    data, model = simulate_two_factor_clusters(7, 150, 6, 2), mz.Mixture(mz.HDDC(), 2)
    single_run_bics = [mz.fit(model, data, n_init=1, random_state=seed).bic for seed in range(30)]
    assert max(mz.fit(model, data, random_state=seed).bic for seed in range(4)) < min(single_run_bics) + 0.01


def test_selected_dimensions_do_not_depend_on_seed_or_n_jobs():
    data, model = simulate_two_factor_clusters(4, 800, 5, 4), mz.Mixture(mz.HDDC(), 4)
    first, second = (mz.fit(model, data, random_state=seed) for seed in range(2))
    assert len(set(first.params["dimension"].values)) > 1
    assert first.bic == pytest.approx(second.bic, abs=0.01)
    assert mz.fit(model, data, random_state=0, n_jobs=2).starts.equals(first.starts)
