"""Simulation of blocks that are conditional on predictors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.datasets.tables.frames import as_frame
from mixzoo.models.blocks import BlockRows, IndependentBlocks
from mixzoo.models.capabilities import HasPredictors
from mixzoo.models.noise import NOISE_LABEL


def resample_given_predictors(
    blocks: IndependentBlocks,
    block_params: Sequence[Params],
    rows: BlockRows,
    labels: Array,
    covariates: Any,
    rng: np.random.Generator,
) -> BlockRows:
    """Simulated `rows`, with new responses for the predictors that other blocks simulated or `covariates` gives."""
    result, known, is_noise = list(rows), pd.DataFrame(index=range(len(labels))), labels == NOISE_LABEL
    pairs = list(enumerate(blocks.without_covariates.models))
    for index, model in pairs if blocks.is_tabular else []:
        if not isinstance(model, HasPredictors):
            known[list(model.encoder.variables)] = model.encoder.decode(rows[index])[list(model.encoder.variables)]
    if covariates is not None:
        if len(table := as_frame(covariates)) not in (1, len(labels)):
            raise MixzooError(f"Give one row or group of covariates, or {len(labels)}, not {len(table)}.")
        table = table.take(np.arange(len(labels)) % len(table)).reset_index(drop=True)
        known = pd.concat([known, table.drop(columns=known.columns, errors="ignore")], axis=1)
    for index, model in pairs:
        if isinstance(model, HasPredictors) and known.shape[1]:
            template = model.replace_predictors(rows[index], known)
            result[index] = model.sample_responses(template, block_params[index], np.maximum(labels, 0), rng)
            result[index][is_noise, 0] = rows[index][is_noise, 0]
    return tuple(result)
