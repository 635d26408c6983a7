"""The noisy insertion sort: its simulation, and the comparisons that a result and an arrival order imply."""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.models.component import LOG_ZERO


def sample_arrival_steps(n_rows: int, n_items: int, rng: np.random.Generator) -> Array:
    """A uniformly random permutation (row, item) of the steps from 0."""
    return rng.permuted(np.tile(np.arange(n_items, dtype=np.int16), (n_rows, 1)), axis=1)


@kernel
def simulate_insertion_sort(
    steps: Array, centers: Array, precisions: Array, labels: Array, rng: np.random.Generator
) -> Array:
    """Ranks (row, item), from 1, of items presented at `steps` (row, item), with `precisions` (cluster, step)."""
    ranks = np.empty(steps.shape, np.int16)
    n_items = steps.shape[1]
    arrivals, order = np.empty(n_items, np.int64), np.empty(n_items, np.int64)
    for i in range(len(steps)):
        center, precision = centers[labels[i]], precisions[labels[i]]
        for j in range(n_items):
            arrivals[steps[i, j]] = j
        for size, item in enumerate(arrivals):
            index = 0
            while index < size and (center[item] < center[order[index]]) != (rng.random() < precision[size]):
                index += 1
            for j in range(size, index, -1):
                order[j] = order[j - 1]
            order[index] = item
        for position in range(n_items):
            ranks[i, order[position]] = position + 1
    return ranks


@kernel
def list_comparisons(order: Array, steps: Array, pairs: Array) -> int:
    """Write to `pairs` each (a, b) in which a was judged to precede b, and return their number."""
    count = 0
    for i in range(len(order)):
        has_stopped = False
        for j in range(i + 1, len(order)):
            arrived_later = steps[order[j]] > steps[order[i]]
            pairs[count, 0], pairs[count, 1] = order[i], order[j]
            count += arrived_later or not has_stopped
            has_stopped |= not arrived_later
    return count


@kernel
def compute_conditional_logp(orders: Array, steps: Array, centers: Array, precisions: Array) -> Array:
    """Log-probabilities (case, row) of complete `orders`, conditional on the arrival `steps` (row, item)."""
    out = np.empty((len(centers), len(orders)))
    pairs = np.empty((orders.shape[1] ** 2, 2), np.uint16)
    for i in range(len(orders)):
        count = list_comparisons(orders[i], steps[i], pairs)
        for c in range(len(centers)):
            concordant = 0
            for p in range(count):
                concordant += centers[c, pairs[p, 0]] < centers[c, pairs[p, 1]]
            log_discordance = max(np.log1p(-precisions[c]), LOG_ZERO)
            out[c, i] = concordant * np.log(precisions[c]) + (count - concordant) * log_discordance
    return out
