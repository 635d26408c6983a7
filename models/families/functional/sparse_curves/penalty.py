"""The roughness penalty of `SparseCurves`, and the parameter expansion that maximizes the penalized objective.

With time rescaled to [0, 1], the roughness of a standardized function f is ∫ f'² dt. That flattens f where there are
no data, whereas a penalty on f'' would continue its last slope. Each column of a cluster's loadings Θ is penalized.
"""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.models.families.functional.basis import Basis
from mixzoo.models.families.functional.projection import orthonormalize_basis
from mixzoo.models.families.gaussian.kernels.cholesky import compute_inverse_factors
from mixzoo.models.families.gaussian.kernels.jacobi import compute_eigenpairs


def compute_roughness_matrix(basis: Basis, duration: float) -> Array:
    """R, such that θ'Rθ is the roughness of the function with orthonormal coordinates θ √`duration`."""
    coefficients = orthonormalize_basis(basis).coefficients
    return np.asarray(coefficients.T @ basis.roughness(1) @ coefficients * duration**2)


def estimate_expansion(moments: Array, penalty_forms: Array) -> Array:
    """The matrices A = [[1, 0], [m, L]] that absorb z ~ N(m, LL') into the loadings Θ, as Θ A.

    `moments` (run, cluster, term, term) are the means of uu' for u = (1, z), and `penalty_forms` are Θ'PΘ divided
    by the cluster's size. The expected log-likelihood minus tr(A'Θ'PΘA) / 2 is maximized over m at L = I, then over L.
    """
    dimension = moments.shape[2] - 1
    score_means, factor_forms = moments[..., 1:, :1], penalty_forms[..., 1:, 1:]
    shifts = np.linalg.solve(np.eye(dimension) + factor_forms, score_means - penalty_forms[..., 1:, :1])
    offsets = score_means - shifts
    scatter = moments[..., 1:, 1:] - score_means * score_means.mT + offsets * offsets.mT
    inverse_roots = compute_inverse_factors(scatter.reshape(-1, dimension, dimension))[0][:, :dimension, :dimension]
    roots = scatter @ inverse_roots.reshape(scatter.shape).mT
    # C = LL' solves C + C G C = scatter for G = `factor_forms`, which is diagonal in these axes.
    eigenvalues, axes = compute_eigenpairs(np.nan_to_num(roots.mT @ factor_forms @ roots))
    shrinkage = np.sqrt(2 / (1 + np.sqrt(1 + 4 * eigenvalues)))
    expansion = np.zeros(moments.shape)
    expansion[..., 0, 0], expansion[..., 1:, :1] = 1, shifts
    expansion[..., 1:, 1:] = roots @ (axes * shrinkage[..., np.newaxis, :]) @ axes.mT
    return expansion
