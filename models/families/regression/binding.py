"""Fixing a regression's levels, design and units on the training data."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values
from mixzoo.datasets.tables.frames import require_columns
from mixzoo.models.families.gaussian.gaussian import estimate_resolution
from mixzoo.models.families.numeric import compute_location_and_scale
from mixzoo.models.families.regression.coefficients import CoefficientLayout
from mixzoo.models.families.regression.design import Design
from mixzoo.models.families.regression.encoder import RegressionEncoder, read_observations, read_responses
from mixzoo.models.families.regression.formula import INTERCEPT, Term, find_inputs, list_columns
from mixzoo.models.families.regression.predictors import MAX_TERMS, Predictors
from mixzoo.models.families.regression.responses.base import Response
from mixzoo.models.families.regression.responses.levels import OrdinalResponse

MAX_COEFFICIENTS = 1000  # of a cluster, over all linear predictors
MIN_EIGENVALUE = 1e-11  # of the standardized terms' second moments


class Specification(NamedTuple):
    """A `Regression` with its formulas parsed. `terms` include `shared_terms`, and any intercept comes first."""

    response_class: type[Response]
    responses: tuple[Term, ...]
    terms: tuple[Term, ...]
    shared_terms: tuple[Term, ...]
    offsets: tuple[Term, ...]
    random_terms: tuple[Term, ...]
    trials: str | int
    group: Hashable | None
    penalty: float

    def list_predictors(self) -> tuple[str, ...]:
        trials = (((self.trials, False),),) if isinstance(self.trials, str) else ()
        return list_columns(self.terms + self.offsets + self.random_terms + trials)


class Binding(NamedTuple):
    """The fields of `BaseRegressionModel`."""

    encoder: RegressionEncoder
    layout: CoefficientLayout
    response_location: float
    response_scale: float
    unit_size: int
    penalty: float
    rounding_variance: float


def bind_regression(specification: Specification, data: Any, unit_weights: Array) -> Binding:
    frame, sizes = read_observations(data, specification.group)
    columns = list(specification.list_predictors())
    require_columns(frame, columns)
    unit_indices = np.arange(len(unit_weights)).repeat(1 if sizes is None else sizes)
    responses = read_responses(frame, specification.responses)
    is_used = responses.notna().any(axis=1).to_numpy() & (unit_weights[unit_indices] > 0)
    is_used &= frame[columns].notna().all(axis=1).to_numpy()  # the encoder reports the others
    if not is_used.any():
        raise DataError(f"No row has both the response and all of {format_values(columns)}.")
    frame, responses, unit_indices = frame.loc[is_used, columns], responses[is_used], unit_indices[is_used]
    all_terms = specification.terms + specification.random_terms
    declared = {name for term in all_terms for factor in term for name in find_inputs(factor).categorical_columns}
    predictors, response = Predictors.from_frame(frame, declared), specification.response_class.from_frame(responses)
    frame, weights = predictors.decode(predictors.encode(frame), frame.index), unit_weights[unit_indices]
    (design, matrix), (offset_design, offsets), (random_design, _) = (
        Design.from_frame(terms, frame)
        for terms in (specification.terms, specification.offsets, specification.random_terms)
    )
    layout = _create_layout(specification, design, matrix, response, weights)
    if not specification.penalty:
        check_collinearity(layout.standardize_design(matrix), weights, design.names)
    values, location, scale, rounding_variance = response.encode(responses), 0.0, 1.0, 0.0
    if not response.is_discrete and not np.ptp(values) > 0:
        raise DataError(f"The response {responses.columns[0]!r} is constant.", column=responses.columns[0])
    if response.is_scaled:
        location, scale = (
            float(x[0]) for x in compute_location_and_scale(values - offsets.sum(axis=1, keepdims=True), weights)
        )
        location, scale = (location, scale) if layout.is_intercept.any() else (0.0, float(np.hypot(location, scale)))
        rounding_variance = float((estimate_resolution(values)[0] / scale) ** 2 / 12)
    encoder = RegressionEncoder(
        response,
        specification.responses,
        predictors,
        design,
        offset_design,
        random_design,
        specification.trials,
        specification.group,
    )
    used_units, unit_sizes = np.unique(unit_indices, return_counts=True)
    penalty = specification.penalty / np.log(max(unit_weights[used_units].sum(), 2))
    return Binding(encoder, layout, location, scale, int(np.median(unit_sizes)), float(penalty), rounding_variance)


def _create_layout(
    specification: Specification, design: Design, matrix: Array, response: Response, weights: Array
) -> CoefficientLayout:
    if len(design.names) > MAX_TERMS or len(design.names) * response.predictor_count > MAX_COEFFICIENTS:
        raise DataError(
            f"The formula has {len(design.names):,} terms and {len(design.names) * response.predictor_count:,}"
            f" coefficients; the limits are {MAX_TERMS} and {MAX_COEFFICIENTS:,}. For more, see CLERERegressor.",
            parameter="formula",
        )
    terms = [design.terms[index] for index in design.term_indices]
    is_intercept = np.array([term == INTERCEPT for term in terms])
    is_shared = np.array([term in specification.shared_terms for term in terms])
    means, deviations = compute_location_and_scale(matrix, weights)
    # Centring a term changes the model unless the intercept can absorb it in every cluster.
    is_centered = ~is_intercept & is_intercept.any() & (is_shared | ~is_shared[0]) & (deviations > 1e-12 * abs(means))
    scale = np.where(is_centered, deviations, np.hypot(means, deviations))
    return CoefficientLayout(
        is_shared,
        is_intercept,
        np.where(is_centered, means, 0),
        np.where(scale > 0, scale, 1),
        response.predictor_count,
        isinstance(response, OrdinalResponse),
    )


def check_collinearity(standardized: Array, weights: Array, names: tuple[str, ...]) -> None:
    """Raise `DataError` if the columns `names` of a `standardized` design are linearly dependent."""
    eigenvalues, eigenvectors = np.linalg.eigh(standardized.T * weights @ standardized / weights.sum())
    if eigenvalues[0] < MIN_EIGENVALUE:
        dependent = [name for name, loading in zip(names, eigenvectors[:, 0], strict=True) if abs(loading) > 1e-4]
        raise DataError(
            f"The terms {format_values(dependent)} are collinear, so their coefficients are not determined. Remove one,"
            " centre a variable before taking its powers, or set a penalty.",
            parameter="formula",
        )
