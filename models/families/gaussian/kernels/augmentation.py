"""The Gibbs E step of a Gaussian with missing values: it samples them, where EM takes their expectation."""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.jit import kernel
from mixzoo.models.component import EStep
from mixzoo.models.families.gaussian.kernels.cholesky import invert_cholesky_factor

MAX_DRAWS_PER_ROW = 1000  # independent imputations of a repeated row


class AugmentedEStep(EStep):
    """The log-density of `marginal_e_step`, with the statistics of rows whose missing values are sampled.

    `rows` are standardized like `means`. `covariances` are matrices, or variances (run, cluster, column).
    """

    def __init__(
        self, marginal_e_step: EStep, rows: Array, means: Array, covariances: Array, rng: np.random.Generator
    ) -> None:
        self.marginal_e_step, self.rows, self.means, self.rng = marginal_e_step, rows, np.ascontiguousarray(means), rng
        self.precisions = np.linalg.inv(covariances) if covariances.ndim == 4 else 1 / covariances[:, :, np.newaxis]
        self.sums = np.zeros((*means.shape[:2], means.shape[2] + covariances[0, 0].size))

    def compute_log_density(self, span: slice) -> Array:
        return self.marginal_e_step.compute_log_density(span)

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        rows = np.ascontiguousarray(self.rows[span])
        _accumulate_sampled_rows(rows, memberships, self.means, self.precisions, self.sums, self.rng)

    def get_statistics(self) -> Array:
        statistics = self.marginal_e_step.get_statistics()
        statistics[..., : self.sums.shape[2]] += self.sums
        return statistics


@kernel
def _accumulate_sampled_rows(
    rows: Array, memberships: Array, means: Array, precisions: Array, sums: Array, rng: np.random.Generator
) -> None:
    """Sample each row's missing values, and add x and x x' to `sums` (run, cluster, statistic).

    Diagonal `precisions` are shaped (run, cluster, 1, column), and x² then replaces x x'.
    """
    n_columns = rows.shape[1]
    is_full = int(precisions.shape[2] > 1)  # as a factor of a loop's length, it skips the off-diagonal work
    missing, completed, gradient = np.empty(n_columns, np.intp), np.empty(n_columns), np.empty(n_columns)
    block, factor = np.empty((n_columns * is_full, n_columns)), np.empty((n_columns * is_full, n_columns))
    for i in range(len(rows)):
        n_missing, row = 0, rows[i]
        for a in range(n_columns):
            missing[n_missing] = a
            completed[a] = row[a]
            n_missing += int(np.isnan(row[a]))
        for run in range(len(means)):
            for k in range(means.shape[1]):
                weight = memberships[run, k, i]
                if weight == 0:
                    continue
                for a in range(n_missing * is_full):
                    gradient[a] = 0.0
                    for b in range(n_columns):
                        if not np.isnan(row[b]):
                            gradient[a] -= precisions[run, k, missing[a], b] * (row[b] - means[run, k, b])
                    for b in range(a + 1):
                        block[a, b] = precisions[run, k, missing[a], missing[b]]
                invert_cholesky_factor(block, n_missing * is_full, factor, 0.0)
                n_draws = int(np.ceil(min(weight, MAX_DRAWS_PER_ROW))) if n_missing else 1
                for _ in range(n_draws):
                    for a in range(n_missing):
                        whitened = rng.standard_normal()
                        completed[missing[a]] = means[run, k, missing[a]]
                        if not is_full:
                            completed[missing[a]] += whitened / np.sqrt(precisions[run, k, 0, missing[a]])
                        for b in range((a + 1) * is_full):
                            whitened += factor[a, b] * gradient[b]
                        for b in range((a + 1) * is_full):
                            completed[missing[b]] += factor[a, b] * whitened
                    for a in range(n_columns):
                        weighted = weight / n_draws * completed[a]
                        sums[run, k, a] += weighted
                        if not is_full:
                            sums[run, k, n_columns + a] += weighted * completed[a]
                        for b in range(n_columns * is_full):
                            sums[run, k, n_columns * (a + 1) + b] += weighted * completed[b]
