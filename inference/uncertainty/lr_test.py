"""The parametric bootstrap likelihood-ratio test of K against K + 1 clusters (McLachlan 1987), or a larger family."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.core.validation import RandomState, resolve_seed, validate_integer
from mixzoo.inference.em.runs import Runs
from mixzoo.inference.em.steps import compute_memberships
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.results import Fit
from mixzoo.inference.search.multistart import Search
from mixzoo.inference.search.perturbation import Perturber
from mixzoo.inference.summary import Summarized, Summary
from mixzoo.inference.uncertainty.predictive_checks import compute_p_value
from mixzoo.inference.uncertainty.replicates import (
    create_refit_search,
    create_simulation_template,
    get_dimension_reference,
    get_weighted_data,
    refit_replicate,
    run_replicates,
)
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.blocks import IndependentBlocks
from mixzoo.models.capabilities import HasNestedModels
from mixzoo.models.parameters.batch import ParameterBatch


@dataclass(frozen=True, eq=False, repr=False)
class RatioTest(Summarized):
    """The result of `lr_test`: twice the log-likelihood ratio of the data, and of each of the `replicates`."""

    model: str
    n_clusters: int
    statistic: float
    replicates: Array
    n_failed: int
    random_state: int
    is_design_adjusted: bool = False  # whether each statistic was divided by its design effect
    alternative: str | None = None  # the larger model; None if that has one more cluster

    def describe_hypotheses(self) -> str:
        if self.alternative is None:
            return f"{self.n_clusters} against {self.n_clusters + 1} clusters"
        return f"{self.model} against {self.alternative}"

    @property
    def p_value(self) -> float:
        return float(compute_p_value(np.array(self.statistic), self.replicates))

    def summary(self) -> Summary:
        is_minimal = self.p_value * (len(self.replicates) + 1) < 1.5
        remark = ", the smallest possible with this many replicates" if is_minimal else ""
        hypotheses = f"{self.n_clusters} against {self.n_clusters + 1} {self.model} clusters"
        if self.alternative is not None:
            hypotheses = f"{self.describe_hypotheses()}, with {self.n_clusters} cluster{'s' * (self.n_clusters > 1)}"
        return Summary(
            f"Bootstrap likelihood-ratio test of {hypotheses}",
            f"statistic {self.statistic:.2f}; 95% of replicates are below {np.quantile(self.replicates, 0.95):.2f}",
            *["Survey design: each statistic is divided by its design effect"] * self.is_design_adjusted,
            f"p = {self.p_value:.3g}{remark}",
            f"{len(self.replicates):,} replicates, and {self.n_failed} that failed",
        )


def lr_test(
    fit: Fit,
    n_replicates: int = 199,
    *,
    alternative: Fit | None = None,
    n_init: int = 12,
    random_state: RandomState = None,
    n_jobs: int | None = None,
) -> RatioTest:
    """Test the fit's number of clusters against one more. Replicates keep the missing values and covariates.

    With `alternative`, test the fit's family against a larger one instead: `alternative` is a fit to the same data,
    with the same number of clusters, of a family that contains the fit's.

    The data and each replicate get the same search for the larger model, or the test would be biased:
    `n_init` starts, half of them independent and half from the smaller model's clusters.

    Under sampling weights a replicate has one simulated row for each row, with that row's weight, and each
    statistic is divided by its design effect, which allows for weights that depend on the values. That of the data
    also allows for any strata and primary sampling units.
    """
    problem, seed = get_weighted_data(fit), resolve_seed(random_state)
    if problem.label_constraints is not None or fit.method == "cem":
        raise MixzooError("The test needs a maximum-likelihood fit without known labels.", parameter="fit")
    is_adjusted = problem.sampling_units is not None
    larger = None if alternative is None else _LargerFamily.from_fits(fit, alternative)
    with numeric_context():
        search, template = create_refit_search(fit, problem), create_simulation_template(problem)
        n_init = validate_integer("n_init", n_init, 2, 1000)
        context = _Context(search, template, fit.param_batch, n_init, is_adjusted, larger)
        observed = template if is_adjusted else problem
        statistic = _compute_statistic(context, observed, np.random.default_rng([seed, 0]), fit.training_data)
    replicates = run_replicates("Likelihood-ratio test", _simulate_statistic, context, n_replicates, seed, n_jobs)
    failed_count = n_replicates - len(replicates)
    test = RatioTest(fit.model.name, fit.n_clusters, statistic, np.array(replicates), failed_count, seed, is_adjusted)
    return test if alternative is None else replace(test, alternative=alternative.model.name)


class _LargerFamily(NamedTuple):
    """The component models under the two hypotheses, and whether each block has the same family under both."""

    null_blocks: IndependentBlocks
    blocks: IndependentBlocks
    is_unchanged: tuple[bool, ...]

    @classmethod
    def from_fits(cls, fit: Fit, alternative: Fit) -> _LargerFamily:
        """Raises unless `alternative` is a fit to the same data whose model contains that of `fit`."""
        if not isinstance(alternative, Fit):
            message = f"alternative must be the result of mz.fit with the larger family, not {alternative!r}."
            raise MixzooError(message, parameter="alternative")
        if (alternative.n_clusters, alternative.model.noise) != (fit.n_clusters, fit.model.noise):
            message = f"alternative must have the fit's number of clusters, {fit.n_clusters}, and its setting of noise."
            raise MixzooError(message, parameter="alternative")
        arrays = [(*problem.rows, problem.counts) for problem in map(get_weighted_data, (fit, alternative))]
        if len(arrays[0]) != len(arrays[1]) or not all(
            map(partial(np.array_equal, equal_nan=True), *arrays, strict=True)
        ):
            message = "alternative must be fitted to the same data, with the same blocks, weights and covariates."
            raise MixzooError(message, parameter="alternative")
        families = zip(*(map(repr, result.model.list_families()) for result in (fit, alternative)), strict=False)
        larger = cls(fit.blocks, alternative.blocks, tuple(first == second for first, second in families))
        if larger.convert_params(fit.param_batch) is None or alternative.n_params <= fit.n_params:
            raise MixzooError(
                f"{alternative.model.name} does not contain {fit.model.name} with further parameters;"
                " compare them with mz.select.",
                parameter="alternative",
            )
        return larger

    def convert_params(self, null: ParameterBatch) -> ParameterBatch | None:
        """The parameters `null` under the larger family, or None if it does not contain them."""
        block_params = []
        for index, (model, nested) in enumerate(zip(self.blocks.models, self.null_blocks.models, strict=True)):
            params = null.block_params[index]
            if index < len(self.is_unchanged) and self.is_unchanged[index]:
                block_params.append(params)
            elif isinstance(model, HasNestedModels) and (converted := model.convert_nested_params(nested, params)):
                block_params.append(converted)
            else:
                return None
        return ParameterBatch(null.weights, tuple(block_params))


class _Context(NamedTuple):
    """The data that every replicate receives."""

    search: Search
    template: WeightedData
    estimate: ParameterBatch  # under the null hypothesis
    n_init: int
    is_adjusted: bool
    larger_family: _LargerFamily | None  # None to test against one more cluster


def _simulate_statistic(context: _Context, rng: np.random.Generator) -> float:
    return _compute_statistic(context, context.template.simulate_replicate(context.estimate.take(0), rng), rng)


def _compute_statistic(
    context: _Context, sample: WeightedData, rng: np.random.Generator, source: EncodedData | None = None
) -> float:
    """Twice the log-likelihood ratio. If it is adjusted, `sample` must have one row for each sampled unit.

    `source` holds the rows of `sample` with their survey design, unless they were simulated.
    """
    search, n_init, problem = context.search, context.n_init, sample.merge_duplicate_rows()
    if (family := context.larger_family) is None:
        null = refit_replicate(search, problem, context.estimate, n_init // 4, rng)
        alternative = _fit_additional_cluster(context, problem, null, rng)
    else:
        null = refit_replicate(search, problem, context.estimate, n_init // 2, rng)
        start = family.convert_params(null.param_batch)
        assert start is not None
        alternative = refit_replicate(search, replace(problem, blocks=family.blocks), start, n_init // 2, rng)
    if alternative is None:
        return 0.0
    statistic = max(0.0, 2 * float(alternative.loglik[0] - null.loglik[0]))
    if context.is_adjusted and statistic > 0:

        def compute_ratios(rows: WeightedData) -> Array:
            """Each row's log-likelihood ratio."""
            larger_rows = rows if family is None else replace(rows, blocks=family.blocks)
            larger_logp = compute_memberships(larger_rows, alternative.param_batch)[1]
            return np.asarray(larger_logp[0] - compute_memberships(rows, null.param_batch)[1][0])

        statistic /= _compute_design_effect(sample.counts, compute_ratios(sample))
        if source is not None and source.structure is not None:
            statistic /= _compute_variance_ratio(source, compute_ratios(source.to_weighted_data(1, None)))
    return statistic


