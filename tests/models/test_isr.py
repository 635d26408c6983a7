import functools
import itertools
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import mixzoo as mz
from mixzoo.models.families.ranking.isr import gibbs, lookup_kernels, lookup_table, smc

REFERENCE = Path(__file__).parents[1] / "reference"


def create_single_cluster(center, precision, **options):
    model = mz.Mixture(mz.ISR(**options), 1)
    return model.with_params(center=[list(center)], precision=precision, items=range(len(center)))


@pytest.fixture(params=["lookup_table", "recursion"])
def likelihood_method(request, monkeypatch):
    if request.param == "recursion":
        monkeypatch.setattr(lookup_table, "MAX_TABULATED_ITEMS", 0)


def enumerate_outcomes(arrivals, center, precision):
    """The distribution of the sorted list given `arrivals`, by enumerating the outcomes of all comparisons."""
    lists = {(): 1.0}
    for item in arrivals:
        extended = {}
        for partial_list, probability in lists.items():
            for position, other in enumerate(partial_list):
                stop_probability = precision if center.index(item) < center.index(other) else 1 - precision
                extended[(*partial_list[:position], item, *partial_list[position:])] = probability * stop_probability
                probability *= 1 - stop_probability
            extended[(*partial_list, item)] = probability
        lists = extended
    return lists


@functools.cache
def enumerate_distribution(center, precision):
    distribution, orders = Counter(), list(itertools.permutations(center))
    for arrivals in orders:
        distribution.update(enumerate_outcomes(arrivals, center, precision))
    return {ordering: probability / len(orders) for ordering, probability in distribution.items()}


def is_completion(codes, ordering):
    observed = [codes[item] for item in ordering if codes[item] >= 0]
    return all(code == 0 or code <= position < code + observed.count(code) for position, code in enumerate(observed, 1))


def sample_partial_rankings(n_items, count, rng, max_hidden=None):
    """Codes of every kind: complete, top-k, tied, with unranked items, of a subset, and of a subset with ties."""
    rows = []
    for kind in np.resize(range(7), count):
        scores = rng.integers(max(2, n_items - 2), size=n_items) if kind in (2, 5, 6) else rng.permutation(n_items)
        hidden = rng.permutation(n_items) < rng.integers(1, max_hidden or n_items)
        ranks = stats.rankdata(np.minimum(scores, rng.integers(1, n_items)) if kind == 1 else scores, "min")
        if kind in (4, 5):
            ranks[hidden], ranks[~hidden] = -1, stats.rankdata(scores[~hidden], "min")
        elif kind in (3, 6):
            ranks = np.where(np.isin(ranks, ranks[hidden][: 2 if kind == 6 else None]), 0, ranks)
            ranks = mz.Rankings.from_ranks([ranks], ties="min").codes[0]
        rows.append(ranks)
    return np.array(rows, np.int16)


@pytest.mark.usefixtures("likelihood_method")
def test_probabilities_match_rankcluster():
    for case in json.loads((REFERENCE / "isr_probabilities.json").read_text())["cases"]:
        ranking = mz.Rankings.from_ranks([case["ranks"]], items=range(len(case["ranks"])))
        actual = np.exp(create_single_cluster(np.argsort(case["center_ranks"]), case["precision"]).logp(ranking))
        assert_allclose(actual, case["probability"], rtol=1e-10)


@pytest.mark.usefixtures("likelihood_method")
@pytest.mark.parametrize(("n_items", "precision"), [(2, 0.7), (3, 0.5), (4, 1), (4, 0.3), (5, 0.999), (6, 0.8)])
def test_partial_ranking_probabilities_match_enumeration(n_items, precision):
    rng = np.random.default_rng(n_items)
    center, codes = tuple(rng.permutation(n_items).tolist()), sample_partial_rankings(n_items, 70, rng)
    distribution = enumerate_distribution(center, precision)
    expected = [
        sum(probability for ordering, probability in distribution.items() if is_completion(row, ordering))
        for row in codes.tolist()
    ]
    actual = create_single_cluster(center, precision).logp(mz.Rankings(codes, tuple(range(n_items))))
    assert_allclose(np.exp(actual), expected, rtol=1e-10)


