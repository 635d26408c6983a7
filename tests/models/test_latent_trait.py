"""`LatentTrait` against scikit-learn, a published item-response fit and direct integration."""

import itertools

import numpy as np
import pandas as pd
import pytest
from latent_trait_cases import LATENT_TRAIT_CASES, simulate_measurements, simulate_mixed_columns
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import expit, log_softmax, logsumexp, softmax
from sklearn.decomposition import FactorAnalysis
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app
from mixzoo.models.component import MStepOptions
from mixzoo.models.families.latent_trait.loadings import compute_varimax_rotation
from mixzoo.models.families.latent_trait.m_step import MAX_LOADING
from mixzoo.models.families.latent_trait.quadrature import Statistics

MIXED_CASE = LATENT_TRAIT_CASES["LatentTrait of mixed columns"]
# LSAT section 6 (Bock and Lieberman 1970): the frequencies of the patterns 00000, 00001, ..., 11111.
LSAT_COUNTS = [3, 6, 2, 11, 1, 1, 3, 4, 1, 8, 0, 16, 0, 3, 2, 15]
LSAT_COUNTS += [10, 29, 14, 81, 3, 28, 15, 80, 16, 56, 21, 173, 11, 61, 28, 298]


def fit_one_cluster(data, *arguments, **options):
    return mz.fit(mz.Mixture(mz.LatentTrait(*arguments, **options), 1), data, random_state=0)


def simulate_items(labels, rng, loadings, shift=0.0):
    logits = rng.normal(size=(len(labels), loadings.shape[1])) @ loadings.T
    logits += shift * np.outer(labels - 0.5, np.resize([1, -1], len(loadings)))
    return pd.DataFrame(rng.binomial(1, expit(logits))).add_prefix("q")


@pytest.mark.parametrize("loadings", ["cluster", "shared"])
def test_one_cluster_matches_scikit_learn(loadings):
    data = simulate_measurements(np.zeros(400), np.random.default_rng(0), 2) * np.arange(1, 9)
    expected = FactorAnalysis(2, tol=1e-10, svd_method="lapack").fit(data)
    fit = fit_one_cluster(data, 2, loadings)
    actual = fit.params["loading"][0].to_numpy()
    assert_allclose(fit.loglik, expected.score(data) * len(data), atol=1e-4)
    assert_allclose(fit.params["unique_variance"][0], expected.noise_variance_, rtol=1e-3)
    assert_allclose(actual @ actual.T, expected.components_.T @ expected.components_, atol=0.02)
    assert fit.n_params == 8 + 8 + 15


def test_wide_table_matches_scikit_learn():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 27)) + rng.normal(size=(200, 27))
    expected = FactorAnalysis(3, tol=1e-10, svd_method="lapack").fit(data).score(data) * len(data)
    assert_allclose([fit_one_cluster(data, 3, kind).loglik for kind in ("cluster", "shared")], expected, atol=1e-4)


def test_lsat_matches_published_two_parameter_logistic_fit():
    """The expected values are those that the R package ltm prints for these data."""
    patterns = pd.DataFrame(itertools.product([0, 1], repeat=5))
    fit = mz.fit(mz.Mixture(mz.LatentTrait(), 1), patterns, sample_weight=LSAT_COUNTS)
    slopes = fit.params["loading"][0, :, 0].to_numpy()
    assert_allclose([fit.loglik, fit.bic], [-2466.653, 5002.384], atol=1e-3)
    assert_allclose(slopes, [0.8254, 0.7229, 0.8905, 0.6886, 0.6575], atol=1e-3)
    assert_allclose(-fit.params["intercept"][0] / slopes, [-3.3597, -1.3696, -0.2799, -1.8659, -3.1236], atol=5e-3)
    errors = mz.compute_standard_errors(fit).table.loc["loading", "se"]
    assert_allclose(errors, [0.2581, 0.1867, 0.2326, 0.1852, 0.2100], atol=1e-3)


