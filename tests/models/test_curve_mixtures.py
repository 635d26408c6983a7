import json
from pathlib import Path

import numpy as np
import pytest
from cases import CASES, create_subspace_simulator
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp
from sklearn.metrics import adjusted_rand_score

import mixzoo as mz
from mixzoo.models.families.gaussian.subspace.submodels import SUBMODELS

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/functional.json").read_text())
GROWTH = mz.datasets.load_growth()


def fit_mixture(family, data, n_clusters=2, **options):
    return mz.fit(mz.Mixture(family, n_clusters), data, **{"random_state": 0} | options)


@pytest.mark.parametrize(("key", "case"), REFERENCE["funhddc"].items(), ids=REFERENCE["funhddc"])
def test_funhddc_matches_the_reference(key, case):
    submodel, threshold, n_iter = key.split("|")
    family = mz.FunHDDC(mz.BSplineBasis(20), submodel, float(threshold))
    fit = fit_mixture(family, GROWTH, init=REFERENCE["init_labels"], max_iter=int(n_iter), tol=0)
    assert_allclose(fit.loglik, case["loglik"], atol=1e-6 if n_iter == "1" else 1e-5)
    assert fit.n_params == case["n_params"]
    assert adjusted_rand_score(fit.labels, case["labels"]) == 1
    order = np.argsort(case["weights"])[::-1]
    for name in "ab":
        assert_allclose(fit.params[name], np.array(case[name])[order], rtol=1e-6 if n_iter == "1" else 1e-3)
    if n_iter != "1":
        assert fit_mixture(family, GROWTH, init=REFERENCE["init_labels"]).loglik > case["loglik"] - 1e-6


@pytest.mark.parametrize("submodel", SUBMODELS)
@pytest.mark.parametrize(("n_rows", "size"), [(80, 6), (30, 70)])
def test_hddc_log_density_matches_scipy_at_reported_params(submodel, n_rows, size):
    rng = np.random.default_rng(0)
    labels = np.arange(n_rows) % 2
    data, new_rows = (
        create_subspace_simulator(size)(labels, rng).to_numpy(),
        create_subspace_simulator(size)(labels[:6], rng).to_numpy(copy=True),
    )
    fits = [
        fit_mixture(
            mz.HDDC(submodel, dimension=2), data, init=labels[::-1] * (labels.cumsum() % 3 > 0), max_iter=n, tol=0
        )
        for n in (1, 2, 3)
    ]
    assert np.diff([result.loglik for result in fits]).min() > -1e-8
    params = fits[-1].params
    axes, b = params.direction.values, params.b.values[:, None, None]
    covariances = axes.mT * (params.a.values[:, None] - b) @ axes + b * np.eye(size)
    for observed in (slice(None), slice(2, None)):
        new_rows[:, : observed.start or 0] = np.nan
        models = zip(params["mean"].values[:, observed], covariances[:, observed, observed], strict=True)
        log_densities = [stats.multivariate_normal(*model).logpdf(new_rows[:, observed]) for model in models]
        assert_allclose(
            fits[-1].logp(new_rows), logsumexp(log_densities, axis=0, b=fits[-1].weights[:, None]), rtol=1e-8
        )


@pytest.mark.parametrize("dimension", ["cattell", "bic"])
def test_hddc_recovers_clusters_with_more_columns_than_rows(dimension):
    labels = np.arange(90) % 3 == 0
    fit = fit_mixture(mz.HDDC(dimension=dimension), create_subspace_simulator(3000)(labels, np.random.default_rng(0)))
    assert_array_equal(fit.labels, labels)
    assert_array_equal(fit.params.dimension, 1)


@pytest.mark.parametrize(("n_rows", "n_columns"), [(150, 70), (90, 200)])
@pytest.mark.parametrize("noise", [1, 1e-3])
def test_low_rank_log_density_matches_dense_covariance(n_rows, n_columns, noise):
    rng, labels = np.random.default_rng(0), np.arange(n_rows + 5) % 2
    data = noise * rng.normal(size=(n_rows + 5, n_columns)) + 2 * labels[:, np.newaxis]
    for k, dimension in enumerate((1, 3)):
        data[labels == k] += rng.normal(size=((labels == k).sum(), dimension)) @ rng.normal(size=(dimension, n_columns))
    fit = fit_mixture(mz.HDDC(), data[:n_rows], init=labels[:n_rows])
    params = fit.params.fillna(0)
    log_densities = [
        stats.multivariate_normal.logpdf(data, mean, axes.T * (a - b) @ axes + b * np.eye(n_columns))
        for mean, axes, a, b in zip(*(params[name].values for name in ("mean", "direction", "a", "b")), strict=True)
    ]
    assert sorted(params.dimension) == [1, 3]
    assert_allclose(fit.logp(data), logsumexp(log_densities, axis=0, b=fit.weights[:, None]), atol=1e-5)


