"""Leave-one-out reassignment of rows of counts.

A row's rare terms occur in hardly any other row, so under EM they hold it in whichever cluster it starts in. Here each
row is compared with the clusters' smoothed counts without its own, as in collapsed variational Bayes.

The probability of term j in cluster k is its pooled frequency b times a factor with a Gamma(a, a) prior. Given the
term's count C and the cluster's total T, that factor has the mean (C + a) / (T b + a), so a rare term or a small
cluster stays near the pooled frequency.
"""

import math
from collections.abc import Iterable

import numpy as np
from scipy.sparse import csr_array
from scipy.special import entr, gammaln, xlogy

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.core.sparse import drop_empty_columns

PRIOR_SHAPE = 1.0  # a, in the units of `get_count_unit`
MAX_SWEEPS, MAX_SWEEPS_BEFORE_MERGING = 15, 8
MIN_MOVED_PROPORTION = 0.002  # of the rows in one sweep, below which the partition has converged
MAX_HELD_OUT_WEIGHT = 10.0  # times the median, so that a row with many copies can support a cluster alone
MERGE_NEIGHBOUR_COUNT = 3  # the most similar clusters with which each one may merge


def get_count_unit(counts: csr_array) -> float:
    """1 for counts. For smaller values, such as proportions, the mean of those that are not 0."""
    return min(1.0, float(counts.data.mean())) if counts.nnz else 1.0


class PartitionRefiner:
    """Improves partitions of the rows of `counts`, which are Poisson if `models_totals`, and otherwise multinomial."""

    def __init__(self, counts: csr_array, weights: Array, models_totals: bool) -> None:
        self.counts, self.models_totals = drop_empty_columns(counts), models_totals
        self.weights = weights / np.median(weights)
        term_totals = self.weights @ self.counts
        self.frequencies = term_totals / term_totals.sum()
        self.shape = PRIOR_SHAPE * get_count_unit(counts)
        self._cells = self.counts.indptr.astype(np.int64), self.counts.indices.astype(np.uint32), self.counts.data

    def refine(self, memberships: Array, n_clusters: int, is_allowed: Array | None) -> tuple[Array, float]:
        """As `HasRefinement` describes. The score approximates the log marginal likelihood, up to a constant."""
        if len(memberships) > n_clusters:
            memberships = self._merge_clusters(self._sweep(memberships, None, MAX_SWEEPS_BEFORE_MERGING), n_clusters)
        memberships = self._sweep(memberships, is_allowed, MAX_SWEEPS)
        sums, sizes = memberships * self.weights @ self.counts, memberships @ self.weights
        evidence = sum(map(self._compute_log_evidence, sums, sizes, strict=True))
        return memberships, float(evidence + entr(memberships).sum(axis=0) @ self.weights)

    def _sweep(self, memberships: Array, is_allowed: Array | None, max_sweeps: int) -> Array:
        """Reassign the rows until few move."""
        refined, weights, frequencies = np.array(memberships.T, order="C"), self.weights, self.frequencies
        mask = np.ones(refined.shape) if is_allowed is None else np.array(is_allowed.T, float, order="C")
        sums = np.ascontiguousarray(self.counts.T @ (refined * weights[:, np.newaxis]))
        totals, sizes = sums.sum(axis=0), weights @ refined
        for _ in range(max_sweeps):
            normalizers = frequencies @ ((abs(sums) + self.shape) / (np.outer(frequencies, abs(totals)) + self.shape))
            prior = frequencies, self.shape, np.log(normalizers + 1e-300), self.models_totals
            moved_weight = _reassign_rows(*self._cells, weights, mask, *prior, refined, sums, totals, sizes)
            if moved_weight < MIN_MOVED_PROPORTION * weights.sum():
                break
        return refined.T

    def _compute_log_evidence(self, sums: Array, size: float) -> float:
        """The log marginal likelihood of a cluster with these term `sums`, up to terms that sum to a constant."""
        total, shape = sums.sum(), self.shape
        terms = gammaln(sums + shape) - gammaln(shape) + shape * np.log(shape)
        terms -= (sums + shape) * np.log(total * self.frequencies + shape)
        return float(terms.sum() + gammaln(size + 1) + self.models_totals * xlogy(total, total / (size + 1e-300)))

    def _merge_clusters(self, memberships: Array, n_clusters: int) -> Array:
        """Repeatedly merge the similar pair that raises the marginal likelihood most, to at least half as many."""
        memberships = memberships.copy()
        sums, sizes = np.ascontiguousarray(memberships * self.weights @ self.counts), memberships @ self.weights
        expected = np.outer(sums.sum(axis=1), self.frequencies)
        residuals = (sums - expected) / np.sqrt(expected + self.shape)
        residuals /= np.linalg.norm(residuals, axis=1, keepdims=True) + 1e-150
        dissimilarities = 3 * np.eye(len(sums)) - residuals @ residuals.T
        neighbours = dissimilarities.argsort(axis=1)[:, : min(MERGE_NEIGHBOUR_COUNT, len(sums) - 1)].tolist()
        evidence = {k: self._compute_log_evidence(sums[k], sizes[k]) for k in range(len(sums))}

        def compute_gains(pairs: Iterable[tuple[int, int]]) -> dict[tuple[int, int], float]:
            return {
                (k, m): self._compute_log_evidence(sums[k] + sums[m], sizes[k] + sizes[m]) - evidence[k] - evidence[m]
                for k, m in sorted({(min(pair), max(pair)) for pair in pairs})
            }

        gains = compute_gains((k, m) for k, others in enumerate(neighbours) for m in others)
        while len(evidence) > n_clusters:
            kept, removed = merged = max(gains, key=gains.__getitem__)
            evidence[kept] += evidence.pop(removed) + gains[merged]
            for values in (memberships, sums, sizes):
                values[kept] += values[removed]
            outdated = [pair for pair in gains if kept in pair or removed in pair]
            gains = {pair: gain for pair, gain in gains.items() if pair not in outdated}
            gains |= compute_gains((kept, k) for pair in outdated for k in pair if k not in merged)
        return memberships[list(evidence)]