def test_mixed_likelihood_matches_adaptive_integration():
    fit, data = MIXED_CASE.default_fit, MIXED_CASE.create_data(has_missing=False)[:2]

    def compute_joint_density(factor, row, params):
        intercepts, effects = params["intercept"], params["loading"][:, 0] * factor
        density = stats.norm.pdf(list(row[:3]), intercepts[:3] + effects[:3], params["unique_variance"] ** 0.5).prod()
        density *= stats.bernoulli.pmf(row.passed, expit(intercepts[3] + effects[3]))
        density *= softmax(np.cumsum([0, *(intercepts[4:6] + effects[4])]))[["low", "mid", "high"].index(row.grade)]
        return density * stats.poisson.pmf(row.visits, np.exp(intercepts[6] + effects[5])) * stats.norm.pdf(factor)

    clusters = [{name: values.to_numpy()[k] for name, values in fit.params.items()} for k in range(2)]
    expected = [
        fit.weights @ [integrate.quad(compute_joint_density, -8, 8, (row, params))[0] for params in clusters]
        for row in data.itertuples(index=False)
    ]
    assert_allclose(fit.logp(data), np.log(expected), atol=1e-5)


def create_random_model(n_factors, loading_scale, rng, loadings="cluster"):
    """A model of mixed columns, its rows with missing values, and parameters for one run of two clusters."""
    data = simulate_mixed_columns(rng.integers(2, size=70), rng)
    data = data.mask(rng.random(data.shape) < [0.1, 0, 0, 0.7, 0.1, 0.1])
    model = mz.LatentTrait(n_factors, loadings, {"visits": "count"}, n_nodes=11).bind(data, np.ones(70))
    params = {
        "intercept": rng.normal(size=(1, 2, 7)),
        "loading": loading_scale * rng.normal(size=(1, 2, 6, n_factors)),
        "unique_variance": rng.uniform(0.5, 1, (1, 2, 3)) / loading_scale**3,
    }
    return model, model.encoder.encode(data), params


def compute_node_log_densities(model, rows, params):
    """The joint log-densities (cluster, row, node), one column at a time."""
    result = []
    for intercepts, loadings, variances in zip(*(values[0] for values in params.values()), strict=True):
        effects, values = loadings @ model.grid.coordinates, np.nan_to_num(rows).T[..., np.newaxis]
        means = model.location[:3, np.newaxis] + model.scale[:3, np.newaxis] * (
            intercepts[:3, np.newaxis] + effects[:3]
        )
        terms = [stats.norm.logpdf(values[j], means[j], model.scale[j] * variances[j] ** 0.5) for j in range(3)]
        for j, levels in [(3, [0, intercepts[3]]), (4, [0, *intercepts[4:6]])]:
            logits = np.c_[levels] + np.outer(range(len(levels)), effects[j])
            terms.append(log_softmax(logits, axis=0)[values[j, :, 0].astype(int)])
        terms.append(stats.poisson.logpmf(values[5], np.exp(intercepts[6] + effects[5])))
        result.append(np.where(np.isnan(rows).T[..., np.newaxis], 0, terms).sum(axis=0) + model.grid.log_weights)
    return np.array(result)


@pytest.mark.parametrize("n_factors", [1, 2, 3])
@pytest.mark.parametrize("loading_scale", [0.5, 5.0])  # at 5, rows need tables of their own and rates are huge
def test_e_step_matches_direct_sums_over_nodes(n_factors, loading_scale):
    rng = np.random.default_rng(n_factors)
    model, rows, params = create_random_model(n_factors, loading_scale, rng)
    joint, memberships = compute_node_log_densities(model, rows, params), rng.random((1, 2, len(rows)))
    e_step = model.create_e_step(model.prepare_data(rows), params)
    for span in (slice(0, 27), slice(27, len(rows))):
        assert_allclose(e_step.compute_log_density(span)[0], logsumexp(joint[:, span], axis=2), rtol=1e-9)
        e_step.accumulate_statistics(span, memberships[..., span].copy())
    actual = Statistics.from_array(e_step.get_statistics()[0], 6, model.grid)
    masses = softmax(joint, axis=2) * memberships[0, ..., np.newaxis]
    values = np.nan_to_num((rows - model.location) / model.scale)
    assert_allclose(actual.masses, ~np.isnan(rows).T @ masses, atol=1e-8)
    assert_allclose(actual.product_sums, values.T @ masses @ model.grid.coordinates.T, atol=1e-7)