@pytest.mark.parametrize("exact", [True, False])
def test_probabilities_given_presentation_order_match_enumeration(exact):
    rng = np.random.default_rng(0)
    center, codes = (3, 0, 5, 1, 2, 4), sample_partial_rankings(6, 42, rng)
    steps = np.array([rng.permutation(6) for _ in codes], np.int16)
    expected = [
        sum(
            probability
            for ordering, probability in enumerate_outcomes(np.argsort(row_steps), center, 0.75).items()
            if is_completion(row, ordering)
        )
        for row, row_steps in zip(codes.tolist(), steps, strict=True)
    ]
    data = mz.Rankings(codes, tuple(range(6)), presentation=steps)
    actual = create_single_cluster(center, 0.75, exact=exact, n_particles=20_000).logp(data)
    assert_allclose(np.exp(actual), expected, rtol=1e-10 if exact else 0.06)


def test_top_k_and_subset_rankings_have_different_probabilities():
    uniform = create_single_cluster(range(4), 0.5)
    for omitted, probability in [("last", 1 / 12), ("unknown", 1 / 2)]:
        data = mz.Rankings.from_orderings([[0, 1]], items=range(4), omitted=omitted)
        assert_allclose(np.exp(uniform.logp(data)), probability)


@pytest.mark.slow
@pytest.mark.parametrize(("n_items", "precision"), [(10, 0.65), (11, 0.95), (12, 0.8)])
def test_smc_intervals_have_nominal_coverage(n_items, precision):
    rng = np.random.default_rng(n_items)
    center = rng.permutation(n_items)
    exact, estimated = (create_single_cluster(center, precision, exact=flag) for flag in (True, False))
    codes = np.vstack([exact.simulate(200, 0).codes, sample_partial_rankings(n_items, 105, rng, 3)])
    data = mz.Rankings(np.unique(codes, axis=0), tuple(range(n_items)))
    errors, standard_errors = estimated.logp(data) - exact.logp(data), estimated.logp_se(data)
    assert 0.9 < np.mean(abs(errors) <= 1.96 * standard_errors + 1e-12) < 0.985
    assert abs(errors.sum()) < 3 * np.linalg.norm(standard_errors)


@pytest.mark.slow
def test_smc_standard_error_matches_variance_over_seeds():
    data = create_single_cluster(range(30), 0.97).simulate(20, 0)
    models = [create_single_cluster(range(30), 0.97, n_particles=128, seed=seed) for seed in range(20)]
    variance = np.var([model.logp(data) for model in models], axis=0, ddof=1).sum()
    assert 0.85 < np.sqrt(np.mean([np.sum(model.logp_se(data) ** 2) for model in models]) / variance) < 1.25


@pytest.mark.slow
@pytest.mark.parametrize("codes", [[2, 4, 1, 3], [1, 2, 2, 2], [0, 2, 0, 4], [2, -1, 1, -1]])
def test_gibbs_sampler_has_exact_stationary_distribution(codes):
    center, rng = (2, 0, 3, 1), np.random.default_rng(0)
    expected = {
        (ordering, arrivals): probability
        for arrivals in itertools.permutations(range(4))
        for ordering, probability in enumerate_outcomes(arrivals, center, 0.7).items()
        if is_completion(codes, ordering)
    }
    row, ranks, unknown = np.array(codes, np.int16), np.argsort(center), np.full(4, -1, np.int16)
    order, steps = smc.run_particle_filter(row, unknown, ranks, 0.7, 8, np.ones(1, np.uint64))[1][:2].astype(np.int16)
    visit_counts = Counter()
    for _ in range(30_000):
        gibbs.resample_positions(row, order, steps, ranks, 0.7, rng)
        gibbs.resample_arrivals(order, steps, ranks, 0.7, rng)
        visit_counts[tuple(order.tolist()), tuple(np.argsort(steps).tolist())] += 1
    assert visit_counts.keys() <= expected.keys()
    assert (
        sum(
            abs(visit_counts[key] / 30_000 - probability / sum(expected.values()))
            for key, probability in expected.items()
        )
        / 2
        < 0.06
    )


