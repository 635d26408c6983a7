"""The uniform noise component."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cases import CASES
from markers import mark_slow
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import mixzoo as mz
from mixzoo.testing import CHECKS, Case
from mixzoo.testing.cases import enumerate_levels, simulate_levels

PRODUCT = {("x", "y"): mz.Gaussian(), "count": mz.Poisson(), "level": mz.Categorical()}


def simulate_product(labels, rng):
    """Two clusters, in which every eighth row is replaced by noise."""
    table = pd.DataFrame(rng.normal(6 * labels[:, np.newaxis], 1, (len(labels), 2)), columns=["x", "y"])
    table["count"], codes = rng.poisson(3 + 8 * labels), rng.binomial(2, 0.2 + 0.6 * labels)
    is_noise = np.arange(len(labels)) % 8 == 7
    table.loc[is_noise, ["x", "y"]] = rng.uniform(-20, 25, (is_noise.sum(), 2))
    table.loc[is_noise, "count"] = rng.integers(30, size=is_noise.sum())
    return table.assign(level=pd.Categorical.from_codes(codes, list("abc")))


def simulate_noisy_levels(labels, rng):
    table, outcomes = simulate_levels(labels, rng), enumerate_levels()
    table.iloc[3::4] = outcomes.sample(len(table.iloc[3::4]), replace=True, random_state=rng).to_numpy()
    return table


NOISE_CASES = {
    "product": Case(PRODUCT, simulate_product, reexpress=lambda data: data.assign(x=data.x * 1e6), noise=True),
    "StudentT": replace(CASES["StudentT"], noise=True),
    "DSO": Case(mz.DSO(), simulate_noisy_levels, enumerate_levels, noise=True),
}
DATA = NOISE_CASES["product"].create_data()


@pytest.fixture
def fit():
    return NOISE_CASES["product"].default_fit


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("name", mark_slow(NOISE_CASES, except_for=["product"]))
def test_mixture_with_noise_conforms(name, check):
    check(NOISE_CASES[name])


def test_product_density_is_clusters_plus_uniform_on_observed_columns(fit):
    clusters = mz.Distribution(
        replace(fit.blocks, noise=None), replace(fit.param_batch, weights=fit.weights[np.newaxis]), fit.clusters
    )
    widths = [
        DATA.x.max() - DATA.x.min(),
        DATA.y.max() - DATA.y.min(),
        DATA["count"].max() - DATA["count"].min() + 1,
        3,
    ]
    noise = fit.noise_weight / np.where(DATA.isna(), 1, widths).prod(axis=1)
    density = np.exp(clusters.logp(DATA)) + noise
    assert_allclose(fit.logp(DATA), np.log(density), atol=1e-10)
    assert_allclose(fit.memberships[:, -1], noise / density, atol=1e-10)
    assert fit.n_params == clusters.n_params + 1


def test_results_have_a_last_column_for_noise(fit):
    frame = fit.to_frame()
    assert list(frame.columns) == ["cluster", "p_0", "p_1", "p_noise"]
    assert_allclose(frame.iloc[:, 1:].sum(axis=1), 1)
    assert fit.weights.sum() + fit.noise_weight == pytest.approx(1)
    assert np.mean((fit.labels == -1) == (np.arange(120) % 8 == 7)) > 0.95
    assert_array_equal(fit.outliers, np.flatnonzero(frame["cluster"] == -1))
    assert fit.model.name.endswith(" + noise")
    assert repr(fit.model).endswith("noise=True)")


def test_extreme_new_row_is_noise_even_after_clean_training_data():
    values = np.random.default_rng(0).normal(size=200)
    for family in (mz.Gaussian(), mz.StudentT()):
        fit = mz.fit(mz.Mixture(family, 1, noise=True), values, labels=np.zeros(200, int))
        assert fit.noise_weight < 1e-9
        assert_array_equal(fit.predict([1.5, 500, -1e12]), [0, -1, -1])


def test_fit_with_covariates_is_the_maximum_of_the_written_likelihood():
    rng = np.random.default_rng(0)
    z = rng.normal(size=400)
    x = np.where(rng.random(400) < 0.15, rng.uniform(-20, 20, 400), rng.normal(5 * (rng.logistic(size=400) < z), 1))

    def compute_cost(theta):
        probability, noise = special.expit(theta[0] + theta[1] * z), special.expit(theta[2])
        first, second = stats.norm.pdf(x, np.c_[theta[3:5]], np.c_[np.exp(theta[5:])])
        return -np.log((1 - noise) * ((1 - probability) * first + probability * second) + noise / np.ptp(x)).sum()

    expected = optimize.minimize(compute_cost, [0, 1, -2, 0, 5, 0, 0])
    fit = mz.fit(mz.Mixture(mz.Gaussian(), 2, noise=True), x, covariates=z, random_state=0)
    assert fit.loglik == pytest.approx(-expected.fun, abs=1e-3)
    assert fit.n_params == 7
    assert_allclose(fit.prior_proba(z)[:, -1], special.expit(expected.x[2]), atol=1e-3)
    labels = fit.simulate(4000, 0, return_labels=True, covariates=[0.0])[1]
    assert np.mean(labels == -1) == pytest.approx(fit.noise_weight, abs=0.02)


def test_labelled_row_is_never_noise(fit):
    labels = np.full(120, None)
    labels[[1, fit.outliers[0]]] = "known"
    labelled = NOISE_CASES["product"].fit_to(DATA, labels=labels)
    assert labelled.labels[fit.outliers[0]] == "known"
    assert set(labelled.labels) == {"known", "unnamed 1", -1}


def test_small_remote_cluster_is_not_noise():
    rng = np.random.default_rng(0)
    values = np.r_[rng.normal(0, 1, (150, 2)), rng.normal(6, 1, (120, 2)), rng.normal(500, 1, (30, 2)), [[1e9, 0]]]
    fit = mz.fit(mz.Mixture(mz.Gaussian(), 3, noise=True), values, random_state=0)
    assert_array_equal(fit.count_rows(), [150, 120, 30, 1])


def test_imputation_ignores_the_values_of_a_noise_row(fit):
    rows = DATA.iloc[[1, 1]].reset_index(drop=True).assign(x=[1e9, np.nan], y=np.nan, count=np.nan, level=np.nan)
    expected = fit.weights @ fit.params["x_y_mean"].to_numpy()[:, 1] / fit.weights.sum()
    assert_allclose(fit.impute(rows)["y"], expected)


def test_with_params_simulates_noise_within_bounds():
    model = mz.Mixture(mz.Poisson(), 1, noise=True)
    mixture = model.with_params([0.7], rate=[[2.0]], noise_bounds=[10, 19])
    assert_allclose(np.exp(mixture.logp([12])), 0.7 * stats.poisson.pmf(12, 2) + 0.03)
    counts, labels = mixture.simulate(3000, 0, return_labels=True)
    assert set(counts[labels == -1][0]) == set(range(10, 20))
    assert np.mean(labels == -1) == pytest.approx(0.3, abs=0.03)
    with pytest.raises(mz.MixzooError, match="noise_bounds"):
        model.with_params([0.7], rate=[[2.0]])
    with pytest.raises(mz.MixzooError, match="the noise has the rest"):
        model.with_params(rate=[[2.0]], noise_bounds=[10, 19])


@pytest.mark.slow
@pytest.mark.parametrize("criterion", ["bic", "cv"])
def test_select_compares_mixtures_with_and_without_noise(criterion):
    candidates = [mz.Mixture(mz.Gaussian(), count, noise) for noise in (False, True) for count in (1, 2, 3)]
    data = NOISE_CASES["product"].create_data(200)[["x", "y"]]
    selection = mz.select(candidates, data, criterion=criterion, n_folds=3, random_state=0)
    assert list(selection.table["model"]) == ["Gaussian(VVV)"] * 3 + ["Gaussian(VVV) + noise"] * 3
    assert selection.best.model.noise
    assert criterion == "cv" or selection.best.n_clusters == 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["nonparametric", "parametric"])
def test_bootstrap_gives_the_binomial_error_of_the_noise_weight(fit, kind):
    result = mz.bootstrap(fit, 60, kind=kind, random_state=0)
    expected = np.sqrt(fit.noise_weight * (1 - fit.noise_weight) / fit.n_obs)
    assert result.replicates["noise_weight"][:, 0].std() == pytest.approx(expected, rel=0.35)


def test_goodness_of_fit_accepts_the_true_model(fit):
    assert mz.goodness_of_fit(fit, 39, random_state=0).p_values.min() > 0.03


@pytest.mark.parametrize("name", ["Multinomial", "Mallows", "FunHDDC", "mixed"])
def test_noise_is_refused_without_a_uniform_distribution(name):
    with pytest.raises(mz.MixzooError, match="noise=True needs a uniform distribution"):
        mz.fit(mz.Mixture(CASES[name].family, 2, noise=True), CASES[name].create_data())


def test_noise_is_refused_for_unequal_trials():
    table = pd.DataFrame({"successes": [1, 7, 0, 3], "trials": [2, 9, 4, 5]})
    with pytest.raises(mz.MixzooError, match="none is defined for 'successes'"):
        mz.fit(mz.Mixture(mz.Binomial("trials"), 1, noise=True), table)
