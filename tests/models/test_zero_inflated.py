"""`ZeroInflated` against SciPy's distributions and a general-purpose optimizer."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cases import CASES
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app
from mixzoo.models.capabilities import EStepResult

SIZES = np.random.default_rng(0).integers(1, 9, 300)
# A family, its parameters, and SciPy's distribution as a function of those.
FAMILIES = {
    "Poisson": (mz.Poisson(), {"rate": 2.5}, lambda rate: stats.poisson(rate)),
    "exposure": (mz.Poisson("size"), {"rate": 0.6}, lambda rate: stats.poisson(rate * SIZES)),
    "Geometric": (mz.Geometric(), {"probability": 0.3}, lambda probability: stats.geom(probability, -1)),
    "Binomial": (mz.Binomial(5), {"probability": 0.4}, lambda probability: stats.binom(5, probability)),
    "trials": (mz.Binomial("size"), {"probability": 0.4}, lambda probability: stats.binom(SIZES, probability)),
    "NegativeBinomial": (
        mz.NegativeBinomial(),
        {"mean": 4, "shape": 2},
        lambda mean, shape: stats.nbinom(shape, shape / (shape + mean)),
    ),
    "fixed shape": (mz.NegativeBinomial(3), {"mean": 4}, lambda mean: stats.nbinom(3, 3 / (3 + mean))),
    "Gamma": (mz.Gamma(), {"shape": 3, "rate": 2}, lambda shape, rate: stats.gamma(shape, scale=1 / rate)),
    "Exponential": (mz.Exponential(), {"rate": 2}, lambda rate: stats.expon(scale=1 / rate)),
    "Gaussian": (mz.Gaussian(), {"mean": 1, "variance": 2}, lambda mean, variance: stats.norm(mean, variance**0.5)),
    "LogNormal": (
        mz.LogNormal(),
        {"log_mean": 1, "log_variance": 0.5},
        lambda log_mean, log_variance: stats.lognorm(log_variance**0.5, scale=np.exp(log_mean)),
    ),
}


def simulate_column(name, zero_probability, seed=0):
    family, params, create_distribution = FAMILIES[name]
    rng = np.random.default_rng(seed)
    values = create_distribution(**params).rvs(300, random_state=rng) * (rng.random(300) >= zero_probability)
    return pd.DataFrame({"x": values, "size": SIZES})[["x", *family.extra_columns]]


def run_e_step(model, rows, params):
    """The log-likelihood of each run under equal weights, and the E step's result."""
    prepared_data, span = model.prepare_data(rows), slice(0, len(rows))
    e_step = model.create_e_step(prepared_data, params)
    log_density = e_step.compute_log_density(span)
    memberships = special.softmax(log_density, axis=1)
    e_step.accumulate_statistics(span, memberships)
    result = EStepResult(prepared_data, params, e_step.get_statistics(), memberships.sum(axis=2), memberships)
    return special.logsumexp(log_density, axis=1).sum(axis=1), result


def compute_reference_logp(distribution, probability, values):
    if hasattr(distribution, "pmf"):
        return np.log(probability * (values == 0) + (1 - probability) * distribution.pmf(values))
    return np.log(np.where(values == 0, probability, (1 - probability) * distribution.pdf(values)))


@pytest.mark.parametrize("name", FAMILIES)
def test_density_matches_scipy(name):
    (family, params, create_distribution), data = FAMILIES[name], simulate_column(name, 0.3)
    arrays = {key: [[value]] for key, value in params.items()}
    model = mz.Mixture(mz.ZeroInflated(family), 1).with_params(zero_probability=0.2, columns=["x"], **arrays)
    assert_allclose(model.logp(data), compute_reference_logp(create_distribution(**params), 0.2, data.x))
    expected = 0.8 * create_distribution(**params).mean() + np.zeros(300)
    imputed = model.impute(data.assign(x=np.nan)).x
    assert_allclose(imputed, np.rint(expected) if model.blocks.models[0].encoder.is_discrete else expected)


