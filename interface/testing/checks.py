"""The rules that every family obeys. Each check raises `AssertionError` if its rule is broken."""

import dataclasses
import pickle
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose, assert_array_equal, assert_raises
from scipy import integrate, stats

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.inference.bayes.gibbs import GibbsChains
from mixzoo.inference.bayes.setup import SamplingSetup
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.standard_errors.chart import Chart
from mixzoo.inference.standard_errors.compute import compute_standard_errors
from mixzoo.inference.standard_errors.scores import differentiate_rows, evaluate_params, list_parts
from mixzoo.inference.uncertainty.training_rows import get_weighted_data
from mixzoo.loading import load
from mixzoo.models.capabilities import HasPlugInParams
from mixzoo.models.distribution import Distribution
from mixzoo.models.family import Family
from mixzoo.testing.cases import Case, create_case

CHECKS: list[Callable[[Case], None]] = []


def check_family(family: Family | Case) -> None:
    """Run every check on a family, or on a `Case` that gives it other data."""
    case = family if isinstance(family, Case) else create_case(family)
    for check in CHECKS:
        check(case)


def _register(check: Callable[[Case], None]) -> Callable[[Case], None]:
    CHECKS.append(check)
    return check


def _take_rows(data: Any, indices: Any) -> Any:
    if isinstance(data, dict):
        return {name: _take_rows(block, indices) for name, block in data.items()}
    return data.take(np.asarray(indices))


@_register
def check_stored_results_match_stored_params(case: Case) -> None:
    data = case.create_data()
    for method in ("em", "cem", "sem"):
        if case.has_pseudo_likelihood and method != "em":
            assert_raises(MixzooError, case.fit_to, data, method=method)
            continue
        fit = case.fit_to(data, method=method, n_init=2)
        assert_allclose(fit.memberships, fit.predict_proba(data), atol=1e-12)
        assert_array_equal(fit.labels, fit.predict(data))
        # The engine sums the likelihood over unique rows with its own E step, apart from the final scoring.
        assert np.nanmin(abs(fit.starts["loglik"] - fit.loglik)) < 1e-6 + 6 * fit.loglik_se


@_register
def check_simulations_match_probabilities(case: Case) -> None:
    fit, draw_count = case.default_fit, 4000
    draws = fit.simulate(draw_count, random_state=1)
    if case.enumerate_support is None:
        # Memberships of simulated rows average to the weights only if sampler and density agree.
        assert_allclose(fit.predict_proba(draws).mean(axis=0), fit.blocks.get_component_weights(fit.weights), atol=0.03)
        return
    logp = fit.logp(case.enumerate_support())
    assert_allclose(np.exp(logp).sum(), 1, rtol=1e-9)
    # A chi-squared test on eight bins of about equal mass, defined by the outcomes' probabilities.
    sorted_logp = np.sort(logp)
    edges = np.unique(sorted_logp[np.searchsorted(np.cumsum(np.exp(sorted_logp)), np.arange(1, 8) / 8)]) - 1e-9
    expected = np.bincount(np.searchsorted(edges, logp), np.exp(logp)) * draw_count
    observed = np.bincount(np.searchsorted(edges, fit.logp(draws)), minlength=len(expected))
    assert stats.chisquare(observed[expected > 0], expected[expected > 0]).pvalue > 1e-3


@_register
def check_missing_value_is_marginalized(case: Case) -> None:
    """In a table, a row's likelihood without its first cell is the sum or integral over that cell's values."""
    data, fit = case.create_data(has_missing=False), case.default_fit
    if not isinstance(data, pd.DataFrame) or not case.has_marginal_columns:
        return
    column, encoder = data.iloc[:, 0], fit.blocks.models[0].encoder
    values: Any
    if isinstance(column.dtype, pd.CategoricalDtype):
        values = column.cat.categories
    else:
        support, margin = encoder.support, 12 * np.ptp(column)  # type: ignore[attr-defined]
        low, high = max(support.low, column.min() - margin), min(support.high, column.max() + margin)
        if case.enumerate_support is not None:
            high = case.enumerate_support().iloc[:, 0].max()
        if fit.blocks.noise is not None:  # its density is normalized only within its bounds
            return
        values = np.arange(low, high + 1) if encoder.is_discrete else np.linspace(low + 1e-9, high - 1e-9, 100_001)
    completions = data.iloc[[1] * len(values)].assign(**{column.name: values}).reset_index(drop=True)
    densities = np.exp(fit.logp(completions))
    expected = densities.sum() if encoder.is_discrete else integrate.simpson(densities, x=values)
    for value in encoder.point_masses:
        expected += np.exp(fit.logp(completions.iloc[:1].assign(**{column.name: value})))[0]
    incomplete = completions.iloc[:1].assign(**{column.name: np.nan})
    assert_allclose(np.exp(fit.logp(incomplete)), expected, rtol=1e-4)


