"""Goodness of fit by the parametric bootstrap, and which variables separate the clusters."""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr

from mixzoo.core.arrays import Array
from mixzoo.core.messages import Advice, Message
from mixzoo.core.validation import RandomState, resolve_seed
from mixzoo.datasets.weights import RowWeights
from mixzoo.inference.em.steps import compute_memberships
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.results import Fit
from mixzoo.inference.search.multistart import Search
from mixzoo.inference.summary import Summarized, Summary
from mixzoo.inference.uncertainty.absolute_fit import AbsoluteFit
from mixzoo.inference.uncertainty.bootstrap import resample_survey
from mixzoo.inference.uncertainty.dependent_pairs import Pair, find_pairs_to_join
from mixzoo.inference.uncertainty.predictive_checks import (
    MAX_PAIRED_VARIABLES,
    compare_with_replicates,
    compute_correlations,
    compute_p_value,
)
from mixzoo.inference.uncertainty.replicates import (
    create_refit_search,
    create_simulation_template,
    get_weighted_data,
    refit_replicate,
    run_replicates,
)
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.parameters.batch import ParameterBatch

MAX_DISCRETE_BINS = 8  # a variable with more distinct values is binned at its quintiles
SIMULATIONS_PER_REPLICATE = 6  # estimate the expected statistics under a replicate's refitted parameters
MAX_SQUARED_RESIDUAL = 16  # bounds a margin's term in the overall test, or one of tiny variance would dominate

BinEdges = dict[Hashable, Array]  # by variable


def _compute_bin_edges(values: Array) -> Array:
    observed = values[~np.isnan(values)]
    levels = np.unique(observed)
    if len(levels) <= MAX_DISCRETE_BINS:
        return (levels[1:] + levels[:-1]) / 2
    return np.quantile(observed, [0.2, 0.4, 0.6, 0.8])


def _compute_bin_indicators(values: Array, edges: Array) -> Array:
    """A boolean array (bin, row). A missing value is in no bin."""
    return np.asarray((np.c_[: len(edges) + 1] == edges.searchsorted(values)) & ~np.isnan(values))


class _Statistics(NamedTuple):
    """The statistics of one data set that the test compares."""

    margins: Array
    correlations: Array
    bin_covariances: Array  # of all variables' bin indicators, which detect nonlinear dependence

    @classmethod
    def from_data(cls, problem: WeightedData, edges: BinEdges) -> _Statistics:
        columns, weights = problem.blocks.to_numeric_columns(problem.rows), problem.counts / problem.total_weight
        centred_indicators = []
        for name, column_edges in edges.items():
            indicators = _compute_bin_indicators(columns[name], column_edges)
            is_observed = indicators.any(axis=0)
            proportions = indicators @ weights / (weights @ is_observed + 1e-300)
            centred_indicators.append((indicators - np.outer(proportions, is_observed)).astype(np.float32))
        scaled = np.vstack(centred_indicators) * np.sqrt(weights, dtype=np.float32)
        margins = np.array(list(problem.blocks.compute_summary_statistics(problem.rows, problem.counts).values()))
        return cls(margins, compute_correlations([columns[name] for name in edges], weights), scaled @ scaled.T)


def _average_statistics(samples: Sequence[_Statistics]) -> _Statistics:
    """The mean of each statistic over the `samples` in which it is not NaN."""
    stacked = map(np.array, zip(*samples, strict=True))
    return _Statistics(*(np.nan_to_num(values).sum(0) / (~np.isnan(values)).sum(0) for values in stacked))


def _compute_pair_residuals(observed: _Statistics, expected: _Statistics, edges: BinEdges, n_obs: float) -> Array:
    """For each pair of variables, the mean of two chi-squares: one on their correlation, and the mean over cells."""
    bin_counts = np.array([len(column_edges) + 1 for column_edges in edges.values()])
    offsets = np.cumsum(bin_counts) - bin_counts
    variances = expected.bin_covariances.diagonal() + 1 / n_obs
    cells = n_obs * np.square(observed.bin_covariances - expected.bin_covariances) / np.outer(variances, variances)
    cell_means = np.add.reduceat(np.add.reduceat(cells, offsets, 0), offsets, 1) / np.outer(bin_counts, bin_counts)
    return np.asarray((cell_means + n_obs * np.square(observed.correlations - expected.correlations)) / 2)


