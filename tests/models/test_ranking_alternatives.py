"""Mallows, Plackett-Luce, Thurstone and paired comparisons, against enumeration and independent optimizers."""

import functools
import itertools
import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, special, stats

import mixzoo as mz
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.families.ranking import thurstone

NAMES = ["Mallows", "PlackettLuce", "Thurstone", "PairedComparison"]
ITEMS = list(range(5))
ORDERINGS = list(itertools.permutations(ITEMS))
PARTIAL = {
    "last": [
        [3, 1, 0, 4, 2],
        [2],
        [4, 0],
        [(1, 3), 0, (2, 4)],
        [0, (1, 2, 4), 3],
        [1, None, 3],
        [None, 2, None, 0],
        [],
    ],
    "unknown": [[3, 1], [4, 0, 2], [(0, 3), 1], [2, (1, 4), 0], [1, 2, 3, 0], [2]],
}


def create_single_cluster(name, items=ITEMS, **params):
    return mz.Mixture(getattr(mz, name)(), 1).with_params(items=items, **params)


def fit_family(name, data, n_clusters=1, **options):
    return mz.fit(mz.Mixture(getattr(mz, name)(), n_clusters), data, **{"random_state": 0} | options)


def integrate_normal_order(means, step=0.002):
    """P(Z_1 > Z_2 > ...) by Simpson's rule."""
    grid = np.arange(min(means) - 8, max(means) + 8, step)
    below = np.ones(len(grid))
    for mean in means[::-1]:
        below = integrate.cumulative_simpson(below * np.exp(-((grid - mean) ** 2) / 2), dx=step, initial=0)
    return below[-1] / (2 * np.pi) ** (len(means) / 2)


@functools.cache
def create_example(name):
    """A model, and the probability of each of ORDERINGS from its definition."""
    rng = np.random.default_rng(1)
    if name == "PlackettLuce":
        w = rng.gamma(1, size=5)
        return create_single_cluster(name, worth=[w]), [
            math.prod(w[x[j]] / w[list(x[j:])].sum() for j in ITEMS) for x in ORDERINGS
        ]
    if name == "Thurstone":
        means = rng.normal(size=5)
        return create_single_cluster(name, mean=[means]), [
            integrate_normal_order(means[list(x)], 0.004) for x in ORDERINGS
        ]
    if name == "Mallows":
        center = [2, 0, 4, 1, 3]
        probabilities = special.expit(0.7 * np.sign(np.argsort(center) - np.argsort(center)[:, None]))
        model = create_single_cluster(name, center=[center], theta=[0.7])
    else:
        noise = rng.normal(size=(5, 5))
        model = create_single_cluster(name, preference=[probabilities := special.expit(noise - noise.T)])
    masses = np.array([math.prod(probabilities[pair] for pair in itertools.combinations(x, 2)) for x in ORDERINGS])
    return model, masses / masses.sum()


def is_completion(row, omitted, ordering):
    groups = [entry if isinstance(entry, tuple) else (entry,) for entry in row]
    rest = [item for item in ordering if omitted == "last" or any(item in group for group in groups)]
    for group in groups:
        head, rest = rest[: len(group)], rest[len(group) :]
        if group != (None,) and set(head) != set(group):
            return False
    return True


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("omitted", PARTIAL)
def test_complete_and_partial_probabilities_match_enumeration(name, omitted):
    model, masses = create_example(name)
    rows = [*map(list, ORDERINGS), *PARTIAL[omitted]]
    expected = [np.dot(masses, [is_completion(row, omitted, x) for x in ORDERINGS]) for row in rows]
    assert_allclose(model.logp(mz.Rankings.from_orderings(rows, ITEMS, omitted)), np.log(expected), atol=1e-8)


def create_partial_rankings(seed=0):
    rng = np.random.default_rng(seed)
    codes = np.vstack([mz.Rankings.from_orderings(rows, ITEMS, key).codes for key, rows in PARTIAL.items()])
    return mz.Rankings(rng.permuted(np.repeat(codes, 3, axis=0), axis=1), ITEMS, counts=rng.integers(1, 9, 42))


