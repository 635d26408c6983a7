"""The PyMC models against the maximum-likelihood code and SciPy, and the engine against enumeration."""

import itertools
import subprocess
import sys

import numba
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from calibration import CASES_WITH_PRIOR, NONCONJUGATE_CASES
from cases import CASES, create_subspace_simulator
from exact_posteriors import create_dso_example, create_isr_example
from markers import mark_slow
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import mixzoo as mz
from mixzoo.inference.bayes.setup import SamplingSetup
from mixzoo.inference.em.steps import run_e_step
from mixzoo.inference.pymc.model import ModelTranslation

pytestmark = pytest.mark.filterwarnings("error:Numba will use object mode")

# One block serves every generic prior, so a few of those families suffice.
SKIPPED_CASES = {"ISR on 9 items", *NONCONJUGATE_CASES} - {"UnimodalMultinomial", "LatentGaussian", "Regression"}
EXAMPLES = {
    name: (case.family, case.create_data(40), 2) for name, case in CASES_WITH_PRIOR.items() if name not in SKIPPED_CASES
} | {
    "one cluster, one column": (mz.Gaussian(), CASES["Gaussian"].create_data(40)[["x"]], 1),
    "Gaussian EII": (mz.Gaussian("EII"), CASES["Gaussian"].create_data(40), 2),
    "HDDC, tied": (mz.HDDC("ABQkD", dimension=2), CASES["HDDC"].create_data(40), 2),
    "HDDC, wide": (mz.HDDC(dimension=2), create_subspace_simulator(40)(np.arange(20) % 2, np.random.default_rng(0)), 2),
}


@pytest.fixture(autouse=True)
def _use_python_backend():
    """Compiling would take far longer than these small models take to run."""
    with pytensor.config.change_flags(mode=pytensor.compile.Mode("py", "fast_compile"), cxx=""):
        yield


@pytest.mark.parametrize("name", mark_slow(EXAMPLES))
def test_model_matches_likelihood_gradient_and_posterior_variables(name):
    family, data, n_clusters = EXAMPLES[name]
    setup, rng = SamplingSetup.from_data(mz.Mixture(family, n_clusters), data), np.random.default_rng(0)
    translation, param_batch = ModelTranslation.from_setup(setup), setup.sample_initial_params(2, rng).take([1])
    if name == "NegativeBinomial":  # `to_point` clips a shape that is far out in the prior's tail
        np.minimum(param_batch.block_params[0]["shape"], 1e3, out=param_batch.block_params[0]["shape"])
    model, values = translation.model, translation.to_point(param_batch.take(0))
    expected_variables = {"weight": param_batch.weights} | {
        prefix + key: variable.values
        for prefix, prior, params in zip(
            setup.weighted_data.blocks.get_prefixes(), setup.priors, param_batch.block_params, strict=True
        )
        for key, variable in prior.get_variables(params).items()
    }
    observed = model["likelihood"]
    outputs = [
        pm.logp(observed, model.rvs_to_values[observed], warn_rvs=False).sum(),
        *(model[key] for key in expected_variables),
    ]
    loglik, *actual_values = pytensor.function(model.free_RVs, outputs)(**values)
    assert_allclose(loglik, run_e_step(setup.weighted_data, param_batch).loglik[0], rtol=1e-9)
    for actual, (key, expected) in zip(actual_values, expected_variables.items(), strict=True):
        assert_allclose(actual, expected[0], rtol=1e-7, atol=1e-9)
        assert actual.shape == tuple(len(model.coords[dim]) for dim in model.named_vars_to_dims[key])

    potential, continuous_variables = model.observedlogp, model.continuous_value_vars
    function = pytensor.function(model.value_vars, [potential, *pt.grad(potential, continuous_variables)])
    point = model.initial_point()
    point |= {x.name: point[x.name] + rng.normal(0, 0.1, point[x.name].shape) for x in continuous_variables}
    for x, gradient in zip(continuous_variables, function(**point)[1:], strict=True):
        step = rng.normal(0, 1e-5, gradient.shape)
        above, below = (function(**point | {x.name: point[x.name] + offset})[0] for offset in (step, -step))
        assert_allclose((gradient * step).sum(), (above - below) / 2, rtol=1e-4, atol=1e-10, err_msg=x.name)


