"""PyMC's workflow on the model of `to_pymc`: predictive draws, graph transforms, hyperpriors and the way back."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from cases import CASES
from numpy.testing import assert_allclose, assert_array_equal
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats
from scipy.special import expit

import mixzoo as mz
from mixzoo.inference.bayes.setup import SamplingSetup
from mixzoo.inference.em.steps import run_e_step
from mixzoo.inference.pymc.model import ModelTranslation

QUIET = {"quiet": True, "compute_convergence_checks": False, "nuts_sampler": "pymc", "random_seed": 0}
POISSON = mz.Mixture(mz.Poisson(), 2)
COUNTS = pd.DataFrame({"visits": [0, 1, 2, 1, 9, 12, 8, 11, 1, 0, 10, 2]})


@pytest.fixture(autouse=True)
def _use_python_backend():
    with pytensor.config.change_flags(mode=pytensor.compile.Mode("py", "fast_compile"), cxx=""):
        yield


def compute_poisson_logp(counts, weights, rates):
    return np.log(stats.poisson.pmf(np.c_[counts], rates) @ weights)


def create_trace(**values):
    return az.from_dict({"posterior": {name: np.array([draws], float) for name, draws in values.items()}})


def test_do_gives_pointwise_logp_and_draws_of_the_mixture():
    weights, rates = np.array([0.3, 0.7]), np.array([1.0, 10.0])
    model = pm.do(mz.to_pymc(POISSON, COUNTS), {"weight": weights, "rate": np.c_[rates]})
    (logp,) = model.compile_logp(sum=False)({})
    assert_allclose(logp, compute_poisson_logp(COUNTS["visits"], weights, rates))
    draws = pm.draw(model["likelihood"], 300, random_seed=0)
    assert draws.shape == (300, 12, 1)
    counts = np.bincount(np.minimum(draws.ravel(), 15))
    probabilities = np.exp(compute_poisson_logp(np.arange(15), weights, rates))
    assert stats.chisquare(counts, draws.size * np.append(probabilities, 1 - probabilities.sum())).pvalue > 0.01


@pytest.mark.parametrize("repeated_count", [1, 10])
def test_model_starts_with_the_largest_cluster_first(repeated_count):
    model = mz.to_pymc(POISSON, COUNTS, sample_weight=np.where(COUNTS["visits"] == repeated_count, 20, 1))
    assert_allclose(np.exp(model.initial_point()["rate_log__"][0]), repeated_count, rtol=0.1)


def test_gradient_of_weighted_rows_matches_scipy():
    model, cotangent = mz.to_pymc(POISSON, COUNTS), np.linspace(-1, 2, 12)
    logp = pm.logp(model["likelihood"], COUNTS.to_numpy(), warn_rvs=False)
    weights, rates = np.array([0.3, 0.7]), np.array([2.0, 7.0])
    gradient = pt.grad(logp @ cotangent, model["rate"]).eval({model["weight"]: weights, model["rate"]: np.c_[rates]})
    above, below = (
        np.array([compute_poisson_logp(COUNTS["visits"], weights, rates + h) @ cotangent for h in sign * np.eye(2)])
        for sign in (1e-6, -1e-6)
    )
    assert_allclose(gradient[:, 0], (above - below) / 2e-6, rtol=1e-6)


def test_observe_replaces_the_data_and_validates_it():
    new_counts, weights, rates = COUNTS.to_numpy()[::-1] + 1, np.array([0.3, 0.7]), np.array([1.0, 10.0])
    model = pm.observe(mz.to_pymc(POISSON, COUNTS), {"likelihood": new_counts, "weight": weights})
    posterior = mz.Posterior.from_pymc(create_trace(rate=[np.c_[rates]] * 4), model)
    expected = compute_poisson_logp(new_counts, weights, rates)
    assert_allclose(posterior.to_arviz().log_likelihood["rows"][0, 0], expected)
    assert_allclose(model.compile_logp(model["likelihood"])({"rate_log__": np.c_[np.log(rates)]}), expected.sum())
    ordinal = mz.to_pymc(mz.Mixture(mz.DSO(range(13)), 1), COUNTS)
    for valid_model, values in ((model, -new_counts), (ordinal, new_counts + 1)):
        invalid_model = pm.observe(valid_model, {"likelihood": values})
        with pytest.raises(mz.DataError, match="visits"):
            invalid_model.compile_logp()(invalid_model.initial_point())


def test_replicates_keep_missing_values_and_frequency_weights_repeat_rows():
    data = CASES["DSO"].create_data(40)
    model = mz.to_pymc(mz.Mixture(CASES["DSO"].family, 2), data, sample_weight=np.full(40, 2))
    result = pm.sample_prior_predictive(3, model=model, random_seed=0)
    expected = data.isna().to_numpy()[data.notna().any(axis=1)].repeat(2, axis=0)
    assert expected.any()
    assert_array_equal(np.isnan(result.prior_predictive["likelihood"][0, 2]), expected)
    assert list(result.observed_data["variable"].values) == list(data.columns)


def test_hyperpriors_enter_the_joint_density():
    with pm.Model() as outer:
        scale, concentration = pm.Exponential("scale", 1), pm.Exponential("concentration", 1, shape=2)
        assert mz.to_pymc(POISSON, COUNTS, priors={"rate_a": 2, "rate_b": scale}, concentration=concentration) is outer
    point = outer.initial_point() | {"scale_log__": np.log(0.3), "concentration_log__": np.log([2.0, 5.0])}
    weights, rates = outer.compile_fn(
        outer.replace_rvs_by_values([outer["weight"], outer["rate"]]), inputs=outer.value_vars, on_unused_input="ignore"
    )(point)
    expected = stats.gamma(2, scale=1 / 0.3).logpdf(rates).sum() + stats.dirichlet([2, 5]).logpdf(weights)
    assert_allclose(outer.compile_logp([outer["weight"], outer["rate"]], jacobian=False)(point), expected)


@pytest.mark.parametrize("name", ["Gaussian", "DSO", "Thurstone"])
def test_constant_tensors_give_the_density_of_numbers(name):
    mixture, data = mz.Mixture(CASES[name].family, 2), CASES[name].create_data(30)
    defaults = mz.sample_prior(mixture, data, draws=1, random_state=0).constant_data
    excluded = ("prior_weight_concentration", "prior_center", "prior_center_concentration")
    priors = {key.removeprefix("prior_"): 1.5 * x.values for key, x in defaults.items() if key not in excluded}
    expected_model = mz.to_pymc(mixture, data, priors=priors)
    with pm.Model():
        model = mz.to_pymc(mixture, data, priors={key: pm.Data(key, value) for key, value in priors.items()})
    point = expected_model.initial_point()
    assert_allclose(model.compile_logp()(point), expected_model.compile_logp()(point))


GROUPS, AGES = np.arange(40) % 2, pd.DataFrame({"age": np.linspace(20, 60, 40)})
SETUPS = {
    "covariates and noise": ("Poisson", True, {"covariates": AGES, "concentration": [2, 5]}),
    "groups": ("Poisson", False, {"groups": GROUPS, "invariant": False, "covariates": AGES}),
    "modes": ("DSO", False, {"priors": {"precision_a": [[2], [4]], "mode_probability": np.arange(1, 6)}}),
    "orderings": ("Mallows", False, {"priors": {"center_concentration": [0.5, 2]}}),
    "unimodal": ("UnimodalMultinomial", False, {"priors": {"concentration": [[2], [4]]}}),
}


@pytest.mark.parametrize("name", SETUPS)
def test_densities_and_gradient_match_the_gibbs_engine(name):
    """Between two draws, the log prior changes as in the Gibbs engine, whose variables are affine in PyMC's."""
    case_name, noise, options = SETUPS[name]
    data = CASES[case_name].create_data(40)
    if name == "orderings":
        options = {"priors": options["priors"] | {"center": list(data.items[::-1])}}
    setup = SamplingSetup.from_data(mz.Mixture(CASES[case_name].family, 2, noise=noise), data, **options)
    translation, rng = ModelTranslation.from_setup(setup), np.random.default_rng(0)
    model, param_batch = translation.model, setup.sample_initial_params(3, rng).take([1, 2])
    if (slope_prior := setup.weights_prior.slope_prior) is not None:  # PyMC's slopes sum to 0 over the clusters
        param_batch.block_params[-1].update(slope_prior.project_to_support(param_batch.block_params[-1]))
    pairs = zip(setup.priors, param_batch.block_params, strict=True)
    log_prior = setup.weights_prior.compute_log_prior(param_batch) + sum(p.compute_log_prior(x) for p, x in pairs)
    untransformed = remove_value_transforms(model)
    function = untransformed.compile_fn([untransformed.varlogp, untransformed.observedlogp])
    actual = np.array([function(translation.to_point(param_batch.take(run))) for run in range(2)])
    assert_allclose(np.diff(actual[:, 0]), np.diff(log_prior), rtol=1e-6)
    assert_allclose(actual[:, 1], run_e_step(setup.weighted_data, param_batch).loglik)

    point, variables = model.initial_point(), model.continuous_value_vars
    point |= {x.name: rng.normal(0, 0.5, point[x.name].shape) for x in variables}
    loglik = model.observedlogp
    function = model.compile_fn([loglik, *pt.grad(loglik, variables)])
    for x, gradient in zip(variables, function(point)[1:], strict=True):
        step = rng.normal(0, 1e-5, gradient.shape)
        above, below = (function(point | {x.name: point[x.name] + offset})[0] for offset in (step, -step))
        assert_allclose((gradient * step).sum(), (above - below) / 2, rtol=1e-4, atol=1e-10, err_msg=x.name)
    if name == "unimodal":
        expected = setup.priors[0].sample_params((2000, 2), rng)["probability"]
        assert_allclose(
            pm.draw(model["probability"], 400, random_seed=0).mean(axis=0), expected.mean(axis=0), atol=0.04
        )


