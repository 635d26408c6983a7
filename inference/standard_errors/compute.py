"""`compute_standard_errors`: from a fit to the covariance of its reported parameters, by the delta method."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Advice, Argument
from mixzoo.core.validation import validate_choice
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.standard_errors.information import Information, Inverse, compute_information
from mixzoo.inference.standard_errors.intervals import compute_link_derivatives
from mixzoo.inference.standard_errors.partition_sums import Moments, sum_moments
from mixzoo.inference.standard_errors.reported import ReportedParams, compute_priors
from mixzoo.inference.standard_errors.result import BOUNDARY, ESTIMATED, FIXED, NOT_IDENTIFIED, PLUG_IN, StandardErrors
from mixzoo.inference.uncertainty.training_rows import get_weighted_data
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.capabilities import HasScore

if TYPE_CHECKING:
    from mixzoo.inference.results import Fit

METHODS = ("observed", "empirical", "sandwich")
MAX_PARAMS = 5000
MAX_MATRIX_VALUES = 500_000_000  # of the rows' scores, and of the reported parameters' derivatives
MAX_QUICK_PARAMS, MAX_QUICK_COST = 400, 2e8  # a few seconds at most
BOOTSTRAP_ADVICE = Advice("use mz.bootstrap", "use mz.bootstrap in Python")


@runtime_checkable
class HasPartitions(Protocol):
    def open_partitions(self) -> WeightedData:
        """The training rows of a `PartitionedFit`."""


def compute_standard_errors(
    fit: "Fit",  # noqa: UP037
    method: str | None = None,
    *,
    reference: Hashable | None = None,
) -> StandardErrors:
    """Standard errors and intervals of every continuous parameter, from the information matrix.

    Parameters
    ----------
    method
        ``"observed"`` inverts the negative Hessian of the log-likelihood, and ``"empirical"`` the sum of the outer
        products of the rows' scores. ``"sandwich"`` combines them, so it holds under a survey design or a
        misspecified model. The default is the sandwich under sampling weights or a design, and otherwise observed.
    reference
        The cluster against which the log-odds of covariates are taken; by default the first.
    """
    problem = fit.open_partitions() if isinstance(fit, HasPartitions) else get_weighted_data(fit)
    training_data, default_method = fit.training_data, "sandwich" if fit.weight_kind == "sampling" else "observed"
    method = validate_choice("method", method or default_method, METHODS)
    reference_index = find_reference_index(fit, reference)
    check_has_information(fit, problem)
    with numeric_context():
        reported = ReportedParams(fit, reference_index)
        check_size(fit.n_params, max(0 if problem.is_partitioned else len(problem), len(reported.estimates)))
        information = compute_information(problem, fit.param_batch)
        inverse = information.invert("empirical" if method == "empirical" else "observed")
        covariance = inverse.matrix
        if method == "sandwich":
            scores = information.score_moments or information.row_scores
            covariance = covariance @ _compute_total_covariance(fit, scores) @ covariance
        jacobian, ranges = reported.compute_jacobian(problem, information.chart), reported.get_ranges()
        statuses = _classify_params(reported.estimates, ranges, jacobian, information, inverse)
        if fit.is_identified is False and information.is_boundary.any():
            # Holding an estimate on the boundary can hide the ridge of equally likely ones that ends there.
            statuses[statuses == ESTIMATED] = NOT_IDENTIFIED
        statuses[reported.find_plug_in_params()] = PLUG_IN
        factor = np.nan_to_num(jacobian) @ _factorize(covariance, information.scale)
        if fit.blocks.weight_model is not None:
            factor = np.hstack([factor, _compute_covariate_factor(fit, problem, len(factor))])
    factor[statuses != ESTIMATED] = 0
    is_defined = ~np.isnan(reported.estimates)
    caveats = {
        "The fit had not converged.": not fit.converged and fit.method == "em",
        "They ignore the survey design.": method != default_method == "sandwich",
        "They are conditional on the modes and central orderings; the bootstrap gives the uncertainty of those.": any(
            getattr(spec.constraint, "is_discrete", False) and spec.dims
            for model in fit.blocks.models
            for spec in model.parameter_specs.values()
        ),
        "They are conditional on the estimates that were made before the mixture.": PLUG_IN in statuses,
    }
    return StandardErrors(
        method,
        reported.create_index()[is_defined].to_frame(index=False),
        reported.estimates[is_defined],
        factor[is_defined],
        ranges[:, is_defined],
        statuses[is_defined],
        training_data.row_weights.count_degrees_of_freedom() if training_data and method == "sandwich" else np.inf,
        tuple(text for text, applies in caveats.items() if applies),
    )


def is_quick(fit: "Fit") -> bool:  # noqa: UP037
    """Whether a summary can afford the standard errors of `fit`, which has its training data."""
    if fit.is_partitioned:
        return False
    problem = get_weighted_data(fit)
    has_scores = all(isinstance(model, HasScore) for model in fit.blocks.without_covariates.models)
    run_count = 2 * fit.n_params if has_scores else fit.n_params**2
    value_count = sum(variable.size for variable in fit.params.data_vars.values())
    return fit.n_params <= MAX_QUICK_PARAMS and run_count * (problem.iteration_cost + 10 * value_count) < MAX_QUICK_COST


def find_reference_index(fit: "Fit", reference: Hashable | None) -> int:  # noqa: UP037
    if reference is not None and reference not in fit.clusters:
        raise MixzooError(
            t"{Argument('reference')} must be one of the clusters {format_values(fit.clusters)}, not {reference!r}.",
            value=reference,
        )
    return 0 if reference is None else fit.clusters.index(reference)


def check_has_information(fit: "Fit", problem: WeightedData) -> None:  # noqa: UP037
    reasons = {
        "CEM does not maximize the likelihood": fit.method == "cem",
        "this family has no true likelihood": problem.has_pseudo_likelihood,
        "the likelihood of these data can only be simulated": fit.loglik_se > 0 or np.isinf(problem.iteration_cost),
    }
    for reason, applies in reasons.items():
        if applies:
            raise MixzooError(
                t"The fit has no information matrix, since {reason}; {BOOTSTRAP_ADVICE}.", parameter="fit"
            )


def check_size(param_count: int, row_count: int) -> None:
    if param_count > MAX_PARAMS or param_count * row_count > MAX_MATRIX_VALUES:
        raise MixzooError(
            t"Standard errors are limited to {MAX_PARAMS:,} parameters, and to {MAX_MATRIX_VALUES:,} derivatives. This"
            t" fit has {param_count:,} and {param_count * row_count:,}; {BOOTSTRAP_ADVICE}.",
            parameter="fit",
        )


def _compute_total_covariance(fit: "Fit", scores: Array | Moments) -> Array:  # noqa: UP037
    if isinstance(scores, Moments):
        return scores.compute_total_covariance(fit.n_obs, fit.weight_kind == "sampling")
    data = fit.training_data
    assert data is not None
    return data.row_weights.compute_total_covariance(scores, data.unique_rows.inverse_indices)


def _factorize(covariance: Array, scale: Array) -> Array:
    """F such that F F' is `covariance`, whose entries have about the size of the inverse products of `scale`."""
    eigenvalues, eigenvectors = np.linalg.eigh(covariance * np.outer(scale, scale))
    return np.asarray(eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)) / scale[:, np.newaxis])


