"""`fit_three_step`: distal outcomes and covariates of fixed clusters."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.core.validation import validate_choice
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.results import Fit
from mixzoo.inference.three_step.analysis import Analysis
from mixzoo.inference.three_step.classification import Classification
from mixzoo.inference.three_step.covariates import CovariateModel
from mixzoo.inference.three_step.measurement import Measurement
from mixzoo.inference.three_step.outcomes import create_outcome
from mixzoo.inference.three_step.result import METHOD_TITLES, ThreeStep, create_sorted_index
from mixzoo.inference.three_step.structural import StructuralModel
from mixzoo.inference.three_step.variables import read_outcome_types, read_variables
from mixzoo.models.parameters.labels import create_index


def fit_three_step(
    fit: Fit,
    outcome: Any = None,
    covariates: Any = None,
    method: str = "bch",
    *,
    assignment: str = "modal",
    outcome_type: str | Mapping[Hashable, str] | None = None,
    reference: Hashable = None,
) -> ThreeStep:
    """Relate the clusters of `fit` to other variables, correcting for classification error. They do not change.

    Each outcome has a separate model, and the covariates have one together. A row with a missing value is left out
    of that model only. The standard errors honour the fit's weights and design, and include its uncertainty.

    Parameters
    ----------
    outcome
        Distal outcomes: a Series or DataFrame, matched by row label, or an array.
    covariates
        Predictors of the cluster in a multinomial logit, given likewise. Text columns become indicators.
    method
        ``"bch"`` assumes no distribution for an outcome. ``"ml"`` and ``"two-step"`` assume that it is normal,
        Poisson or categorical within a cluster.
    assignment
        ``"modal"`` assigns each row to its most probable cluster, and ``"proportional"`` to all clusters by their
        probabilities. The two-step estimator assigns no rows.
    outcome_type
        ``"continuous"``, ``"binary"``, ``"categorical"`` or ``"count"``, or a mapping from outcome to type.
        By default it is inferred from the values.
    reference
        The cluster that the covariates' log-odds are against; by default the first.
    """
    validate_choice("method", method, METHOD_TITLES)
    validate_choice("assignment", assignment, ("modal", "proportional"))
    if outcome is None and covariates is None:
        raise MixzooError(t"Give {Argument('outcome')}, {Argument('covariates')} or both.")
    with numeric_context():
        measurement = Measurement.from_fit(fit)
        reference_index = _find_reference_index(fit, reference)
        models: list[tuple[StructuralModel, Array]] = []
        outcome_types = {}
        if outcome is not None:
            frame = _read_included_rows("outcome", outcome, measurement)
            declared_types = read_outcome_types(outcome_type, frame.columns)
            for name, column in frame.items():
                is_observed = column.notna().to_numpy() & (measurement.weights > 0)
                model = create_outcome(column[is_observed], declared_types.get(name))
                outcome_types[name] = model.outcome_type
                models.append((model, is_observed))
        if covariates is not None:
            if fit.n_clusters == 1:
                raise MixzooError(t"{Argument('covariates')} predict the cluster, so the fit needs at least 2, not 1.")
            frame = _read_included_rows("covariates", covariates, measurement)
            is_observed = frame.notna().to_numpy().all(axis=1) & (measurement.weights > 0)
            weights = measurement.weights[is_observed]
            models.append((CovariateModel.from_frame(frame[is_observed], weights, reference_index), is_observed))

        assignment_rule = None if method == "two-step" else assignment
        classification = Classification.from_measurement(measurement, assignment_rule)
        analyses = [Analysis.run(model, is_observed, classification, method) for model, is_observed in models]
        covariance = _compute_covariance(analyses, classification)

    notes = [_describe_rows(analysis, measurement, method) for analysis in analyses]
    notes += filter(None, [measurement.training_data.describe_weights(), *measurement.notes])
    for analysis in analyses:
        notes += analysis.report_problems()
    estimates, covariance = _tabulate_estimates(analyses, fit.clusters, covariance)
    names = create_index(measurement.names)
    return ThreeStep(
        method,
        assignment_rule,
        fit.clusters,
        fit.clusters[reference_index],
        outcome_types,
        pd.DataFrame(classification.matrix, names.rename("cluster"), names.rename("assigned"))
        if assignment_rule
        else None,
        estimates,
        covariance,
        measurement.training_data.row_weights.count_degrees_of_freedom(),
        tuple(notes),
    )


def _find_reference_index(fit: Fit, reference: Hashable) -> int:
    if reference is not None and reference not in fit.clusters:
        raise MixzooError(
            t"{Argument('reference')} must be one of the clusters {format_values(fit.clusters)}, not {reference!r}.",
            value=reference,
        )
    return 0 if reference is None else fit.clusters.index(reference)


def _read_included_rows(parameter: str, values: Any, measurement: Measurement) -> pd.DataFrame:
    return read_variables(parameter, values, measurement.fit.index)[measurement.training_data.weights > 0]


def _compute_covariance(analyses: list[Analysis], classification: Classification) -> Array:
    """The sandwich covariance of the stacked equations of all three steps, from each row's influence."""

    def differentiate(membership_changes: Array, log_likelihood_changes: Array) -> Array:
        changes = classification.differentiate(membership_changes), log_likelihood_changes
        return np.hstack([analysis.solution.differentiate(*changes) @ analysis.sensitivity for analysis in analyses])

    measurement, joint_influence = classification.measurement, classification.compute_influence()
    influence = np.hstack(
        [
            (analysis.solution.scores + joint_influence @ analysis.solution.joint_derivatives.T) @ analysis.sensitivity
            for analysis in analyses
        ]
    )
    influence += measurement.compute_influence(differentiate)
    status = np.concatenate([analysis.status for analysis in analyses])
    influence[:, (status == "boundary") | (status == "fixed")] = 0
    covariance = measurement.training_data.row_weights.compute_total_covariance(influence)
    covariance[status == "not identified"] = covariance[:, status == "not identified"] = np.nan
    return covariance


