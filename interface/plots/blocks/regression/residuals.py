"""Residuals within the clusters: randomized quantile residuals (Dunn and Smyth 1996), or binned ones for levels."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.special import ndtr, ndtri

from mixzoo.core.arrays import Array
from mixzoo.plots import layout, style
from mixzoo.plots.blocks.regression.data import RegressionData, assign_bins, create_plot_rng
from mixzoo.plots.blocks.regression.fitted import MAX_OUTCOMES, MIN_BIN_SIZE
from mixzoo.plots.data import MAX_POINTS, select_largest
from mixzoo.plots.labels import truncate_label

MAX_RESIDUAL = 5
BIN_COUNT = 8

BEST_DRAW_NOTE = "Residuals are those of the most likely posterior draw. "
QUANTILE_CAPTION = (
    "Quantile residuals are standard normal if the model is right: a level band on the left, and the diagonal on the"
    " right. Each unit's cluster is drawn from its memberships, since the most probable one would shrink them."
)
BINNED_CAPTION = (
    "Observed minus fitted proportions in bins of the fitted probability, weighted by membership, with two standard"
    " errors. Most bars cross 0 if the model is right."
)


class Residuals(NamedTuple):
    values: Array
    means: Array  # fitted, in the cluster of `labels`
    labels: Array
    unit_indices: Array


def compute_quantile_residuals(data: RegressionData) -> Residuals:
    """Those of up to `MAX_POINTS` observations, in their order. Units of unequal weight are resampled by weight."""
    observations, rng = data.observations, create_plot_rng()
    _, starts, sizes = np.unique(observations.unit_indices, return_index=True, return_counts=True)
    cumulative = observations.memberships[starts].cumsum(axis=1)
    weights = cumulative[:, -1]
    if np.allclose(weights, weights[0]):
        units = rng.permutation(len(weights))
    else:
        units = rng.choice(
            len(weights), int(np.clip(weights.sum(), len(weights), MAX_POINTS)), p=weights / weights.sum()
        )
    units = units[: sizes[units].cumsum().searchsorted(MAX_POINTS) + 1]
    labels = (rng.random((len(units), 1)) * weights[units, np.newaxis] > cumulative[units]).sum(axis=1)
    unit_indices = np.arange(len(units)).repeat(sizes[units])[:MAX_POINTS]
    indices = np.concatenate([np.arange(starts[unit], starts[unit] + sizes[unit]) for unit in units])[:MAX_POINTS]
    is_clustered = labels[unit_indices] < data.block.n_clusters
    fields, unit_indices = observations.take(indices[is_clustered]).fields, unit_indices[is_clustered]
    labels = labels[unit_indices]
    values, masses, scales = (array[np.arange(len(labels)), labels] for array in data.predict_atoms(fields))
    differences = fields.responses - values
    if scales.any():
        cdf = np.vecdot(ndtr(differences / scales), masses)
    else:
        cdf = np.vecdot((differences > 0) + rng.random((len(labels), 1)) * (differences == 0), masses)
    residuals = ndtri(cdf.clip(ndtr(-MAX_RESIDUAL), ndtr(MAX_RESIDUAL)))
    return Residuals(residuals, np.vecdot(values, masses) / fields.trials, labels, unit_indices)


def draw_quantile_residuals(data: RegressionData) -> Figure:
    block, (residuals, means, labels, _) = data.block, compute_quantile_residuals(data)
    note, count = BEST_DRAW_NOTE * bool(block.parent.draws), len(data.observations.unit_indices)
    if np.ptp(weights := data.observations.memberships.sum(axis=1)) > 1e-5 * weights[0]:
        note += "Rows are resampled by their weights. "
    elif count > MAX_POINTS:
        note += f"A random {len(residuals):,} of {count:,} rows are drawn. "
    if (abs(residuals) > MAX_RESIDUAL - 1e-6).any():
        note += f"Residuals beyond ±{MAX_RESIDUAL} are drawn at ±{MAX_RESIDUAL}. "
    if data.has_random_effects:
        note += "The residuals include the random effects, so those of a unit are correlated."
    legend = style.create_marker_legend(block.cluster_names)
    figure, (left, right) = layout.create_figure(
        block.format_title("Residuals"), 2, 2, (2.7, 2.7), spacing=(0.7, 0), legend=legend, note=note
    )
    is_level = data.encoder.response.levels is not None
    style.draw_points(left, np.c_[means + is_level, residuals], labels)
    left.axhline(0, color=style.BLACK, linewidth=0.7)
    x_label = "fitted mean level, from 1" if is_level else truncate_label(f"fitted {data.response_label}", 2.7)
    left.set(xlabel=x_label, ylabel="quantile residual")
    quantiles = np.empty(len(residuals))
    for k in np.unique(labels):
        ranks = residuals[labels == k].argsort().argsort()
        quantiles[labels == k] = ndtri((ranks + 0.5) / len(ranks))
    style.draw_points(right, np.c_[quantiles, residuals], labels)
    right.axline((0, 0), slope=1, color=style.BLACK, linewidth=0.7)
    right.set(xlabel="normal quantile", ylabel="quantile residual")
    return figure


def draw_binned_residuals(data: RegressionData) -> Figure:
    block, names, (fields, _, memberships) = data.block, data.outcome_names, data.observations
    outcomes, note = select_largest(-np.arange(len(names)), MAX_OUTCOMES, "first outcomes")
    figure, panels = layout.create_figure(
        block.format_title("Binned residuals"),
        len(outcomes),
        3,
        (5.0, 3.0) if len(outcomes) == 1 else (1.7, 1.7),
        top=0.15,
        spacing=(0.55, 0.85),
        legend=style.create_line_legend(block.cluster_names),
        note=BEST_DRAW_NOTE * bool(block.parent.draws) + note,
    )
    probabilities, indicators = data.predict_probabilities(fields), data.indicate_outcomes(fields)
    for outcome, axes in zip(outcomes, panels, strict=True):
        for k, weights in enumerate(memberships.T[: block.n_clusters]):
            fitted = probabilities[:, k, outcome]
            bins = assign_bins(fitted, int(np.clip(weights.sum() // 15, 1, BIN_COUNT)))
            sizes = np.bincount(bins, weights)
            is_shown = sizes >= MIN_BIN_SIZE
            x, observed, variances = (
                np.bincount(bins, weights * values)[is_shown] / sizes[is_shown]
                for values in (fitted, indicators[:, outcome], fitted * (1 - fitted))
            )
            errors = 2 * np.sqrt(variances / sizes[is_shown])
            axes.errorbar(x, observed - x, errors, fmt=style.get_marker(k), color=style.get_color(k), lw=0.8, ms=3.5)
        axes.axhline(0, color=style.BLACK, linewidth=0.7)
        axes.set(xlabel="fitted probability", ylabel="" if outcome % 3 else "observed minus fitted")
        axes.set_title(truncate_label(names[outcome], 1.7), loc="left", pad=3)
    return figure
