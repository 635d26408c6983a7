"""The training data of a loaded fit, which its file does not hold."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from mixzoo.core.errors import DataError
from mixzoo.core.messages import Argument
from mixzoo.datasets.tables.blocks import align_blocks, align_to_rows
from mixzoo.datasets.weights import classify_weights
from mixzoo.inference.encoded_data import EncodedData

if TYPE_CHECKING:
    from mixzoo.inference.results import Fit


def restore_training_data(fit: "Fit", data: Any, labels: Any, covariates: Any, groups: Any = None) -> EncodedData:  # noqa: UP037
    """Encode `data` with the weights and design of `fit`, and check that they reproduce its memberships."""
    data, index = align_blocks(data)
    aligned_labels = None if labels is None else align_to_rows("labels", labels, index)
    rows = fit.blocks.encode(data, covariates, groups)
    training_data = EncodedData(fit.model, fit.blocks, rows, index, fit.sample_weight, aligned_labels)
    memberships = fit.evaluate(rows, training_data.get_label_constraints(fit.n_clusters))[1]
    if memberships.shape != fit.memberships.shape or not np.allclose(memberships, fit.memberships, atol=1e-6):
        mismatch = "their memberships differ from the fit's"
        if len(memberships) != len(fit.memberships):
            mismatch = f"there are {len(memberships):,}, expected {len(fit.memberships):,}"
        raise DataError(
            t"These are not the rows that were fitted: {mismatch}. Pass the training rows in their original order,"
            t" with the same {Argument('labels')}.",
            parameter="data",
        )
    weights, unit_counts, _ = classify_weights(data, fit.sample_weight, fit.weight_kind == "sampling").normalize()
    training_data = replace(
        training_data,
        weights=weights,
        has_sample_weight=fit.weight_kind is not None,
        unit_counts=unit_counts,
        structure=fit.structure,
    )
    return training_data.exclude_empty_rows()
