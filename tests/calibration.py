"""Simulation-based calibration of the Gibbs sampler (Talts and others 2018)."""

from dataclasses import replace

import numpy as np
from cases import CASES
from growth_data import simulate_visits
from regression_cases import create_regression_case
from scipy import stats

import mixzoo as mz
from mixzoo.inference.bayes.gibbs import GibbsChains
from mixzoo.inference.bayes.setup import SamplingSetup
from mixzoo.inference.em.steps import run_e_step
from mixzoo.inference.parallel import numeric_context
from mixzoo.models.generic_prior import GenericPrior
from mixzoo.models.parameters.batch import ParameterBatch
from mixzoo.models.weights_prior import sample_dirichlet
from mixzoo.testing import Case

CASES_WITHOUT_PRIOR = ("Funclust",)


def simulate_units(labels, rng, **options):
    return simulate_visits(labels, rng, **options).drop(columns="x")


def create_unit_case(**options):
    return Case(mz.Regression("y ~ t", group="id", **options), simulate_units, mask=lambda data, rng: data)


CASES_WITH_PRIOR = (
    {name: case for name, case in CASES.items() if name not in CASES_WITHOUT_PRIOR}
    | {
        f"Gaussian {covariance}": replace(CASES["Gaussian"], family=mz.Gaussian(covariance))
        for covariance in ("diag", "tied", "spherical", "VEV")
    }
    | {
        "Regression by unit": create_unit_case(),
        "Regression with random effects": create_unit_case(random="~ t"),
        "Regression of levels": create_regression_case("ordinal"),
    }
)
# Every replicate uses the quadrature grid that suits the case's data. The default prior would simulate counts in the
# thousands, for which a fit would choose a finer grid.
NARROW_PRIORS = {
    "LatentTrait of mixed columns": {
        "unconstrained_intercept_scale": 0.7,
        "unconstrained_loading_scale": 0.4,
        "unconstrained_unique_variance_scale": 0.5,
    }
}
# Those with a `GenericPrior`, and `UnimodalMultinomial`.
NONCONJUGATE_CASES = (
    *(
        name
        for name in CASES_WITH_PRIOR
        if name.startswith(("StudentT", "ZeroInflated", "Regression", "LatentTrait", "Markov"))
    ),
    *("FunPCA", "SparseCurves", "Gaussian VEI", "Gaussian EVE", "Gaussian VEV", "LatentGaussian"),
    *("UnimodalMultinomial", "Thurstone", "PairedComparison"),
)


def insert_missing_values(rows, rng):
    """Set about 15% of the first column to NaN, unless `rows` are integer codes."""
    if rows.dtype.kind != "f":
        return rows
    is_missing = rng.random(rows.shape) < 0.15
    return np.where(is_missing & (np.arange(rows.shape[1]) == 0), np.nan, rows)


def simulate_rows(case, model, params, labels, rng):
    rows = model.sample_observations(params, labels, rng)
    starts_with_variable = not isinstance(case.family, mz.Regression | mz.SparseCurves | mz.FunPCA | mz.MarkovChain)
    return insert_missing_values(rows, rng) if starts_with_variable else rows


def sample_true_state(prior, rng):
    """Parameters from `prior`, and the adaptation state of two chains that start there."""
    if not isinstance(prior, GenericPrior):
        return prior.sample_params((1, 2), rng), {}
    vector = rng.normal(prior.location, prior.scale)  # the parameters need not determine it
    return prior.to_params(vector[np.newaxis]), {"vectors": np.array([vector, vector])}


def compute_invariant_statistics(priors, weighted_data, param_batch):
    """Functions (statistic, draw) of the parameters that do not depend on the order of the clusters."""
    statistics = [run_e_step(weighted_data, param_batch).loglik, param_batch.weights.max(axis=1)]
    for prior, params in zip(priors, param_batch.block_params, strict=True):
        for variable in prior.get_variables(params).values():
            values = np.nan_to_num(variable.values).reshape(len(param_batch), 2, -1)
            statistics += [(values[..., index] * param_batch.weights).sum(axis=1) for index in (0, -1)]
    return np.array(statistics)


def compute_calibration_p_value(case, n_replicates, n_draws, thin, seed=0, tune=0, priors=None):
    """The Bonferroni-adjusted p-value that the true parameters have uniform ranks among the posterior draws.

    Two chains start from the true parameters, which are themselves a posterior draw, so no burn-in is needed.
    The `n_draws` draws are split between the two chains at random. The sampler is tuned for `tune` iterations on
    other chains, whose start is independent of the true parameters.
    """
    rng = np.random.default_rng(seed)
    setup = SamplingSetup.from_data(mz.Mixture(case.family, 2), case.create_data(60), priors)
    ranks = []
    with numeric_context():
        for _ in range(n_replicates):
            weights = sample_dirichlet(np.ones((1, 2)), rng)
            block_params, states = zip(*(sample_true_state(prior, rng) for prior in setup.priors), strict=True)
            true_params = ParameterBatch(weights, block_params)
            labels, models = rng.choice(2, 12, p=weights[0]), setup.weighted_data.blocks.models
            rows = [
                simulate_rows(case, model, params, labels, rng)
                for model, params in zip(models, true_params.take(0).block_params, strict=True)
            ]
            weighted_data = replace(setup.weighted_data, rows=tuple(rows), counts=np.ones(12))
            if tune:
                pilot = GibbsChains(setup.priors, 1.0, setup.optima.take([0, 0]), rng)
                pilot, _ = pilot.sample_trace(weighted_data, tune, 1, is_tuning=True)
                states = tuple(tuned | state for tuned, state in zip(pilot.adaptation_states, states, strict=True))
            chains = GibbsChains(setup.priors, 1.0, true_params.take([0, 0]), rng, states)
            # The first stored state is the start. The ranks are exact only if every spacing is `thin`, the first too.
            _, trace = chains.sample_trace(weighted_data, n_draws * thin + 1, 1, is_tuning=False)
            draws = trace.param_batch.map(lambda array: array[:, thin::thin])
            first_length = rng.integers(n_draws + 1)
            is_kept = np.arange(n_draws) < np.array([[first_length], [n_draws - first_length]])
            param_batch = ParameterBatch.join([true_params, draws.take(is_kept)])
            values = compute_invariant_statistics(setup.priors, weighted_data, param_batch)
            below_count, tie_count = (values[:, 1:] < values[:, :1]).sum(axis=1), (values == values[:, :1]).sum(axis=1)
            ranks.append((below_count + rng.random(len(values)) * tie_count) / (n_draws + 1))
    ranks = np.array(ranks).T
    p_values = [stats.kstest(sample, "uniform").pvalue for sample in (*ranks, *abs(2 * ranks - 1))]
    return min(1, min(p_values) * len(p_values))