@dataclass(frozen=True, eq=False, repr=False)
class GoodnessOfFit(Summarized):
    """The result of `goodness_of_fit`.

    Attributes
    ----------
    margins
        Level proportions, moments, first choices or paired preferences: observed, expected, the range of 95%
        of refitted replicates, and a two-sided p-value. Those that the fit reproduces by construction are left out.
    pairs
        For each pair of variables: the observed and expected correlation, a `residual` that measures any
        dependence that the clusters leave unexplained, and its p-value. Empty for a saturated model.
    p_values
        One for all the margins together, and one for all the pairs, unless that table is empty.
    absolute_fit
        That of the fit: G² and X², or None unless the sample space is finite.
    pairs_to_join
        If the test of the pairs rejects at 5%: disjoint pairs of categorical or ordinal columns, the most dependent
        first, that each lower BIC as a block of `Categorical(joint=True)`. Empty with noise or groups.
    """

    margins: pd.DataFrame
    pairs: pd.DataFrame
    p_values: pd.Series
    n_replicates: int
    n_failed: int
    random_state: int
    n_fitted_margins: int = 0
    is_saturated: bool = False
    absolute_fit: AbsoluteFit | None = None
    is_design_based: bool = False  # whether the replicates resampled a survey's units within its strata
    pairs_to_join: tuple[Pair, ...] = ()

    def summary(self) -> Summary:
        sections: list[Any] = [f"Goodness of fit, from {self.n_replicates} replicates ({self.n_failed} more failed)"]
        sections += ["The replicates resample the survey's sampling units within its strata."] * self.is_design_based
        sections += [self.absolute_fit.describe()] if self.absolute_fit else []
        for name, p_value in self.p_values.items():
            table = getattr(self, str(name))
            largest = table.sort_values("residual", key=abs, ascending=False).head(8).map("{:.3g}".format)
            sections += [f"All {len(table):,} {name}: p = {p_value:.3g}. The largest residuals:", largest]
        return Summary(*sections, *self.describe_pairs_to_join(), *self.describe_omissions())

    def describe_pairs_to_join(self) -> list[str]:
        pairs, advice = ", ".join(map(repr, self.pairs_to_join)), Advice("a block of Categorical(joint=True)", "--join")
        return [Message(t"These pairs are dependent within the clusters; give each {advice}: {pairs}.")] * bool(pairs)

    def describe_omissions(self) -> list[str]:
        """What was not tested because the test could not fail."""
        if self.is_saturated:
            return ["The model has no degrees of freedom left, so neither its margins nor its pairs can be tested."]
        text = f"The fit reproduces {self.n_fitted_margins:,} of the margins by construction, so they are not tested."
        return [text] if self.n_fitted_margins else []


