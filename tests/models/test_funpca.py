import gc

import numpy as np
import pytest
from cases import CASES
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import mixzoo as mz
from mixzoo.models.families.functional import training
from mixzoo.models.families.functional.smoothing import Smoother

GROWTH = mz.datasets.load_growth()


def fit_mixture(family, data, n_clusters=2, **options):
    return mz.fit(mz.Mixture(family, n_clusters), data, **{"random_state": 0} | options)


def compute_coordinates(fit, curves):
    return fit.blocks.models[0].smoother.compute_coordinates(curves)


def compute_reference_logp(fit, curves):
    """SciPy's normal density of each curve's observed coordinates."""
    pooled, params = fit.blocks.models[0].pooled, fit.params
    coordinates, count = compute_coordinates(fit, curves), params.sizes["score"]
    log_densities = np.zeros((len(curves), fit.n_clusters))
    for k in range(fit.n_clusters):
        score_covariance = np.diag(pooled.variances)
        score_covariance[:count, :count] = params.score_covariance[k]
        mean = pooled.center + params.score_mean.values[k] @ pooled.axes[:count]
        covariance = pooled.axes.T @ score_covariance @ pooled.axes
        for i, (row, mask) in enumerate(zip(coordinates, ~np.isnan(coordinates), strict=True)):
            if mask.any():
                log_densities[i, k] = stats.multivariate_normal.logpdf(row[mask], mean[mask], covariance[mask][:, mask])
    return logsumexp(log_densities, axis=1, b=fit.weights)


def create_curves_with_missing_channels(count=120):
    curves = CASES["FunPCA"].create_data(count)
    values = curves.values.copy()
    values[10::9, :, 0] = values[11::7, :, 1] = np.nan
    return curves.with_values(values)