def _fit_additional_cluster(
    context: _Context, problem: WeightedData, null: Runs, rng: np.random.Generator
) -> Runs | None:
    """The best run with one more cluster than `null`, or None if every run is degenerate."""
    search, n_init = context.search, context.n_init
    larger_problem = problem.with_cluster_count(problem.n_clusters + 1, None)
    perturber = Perturber(larger_problem, rng)
    independent_starts = perturber.sample_starts(n_init // 2)
    warm_starts = perturber.sample_cluster_additions(
        compute_memberships(problem, null.param_batch)[0][0], n_init - n_init // 2
    )
    memberships, kind = map(np.concatenate, zip(independent_starts, warm_starts, strict=True))
    reference = get_dimension_reference(search, null.param_batch.repeat_clusters(larger_problem.n_clusters), n_init)
    runs = search.run_from_memberships(larger_problem, memberships, reference, kind, -np.inf, rng)
    return runs.select_best_run(larger_problem.n_clusters) if np.isfinite(runs.best_objective) else None


def _compute_variance_ratio(source: EncodedData, ratios: Array) -> float:
    """The factor by which strata and primary sampling units change the variance of the log-likelihood ratio."""
    row_weights = source.row_weights
    structured, independent = (
        weights.compute_total_covariance(ratios[:, np.newaxis], source.unique_rows.inverse_indices).item()
        for weights in (row_weights, row_weights._replace(structure=None))
    )
    return float(structured / independent) if min(structured, independent) > 0 else 1.0


def _compute_design_effect(counts: Array, ratios: Array) -> float:
    """Σ w² d² / Σ w d², where d is a row's log-likelihood ratio: Rao and Scott's correction in the fitted direction."""
    return float(np.average(counts, weights=counts * (np.square(ratios) + 1e-300)))