@pytest.mark.parametrize("n_clusters", [1, 2])
def test_bic_dimension_keeps_noise_positive_with_singular_data(n_clusters):
    labels = np.arange(200) % n_clusters
    data = np.random.default_rng(0).normal(size=(200, 5)) * [3, 2, 1, 0.5, 0.2] + 4 * labels[:, np.newaxis]
    fit = fit_mixture(mz.HDDC(dimension="bic"), np.c_[data, np.ones(200), data.sum(axis=1)], n_clusters)
    assert_array_equal(fit.params.dimension, 4)
    assert adjusted_rand_score(labels, fit.labels) == 1


@pytest.mark.slow
@pytest.mark.parametrize("family", [mz.FunHDDC(), mz.Funclust(), mz.SparseCurves()], ids=repr)
def test_partition_is_invariant_to_units(family):
    weather = mz.datasets.load_canadian_weather()
    for data, factors in [(GROWTH, 0.01), (weather, [1.8, 1e-3])]:
        other = mz.Curves(data.values * factors + 32, data.times * 12 - 7)
        assert_array_equal(fit_mixture(family, other).labels, fit_mixture(family, data).labels)


def test_select_recovers_clusters_of_simulated_curves():
    true_model = fit_mixture(mz.FunHDDC(mz.BSplineBasis(12), dimension=2), GROWTH)
    data, labels = true_model.simulate(3000, 0, return_labels=True)
    choice = mz.select(mz.FunHDDC(mz.BSplineBasis(12), threshold=0.05), data, [1, 2, 3], random_state=0)
    assert choice.best.n_clusters == 2
    assert np.mean(choice.best.labels == labels) > np.mean(true_model.predict(data) == labels) - 0.01


def test_eigenfunctions_are_orthonormal_and_predict_accepts_other_grids():
    fit, times = fit_mixture(mz.FunHDDC(dimension=2), GROWTH), np.linspace(1, 18, 2001)
    functions = fit.functions(times)
    eigenfunctions = functions.eigenfunction.values[0, ..., 0]
    assert_allclose(np.trapezoid(eigenfunctions[:, None] * eigenfunctions, times), np.eye(2), atol=1e-4)
    assert_allclose(
        fit.functions(times, 1)["mean"][:, 1:-1], functions["mean"].differentiate("time")[:, 1:-1], atol=0.01
    )
    thinned = mz.Curves(GROWTH.values[:, ::2], GROWTH.times[::2])
    assert np.mean(fit.predict(thinned) == fit.labels) > 0.85


@pytest.mark.parametrize("family", [mz.FunHDDC(), mz.SparseCurves()], ids=repr)
def test_impute_recovers_long_missing_interval(family):
    values = GROWTH.values.copy()
    values[:10, 10:20] = np.nan
    imputed = fit_mixture(family, GROWTH).impute(GROWTH.with_values(values))
    assert np.sqrt(np.mean((imputed.values - GROWTH.values)[:10, 10:20] ** 2)) < 3
    assert_array_equal(imputed.values[10:], GROWTH.values[10:])


def test_funclust_pseudo_density_matches_fpca_scores():
    labels = (np.arange(93) < 39).astype(int)
    fit = fit_mixture(mz.Funclust(mz.BSplineBasis(10), dimension=2), GROWTH, init=labels, max_iter=1, tol=0)
    pooled_pca = mz.fpca(GROWTH, basis=mz.BSplineBasis(10))
    joint = []
    for weight, memberships in zip(fit.weights, np.eye(2)[:, labels], strict=True):
        pca = mz.fpca(GROWTH, 2, mz.BSplineBasis(10), memberships)
        total = pooled_pca.eigenvalues.values.sum()
        scores = stats.norm(0, np.sqrt(pca.eigenvalues.values / total)).logpdf(pca.scores.values / np.sqrt(total))
        joint.append(np.log(weight) + scores.sum(axis=1))
    assert_allclose(fit.logp(GROWTH), logsumexp(joint, axis=0), atol=1e-8)


def test_accelerated_funclust_reaches_unaccelerated_fixed_point():
    family, labels = mz.Funclust(mz.BSplineBasis(10), dimension=3), np.arange(93) < 39
    fit, unaccelerated = (
        fit_mixture(family, GROWTH, init=labels, **options) for options in ({"tol": 1e-9}, {"tol": 0, "max_iter": 300})
    )
    assert fit.converged
    assert_allclose(fit.memberships, unaccelerated.memberships, atol=1e-5)


def test_select_rejects_likelihoods_on_different_sample_spaces():
    for families in ([mz.FunHDDC(), mz.Funclust()], [mz.FunHDDC(mz.BSplineBasis(n)) for n in (8, 9)]):
        with pytest.raises(mz.MixzooError, match="cannot be compared"):
            mz.select(families, GROWTH, 2)
    assert mz.select([mz.SparseCurves(mz.BSplineBasis(n)) for n in (4, 8)], GROWTH, 1).table.delta[1] == 0


