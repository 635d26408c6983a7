"""The outlying rows of a fit, and the error for outliers that prevent one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import chdtri, fdtri

from mixzoo.core.arrays import Array
from mixzoo.core.errors import MixzooError
from mixzoo.datasets.weights import RowWeights
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.inputs import Inputs
from mixzoo.models.blocks import IndependentBlocks
from mixzoo.models.capabilities import HasDistances, HasHeavyTails, HasPredictors
from mixzoo.models.distribution import Distribution
from mixzoo.models.families.gross_outliers import create_outlier_error, exclude_gross_outliers
from mixzoo.models.groups.model import get_inner_model, iterate_groups

FAMILYWISE_ERROR_RATE = 0.05  # of naming any row of normal clusters whose parameters are known


def find_distant_rows(mixture: Distribution, training_data: EncodedData, labels: Array) -> Array:
    """The indices of the rows whose squared Mahalanobis distance exceeds a Bonferroni-corrected chi-square quantile.

    The distance is from the row's cluster in `labels`, summed over the blocks that have one. A row that is alone in
    its cluster is at that cluster's mean, so its distance is from the nearest other cluster.

    The scale matrix of a t shrinks with its degrees of freedom, so one outlier would make ordinary rows distant.
    Its distances are therefore scaled to the median of the chi-square distribution.
    """
    distances, observed_counts = np.zeros((len(labels), mixture.n_clusters)), np.zeros(len(labels))
    for block in zip(mixture.blocks.models, training_data.rows, mixture.block_params, strict=True):
        if not isinstance(model := get_inner_model(block[0]), HasDistances):
            continue
        for indices, rows, params in iterate_groups(*block):
            median_ratios = 1.0
            if isinstance(model, HasHeavyTails):
                count = rows.shape[1]
                median_ratios = count * fdtri(count, model.get_degrees_of_freedom(params), 0.5) / chdtri(count, 0.5)
            distances[indices] += model.compute_squared_distances(rows, params) / median_ratios
            observed_counts[indices] += (~np.isnan(rows)).sum(axis=1)
    has_weight, is_member = training_data.weights > 0, labels[:, np.newaxis] == np.arange(mixture.n_clusters)
    is_singleton = (np.bincount(labels, training_data.weights, mixture.n_clusters) <= 1)[labels]
    is_reference = is_member ^ (is_singleton[:, np.newaxis] & (mixture.n_clusters > 1))
    counts, count_indices = np.unique(np.maximum(observed_counts, 1), return_inverse=True)
    quantiles = chdtri(counts, FAMILYWISE_ERROR_RATE / training_data.weights.sum())[count_indices]
    return np.flatnonzero(has_weight & (np.where(is_reference, distances, np.inf).min(axis=1) > quantiles))


def is_robust(blocks: IndependentBlocks) -> bool:
    """Whether the model has noise or heavy tails."""
    return blocks.noise is not None or any(isinstance(get_inner_model(m), HasHeavyTails) for m in blocks.models)


def reject_disruptive_outliers(training_data: EncodedData, inputs: Inputs, fit: Callable[[EncodedData], Any]) -> None:
    """Raise an error that names a gross outlier if `fit`, which failed on `training_data`, succeeds without those."""
    if is_robust(training_data.blocks):
        return
    weights, error = training_data.weights, None
    for model, rows in zip(training_data.blocks.models, training_data.rows, strict=True):
        encoder = model.encoder
        has_response = isinstance(model, HasPredictors) and not encoder.is_discrete and encoder.unit_column is None
        if isinstance(model, HasDistances) or has_response:
            frame = encoder.decode(rows)[list(encoder.variables)].set_axis(training_data.index)
            remaining_weights = exclude_gross_outliers(frame, training_data.weights, "")
            if remaining_weights is not training_data.weights:
                error = error or create_outlier_error(frame, training_data.weights, "every start collapses")
                weights = np.minimum(weights, remaining_weights)
    if error is None:
        return
    try:
        fit(EncodedData.from_inputs(training_data.mixture, inputs._replace(row_weights=RowWeights(weights, None))))
    except MixzooError:
        return
    raise error from None