def test_invalid_arguments_are_named():
    with pm.Model():
        other = pm.Normal("other")
    with pytest.raises(mz.MixzooError, match="not in the current model"):
        mz.to_pymc(POISSON, COUNTS, priors={"rate_b": other})
    with pm.Model(), pytest.raises(mz.MixzooError, match="rate_b must be finite and positive"):
        mz.to_pymc(POISSON, COUNTS, priors={"rate_b": pm.Normal("signed")})
    with pm.Model(coords={"cluster": ["a"]}), pytest.raises(mz.MixzooError, match="dimension 'cluster'"):
        mz.to_pymc(POISSON, COUNTS)
    with pytest.raises(mz.MixzooError, match="lacks 'rate'"):
        mz.Posterior.from_pymc(create_trace(weight=[[0.5, 0.5]]), mz.to_pymc(POISSON, COUNTS))
    with pytest.raises(mz.MixzooError, match="no observed mixture"):
        mz.Posterior.from_pymc(create_trace(), pm.Model())
    for options in ({"target_accept": 0.9}, {"target_accept": 1, "engine": "pymc"}):
        with pytest.raises(mz.MixzooError, match="target_accept"):
            mz.sample(POISSON, COUNTS, **options)


@pytest.mark.slow
def test_from_pymc_takes_a_trace_of_nutpie():
    with pytensor.config.change_flags(mode="NUMBA"), pm.Model() as model:
        mz.to_pymc(POISSON, COUNTS)
        trace = pm.sample(100, tune=100, chains=2, cores=1, **QUIET | {"nuts_sampler": "nutpie"})
    labels = mz.Posterior.from_pymc(trace, model).labels
    assert_array_equal(labels != labels[0], COUNTS["visits"] > 5)