@pytest.mark.parametrize("loadings", ["cluster", "shared"])
def test_m_step_does_not_read_the_rows(loadings):
    rng = np.random.default_rng(0)
    model, rows, params = create_random_model(2, 0.7, rng, loadings)
    params["loading"][:, 1] = params["loading"][:, 0]
    prepared_data, memberships = model.prepare_data(rows), rng.random((1, 2, len(rows)))
    e_step = model.create_e_step(prepared_data, params)
    e_step.accumulate_statistics(slice(0, len(rows)), memberships)
    arguments = e_step.get_statistics(), memberships.sum(axis=2), params, MStepOptions(False, 0)
    expected, actual = model.run_m_step(prepared_data, *arguments), model.run_m_step(None, *arguments)
    assert np.isfinite(expected["intercept"]).all()
    np.testing.assert_equal(actual, expected)


def test_surrogate_has_fewer_nodes_and_a_similar_likelihood():
    data = simulate_items(np.zeros(200), np.random.default_rng(0), np.kron(np.eye(2), np.ones((4, 1))))
    fit = fit_one_cluster(data, 2)
    model = fit.blocks.models[0]
    surrogate = model.get_surrogate_model()
    assert surrogate.get_surrogate_model() is surrogate
    assert len(surrogate.grid.log_weights) < len(model.grid.log_weights) / 4
    e_step = surrogate.create_e_step(
        surrogate.prepare_data(model.encoder.encode(data)), fit.param_batch.block_params[0]
    )
    assert_allclose(e_step.compute_log_density(slice(0, 200)).sum(), fit.loglik, atol=0.5)


def test_loadings_of_a_separated_column_converge_to_the_bound():
    data = simulate_items(np.zeros(300), np.random.default_rng(0), np.kron(np.eye(2), np.full((4, 1), 1.5)))
    with pytest.warns(mz.ConvergenceWarning, match="'copy'.*Heywood"):
        fit = fit_one_cluster(data.assign(copy=data.q0), 2)
    assert fit.converged
    assert_allclose(np.linalg.norm(fit.params["loading"][0, -1]), MAX_LOADING)


@pytest.mark.parametrize("is_binary", [False, True])
def test_select_finds_two_clusters_where_local_independence_finds_more(is_binary):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=400)
    data = simulate_items(labels, rng, np.full((10, 1), 1.8), 3.0) if is_binary else simulate_measurements(labels, rng)
    independent, trait = mz.Bernoulli() if is_binary else mz.Gaussian("VVI"), mz.LatentTrait(loadings="shared")
    assert mz.select(independent, data, n_clusters=range(1, 4), n_init=2, random_state=0).best.n_clusters > 2
    best = mz.select([independent, trait], data, n_clusters=range(1, 4), n_init=2, random_state=0).best
    assert (best.model.family, best.n_clusters) == (trait, 2)


def test_two_factors_of_binary_items_are_recovered():
    expected = np.kron([[2.0, 0], [0, 1.3]], np.ones((4, 1)))
    fit = fit_one_cluster(simulate_items(np.zeros(4000), np.random.default_rng(0), expected), 2)
    assert_allclose(fit.params["loading"][0], expected, atol=0.3)
    assert not fit.diagnostics


def test_varimax_maximizes_criterion_for_any_orientation():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(9, 3)) @ stats.ortho_group.rvs(3, 200, rng)
    rotated = inputs @ compute_varimax_rotation(inputs)
    assert_allclose(rotated, np.broadcast_to(rotated[0], rotated.shape), atol=1e-9)
    assert (rotated[0] ** 2).var(axis=0).sum() >= (inputs**2).var(axis=1).sum(axis=1).max()


