"""The observed and empirical information of a mixture, and their generalized inverses."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.datasets.survey import sum_outer_products
from mixzoo.inference.em.steps import compute_loglik
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.standard_errors.chart import Chart
from mixzoo.inference.standard_errors.differences import compute_curvatures, compute_hessian, split_indices
from mixzoo.inference.standard_errors.partition_sums import Moments, sum_scores
from mixzoo.inference.standard_errors.scores import (
    Part,
    count_run_values,
    differentiate_rows,
    evaluate_params,
    list_parts,
)
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.capabilities import HasPenalty
from mixzoo.models.parameters.batch import ParameterBatch

BOUNDARY_OFFSET = 30.0  # on a logit or log scale, this reaches the limit of the range
BOUNDARY_TOLERANCE = 1e-3  # a limit at which the log-likelihood is lower by less than this is the estimate
SINGULAR_EIGENVALUE = 1e-9  # of an information matrix scaled to a diagonal of at most 1
MAX_FLAT_CURVATURE = 1e-2  # on that scale


class Inverse(NamedTuple):
    """A generalized inverse of an information matrix, with zeros for the coordinates on the boundary."""

    matrix: Array
    null_space: Array  # (coordinate, direction): the directions that the data do not determine


@dataclass(frozen=True, eq=False)
class Information:
    """The derivatives of the log-likelihood of `problem` in the coordinates of `chart`."""

    problem: WeightedData
    chart: Chart
    parts: list[Part]
    row_scores: Array  # (row, coordinate), for one copy of each row; empty for partitions
    score_derivatives: Array  # as from `differentiate_rows`
    score_moments: Moments | None = None  # for partitions

    @cached_property
    def empirical(self) -> Array:
        if self.score_moments is not None:
            return self.score_moments.products
        return sum_outer_products(self.row_scores, self.problem.counts)

    @property
    def total_score(self) -> Array:
        return self.problem.counts @ self.row_scores if self.score_moments is None else self.score_moments.total

    @cached_property
    def is_boundary(self) -> Array:
        """Whether the likelihood is highest at a limit of each coordinate, and lower at the other limit."""
        is_boundary = np.zeros(len(self.chart), bool)
        for part in self.parts:
            is_boundary[part.indices] = abs(part.jacobian).max(axis=1) < 1e-9  # at the limit, to rounding error
        candidates = np.flatnonzero(~is_boundary & (self.empirical.diagonal() < 1))
        if not len(candidates):
            return is_boundary
        threshold = self._compute_loglik(np.zeros((1, len(self.chart))))[0] - BOUNDARY_TOLERANCE
        for indices in split_indices(candidates, 2 * count_run_values(self.problem, self.chart)):
            with suppress(np.linalg.LinAlgError):  # a singular covariance is no maximum
                is_as_likely = self._compute_loglik(self.chart.create_offsets(indices, BOUNDARY_OFFSET)) > threshold
                is_boundary[indices] = np.not_equal(*np.split(is_as_likely, 2))
        return is_boundary

    def _compute_loglik(self, offsets: Array) -> Array:
        with numeric_context():
            return compute_loglik(self.problem, self.chart.to_param_batch(offsets))

    @cached_property
    def observed(self) -> Array:
        """The negative Hessian of the log-likelihood, plus that of any penalty. Boundary coordinates are 0."""
        hessian, is_free = self.score_derivatives.copy(), ~self.is_boundary
        hessian = np.where(np.isnan(hessian), hessian.T, hessian)
        with numeric_context():
            has_covariates = self.problem.blocks.weight_model is not None and len(self.chart.mixing_indices) > 0
            gradients = self.problem.sum_partitions(partial(_compute_gradients, self.chart, has_covariates))
            for part, gradient in zip(self.parts[has_covariates:], gradients, strict=True):
                if part.compute_gradient is not None and len(indices := part.indices[is_free[part.indices]]):
                    hessian[np.ix_(indices, indices)] += self._compute_chart_curvature(part, gradient, indices)
            if has_covariates and len(indices := self.parts[0].indices[is_free[self.parts[0].indices]]):
                curvature = self.problem.sum_partitions(partial(_compute_prior_curvature, self.chart, indices))[0]
                hessian[np.ix_(indices, indices)] += curvature
            indices, value_count = np.isnan(hessian.diagonal()), count_run_values(self.problem, self.chart)
            if len(indices := np.flatnonzero(indices & is_free)):  # models without a score
                hessian[np.ix_(indices, indices)] = compute_hessian(
                    self._compute_loglik, indices, len(self.chart), value_count
                )
            self._subtract_penalties(hessian)
        return np.where(np.outer(is_free, is_free), -(hessian + hessian.T) / 2, 0)

    def _compute_chart_curvature(self, part: Part, gradient: Array, indices: Array) -> Array | float:
        """The Hessian of g·φ(θ). At a maximum g is normal to the parameter space, so it is 0 if that space is flat."""
        tangents = part.jacobian[np.isin(part.indices, indices)]
        tangents = tangents / np.linalg.norm(tangents, axis=1, keepdims=True)
        gradient -= (
            np.linalg.solve(tangents @ tangents.T + 1e-12 * np.eye(len(indices)), tangents @ gradient) @ tangents
        )

        def project_values(offsets: Array) -> Array:
            return np.asarray(part.compute_values(offsets) @ gradient)

        probes = np.zeros((3, len(self.chart)))
        probes[:, indices] = np.random.default_rng(0).normal(size=(3, len(indices)))
        typical_curvature = np.median(abs(self.score_derivatives[indices, indices]))
        if abs(compute_curvatures(project_values, probes)).max() < 1e-4 * typical_curvature:
            return 0.0
        return compute_hessian(project_values, indices, len(self.chart), part.value_count)

    def _subtract_penalties(self, hessian: Array) -> None:
        for index, model in enumerate(self.problem.blocks.models):
            if isinstance(model, HasPenalty) and model.compute_penalty(self.chart.estimate.block_params[index]).any():
                indices = self.chart.block_indices[index]
                hessian[np.ix_(indices, indices)] -= (np.log(self.problem.total_weight) / 2) * compute_hessian(
                    lambda offsets, i=index, m=model: m.compute_penalty(self.chart.to_block_params(i, offsets)),  # type: ignore[misc]
                    indices,
                    len(self.chart),
                    self.chart.estimate.nbytes // 8,
                )

    @cached_property
    def scale(self) -> Array:
        """The inverse of a typical standard error of each coordinate. A floor keeps rounding errors small."""
        return np.sqrt(np.maximum(self.empirical.diagonal(), 1e-3 * self.problem.total_weight))

    def invert(self, kind: str) -> Inverse:
        """The inverse of the ``"observed"`` or the ``"empirical"`` information."""
        basis = (np.eye(len(self.chart)) / self.scale)[:, ~self.is_boundary]
        eigenvalues, axes = _diagonalize(self.empirical, basis)
        is_null = eigenvalues < SINGULAR_EIGENVALUE
        if kind == "observed":
            # Along a ridge of the likelihood every row's score is 0, whereas the curvature is 0 only at convergence.
            residual = abs(self.total_score / self.scale**2)[~self.is_boundary].max(initial=0)
            curvatures, null_axes = _diagonalize(self.observed, axes[:, is_null])
            is_ridge = curvatures < np.clip(10 * residual, 1e-6, MAX_FLAT_CURVATURE)
            eigenvalues, axes = _diagonalize(self.observed, np.hstack([axes[:, ~is_null], null_axes[:, ~is_ridge]]))
            eigenvalues, axes = np.r_[eigenvalues, np.zeros(is_ridge.sum())], np.hstack([axes, null_axes[:, is_ridge]])
            is_null = eigenvalues < SINGULAR_EIGENVALUE
        return Inverse((axes[:, ~is_null] / eigenvalues[~is_null]) @ axes[:, ~is_null].T, axes[:, is_null])


def _compute_gradients(chart: Chart, has_covariates: bool, problem: WeightedData) -> tuple[Array, ...]:
    """g of each part at the estimate, or 0 without a score. That of weights with covariates, the first, is omitted."""
    evaluation, parts = evaluate_params(problem, chart.estimate), list_parts(problem, chart)[has_covariates:]
    return tuple(part.compute_gradient(evaluation)[0] if part.compute_gradient else np.zeros(1) for part in parts)


def _compute_prior_curvature(chart: Chart, indices: Array, problem: WeightedData) -> tuple[Array]:
    """The Hessian of g·φ(θ) for weights with covariates, where both have an entry for each row."""
    part = list_parts(problem, chart)[0]
    assert part.compute_gradient is not None
    gradient = part.compute_gradient(evaluate_params(problem, chart.estimate))[0]
    return (compute_hessian(lambda x: part.compute_values(x) @ gradient, indices, len(chart), part.value_count),)


def _diagonalize(matrix: Array, basis: Array) -> tuple[Array, Array]:
    """The eigenvalues of the quadratic form `matrix` on the columns of `basis`, and the directions that have them."""
    eigenvalues, eigenvectors = np.linalg.eigh(basis.T @ matrix @ basis)
    return eigenvalues, basis @ eigenvectors


def compute_information(problem: WeightedData, param_batch: ParameterBatch) -> Information:
    """The information at the single run of `param_batch`, from two E steps for each free parameter."""
    with numeric_context():
        chart = Chart(problem.blocks, param_batch)
        parts = list_parts(problem, chart)
        if not problem.is_partitioned:
            return Information(problem, chart, parts, *differentiate_rows(problem, chart, parts))
        moments, derivatives = sum_scores(problem, chart)
        return Information(problem, chart, parts, np.empty((0, len(chart))), derivatives, moments)