@_register
def check_fit_is_local_maximum(case: Case) -> None:
    """Small steps in the unconstrained parameters do not raise the likelihood, and no step returns it."""
    data, fit, rng = case.create_data(), case.default_fit, np.random.default_rng(0)
    for index, (model, params) in enumerate(zip(fit.blocks.models, fit.block_params, strict=True)):
        transform = model.create_transform(params)
        vector: Array = transform.to_unconstrained({name: values[np.newaxis] for name, values in params.items()})
        plug_in_count = model.count_plug_in_params() if isinstance(model, HasPlugInParams) else 0
        assert vector.shape[1] + plug_in_count == model.count_params(fit.param_batch.block_params[index])
        logliks = []
        for step in np.outer([0, 1e-3, -1e-3], rng.normal(size=vector.size)):
            block_params = list(fit.param_batch.block_params)
            block_params[index] = transform.from_unconstrained(vector + step)
            param_batch = dataclasses.replace(fit.param_batch, block_params=tuple(block_params))
            logliks.append(Distribution(fit.blocks, param_batch, fit.clusters).logp(data).sum())
        assert_allclose(logliks[0], fit.loglik, atol=1e-6)
        assert case.has_pseudo_likelihood or max(logliks[1:]) < fit.loglik + 1e-3


@_register
def check_score_matches_numerical_derivative(case: Case) -> None:
    """Away from the maximum, in every free parameter. A model need not have a score."""
    problem = get_weighted_data(case.default_fit)
    with numeric_context():
        chart = Chart(problem.blocks, case.default_fit.param_batch)
        offsets = np.random.default_rng(0).normal(0, 0.05, (1, len(chart)))
        chart = Chart(problem.blocks, chart.to_param_batch(offsets))
        parts = [part for part in list_parts(problem, chart) if part.compute_gradient is not None]
        expected = problem.counts @ differentiate_rows(problem, chart, [])[0]
        evaluation = evaluate_params(problem, chart.estimate)
        for part in parts:
            assert part.compute_gradient is not None
            actual = part.jacobian @ part.compute_gradient(evaluation)[0]
            assert_allclose(actual, expected[part.indices], rtol=1e-4, atol=1e-4)


@_register
def check_intervals_contain_estimates(case: Case) -> None:
    if case.has_pseudo_likelihood:
        assert_raises(MixzooError, compute_standard_errors, case.default_fit)
        return
    errors = compute_standard_errors(case.default_fit)
    table = errors.table[errors.status == "estimated"]
    assert len(table) > 2
    assert ((table["low"] < table["estimate"]) & (table["estimate"] < table["high"]) & (table["se"] > 0)).all()


@_register
def check_posterior_is_sampled(case: Case) -> None:
    """The default prior is exchangeable, and short chains move but stay near the maximum likelihood."""
    fit, rng = case.default_fit, np.random.default_rng(0)
    assert fit.training_data is not None
    if case.has_pseudo_likelihood:
        assert_raises(MixzooError, SamplingSetup.from_encoded_data, fit.training_data, 2)
        return
    setup = SamplingSetup.from_encoded_data(fit.training_data, 2)
    with numeric_context():
        chains = GibbsChains(setup.priors, setup.concentration, setup.optima.take([0, 0]), rng)
        chains, trace = chains.sample_trace(setup.weighted_data, 16, thin=1, is_tuning=True)
    assert len(np.unique(trace.loglik)) > 16
    # Twice the deficit is about chi-squared, with a degree of freedom for each parameter.
    assert 2 * (fit.loglik - trace.loglik[:, 8:].mean()) < 2 * stats.chi2.isf(1e-4, fit.n_params)
    swapped = chains.param_batch.reorder(np.array([[1, 0]]))
    for prior, *params in zip(setup.priors, chains.param_batch.block_params, swapped.block_params, strict=True):
        log_priors = np.array([prior.compute_log_prior(values) for values in params])
        assert prior.is_exchangeable
        assert np.isfinite(log_priors).all()
        assert_allclose(log_priors[0], log_priors[1])
        coords = prior.get_coords()
        for dims, values, _ in prior.get_variables(params[0]).values():
            assert values.shape == (2, 2, *(len(coords[dim]) for dim in dims))


