"""Compiled Gibbs and Metropolis steps for DSO clusters.

A row of `hyperparameters` holds the a and b of a precision's beta prior, then the log prior probability of each mode.
"""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import inline, kernel
from mixzoo.models.families.ordinal.dso_kernels import compute_loglik, fill_masses
from mixzoo.models.solvers.slice_sampling import MAX_SHRINKAGE_STEPS


@inline
def _compute_log_prior(precision: float, a: float, b: float) -> float:
    if not 0 < precision < 1:
        return -np.inf
    return 0.0 if a == b == 1 else (a - 1) * np.log(precision) + (b - 1) * np.log1p(-precision)


@kernel
def sample_params(
    counts: Array, modes: Array, precisions: Array, polynomial: Array, hyperparameters: Array, rng: np.random.Generator
) -> None:
    """Given `counts` (case, level), sample `modes` exactly and then `precisions` by slice sampling, in place."""
    for i in range(len(counts)):
        a, b = hyperparameters[i, 0], hyperparameters[i, 1]
        max_perturbed, current_loglik, size = -np.inf, 0.0, 1.0
        for mode in range(len(polynomial)):  # the Gumbel-max method samples exactly
            loglik = compute_loglik(counts, i, mode, precisions[i], polynomial)
            size += counts[i, mode]
            perturbed = loglik + hyperparameters[i, 2 + mode] - np.log(-np.log(rng.random()))
            if perturbed > max_perturbed:
                max_perturbed, current_loglik, modes[i] = perturbed, loglik, mode
        threshold = current_loglik + _compute_log_prior(precisions[i], a, b) + np.log(rng.random())
        width = min(2, 6 / np.sqrt(size))
        low = precisions[i] - width * rng.random()
        high = low + width
        for _ in range(MAX_SHRINKAGE_STEPS):
            proposal = low + (high - low) * rng.random()
            if 0 < proposal < 1:
                loglik = compute_loglik(counts, i, modes[i], proposal, polynomial)
                if loglik + _compute_log_prior(proposal, a, b) >= threshold:
                    precisions[i] = proposal
                    break
            low, high = (proposal, high) if proposal < precisions[i] else (low, proposal)


@kernel
def run_mode_metropolis(
    targets: Array,
    rows: Array,
    counts: Array,
    modes: Array,
    precisions: Array,
    memberships: Array,
    polynomial: Array,
    step: float,
    hyperparameters: Array,
    rng: np.random.Generator,
) -> Array:
    """A Metropolis step with the labels marginalized, at each (run, cluster, column, gap) listed in `targets`.

    It proposes a mode gap + 1 levels above or below, and a normal perturbation of the precision with standard deviation
    `step`. `modes`, `precisions` and `memberships` (run, cluster, row) are updated in place. Returns the log acceptance
    ratios.
    """
    n_levels = len(polynomial)
    log_ratios = np.full(len(targets), -np.inf)
    current_masses, relative_change = np.empty(n_levels), np.zeros(n_levels + 1)
    for index in range(len(targets)):
        run, k, j = targets[index, 0], targets[index, 1], targets[index, 2]
        mode = modes[run, k, j] + (targets[index, 3] + 1) * (1 if rng.random() < 0.5 else -1)
        precision = precisions[run, k, j] + step * rng.standard_normal()
        if not (0 <= mode < n_levels and 0 < precision < 1):
            continue
        fill_masses(current_masses, polynomial, modes[run, k, j], precisions[run, k, j])
        fill_masses(relative_change[1:], polynomial, mode, precision)
        for level in range(n_levels):  # the first entry, for a missing value, stays 0
            relative_change[level + 1] = relative_change[level + 1] / current_masses[level] - 1
        a, b = hyperparameters[index, 0], hyperparameters[index, 1]
        log_ratio = _compute_log_prior(precision, a, b) - _compute_log_prior(precisions[run, k, j], a, b)
        log_ratio += hyperparameters[index, 2 + mode] - hyperparameters[index, 2 + modes[run, k, j]]
        product = 1.0
        for i in range(len(rows)):
            factor = 1 + memberships[run, k, i] * relative_change[np.uint8(rows[i, j] + 1)]
            if counts[i] == 1 and 1e-100 < product < 1e100:  # a running product avoids a logarithm for each row
                product *= factor
            else:
                log_ratio, product = log_ratio + np.log(product) + counts[i] * np.log(factor), 1.0
        log_ratios[index] = log_ratio + np.log(product)
        if log_ratios[index] > np.log(rng.random()):
            modes[run, k, j], precisions[run, k, j] = mode, precision
            for i in range(len(rows)):
                increment = memberships[run, k, i] * relative_change[np.uint8(rows[i, j] + 1)]
                memberships[run, k, i] += increment
                for cluster in range(memberships.shape[1]):
                    memberships[run, cluster, i] /= 1 + increment
    return log_ratios
