"""A CLERE fit in the units of the data: scaling, the posterior of the coefficients, and prediction."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.inference.clere.model import RotatedData
from mixzoo.inference.clere.search import Run, fit_groups, fit_one_group
from mixzoo.models.predictive_mixture import PredictiveMixture

DRAW_COUNT = 200  # of the labels; each is one normal component of a predictive distribution
CONSTANT_TOLERANCE = 8 * np.finfo(float).eps  # a smaller range, relative to the magnitude, is rounding error


@dataclass(frozen=True)
class CoefficientPosterior:
    """A mixture of normals with equal weights, means `draws` (draw, column) and one covariance matrix.

    That matrix is `diag(prior_sds**2) - loadings @ loadings.T`. `residual_sd` covers the noise and the intercept.
    """

    mean: Array
    draws: Array
    prior_sds: Array
    loadings: Array
    column_means: Array
    response_mean: float
    residual_sd: float

    def predict_mean(self, X: Array) -> Array:
        return np.asarray(self.response_mean + (X - self.column_means) @ self.mean)

    def predict_atoms(self, X: Array) -> PredictiveMixture:
        centred = X - self.column_means
        variances = np.sum((centred * self.prior_sds) ** 2, axis=1) - np.sum((centred @ self.loadings) ** 2, axis=1)
        scales = np.hypot(self.residual_sd, np.sqrt(np.maximum(variances, 0)))
        values = self.response_mean + centred @ self.draws.T
        return PredictiveMixture(values, np.full(values.shape, 1 / len(self.draws)), scales[:, np.newaxis])


@dataclass(frozen=True)
class CLEREFit:
    """The groups, largest first after any zero group, apply to the coefficients multiplied by `column_scales`."""

    posterior: CoefficientPosterior
    means: Array
    weights: Array
    memberships: Array
    group_sd: float
    noise_sd: float
    column_scales: Array
    is_standardized: bool
    criteria: pd.DataFrame


class _ScaledData(NamedTuple):
    data: RotatedData
    baseline: Run
    indices: Array  # the column of X for each column of `data`
    divisors: Array  # of those columns
    is_standardized: bool


def find_varying_columns(X: Array) -> Array:
    return np.asarray(np.ptp(X, axis=0) > CONSTANT_TOLERANCE * np.abs(X).max(axis=0))


def _centre(values: Array, row_weights: Array) -> tuple[Array, Array]:
    """The means, and the centred rows multiplied by the square roots of their weights."""
    means = np.average(values, axis=0, weights=row_weights)
    return means, ((values - means).T * np.sqrt(row_weights)).T


def _select_scaling(
    X: Array, y: Array, indices: Array, contrast_count: float, choices: tuple[bool, ...], is_sparse: bool
) -> _ScaledData:
    """The scaling with the lowest one-group BIC, in which standardization counts as one parameter."""
    sds = np.hypot.reduce(X[:, indices], axis=0) / np.sqrt(contrast_count)
    # Sweeping in order of absolute correlation makes the chain independent of the order of the columns.
    order = np.argsort(-np.abs(y @ X[:, indices]) / sds, kind="stable")
    indices, sds, candidates = indices[order], sds[order], []
    for is_standardized in choices:
        divisors = sds * np.sqrt(len(sds)) if is_standardized else np.full(len(sds), np.hypot.reduce(sds))
        data = RotatedData.from_centred(X[:, indices] / divisors, y, contrast_count)
        candidates.append(_ScaledData(data, fit_one_group(data, is_sparse), indices, divisors, is_standardized))
    penalty = np.log(contrast_count + 1)
    return min(candidates, key=lambda scaled: penalty * scaled.is_standardized - 2 * scaled.baseline.loglik)


def fit_clere(
    X: Array,
    y: Array,
    row_weights: Array,
    group_counts: range,
    is_sparse: bool,
    standardize_choices: tuple[bool, ...],
    n_iter: int,
    rng: np.random.Generator,
) -> CLEREFit:
    """Fit finite data with positive `row_weights`, in which at least one column varies."""
    contrast_count, varying_indices = row_weights.sum() - 1, np.flatnonzero(find_varying_columns(X))
    column_means, X = _centre(X, row_weights)
    has_varying_response, (response_mean, y) = find_varying_columns(y), _centre(y, row_weights)
    response_sd = float(np.hypot.reduce(y) / np.sqrt(contrast_count)) if has_varying_response else 0.0
    y = y / response_sd if has_varying_response else np.zeros(len(y))
    data, baseline, indices, divisors, is_standardized = _select_scaling(
        X, y, varying_indices, contrast_count, standardize_choices, is_sparse
    )
    runs = fit_groups(data, baseline, group_counts, is_sparse, n_iter, rng)
    params, labels, *_ = min(runs, key=lambda run: run.bic)
    draw_count = DRAW_COUNT if len(params.means) > 1 else 1
    probabilities, label_draws = data.sample_labels(params, labels, draw_count, math.ceil(n_iter / DRAW_COUNT), rng)

    def convert_coefficients(values: Array) -> Array:
        """Coefficients (..., column) in the units and the order of X. Constant columns get 0."""
        converted = np.zeros((*values.shape[:-1], X.shape[1]))
        converted[..., indices] = values * response_sd / divisors
        return converted

    noise_sd, group_sd = np.sqrt(params.variances)
    mean = data.compute_coefficients(params, probabilities @ params.means)
    draws = data.compute_coefficients(params, params.means[label_draws])
    loadings = group_sd**2 * data.columns * np.sqrt(data.compute_precisions(params))
    posterior = CoefficientPosterior(
        mean=convert_coefficients(mean),
        draws=convert_coefficients(draws - draws.mean(axis=0) + mean),  # `mean` has less Monte Carlo error
        prior_sds=convert_coefficients(np.full(len(indices), group_sd)),
        loadings=convert_coefficients(loadings.T).T,
        column_means=column_means,
        response_mean=float(response_mean),
        residual_sd=response_sd * noise_sd * np.sqrt(1 + 1 / row_weights.sum()),
    )
    order = np.lexsort([-params.weights, np.arange(len(params.means)) >= is_sparse])
    memberships, column_scales = np.zeros((X.shape[1], len(order))), np.ones(X.shape[1])
    memberships[indices] = probabilities[:, order]
    common_divisor = np.sqrt(len(indices)) if is_standardized else divisors[0]
    column_scales[indices] = divisors / common_divisor
    return CLEREFit(
        posterior=posterior,
        means=params.means[order] * response_sd / common_divisor,
        weights=params.weights[order],
        memberships=memberships,
        group_sd=float(group_sd * response_sd / common_divisor),
        noise_sd=float(noise_sd * response_sd),
        column_scales=column_scales,
        is_standardized=is_standardized,
        criteria=_tabulate_criteria(runs, contrast_count * np.log(response_sd or 1.0)),
    )


def _tabulate_criteria(runs: list[Run], log_jacobian: float) -> pd.DataFrame:
    rows = [(run.loglik - log_jacobian, run.n_params, run.bic + 2 * log_jacobian) for run in runs]
    index = pd.Index([len(run.params.means) for run in runs], name="n_groups")
    return pd.DataFrame(rows, index, ["loglik", "n_params", "bic"])
