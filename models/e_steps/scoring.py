"""The pass over the rows that gives likelihoods and memberships, in chunks that stay in cache."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.models.component import EStep
from mixzoo.models.e_steps.memberships import apply_bayes_rule

MIN_SPANS_PER_SEGMENT = 3  # about a millisecond of work, far more than handing it to a thread costs


class LabelConstraints(NamedTuple):
    """Known labels: row i may belong to cluster k only if ``allowed[classes[i], k]``."""

    classes: Array
    allowed: Array

    def take(self, rows: Array) -> LabelConstraints:
        return LabelConstraints(self.classes[rows], self.allowed)

    def get_mask(self, span: slice, has_noise: bool) -> Array:
        """Whether each row in `span` may belong to each component (row, component). A labelled row is never noise."""
        classes = self.classes[span]
        return np.column_stack([self.allowed[classes], classes < 0]) if has_noise else self.allowed[classes]

    def group_clusters(self) -> Array:
        """A group index for each cluster. Clusters that the labels cannot distinguish have the same one."""
        return np.unique(self.allowed[np.unique(self.classes)].T, axis=0, return_inverse=True)[1].ravel()


class ScoredChunk(NamedTuple):
    span: slice
    memberships: Array  # (run, cluster, row), times the rows' counts
    logp: Array  # (run, row)
    max_joint: Array  # (run, row): the largest joint log-density of the row and a cluster


@lru_cache(maxsize=64)
def split_rows(n_rows: int, width: int) -> tuple[slice, ...]:
    """Slices of rows that fit in cache with `width` values for each row."""
    # An odd multiple of 8, so that the rows of a chunk do not fall on the same cache sets.
    step = max(256, min(8192, 49152 // width)) // 16 * 16 + 8
    return tuple(slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def split_segments(n_rows: int, width: int, max_count: int) -> list[tuple[slice, ...]]:
    """The slices of `split_rows` in up to `max_count` groups, for threads. Above 1, the E steps must be divisible."""
    spans = split_rows(n_rows, width)
    count = min(max_count, 1 << (max(len(spans) // MIN_SPANS_PER_SEGMENT, 1).bit_length() - 1))
    return [spans[len(spans) * index // count : len(spans) * (index + 1) // count] for index in range(count)]


def score_chunks(
    e_steps: Sequence[EStep],
    weights: Array,
    counts: Array,
    known: LabelConstraints | None,
    sizes: Array,
    loglik: Array | None = None,
    noise_log_density: Array | None = None,
    spans: Sequence[slice] | None = None,
) -> Iterator[ScoredChunk]:
    """Score every row under mixing `weights` (run, cluster), adding to the clusters' `sizes` and to `loglik` (run).

    Given `noise_log_density` (row), the noise counts as a last cluster in `weights`, `sizes` and the memberships.
    `spans` selects some of the slices of `split_rows`.
    """
    # The copy is contiguous and writable, so the kernel is compiled for one signature only.
    weights, loglik = weights.copy(), np.zeros(len(weights)) if loglik is None else loglik
    for span in spans or split_rows(len(counts), weights.size):
        values = e_steps[0].compute_log_density(span)
        for e_step in e_steps[1:]:
            values += e_step.compute_log_density(span)
        if noise_log_density is not None:
            cluster_values, values = values, np.empty((*weights.shape, values.shape[2]))
            values[:, :-1], values[:, -1] = cluster_values, noise_log_density[span]
        if known is not None:
            values += np.where(known.get_mask(span, noise_log_density is not None).T, 0.0, -1e200)
        shape = len(weights), span.stop - span.start
        max_joint, logp = np.empty(shape), np.empty(shape)
        apply_bayes_rule(values, weights, counts[span], max_joint, logp, sizes, loglik)
        yield ScoredChunk(span, values, logp, max_joint)
