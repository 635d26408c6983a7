from dataclasses import fields

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import mixzoo as mz
from mixzoo.inference.em.em import EM
from mixzoo.inference.em.runs import find_independent_starts
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.search.multistart import Search
from mixzoo.inference.search.perturbation import Perturber
from mixzoo.inference.weighted_data import WeightedData


def simulate_clusters(rng):
    """Four well-separated clusters of 30 rows, and their labels."""
    labels = np.repeat(np.arange(4), 30)
    return 8 * np.array([[0, 0], [0, 1], [1, 0], [1, 1]])[labels] + rng.normal(size=(120, 2)), labels


def create_perturber():
    """A perturber on `simulate_clusters`, and the true labels of its rows."""
    data, labels = simulate_clusters(rng := np.random.default_rng(0))
    problem = EncodedData.read(mz.Mixture(mz.Gaussian(), 4), data).to_weighted_data(4, None)
    return Perturber(problem, rng), labels[[np.flatnonzero((data == row).all(axis=1))[0] for row in problem.rows[0]]]


def create_solution(labels):
    return np.eye(4)[labels].T


def test_crossover_combines_the_correct_clusters_of_two_solutions():
    (perturber, labels), half = create_perturber(), np.arange(120) % 2
    # Each solution merges two true clusters, and splits one that the other has intact.
    solution = create_solution(np.choose(labels, [0, 0, 1, 2 + half]))
    donor = create_solution(np.choose(labels, [2 + half, 1, 0, 0]))
    children = [perturber.apply_crossover(solution, donor) for _ in range(60)]
    assert all(np.allclose(child.sum(axis=0), 1) for child in children)
    assert any(adjusted_rand_score(labels, child.argmax(axis=0)) == 1 for child in children)


def test_split_and_merge_repairs_a_merged_and_a_split_cluster():
    perturber, labels = create_perturber()
    solution = create_solution(np.choose(labels, [0, 0, 1, 2 + np.arange(120) % 2]))
    results = [perturber.split_and_merge_clusters(solution) for _ in range(30)]
    assert any(adjusted_rand_score(labels, memberships.argmax(axis=0)) == 1 for memberships in results)


@pytest.mark.slow
def test_reseeding_can_recreate_a_missing_cluster():
    perturber, labels = create_perturber()
    solution = create_solution(np.choose(labels, [0, 0, 1, 2 + np.arange(120) % 2]))
    results = [perturber.reseed_cluster(solution) for _ in range(300)]
    initial_ari = adjusted_rand_score(labels, solution.argmax(axis=0))
    assert max(adjusted_rand_score(labels, memberships.argmax(axis=0)) for memberships in results) > 0.85 > initial_ari


def test_reweighting_changes_memberships_and_preserves_cluster_sizes():
    perturber, labels = create_perturber()
    solution = create_solution(labels)
    memberships = perturber.reweight_memberships(solution)
    assert not np.allclose(memberships, solution)
    assert memberships.sum(axis=1) == pytest.approx([30] * 4)


def test_boundary_shift_changes_hard_assignments():
    perturber, labels = create_perturber()
    results = [perturber.shift_boundaries(create_solution(labels)) for _ in range(20)]
    assert all(np.allclose(memberships.sum(axis=0), 1) for memberships in results)
    assert any((memberships.argmax(axis=0) != labels).any() for memberships in results)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_search_reaches_the_best_of_many_single_runs(seed):
    model, data = mz.Mixture(mz.Gaussian("diag"), 4), np.random.default_rng(seed).normal(size=(80, 3))
    single_logliks = [mz.fit(model, data, n_init=1, random_state=state).loglik for state in range(40)]
    assert mz.fit(model, data, random_state=0).loglik > max(single_logliks) - 0.01


def test_search_is_longer_and_disputed_only_when_restarts_disagree():
    rng = np.random.default_rng(0)
    separated, noise = (
        mz.fit(mz.Mixture(mz.Gaussian(), 4), data, random_state=0)
        for data in (simulate_clusters(rng)[0], rng.normal(size=(120, 5)))
    )
    assert [fit.disputed for fit in (separated, noise)] == [False, True]
    assert ["restarts disagreed" in fit.summary() for fit in (separated, noise)] == [False, True]
    assert len(noise.starts) > 3 * len(separated.starts)
    assert noise.loglik == pytest.approx(noise.starts["loglik"].max())


@pytest.mark.parametrize("seed", range(2))
def test_cluster_dimensions_do_not_follow_the_pooled_spectrum(seed):
    # Cattell's rule finds five directions in the data as a whole; each cluster has one.
    rng = np.random.default_rng(seed)
    labels, axes = rng.integers(3, size=150), np.eye(6)
    data = 4 * axes[labels] + 3 * rng.normal(size=(150, 1)) * axes[3 + labels] + rng.normal(size=(150, 6)) / 2
    fit, truth = (mz.fit(mz.Mixture(mz.HDDC(dimension=rule), 3), data, random_state=0) for rule in ("cattell", 1))
    assert fit.params["dimension"].values.tolist() == [1, 1, 1]
    assert fit.bic == pytest.approx(truth.bic, abs=0.01)


def simulate_factor_rows(rng, count, n_factors):
    """Rows of 14 columns, with variance 1 in the first `n_factors` and almost none in the rest."""
    return rng.normal(size=(count, 14)) * np.where(np.arange(14) < n_factors, 1, 0.02)


