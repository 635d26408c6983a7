"""Posterior sampling with covariates, groups, noise and an asymmetric Dirichlet prior."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.special import expit, logsumexp

import mixzoo as mz
from mixzoo.inference.bayes.gibbs import GibbsChains
from mixzoo.inference.bayes.relabel import relabel_draws
from mixzoo.inference.bayes.setup import SamplingSetup
from mixzoo.inference.groups.search import match_group_clusters
from mixzoo.inference.parallel import numeric_context
from mixzoo.models.parameters.batch import ParameterBatch

pytestmark = pytest.mark.filterwarnings("ignore::mixzoo.ConvergenceWarning")
QUICK = {"draws": 60, "tune": 40, "chains": 2, "thin": 1, "random_state": 0, "n_jobs": 1}
MANY_CHAINS = QUICK | {"draws": 150, "chains": 64}
POISSON = mz.Mixture(mz.Poisson(), 2)


def create_table(row_count=200):
    rng = np.random.default_rng(1)
    z, is_south = rng.normal(3, 2, row_count), rng.random(row_count) < 0.4
    labels = rng.random(row_count) < expit(z - 4 + is_south)
    counts = {name: rng.poisson(np.where(labels, 15 + 8 * is_south, 2)).astype(float) for name in "xy"}
    return pd.DataFrame(counts | {"z": z, "region": np.where(is_south, "south", "north")})


@pytest.fixture(scope="module")
def posterior():
    return mz.Posterior(mz.sample(POISSON, create_table(), covariates="z", groups="region", invariant=["x"], **QUICK))


def test_logit_posterior_matches_numerical_integration():
    rng = np.random.default_rng(0)
    z = rng.normal(1, 2, 15)
    labels = (rng.random(15) < expit(z - 1)).astype(int)
    table = pd.DataFrame({"x": rng.poisson(3, 15), "z": z})
    result = mz.sample(POISSON, table, covariates="z", labels=labels, concentration=[0.5, 3], **MANY_CHAINS)
    a, b = np.meshgrid(np.linspace(-8, 10, 300), np.linspace(-8, 14, 300))
    logits = a[..., None] + b[..., None] * stats.zscore(z)
    log_prior = 3 * np.log(expit(a)) + 0.5 * np.log(expit(-a)) + stats.norm.logpdf(b, 0, 2 * np.sqrt(2))
    density = np.exp(log_prior + np.log(expit((2 * labels - 1) * logits)).sum(axis=2))
    draws = result.posterior.sel(cluster=1)
    actual = [draws["coefficient"][..., 0], draws["coefficient"][..., 1], draws["weight"]]
    expected = [a - b * z.mean() / z.std(), b / z.std(), expit(logits).mean(axis=2)]
    for sample, values in zip(actual, expected, strict=True):
        mean = np.average(values, weights=density)
        sd = np.average((values - mean) ** 2, weights=density) ** 0.5
        assert_allclose([sample.mean(), sample.std()], [mean, sd], atol=0.05 * sd)


def test_asymmetric_dirichlet_is_conjugate_and_not_relabelled():
    labels = np.repeat([0, 1], [3, 9])
    weights = mz.sample(POISSON, labels * 4, labels=labels, concentration=[6, 2], **MANY_CHAINS).posterior["weight"]
    assert stats.kstest(weights[..., 0].values.ravel(), stats.beta(9, 11).cdf).pvalue > 0.001
    for a, b in (4, 1), (1, 4):  # the clusters are separated, so each labelling's probability is a beta integral
        result = mz.sample(POISSON, np.repeat([1, 40], [30, 20]), concentration=[a, b], **MANY_CHAINS)
        expected = special.expit(special.betaln(a + 30, b + 20) - special.betaln(a + 20, b + 30))
        assert_allclose(mz.Posterior(result).memberships[0, 0], expected, atol=0.05)
    with pytest.raises(mz.MixzooError, match="concentration"):
        mz.sample(POISSON, labels, concentration=[1, 2, 3])


def test_noise_posterior_matches_numerical_integration():
    x = np.array([0, 1, 2, 2, 3, 3, 4, 1, 2, 9, 17, 25])
    model = mz.Mixture(mz.Poisson(), 1, noise=True)
    posterior = mz.Posterior(mz.sample(model, x, concentration=2, **MANY_CHAINS))
    shape, prior_rate = (np.ravel(value)[0] for value in posterior.draws.priors[0].hyperparameters.values())
    weight, rate = np.meshgrid(np.linspace(0.001, 0.999, 200), np.linspace(0.01, 40, 800))
    noise = (1 - weight[..., None]) / 26
    mixture = weight[..., None] * stats.poisson.pmf(x, rate[..., None]) + noise
    density = mixture.prod(axis=2) * weight * stats.gamma.pdf(rate, shape, scale=1 / prior_rate)
    expected = np.tensordot(density, noise / mixture, 2) / density.sum()
    assert_allclose(posterior.memberships[:, 1], expected, atol=0.02)
    noise_weight = posterior.intervals.loc["noise_weight", "mean"].item()
    assert_allclose(noise_weight, np.average(1 - weight, weights=density), atol=0.015)
    assert posterior.predict([2, 25]).tolist() == [0, -1]


def test_parameters_by_group_have_conjugate_posteriors():
    table = create_table(30)[["x", "region"]]
    result = mz.sample(replace(POISSON, n_clusters=1), table, groups="region", invariant=False, **MANY_CHAINS)
    shape, rate = (np.ravel(value)[0] for value in mz.Posterior(result).draws.priors[0].hyperparameters.values())
    for group, rows in table.groupby("region"):
        expected = stats.gamma(shape + rows["x"].sum(), scale=1 / (rate + len(rows)))
        assert stats.kstest(result.posterior["rate"].sel(group=group).values.ravel(), expected.cdf).pvalue > 0.001


def test_log_prior_matches_scipy():
    model = mz.Mixture(mz.Poisson(), 2, noise=True)
    setup = SamplingSetup.from_data(model, create_table(40)[["x", "z"]], concentration=[2, 3], covariates="z")
    batch = setup.weights_prior.sample_params((5, 2), setup.priors, np.random.default_rng(0))
    expected = stats.dirichlet.logpdf(batch.weights.T, [2, 3, 1])
    for equivalent in batch, setup.create_draws(batch, 1, {}, {}).param_batch:
        assert_allclose(setup.weights_prior.compute_log_prior(equivalent), expected)


@pytest.mark.slow
@pytest.mark.parametrize("family", [mz.Poisson(), mz.DSO()], ids=repr)
def test_simulation_based_calibration(family):
    """Each chain starts from the true parameters, so their rank among its draws is uniform."""
    rng, draw_count = np.random.default_rng(0), 9
    table = create_table(24).assign(x=np.arange(24) % 4).drop(columns="y")
    options = {"concentration": [2, 0.5], "covariates": "z", "groups": "region", "invariant": False}
    # The noise density is normalized only within its bounds, which simulated counts can exceed.
    setup = SamplingSetup.from_data(mz.Mixture(family, 2, noise=family != mz.Poisson()), table, **options)
    ranks = []
    with numeric_context():
        for _ in range(60):
            truth = setup.weights_prior.sample_params((1, 2), setup.priors, rng)
            data = setup.weighted_data.simulate_replicate(truth.take(0), rng)
            chains = GibbsChains(setup.priors, setup.concentration, truth.take([0, 0]), rng)
            trace = chains.sample_trace(data, draw_count, 2, is_tuning=False)[1]
            first_length = rng.integers(draw_count + 1)
            is_kept = np.arange(draw_count) < np.c_[[first_length, draw_count - first_length]]
            batch = ParameterBatch.join([truth, trace.param_batch.take(is_kept)])
            arrays = batch.weights, batch.block_params[1]["coefficients"][..., 1:], *batch.block_params[0].values()
            values = np.hstack([array.reshape(len(batch), -1) for array in arrays])
            tie_counts = (values == values[0]).sum(axis=0)
            ranks.append(((values < values[0]).sum(axis=0) + rng.random(len(tie_counts)) * tie_counts) / len(batch))
    ranks = np.transpose(ranks)
    p_values = [stats.kstest(sample, "uniform").pvalue for sample in (*ranks, *abs(2 * ranks - 1))]
    assert min(p_values) * len(p_values) > 0.01


def test_relabelling_restores_coefficients(posterior):
    draws = posterior.draws
    orders = np.random.default_rng(0).random(draws.param_batch.weights.shape).argsort(axis=1)
    restored = mz.Posterior(relabel_draws(replace(draws, param_batch=draws.param_batch.reorder(orders))))
    pd.testing.assert_frame_equal(restored.intervals, posterior.intervals)


def test_relabelling_undoes_switching_in_one_group():
    posterior = mz.Posterior(
        mz.sample(POISSON, create_table().drop(columns="z"), groups="region", invariant=False, **QUICK)
    )
    draws, data = posterior.draws, posterior.draws.create_unique_data()
    reference = posterior.memberships[draws.training_data.unique_rows.unique_indices].T
    is_south = data.blocks.weight_model.decode_groups(data.rows[-1]) == 1
    switched = match_group_clusters(
        data, draws.param_batch.take(slice(70)), np.where(is_south, 1 - reference, reference)
    )
    assert (switched.block_params[0]["mean"][:, 0, 1] > 10).all()
    restored = mz.Posterior(relabel_draws(replace(draws, param_batch=draws.param_batch.put(slice(70), switched))))
    pd.testing.assert_frame_equal(restored.intervals, posterior.intervals)


def test_predictions_average_over_draws(posterior):
    table, draws = create_table(12), posterior.draws.param_batch
    mixtures = [replace(posterior.best_draw, param_batch=draws.take([index])) for index in range(len(draws))]
    expected = logsumexp([mixture.logp(table) for mixture in mixtures], axis=0, b=1 / len(draws))
    assert_allclose(posterior.logp(table), expected)
    assert_allclose(posterior.predictive(len(draws)).logp(table), expected)
    assert_allclose(posterior.prior_proba(table), np.mean([mixture.prior_proba(table) for mixture in mixtures], axis=0))
    separate = posterior.predict(table[["x", "y"]], covariates=table[["z"]], groups=table["region"])
    assert (separate == posterior.to_frame(table)["cluster"]).all()
    new_rows = pd.DataFrame({"x": [2, 20, 20], "y": np.nan, "z": 3.0, "region": ["north", "north", "south"]})
    assert_allclose(posterior.impute(new_rows)["y"], [2, 15, 23], atol=2)
    simulated = posterior.simulate(300, 0, covariates=pd.DataFrame({"z": [15.0]}), groups="south")
    assert_allclose(simulated["y"].mean(), 23, atol=2)


def test_posterior_round_trips_through_file(posterior, tmp_path):
    posterior.save(tmp_path / "fit.nc")
    loaded = mz.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.intervals, posterior.intervals)
    assert "group_weight" in str(loaded.summary())
    assert (loaded.check(20, 0)["p_value"] > 0).all()


def test_loo_selects_two_clusters_with_covariates_and_groups():
    options = {"criterion": "loo", "sampling": {"draws": 60, "tune": 40, "chains": 2}, "random_state": 0, "n_jobs": 1}
    selection = mz.select(mz.Poisson(), create_table(), [1, 2], covariates="z", groups="region", **options)
    assert selection.posterior.intervals.loc[("coefficient", "z", 1), "low"] > 0


@pytest.mark.filterwarnings("ignore:.*pyplot")
def test_plots_draw_uncertainty_and_prior_draws(posterior):
    from mixzoo.plots.catalog import gallery

    figures = {kind: figure for kind, _, figure in gallery(posterior)}
    band = figures["covariates"].axes[0].collections[0].get_paths()[0].vertices
    assert np.ptp(band[band[:, 0] == band[30, 0], 1]) > 0.05
    assert len(figures["predictive"].axes[0].lines) == 41
    prior = mz.sample_prior(POISSON, create_table(), draws=40, covariates="z", groups="region", random_state=0)
    assert [kind for kind, *_ in gallery(prior)] == ["predictive", "intervals", "groups", "covariates"]
    assert [kind for kind, *_ in gallery(posterior.check(20, 0))] == ["checks"]