def _compute_covariate_factor(fit: "Fit", problem: WeightedData, param_count: int) -> Array:  # noqa: UP037
    """The variation of the weights, which are the first parameters, that is due to the sampling of the covariates."""
    params, total_weight = fit.param_batch.take(0), problem.total_weight

    def compute_deviations(rows: WeightedData) -> Array:
        return np.asarray((compute_priors(rows, params) - params.weights) / total_weight)

    deviations = sum_moments(problem, compute_deviations) if problem.is_partitioned else compute_deviations(problem)
    factor = _factorize(_compute_total_covariance(fit, deviations), np.ones(fit.n_clusters))
    return np.pad(factor, [(0, param_count - fit.n_clusters), (0, 0)])


def _classify_params(
    estimates: Array, ranges: Array, jacobian: Array, information: Information, inverse: Inverse
) -> Array:
    """The status of each reported parameter."""
    link_derivatives, is_bounded = compute_link_derivatives(estimates, *ranges), np.isfinite(ranges).all(axis=0)
    is_constant = abs(jacobian).max(axis=1, initial=0) <= 1e-10 * abs(estimates)
    is_at_limit = ~np.isfinite(link_derivatives * estimates) | (is_bounded & (link_derivatives > 1e9))
    # A parameter is on the boundary if it moves, on the scale of its link, with a coordinate that is.
    sensitivities = abs(jacobian[:, information.is_boundary]).sum(axis=1)
    is_unbounded = np.isinf(ranges).all(axis=0)
    sensitivities *= np.where(is_unbounded, 1 / abs(jacobian).max(axis=1, initial=0), link_derivatives)
    is_boundary = (sensitivities > 0.1) | (is_at_limit & (information.is_boundary.any() | ~is_constant))
    is_boundary &= (len(information.chart.weight_indices) > 0) | (np.arange(len(estimates)) > 0)
    null_components = np.linalg.norm(jacobian @ inverse.null_space, axis=1)
    is_undetermined = null_components > 1e-4 * np.linalg.norm(jacobian / information.scale, axis=1)
    return np.select([is_boundary, is_constant, is_undetermined], [BOUNDARY, FIXED, NOT_IDENTIFIED], ESTIMATED)
