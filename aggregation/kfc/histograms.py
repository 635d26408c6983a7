"""Histograms shrunk towards a two-piece exponential or normal distribution, which can have a sharp edge and a tail."""

import math

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel


def compute_bins(column: Array, bin_count: int) -> Array:
    """The lower edges and the means (2, bin) of about `bin_count` equal-frequency bins. Tied values share a bin."""
    column = np.sort(column)
    values = np.unique(column)
    if len(values) == 1:
        return values + np.array([[-0.5, 0.5], [0, 1]])
    quantiles = column[np.arange(1, bin_count) * len(column) // bin_count]
    starts = np.unique(values.searchsorted(quantiles, "right"))
    starts = np.r_[0, np.arange(1, len(values)) if len(values) <= bin_count else starts[starts < len(values)]]
    if len(starts) == 1:
        starts = np.array([0, len(values) - 1])
    previous_values = np.r_[2 * values[0] - values[1], values]
    edges = (previous_values[starts] + values[starts]) / 2
    bin_indices = edges[1:].searchsorted(column)
    sums, counts = np.bincount(bin_indices, column, len(edges)), np.bincount(bin_indices, None, len(edges))
    return np.array([edges, sums / np.maximum(counts, 1)])


@kernel
def add_dirichlet_prior(counts: Array, edges: Array, means: Array) -> None:
    """Add pseudo-counts to `counts` (cluster, bin) in place.

    The base measure and concentration of each cluster's Dirichlet prior maximize the marginal likelihood.
    """
    for histogram in counts:
        total, best_evidence, pseudo_counts = histogram.sum(), -np.inf, np.zeros(len(edges))
        for power in (1, 2):
            base = _fit_two_piece(histogram, edges, means, power)
            for concentration in (5.0, 70.0, 1000.0):
                evidence = math.lgamma(concentration) - math.lgamma(concentration + total)
                for b in range(len(edges)):
                    if histogram[b] > 1e-3:
                        alpha = concentration * base[b]
                        evidence += math.lgamma(alpha + histogram[b]) - math.lgamma(alpha)
                if evidence > best_evidence:
                    best_evidence, pseudo_counts = evidence, concentration * base
        for b in range(len(edges)):
            histogram[b] += pseudo_counts[b]


@kernel
def _fit_two_piece(counts: Array, edges: Array, means: Array, power: int) -> Array:
    """The bin probabilities of the maximum-likelihood density ∝ exp(-|(x - mode) / scale|^`power`).

    Each side of the mode has a separate scale, and the mode is one of the `edges`.
    """
    moments, partial_moments = np.zeros(3), np.zeros(3)
    for b in range(len(edges)):
        for order in range(3):
            moments[order] += counts[b] * means[b] ** order
    min_width, mode, left_width, right_width = np.inf, 0.0, 0.0, 0.0
    for b, x in enumerate(edges):
        # The sums of |value - x|^power on either side of x.
        if power == 1:
            below = x * partial_moments[0] - partial_moments[1]
            above = moments[1] - x * moments[0] + below
        else:
            below = partial_moments[2] - x * (2 * partial_moments[1] - x * partial_moments[0])
            above = moments[2] - x * (2 * moments[1] - x * moments[0]) - below
        below, above = max(below, 1e-12) ** (1 / (power + 1)), max(above, 1e-12) ** (1 / (power + 1))
        if below + above < min_width:
            min_width, mode, left_width, right_width = below + above, x, below, above
        for order in range(3):
            partial_moments[order] += counts[b] * means[b] ** order
    probabilities, previous_cdf = np.empty(len(edges)), 0.0
    scale_factor = (power * min_width / moments[0]) ** (1 / power)
    for b in range(len(edges)):
        offset = edges[b + 1] - mode if b + 1 < len(edges) else np.inf
        width = left_width if offset < 0 else right_width
        distance = abs(offset) / width / scale_factor
        tail = width / min_width * (math.exp(-distance) if power == 1 else math.erfc(distance))
        cdf = tail if offset < 0 else 1 - tail
        probabilities[b], previous_cdf = max(cdf - previous_cdf, 0.0) + 1e-4 / len(edges), cdf
    return probabilities