def test_from_pymc_relabels_one_of_two_mixtures():
    with pm.Model() as model:
        for name in "ab":
            with pm.Model(name):
                mz.to_pymc(POISSON, COUNTS)
    trace = create_trace(**{"b::weight": [[0.6, 0.4], [0.4, 0.6]], "b::rate": [[[1], [10]], [[10], [1]]]})
    posterior = mz.Posterior.from_pymc(trace, model, name="b::likelihood")
    assert_allclose(posterior.to_arviz().posterior["rate"][0, ..., 0], [[1, 10], [1, 10]])
    assert_array_equal(posterior.predict(COUNTS), COUNTS["visits"] > 5)
    with pytest.raises(mz.MixzooError, match="a::likelihood"):
        mz.Posterior.from_pymc(trace, model)


@pytest.mark.slow
def test_isr_mixture_with_covariate_recovers_the_effect():
    rng = np.random.default_rng(0)
    age = rng.normal(size=200)
    centers = np.where(np.c_[rng.random(200) < expit(-1 + 1.5 * age)], [3, 2, 1], [1, 2, 3])
    votes = mz.Rankings.from_ranks(pm.draw(mz.ISRDistribution.dist(centers, 0.95), random_seed=0))
    with pm.Model() as model:
        priors = {"precision_a": pm.Gamma("shape", 4, 1)}
        mz.to_pymc(mz.Mixture(mz.ISR(), 2), votes, covariates=pd.DataFrame({"age": age}), priors=priors)
        trace = pm.sample(60, tune=60, chains=1, **QUIET)
        pm.compute_log_likelihood(trace, progressbar=False)
        pm.sample_posterior_predictive(trace, extend_inferencedata=True, progressbar=False, random_seed=0)
    posterior = mz.Posterior.from_pymc(trace, model)
    slope = posterior.intervals.loc["coefficient"].iloc[-1]
    assert abs(slope["mean"] - 1.5) < 3 * slope["sd"] < 1.2
    assert_allclose(az.loo(trace).elpd, posterior.loo()["elpd"], atol=0.5)
    assert trace.posterior_predictive["likelihood"].dims == ("chain", "draw", "row", "variable")


@pytest.mark.slow
def test_hierarchical_dso_pools_the_groups():
    rng, group = np.random.default_rng(0), np.arange(300) % 3
    precisions = np.array([0.4, 0.6, 0.8])
    answers = pd.DataFrame({"answer": pm.draw(mz.DSODistribution.dist(2, precisions[group], 5), random_seed=rng)})
    with pm.Model():
        mean = pm.Beta("mean", 1, 1)
        priors = {"precision_a": 10 * mean, "precision_b": 10 * (1 - mean)}
        model = mz.to_pymc(mz.Mixture(mz.DSO(), 1), answers, groups=group, invariant=False, priors=priors)
    draws = pm.sample(60, tune=50, chains=1, model=model, **QUIET).posterior.to_dataset()
    for values, expected in ((draws["precision"].squeeze(), precisions), (draws["mean"].squeeze(), 0.6)):
        assert (abs(values.mean("draw") - expected) < 3 * values.std("draw")).all()
        assert (values.std("draw") < 0.15).all()
