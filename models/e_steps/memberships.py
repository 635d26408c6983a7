"""Bayes' rule over the clusters, compiled."""

import math

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.core.simd import SIMD_WIDTH, broadcast, exp_negative, load, maximum, reduce_sum, select_if_less, store


@kernel
def normalize_memberships(
    values: Array, log_weights: Array, counts: Array, max_joint: Array, logp: Array, sizes: Array
) -> None:
    """`apply_bayes_rule` for `log_weights` above ln 1e-300, without the log-likelihood."""
    weights = np.empty(log_weights.shape)
    for run in range(len(weights)):
        for k in range(weights.shape[1]):
            weights[run, k] = math.exp(log_weights[run, k])
    apply_bayes_rule(values, weights, counts, max_joint, logp, sizes, np.zeros(len(values)))


@kernel
def apply_bayes_rule(
    values: Array, weights: Array, counts: Array, max_joint: Array, logp: Array, sizes: Array, loglik: Array
) -> None:
    """Turn log-densities (run, cluster, row) into memberships times `counts`, in place, under mixing `weights`.

    `max_joint` (run, row) receives the largest joint log-density and `logp` the mixture's log-density.
    Each cluster's weighted size is added to `sizes` (run, cluster), and the weighted sum of `logp` to `loglik` (run).
    """
    n_runs, n_clusters, n_rows = values.shape
    factors, log_weights = np.empty(n_rows), np.empty(n_clusters)
    for run in range(n_runs):
        for k in range(n_clusters):
            log_weights[k] = math.log(weights[run, k] + 1e-300)
        for i in range(0, n_rows, SIMD_WIDTH):
            best = broadcast(-1e300)
            for k in range(n_clusters):
                best = maximum(best, load(values, (run, k, i)) + log_weights[k])
            store(max_joint, (run, i), best)
        for i in range(0, n_rows, SIMD_WIDTH):
            best = load(max_joint, (run, i))
            mass = broadcast(0.0)
            for k in range(n_clusters):
                term = exp_negative(load(values, (run, k, i)) + log_weights[k] - best)
                store(values, (run, k, i), term)
                mass += term
            store(logp, (run, i), mass)
        total = broadcast(0.0)
        for i in range(0, n_rows, SIMD_WIDTH):
            mass = load(logp, (run, i))
            row_counts = load(counts, (i,))
            store(factors, (i,), row_counts / maximum(mass, 1.0))
            store(logp, (run, i), select_if_less(mass, 0.5, -np.inf, math.log(mass) + load(max_joint, (run, i))))
            total += load(logp, (run, i)) * row_counts  # loaded again, for zeros past the last row
        loglik[run] += reduce_sum(total)
        for k in range(n_clusters):
            size = broadcast(0.0)
            for i in range(0, n_rows, SIMD_WIDTH):
                membership = load(values, (run, k, i)) * load(factors, (i,))
                store(values, (run, k, i), membership)
                size += membership
            sizes[run, k] += reduce_sum(size)
