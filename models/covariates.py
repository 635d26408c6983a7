"""Blocks whose mixing weights depend on covariates."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.core.sparse import SparseRows
from mixzoo.datasets.tables.blocks import align_blocks
from mixzoo.datasets.tables.frames import as_frame
from mixzoo.datasets.tables.interchange import to_pandas
from mixzoo.datasets.tables.sparse import wrap_sparse_matrix
from mixzoo.models.blocks import BlockRows, IndependentBlocks, reject_argument
from mixzoo.models.mixing_weights import MultinomialLogitWeights
from mixzoo.models.parameters.batch import ParameterBatch


def split_covariates(data: Any, covariates: Any, columns: Sequence[Hashable] | None = None) -> tuple[Any, pd.DataFrame]:
    """Aligned `data`, and its `covariates` in the same row order. Covariates given by name leave the data."""
    data = to_pandas(wrap_sparse_matrix(data))
    names = [covariates] if isinstance(covariates, str) else covariates
    is_text_list = isinstance(names, list | tuple) and all(type(name) is str for name in names)
    if isinstance(data, pd.DataFrame) and is_text_list and (len(names) != len(data) or set(names) <= set(data.columns)):
        frame = as_frame(data, names)
        return data.drop(columns=list(names)), frame
    frame, index = as_frame(covariates, columns), align_blocks(data)[1]
    if isinstance(covariates, pd.DataFrame | pd.Series) and not isinstance(data, np.ndarray | list | SparseRows):
        aligned, _ = align_blocks({"the data": pd.Series(index=index, dtype=float), "covariates": frame})
        return data, aligned["covariates"]
    if len(frame) != len(index):
        raise DataError(
            f"The covariates have {len(frame)} rows, but the data have {len(index)}.", parameter="covariates"
        )
    return data, frame.set_axis(index)


@dataclass(frozen=True, eq=False)
class BlocksWithCovariates(IndependentBlocks, tag="blocks-with-covariates"):
    """The last of `models` is the weight model, whose encoded rows are the design matrix. It has no block name."""

    @classmethod
    def from_blocks(cls, blocks: IndependentBlocks, weight_model: MultinomialLogitWeights) -> BlocksWithCovariates:
        return cls((*blocks.models, weight_model), blocks.block_names, blocks.is_tabular, blocks.noise)

    @cached_property
    def without_covariates(self) -> IndependentBlocks:
        return IndependentBlocks(self.models[:-1], self.block_names, self.is_tabular, self.noise)

    @property
    def weight_model(self) -> MultinomialLogitWeights:
        return cast(MultinomialLogitWeights, self.models[-1])

    def split_data(self, data: Any) -> list[Any]:
        return [*super().split_data(data), None]

    def join_data(self, blocks: Sequence[Any]) -> Any:
        return super().join_data(blocks[:-1])

    def read_covariates(self, data: Any, covariates: Any, columns: Sequence[Hashable]) -> Any:
        """A table that has the `columns` in the row order of `data`: `covariates`, or else `data` itself."""
        if covariates is None and not set(columns) <= set(getattr(data, "columns", ())):
            raise DataError(t"This fit needs {Argument('covariates')} with {format_values(columns)}.")
        return data if covariates is None else split_covariates(data, covariates, columns)[1]

    def encode(self, data: Any, covariates: Any = None, groups: Any = None) -> BlockRows:
        reject_argument("groups", groups)
        frame = self.read_covariates(data, covariates, self.weight_model.columns)
        return (*self.without_covariates.encode(data), self.weight_model.encoder.encode(frame))

    def get_block_params(self, param_batch: ParameterBatch) -> tuple[Params, ...]:
        return (*param_batch.block_params[:-1], param_batch.block_params[-1] | {"weights": param_batch.weights})

    def compute_log_weights(self, rows: BlockRows, param_batch: ParameterBatch) -> Array:
        log_factors = self.weight_model.compute_log_factors(rows[-1].T, self.get_block_params(param_batch)[-1])
        return np.asarray(super().compute_log_weights(rows, param_batch) + log_factors.T)

    def params_to_dataset(self, datasets: Sequence[xr.Dataset | None]) -> xr.Dataset:
        return super().params_to_dataset(datasets[:-1]).merge(datasets[-1] or {})
