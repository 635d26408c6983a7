"""An inexpensive surrogate of the ISR, used to find initializations and candidate centers.

It treats the pairs of a ranking as independent comparisons, weighted by the inverse of the distance between their
positions, since an insertion sort seldom compares distant items.
"""

from typing import Any

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.core.jit import kernel
from mixzoo.models.component import MStepOptions
from mixzoo.models.e_steps.linear import FeatureCache, LinearEStep
from mixzoo.models.families.ranking.centered import CenteredModel
from mixzoo.models.families.ranking.completions import compute_mean_positions
from mixzoo.models.families.ranking.kemeny import expand_margins, search_kemeny_centers


@kernel
def _compute_pair_features(positions: Array) -> Array:
    """For each pair a < b, its weight, negative if b comes first; then the sum of the weights."""
    n_rows, n_items = positions.shape
    out = np.empty((n_rows, n_items * (n_items - 1) // 2 + 1))
    for i in range(n_rows):
        start, weight = 0, 0.0
        for a in range(n_items - 1):
            later, pairs = positions[i, a + 1 :], out[i, start:]
            for b in range(len(later)):
                distance = later[b] - positions[i, a]
                pairs[b] = 1 / distance if abs(distance) >= 1 else (distance if distance == distance else 0.0)
            start += len(later)
        for pair in range(start):
            weight += abs(out[i, pair])
        out[i, start] = weight
    return out


def create_pair_features(codes: Array) -> FeatureCache:
    return FeatureCache(
        compute_mean_positions(codes), _compute_pair_features, codes.shape[1] * (codes.shape[1] - 1) // 2 + 1
    )


def fit_surrogate(sums: Array, centers: Array) -> tuple[Array, Array, Array]:
    """Centers, precisions and margins, from the weighted `sums` (case, feature) of the pair features."""
    margins = expand_margins(sums[:, :-1], centers.shape[1])
    best_centers, agreements = search_kemeny_centers(margins, centers)
    return best_centers, np.clip(0.5 + agreements / np.maximum(2 * sums[:, -1], 1e-300), 0.5, 0.999), margins


class PairwiseSurrogateModel(CenteredModel):
    def prepare_data(self, rows: Array) -> FeatureCache:
        return create_pair_features(rows[:, : len(self.items)])

    def estimate_iteration_cost(self, prepared_data: FeatureCache) -> float:
        return len(prepared_data.rows) * (1 + len(self.items) ** 2 / 100)

    def create_e_step(self, prepared_data: FeatureCache, params: Params) -> LinearEStep:
        a, b = np.triu_indices(len(self.items), 1)
        log_concordant, log_discordant = np.log(2 * params["precision"]), np.log(2 - 2 * params["precision"])
        signs = np.sign(params["center"][..., b] - params["center"][..., a])
        pair_coefficients = signs * (log_concordant - log_discordant)[..., np.newaxis]
        return LinearEStep(prepared_data, np.dstack([pair_coefficients, log_concordant + log_discordant]) / 2)

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        centers, precisions, _ = fit_surrogate(statistics.reshape(sizes.size, -1), self.flatten_params(previous)[0])
        return self.unflatten_params(centers, precisions, sizes.shape)

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        raise TypeError("PairwiseSurrogateModel is not a normalized distribution; sample from ISRModel.")