@pytest.mark.parametrize("seed", range(2))
def test_selected_dimension_is_below_half_the_effective_cluster_size(seed):
    # There is one true cluster, and any eight of its rows can be fitted almost exactly by its six directions.
    fit = mz.fit(mz.Mixture(mz.HDDC(), 2), simulate_factor_rows(np.random.default_rng(seed), 60, 6), random_state=0)
    effective_sizes = fit.memberships.sum(axis=0) ** 2 / (fit.memberships**2).sum(axis=0)
    assert (2 * fit.params["dimension"].values < effective_sizes).all()


def test_fit_recovers_a_cluster_too_small_for_the_common_dimension():
    rng = np.random.default_rng(0)
    data = np.vstack([simulate_factor_rows(rng, 100, 6), simulate_factor_rows(rng, 7, 1) + np.eye(14)[-1]])
    fit = mz.fit(mz.Mixture(mz.HDDC(), 2), data, random_state=0)
    assert fit.labels.tolist() == [0] * 100 + [1] * 7
    assert fit.params["dimension"].values.tolist() == [6, 1]


def test_unreplicated_optimum_is_disputed_with_fixed_n_init(tmp_path):
    rng = np.random.default_rng(0)
    separated, noise = (
        mz.fit(mz.Mixture(mz.Gaussian(), 4), data, n_init=48, random_state=0)
        for data in (simulate_clusters(rng)[0], rng.normal(size=(120, 6)))
    )
    noise.save(tmp_path / "fit.nc")
    assert [fit.disputed for fit in (separated, noise, mz.load(tmp_path / "fit.nc"))] == [False, True, True]


def test_report_says_that_restarts_disagreed(tmp_path):
    fit = mz.fit(mz.Mixture(mz.Gaussian(), 4), np.random.default_rng(0).normal(size=(120, 5)), random_state=0)
    mz.report(fit, tmp_path / "report.html")
    assert "disagreed. Compare another seed" in (tmp_path / "report.html").read_text()


def test_hierarchical_start_recovers_separated_clusters():
    perturber, labels = create_perturber()
    assert adjusted_rand_score(labels, perturber.initialize("hierarchical").argmax(axis=0)) == 1


@pytest.mark.parametrize("options", [{}, {"tol": 0, "max_iter": 30}, {"method": "cem"}])
@pytest.mark.parametrize("n_init", [1, 5, 40])
def test_n_init_counts_the_starts_that_are_not_degenerate(n_init, options):
    data = np.random.default_rng(0).normal(size=(40, 3))
    fit = mz.fit(mz.Mixture(mz.Gaussian(), 3), data, n_init=n_init, random_state=0, **options)
    starts = fit.starts[fit.starts["kind"].isin(["k-means", "seeds", "random", "hierarchical"])]
    assert (starts["status"] != "degenerate").sum() == n_init
    assert n_init < 40 or (starts["status"] == "degenerate").any()
    assert (len(starts) == len(fit.starts)) == (n_init == 1 or "tol" in options)


def test_init_makes_a_single_run():
    data, labels = simulate_clusters(np.random.default_rng(0))
    assert mz.fit(mz.Mixture(mz.Gaussian(), 4), data, init=labels).starts["kind"].tolist() == ["init"]


@pytest.mark.parametrize("n_init", [None, 1])
def test_large_data_are_initialized_on_a_subsample_and_not_perturbed(n_init, monkeypatch):
    rng, row_counts, compute_features = np.random.default_rng(0), [], WeightedData.initialization_features.func
    features = property(lambda problem: row_counts.append(len(problem)) or compute_features(problem))
    monkeypatch.setattr(WeightedData, "initialization_features", features)
    data = rng.normal(size=300_000) + 8 * rng.integers(2, size=300_000)
    fit = mz.fit(mz.Mixture(mz.Gaussian(), 2), data, n_init=n_init, random_state=0)
    assert 0 < max(row_counts) < 50_000
    assert np.sort(fit.params["mean"].values.ravel()) == pytest.approx([0, 8], abs=0.02)


def test_search_uses_the_embeddings_and_perturbations_of_a_model():
    data, _ = simulate_clusters(np.random.default_rng(0))
    model, shapes = mz.Mixture(mz.Gaussian(), 4), set()

    def compute_embeddings(self, rows, counts, n_clusters):
        return {"quadrant": 1.0 * (rows > 4)}

    def roll_clusters(memberships, rng):
        shapes.add(memberships.shape)
        return np.roll(memberships, 1, axis=0)

    (component,) = EncodedData.read(model, data).blocks.models
    attributes = {"compute_embeddings": compute_embeddings, "get_perturbations": lambda self: {"roll": roll_clusters}}
    subclass = type("ExtendedModel", (type(component),), attributes)
    problem = EncodedData.read(model, data).to_weighted_data(4, None)
    problem = problem.with_models([subclass(**{f.name: getattr(component, f.name) for f in fields(component)})])
    with numeric_context():
        runs = Search(EM(), n_init=8).run(problem, np.random.default_rng(0))
    assert runs.objective[runs.kind == "k-means:quadrant"].max() == pytest.approx(runs.best_objective, abs=0.01)
    assert find_independent_starts(runs.kind).sum() == 8
    assert "roll" in runs.kind
    assert shapes == {(4, 120)}