@pytest.mark.parametrize("name", NAMES[1:])
def test_fit_to_partial_rankings_matches_scipy_optimum(name):
    data = create_partial_rankings()

    def compute_loss(x):
        if name == "PairedComparison":
            upper = np.zeros((5, 5))
            upper[np.triu_indices(5, 1)] = x
            return -create_single_cluster(name, preference=[special.expit(upper - upper.T)]).logp(data) @ data.counts
        return (
            -create_single_cluster(name, **{"mean": [x]} if name == "Thurstone" else {"worth": [np.exp(x)]}).logp(data)
            @ data.counts
        )

    best = optimize.minimize(compute_loss, np.zeros(10 if name == "PairedComparison" else 5), method="L-BFGS-B")
    assert_allclose(fit_family(name, data).loglik, -best.fun, atol=1e-5)


@pytest.mark.parametrize("name", NAMES[1:])
@pytest.mark.parametrize("scale", [1, 12])
def test_gradient_matches_finite_differences_beyond_simd_width(name, scale):
    rng, model = np.random.default_rng(0), create_example(name)[0].blocks.models[0]
    prepared_data = model.prepare_data(model.encoder.encode(create_partial_rankings()))
    coefficients = model.project_coefficients(scale * rng.normal(size=(11, len(model.get_default_params()["score"]))))
    weights, direction = rng.random((11, len(prepared_data.codes))).round(1), rng.normal(size=coefficients.shape)
    logp = [
        model.compute_logp_and_gradient(prepared_data, coefficients + step * direction, np.empty((0, 0)))[0]
        for step in (-1e-3, 1e-3)
    ]
    weights[logp[0] < -100] = 0
    differences = ((logp[1] - logp[0]) * weights).sum(axis=1) / 2e-3
    for is_approximate in (False, True):
        gradient = model.compute_logp_and_gradient(prepared_data, coefficients, weights, is_approximate)[1]
        assert_allclose(
            (gradient * direction).sum(axis=1), differences, rtol=1e-3, atol=0.02 if is_approximate else 1e-4
        )


def test_pair_covariance_matches_enumeration():
    model, coefficients = (
        create_example("PairedComparison")[0].blocks.models[0],
        np.random.default_rng(0).normal(size=(9, 10)),
    )
    indicators = np.array([[x.index(a) < x.index(b) for a, b in itertools.combinations(ITEMS, 2)] for x in ORDERINGS])
    expected = [np.cov(indicators.T, aweights=np.exp(indicators @ values), ddof=0) for values in coefficients]
    assert_allclose(model.approximate_information(None, coefficients, None), expected, atol=1e-13)


def test_plackett_luce_logp_does_not_underflow():
    coefficients = -4.0 * np.arange(100)
    logp = create_single_cluster("PlackettLuce", range(100), worth=[np.exp(coefficients)]).logp(
        mz.Rankings.from_orderings([[*range(100)][::-1]])
    )
    assert_allclose(logp, np.sum(coefficients - np.logaddexp.accumulate(coefficients)))


@pytest.mark.parametrize("max_edges", [thurstone.MAX_CIRCUIT_EDGES, 5000])
def test_thurstone_sums_to_one_over_several_batches_and_circuits(max_edges, monkeypatch):
    monkeypatch.setattr(thurstone, "MAX_CIRCUIT_EDGES", max_edges)
    model = create_single_cluster("Thurstone", range(7), mean=[np.random.default_rng(0).normal(size=7)])
    all_rankings = mz.Rankings.from_orderings(list(itertools.permutations(range(7))))
    assert_allclose(np.exp(model.logp(all_rankings)).sum(), 1, atol=1e-8)


