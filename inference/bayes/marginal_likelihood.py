"""The likelihood of many draws with the labels marginalized, without storing memberships or statistics."""

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.inference.progress import update_progress
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.e_steps.scoring import score_chunks
from mixzoo.models.parameters.batch import ParameterBatch

BATCH_SIZE = 32  # draws in one pass over the rows


def compute_marginal_likelihood(
    weighted_data: WeightedData, param_batch: ParameterBatch, row_logp: Array | None = None
) -> tuple[Array, Array]:
    """The log-likelihood (draw,) and the expected sizes (draw, cluster). `row_logp` (draw, row) is filled if given."""
    update_progress()
    blocks, weights = weighted_data.blocks, weighted_data.blocks.get_component_weights(param_batch.weights)
    loglik, sizes = np.zeros(len(weights)), np.zeros(weights.shape)
    for start in range(0, len(weights), BATCH_SIZE):
        batch = slice(start, start + BATCH_SIZE)
        batch_params = param_batch if len(weights) <= BATCH_SIZE else param_batch.take(batch)
        for chunk in score_chunks(
            blocks.create_e_steps(weighted_data.prepared_data, batch_params),
            weights[batch],
            weighted_data.counts,
            weighted_data.label_constraints,
            sizes[batch],
            loglik[batch],
            weighted_data.noise_log_density,
        ):
            if row_logp is not None:
                row_logp[batch, chunk.span] = chunk.logp
    return loglik, sizes[:, : param_batch.weights.shape[1]]
