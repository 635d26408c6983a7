"""Step three: the BCH, ML and two-step estimators of a structural model, with their first-order expansions."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mixzoo.core.arrays import Array
from mixzoo.core.errors import ConvergenceWarning, FitError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.inference.three_step.classification import Classification
from mixzoo.inference.three_step.structural import Linearization, StructuralModel, sum_softmax_derivatives

MAX_ITERATIONS = 5000
TOLERANCE = 1e-9  # of the largest change in a posterior probability
MIN_INFORMATION = 1e-6  # for each unit of weight; a direction with less is not estimable
MIN_COMPONENT_PROPORTION = 1e-8


class Posteriors(NamedTuple):
    """What the two-step estimator needs to differentiate its equations with respect to the likelihoods."""

    row_indices: Array
    weights: Array
    probabilities: Array  # (component, row)
    features: Array  # (component, row, term)


@dataclass(frozen=True, eq=False)
class Solution:
    """The root of estimating equations, and their derivatives with respect to the results of steps one and two."""

    params: Array  # (component, term)
    scores: Array  # (row, parameter): each row's term in the equations, for a weight of 1
    inverse: Array  # (parameter, parameter): of minus the equations' Jacobian
    null_space: Array  # (parameter, direction)
    joint_derivatives: Array  # (parameter, (component, class)), with respect to the joint probabilities
    posteriors: Posteriors | None = None
    misfit: str = ""  # as from `StructuralModel.describe_misfit`

    def differentiate(self, joint_changes: Array, log_likelihood_changes: Array) -> Array:
        """The change (run, parameter) in the equations."""
        changes = joint_changes @ self.joint_derivatives.T
        if self.posteriors is not None:
            row_indices, weights, probabilities, features = self.posteriors
            products = log_likelihood_changes.take(row_indices, axis=2) * probabilities
            count_changes = (products - probabilities * products.sum(axis=1, keepdims=True)) * weights
            changes += np.hstack(list(count_changes.transpose(1, 0, 2) @ features))
        return np.asarray(changes)


def solve_bch(model: StructuralModel, row_indices: Array, classification: Classification) -> Solution:
    """Weight each row by its assignment times the inverse of the classification matrix (Vermunt 2010)."""
    weights, inverse_matrix = classification.measurement.weights[row_indices], np.linalg.inv(classification.matrix)
    component_weights = inverse_matrix.T @ classification.assignments[:, row_indices]
    counts = component_weights * weights
    _reject_empty_components(model, counts, classification)
    params = model.estimate_params(counts)
    terms = model.linearize(params, counts)
    scores = np.zeros((len(classification.measurement.weights), params.size))
    scores[row_indices] = _compute_scores(terms, component_weights)
    derivatives = -np.einsum("kjt,sk->ktjs", counts @ terms.features, inverse_matrix)
    joint_derivatives = classification.convert_matrix_derivatives(derivatives).reshape(params.size, -1)
    return Solution(params, scores, *_invert(terms.information, terms.is_free, weights.sum()), joint_derivatives)


def solve_likelihood(
    model: StructuralModel, row_indices: Array, classification: Classification, is_two_step: bool
) -> Solution:
    """Maximize the likelihood of the assigned classes (Vermunt 2010) or of the responses (Bakk and Kuha 2018).

    A row has one record for each class to which it is assigned.
    """
    measurement = classification.measurement
    classes, indices = np.nonzero(classification.assignments[:, row_indices])
    model, row_indices = model.take(indices), row_indices[indices]
    proportions = classification.assignments[classes, row_indices]
    weights = measurement.weights[row_indices] * proportions
    factors = classification.matrix if model.is_conditional else classification.joint_probabilities
    offsets = np.log(factors).take(classes, axis=1)
    if is_two_step:
        offsets += np.log(measurement.likelihoods.take(row_indices, axis=1))
    initial_counts = measurement.memberships.take(row_indices, axis=1) * weights
    _reject_empty_components(model, initial_counts, classification)
    params, probabilities = _run_em(model, offsets, weights, model.estimate_params(initial_counts))

    terms = model.linearize(params, probabilities * weights)
    record_sums = sparse.csr_array(
        (proportions, (row_indices, np.arange(len(classes)))), (len(measurement.weights), len(classes))
    )
    information = terms.information - sum_softmax_derivatives(probabilities, weights, terms.features, terms.gradients)
    indicators = np.broadcast_to(np.eye(factors.shape[1])[classes], (len(factors), len(classes), factors.shape[1]))
    derivatives = sum_softmax_derivatives(probabilities, weights, terms.features, indicators)
    derivatives = derivatives.reshape(-1, *factors.shape) / factors
    if model.is_conditional:
        derivatives = classification.convert_matrix_derivatives(derivatives)
    return Solution(
        params,
        record_sums @ _compute_scores(terms, probabilities),
        *_invert(information, terms.is_free, weights.sum()),
        derivatives.reshape(params.size, -1),
        Posteriors(row_indices, weights, probabilities, terms.features) if is_two_step else None,
        model.describe_misfit(params, probabilities * weights),
    )


def _run_em(model: StructuralModel, offsets: Array, weights: Array, params: Array) -> tuple[Array, Array]:
    """The parameters and the posterior probabilities (component, row), under fixed log-factors `offsets`."""
    previous = np.zeros(offsets.shape)
    for _ in range(MAX_ITERATIONS):
        logits = offsets + model.compute_log_density(params)
        probabilities = np.exp(logits - logits.max(axis=0))
        probabilities /= probabilities.sum(axis=0)
        if abs(probabilities - previous).max() < TOLERANCE:
            break
        params, previous = model.estimate_params(probabilities * weights, params), probabilities
    else:
        message = f"{model.title}: EM had not converged after {MAX_ITERATIONS:,} iterations."
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
    return params, probabilities


def _compute_scores(terms: Linearization, component_weights: Array) -> Array:
    return np.hstack(list((component_weights - terms.expected_weights)[..., np.newaxis] * terms.features))


def _invert(information: Array, is_free: Array, total_weight: float) -> tuple[Array, Array]:
    """A generalized inverse with zeros for the fixed parameters, and a basis of the null space."""
    left, singular_values, right = np.linalg.svd(information[np.ix_(is_free, is_free)])
    basis, is_estimable = np.eye(len(is_free))[:, is_free], singular_values > MIN_INFORMATION * total_weight
    inverse = right[is_estimable].T / singular_values[is_estimable] @ left[:, is_estimable].T
    return basis @ inverse @ basis.T, basis @ right[~is_estimable].T


def _reject_empty_components(model: StructuralModel, counts: Array, classification: Classification) -> None:
    sizes = counts.sum(axis=1)
    if len(indices := np.flatnonzero(sizes <= MIN_COMPONENT_PROPORTION * sizes.sum())):
        names = format_values(classification.measurement.names[index] for index in indices)
        raise FitError(
            t"{model.title}: the rows that have a value give cluster {names} an estimated size of"
            t" {sizes[indices[0]]:.2g}, so it has no estimate. Leave the variable out, or try another"
            t" {Argument('method')}."
        )
