"""Convergence diagnostics, from ArviZ's R-hat and bulk effective sample size (ESS), with advice if they fail."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from mixzoo.core.arrays import Array
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument, Message
from mixzoo.inference.bayes.draws import Draws
from mixzoo.inference.bayes.relabel import relabel_draws
from mixzoo.inference.parallel import numeric_context

MAX_RHAT = 1.01
MIN_ESS = 400
MAX_CHECKED_SERIES = 100
SPARSE_CONCENTRATION = 0.5  # a smaller Dirichlet concentration empties superfluous clusters
CONSTANT_SERIES_RATIO = 9  # marks a constant series: any other has a von Neumann ratio of about 4 at most


class ConvergenceDiagnostics(NamedTuple):
    raw_draws: Draws
    relabelled_draws: Draws
    rhat: float  # the largest
    ess: float  # the smallest
    is_converged: bool
    has_separated_chains: bool  # chains stay in different modes, so a longer run would not help
    message: Message


def compute_diagnostics(raw_draws: Draws, is_relabelled: bool = False) -> ConvergenceDiagnostics:
    """Undo label switching, unless `is_relabelled`, and check R-hat, bulk ESS and divergences."""
    with numeric_context():
        draws = raw_draws if is_relabelled else relabel_draws(raw_draws)
        names, values = _select_slowest_series(draws)
        rhats, effective_sizes = compute_rhat_and_ess(values)
        rhat, ess, worst_index = float(rhats.max()), float(effective_sizes.min()), int(rhats.argmax())
        is_converged, has_separated_chains = rhat < MAX_RHAT and ess > MIN_ESS, False
        message = Message(
            f"R-hat is {rhat:.3f} for {names[worst_index]},"
            f" and bulk ESS {ess:.0f} for {names[effective_sizes.argmin()]}."
        )
        if not is_converged:
            advice, has_separated_chains = _explain_poor_mixing(draws, names[worst_index], values[..., worst_index])
            message = Message(t"{advice} {message}")
    if divergence_count := int(np.sum(draws.sample_stats.get("diverging", 0))):
        is_converged = False
        message = Message(
            t"{message} NUTS diverged {divergence_count} times; {Argument('engine', 'gibbs')} has no divergences."
        )
    return ConvergenceDiagnostics(raw_draws, draws, rhat, ess, is_converged, has_separated_chains, message)


def compute_rhat_and_ess(values: Array) -> tuple[Array, Array]:
    """ArviZ's rank-normalized R-hat (1 for one chain) and bulk ESS of each series of `values` (chain, draw, series).

    ArviZ spends most of its time on rank normalization, which is done here once for both statistics.
    """
    from arviz_stats.base import array_stats

    half = values.shape[1] // 2  # split chains omit the middle draw of an odd number
    series = np.moveaxis(np.concatenate([values[:, :half], values[:, values.shape[1] - half :]], axis=1), 2, 0)
    z_scores = _normalize_ranks(series)
    effective_sizes = np.nan_to_num(array_stats.ess(z_scores, method="mean"))
    if len(values) == 1:
        return np.ones(len(series)), effective_sizes
    folded = _normalize_ranks(abs(series - np.median(series, axis=(1, 2), keepdims=True)))
    return np.fmax(*array_stats.rhat(np.stack([z_scores, folded]), method="split")), effective_sizes


def _normalize_ranks(series: Array) -> Array:
    """The normal scores, by Blom's formula, of the average ranks within each of `series` (series, chain, draw)."""
    count = series[0].size
    scores_by_half_rank = ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))
    z_scores = np.empty((len(series), count))
    for values, scores in zip(series.reshape(-1, count), z_scores, strict=True):
        order = values.argsort()
        tie_bounds = np.flatnonzero(np.diff(values[order], prepend=np.nan, append=np.nan))
        scores[order] = scores_by_half_rank[tie_bounds[:-1] + tie_bounds[1:] - 1].repeat(np.diff(tie_bounds))
    return np.where(np.isnan(series), np.nan, z_scores.reshape(series.shape))


