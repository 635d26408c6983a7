import numpy as np
import pytest
from calibration import CASES_WITH_PRIOR, CASES_WITHOUT_PRIOR, NONCONJUGATE_CASES, compute_calibration_p_value
from cases import CASES
from exact_posteriors import create_dso_example, create_isr_example
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import mixzoo as mz
from mixzoo.inference.bayes.independence_metropolis import MixtureTransform
from mixzoo.inference.bayes.setup import SamplingSetup
from mixzoo.models.parameters.batch import ParameterBatch

pytestmark = pytest.mark.filterwarnings("ignore::mixzoo.ConvergenceWarning")
# Further variants of families that are calibrated here; benchmarks/calibration.py runs them.
VARIANTS = ("StudentT ", "ZeroInflated ", "Regression of", "Regression by", "Gaussian VE")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CASES_WITH_PRIOR if not name.startswith(VARIANTS)])
def test_simulation_based_calibration_ranks_are_uniform(name):
    sizes = (20, 5, 1) if name in NONCONJUGATE_CASES else (60, 7, 2)  # benchmarks/calibration.py has the long runs
    assert compute_calibration_p_value(CASES_WITH_PRIOR[name], *sizes) > 0.002


@pytest.mark.parametrize("create_example", [create_dso_example, create_isr_example])
def test_posterior_matches_enumeration(create_example):
    model, data, assert_matches_posterior = create_example()
    assert_matches_posterior(mz.sample(model, data, draws=1000, chains=24, tune=100, thin=1, random_state=0), 0.012)


def test_poisson_posterior_is_conjugate_with_overridden_prior():
    options = {"priors": {"rate_a": 2, "rate_b": 3}, "sample_weight": [2, 1, 1], "random_state": 0}
    rates = mz.sample(mz.Mixture(mz.Poisson(), 1), [4, 0, 7], **options).posterior["rate"].values
    assert stats.kstest(rates.ravel(), stats.gamma(17, scale=1 / 7).cdf).pvalue > 0.01


def test_prior_draws_match_hyperparameters():
    data = CASES["Gaussian"].create_data()
    priors = {"covariance_df": 9, "covariance_scale": [1, 2, 30], "mean_location": -5, "mean_scale": 0.5}
    prior = mz.sample_prior(mz.Mixture(mz.Gaussian(), 2), data, draws=1500, priors=priors, random_state=0).prior
    assert stats.kstest(prior["covariance"].values[..., 2, 2].ravel(), stats.invgamma(4.5, scale=15).cdf).pvalue > 0.01
    assert_allclose([prior["mean"].mean(), prior["mean"].std()], [-5, 0.5], atol=0.02)


def test_draws_do_not_depend_on_n_jobs():
    data = np.random.default_rng(0).normal(size=(16_000, 1)) + 4 * (np.arange(16_000)[:, None] % 2)
    model, options = mz.Mixture(mz.Gaussian(), 2), {"draws": 10, "tune": 10, "random_state": 0}
    assert_array_equal(*(mz.sample(model, data, n_jobs=n, **options).posterior["mean"] for n in (1, 2)))


@pytest.mark.parametrize("name", CASES_WITHOUT_PRIOR)
def test_sample_rejects_families_without_prior(name):
    with pytest.raises(mz.MixzooError, match="no Bayesian variant"):
        mz.sample(mz.Mixture(CASES[name].family, 2), CASES[name].create_data())


@pytest.mark.parametrize("priors", [{"rate": 1}, {"rate_a": -1}, {"rate_b": [1, 2]}, {"x": {"rate_a": 1}}])
def test_sample_rejects_invalid_priors(priors):
    with pytest.raises(mz.MixzooError, match="prior"):
        mz.sample(mz.Mixture(mz.Poisson(), 1), [1, 2], priors=priors)


@pytest.mark.parametrize(
    "family", [*map(mz.Gaussian, ["full", "tied", "diag", "EII"]), mz.Gamma(), mz.Geometric()], ids=repr
)
def test_unconstrained_log_prior_matches_prior_draws(family):
    """By Stein's identity, the mean of x times the derivative of the log-density is -1 along each axis."""
    data = CASES[type(family).__name__].create_data(30)
    setup, rng = SamplingSetup.from_data(mz.Mixture(family, 2), data, concentration=2), np.random.default_rng(0)
    (prior,) = setup.priors
    param_batch = ParameterBatch(rng.dirichlet([2, 2], 20_000), (prior.sample_params((20_000, 2), rng),))
    transform = MixtureTransform.from_priors(setup.priors, 2, param_batch)
    vectors = transform.to_unconstrained(param_batch)
    restored_params, log_prior = transform.from_unconstrained(vectors)
    assert_allclose(transform.to_unconstrained(restored_params), vectors, atol=1e-4)
    for axis in np.eye(vectors.shape[1]):
        derivatives = (transform.from_unconstrained(vectors + 1e-7 * axis)[1] - log_prior) / 1e-7
        terms = (vectors - np.median(vectors, axis=0)) @ axis * derivatives
        assert abs(terms.mean() + 1) < 4.5 * stats.sem(terms)


@pytest.mark.slow
def test_metropolis_step_improves_mixing_and_preserves_posterior(monkeypatch):
    rng = np.random.default_rng(0)
    data, options = rng.poisson(np.repeat([3, 8], [70, 30])), {"chains": 32, "draws": 400, "thin": 1, "random_state": 0}
    with_metropolis = mz.sample(mz.Mixture(mz.Poisson(), 2), data, **options).posterior["rate"]
    monkeypatch.setattr(MixtureTransform, "from_priors", lambda *_: None)
    gibbs_only = mz.sample(mz.Mixture(mz.Poisson(), 2), data, **options).posterior["rate"]
    assert with_metropolis.diff("draw").var() > 1.3 * gibbs_only.diff("draw").var()
    actual, expected = (rates.quantile([0.1, 0.5, 0.9], ["chain", "draw"]) for rates in (with_metropolis, gibbs_only))
    assert_allclose(actual, expected, rtol=0.015)
