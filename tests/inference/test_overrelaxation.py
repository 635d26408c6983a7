"""The label-marginalized steps leave the posterior invariant, and the diagnostics equal ArviZ's."""

import arviz as az
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import mixzoo as mz
from mixzoo.inference.bayes.diagnostics import compute_rhat_and_ess
from mixzoo.inference.bayes.overrelaxation import OverrelaxedSampler

pytestmark = pytest.mark.filterwarnings("ignore::mixzoo.ConvergenceWarning")


@pytest.mark.parametrize("sizes", [(150, 100), (30, 15)], ids=str)
def test_overrelaxed_draws_match_numerical_integration(sizes, monkeypatch):
    data = np.random.default_rng(0).poisson(np.repeat([2, 9], sizes))
    values, counts = np.unique(data, return_counts=True)
    grid = np.meshgrid(np.linspace(0.1, 0.99, 70), np.linspace(0.5, 4.5, 70), np.linspace(5, 15, 70), sparse=True)
    weight, low_rate, high_rate = (axis[..., np.newaxis] for axis in grid)
    masses = weight * stats.poisson.pmf(values, low_rate) + (1 - weight) * stats.poisson.pmf(values, high_rate)
    posterior = np.exp(np.log(masses) @ counts - 0.1 * (grid[1] + grid[2]))
    posterior /= posterior.sum()

    calls, sample_trace = [], OverrelaxedSampler.sample_trace
    monkeypatch.setattr(OverrelaxedSampler, "sample_trace", lambda *args: calls.append(args) or sample_trace(*args))
    options = {"priors": {"rate_a": 1, "rate_b": 0.1}, "chains": 8, "draws": 2500, "thin": 1, "random_state": 0}
    tree = mz.sample(mz.Mixture(mz.Poisson(), 2), data, log_likelihood=True, **options)
    assert calls
    draws = [tree.posterior["weight"].values[..., 0], *np.moveaxis(tree.posterior["rate"].values[..., 0], 2, 0)]
    for actual, axis in zip(draws, grid, strict=True):
        mean = (posterior * axis).sum()
        for power in (1, 2, 3):
            terms = (actual - mean) ** power
            assert abs(terms.mean() - (posterior * (axis - mean) ** power).sum()) < 4 * az.mcse(terms)
    assert_allclose(tree.sample_stats["loglik"], tree.log_likelihood["rows"].sum("row"))
    assert (tree.sample_stats["n_occupied"] == 2).all()


@pytest.mark.parametrize("draw_count", [4, 101, 300])
def test_rhat_and_ess_equal_those_of_arviz(draw_count):
    values = np.random.default_rng(0).normal(size=(3, draw_count, 4))
    values[..., 1] = values[..., 1].cumsum(axis=1)
    values[..., 2] = values[..., 2].round()
    values[..., 3] *= np.c_[[1, 1, 5]]
    dataset = xr.Dataset({"x": (("chain", "draw", "series"), values)})
    assert_allclose(compute_rhat_and_ess(values), [az.rhat(dataset)["x"], az.ess(dataset)["x"]])
