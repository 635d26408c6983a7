"""PSIS-LOO, computed on batches of rows so that it needs no stored log-likelihood."""

import warnings

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from mixzoo.core.arrays import Array
from mixzoo.inference.bayes.draws import Draws, iterate_memberships

MAX_PARETO_K = 0.7  # above this, a row's importance sampling estimate is unreliable
MAX_BATCH_VALUES = 8_000_000  # draws times rows


def compute_pointwise_loo(draws: Draws) -> Array:
    """An array (3, unique row): the LOO log predictive density, the Pareto k and the in-sample log predictive density.

    A sampling unit is left out with its whole weight w. Equal rows use one w, the weighted mean of theirs.
    """
    weighted_data, results = draws.create_unique_data(), []
    unit_weights = draws.training_data.sum_squared_weights() / weighted_data.counts
    batch_count = 1 + len(weighted_data) * len(draws.param_batch) // MAX_BATCH_VALUES
    for indices in np.array_split(np.arange(len(weighted_data)), batch_count):
        batches = iterate_memberships(weighted_data.take(indices, weighted_data.counts[indices]), draws.param_batch)
        logp = np.vstack([batch_logp for _, batch_logp in batches])
        in_sample_logp = logsumexp(logp, axis=0, b=1 / len(logp))
        result = np.array([in_sample_logp, np.zeros(len(indices)), in_sample_logp])
        is_varying = np.ptp(logp, axis=0) > 1e-9
        if is_varying.any():
            result[:2, is_varying] = _run_psis(logp[:, is_varying], unit_weights[indices][is_varying])
        results.append(result)
    return np.hstack(results)


def _run_psis(log_likelihood: Array, unit_weights: Array) -> tuple[Array, Array]:
    """The PSIS-LOO log predictive density and the Pareto k of each row, from `log_likelihood` (draw, row)."""
    import arviz  # noqa: F401  (registers the `azstats` accessor)

    left_out_loglik = xr.DataArray(log_likelihood * unit_weights, dims=("draw", "row"))
    with warnings.catch_warnings(action="ignore"):  # the caller reports large k, once
        log_weights, pareto_k = left_out_loglik.azstats.psislw(dim="draw", r_eff=1.0)
    return logsumexp(log_weights.transpose("draw", "row").to_numpy() + log_likelihood, axis=0), pareto_k.to_numpy()


def compute_sum_standard_error(values: Array, counts: Array, squared_weights: Array | None = None) -> float:
    """The standard error of `counts @ values`.

    `squared_weights` is the sum of w² over each row's sampling units. The default, `counts`, suits frequency weights.
    """
    squared_weights = counts if squared_weights is None else squared_weights
    return float(np.sqrt(squared_weights @ (values - np.average(values, weights=counts)) ** 2))


def summarize_loo(pointwise_loo: Array, counts: Array, squared_weights: Array | None = None) -> pd.Series:
    """The totals over rows of the result of `compute_pointwise_loo`."""
    elpd, pareto_k, in_sample_logp = pointwise_loo
    return pd.Series(
        {
            "elpd": counts @ elpd,
            "se": compute_sum_standard_error(elpd, counts, squared_weights),
            "p_loo": counts @ (in_sample_logp - elpd),
            "unreliable": counts @ (pareto_k > MAX_PARETO_K),
        }
    )