def _select_slowest_series(draws: Draws) -> tuple[list[str], Array]:
    """The names and values (chain, draw, series) of the log-likelihood and the slowest continuous parameters.

    They are screened by the von Neumann ratio, the variance of successive differences over the total variance,
    which is small under autocorrelation and when chains disagree. Under a sparse prior, empty clusters are not
    identified, so each parameter is averaged over the clusters with the mixing weights.
    """
    variables, coords = draws.get_variables(), draws.get_coords()
    is_sparse, weights = np.max(draws.concentration) < SPARSE_CONCENTRATION, variables["weight"].values
    candidates = []
    for name, (dims, values, is_discrete) in variables.items():
        if is_discrete:
            continue
        if is_sparse:
            name, values = f"the average {name}", np.einsum("cdk,cdk...->cd...", weights, values)
        else:
            dims = ("cluster", *dims)
        shape, values = values.shape[2:], values.reshape(*values.shape[:2], -1)
        variance, difference_variance = values.var(axis=(0, 1)), np.diff(values, axis=1).var(axis=(0, 1))
        ratios = np.where(variance > 1e-24 * values[0, 0] ** 2, difference_variance / variance, CONSTANT_SERIES_RATIO)
        varying_count = int((ratios < CONSTANT_SERIES_RATIO).sum())
        for index in np.argsort(ratios)[: min(MAX_CHECKED_SERIES, varying_count)]:
            positions = zip(dims, np.unravel_index(index, shape), strict=True)
            subscript = ", ".join(str(coords[dim][position]) for dim, position in positions)
            candidates.append((ratios[index], f"{name}[{subscript}]" if dims else name, values[..., index]))
    candidates.append((0, "the log-likelihood", draws.sample_stats["loglik"].reshape(draws.n_chains, -1)))
    candidates.sort(key=lambda candidate: candidate[0])
    _, names, series = zip(*candidates[:MAX_CHECKED_SERIES], strict=True)
    return list(names), np.dstack(series)


def _explain_poor_mixing(draws: Draws, name: str, values: Array) -> tuple[Message, bool]:
    """Advice for the series `values` (chain, draw), and whether its chains stay in different modes.

    The series is bimodal if its batch means split into two well-separated groups.
    """
    batch_size = max(values.shape[1] // 40, 1)
    batch_means = _split_batches(values, batch_size).mean(axis=2)
    is_upper = batch_means > _find_threshold(batch_means)
    lower, upper = batch_means[~is_upper], batch_means[is_upper]
    if batch_size < 5 or not upper.size or upper.mean() - lower.mean() < 2.2 * (lower.std() + upper.std()):
        if draws.settings["engine"] == "gibbs":
            option = t"{Argument('thin')}, which was {draws.settings['thin']},"
        else:
            option = t"{Argument('draws')}"
        return Message(t"The chains have not mixed. Raise {option} or try fewer clusters."), False

    upper_proportions = is_upper.mean(axis=1)
    stays_in_one_mode = np.minimum(upper_proportions, 1 - upper_proportions) < 0.05
    has_separated_chains = bool(stays_in_one_mode.all() and np.ptp(upper_proportions) > 0.9)
    if has_separated_chains:
        behaviour = f"Chain {format_values(np.flatnonzero(upper_proportions > 0.5).tolist())} stays in the second"
    else:
        behaviour = "The chains seldom cross between them"
    logliks = _split_batches(draws.sample_stats["loglik"].reshape(values.shape), batch_size)
    message = Message(
        f"The posterior has two modes, where {name} is near {lower.mean():.3g} and {upper.mean():.3g}, with mean"
        f" log-likelihoods {logliks[~is_upper].mean():.1f} and {logliks[is_upper].mean():.1f}."
        f" {behaviour}, so the proportion of draws in each mode is unreliable."
        " Summarize each mode separately, or try another number of clusters."
    )
    return message, has_separated_chains


def _split_batches(values: Array, batch_size: int) -> Array:
    """`values` (chain, draw) as (chain, batch, draw), without an incomplete last batch."""
    return values[:, : values.shape[1] // batch_size * batch_size].reshape(len(values), -1, batch_size)


def _find_threshold(values: Array) -> float:
    """The split of `values` into two groups that minimizes the within-group sum of squares."""

    def compute_sum_of_squares(threshold: float) -> float:
        is_upper = values > threshold
        return sum(group.size * group.var() for group in (values[~is_upper], values[is_upper]) if group.size)

    thresholds = np.sort(values.ravel())[1:-2] if values.size > 4 else values.ravel()[:1]
    return min(thresholds, key=compute_sum_of_squares)