@pytest.mark.parametrize("zero_probability", [0, 0.05, 0.7])
@pytest.mark.parametrize("name", FAMILIES)
def test_one_m_step_reaches_maximum(name, zero_probability):
    (family, params, create_distribution), data = FAMILIES[name], simulate_column(name, zero_probability, len(name))
    fit = mz.fit(mz.Mixture(mz.ZeroInflated(family), 1), data, max_iter=1, tol=0)

    def compute_loss(vector):
        distribution = create_distribution(*vector[1:])
        with np.errstate(all="ignore"):
            return np.nan_to_num(
                -compute_reference_logp(distribution, special.expit(vector[0]), data.x.values).sum(), nan=1e9
            )

    start = [special.logit(max(zero_probability, 0.01)), *params.values()]
    expected = -optimize.minimize(compute_loss, start, method="Nelder-Mead", options={"fatol": 1e-7}).fun
    assert expected - 1e-6 < fit.loglik < expected + 1e-3


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("ZeroInflated", "LogNormal"))])
def test_score_matches_numerical_directional_derivative(name):
    fit, rng = CASES[name].default_fit, np.random.default_rng(0)
    model, params = fit.blocks.models[0], fit.block_params[0]
    rows, transform = model.encoder.encode(CASES[name].create_data()), model.create_transform(params)
    vector = transform.to_unconstrained(fit.param_batch.block_params[0]).clip(-4, 4)
    vector += rng.normal(0, 0.05, vector.shape)
    score = model.compute_score(run_e_step(model, rows, transform.from_unconstrained(vector))[1])
    steps = 1e-6 * rng.normal(size=(3, vector.shape[1]))
    forward, backward = transform.from_unconstrained(vector + steps), transform.from_unconstrained(vector - steps)
    expected = run_e_step(model, rows, forward)[0] - run_e_step(model, rows, backward)[0]
    actual = sum((score[key] * (forward[key] - backward[key])).reshape(3, -1).sum(axis=1) for key in score)
    assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.parametrize("name", ["Poisson", "Poisson with exposure", "NegativeBinomial", "Geometric", "Binomial"])
def test_fit_without_inflation_converges_quickly_and_contains_plain_fit(name):
    plain, data = CASES[name].default_fit, CASES[name].create_data()
    fit = mz.fit(mz.Mixture(mz.ZeroInflated(CASES[name].family), 2), data, random_state=0)
    assert fit.converged
    assert fit.n_iter < 40
    assert plain.loglik - 1e-6 < fit.loglik < plain.loglik + 10
    assert fit.blocks.get_sample_space() == plain.blocks.get_sample_space()
    model, rows = fit.blocks.models[0], plain.blocks.encode(data)[0]
    converted = model.convert_nested_params(plain.blocks.models[0], plain.param_batch.block_params[0])
    expected = run_e_step(plain.blocks.models[0], rows, plain.param_batch.block_params[0])[0]
    assert_allclose(run_e_step(model, rows, converted)[0], expected)


@pytest.mark.parametrize("nonzero_count", [0, 1, 2, 3])
@pytest.mark.parametrize("family", [mz.LogNormal(), mz.Gamma(), mz.Gaussian()], ids=repr)
def test_cluster_with_almost_only_zeros_does_not_collapse(family, nonzero_count):
    rng, labels = np.random.default_rng(nonzero_count), np.arange(200) >= 120
    spend = rng.lognormal(3, 0.5, 200) * (np.arange(200) < 120 + nonzero_count)
    data = pd.DataFrame({"age": rng.normal(30 + 30 * labels, 3), "spend": spend})
    fit = mz.fit(mz.Mixture({"age": mz.Gaussian(), "spend": mz.ZeroInflated(family)}, 2), data, random_state=0)
    assert fit.converged
    assert not fit.disputed
    assert (fit.labels == labels).all()
    assert_allclose(fit.params["spend_zero_probability"].values.ravel(), [0, 1 - nonzero_count / 80], atol=1e-4)


@pytest.mark.parametrize("other", [mz.Gaussian(), mz.Poisson()], ids=repr)
def test_hurdle_is_not_comparable_with_density_or_mass(other):
    with pytest.raises(mz.MixzooError, match="cannot be compared"):
        mz.select([mz.ZeroInflated(mz.Gamma()), other], simulate_column("Poisson", 0.3), [1])


@pytest.mark.parametrize(
    ("family", "values", "pattern"),
    [
        (mz.Categorical(), [], "ZeroInflated takes one of Poisson"),
        (mz.Bernoulli(), [], "ZeroInflated takes one of Poisson"),
        (mz.Poisson, [], "ZeroInflated takes one of Poisson"),
        (mz.Binomial(1), [], "Use Bernoulli"),
        (mz.Gaussian(), [[0, 1], [2, 5], [3, 4.5]], "needs independent columns"),
        (mz.Gamma(), [[0], [2], [2]], "Column 0 is constant apart from its zeros"),
        (mz.LogNormal(), [[0], [2], [-1]], "Column 0, row 2: -1 is not positive"),
    ],
)
def test_invalid_input_is_rejected(family, values, pattern):
    with pytest.raises(mz.MixzooError, match=pattern):
        mz.fit(mz.Mixture(mz.ZeroInflated(family), 1), np.array(values))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("exposure", "--model zero-inflated-poisson --exposure size"),
        ("Binomial", "--family x=zero-inflated-binomial --trials 5"),
        ("LogNormal", "--family x=zero-inflated-log-normal"),
        ("Gaussian", "--model zero-inflated-gaussian"),
    ],
)
def test_command_line_matches_python(name, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = simulate_column(name, 0.3)
    Path("data.csv").write_text(data.to_csv(index=False))
    for command in (f"fit data.csv {options} --clusters 1 --no-report", "predict results/fit.nc data.csv"):
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
    expected = mz.fit(mz.Mixture(mz.ZeroInflated(FAMILIES[name][0]), 1), data)
    assert_allclose(mz.load("results/fit.nc").loglik, expected.loglik)