def test_thurstone_is_accurate_for_widely_separated_means():
    model = create_single_cluster("Thurstone", range(6), mean=[[200, 201, 100, 102, 0, 0.5]])
    rows = [[0, 1, 3, 2, 4, 5], [(0, 1), (2, 3), 5, 4], [1], [0, 1, 2]]
    pairs = [
        stats.norm.logcdf(np.array(differences) / np.sqrt(2)).sum()
        for differences in ([-1, 2, -0.5], [0.5], [1], [-1, -2])
    ]
    assert_allclose(model.logp(mz.Rankings.from_orderings(rows, range(6), "last")), pairs, atol=1e-8)
    logp = create_single_cluster("Thurstone", range(2), mean=[[0, 40]]).logp(mz.Rankings.from_orderings([[0, 1]]))
    assert_allclose(logp, stats.norm.logcdf(-40 / np.sqrt(2)), atol=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_mallows_fit_matches_grid_search_over_all_centers(seed):
    data, thetas = create_partial_rankings(seed), np.arange(0.01, 0.8, 0.01)
    model = create_single_cluster("Mallows", center=[ITEMS], theta=[1]).blocks.models[0]
    centers = np.repeat(ORDERINGS, len(thetas), axis=0)
    logp = model.compute_log_densities(
        model.encoder.encode(data), {"center": centers, "precision": special.expit(np.tile(thetas, 120))}
    )
    assert -1e-6 < fit_family("Mallows", data).loglik - (logp @ data.counts).max() < 0.02


def test_plackett_luce_matches_choix():
    choix = pytest.importorskip("choix")
    rng = np.random.default_rng(0)
    subsets = [rng.permutation(8)[: rng.integers(2, 9)] for _ in range(200)]
    rows = [values[np.argsort(-values / 4 - rng.gumbel(size=len(values)))].tolist() for values in subsets]
    fit = fit_family("PlackettLuce", mz.Rankings.from_orderings(rows, range(8), "unknown"))
    assert_allclose(fit.params.worth[0], special.softmax(choix.ilsr_rankings(8, rows, tol=1e-12)), rtol=1e-5)


@pytest.mark.parametrize(("n_items", "scale"), [(2, 3), (10, 2), (50, 0), (50, 1)])
def test_thurstone_quadrature_matches_simpson_rule_to_eight_digits(n_items, scale):
    means = np.sort(np.random.default_rng(0).normal(size=n_items)) * scale
    rows = [np.arange(n_items), np.arange(n_items)[::-1], np.random.default_rng(1).permutation(n_items)]
    logp = create_single_cluster("Thurstone", range(n_items), mean=[means]).logp(
        mz.Rankings.from_orderings(np.array(rows))
    )
    assert_allclose(logp, [np.log(integrate_normal_order(means[row], 0.0002)) for row in rows], atol=3e-8, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES[:3])
def test_fifty_items_are_recovered_from_top_twenty_lists(name):
    coefficients = np.linspace(2, -2, 50)
    params = {"Mallows": {"center": [range(50)], "theta": [0.2]}, "Thurstone": {"mean": [coefficients]}}
    truth = create_single_cluster(name, range(50), **params.get(name, {"worth": [np.exp(coefficients)]}))
    ranks = truth.simulate(150, random_state=0).to_ranks()
    data = mz.Rankings.from_ranks(ranks.where(ranks <= 20))
    fit = fit_family(name, data)
    assert fit.converged
    assert 0 < fit.loglik - truth.logp(data).sum() < 60
    assert stats.spearmanr(fit.params.center_rank[0], range(50)).statistic > 0.9


@pytest.mark.parametrize("name", NAMES)
def test_boundary_optima_are_finite_and_converge(name):
    one = fit_family(name, mz.Rankings.from_orderings([[3, 1, 0, 4, 2]] * 20))
    winner = fit_family(name, mz.Rankings.from_orderings([x for x in ORDERINGS if x[0] == 2]))
    assert_allclose(one.loglik, 0, atol=1e-5)
    assert_array_equal(one.params.center[0], [3, 1, 0, 4, 2])
    assert winner.params.center[0, 0] == 2
    assert name == "Mallows" or winner.loglik == pytest.approx(-24 * np.log(24), abs=1e-5)
    for fit in (one, winner):
        assert fit.converged
        assert fit.n_iter < 30
        assert np.isfinite(fit.logp(mz.Rankings.from_orderings(ORDERINGS))).all()


@pytest.mark.parametrize("name", NAMES)
def test_impute_returns_modal_completion(name):
    (model, masses), row = create_example(name), [1, None, 3]
    probabilities = np.array(masses) * [is_completion(row, "last", x) for x in ORDERINGS]
    imputed = model.impute(mz.Rankings.from_orderings([row], ITEMS, "last"))
    assert imputed.to_orderings() == [list(ORDERINGS[probabilities.argmax()])]
    assert_allclose(imputed.probability, probabilities.max() / probabilities.sum(), rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "row", "message"),
    [
        ("Mallows", [0, 1], "Row 1 has too many"),
        ("PlackettLuce", [tuple(range(20)), 20], "Row 1 has too many"),
        ("Thurstone", [tuple(range(12)), 20], "Row 1 has too many"),
        ("PairedComparison", [0, 1], "up to 14 items"),
    ],
)
def test_fit_rejects_intractable_rankings(name, row, message):
    with pytest.raises(mz.DataError, match=message):
        fit_family(name, mz.Rankings.from_orderings([list(range(30)), row], omitted="unknown"))


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("Mallows", {"center": [ITEMS]}, "either precision or theta"),
        ("PlackettLuce", {"worth": [[1, 2, 3, 4, -1]]}, "negative"),
        ("PlackettLuce", {"worth": [[1, 2]]}, "2 different names"),
        ("Thurstone", {"mean": [1, 2, 3, 4, 5]}, "shaped"),
        ("PairedComparison", {"preference": np.ones((1, 5, 5))}, "sum to 1"),
    ],
)
def test_with_params_rejects_invalid_parameters(name, params, message):
    with pytest.raises(mz.MixzooError, match=message):
        create_single_cluster(name, **params)


