"""Log prior densities against SciPy, and informative priors against exact posteriors."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from cases import CASES
from exact_posteriors import NODES, WEIGHTS
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, softmax

import mixzoo as mz
from mixzoo.inference.bayes.setup import SamplingSetup
from mixzoo.models.families.zero_inflated.counts import InflatedCountModel
from mixzoo.models.generic_kernel import ConditionalPosterior
from mixzoo.models.generic_prior import GenericPrior

pytestmark = pytest.mark.filterwarnings("ignore::mixzoo.ConvergenceWarning")
LONG_RUN = {"draws": 200, "chains": 64, "tune": 50, "thin": 1, "random_state": 0, "log_likelihood": False}


def sample_from_prior(family, data, priors=None, draw_count=3):
    """The prior of two clusters, draws from it, and their variables."""
    (prior,) = SamplingSetup.from_data(mz.Mixture(family, 2), data, priors).priors
    params = prior.sample_params((draw_count, 2), np.random.default_rng(0))
    return prior, params, {name: variable.values for name, variable in prior.get_variables(params).items()}


def sum_by_draw(*terms):
    return sum(np.reshape(term, (len(term), -1)).sum(axis=1) for term in terms)


def count_inversions(ordering, center):
    return sum(center.index(a) > center.index(b) for a, b in itertools.combinations(ordering, 2))


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "spherical"])
def test_gaussian_log_prior_matches_scipy(covariance):
    location, is_tied = [[0, 1, 2], [5, 5, 5]], covariance == "tied"
    df, scale = np.array([4, 4 if is_tied else 9]), np.array([[1, 2, 3], [1, 2, 3 if is_tied else 30]])
    priors = {"mean_location": location, "mean_scale": 2, "covariance_df": df, "covariance_scale": scale}
    priors |= {"covariance_df": 4, "covariance_scale": scale[0]} if is_tied else {}
    prior, params, values = sample_from_prior(mz.Gaussian(covariance), CASES["Gaussian"].create_data(40), priors)
    expected = sum_by_draw(stats.norm(location, 2).logpdf(values["mean"]))
    for k in range(1 if is_tied else 2):
        if covariance == "spherical":
            expected += stats.invgamma(df[k] / 2, scale=scale[k].mean() / 2).logpdf(values["variance"][:, k, 0])
        elif covariance == "diag":
            expected += stats.invgamma(df[k] / 2, scale=scale[k] / 2).logpdf(values["variance"][:, k]).sum(axis=1)
        else:
            expected += stats.invwishart(df[k] + 2, np.diag(scale[k])).logpdf(values["covariance"][:, k].T)
    assert_allclose(prior.compute_log_prior(params), expected)
    assert not prior.is_exchangeable


def test_gamma_and_beta_log_priors_match_scipy():
    a, b = np.array([[1, 2, 3], [4, 5, 6]]), np.array([2, 3, 0.5])
    prior, params, values = sample_from_prior(mz.Poisson(), CASES["Poisson"].create_data(), {"rate_a": a, "rate_b": b})
    assert_allclose(prior.compute_log_prior(params), sum_by_draw(stats.gamma(a, scale=1 / b).logpdf(values["rate"])))
    priors = {"probability_a": a, "probability_b": b}
    prior, params, values = sample_from_prior(mz.Bernoulli(), CASES["Bernoulli"].create_data(), priors)
    assert_allclose(prior.compute_log_prior(params), sum_by_draw(stats.beta(a, b).logpdf(values["probability"])))


@pytest.mark.parametrize(
    ("name", "hyperparameter", "variable", "size"),
    [("PlackettLuce", "worth_concentration", "worth", 5), ("Multinomial", "concentration", "probability", 3)],
)
def test_dirichlet_log_prior_matches_scipy(name, hyperparameter, variable, size):
    concentrations, case = 1.0 + np.arange(2 * size).reshape(2, size), CASES[name]
    prior, params, values = sample_from_prior(case.family, case.create_data(40), {hyperparameter: concentrations})
    expected = sum(stats.dirichlet(concentrations[k]).logpdf(values[variable][:, k].T) for k in range(2))
    assert_allclose(prior.compute_log_prior(params), expected)


def test_subspace_log_prior_matches_scipy():
    prior, params, values = sample_from_prior(mz.HDDC(), CASES["HDDC"].create_data())
    expected = sum_by_draw(
        stats.norm(prior.model.location, prior.mean_scale).logpdf(values["mean"]),
        stats.invgamma(prior.df / 2, scale=prior.a_scale / 2).logpdf(values["a"]),
        stats.invgamma(prior.df / 2, scale=prior.b_scale / 2).logpdf(values["b"]),
    )
    assert_allclose(prior.compute_log_prior(params), expected)


def compute_exact_marginals(likelihoods, priors):
    """The posterior (cluster, value, precision) of two clusters, from `likelihoods` (value, precision, row)."""
    components, weights = likelihoods.reshape(-1, likelihoods.shape[2]), NODES[:, None, None, None]
    mixtures = weights * components[:, None] + (1 - weights) * components
    posterior = np.tensordot(WEIGHTS, mixtures.prod(axis=3), 1) * np.outer(*priors.reshape(2, -1))
    return np.reshape([posterior.sum(axis=1), posterior.sum(axis=0)], priors.shape) / posterior.sum()


def assert_matches_marginals(posterior, name, values, precisions, marginals):
    draws = posterior[name].values.reshape(-1, 2, 1, np.size(values[0]))
    frequencies = (draws == np.reshape(values, (len(values), -1))).all(axis=3).mean(axis=0)
    assert_allclose(frequencies, marginals.sum(axis=2), atol=0.025)
    means = posterior["precision"].values.reshape(-1, 2).mean(axis=0)
    assert_allclose(means, marginals.sum(axis=1) @ precisions, atol=0.012)


@pytest.mark.parametrize("data", [[1, 1, 1, 2, 4, 4, 3], [1] * 12 + [4] * 6], ids=["overlapping", "separated"])
def test_informative_modes_match_enumeration(data):
    family, probabilities = mz.DSO([1, 2, 3, 4]), np.array([[0.1, 0.5, 0.1, 0.3], [0.4, 0.1, 0.2, 0.3]])
    single, a = mz.Mixture(family, 1), np.array([[2], [5]])
    logliks = [[single.with_params(mode=[mode], precision=p).logp(data) for p in NODES] for mode in range(1, 5)]
    prior = probabilities[..., None] * (WEIGHTS * stats.beta(a, 2).pdf(NODES))[:, None]
    priors = {"mode_probability": probabilities[:, None], "precision_a": a, "precision_b": 2}
    result = mz.sample(mz.Mixture(family, 2), data, priors=priors, **LONG_RUN)
    marginals = compute_exact_marginals(np.exp(logliks), prior)
    assert_matches_marginals(result.posterior, "mode", [1, 2, 3, 4], NODES, marginals)


@pytest.mark.slow
@pytest.mark.parametrize("family", [mz.ISR(), mz.Mallows()], ids=repr)
def test_informative_centers_match_enumeration(family):
    data = mz.Rankings.from_orderings([list(x) for x in ["bca"] * 4 + ["cba", "acb", "abc"]], items=list("abc"))
    orderings, precisions, single = list(itertools.permutations("abc")), (1 + NODES) / 2, mz.Mixture(family, 1)
    values = precisions if family == mz.ISR() else np.log(precisions / (1 - precisions))
    key = "precision" if family == mz.ISR() else "theta"
    logliks = [[single.with_params(center=[list(x)], **{key: v}).logp(data) for v in values] for x in orderings]
    centers, thetas, a = [list("cab"), list("bac")], np.array([1.5, 0.5]), np.array([3, 1])
    distances = np.array([[count_inversions(x, center) for x in orderings] for center in centers])
    center_prior = softmax(-thetas[:, None] * distances, axis=1)
    prior = center_prior[..., None] * (WEIGHTS * stats.beta(a[:, None], 1).pdf(NODES))[:, None]
    priors = {"center": centers, "center_concentration": thetas, "precision_a": a}
    result = mz.sample(mz.Mixture(family, 2), data, priors=priors, **LONG_RUN)
    ranks = [[x.index(item) + 1 for item in "abc"] for x in orderings]
    marginals = compute_exact_marginals(np.exp(logliks), prior)
    assert_matches_marginals(result.posterior, "center_rank", ranks, precisions, marginals)

    stored, params, draws = sample_from_prior(family, data, priors, 4000)
    indices = (draws["center_rank"][:, :, None] == ranks).all(axis=3).argmax(axis=2)
    assert_allclose([np.bincount(column) / 4000 for column in indices.T], center_prior, atol=0.025)
    precision_terms = stats.beta(a, 1, 0.5, 0.5).logpdf(draws["precision"])
    expected = sum_by_draw(np.log(center_prior[[0, 1], indices]), precision_terms)
    assert_allclose(stored.compute_log_prior(params), expected)


def test_unimodal_posterior_matches_importance_sampling():
    """The counts are bimodal, so the constraint binds."""
    counts, mode_probabilities = np.array([6, 1, 2, 5]), np.array([0.1, 0.2, 0.3, 0.4])
    proposals = np.random.default_rng(0).dirichlet(2 + counts, 400_000)
    proposals = proposals[(np.diff(np.sign(np.diff(proposals))) <= 0).all(axis=1)]
    weights = (mode_probabilities / [1, 3, 3, 1])[proposals.argmax(axis=1)]  # each mode's number of unimodal orders
    model, data = mz.Mixture(mz.UnimodalMultinomial([1, 2, 3, 4]), 1), np.repeat([1, 2, 3, 4], counts)
    priors = {"concentration": 2, "mode_probability": mode_probabilities}
    posterior = mz.sample(model, data, priors=priors, **LONG_RUN).posterior
    draws = posterior["probability"].values.reshape(-1, 4)
    assert (np.diff(np.sign(np.diff(draws))) <= 0).all()
    assert_allclose(draws.mean(axis=0), np.average(proposals, 0, weights), atol=0.006)
    expected_modes = np.bincount(proposals.argmax(axis=1), weights) / weights.sum()
    assert_allclose(np.bincount(draws.argmax(axis=1)) / len(draws), expected_modes, atol=0.025)


def test_unimodal_log_prior_is_normalized():
    """Over prior draws, the mean reciprocal density is the volume of the support: 4 of the 6 orders of 3 levels."""
    priors = {"mode_probability": [0.2, 0.5, 0.3]}
    prior, params, _ = sample_from_prior(mz.UnimodalMultinomial([1, 2, 3]), [1, 2, 3, 3], priors, 20_000)
    assert_allclose(np.exp(-prior.compute_log_prior(params)).mean(), (4 / 6 / 2) ** 2, rtol=0.02)


def test_gradient_without_score_matches_score():
    class ModelWithoutScore(InflatedCountModel):
        compute_score = None

    setup = SamplingSetup.from_data(mz.Mixture(mz.ZeroInflated(mz.Poisson()), 2), CASES["ZeroInflated"].create_data(30))
    (prior,), (data,), rng = setup.priors, setup.weighted_data.prepared_data, np.random.default_rng(0)
    labels, vectors = rng.random((3, 2, len(setup.weighted_data))), rng.normal(prior.location, 1, (3, len(prior.scale)))
    other = replace(prior, model=ModelWithoutScore(prior.model.columns, prior.model.inner))
    expected, actual = (
        ConditionalPosterior(p, data, labels).compute_loglik_and_gradient(vectors) for p in (prior, other)
    )
    assert not other.has_score
    assert_allclose(actual[1], expected[1], rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_generic_posterior_matches_quadrature():
    data = np.array([0, 0, 0, 0, 1, 2, 2, 5])
    priors = {"unconstrained_mean_location": 1, "unconstrained_mean_scale": 0.7}
    priors |= {"logit_zero_probability_location": -1, "logit_zero_probability_scale": 1.2}
    posterior = mz.sample(mz.Mixture(mz.ZeroInflated(mz.Poisson()), 1), data, priors=priors, **LONG_RUN).posterior
    log_rate, logit = np.meshgrid(np.linspace(-4, 4, 161), np.linspace(-8, 6, 161))
    rate, zero = np.exp(log_rate), expit(logit)
    density = stats.norm(1, 0.7).pdf(log_rate) * stats.norm(-1, 1.2).pdf(logit)
    density *= np.prod([zero * (x == 0) + (1 - zero) * stats.poisson(rate).pmf(x) for x in data], axis=0)
    for (name, grid), power in itertools.product({"rate": rate, "zero_probability": zero}.items(), (1, 2)):
        assert_allclose((posterior[name].values ** power).mean(), np.average(grid**power, weights=density), rtol=0.03)


def test_generic_prior_rejects_discrete_parameters():
    data = SamplingSetup.from_data(mz.Mixture(mz.DSO(), 1), CASES["DSO"].create_data(20)).weighted_data
    with pytest.raises(mz.MixzooError, match="'mode' is discrete"):
        GenericPrior.from_rows(data.blocks.models[0], data.rows[0], data.counts, 2)


def test_exponential_family_without_marginals_gets_generic_prior(monkeypatch):
    monkeypatch.delattr(mz.Poisson, "marginals")
    priors = {"unconstrained_mean_location": 1, "unconstrained_mean_scale": 0.5}
    rates = sample_from_prior(mz.Poisson(), [1, 4, 2, 9], priors, 500)[2]["rate"]
    assert stats.kstest(np.log(rates).ravel(), stats.norm(1, 0.5).cdf).pvalue > 0.01


def test_generic_hyperparameters_are_in_the_units_of_the_data():
    priors = {"mean_location": [[0, 10, 20], [5, 5, 5]], "mean_scale": 0.5}
    prior, _, values = sample_from_prior(mz.StudentT(), CASES["StudentT"].create_data(), priors, 2000)
    assert_allclose(values["mean"].mean(axis=0), priors["mean_location"], atol=0.05)
    assert_allclose(values["mean"].std(axis=0), 0.5, atol=0.03)
    assert not prior.is_exchangeable


@pytest.mark.parametrize("family", [mz.StudentT(), mz.ZeroInflated(mz.Gamma()), mz.Regression("x ~ y")], ids=repr)
def test_units_change_no_generic_prior_draw(family):
    data = CASES["ZeroInflated Gamma"].create_data(has_missing=False)
    original, rescaled = (sample_from_prior(family, data * factor)[2] for factor in (1, 1e4))
    for name, values in original.items():
        exponents = np.log10(rescaled[name] / values) / 4
        assert_allclose(exponents, exponents.round(), atol=1e-3)


def test_clusters_follow_their_priors_and_are_saved(tmp_path):
    data = pd.DataFrame({"x": np.random.default_rng(0).normal(size=90) + 12 * (np.arange(90) < 30)})
    priors = {"mean_location": [[12], [0]], "mean_scale": 1}
    result = mz.sample(mz.Mixture(mz.StudentT(), 2), data, priors=priors, draws=20, tune=20, random_state=0)
    assert_allclose(result.posterior["mean"].mean(["chain", "draw"]), priors["mean_location"], atol=0.6)
    mz.Posterior(result).save(tmp_path / "posterior.nc")
    assert_allclose(mz.load(tmp_path / "posterior.nc").priors["mean_location"], priors["mean_location"], atol=1e-9)


@pytest.mark.parametrize(
    ("name", "priors", "message"),
    [
        ("Poisson", {"rate_a": np.ones((3, 3))}, "3 clusters, but n_clusters is 2"),
        ("StudentT", {"mean_scale": np.ones((3, 3))}, "3 clusters, but n_clusters is 2"),
        ("StudentT", {"unconstrained_df_scale": [[1], [2]]}, "broadcast to shape"),
        ("DSO", {"mode_probability": [1, 2]}, "broadcast to shape"),
        ("Mallows", {"center": list("abcdd")}, "must list each of"),
        ("Mallows", {"center_concentration": 2}, "needs a center"),
        ("Mallows", {"center": list("abcde"), "center_concentration": -1}, "positive"),
    ],
)
def test_invalid_hyperparameters_are_rejected(name, priors, message):
    with pytest.raises(mz.MixzooError, match=message):
        sample_from_prior(CASES[name].family, CASES[name].create_data(40), priors)