def test_coarse_grid_is_reported_and_default_grid_is_refined():
    data = simulate_items(np.zeros(300), np.random.default_rng(0), np.full((80, 1), 3.0))
    with pytest.warns(mz.ConvergenceWarning, match="quadrature error.*n_nodes=16"):
        fit_one_cluster(data, n_nodes=11)
    fit = fit_one_cluster(data)
    assert fit.blocks.models[0].n_nodes > 161
    assert_allclose(fit.loglik, fit_one_cluster(data, n_nodes=901).loglik, atol=0.1)


def test_truncated_grid_is_reported_and_default_grid_is_widened():
    rng = np.random.default_rng(0)
    data = rng.poisson(np.exp(2 + 0.3 * np.r_[rng.normal(size=(400, 1)), [[7.0]]]), (401, 8))
    with pytest.warns(mz.ConvergenceWarning, match="outside the quadrature grid"):
        truncated = fit_one_cluster(data, types="count", n_nodes=201)
    fit = fit_one_cluster(data, types="count")
    assert not fit.diagnostics
    assert fit.loglik > truncated.loglik + 0.1


def test_heywood_case_is_reported():
    # The one-factor solution needs a squared loading of 0.8 * 0.8 / 0.5 > 1 in the first column.
    covariance = [[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]]
    data = pd.DataFrame(np.random.default_rng(0).multivariate_normal(np.zeros(3), covariance, 500), columns=list("abc"))
    with pytest.warns(mz.ConvergenceWarning, match="'a'.*Heywood"):
        assert fit_one_cluster(data).converged


def test_imputation_uses_the_factor():
    data = simulate_mixed_columns(np.zeros(500, int), np.random.default_rng(0))
    imputed = fit_one_cluster(data).impute(data.assign(x0=np.nan))
    assert ((imputed.x0 - data.x0) ** 2).mean() < 0.8 * data.x0.var()


def test_column_types_are_inferred():
    rng = np.random.default_rng(0)
    data = simulate_mixed_columns(np.zeros(300, int), rng).assign(
        visits=rng.negative_binomial(2, 0.3, 300),
        rating=rng.integers(1, 6, 300),
        height=rng.normal(170, 9, 300).round(),
        smoker=rng.choice(["no", "yes"], 300),
    )
    expected = ("continuous", "binary", "ordinal", "count", "ordinal", "continuous", "binary")
    assert mz.LatentTrait().bind(data, np.ones(300)).types[2:] == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_factors": 4}, "8 or more columns"),
        ({"types": {"x0": "count"}}, "Column 'x0', row"),
        ({"types": {"grade": "binary"}}, "declared binary"),
        ({"types": {"absent": "count"}}, "names 'absent'"),
        ({"types": "nominal"}, "nominal"),
    ],
)
def test_invalid_declaration_is_rejected(options, message):
    with pytest.raises(mz.MixzooError, match=message):
        fit_one_cluster(MIXED_CASE.create_data(), **options)


def test_loadings_plot_shows_standardized_loadings():
    fit = MIXED_CASE.default_fit
    figure = mz.plot(fit, "loadings")
    assert_allclose(figure.axes[0].lines[1].get_xdata(), fit.params["standardized_loading"][1, :, 0])


def test_command_line_fit_matches_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    MIXED_CASE.create_data().to_csv("data.csv", index=False)
    options = "--model latent-trait --factors 1 --types visits=count --levels grade=low,mid,high --clusters 2"
    result = CliRunner().invoke(app, f"fit data.csv {options} --seed 0 --no-report".split())
    assert result.exit_code == 0, result.output
    assert_allclose(mz.load("results/fit.nc").loglik, MIXED_CASE.default_fit.loglik, atol=1e-3)
    assert CliRunner().invoke(app, ["predict", "results/fit.nc", "data.csv"]).output.count("\n") == 120