def goodness_of_fit(
    fit: Fit, n_replicates: int = 199, *, random_state: RandomState = None, n_jobs: int | None = None
) -> GoodnessOfFit:
    """Compare the data with refitted replicates that are simulated from the fit, with the same missing values.

    Simulated rows are independent. Under strata or primary sampling units, the replicates therefore resample
    those units, and their deviations from their own fits are centred to give the null distribution.
    """
    problem, seed = get_weighted_data(fit), resolve_seed(random_state)
    training_data = fit.training_data
    assert training_data is not None
    with numeric_context():
        columns = itertools.islice(problem.blocks.to_numeric_columns(problem.rows).items(), MAX_PAIRED_VARIABLES)
        edges = {name: _compute_bin_edges(values) for name, values in columns}
        template = create_simulation_template(problem)
        context = _Context(create_refit_search(fit, problem), template, fit.param_batch, edges)
    if training_data.structure is None:
        results = run_replicates("Goodness of fit", _run_replicate, context, n_replicates, seed, n_jobs)
    else:
        survey = _Survey(context, problem, training_data.row_weights, training_data.unique_rows.inverse_indices)
        results = _run_survey_replicates(survey, n_replicates, seed, n_jobs)
    replicates, margin_deviations, pair_residuals = zip(*results, strict=True)
    with numeric_context():
        observed, expected = _Statistics.from_data(problem, edges), _average_statistics(replicates)
        keys = list(problem.blocks.compute_summary_statistics(problem.rows, problem.counts))
        fitted_keys = problem.blocks.find_fitted_statistics(problem.rows, problem.counts)
        margins = compare_with_replicates(keys, observed.margins, expected.margins + np.array(margin_deviations))
        scale = np.sqrt(np.square(np.nan_to_num(margin_deviations)).mean(axis=0)) + 1e-9 * abs(expected.margins) + 1e-12
        # In `standardized`, `residuals` and `totals`, index 0 is the data and the rest are the replicates.
        deviations = np.vstack([observed.margins - expected.margins, margin_deviations])
        standardized = np.nan_to_num(deviations / scale).clip(-1e6, 1e6)
    is_saturated = fit.identification is not None and fit.identification.is_saturated
    is_tested = np.array([not is_saturated and key not in fitted_keys for key in keys], bool)
    margins = margins.assign(expected=expected.margins, residual=standardized[0])[is_tested].dropna(subset="observed")

    upper = np.triu_indices(0 if is_saturated else len(edges), 1)
    observed_residuals = _compute_pair_residuals(observed, expected, edges, problem.total_weight)
    residuals = np.vstack([observed_residuals[upper], np.array(pair_residuals)[:, *upper]])
    pairs = pd.DataFrame(
        {
            "correlation": observed.correlations[upper],
            "expected": expected.correlations[upper],
            "residual": observed_residuals[upper],
            "p_value": compute_p_value(residuals[0], residuals[1:]),
        },
        pd.MultiIndex.from_arrays(np.array(list(map(str, edges)))[list(upper)], names=["first", "second"]),
    )

    totals = {
        "margins": np.minimum(standardized[:, is_tested] ** 2, MAX_SQUARED_RESIDUAL).sum(axis=1),
        "pairs": residuals.sum(axis=1),
    }
    p_values = pd.Series({name: float(compute_p_value(values[0], values[1:])) for name, values in totals.items()})
    p_values, failed_count = p_values[[not margins.empty, not pairs.empty]], n_replicates - len(results)
    pairs_to_join: tuple[Pair, ...] = ()
    if p_values.get("pairs", 1) <= 0.05:
        names = list(itertools.combinations(edges, 2))
        rankings = [[names[i] for i in np.argsort(-abs(pairs[key].to_numpy()))] for key in ("residual", "correlation")]
        with numeric_context():
            effective = replace(problem, counts=problem.counts / fit.design_effect)
            pairs_to_join = find_pairs_to_join(effective, fit.param_batch, rankings)
    return GoodnessOfFit(
        margins,
        pairs,
        p_values,
        len(results),
        failed_count,
        seed,
        len(fitted_keys),
        is_saturated,
        fit.absolute_fit,
        training_data.structure is not None,
        pairs_to_join,
    )


class _Context(NamedTuple):
    """The data that every replicate receives."""

    search: Search
    template: WeightedData
    estimate: ParameterBatch
    edges: BinEdges


class _Survey(NamedTuple):
    """The data that every replicate of a survey with strata or primary sampling units receives."""

    context: _Context
    problem: WeightedData
    row_weights: RowWeights
    row_indices: Array  # in `problem`, of each row of positive weight


def _run_replicate(context: _Context, rng: np.random.Generator) -> tuple[_Statistics, Array, Array]:
    """A replicate's statistics, and its margin deviations and pair residuals under its refitted parameters."""
    problem = context.template.simulate_replicate(context.estimate.take(0), rng).merge_duplicate_rows()
    observed, expected = _compare_with_refit(context, problem, rng)
    residuals = _compute_pair_residuals(observed, expected, context.edges, problem.total_weight)
    return observed, observed.margins - expected.margins, residuals