def test_intractable_ranking_error_names_row_and_family():
    data = mz.Rankings.from_orderings([list(range(30)), [0, 1]], omitted="unknown")
    with pytest.raises(mz.DataError, match="for Mallows:") as error:
        fit_family("Mallows", data)
    assert error.value.row == 1


def sample_params(name):
    """A model of ITEMS, and random parameters for two runs of three clusters."""
    rng, data = np.random.default_rng(0), create_partial_rankings()
    model = getattr(mz, name)().bind(data, data.counts)
    if name in ("ISR", "Mallows"):
        return model, {"center": rng.random((2, 3, 5)).argsort(), "precision": rng.uniform(0.55, 0.95, (2, 3))}
    coefficients = rng.normal(size=(6, len(model.get_default_params()["score"])))
    return model, {"score": model.project_coefficients(coefficients).reshape(2, 3, -1)}


@pytest.mark.parametrize(("name", "count_per_cluster"), list(zip(["ISR", *NAMES], [1, 1, 4, 4, 10], strict=True)))
def test_transform_round_trip_preserves_log_density(name, count_per_cluster):
    model, params = sample_params(name)
    params = {key: values[:1] for key, values in params.items()}
    transform = model.create_transform({key: values[0] for key, values in params.items()})
    vector = transform.to_unconstrained(params)
    assert vector.shape[1] == model.count_params(params) == 3 * count_per_cluster
    prepared_data = model.prepare_data(model.encoder.encode(create_partial_rankings()))
    actual, expected = (
        model.create_e_step(prepared_data, values).compute_log_density(slice(None))
        for values in (transform.from_unconstrained(vector), params)
    )
    assert_allclose(actual, expected, atol=1e-10)


@pytest.mark.parametrize("name", ["ISR", *NAMES])
def test_score_matches_finite_differences(name):
    model, params = sample_params(name)
    rng, rows = np.random.default_rng(1), model.encoder.encode(create_partial_rankings())
    prepared_data, span, memberships = model.prepare_data(rows), slice(0, len(rows)), rng.random((2, 3, len(rows)))
    e_step = model.create_e_step(prepared_data, params)
    e_step.accumulate_statistics(span, memberships)
    result = EStepResult(prepared_data, params, e_step.get_statistics(), memberships.sum(axis=2), memberships)
    [(key, score)] = model.compute_score(result).items()
    direction = rng.normal(size=params[key].shape)
    lower, upper = (
        model.create_e_step(prepared_data, params | {key: params[key] + step * direction}).compute_log_density(span)
        for step in (-1e-4, 1e-4)
    )
    expected = ((upper - lower) * memberships).sum(axis=2) / 2e-4
    assert_allclose((score * direction).reshape(2, 3, -1).sum(axis=2), expected, rtol=1e-4, atol=1e-4)


def test_worth_data_frame_is_aligned_by_column_name():
    model = create_single_cluster("PlackettLuce", ["a", "b"], worth=pd.DataFrame({"b": [3], "a": [1]}))
    assert_allclose(model.params.worth.sel(item="b"), 0.75)


def test_worth_posterior_matches_importance_sampling():
    data = create_partial_rankings()[::3]
    model = create_example("PlackettLuce")[0].blocks.models[0]
    worths = np.random.default_rng(0).dirichlet(np.ones(5), 50_000)
    probabilities = special.softmax(
        model.compute_log_densities(model.encoder.encode(data), {"score": np.log(worths)}) @ data.counts
    )
    posterior = mz.sample(mz.Mixture(mz.PlackettLuce(), 1), data, random_state=0).posterior
    assert_allclose(posterior["worth"].mean(("chain", "draw"))[0], probabilities @ worths, atol=0.01)