def test_model_starts_at_the_best_optimum_and_takes_weights_and_labels():
    data, model = CASES["Poisson"].create_data(40), mz.Mixture(mz.Poisson(), 2)
    options = {"sample_weight": np.arange(40) % 3, "labels": [None, "low", "high", *[None] * 37]}
    pymc_model = mz.to_pymc(model, data, **options)
    assert pymc_model.coords["cluster"] == ("high", "low")
    loglik = pymc_model.compile_logp([pymc_model["likelihood"]])(pymc_model.initial_point())
    assert_allclose(loglik, mz.fit(model, data, random_state=0, **options).loglik, atol=0.01)


def test_covariance_prior_is_inverse_wishart_in_the_users_units():
    priors = {"covariance_df": 9, "covariance_scale": [1, 20, 300], "mean_location": 7, "mean_scale": 0.5}
    model = mz.to_pymc(mz.Mixture(mz.Gaussian(), 2), CASES["Gaussian"].create_data(40), priors=priors)
    means, covariances = pm.draw([model["mean"], model["covariance"]], 500, random_seed=0)
    expected = stats.invwishart(11, np.diag([1, 20, 300])).rvs(5000, random_state=0)
    assert stats.kstest(means.ravel(), stats.norm(7, 0.5).cdf).pvalue > 0.01
    for i, j in zip(*np.tril_indices(3), strict=True):
        assert stats.ks_2samp(covariances[..., i, j].ravel(), expected[:, i, j]).pvalue > 0.001


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::mixzoo.ConvergenceWarning")
@pytest.mark.parametrize("create_example", [create_dso_example, create_isr_example])
def test_engine_matches_enumeration(create_example):
    model, data, assert_matches_posterior = create_example()
    idata = mz.sample(model, data, engine="pymc", draws=1500, tune=60, chains=1, random_state=0)
    assert_matches_posterior(idata, 0.045)  # about three standard errors
    assert idata.sample_stats["diverging"].shape == (1, 1500)


@pytest.mark.filterwarnings("ignore::mixzoo.ConvergenceWarning")
def test_engine_is_silent_and_independent_of_n_jobs(capfd):
    model, data, _ = create_dso_example()
    serial, parallel = (
        mz.sample(model, data, engine="pymc", draws=8, tune=8, chains=2, random_state=1, n_jobs=n) for n in (1, 2)
    )
    assert_array_equal(serial.posterior["precision"], parallel.posterior["precision"])
    assert "NUTS" not in "".join(capfd.readouterr())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere PyMC needs a script to guard its main code")
def test_script_without_main_guard_runs_parallel_chains(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import mixzoo as mz\n"
        "model, grades = mz.Mixture(mz.DSO(), 1), mz.datasets.load_aeres().iloc[:, :1]\n"
        "result = mz.sample(model, grades, engine='pymc', draws=8, tune=8, chains=2, n_jobs=2, random_state=0)\n"
        "print(result.sample_stats['energy'].shape)"
    )
    process = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert process.stdout == "(2, 8)\n", process.stderr


def test_numba_compiles_functions_without_module():
    assert numba.njit(eval("lambda x: x + 1", {}))(1) == 2


def test_pm_sample_runs_on_extended_model():
    votes, grades = create_isr_example()[1], pd.DataFrame({"a/b": create_dso_example()[1]})
    with mz.to_pymc(mz.Mixture({"vote": mz.ISR(), "a/b": mz.DSO([1, 2, 3, 4])}, 2), {"vote": votes, "t": grades}) as m:
        pm.Deterministic("difference", m["vote_precision"][0] - m["vote_precision"][1])
        draws = pm.sample(25, tune=10, chains=1, random_seed=0, quiet=True, compute_convergence_checks=False).posterior
    centers = draws["vote_center_rank"]
    assert list(centers["vote_item"].values) == list("abc")
    assert (np.sort(centers) == [1, 2, 3]).all()
    assert min(centers.std("draw").max(), draws["a_b_mode"].std("draw").max(), draws["difference"].std()) > 0


def assert_logp_and_gradient_match(dist, values, precisions, expected):
    """`expected` gives a row's log-probability from its index and its precision."""
    precision = pt.vector()
    logp = pm.logp(dist(precision), values)
    actual, gradient = pytensor.function([precision], [logp, pt.grad(logp.sum(), precision)])(precisions)
    below, center, above = (np.array([expected(i, p + h) for i, p in enumerate(precisions)]) for h in (-1e-6, 0, 1e-6))
    assert_allclose(actual, center, rtol=1e-10)
    assert_allclose(gradient, (above - below) / 2e-6, rtol=1e-6, atol=1e-7)


