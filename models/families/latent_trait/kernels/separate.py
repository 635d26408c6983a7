"""Fisher scoring on the unique variances Ψ of factor analysers whose loadings are profiled out (Jöreskog 1967).

The discrepancy ln |Σ| + tr(Σ⁻¹ S) at the best loadings is a function of the eigenpairs of Ψ^-½ S Ψ^-½.
"""

import math

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.models.families.latent_trait.kernels.matrices import (
    MAX_HALVINGS,
    MAX_STEP,
    MIN_VARIANCE,
    invert_factors,
    solve_in_place,
)

TOLERANCE = 1e-11  # on the predicted decrease of the discrepancy
EIGENVALUE_ERROR = 1e-15  # relative to the largest one; a smaller decrease cannot be verified


@kernel
def fill_scaled_covariances(covariances: Array, variances: Array, indices: Array, out: Array) -> None:
    """Write Ψ^-½ S Ψ^-½ for the matrices at `indices`."""
    scale = np.empty(variances.shape[1])
    for position in range(len(indices)):
        c = indices[position]
        for i in range(len(scale)):
            scale[i] = 1 / math.sqrt(variances[c, i])
            for j in range(i + 1):
                out[position, i, j] = out[position, j, i] = covariances[c, i, j] * scale[i] * scale[j]


@kernel
def _compute_step(variances: Array, eigenvalues: Array, eigenvectors: Array, n_residual: int, step: Array) -> float:
    """Write the `step` of ln Ψ and return its predicted decrease. Λ leaves out the first `n_residual` eigenpairs."""
    size = len(variances)
    information, gradient = np.empty((1, size, size)), np.empty(size)
    for i in range(size):
        derivative = 0.0
        for a in range(n_residual):
            derivative += eigenvectors[i, a] * eigenvectors[i, a] * (1 - eigenvalues[a])
        gradient[i] = 0.0 if variances[i] <= MIN_VARIANCE and derivative > 0 else derivative
        step[i] = -gradient[i]
        for j in range(i + 1):
            projection = 0.0
            for a in range(n_residual):
                projection += eigenvectors[i, a] * eigenvectors[j, a]
            information[0, i, j] = projection * projection
        # As a variance tends to 0, the curvature tends to the gradient, which the Fisher information omits.
        information[0, i, i] += abs(gradient[i]) + 1e-12
    solve_in_place(invert_factors(information)[0][0], step)
    decrease = 0.0
    for i in range(size):
        decrease -= gradient[i] * step[i]
        step[i] = min(max(step[i], -MAX_STEP), MAX_STEP)
    return decrease


@kernel
def advance_scoring(
    eigenvalues: Array,
    eigenvectors: Array,
    pending: Array,
    estimates: tuple[Array, Array, Array],
    line_search: tuple[Array, Array, Array],
    max_steps: int,
) -> int:
    """Accept or reject the trial variances of the `pending` matrices, and write their next ones.

    The matrices that need another evaluation are moved to the start of `pending`, and their number is returned.

    Parameters
    ----------
    eigenvalues, eigenvectors
        At the trial variances, in the order of `pending`. Eigenvalues ascend.
    estimates
        The accepted loadings, variances and discrepancies. A discrepancy is infinite before the first evaluation.
    line_search
        The trial variances; their steps; and the counts (matrix, 2) of steps taken and of the last one's halvings.
    """
    (loadings, variances, discrepancies), (trials, steps, counts) = estimates, line_search
    size, n_factors, n_pending = loadings.shape[1], loadings.shape[2], 0
    for position in range(len(pending)):
        c, values, vectors = pending[position], eigenvalues[position], eigenvectors[position]
        discrepancy, n_residual = 0.0, np.int64(0)
        for i in range(size):
            is_residual = i < size - n_factors or values[i] <= 1
            discrepancy += values[i] + math.log(trials[c, i]) if is_residual else 1 + math.log(values[i] * trials[c, i])
            n_residual += is_residual
        if discrepancy <= discrepancies[c]:
            discrepancies[c] = discrepancy
            for i in range(size):
                variances[c, i] = trials[c, i]
                for a in range(n_factors):
                    axis = size - n_factors + a
                    loadings[c, i, a] = vectors[i, axis] * math.sqrt(trials[c, i] * max(values[axis] - 1, 0.0))
            if counts[c, 0] == max_steps:
                continue
            decrease = _compute_step(variances[c], values, vectors, n_residual, steps[c])
            if not decrease > TOLERANCE + EIGENVALUE_ERROR * values[-1]:
                continue
            counts[c, 0], counts[c, 1] = counts[c, 0] + 1, 0
        else:
            counts[c, 1] += 1
            if counts[c, 1] == MAX_HALVINGS:
                continue
        for i in range(size):
            trials[c, i] = max(variances[c, i] * math.exp(steps[c, i] / (1 << counts[c, 1])), MIN_VARIANCE)
        pending[n_pending] = c
        n_pending += 1
    return n_pending