def test_sparse_curves_recovers_clusters_from_three_points_per_curve():
    rng = np.random.default_rng(0)
    labels, times = np.arange(400) % 3 == 0, np.sort(rng.random((400, 3)))
    values = (
        np.where(labels[:, None], 1, -1) * 3 * np.cos(3 * times)
        + rng.normal(size=(400, 1))
        + rng.normal(0, 0.3, (400, 3))
    )
    data = mz.Curves(values, times)
    fit = fit_mixture(mz.SparseCurves(dimension=1), data)
    assert np.mean(fit.labels == labels) > 0.9
    noise = fit.params.noise_variance.values[0, 0]
    assert_allclose(noise, 0.09, rtol=0.2)

    def compute_logp(i, noise):
        functions = fit.functions(times[i]).isel(channel=0, component=0)
        cluster_params = zip(
            functions["mean"].values, functions.eigenfunction.values, fit.params.a.values[:, 0], strict=True
        )
        log_densities = [
            stats.multivariate_normal(m, a * np.outer(f, f) + noise * np.eye(3)).logpdf(values[i])
            for m, f, a in cluster_params
        ]
        return logsumexp(log_densities, b=fit.weights)

    assert_allclose(fit.logp(data)[:20], [compute_logp(i, noise) for i in range(20)], rtol=1e-8)


@pytest.mark.parametrize("missing_fraction", [0, 0.4])
@pytest.mark.parametrize("dimension", [1, 3])
def test_sparse_curves_maximizes_likelihood_of_two_channels(dimension, missing_fraction):
    rng, times, labels = np.random.default_rng(0), np.linspace(0, 2, 7), np.arange(61) % 2
    values = rng.normal(size=(61, 7, 2)).cumsum(axis=1) + 9 * labels[:, None, None]
    values = np.where(rng.random(values.shape) < missing_fraction, np.nan, 1e4 + values * [1, 50])
    values[0, :, 1] = np.nan if missing_fraction else values[0, :, 1]
    data = mz.Curves(values, times)
    family = mz.SparseCurves([mz.FourierBasis(3), mz.BSplineBasis(5)], dimension, penalty=0)
    fit = fit_mixture(family, data, init=labels, tol=1e-9)
    params = fit.params
    means, eigenfunctions = params["mean"].values.reshape(2, 14), params.eigenfunction.values.reshape(2, dimension, 14)

    def compute_logp(shift=0, signal=1, noise=1):
        covariances = signal * eigenfunctions.mT * params.a.values[:, None] @ eigenfunctions
        covariances += np.diag(np.tile(noise * params.noise_variance.values[0], 7))
        log_densities = [
            [
                stats.multivariate_normal.logpdf(x[s], m[s] + shift, c[s][:, s])
                for m, c in zip(means, covariances, strict=True)
            ]
            for x, s in zip(values.reshape(61, 14), ~np.isnan(values.reshape(61, 14)), strict=True)
        ]
        return logsumexp(log_densities, axis=1, b=fit.weights)

    assert_allclose(fit.logp(data), compute_logp(), rtol=1e-8)
    assert_allclose([fit.logp(data[[i]])[0] for i in range(3)], compute_logp()[:3], rtol=1e-8)
    for step in (-0.002, 0.002):
        assert all(
            compute_logp(**change).sum() < fit.loglik
            for change in ({"shift": step}, {"signal": 1 + step}, {"noise": 1 + step})
        )


def test_curves_combine_with_counts_in_mixture_and_classifier():
    labels, rng = np.arange(100) % 2, np.random.default_rng(0)
    data = {"shape": CASES["FunHDDC"].simulate(labels, rng), "visits": rng.poisson(2 + 3 * labels)}
    families = {"shape": mz.FunHDDC(), "visits": mz.Poisson()}
    assert adjusted_rand_score(fit_mixture(families, data).labels, labels) == 1
    assert mz.MixtureClassifier(families).fit(data, labels).score(data, labels) == 1


@pytest.mark.slow
def test_funhddc_recovers_low_rank_clusters_with_missing_values():
    rng, times, labels = np.random.default_rng(0), np.linspace(0, 1, 24), np.arange(300) % 3
    scores = 2.5 * rng.normal(size=(3, 6))[labels] + rng.normal(size=(300, 6)) * [3, 2, 1, 1, 1, 1]
    values = scores @ np.cos(np.pi * np.c_[:6] * times) + 0.1 * rng.normal(size=(300, 24))
    data = mz.Curves(np.where(rng.random(values.shape) < 0.1, np.nan, values), times)
    fits = [fit_mixture(mz.FunHDDC(dimension="bic"), curves, 3) for curves in (data, mz.Curves(values, times))]
    n_correct = [
        np.bincount(3 * labels + result.labels, minlength=9).reshape(3, 3).max(axis=1).sum() for result in fits
    ]
    assert n_correct[0] > n_correct[1] - 9 > 250
    fit = fit_mixture(mz.FunHDDC(), data, 3)
    assert np.bincount(fit.labels).min() > 50
    replicates = mz.bootstrap(fit, 5, random_state=0).replicates
    assert (np.sort(replicates["dimension"]) == np.sort(fit.params["dimension"])).all()