def test_dso_distribution_matches_dso_family():
    single_cluster, answers, modes = mz.Mixture(mz.DSO(range(1, 6)), 1), np.array([1, 5, 3, 2]), np.array([2, 2, 3, 5])
    assert_logp_and_gradient_match(
        lambda precision: mz.DSODistribution.dist(modes, precision, 5),
        answers,
        np.array([0.1, 0.5, 0.7, 0.99]),
        lambda i, p: single_cluster.with_params(mode=[modes[i]], precision=p).logp(answers)[i],
    )
    dist = mz.DSODistribution.dist(2, 0.4, 5, size=5000)
    probabilities = np.exp(pm.logp(mz.DSODistribution.dist(2, 0.4, 5), np.arange(7)).eval())
    assert_array_equal(probabilities[[0, 6]], 0)
    assert stats.chisquare(np.bincount(pm.draw(dist, random_seed=0))[1:], 5000 * probabilities[1:6]).pvalue > 0.01
    with pm.Model(), pytest.raises(mz.DataError, match="0 in row 1"):
        mz.DSODistribution("answer", 2, 0.4, 5, observed=[1, 0])


@pytest.mark.parametrize("name", ["ISR", "ISR on 9 items"])
def test_isr_distribution_matches_isr_family_on_partial_rankings(name):
    data, rng = CASES[name].create_data(12), np.random.default_rng(0)
    items, single_cluster = np.array(data.items), mz.Mixture(mz.ISR(exact=True), 1)
    centers = rng.random(data.codes.shape).argsort() + 1

    def create_observed_variable(precision):
        with pm.Model():
            return mz.ISRDistribution("vote", centers, precision, observed=data)

    assert_logp_and_gradient_match(
        create_observed_variable,
        data.codes,
        rng.uniform(0.2, 0.99, 12),
        lambda i, p: single_cluster.with_params(center=[list(items[centers[i].argsort()])], precision=p).logp(data)[i],
    )


def test_isr_draws_match_probabilities():
    rankings, dist = np.array(list(itertools.permutations([1, 2, 3]))), mz.ISRDistribution.dist([2, 3, 1], 0.7)
    draws = pm.draw(mz.ISRDistribution.dist([2, 3, 1], 0.7, size=5000), random_seed=0)
    counts = (draws[:, np.newaxis] == rankings).all(axis=2).sum(axis=0)
    assert stats.chisquare(counts, 5000 * np.exp(pm.logp(dist, rankings).eval())).pvalue > 0.01
    assert pm.logp(dist, [1, 1, 9]).eval() == -np.inf


def test_distributions_support_covariates_and_prior_predictive():
    x = np.array([-30.0, 30.0, 30.0])
    with pm.Model() as model:
        precision = pm.math.invlogit(pm.Normal("slope", 1, 0.01) * x)
        mz.DSODistribution("answer", 2, precision, 4, observed=[4, 2, 2])
        mz.ISRDistribution("vote", [1, 2, 3], precision, observed=[[3, 2, 1], [1, 2, 3], [1, 2, 3]])
        prior_predictive = pm.sample_prior_predictive(5, random_seed=0).prior_predictive
    assert_allclose(model.compile_logp(model.observed_RVs)(model.initial_point()), np.log(1 / 4), atol=1e-9)
    assert (prior_predictive["answer"].values[..., 1:] == 2).all()
    assert (prior_predictive["vote"].values == [[3, 2, 1], [1, 2, 3], [1, 2, 3]]).all()


def test_distributions_work_as_latent_variables_and_mixture_components():
    with pm.Model() as model:
        mz.DSODistribution("answer", 3, 0.5, 4, shape=2)
        mz.ISRDistribution("vote", [2, 3, 1], 0.8, shape=(2, 3))
    start = model.initial_point()
    assert (start["answer"].tolist(), start["vote"].tolist()) == ([3, 3], [[2, 3, 1]] * 2)
    mixture, data, _ = create_dso_example()
    mixed = pm.Mixture.dist([0.3, 0.7], mz.DSODistribution.dist([1, 4], [0.2, 0.9], 4))
    expected = mixture.with_params(weights=[0.3, 0.7], mode=[1, 4], precision=[0.2, 0.9]).logp(data)
    assert_allclose(pm.logp(mixed, data).eval(), expected)
