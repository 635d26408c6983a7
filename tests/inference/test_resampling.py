import numpy as np
import pandas as pd
import pytest
from cases import CASES
from markers import mark_slow
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import mixzoo as mz
from mixzoo.inference.uncertainty.replicates import get_weighted_data

TRUE_LIKELIHOOD = [name for name, case in CASES.items() if not case.has_pseudo_likelihood]


def fit_mixture(family, data, n_clusters, **options):
    return mz.fit(mz.Mixture(family, n_clusters), data, **{"random_state": 0} | options)


def simulate_separated_clusters(row_count=100):
    return np.random.default_rng(0).normal(size=row_count) + 12 * (np.arange(row_count) % 2)


def test_separated_clusters_get_the_smallest_p_value():
    test = mz.lr_test(fit_mixture(mz.Gaussian(), simulate_separated_clusters(), 1), 99, random_state=0)
    assert (test.p_value, test.n_failed) == (0.01, 0)
    assert "smallest possible" in test.summary()
    assert "0 that failed" in test.summary()
    one, two = (fit_mixture(mz.Gaussian(), simulate_separated_clusters(), n_clusters).loglik for n_clusters in (1, 2))
    assert_allclose(test.statistic, 2 * (two - one), atol=0.01)
    assert mz.lr_test(fit_mixture(mz.Gaussian(), simulate_separated_clusters(), 2), 39, random_state=0).p_value > 0.05


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["nonparametric", "parametric"])
def test_standard_errors_match_the_analytic_formulas(kind):
    # The weights are equal, so the replicates' clusters come in either order unless they are matched.
    result = mz.bootstrap(
        fit_mixture(mz.Gaussian(), simulate_separated_clusters(200), 2), 300, kind=kind, n_init=2, random_state=0
    )
    table, expected_se = result.table, np.sqrt(result.estimates["variance"].values.ravel() / 100)
    assert_allclose(table.loc["mean", "se"], expected_se, rtol=0.15)
    assert_allclose(table.loc["weight", "se"], np.sqrt(0.25 / 200), rtol=0.15)
    assert_allclose(table.loc["mean", "high"] - table.loc["mean", "low"], 3.92 * expected_se, rtol=0.2)
    assert result.stability.jaccard.min() > 0.99


@pytest.mark.parametrize("family", [mz.DSO, mz.UnimodalMultinomial])
def test_mode_of_fractional_levels_has_frequencies_and_no_interval(family):
    levels = [0.5, 1.5, 2.5]
    fit = fit_mixture(
        {"x": family(levels), "y": mz.Poisson()}, pd.DataFrame({"x": levels * 2 + [1.5] * 30, "y": range(36)}), 1
    )
    result = mz.bootstrap(fit, 5, random_state=0)
    assert result.frequencies[["value", "frequency"]].to_numpy().tolist() == [[1.5, 1]]
    assert not result.table.index.get_level_values("parameter").str.endswith("mode").any()


@pytest.mark.slow
def test_mode_frequency_matches_the_binomial_probability():
    fit = fit_mixture(mz.DSO([0, 1]), [0, 1], 1, sample_weight=[9, 12])
    selected = mz.bootstrap(fit, 600, random_state=0).frequencies.query("estimate")
    assert_allclose(selected.frequency, stats.binom(21, 12 / 21).sf(10), atol=0.06)


@pytest.mark.parametrize("name", mark_slow(TRUE_LIKELIHOOD))
def test_replicates_keep_missing_values_and_can_be_refitted(name):
    fit = fit_mixture(CASES[name].family, CASES[name].create_data(80), 2, n_init=3)
    problem = get_weighted_data(fit)
    replicate = problem.simulate_replicate(fit.param_batch.take(0), np.random.default_rng(0))
    observed, simulated = (fit.blocks.to_numeric_columns(data.rows) for data in (problem, replicate))
    for variable, values in observed.items():
        assert_array_equal(np.isnan(values), np.isnan(simulated[variable]))
    logps = [fit.evaluate(data.rows)[0] for data in (problem, replicate)]
    assert abs(logps[0].mean() - logps[1].mean()) < 4 * np.hypot(*map(stats.sem, logps))
    assert "replicates" in mz.bootstrap(fit, 3, n_init=1, random_state=0).summary()
    assert 0 < mz.lr_test(fit, 2, n_init=2, random_state=0).p_value <= 1
    assert "margins" in mz.goodness_of_fit(fit, 3, random_state=0).summary()
    assert mz.separation(fit).information.max() > 0.1


def test_goodness_of_fit_finds_the_dependent_pair_and_passes_the_true_model():
    truth = mz.Mixture(mz.DSO(range(4)), 2).with_params(mode=[[0] * 4, [3] * 4], precision=0.6, columns=list("abcd"))
    data = truth.simulate(400, random_state=0)
    assert mz.goodness_of_fit(fit_mixture(mz.DSO(), data, 2), 49, random_state=0).p_values.min() > 0.05
    data.loc[:150, "d"] = data["a"]
    check = mz.goodness_of_fit(fit_mixture(mz.DSO(), data, 2), 49, random_state=0)
    assert check.pairs.residual.idxmax() == ("a", "d")
    assert check.pairs.p_value["a", "d"] == 0.02
    assert_allclose(check.margins.observed["b", "share of 2"], (data["b"] == 2).mean())


def test_separation_is_cramers_v():
    data = pd.DataFrame({"x": simulate_separated_clusters(), "noise": np.random.default_rng(1).integers(3, size=100)})
    fit = fit_mixture({"x": mz.Gaussian(), "noise": mz.Categorical()}, data, 2)
    table = mz.separation(fit)
    assert list(table.index) == ["x", "noise"]
    assert_allclose(table.cramers_v["noise"], stats.contingency.association(pd.crosstab(fit.labels, data.noise)))


def test_loaded_fit_requires_its_training_data(tmp_path):
    fit = fit_mixture(mz.Gaussian(), simulate_separated_clusters(), 2)
    fit.save(tmp_path / "fit.nc")
    loaded = mz.load(tmp_path / "fit.nc")
    with pytest.raises(mz.MixzooError, match="with_data"):
        mz.bootstrap(loaded)
    with pytest.raises(mz.DataError, match="not the rows"):
        loaded.with_data(simulate_separated_clusters()[::-1])
    assert mz.bootstrap(loaded.with_data(simulate_separated_clusters()), 5, random_state=0).table.equals(
        mz.bootstrap(fit, 5, random_state=0).table
    )