@pytest.mark.parametrize(
    ("count", "covariance"), [(1, "VVV"), (3, "VEE"), (3, "VVI"), (2, "EII"), (8, "EEE"), (10, "EEE")]
)
def test_likelihood_matches_scipy_with_missing_channels(count, covariance):
    curves = create_curves_with_missing_channels()
    fit = fit_mixture(mz.FunPCA(count, covariance, mz.BSplineBasis(5)), curves, n_init=3)
    assert_allclose(fit.logp(curves), compute_reference_logp(fit, curves), rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize(("count", "covariance"), [(1, "EEE"), (3, "VVV"), (4, "VVI"), (8, "VEE")])
def test_one_cluster_is_the_full_gaussian(count, covariance):
    fit = fit_mixture(mz.FunPCA(count, covariance, mz.BSplineBasis(8)), GROWTH, 1)
    coordinates = compute_coordinates(fit, GROWTH)
    assert_allclose(fit.bic, GaussianMixture(reg_covar=0).fit(coordinates).bic(coordinates))
    assert_allclose(fit.bic, fit_mixture(mz.FunHDDC(mz.BSplineBasis(8), dimension=7), GROWTH, 1).bic)


def test_one_cluster_with_missing_channels_is_the_full_gaussian():
    curves = create_curves_with_missing_channels()
    fit = fit_mixture(mz.FunPCA(2, "VVV", mz.BSplineBasis(4)), curves, 1)
    assert_allclose(fit.bic, fit_mixture(mz.Gaussian(), compute_coordinates(fit, curves), 1).bic, atol=1e-2)


def test_leading_scores_follow_the_gaussian_mixture_of_scikit_learn():
    fit, scores = fit_mixture(mz.FunPCA(3, "EEE"), GROWTH, tol=1e-10), mz.fpca(GROWTH, 3).scores.values
    reference = GaussianMixture(2, covariance_type="tied", reg_covar=0, tol=1e-12, means_init=fit.params.score_mean)
    assert_allclose(fit.memberships, reference.set_params(max_iter=1000).fit(scores).predict_proba(scores), atol=1e-3)


def test_functions_and_simulations_have_the_moments_of_each_cluster():
    fit, times = fit_mixture(mz.FunPCA(3, "VVV"), GROWTH), np.linspace(1, 18, 2001)
    eigenfunctions = fit.functions(times).eigenfunction.values[..., 0]
    gram = np.trapezoid(eigenfunctions[:, :, np.newaxis] * eigenfunctions[:, np.newaxis], times)
    assert_allclose(gram, [np.eye(3)] * 2, atol=1e-3)
    averages = fit.memberships.T @ GROWTH.values[..., 0] / fit.memberships.sum(axis=0)[:, np.newaxis]
    assert_allclose(fit.params["mean"][..., 0], averages, atol=1)
    pooled = fit_mixture(mz.FunPCA(1, "EEE"), GROWTH, 1)
    assert_allclose(pooled.params.a[0], mz.fpca(GROWTH, 2).eigenvalues)
    assert_allclose(mz.fpca(pooled.simulate(4000, random_state=0), 2).eigenvalues, pooled.params.a[0], rtol=0.08)


def test_variants_stop_at_the_first_count_that_explains_95_percent():
    weights, ratios = np.ones(len(GROWTH)), mz.fpca(GROWTH).explained_variance_ratio.values
    assert ratios[:2].sum() < 0.95 < ratios[:3].sum()
    names = {variant.name for variant in mz.FunPCA().list_variants(GROWTH, weights)}
    expected = {f"FunPCA({count}, {covariance})" for count in (1, 2, 3) for covariance in ("EEE", "VEE", "VVV")}
    assert names == expected - {"FunPCA(1, VEE)"}
    assert {variant.covariance for variant in mz.FunPCA(covariance="vee").list_variants(GROWTH, weights)} == {"VEE"}
    assert mz.FunPCA(7, "diag").list_variants(GROWTH, weights) == [mz.FunPCA(7, "diag")]


def test_curves_are_smoothed_once_for_all_candidates(monkeypatch):
    calls, compute = [], Smoother.compute_coordinates
    monkeypatch.setattr(Smoother, "compute_coordinates", lambda *arguments: calls.append(1) or compute(*arguments))
    curves = GROWTH[::2]
    selection = mz.select([mz.FunPCA(), mz.FunHDDC(dimension=2)], curves, [1, 2], n_init=1, random_state=0)
    assert selection.table.model.nunique() > 6
    assert len(calls) == 1


def test_smoothing_cache_depends_on_weights_and_basis_and_is_released():
    curves, weights = GROWTH[::2], np.ones(47)
    first = training.smooth_training_curves(curves, weights, None)
    weights[:20] = 5
    second = training.smooth_training_curves(curves, weights, None)
    assert_allclose(second.principal_axes.center, np.average(second.coordinates, 0, weights))
    assert not np.allclose(first.principal_axes.variances[0], second.principal_axes.variances[0])
    assert training.smooth_training_curves(curves, weights, mz.BSplineBasis(6)).coordinates.shape == (47, 6)
    key = id(curves)
    del curves
    gc.collect()
    assert key not in training._LATEST_RESULTS


def test_units_change_no_cluster_when_options_are_open():
    curves = CASES["FunPCA"].create_data()
    fits = [fit_mixture(mz.FunPCA(), data) for data in (curves, CASES["FunPCA"].reexpress(curves))]
    assert fits[0].model == fits[1].model
    assert_array_equal(fits[0].labels, fits[1].labels)


def test_fewer_curves_than_basis_functions_are_comparable_with_funhddc():
    curves, basis = GROWTH[::8], mz.BSplineBasis(20)
    selection = mz.select([mz.FunPCA(2, "EEE", basis), mz.FunHDDC(basis, dimension=2)], curves, 1, random_state=0)
    assert np.isfinite(selection.table.bic).all()
    assert_allclose(selection.fits[0].logp(GROWTH[:9]), compute_reference_logp(selection.fits[0], GROWTH[:9]))


def test_covariance_of_a_small_cluster_is_shrunk_to_the_pooled_one():
    labels, scores = (np.arange(93) < 4).astype(int), mz.fpca(GROWTH, 3).scores.values
    fit = fit_mixture(mz.FunPCA(3, "VVV"), GROWTH, labels=labels)
    large, small = (np.cov(scores[labels == k].T, bias=True) for k in range(2))
    pooled = (89 * large + 4 * small) / 93
    assert_allclose(fit.params.score_covariance, [large, (4 * small + 5 * pooled) / 9])


def test_curves_combine_with_counts():
    labels, rng = np.arange(100) % 2, np.random.default_rng(0)
    data = {"shape": CASES["FunPCA"].simulate(labels, rng), "visits": rng.poisson(2 + 3 * labels)}
    fit = fit_mixture({"shape": mz.FunPCA(), "visits": mz.Poisson()}, data)
    assert adjusted_rand_score(labels, fit.labels) > 0.9


def test_invalid_options_are_rejected():
    for options in ({"n_components": 0}, {"n_components": 1.5}, {"covariance": "XYZ"}, {"ridge": -1}):
        with pytest.raises(mz.MixzooError, match=next(iter(options))):
            mz.FunPCA(**options)
    with pytest.raises(mz.DataError, match=r"n_components is 9, but .* only 6 directions"):
        fit_mixture(mz.FunPCA(9, basis=mz.BSplineBasis(6)), GROWTH)
    with pytest.raises(mz.DataError, match="Curves are needed"):
        fit_mixture(mz.FunPCA(), GROWTH.values[..., 0])
