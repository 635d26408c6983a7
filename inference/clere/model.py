"""The CLERE model in the basis of the singular vectors: its likelihood and its posterior at given parameters.

y = intercept + X beta + noise, where beta[j] is normal with mean `means[k]` and variance `coefficient_variance`
if column j is in group k, which has probability `weights[k]`. Centring removes the intercept, so the likelihood is
the restricted one, of the n - 1 contrasts of y.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.inference.clere.kernels import run_annealing, run_parallel_tempering

TEMPERATURE_COUNT = 8


class Params(NamedTuple):
    means: Array
    weights: Array
    variances: Array  # of the noise, and of a coefficient within its group


@dataclass(frozen=True)
class RotatedData:
    """Centred data in the basis of the left singular vectors of X.

    Attributes
    ----------
    right_vectors : (column, rank)
    eigenvalues : (rank,)
        The squared singular values.
    columns : (column, rank)
    response : (rank,)
    null_count, null_squares
        The number of contrasts of y that are orthogonal to every column, and their sum of squares.
    """

    right_vectors: Array
    eigenvalues: Array
    columns: Array
    response: Array
    null_count: float
    null_squares: float

    @classmethod
    def from_centred(cls, X: Array, y: Array, contrast_count: float) -> RotatedData:
        left, singular_values, right = np.linalg.svd(X, full_matrices=False)
        tolerance = singular_values.max(initial=0) * max(X.shape) * np.finfo(float).eps
        rank = min(np.count_nonzero(singular_values > tolerance), round(contrast_count))
        left, singular_values, right = left[:, :rank], singular_values[:rank], np.ascontiguousarray(right[:rank].T)
        response = y @ left
        null_squares = float(np.sum((y - left @ response) ** 2))
        null_count = max(float(contrast_count) - len(singular_values), 0.0)
        return cls(right, singular_values**2, right * singular_values, response, null_count, null_squares)

    @property
    def row_count(self) -> float:
        return len(self.response) + self.null_count + 1

    def compute_precisions(self, params: Params) -> Array:
        return np.asarray(1 / (params.variances[0] + params.variances[1] * self.eigenvalues))

    def compute_residuals(self, prior_means: Array) -> Array:
        return np.asarray(self.response - prior_means @ self.columns)

    def compute_coefficients(self, params: Params, prior_means: Array) -> Array:
        """The posterior mean of the coefficients, given the mean (..., column) of each one's group."""
        weighted_residuals = self.compute_residuals(prior_means) * self.compute_precisions(params)
        return np.asarray(prior_means + params.variances[1] * weighted_residuals @ self.columns.T)

    def _get_sampler_state(self, params: Params, labels: Array) -> tuple[Array, ...]:
        residuals, precisions = self.compute_residuals(params.means[labels]), self.compute_precisions(params)
        return self.columns, residuals, precisions, params.means, params.weights, labels.copy()

    def sample_labels(
        self, params: Params, labels: Array, draw_count: int, thinning: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Memberships (column, group) and draws (draw, column) from chains that start at `labels`.

        With small variances, changing one label at a time rarely leaves a mode, so the chains are tempered.
        """
        powers = self._compute_powers(params, TEMPERATURE_COUNT if len(params.means) > 1 else 1)[1:]
        state = self._get_sampler_state(params, np.tile(labels, (len(powers), 1)))
        memberships, draws = run_parallel_tempering(*state, powers, draw_count, thinning, rng)
        return memberships, draws

    def _compute_powers(self, params: Params, step_count: int) -> Array:
        """Powers of the likelihood from 0 to 1: linear while the prior dominates, and geometric afterwards."""
        between_variance = params.weights @ (params.means - params.weights @ params.means) ** 2
        log_ratio = np.log(2 + between_variance * np.mean(self.eigenvalues * self.compute_precisions(params)))
        return np.asarray(np.expm1(np.linspace(0, log_ratio, step_count + 1)) / np.expm1(log_ratio))

    def estimate_loglik(self, params: Params, labels: Array, sweep_count: int, rng: np.random.Generator) -> float:
        """The log-likelihood with the groups marginalized, by bidirectional annealed importance sampling.

        A path from the prior gives a stochastic lower bound. A path from `labels`, a draw from the posterior,
        gives an upper bound, and accounts for a narrow mode that the first path misses. The result is their mean.
        With one group it is exact.
        """
        precisions, noise_variance = self.compute_precisions(params), params.variances[0]
        constant = np.log(precisions / (2 * np.pi)).sum() - self.null_count * np.log(2 * np.pi * noise_variance)
        constant = (constant - self.null_squares / noise_variance) / 2
        if len(params.means) == 1:
            return float(constant - precisions @ self.compute_residuals(params.means[labels]) ** 2 / 2)
        powers = self._compute_powers(params, sweep_count)
        prior_labels = rng.choice(len(params.means), len(labels), p=params.weights)
        lower = run_annealing(*self._get_sampler_state(params, prior_labels), powers, rng)
        upper = -run_annealing(*self._get_sampler_state(params, labels), powers[::-1].copy(), rng)
        return float(constant + (lower + upper) / 2)
