"""The Gibbs step of a `GenericPrior`: Hamiltonian Monte Carlo on the parameters, given the sampled labels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.component import EStep
from mixzoo.models.prior_scaling import MAX_BATCH_VALUES, compute_row_log_densities
from mixzoo.models.priors import GibbsContext
from mixzoo.models.solvers.hamiltonian import run_hamiltonian_step

if TYPE_CHECKING:
    from mixzoo.models.generic_prior import GenericPrior

# Finite differences and the support are in units of the prior's scale.
GRADIENT_STEP = 1e-7
CURVATURE_STEP = 1e-4
MAX_Z_SCORE = 1e3  # a trajectory that goes further has diverged
TARGET_ACCEPTANCE = 0.85
# A draw from a normal target is independent of its start after π / 2. Longer ones allow for an inexact metric.
TRAJECTORY_LENGTH_RANGE = 1.5, 3.5
MAX_HESSIAN_COORDINATES = 80  # of a cluster; the cost of the exact Hessian grows with their square
MAX_LEAPFROG_STEPS = 12
METRIC_UPDATE_INTERVAL = 12  # in tuning iterations
SHORT_STEP_PROBABILITY = 0.1  # of a much shorter step, which leaves regions that are narrower than those of tuning


class LabelEStep(EStep):
    """The log-densities of `inner`. The statistics are the memberships themselves, one for each row."""

    def __init__(self, inner: EStep, shape: tuple[int, ...]) -> None:
        self.inner, self.memberships = inner, np.zeros(shape)

    def compute_log_density(self, span: slice) -> Array:
        return self.inner.compute_log_density(span)

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        self.memberships[..., span] += memberships

    def get_statistics(self) -> Array:
        return self.memberships


@dataclass(frozen=True, eq=False)
class ConditionalPosterior:
    """The distribution of the vectors (run, free parameter) of `prior`, given `labels` (run, cluster, row).

    A cluster depends only on its local coordinates, so one finite difference perturbs a coordinate of every cluster.
    """

    prior: GenericPrior
    prepared_data: Any
    labels: Array

    @cached_property
    def sizes(self) -> Array:
        return np.asarray(self.labels.sum(axis=2))

    def _compute_log_densities(self, params: Params) -> Array:
        run_count, n_clusters = next(iter(params.values())).shape[:2]
        e_step = self.prior.model.create_e_step(self.prepared_data, params)
        return compute_row_log_densities(e_step, self.labels.shape[2], run_count * n_clusters)

    def _sum_rows(self, values: Array) -> Array:
        """The sums (..., run, cluster) of `values` (..., run, cluster, row) over each cluster's rows."""
        return np.vecdot(np.where(self.labels > 0, values, 0), self.labels)

    def _perturb(self, vectors: Array, step: float, local_indices: Array) -> Params:
        """The parameters after a `step` along each local coordinate, with the run axis (coordinate, run) flattened."""
        offsets = step * self.prior.local_directions[local_indices, np.newaxis]
        return self.prior.to_params((vectors + offsets).reshape(-1, vectors.shape[1]))

    def _split_local_indices(self, value_count: int) -> list[Array]:
        count = self.prior.local_indices.shape[1]
        return np.array_split(np.arange(count), min(count, 1 + count * value_count // MAX_BATCH_VALUES))

    def compute_loglik_and_gradient(self, vectors: Array) -> tuple[Array, Array]:
        """The log-likelihood (run, cluster), and its gradient (run, free parameter)."""
        (loglik, local_gradients), gradient = self._differentiate_clusters(vectors), np.zeros(vectors.shape)
        for cluster, indices in enumerate(self.prior.local_indices):
            gradient[:, indices] += local_gradients[:, cluster]
        return loglik, gradient / self.prior.scale

    def _differentiate_clusters(self, vectors: Array) -> tuple[Array, Array]:
        """The log-likelihood (run, cluster), and its gradient in the z-scores (run, cluster, local coordinate)."""
        prior, model, params = self.prior, self.prior.model, self.prior.to_params(vectors)
        if prior.has_score:
            e_step = model.create_e_step(self.prepared_data, params)
            loglik = self._sum_rows(
                compute_row_log_densities(e_step, self.labels.shape[2], self.sizes.size, self.labels)
            )
            result = EStepResult(self.prepared_data, params, e_step.get_statistics(), self.sizes, self.labels)
            scores = {name: values for name, values in model.compute_score(result).items() if values.size}
        else:
            loglik = self._sum_rows(self._compute_log_densities(params))
        changes, value_count = [], sum(values.size for values in params.values())
        for indices in self._split_local_indices(value_count + (0 if prior.has_score else self.labels.size)):
            perturbed, shape = self._perturb(vectors, GRADIENT_STEP, indices), (len(indices), *self.sizes.shape, -1)
            if prior.has_score:
                terms = (
                    np.vecdot(
                        perturbed[name].reshape(shape) - params[name].reshape(shape[1:]), score.reshape(shape[1:])
                    )
                    for name, score in scores.items()
                )
                changes.append(sum(terms))
            else:
                changes.append(self._sum_rows(self._compute_log_densities(perturbed).reshape(shape)) - loglik)
        return loglik, np.moveaxis(np.concatenate(changes), 0, 2) / GRADIENT_STEP

    def evaluate_z_scores(self, z_scores: Array) -> tuple[Array, Array]:
        """The log posterior density (run, group) and its gradient, at `z_scores` (run, group, coordinate)."""
        prior, groups = self.prior, self.prior.independent_groups
        is_valid = (abs(z_scores) < MAX_Z_SCORE).all(axis=2)
        vectors = prior.z_scores_to_vectors(np.where(is_valid[..., np.newaxis], z_scores, 0))
        try:
            loglik, gradient = self.compute_loglik_and_gradient(vectors)
        except np.linalg.LinAlgError:  # a matrix is singular to working precision
            return np.full(is_valid.shape, -np.inf), np.zeros(z_scores.shape)
        log_density = loglik.reshape(*is_valid.shape, -1).sum(axis=2) - np.vecdot(z_scores, z_scores) / 2
        return np.where(is_valid, log_density, -np.inf), (gradient * prior.scale)[:, groups] - z_scores

    def estimate_information(self, vectors: Array) -> Array:
        """The information (run, cluster, local coordinate, local coordinate) of one row about the z-scores."""
        is_small = self.prior.local_indices.shape[1] <= MAX_HESSIAN_COORDINATES
        information = self._compute_hessian(vectors) if is_small else self._approximate_hessian(vectors)
        return np.asarray(information / np.maximum(self.sizes, 1e-300)[..., np.newaxis, np.newaxis])

    def _compute_hessian(self, vectors: Array) -> Array:
        """Each cluster's Hessian, by differences of the gradient, with the absolute values of its eigenvalues."""
        offsets, gradients = CURVATURE_STEP * np.vstack([0 * vectors[0], self.prior.local_directions]), []
        batch_count = 1 + len(offsets) * (self.labels.size + 4 * len(offsets) * vectors.size) // MAX_BATCH_VALUES
        for batch in np.array_split(offsets, min(batch_count, len(offsets))):
            repeated = replace(self, labels=np.tile(self.labels, (len(batch), 1, 1)))
            values = repeated._differentiate_clusters(np.vstack(vectors + batch[:, np.newaxis]))[1]
            gradients.extend(np.split(values, len(batch)))
        hessian = np.nan_to_num(np.stack(gradients[1:], axis=3) - gradients[0][..., np.newaxis], posinf=0, neginf=0)
        eigenvalues, axes = np.linalg.eigh((hessian + hessian.mT) / (2 * CURVATURE_STEP))
        magnitudes = np.maximum(abs(eigenvalues), 1e-12 * abs(eigenvalues).max(axis=2, keepdims=True))
        return np.asarray(axes * magnitudes[..., np.newaxis, :] @ axes.mT)

    def _approximate_hessian(self, vectors: Array) -> Array:
        """The Hessian's diagonal, with the correlations of the rows' scores, shrunk where the rows are few."""
        center, scores, curvatures = self._compute_log_densities(self.prior.to_params(vectors)), [], []
        for indices in self._split_local_indices(self.labels.size + 4 * vectors.size):
            forward, backward = (
                self._compute_log_densities(self._perturb(vectors, step, indices)).reshape(-1, *center.shape)
                for step in (CURVATURE_STEP, -CURVATURE_STEP)
            )
            scores.append(((forward - backward) * np.sqrt(self.labels) / (2 * CURVATURE_STEP)).astype(np.float32))
            curvatures.append(abs(self._sum_rows(forward + backward - 2 * center)) / CURVATURE_STEP**2)
        row_scores = np.nan_to_num(np.moveaxis(np.concatenate(scores), 0, 2), posinf=0, neginf=0)
        row_scores /= np.maximum(abs(row_scores).max(axis=3, keepdims=True), 1e-30)
        products = (row_scores @ row_scores.mT).astype(float)
        count, sizes = products.shape[2], self.sizes[..., np.newaxis, np.newaxis]
        norms = np.sqrt(np.maximum(products.diagonal(0, 2, 3), 1e-30))[..., np.newaxis]
        shrinkage = np.maximum((count / (count + sizes)) ** 2, 1e-6 * count)
        correlations = np.where(np.eye(count), 1, (1 - shrinkage) * products / (norms * norms.mT))
        roots = np.sqrt(np.nan_to_num(np.moveaxis(np.concatenate(curvatures), 0, 2), posinf=0))[..., np.newaxis]
        return np.asarray(correlations * roots * roots.mT)

    def build_metric(self, information: Array) -> Array:
        """The approximate posterior precision (run, group, coordinate, coordinate) of the z-scores."""
        local = information * self.sizes[..., np.newaxis, np.newaxis]
        if len(self.prior.independent_groups) == local.shape[1]:
            return np.asarray(local + np.eye(local.shape[2]))
        metric = np.tile(np.eye(len(self.prior.scale)), (len(local), 1, 1))
        for cluster, indices in enumerate(self.prior.local_indices):
            metric[:, *np.ix_(indices, indices)] += local[:, cluster]
        return metric[:, np.newaxis]


def sample_vectors(prior: GenericPrior, context: GibbsContext, labels: Array, vectors: Array) -> Array:
    """A transition from `vectors` (run, free parameter) that leaves their posterior given `labels` invariant."""
    posterior = ConditionalPosterior(prior, context.prepared_data, labels)
    state, rng = context.adaptation_state, context.rng
    groups, iteration = prior.independent_groups, state.get("tuning_iterations", 0)
    if "information" not in state:
        # Outside tuning, the metric must not depend on the current parameters.
        origin = vectors if context.is_tuning else np.tile(prior.location, (len(vectors), 1))
        state["information"] = posterior.estimate_information(origin)
        state["log_step_sizes"] = np.full((len(vectors), len(groups)), -np.log(groups.shape[1]) / 4 - 0.3)
    elif context.is_tuning and iteration % METRIC_UPDATE_INTERVAL == 0:
        rates = (posterior.sizes / (3 * posterior.sizes + 3))[..., np.newaxis, np.newaxis]
        state["information"] = (1 - rates) * state["information"] + rates * posterior.estimate_information(vectors)

    step_sizes = np.exp(state["log_step_sizes"])
    step_count = int(min(np.ceil(rng.uniform(*TRAJECTORY_LENGTH_RANGE) / np.median(step_sizes)), MAX_LEAPFROG_STEPS))
    is_short = rng.random(step_sizes.shape) < SHORT_STEP_PROBABILITY
    jitter = np.exp(np.where(is_short, rng.uniform(-4, -1, is_short.shape), rng.uniform(-0.7, 0.1, is_short.shape)))
    z_scores, probabilities = run_hamiltonian_step(
        posterior.evaluate_z_scores,
        ((vectors - prior.location) / prior.scale)[:, groups],
        posterior.build_metric(state["information"]),
        step_sizes * jitter,
        step_count,
        rng,
    )
    if context.is_tuning:
        gain = max(0.1, 1 / np.sqrt(1 + iteration))
        updated = state["log_step_sizes"] + gain * (probabilities - TARGET_ACCEPTANCE) * ~is_short
        state["log_step_sizes"], state["tuning_iterations"] = np.minimum(updated, 0), iteration + 1

    vectors = prior.z_scores_to_vectors(z_scores)
    runs, clusters = np.nonzero(posterior.sizes == 0)  # an empty cluster's conditional distribution is its prior
    indices = prior.cluster_indices[clusters]
    vectors[runs[:, np.newaxis], indices] = rng.normal(prior.location[indices], prior.scale[indices])
    return vectors