def _compare_with_refit(
    context: _Context, problem: WeightedData, rng: np.random.Generator
) -> tuple[_Statistics, _Statistics]:
    """The statistics of `problem`, and those expected under the parameters that are refitted to it."""
    search, template, estimate, edges = context
    params = refit_replicate(search, problem, estimate, 0, rng).param_batch.take(0)
    simulations = [
        _Statistics.from_data(template.simulate_replicate(params, rng), edges) for _ in range(SIMULATIONS_PER_REPLICATE)
    ]
    expected = _Statistics(*(np.mean(values, axis=0) for values in zip(*simulations, strict=True)))
    return _Statistics.from_data(problem, edges), expected


def _run_survey_replicate(survey: _Survey, rng: np.random.Generator) -> tuple[_Statistics, _Statistics]:
    """Statistics simulated from the estimate, and the deviations of resampled units from their own fit."""
    context = survey.context
    simulated = context.template.simulate_replicate(context.estimate.take(0), rng)
    problem = resample_survey(survey.problem, survey.row_weights, survey.row_indices, rng)
    observed, expected = _compare_with_refit(context._replace(template=problem.expand_rows(np.inf)), problem, rng)
    return _Statistics.from_data(simulated, context.edges), _Statistics(
        *map(np.subtract, observed, expected, strict=True)
    )


def _run_survey_replicates(
    survey: _Survey, n_replicates: int, seed: int, n_jobs: int | None
) -> list[tuple[_Statistics, Array, Array]]:
    """Results like those of `_run_replicate`, whose deviations have the design's covariance and mean 0."""
    pairs = run_replicates("Goodness of fit", _run_survey_replicate, survey, n_replicates, seed, n_jobs)
    simulations, deviations = zip(*pairs, strict=True)
    # The covariance is estimated from few units, so the deviations are scaled from a normal to a t distribution.
    degrees_of_freedom = survey.row_weights.count_degrees_of_freedom()
    scales = np.sqrt(degrees_of_freedom / np.random.default_rng([seed, 0]).chisquare(degrees_of_freedom, len(pairs)))
    results = []
    with numeric_context():
        expected, center = _average_statistics(simulations), _average_statistics(deviations)
        for simulated, deviation, scale in zip(simulations, deviations, scales, strict=True):
            terms = zip(expected, deviation, center, strict=True)
            shifted = _Statistics(*(mean + scale * (value - offset) for mean, value, offset in terms))
            residuals = _compute_pair_residuals(shifted, expected, survey.context.edges, survey.problem.total_weight)
            results.append((simulated, shifted.margins - expected.margins, residuals))
    return results


def separation(fit: Fit) -> pd.DataFrame:
    """How well each variable alone separates the clusters, best first.

    `information` is their mutual information divided by the clusters' entropy, and `cramers_v` is Cramér's V;
    both lie between 0 and 1. A variable of more than 8 values is binned at its quintiles.
    """
    problem, records = get_weighted_data(fit), {}
    with numeric_context():
        memberships = compute_memberships(problem, fit.param_batch)[0][0] * problem.counts
        for name, values in problem.blocks.to_numeric_columns(problem.rows).items():
            joint = memberships @ _compute_bin_indicators(values, _compute_bin_edges(values)).T
            joint = joint[:, joint.any(axis=0)] / joint.sum()
            cluster_marginal, bin_marginal = joint.sum(axis=1), joint.sum(axis=0)
            cluster_entropy = entr(cluster_marginal).sum()
            mutual_information = cluster_entropy + entr(bin_marginal).sum() - entr(joint).sum()
            phi_squared = np.sum(joint**2 / (np.outer(cluster_marginal, bin_marginal) + 1e-300)) - 1
            cramers_v = np.sqrt(max(phi_squared, 0) / max(min(joint.shape) - 1, 1))
            records[name] = mutual_information / (cluster_entropy + 1e-12), cramers_v
    index = pd.Index(records, name="variable", tupleize_cols=False)
    table = pd.DataFrame(records.values(), index, ["information", "cramers_v"])
    return table.clip(0, 1).sort_values("information", ascending=False, kind="stable")