def test_exhaustive_search_finds_global_optimum():
    rng = np.random.default_rng(0)
    codes, weights = sample_partial_rankings(5, 20, rng), rng.gamma(0.3, size=(30, 20))
    patterns, lookup = lookup_table.tabulate_patterns(codes)
    centers, precisions = np.tile(np.arange(5), (30, 1)), np.full(30, 0.5)
    lookup_kernels.update_tabulated_params(patterns, np.zeros((20, 5)), weights, centers, precisions, 2, *lookup)
    actual = lookup_kernels.compute_tabulated_logp(
        patterns, centers, precisions, lookup.polynomials, lookup.transitions
    )
    grid = np.repeat(list(itertools.permutations(range(5))), 50, axis=0), np.tile(np.linspace(0.5, 1, 50), 120)
    table = lookup_kernels.compute_tabulated_logp(patterns, *grid, lookup.polynomials, lookup.transitions)
    assert ((actual * weights).sum(axis=1) >= (weights @ table.T).max(axis=1) - 1e-9).all()


@pytest.mark.usefixtures("likelihood_method")
def test_game_fits_reach_best_known_loglik():
    best_known = json.loads((REFERENCE / "best_known.json").read_text())["isr"]["game"]
    table = mz.select(mz.ISR(), mz.datasets.load_game(), [1, 2, 3], random_state=0).table
    assert (table.loglik > np.array(list(best_known.values())) - 0.05).all()


@pytest.mark.slow
@pytest.mark.parametrize(("n_items", "n_rows", "method"), [(10, 300, "em"), (30, 500, "sem")])
def test_central_orderings_are_recovered(n_items, n_rows, method):
    rng = np.random.default_rng(n_items)
    model = mz.Mixture(mz.ISR(n_particles=64), 2)
    truth = model.with_params([0.6, 0.4], center=[rng.permutation(n_items) for _ in "ab"], precision=[0.88, 0.92])
    fit = mz.fit(model, truth.simulate(n_rows, 0), random_state=0)
    assert_array_equal(fit.params.center, truth.params.center)
    assert_allclose(fit.params.precision, truth.params.precision, atol=0.015)
    assert fit.method == method
    assert (fit.loglik_se > 0) == (method == "sem")


def test_select_reports_candidates_within_monte_carlo_error():
    families = [mz.ISR(exact=False, n_particles=64, seed=seed) for seed in (1, 2)]
    selection = mz.select(families, mz.datasets.load_game(), 1, n_init=1, random_state=0)
    assert selection.table.note.str.contains("within Monte Carlo error").sum() == 1
    assert "standard error" in str(selection)


def test_impute_returns_modal_completion_and_probability():
    centers, weights = [(3, 0, 4, 1, 2), (0, 1, 2, 3, 4)], [0.6, 0.4]
    model = mz.Mixture(mz.ISR(), 2).with_params(weights, center=centers, precision=[0.8, 0.7], items=range(5))
    distributions = enumerate_distribution(centers[0], 0.8), enumerate_distribution(centers[1], 0.7)
    codes = sample_partial_rankings(5, 21, np.random.default_rng(1))
    imputed = model.impute(mz.Rankings(codes[:, ::-1].copy(), (4, 3, 2, 1, 0)))
    for row, ordering, probability in zip(
        codes.tolist(), np.argsort(imputed.codes[:, ::-1]), imputed.probability, strict=True
    ):
        joint = {
            x: 0.6 * distributions[0][x] + 0.4 * distributions[1][x] for x in distributions[0] if is_completion(row, x)
        }
        assert_allclose([joint[tuple(ordering)], probability * sum(joint.values())], max(joint.values()))


def test_impute_uses_center_beyond_completion_limit():
    model = create_single_cluster(range(9, -1, -1), 0.9)
    for omitted, expected in [("last", [3, 9, 8, 7, 6, 5, 4, 2, 1, 0]), ("unknown", range(9, -1, -1))]:
        data = mz.Rankings.from_orderings([[3] if omitted == "last" else [8, 2]], items=range(10), omitted=omitted)
        assert_array_equal(np.argsort(model.impute(data).codes[0]), expected)


def test_counts_act_as_weights():
    game = mz.datasets.load_game()
    counted = mz.Rankings.from_ranks(game.to_ranks(), counts=np.full(91, 10**9))
    one, many = (mz.fit(mz.Mixture(mz.ISR(), 1), data) for data in (game, counted))
    assert_allclose(many.loglik, one.loglik * 1e9)


def test_fit_rejects_data_frame():
    game = mz.datasets.load_game()
    with pytest.raises(mz.DataError, match="ranks or orderings"):
        mz.fit(mz.Mixture(mz.ISR(), 1), game.to_ranks())
