"""Standard errors, intervals, selection frequencies and stability, by the bootstrap."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from mixzoo.core.arrays import Array
from mixzoo.core.errors import FitError, MixzooError
from mixzoo.core.messages import Argument
from mixzoo.core.validation import RandomState, resolve_seed, validate_choice, validate_integer
from mixzoo.datasets.weights import RowWeights
from mixzoo.inference.bayes.relabel import solve_assignments
from mixzoo.inference.em.steps import compute_memberships
from mixzoo.inference.groups.search import match_group_clusters
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.results import Fit
from mixzoo.inference.search.multistart import Search
from mixzoo.inference.summary import Summarized, Summary, format_table_head
from mixzoo.inference.uncertainty.intervals import is_continuous, summarize_draws
from mixzoo.inference.uncertainty.replicate_labels import label_replicates
from mixzoo.inference.uncertainty.replicates import (
    create_refit_search,
    create_simulation_template,
    get_weighted_data,
    refit_replicate,
    run_replicates,
)
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.parameters.batch import ParameterBatch
from mixzoo.models.parameters.labels import DERIVED, ORDERING, create_index, validate_parameter

MAX_MATCHING_ROWS = 20_000  # on which a replicate's clusters are matched to the fit's


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Summarized):
    """The result of `bootstrap`.

    Attributes
    ----------
    estimates, replicates
        `Fit.params`, and the same for each `replicate`, with its clusters matched to the fit's.
    jaccard
        For each replicate and cluster, the Jaccard index of its rows under the fit and under the replicate.
    """

    kind: str
    estimates: xr.Dataset
    replicates: xr.Dataset
    jaccard: pd.DataFrame
    n_failed: int
    random_state: int

    def intervals(self, level: float = 0.95) -> pd.DataFrame:
        """Each continuous parameter's `estimate`, `se` and percentile interval."""
        tables, level = {}, float(validate_parameter("level", level, (), 0, 1))
        for name, draws in self.replicates.data_vars.items():
            if is_continuous(self.estimates[name]):
                table = summarize_draws(draws.to_numpy(), [draws[dim].to_numpy() for dim in draws.dims[1:]], level)
                tables[name] = table.assign(mean=self.estimates[name].to_numpy().ravel())
        table = pd.concat(tables, names=["parameter"]).rename(columns={"mean": "estimate", "sd": "se"})
        return table.dropna(subset="estimate")

    @property
    def table(self) -> pd.DataFrame:
        """`intervals` at 95%."""
        return self.intervals()

    @property
    def frequencies(self) -> pd.DataFrame:
        """How often each value of a mode, central ordering or other discrete parameter was selected."""
        records = []
        for name, draws in self.replicates.data_vars.items():
            if is_continuous(self.estimates[name]):
                continue
            values = np.concatenate([self.estimates[name].to_numpy()[np.newaxis], draws])
            clusters, *axis_labels = (draws[dim].values for dim in draws.dims[1:])
            if ORDERING in self.estimates[name].attrs:
                values = np.array([[" > ".join(map(str, ordering)) for ordering in run] for run in values], object)
                axis_labels.pop()
            for cluster, *indices in np.ndindex(values.shape[1:]):
                estimate, *replicated = values[:, cluster, *indices]
                element = ", ".join(str(labels[index]) for labels, index in zip(axis_labels, indices, strict=True))
                for value, frequency in pd.Series(replicated).value_counts(normalize=True).items():
                    records.append((name, element, clusters[cluster], value, frequency, value == estimate))
        return pd.DataFrame(records, columns=["parameter", "of", "cluster", "value", "frequency", "estimate"])

    @property
    def stability(self) -> pd.DataFrame:
        """Each cluster's mean Jaccard index, and how often it `dissolved`, with an index below a half (Hennig 2007)."""
        return pd.DataFrame({"jaccard": self.jaccard.mean(), "dissolved": (self.jaccard < 0.5).mean()})

    def summary(self) -> Summary:
        uncertain = self.frequencies.query("estimate and frequency < 0.95").drop(columns="estimate")
        derived_names = [name for name, parameter in self.estimates.data_vars.items() if DERIVED in parameter.attrs]
        uncertain = uncertain[~uncertain["parameter"].isin(derived_names)].reset_index(drop=True)
        return Summary(
            f"{self.kind.capitalize()} bootstrap of {len(self.jaccard):,} replicates ({self.n_failed} more failed)",
            self.stability.round(3),
            *format_table_head(self.table, "table"),
            *(
                ["Estimates selected in under 95% of replicates:", uncertain.head(30).round(3)]
                if len(uncertain)
                else []
            ),
        )


