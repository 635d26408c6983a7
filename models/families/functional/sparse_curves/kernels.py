"""Kernels on many small symmetric matrices in packed storage: entry (a, b), for b <= a, is at a (a + 1) / 2 + b.

A component is one cluster of one run, and u = (1, z) has `n_terms` entries.
"""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import fused, inline, kernel
from mixzoo.core.simd import SIMD_WIDTH, load, store


@inline
def _pack_index(a: int, b: int) -> int:
    return max(a, b) * (max(a, b) + 1) // 2 + min(a, b)


@kernel
def sweep_forms(forms: Array, n_terms: int, determinants: Array) -> None:
    """Apply Beaton's sweep operator in place to each quadratic form Q (component, entry, row), on its block for z.

    Entry (0, 0) becomes the minimum of u'Qu. For z with a density proportional to exp(-u'Qu / 2), the rest of the
    first column becomes the mean, and the block minus the covariance. `determinants` are those of the original blocks.
    """
    for c in range(len(forms)):
        _sweep_component(forms[c], n_terms, determinants[c])


@fused
def _sweep_component(form: Array, n_terms: int, determinants: Array) -> None:
    n_rows = form.shape[1]
    determinants[:] = 1.0
    for k in range(1, n_terms):
        kk = _pack_index(k, k)
        for i in range(n_rows):
            determinants[i] *= form[kk, i]
            form[kk, i] = -1.0 / form[kk, i]
        for a in range(n_terms - 1, -1, -1):
            if a == k:
                continue
            ak, aa = _pack_index(a, k), _pack_index(a, a)
            for b in range(a):
                if b != k:
                    ab, bk = _pack_index(a, b), _pack_index(b, k)
                    for i in range(n_rows):
                        form[ab, i] += form[ak, i] * form[kk, i] * form[bk, i]
            for i in range(n_rows):
                value = form[ak, i]
                scaled = value * form[kk, i]
                form[aa, i] += scaled * value
                form[ak, i] = scaled


@kernel
def compute_weighted_moments(forms: Array, n_terms: int, memberships: Array) -> None:
    """Overwrite the result of `sweep_forms` with the second moments of u, times `memberships` (component, row)."""
    for c in range(len(forms)):
        _compute_component_moments(forms[c], n_terms, memberships[c])


@fused
def _compute_component_moments(form: Array, n_terms: int, memberships: Array) -> None:
    n_rows = form.shape[1]
    for a in range(n_terms - 1, 0, -1):
        a0 = _pack_index(a, 0)
        for b in range(1, a + 1):
            ab, b0 = _pack_index(a, b), _pack_index(b, 0)
            for i in range(n_rows):
                form[ab, i] = (form[a0, i] * form[b0, i] - form[ab, i]) * memberships[i]
        for i in range(n_rows):
            form[a0, i] *= memberships[i]
    for i in range(n_rows):
        form[0, i] = memberships[i]


@kernel
def solve_loadings(products: Array, point_counts: Array, previous: Array, rss: Array) -> Array:
    """Regress x on u ⊗ B, from the sums `products` of uu' ⊗ [x B]'[x B] (component, entry, 1 + function, 1 + function).

    Returns the loadings (component, function, term) and writes the residual sums of squares to `rss`. A small ridge
    keeps unidentified loadings at their `previous` values. Each SIMD lane holds one component.
    """
    n_components, n_functions, n_terms = previous.shape
    size, loadings = n_functions * n_terms, np.empty(previous.shape)
    factor = np.zeros((size + 1, size, SIMD_WIDTH))  # the right-hand side is the last row
    inverse_pivots, solution = np.zeros((size, SIMD_WIDTH)), np.zeros((size, SIMD_WIDTH))
    initial, ridges, squares = np.zeros((size, SIMD_WIDTH)), np.ones((1, SIMD_WIDTH)), np.zeros((1, SIMD_WIDTH))
    for start in range(0, n_components, SIMD_WIDTH):
        n_lanes = min(SIMD_WIDTH, n_components - start)
        for lane in range(n_lanes):
            sums = products[start + lane]
            ridges[0, lane], squares[0, lane] = 1e-7 * (abs(point_counts[start + lane]) + 1), sums[0, 0, 0]
            for a in range(n_terms):
                for f in range(n_functions):
                    row = a * n_functions + f
                    initial[row, lane] = previous[start + lane, f, a]
                    factor[size, row, lane] = sums[_pack_index(a, 0), 0, f + 1]
                    for b in range(a + 1):
                        ab = _pack_index(a, b)
                        for g in range(n_functions):
                            factor[row, b * n_functions + g, lane] = sums[ab, f + 1, g + 1]
        ridge, residual = load(ridges, (0, 0)), load(squares, (0, 0))
        for i in range(size):
            value = load(initial, (i, 0))
            store(factor, (i, i, 0), load(factor, (i, i, 0)) + ridge)
            store(factor, (size, i, 0), load(factor, (size, i, 0)) + ridge * value)
            residual += ridge * value * value
        for i in range(size + 1):  # L D L' factorization; `solution` holds the current row of L D
            for j in range(min(i + 1, size)):
                value = load(factor, (i, j, 0))
                for k in range(j):
                    value -= load(solution, (k, 0)) * load(factor, (j, k, 0))
                if j == i:
                    store(inverse_pivots, (i, 0), 1.0 / value)
                else:
                    store(solution, (j, 0), value)
                    store(factor, (i, j, 0), value * load(inverse_pivots, (j, 0)))
        for i in range(size - 1, -1, -1):  # back substitution
            value = load(factor, (size, i, 0))
            residual -= value * load(solution, (i, 0))
            for k in range(i + 1, size):
                value -= load(factor, (k, i, 0)) * load(solution, (k, 0))
            store(solution, (i, 0), value)
            step = value - load(initial, (i, 0))
            residual -= ridge * step * step
        store(squares, (0, 0), residual)
        for lane in range(n_lanes):
            rss[start + lane] = squares[0, lane]
            for a in range(n_terms):
                for f in range(n_functions):
                    loadings[start + lane, f, a] = solution[a * n_functions + f, lane]
    return loadings
