"""The default location and scale of a `GenericPrior`, from a one-cluster fit to the pooled rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.models.component import ComponentModel, EStep, MStepOptions
from mixzoo.models.e_steps.scoring import split_rows
from mixzoo.models.parameters.specs import ParameterTransform

MAX_EM_ITERATIONS = 100
EM_TOLERANCE = 1e-9  # on the mean log-likelihood of a row
SEARCH_ITERATIONS = 14
MAX_BATCH_VALUES = 2_000_000
SCALE_MULTIPLE = 2.5  # of the standard error that one row would give
NONLINEAR_SCALE = 1.5  # of a logarithm, a logit or an angle, which has no units


class CoordinateLayout(NamedTuple):
    """For each coordinate of an unconstrained vector, what it changes."""

    names: Array  # the first parameter
    clusters: Array  # the cluster, or -1 for several
    is_linear: Array


def find_layout(transform: ParameterTransform, origin: Array) -> CoordinateLayout:
    """The layout of `transform`, from a step along each coordinate near `origin`."""
    origin = origin + np.random.default_rng(0).uniform(0.05, 0.2, len(origin))  # avoids points of symmetry
    center, parts = transform.from_unconstrained(origin[np.newaxis]), []
    keys = [name for name, values in center.items() if values.size]
    batch_count = 1 + len(origin) * sum(values.size for values in center.values()) // MAX_BATCH_VALUES
    for indices in np.array_split(np.arange(len(origin)), min(batch_count, len(origin))):
        steps = 0.5 * (indices[:, np.newaxis] == np.arange(len(origin)))
        forward, backward = (transform.from_unconstrained(origin + sign * steps) for sign in (1, -1))
        changes, curvatures = (
            np.array([abs(values).reshape(*values.shape[:2], -1).max(axis=2) for values in differences])
            for differences in (
                [forward[key] - backward[key] for key in keys],
                [forward[key] + backward[key] - 2 * center[key] for key in keys],
            )
        )  # (parameter, coordinate, cluster)
        tolerances = 1e-7 * changes.max(axis=(0, 2))
        is_changed = changes > tolerances[:, np.newaxis]
        cluster_mask = is_changed.any(axis=0)
        clusters = np.where(cluster_mask.sum(axis=1) == 1, cluster_mask.argmax(axis=1), -1)
        names = np.array(keys)[is_changed.any(axis=2).argmax(axis=0)]
        parts.append((names, clusters, curvatures.max(axis=(0, 2)) <= tolerances))
    return CoordinateLayout(*map(np.concatenate, zip(*parts, strict=True)))


def compute_row_log_densities(e_step: EStep, row_count: int, width: int, memberships: Array | None = None) -> Array:
    """The log-densities (run, cluster, row) of `width` components. Given `memberships`, statistics accumulate too."""
    chunks = []
    for span in split_rows(row_count, width):
        chunks.append(e_step.compute_log_density(span))
        if memberships is not None:
            e_step.accumulate_statistics(span, memberships[..., span].copy())
    return np.concatenate(chunks, axis=2)


def repeat_clusters(params: Params, n_clusters: int) -> Params:
    """The `params` of one cluster, with a leading axis of `n_clusters` copies."""
    return {name: np.repeat(np.asarray(values)[np.newaxis], n_clusters, axis=0) for name, values in params.items()}


def fit_pooled_params(model: ComponentModel, prepared_data: Any, counts: Array) -> Params:
    """The maximum-likelihood parameters of one cluster, without the run and cluster axes."""
    params = repeat_clusters(repeat_clusters(model.get_default_params(), 1), 1)
    memberships, previous_loglik = counts.reshape(1, 1, -1).astype(float), np.inf
    for _ in range(MAX_EM_ITERATIONS):
        e_step = model.create_e_step(prepared_data, params)
        loglik = np.average(compute_row_log_densities(e_step, len(counts), 1, memberships)[0, 0], weights=counts)
        if abs(loglik - previous_loglik) < EM_TOLERANCE:
            break
        options = MStepOptions(select_dimension=False, search_level=1)
        updated = model.run_m_step(prepared_data, e_step.get_statistics(), memberships.sum(axis=2), params, options)
        if np.any(model.is_degenerate(updated)):  # too few rows: the free parameters keep their last valid values
            fixed = [
                name for name, spec in model.parameter_specs.items() if not spec.count_free(params[name].shape[1:])
            ]
            params |= {name: np.nan_to_num(updated[name]) for name in fixed}
            break
        params, previous_loglik = updated, loglik
    return {name: values[0, 0] for name, values in params.items()}


@dataclass(frozen=True, eq=False)
class PooledLikelihood:
    """The likelihood of one cluster for all the rows, as a function of the unconstrained vector."""

    model: ComponentModel
    prepared_data: Any
    counts: Array
    transform: ParameterTransform

    def _reduce_rows(self, reduce: Callable[[Array], Array], origin: Array, indices: Array, steps: Array) -> Array:
        """`reduce` of the changes (index, row) in log-density under each of `steps`, along its entry of `indices`."""
        results, row_count = [], len(self.counts)
        batch_size = max(1, MAX_BATCH_VALUES // (row_count + 4 * len(origin)))
        for start in range(0, len(indices), batch_size):
            batch = slice(start, start + batch_size)
            offsets = steps[batch, np.newaxis] * (indices[batch, np.newaxis] == np.arange(len(origin)))
            params = self.transform.from_unconstrained(np.vstack([origin, origin + offsets]))
            e_step = self.model.create_e_step(self.prepared_data, params)
            values = compute_row_log_densities(e_step, row_count, len(offsets) + 1)[:, 0]
            results.append(reduce(values[1:] - values[0]))
        return np.concatenate([np.empty(0), *results])

    def compute_losses(self, origin: Array, indices: Array, steps: Array) -> Array:
        """The decrease in log-likelihood under each step. It is infinite outside the parameter space."""
        losses = self._reduce_rows(lambda changes: -changes @ self.counts, origin, indices, steps)
        return np.where(np.isnan(losses), np.inf, losses)

    def shrink_estimate(self, estimate: Array, target: Array) -> Array:
        """Move each coordinate of `estimate` toward `target` until the log-likelihood has decreased by 1/2.

        That is one standard error in the interior, and brings an estimate on the boundary to a moderate value.
        """
        indices, low, high = np.arange(len(estimate)), np.zeros(len(estimate)), np.ones(len(estimate))
        for _ in range(SEARCH_ITERATIONS):
            middle = (low + high) / 2
            is_near = self.compute_losses(estimate, indices, middle * (target - estimate)) < 0.5
            low, high = np.where(is_near, middle, low), np.where(is_near, high, middle)
        return np.asarray(estimate + low * (target - estimate))

    def find_scales(self, origin: Array, indices: Array) -> Array:
        """`SCALE_MULTIPLE` standard errors of one row in the coordinates `indices`, or more under overdispersion.

        The standard error comes from the distance at which the likelihood decreases as a normal one would. Unlike
        the curvature, that distance is moderate near a boundary.
        """
        total, scales = self.counts.sum(), np.ones(len(indices))
        expected_loss = total * SCALE_MULTIPLE**2 / 2
        losses = np.zeros(len(indices))
        for _ in range(SEARCH_ITERATIONS):
            losses = np.maximum(*(self.compute_losses(origin, indices, sign * scales) for sign in (1, -1)))
            factors = np.clip(np.sqrt(expected_loss / np.maximum(losses, 1e-300)), 1 / 16, 16)
            if (abs(factors - 1) < 1e-3).all():
                break
            scales = scales * factors
        is_informed = losses > expected_loss / 4
        step = 1e-4
        squares = self._reduce_rows(lambda changes: np.square(changes) @ self.counts, origin, indices, step * scales)
        dispersions = np.nan_to_num(squares) / step**2 / (2 * expected_loss)
        return np.where(is_informed, scales * np.sqrt(np.maximum(dispersions, 1)), SCALE_MULTIPLE)