def bootstrap(
    fit: Fit,
    n_replicates: int = 500,
    *,
    kind: str = "nonparametric",
    n_init: int = 6,
    random_state: RandomState = None,
    n_jobs: int | None = None,
) -> Bootstrap:
    """Refit resampled data, to estimate the uncertainty of the parameters and the stability of the clusters.

    Parameters
    ----------
    kind
        ``"nonparametric"`` resamples the rows, each with any sampling weight, or a survey's primary sampling units
        within its strata. ``"parametric"`` simulates from the fit, with the data's missing values and sampling weights.
    n_init
        Independent starts for each replicate, besides the run from the fit's parameters.
    """
    problem, seed = get_weighted_data(fit), resolve_seed(random_state)
    is_parametric = validate_choice("kind", kind, ("nonparametric", "parametric")) == "parametric"
    training_data = fit.training_data
    assert training_data is not None
    if is_parametric and training_data.structure is not None:
        raise MixzooError(
            t"Simulated rows have no strata or primary sampling units; use {Argument('kind', 'nonparametric')}.",
            value=kind,
        )
    with numeric_context():
        matching_rows = problem
        if len(problem) > MAX_MATCHING_ROWS:
            matching_rows = problem.subsample(MAX_MATCHING_ROWS, np.random.default_rng(seed))
        reference_memberships = compute_memberships(matching_rows, fit.param_batch)[0][0]
        context = _Context(
            source=create_simulation_template(problem) if is_parametric else problem,
            is_parametric=is_parametric,
            survey=(training_data.row_weights, training_data.unique_rows.inverse_indices)
            if training_data.structure
            else None,
            search=create_refit_search(fit, problem),
            estimate=fit.param_batch,
            n_init=validate_integer("n_init", n_init, 0),
            matching_rows=matching_rows,
            reference_memberships=reference_memberships * matching_rows.counts,
            reference_labels=_label_rows(problem, reference_memberships),
        )
    results = run_replicates("Bootstrap", _run_replicate, context, n_replicates, seed, n_jobs)
    param_batches, jaccard = zip(*results, strict=True)
    estimates = fit.params
    replicates = label_replicates(fit, estimates, ParameterBatch.join(param_batches))
    jaccard_table = pd.DataFrame(jaccard, columns=create_index(fit.clusters).rename("cluster"))
    return Bootstrap(kind, estimates, replicates, jaccard_table, n_replicates - len(results), seed)


class _Context(NamedTuple):
    """The data that every replicate receives."""

    source: WeightedData
    is_parametric: bool
    survey: tuple[RowWeights, Array] | None  # with strata or PSUs: the weights, and the rows' indices in `source`
    search: Search
    estimate: ParameterBatch
    n_init: int
    matching_rows: WeightedData
    reference_memberships: Array  # (cluster, row) of `matching_rows` under `estimate`, times their counts
    reference_labels: Array


def _run_replicate(context: _Context, rng: np.random.Generator) -> tuple[ParameterBatch, Array]:
    """The refitted parameters, with clusters matched to those of the estimate, and each cluster's Jaccard index."""
    if context.is_parametric:
        problem = context.source.simulate_replicate(context.estimate.take(0), rng).merge_duplicate_rows()
    elif context.survey is not None:
        problem = resample_survey(context.source, *context.survey, rng)
    else:
        problem = _resample_units(context.source, rng)
    param_batch = refit_replicate(context.search, problem, context.estimate, context.n_init, rng).param_batch
    param_batch = replace(param_batch, weights=problem.blocks.get_effective_weights(param_batch.weights))
    param_batch = match_group_clusters(
        context.matching_rows, param_batch, context.reference_memberships / context.matching_rows.counts
    )
    memberships = compute_memberships(context.matching_rows, param_batch)[0][0]
    counts, constraints = context.matching_rows.counts, context.matching_rows.label_constraints
    overlap = context.reference_memberships @ memberships.T
    if constraints is not None:
        groups = constraints.group_clusters()
        overlap[np.not_equal.outer(groups, groups)] = -np.inf
    order = solve_assignments(overlap[np.newaxis])
    label_count = problem.n_clusters + 1
    cells = context.reference_labels * label_count + _label_rows(problem, memberships[order[0]])
    confusion = np.bincount(cells, counts, label_count**2).reshape(label_count, label_count)
    unions = confusion.sum(axis=0) + confusion.sum(axis=1) - confusion.diagonal()
    jaccard = confusion.diagonal() / np.maximum(unions, 1e-300)
    return param_batch.reorder(order), jaccard[:-1]


def _label_rows(problem: WeightedData, memberships: Array) -> Array:
    """The most probable cluster of each row of `memberships` (cluster, row), or the number of clusters for noise."""
    return np.asarray(problem.blocks.get_component_weights(memberships.T).argmax(axis=1))


def _resample_units(problem: WeightedData, rng: np.random.Generator) -> WeightedData:
    """Draw as many units as the data have, with replacement. Each keeps its weight, scaled to the same total."""
    units = problem.get_sampling_units()
    unit_count = units.counts.sum()
    if unit_count == len(units.counts):  # uniform indices are several times faster than a binomial for each unit
        draws = np.bincount(rng.integers(unit_count, size=unit_count), minlength=unit_count)
    else:
        draws = rng.multinomial(unit_count, units.counts / unit_count)
    return _reweight_rows(problem, np.bincount(units.row_indices, draws * units.weights, len(problem)))


def resample_survey(
    problem: WeightedData, row_weights: RowWeights, row_indices: Array, rng: np.random.Generator
) -> WeightedData:
    weights, unit_counts, structure = row_weights
    assert structure is not None
    assert unit_counts is not None
    resampled_weights = (weights * structure.sample_multipliers(unit_counts, rng))[weights > 0]
    if not resampled_weights.any():
        raise FitError("The replicate has no row of positive weight.")
    return _reweight_rows(problem, np.bincount(row_indices, resampled_weights, len(problem)))


def _reweight_rows(problem: WeightedData, counts: Array) -> WeightedData:
    counts = counts * (problem.total_weight / counts.sum())
    return problem.take(np.flatnonzero(counts), counts[counts > 0])