@_register
def check_em_never_lowers_likelihood(case: Case) -> None:
    data, init = case.create_data(60), np.arange(60) % 2
    fits = [case.fit_to(data, init=init, max_iter=max_iter, tol=0) for max_iter in range(1, 9)]
    assert [fit.n_iter for fit in fits] == list(range(1, 9))
    has_same_dimension = np.diff([fit.n_params for fit in fits]) == 0
    assert case.has_pseudo_likelihood or (np.diff([fit.loglik for fit in fits])[has_same_dimension] > -1e-7).all()


@_register
def check_default_search_matches_longer_search(case: Case) -> None:
    assert case.default_fit.bic <= case.fit_to(case.create_data(), n_init=100, random_state=1).bic + 0.02
    assert case.default_fit.converged


@_register
def check_empty_row_is_not_an_observation(case: Case) -> None:
    data, fit = case.create_data(), case.default_fit
    assert_allclose(fit.logp(data)[0], 0, atol=1e-9)
    assert_allclose(fit.memberships[0], fit.blocks.get_component_weights(fit.weights), atol=1e-9)
    assert_allclose(case.fit_to(_take_rows(data, range(1, len(fit.memberships)))).bic, fit.bic, atol=0.02)


@_register
def check_integer_weights_equal_repeated_rows(case: Case) -> None:
    data, weights = case.create_data(80), np.resize([3, 1, 0, 2], 80)
    weighted = case.fit_to(data, sample_weight=weights)
    repeated = case.fit_to(_take_rows(data, np.repeat(np.arange(80), weights)))
    assert_allclose([weighted.loglik, weighted.bic], [repeated.loglik, repeated.bic], atol=1e-4)
    assert_allclose(np.repeat(weighted.memberships, weights, axis=0), repeated.memberships, atol=1e-3)


@_register
def check_units_order_and_names_change_no_cluster(case: Case) -> None:
    reexpressed = case.fit_to(case.reexpress(case.create_data()))
    assert_allclose(reexpressed.memberships, case.default_fit.memberships, atol=5e-3)


@_register
def check_seed_determines_result_for_any_n_jobs(case: Case) -> None:
    fit, global_state = case.default_fit, pickle.dumps(np.random.get_state())  # noqa: NPY002
    parallel = case.fit_to(case.create_data(), n_jobs=2)
    assert_array_equal(parallel.memberships, fit.memberships)
    assert parallel.starts.equals(fit.starts)
    assert pickle.dumps(np.random.get_state()) == global_state  # noqa: NPY002
    assert (np.diff(fit.weights) <= 0).all()


@_register
def check_prediction_does_not_depend_on_batch(case: Case) -> None:
    data, fit = case.create_data(), case.default_fit
    for index in (1, 7, 50):
        assert_allclose(fit.predict_proba(_take_rows(data, [index]))[0], fit.memberships[index], atol=1e-10)


@_register
def check_known_labels_are_kept(case: Case) -> None:
    data, labels = case.create_data(), np.full(120, -1)
    labels[1:21] = case.default_fit.memberships[1:21, :2].argmin(axis=1)
    fit = case.fit_to(data, labels=labels)
    assert_array_equal(fit.memberships[np.arange(1, 21), labels[1:21]], 1)
    assert fit.weights[1] > fit.weights[0]
    # The joint probability of a row and its label is the row's times the label's given the row.
    expected = np.log(fit.predict_proba(data)[np.arange(1, 21), labels[1:21]]).sum() + fit.logp(data).sum()
    assert_allclose(fit.loglik, expected)


@_register
def check_imputation_changes_only_missing_values(case: Case) -> None:
    fit, complete = case.default_fit, case.create_data(has_missing=False)
    imputed = fit.impute(case.create_data())
    assert_allclose(fit.logp(fit.impute(imputed)), fit.logp(imputed))
    assert abs(fit.logp(imputed)[0]) > 1e-9
    assert_allclose(fit.logp(fit.impute(complete)), fit.logp(complete))


@_register
def check_saved_fit_is_restored(case: Case) -> None:
    data, fit = case.create_data(), case.default_fit
    with TemporaryDirectory() as directory:
        fit.save(Path(directory, "fit.nc"))
        restored = load(Path(directory, "fit.nc"))
    assert restored.summary() == fit.summary()
    assert restored.params.identical(fit.params)
    assert restored.to_frame().equals(fit.to_frame())
    assert restored.starts.equals(fit.starts)
    assert repr(restored.model) == repr(fit.model)
    assert_array_equal(restored.logp(data), fit.logp(data))


@_register
def check_fit_is_immutable(case: Case) -> None:
    fit = case.default_fit
    assert_raises(dataclasses.FrozenInstanceError, setattr, fit, "loglik", 0)
    assert not fit.memberships.flags.writeable
    expected = fit.params
    for variable in fit.params.data_vars.values():
        variable.values[...] = 0
    assert fit.params.identical(expected)
