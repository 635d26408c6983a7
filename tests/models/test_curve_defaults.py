"""The automatic choice for curves, and the roughness penalty of SparseCurves."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

import mixzoo as mz
from mixzoo.models.families.defaults import get_default_family

INPUTS = Path(__file__).parents[1] / "inputs"
GROWTH = mz.datasets.load_growth()
DROPOUT = mz.Curves.from_long(pd.read_csv(INPUTS / "dropout.csv"), id="person", time="age")
VISITS = mz.Curves.from_long(pd.read_csv(INPUTS / "sparse_visits.csv"), id="person", time="year")


def fit_mixture(family, data, n_clusters=2, **options):
    return mz.fit(mz.Mixture(family, n_clusters), data, **{"random_state": 0} | options)


def simulate_brownian_paths(seed, count=200, point_count=50):
    return np.random.default_rng(seed).normal(size=(count, point_count)).cumsum(axis=1) / point_count**0.5


@pytest.fixture(scope="module")
def dropout_fit():
    return fit_mixture(mz.SparseCurves(), DROPOUT)


def test_default_family_depends_on_point_count_and_coverage():
    paths = simulate_brownian_paths(0, 40, 60)
    is_in_window = np.arange(60) // 20 == np.arange(40)[:, np.newaxis] % 3
    for curves in (VISITS, DROPOUT, mz.Curves(np.where(is_in_window, paths, np.nan))):
        assert get_default_family(curves) == mz.SparseCurves()
    paths[:5, 3:] = np.nan
    for curves in (GROWTH, mz.Curves(paths), mz.Curves(np.ones((5, 4, 31)))):
        assert get_default_family(curves) == mz.FunPCA()
    assert get_default_family(mz.Curves(paths), np.repeat([9, 1], [5, 35])) == mz.SparseCurves()


@pytest.mark.parametrize("family", [None, mz.FunHDDC()], ids=repr)
def test_brownian_paths_are_one_cluster(family):
    assert mz.select(family, mz.Curves(simulate_brownian_paths(0)), random_state=0).best.n_clusters == 1


@pytest.mark.slow
@pytest.mark.parametrize("point_counts", [(3, 9), (20, 50)], ids=["short", "dense"])
def test_brownian_paths_at_irregular_times_are_one_cluster(point_counts):
    rng = np.random.default_rng(0)
    times = [np.sort(rng.random(count)) for count in rng.integers(*point_counts, 200)]
    values = [rng.normal(0, np.diff(t, prepend=0) ** 0.5).cumsum() + rng.normal(0, 0.1, len(t)) for t in times]
    assert mz.select(None, mz.Curves(values, times), [1, 2], random_state=0).best.n_clusters == 1


def test_default_finds_three_clusters_of_brownian_paths():
    labels, times = np.arange(200) % 3, np.linspace(0, 1, 50)
    means = 3 * np.array([0 * times, np.sin(np.pi * times), np.sin(2 * np.pi * times)])
    best = mz.select(None, mz.Curves(simulate_brownian_paths(1) + means[labels], times), random_state=0).best
    assert isinstance(best.model.family, mz.FunPCA)
    assert best.n_clusters == 3
    assert adjusted_rand_score(labels, best.labels) > 0.95


def test_default_separates_people_with_few_visits():
    assert adjusted_rand_score(np.arange(len(VISITS)) % 2, fit_mixture(None, VISITS).labels) > 0.8


@pytest.mark.parametrize("curves", [GROWTH[::3], VISITS[:40]], ids=["dense", "short"])
def test_default_can_be_sampled(curves):
    assert mz.sample_prior(mz.Mixture(n_clusters=2), curves, draws=5, random_state=0).prior.sizes["cluster"] == 2
    with pytest.warns(mz.ConvergenceWarning):
        trace = mz.sample(mz.Mixture(n_clusters=2), curves, draws=10, tune=10, chains=2, thin=1, random_state=0)
    assert trace.posterior["mean"].sizes["cluster"] == 2


def test_penalty_keeps_mean_curves_near_the_scale(dropout_fit):
    assert fit_mixture(mz.SparseCurves(penalty=0), DROPOUT).params["mean"].max() > 100
    assert -3 < dropout_fit.params["mean"].min() < dropout_fit.params["mean"].max() < 33
    assert dropout_fit.converged
    assert_allclose(dropout_fit.loglik, dropout_fit.logp(DROPOUT).sum())


def test_penalized_fit_does_not_depend_on_units(dropout_fit):
    fit = fit_mixture(mz.SparseCurves(), mz.Curves(DROPOUT.values * 100 - 7, DROPOUT.times * 365 + 1e4))
    assert_array_equal(fit.labels, dropout_fit.labels)
    assert_allclose((fit.params["mean"].values + 7) / 100, dropout_fit.params["mean"].values, atol=0.01)


def test_em_raises_the_documented_penalized_objective():
    times = np.linspace(np.nanmin(DROPOUT.times), np.nanmax(DROPOUT.times), 4001)

    def compute_objective(max_iter):
        fit = fit_mixture(mz.SparseCurves(penalty=0.5), DROPOUT, init=np.arange(160) % 2, max_iter=max_iter, tol=0)
        slopes = fit.functions(times, derivative=1)
        squares = (slopes["mean"] ** 2 + (fit.params.a * slopes.eigenfunction**2).sum("component")).sum("cluster")
        roughness = squares.integrate("time").item() * np.ptp(times) / np.nanvar(DROPOUT.values)
        assert_allclose(fit.blocks.models[0].compute_penalty(fit.param_batch.block_params[0]), 0.5 * roughness, 1e-4)
        return fit.loglik - 0.5 * roughness * np.log(160) / 2

    assert (np.diff([compute_objective(count) for count in (*range(1, 12), 40, 41, 42, 200)]) > -1e-4).all()


def test_mean_is_not_drawn_where_a_cluster_has_no_data(dropout_fit):
    lines = [line for line in mz.plot(dropout_fit, "curves").axes[0].lines if line.get_color() != "white"]
    last_drawn = [line.get_xdata()[np.isfinite(line.get_ydata())].max() for line in lines]
    last_observed = [np.nanmax(DROPOUT.times[dropout_fit.labels == k]) for k in range(2)]
    assert np.ptp(last_observed) > 5
    assert_allclose(last_drawn, last_observed, atol=0.35)