@kernel
def _reassign_rows(
    offsets: Array,
    columns: Array,
    values: Array,
    weights: Array,
    mask: Array,
    frequencies: Array,
    shape: float,
    log_normalizers: Array,
    models_totals: bool,
    memberships: Array,
    sums: Array,
    totals: Array,
    sizes: Array,
) -> float:
    """One sweep over CSR rows, which returns the weight that changed cluster.

    It updates `memberships` (row, cluster), and the clusters' weighted `sums` (column, cluster), `totals` and `sizes`.
    """
    n_clusters, moved_weight = len(sizes), 0.0
    held_out, other_totals = np.empty(n_clusters), np.empty(n_clusters)
    scores, products, factors = np.empty(n_clusters), np.empty(n_clusters), np.empty(n_clusters)
    for i in range(len(weights)):
        row_total = 0.0
        for cell in range(offsets[i], offsets[i + 1]):
            row_total += values[cell]
        for k in range(n_clusters):
            held_out[k] = min(weights[i], MAX_HELD_OUT_WEIGHT) * memberships[i, k]
            size, other_totals[k] = (
                max(sizes[k] - held_out[k], 0.0) + 1.0,
                max(totals[k] - held_out[k] * row_total, 0.0),
            )
            products[k], scores[k] = 1.0, math.log(size) - row_total * log_normalizers[k]
            if models_totals:
                expected_total = (other_totals[k] + shape) / size
                scores[k] += row_total * math.log(expected_total) - expected_total
        factor_count = 0
        for cell in range(offsets[i], offsets[i + 1]):
            j, x = columns[cell], values[cell]
            frequency = frequencies[j]
            for k in range(n_clusters):
                factors[k] = (max(sums[j, k] - held_out[k] * x, 0.0) + shape) / (other_totals[k] * frequency + shape)
            if x > 4 or x != math.floor(x):
                for k in range(n_clusters):
                    scores[k] += x * math.log(factors[k])
                continue
            # Small counts are multiplied up, so that one logarithm serves many of them.
            for _ in range(int(x)):
                for k in range(n_clusters):
                    products[k] *= factors[k]
                factor_count += 1
            if factor_count >= 16:
                for k in range(n_clusters):
                    scores[k] += math.log(products[k] + 1e-300)
                    products[k] = 1.0
                factor_count = 0
        max_score, mass, change = -math.inf, 0.0, 0.0
        for k in range(n_clusters):
            scores[k] = scores[k] + math.log(products[k] + 1e-300) if mask[i, k] > 0 else -math.inf
            max_score = max(max_score, scores[k])
        for k in range(n_clusters):
            scores[k] = math.exp(scores[k] - max_score)
            mass += scores[k]
        for k in range(n_clusters):
            scores[k] = weights[i] * (scores[k] / mass - memberships[i, k])  # the change in the cluster's size
            change += abs(scores[k]) / 2
        if change > 1e-3 * weights[i]:
            moved_weight += change
            for k in range(n_clusters):
                memberships[i, k] = max(memberships[i, k] + scores[k] / weights[i], 0.0)
                sizes[k] += scores[k]
                totals[k] += scores[k] * row_total
            for cell in range(offsets[i], offsets[i + 1]):
                for k in range(n_clusters):
                    sums[columns[cell], k] += scores[k] * values[cell]
    return moved_weight
