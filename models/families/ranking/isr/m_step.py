"""The M step of the ISR on a `DirectLikelihood`, where each evaluation is expensive."""

from functools import cached_property

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import expit, logit

from mixzoo.core.arrays import Array
from mixzoo.core.simd import SIMD_WIDTH
from mixzoo.models.e_steps.linear import FeatureCache, LinearEStep
from mixzoo.models.e_steps.scoring import split_rows
from mixzoo.models.families.ranking.isr.likelihood import DirectLikelihood
from mixzoo.models.families.ranking.isr.surrogate import create_pair_features, fit_surrogate
from mixzoo.models.families.ranking.kemeny import apply_move, compute_agreement, compute_insertion_gains

# Within each window of the precision's log-odds, eight values give a row's log-probability to about 1e-8.
WINDOW_BOUNDS = np.array([0, 0.6, 1.2, 1.9, 2.7, 3.6, 4.8, 6.5, 9, 13, 18, 25])
CHEBYSHEV_NODES = chebyshev.chebpts1(SIMD_WIDTH)
FINE_GRID = np.linspace(-1, 1, 1025)
INTERPOLATION_MATRIX = chebyshev.chebvander(FINE_GRID, SIMD_WIDTH - 1) @ np.linalg.inv(
    chebyshev.chebvander(CHEBYSHEV_NODES, SIMD_WIDTH - 1)
)
MAX_CACHED_VALUES = 2**24
MIN_Z_SCORE = -4  # a move that lowers the surrogate's agreement by more standard deviations is not evaluated


class DirectOptimizer:
    """Caches the rows' log-probabilities at the Chebyshev nodes of each center and precision window."""

    def __init__(self, likelihood: DirectLikelihood) -> None:
        self.likelihood = likelihood
        self.window_cache: dict[tuple[bytes, int], Array] = {}

    @cached_property
    def features(self) -> FeatureCache:
        return create_pair_features(self.likelihood.codes)

    def update_params(
        self, weights: Array, centers: Array, precisions: Array, search_level: int, is_exact: bool
    ) -> None:
        """Update `centers` and `precisions` in place: on the likelihood if `is_exact`, else on the surrogate."""
        if search_level or not is_exact:
            e_step = LinearEStep(self.features, np.zeros((1, len(weights), self.features.n_features)))
            for span in split_rows(weights.shape[1], self.features.n_features):
                e_step.accumulate_statistics(span, weights[np.newaxis, :, span])
            surrogate_fit = fit_surrogate(e_step.get_statistics()[0], centers)
        for c, case_weights in enumerate(weights):
            if not is_exact:
                centers[c], precisions[c] = surrogate_fit[0][c], surrogate_fit[1][c]
                continue
            if search_level:
                centers[c], precisions[c] = self._search_center(
                    case_weights, centers[c], precisions[c], search_level, *(array[c] for array in surrogate_fit)
                )
            precisions[c] = self._maximize_precision(case_weights, centers[c], precisions[c])

    def _search_center(
        self,
        weights: Array,
        center: Array,
        precision: float,
        search_level: int,
        surrogate_center: Array,
        surrogate_precision: float,
        margins: Array,
    ) -> tuple[Array, float]:
        """A local search that evaluates the surrogate's center and the one-item moves that it ranks highest."""
        row_mask = weights > 1e-9 * weights.max()
        n_items, total_weight = len(center), weights.sum()
        distances = abs(np.subtract.outer(np.arange(n_items), np.arange(n_items)))
        is_redundant = np.eye(n_items, dtype=bool) | np.eye(n_items, k=-1, dtype=bool)
        max_candidates = SIMD_WIDTH
        if search_level != 1:
            max_candidates *= int(np.clip(1e8 / (self.likelihood.cost + 1), 2, n_items**2 / SIMD_WIDTH + 1))
        for _ in range(2 if search_level == 1 else 100):
            order = np.argsort(center)
            gains = compute_insertion_gains(margins, order)
            z_scores = np.where(is_redundant, -np.inf, gains / np.sqrt(total_weight * distances + 1e-300))
            candidates = [center] if (surrogate_center == center).all() else [center, surrogate_center]
            for flat_index in np.argsort(-z_scores.ravel(), kind="stable")[: max_candidates - len(candidates)]:
                if z_scores.flat[flat_index] > MIN_Z_SCORE:
                    candidates.append(apply_move(center, *divmod(int(flat_index), n_items)))
            min_agreement = 0.8 * compute_agreement(margins, np.argsort(surrogate_center))
            keeps_precision = precision > 0.5 and compute_agreement(margins, order) > min_agreement
            if len(candidates) == 1:
                return center, precision if keeps_precision else surrogate_precision
            precisions = np.array(
                [precision] + [precision if keeps_precision else surrogate_precision] * (len(candidates) - 1)
            )
            values = self.likelihood.compute_logp(np.array(candidates), precisions, row_mask)[0] @ weights
            if values.max() <= values[0] + 1e-9:
                break
            center, precision = candidates[values.argmax()], precisions[values.argmax()]
        return center, precision

    def _get_window_logp(self, center: Array, window_index: int) -> Array:
        key = center.tobytes(), window_index
        if key not in self.window_cache:
            if len(self.window_cache) * SIMD_WIDTH * len(self.likelihood.codes) > MAX_CACHED_VALUES:
                self.window_cache.clear()
            precisions = expit(np.interp(CHEBYSHEV_NODES, [-1, 1], WINDOW_BOUNDS[window_index : window_index + 2]))
            self.window_cache[key] = self.likelihood.compute_logp(np.tile(center, (SIMD_WIDTH, 1)), precisions)[0]
        return self.window_cache[key]

    def _maximize_precision(self, weights: Array, center: Array, precision: float) -> float:
        """Maximize the interpolated likelihood, moving to the adjacent window while the maximum is at a bound."""
        window_index = int(np.clip(np.searchsorted(WINDOW_BOUNDS, logit(precision)) - 1, 0, len(WINDOW_BOUNDS) - 2))
        direction = 0
        while True:
            values = INTERPOLATION_MATRIX @ (self._get_window_logp(center, window_index) @ weights)
            best = int(values.argmax())
            step = (best == len(FINE_GRID) - 1) - (best == 0)
            if step == 0 or step == -direction or not 0 <= window_index + step < len(WINDOW_BOUNDS) - 1:
                break
            window_index, direction = window_index + step, step
        point = FINE_GRID[best]
        if step == 0 and (second_difference := np.diff(values[best - 1 : best + 2], 2)[0]) < 0:
            point += (values[best - 1] - values[best + 1]) / (2 * second_difference) * (FINE_GRID[1] - FINE_GRID[0])
        return float(expit(np.interp(point, [-1, 1], WINDOW_BOUNDS[window_index : window_index + 2])))
