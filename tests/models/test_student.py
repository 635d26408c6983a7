"""`StudentT` against SciPy, finite differences and R's teigen."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import mixzoo as mz
from mixzoo.inference.em.steps import run_e_step
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.families.gaussian.covariance_types import COVARIANCE_TYPES

LABELLED = Path(os.environ.get("MIXZOO_DATA", "absent"), "labelled")
MEANS = np.array([[0.0, 0, 0], [7, 5, -6]])
SCALES = np.array([[[1, 0.5, 0], [0.5, 2, 0.3], [0, 0.3, 1]], [[2, -0.4, 0.2], [-0.4, 1, 0], [0.2, 0, 0.5]]])
TRUTH = mz.Mixture(mz.StudentT(df="cluster"), 2).with_params([0.6, 0.4], mean=MEANS, scale=SCALES, df=[3, 8])


def simulate_rows(row_count, missing_proportion=0.0, seed=0):
    values = TRUTH.simulate(row_count, random_state=seed).to_numpy(copy=True)
    values[:, 1:][np.random.default_rng(seed).random((row_count, 2)) < missing_proportion] = np.nan
    return values


def compute_scipy_logp(params, values):
    def compute_density(k, row):
        mask = ~np.isnan(row)
        scale = params["scale"].values[k][mask][:, mask]
        return stats.multivariate_t.pdf(row[mask], params["mean"].values[k, mask], scale, params["df"].values[k])

    return np.log([params["weight"].values @ [compute_density(k, row) for k in range(2)] for row in values])


@pytest.mark.parametrize("covariance", COVARIANCE_TYPES)
@pytest.mark.parametrize(("df", "missing_proportion"), [(None, 0), ("cluster", 0.2), (4, 0.2)])
def test_likelihood_matches_scipy_and_never_decreases(covariance, df, missing_proportion):
    values, init = simulate_rows(90, missing_proportion), np.arange(90) % 2
    model = mz.Mixture(mz.StudentT(covariance, df), 2)
    fits = [mz.fit(model, values, init=init, max_iter=max_iter, tol=0) for max_iter in range(1, 8)]
    assert (np.diff([fit.loglik for fit in fits]) > -1e-7).all()
    assert_allclose(fits[-1].logp(values[:25]), compute_scipy_logp(fits[-1].params, values[:25]), rtol=1e-10)
    gaussian = mz.fit(mz.Mixture(mz.Gaussian(covariance), 2), values, init=init, max_iter=1, tol=0)
    assert fits[-1].n_params == gaussian.n_params + {None: 1, "cluster": 2, 4: 0}[df]


def test_fit_recovers_simulated_params():
    params = mz.fit(mz.Mixture(mz.StudentT(df="cluster"), 2), simulate_rows(8000, 0.2), n_init=2, random_state=0).params
    assert_allclose(params["mean"], MEANS, atol=0.08)
    assert_allclose(params["scale"], SCALES, atol=0.15)
    assert_allclose(params["df"], [3, 8], rtol=0.2)


def test_one_column_matches_scipy_maximum():
    values = stats.t.rvs(4, 10, 2, 500, random_state=0)
    expected = optimize.minimize(lambda x: -stats.t.logpdf(values, *x).sum(), [4, 10, 2], method="Nelder-Mead")
    fit = mz.fit(mz.Mixture(mz.StudentT(), 1), values)
    assert_allclose([fit.loglik, fit.params["df"].item()], [-expected.fun, expected.x[0]], atol=2e-3)


def test_df_reaches_upper_bound_in_few_iterations():
    fit = mz.fit(mz.Mixture(mz.StudentT(), 1), np.random.default_rng(0).uniform(size=(300, 3)))
    assert fit.params["df"].item() == 200
    assert fit.n_iter < 30


@pytest.mark.parametrize("family", [mz.StudentT(), mz.StudentT("VVI", "cluster"), mz.StudentT("EVE")], ids=repr)
def test_score_matches_finite_differences(family):
    fit = mz.fit(mz.Mixture(family, 2), simulate_rows(80, 0.2), init=np.arange(80) % 2, max_iter=2, tol=0)
    problem, model, rng = fit.training_data.to_weighted_data(2, None), fit.blocks.models[0], np.random.default_rng(0)
    params, statistics = fit.param_batch.block_params[0], run_e_step(problem, fit.param_batch).statistics
    score = model.compute_score(EStepResult(None, params, statistics.get_block(0), statistics.values[..., 0], None))
    for name, values in params.items():
        step = 1e-6 * rng.normal(size=values.shape)
        step = step + step.mT if step.ndim == 4 else step
        batches = [
            type(fit.param_batch)(fit.param_batch.weights, (params | {name: values + change},))
            for change in (step, -step)
        ]
        upper, lower = (run_e_step(problem, batch).loglik[0] for batch in batches)
        assert_allclose((upper - lower) / 2, np.vdot(score[name], step), rtol=1e-4, atol=1e-11)


def test_conditional_distribution_matches_joint_density():
    rows, grid = np.array([[np.nan, 6.0, -1.0]]), np.linspace(-200, 200, 40_001)
    density = np.exp(TRUTH.logp(np.c_[grid, np.tile(rows[:, 1:], (len(grid), 1))]) - TRUTH.logp(rows))
    atoms = TRUTH.blocks.models[0].predict_conditional(rows, TRUTH.block_params[0], TRUTH.predict_proba(rows), 0)
    for point in (-8, 0, 2, 5, 12):
        expected = np.trapezoid(density[grid <= point + 1e-9], dx=0.01)
        assert_allclose(atoms.weights[0] @ stats.norm.cdf(point, atoms.values, atoms.scales)[0], expected, atol=1e-4)
    assert_allclose(TRUTH.impute(rows)[0, 0], np.trapezoid(grid * density, grid), atol=1e-4)


# teigen 2.2.2 with scale=FALSE and dfupdate="numeric", for its models UUUC, UUUU, CCCC and UIUC.
TEIGEN_FAMILIES = mz.StudentT(), mz.StudentT(df="cluster"), mz.StudentT("EEE"), mz.StudentT("VVI")
TEIGEN_RESULTS = {
    ("iris", 3): [(-179.987, 45), (-179.747, 47), (-250.180, 25), (-304.995, 27)],
    ("banknote", 2): [(-723.053, 56), (-722.518, 57), (-773.465, 35), (-885.812, 26)],
    ("thyroid", 3): [(-2238.369, 63), (-2238.405, 65), (-2532.652, 33), (-2301.765, 33)],
}


@pytest.mark.skipif(not LABELLED.exists(), reason="needs MIXZOO_DATA")
@pytest.mark.parametrize(("name", "n_clusters"), TEIGEN_RESULTS)
def test_likelihood_is_at_least_that_of_teigen(name, n_clusters):
    table = pd.read_csv(LABELLED / f"{name}.csv").drop(columns="label")
    for family, (loglik, n_params) in zip(TEIGEN_FAMILIES, TEIGEN_RESULTS[name, n_clusters], strict=True):
        fit = mz.fit(mz.Mixture(family, n_clusters), table, random_state=0)
        assert fit.loglik >= loglik
        assert fit.n_params == n_params


@pytest.mark.parametrize("df", [0, -1, np.inf, np.nan, True, "each", [3, 4]])
def test_invalid_df_is_rejected(df):
    with pytest.raises(mz.MixzooError, match="df must be"):
        mz.StudentT(df=df)


def test_with_params_validates_scale_and_df():
    model = mz.Mixture(mz.StudentT("diag", 5), 2)
    assert_allclose(model.with_params(mean=[0, 0], scale=[4, 4]).logp([1.0]), stats.t.logpdf(1, 5, 0, 2))
    with pytest.raises(mz.MixzooError, match="scale must hold"):
        model.with_params(mean=MEANS, scale=SCALES)
    with pytest.raises(mz.MixzooError, match="contradicts"):
        model.with_params(mean=[0, 0], scale=[4, 4], df=[3, 4])