def _describe_rows(analysis: Analysis, measurement: Measurement, method: str) -> str:
    missing_count = np.count_nonzero(measurement.weights) - analysis.row_count
    missing = f"; {missing_count:,} more with a missing value left out" if missing_count else ""
    if missing_count and method != "bch" and not analysis.model.is_conditional:
        missing += ", which this method assumes to be unrelated to the cluster"
    return f"{analysis.model.title}: {analysis.row_count:,} rows{missing}."


def _tabulate_estimates(
    analyses: list[Analysis], clusters: tuple[Hashable, ...], covariance: Array
) -> tuple[pd.DataFrame, Array]:
    """The estimates grouped by parameter, and their `covariance` in that order."""
    quantities = [quantity for analysis in analyses for quantity in analysis.quantities]
    keys = [(quantity.parameter, quantity.of, cluster) for quantity in quantities for cluster in clusters]
    if repeated_keys := [key for key, count in Counter(keys).items() if count > 1]:
        raise DataError(f"More than one variable or term is called {repeated_keys[0][1]!r}; rename one.")
    status = np.concatenate([analysis.status for analysis in analyses])
    columns = {
        "estimate": np.concatenate([quantity.values for quantity in quantities]),
        "status": np.where(np.isnan(covariance.diagonal()), "not identified", status),
        "minimum": np.repeat([quantity.low for quantity in quantities], len(clusters)),
        "maximum": np.repeat([quantity.high for quantity in quantities], len(clusters)),
        "tested_variable": np.array([quantity.tested_variable for quantity in quantities]).repeat(len(clusters)),
    }
    index, order = create_sorted_index(keys, ["parameter", "of", "cluster"])
    table = pd.DataFrame({name: values[order] for name, values in columns.items()}, index)
    return table, covariance[np.ix_(order, order)]
