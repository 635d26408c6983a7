"""Blocks of variables that are independent given the cluster. A single family is one block."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.messages import Argument
from mixzoo.core.serialization import Saveable
from mixzoo.core.sparse import SparseRows
from mixzoo.datasets.tables.blocks import align_blocks, select_block
from mixzoo.datasets.tables.sparse import wrap_sparse_matrix
from mixzoo.datasets.tables.units import collect_units
from mixzoo.models.capabilities import HasDistinctiveTerms, HasPenalty
from mixzoo.models.component import ComponentModel, EStep
from mixzoo.models.encoders.base import Encoder
from mixzoo.models.encoders.statistics import HasFittedStatistics, SummaryStatistics
from mixzoo.models.noise import NOISE_LABEL, UniformNoise, compute_noise_weights
from mixzoo.models.parameters.batch import ParameterBatch

if TYPE_CHECKING:
    from mixzoo.models.mixing_weights import MultinomialLogitWeights

BlockRows = tuple[Array, ...]  # a block is `SparseRows` if the data are sparse and its model accepts that


@dataclass(frozen=True, eq=False)
class IndependentBlocks(Saveable, tag="blocks"):
    """A component model for each block of the data, with constant mixing weights."""

    models: tuple[ComponentModel, ...]
    block_names: tuple[Hashable, ...] | None = None  # the blocks' keys in `Mixture.family`; None for one unnamed block
    is_tabular: bool = False  # whether the blocks are columns of one table
    noise: UniformNoise | None = None

    shared_dims: ClassVar[tuple[str, ...]] = ("cluster",)  # the dimensions of `params_to_dataset` that get no prefix

    @property
    def groups(self) -> tuple[Hashable, ...]:
        """The groups of a multiple-group model; otherwise empty."""
        return ()

    @property
    def weight_model(self) -> "MultinomialLogitWeights | None":  # noqa: UP037
        """The model of the mixing weights, if they depend on covariates."""
        return None

    @property
    def without_covariates(self) -> IndependentBlocks:
        """The blocks of response variables alone."""
        return self

    @property
    def has_masses(self) -> bool:
        """Whether some value has a probability, which can be 0, in place of a density."""
        return any(model.encoder.has_masses for model in self.models)

    @property
    def columns(self) -> list[Hashable]:
        return [name for _, model in self._iter_named_models() for name in model.encoder.variables]

    @property
    def encoders(self) -> list[Encoder]:
        """Those of the blocks of response variables."""
        return [model.encoder for _, model in self._iter_named_models()]

    @property
    def term_block_indices(self) -> list[int]:
        """The blocks that have too many columns to show, so that outputs list their distinctive terms."""
        return [index for index, model in enumerate(self.models) if isinstance(model, HasDistinctiveTerms)]

    @property
    def unit_column(self) -> Hashable | None:
        return next((encoder.unit_column for encoder in self.encoders if encoder.unit_column is not None), None)

    def align(self, data: Any, *arguments: Any) -> tuple[Any, ...]:
        """`data` with a row for each observation, their labels, then the `arguments` covariates, groups and labels."""
        named = dict(zip(("covariates", "groups", "labels"), arguments, strict=False))
        data, named = collect_units(data, self.unit_column, **named)
        return *align_blocks(data), *named.values()

    def with_noise(self, data: Any, is_included: Array | slice = slice(None)) -> IndependentBlocks:
        """These blocks with a noise component that covers the rows of `data` that `is_included` selects."""
        rows = [np.asarray(block)[is_included] for block in self.encode(data)]
        return replace(self, noise=UniformNoise.from_rows(self.encoders, rows))

    def compute_noise_log_density(self, rows: BlockRows) -> Array | None:
        return None if self.noise is None else self.noise.compute_log_density(self.encoders, rows)

    def get_component_weights(self, weights: Array) -> Array:
        """The clusters' `weights` (..., cluster), then that of the noise if there is any."""
        return weights if self.noise is None else np.concatenate([weights, compute_noise_weights(weights)], axis=-1)

    def get_effective_weights(self, weights: Array) -> Array:
        """A copy of the clusters' weights that an E step uses: `weights`, unless the blocks fix them."""
        return self.get_component_weights(weights)[..., : weights.shape[-1]].copy()

    def _iter_named_models(self) -> Iterator[tuple[Hashable, ComponentModel]]:
        """Each block of response variables with its name. A weight model comes last and has none."""
        return zip(self.block_names or [None], self.models, strict=False)

    def split_data(self, data: Any) -> list[Any]:
        """The part of `data` that each model describes."""
        if self.block_names is None:
            if isinstance(data, Mapping):
                raise DataError("This model describes one block of data, not a mapping of several.")
            return [data]
        return [
            select_block(data, name, model.encoder.inputs[len(model.encoder.variables) :])
            for name, model in self._iter_named_models()
        ]

    def join_data(self, blocks: Sequence[Any]) -> Any:
        """The inverse of `split_data`: `blocks` in the form of the training data."""
        if self.block_names is None:
            return blocks[0]
        if not self.is_tabular:
            return dict(zip(self.block_names, blocks, strict=True))
        if (unit_column := self.unit_column) is not None:  # a block of units is repeated for their rows
            units = next(block[unit_column] for block in blocks if unit_column in block.columns)
            blocks = [b if unit_column in b.columns else b.take(units).reset_index(drop=True) for b in blocks]
        table = pd.concat(blocks, axis=1)
        return table.loc[:, ~table.columns.duplicated()]

    def encode(self, data: Any, covariates: Any = None, groups: Any = None) -> BlockRows:
        """Encode `data` whose blocks are in one row order."""
        reject_argument("covariates", covariates)
        reject_argument("groups", groups)
        return tuple(
            model.encoder.encode_sparse(block)
            if model.accepts_sparse_rows and self.noise is None
            else model.encoder.encode(block)
            for model, block in zip(self.models, self.split_data(wrap_sparse_matrix(data)), strict=True)
        )

    def encode_design(self, covariates: Any, groups: Any = None) -> Array:
        """The encoded rows of the weight model."""
        reject_argument("groups", groups)
        if self.weight_model is None:
            raise MixzooError("This model has no covariates; its mixing weights are .weights.")
        return self.weight_model.encoder.encode(covariates)

    def decode(self, rows: BlockRows) -> Any:
        return self.join_data([model.encoder.decode(block) for model, block in zip(self.models, rows, strict=True)])

    def get_sample_space(self) -> set[Hashable]:
        """A key that is equal for blocks whose likelihoods are comparable."""
        return {
            (None if self.is_tabular or is_variable_name(name, model) else name, item)
            for name, model in self._iter_named_models()
            for item in model.encoder.get_sample_space()
        }

    def merge_by_variable(self, mappings: Sequence[Mapping[Hashable, Any]]) -> dict[Hashable, Any]:
        """Merge a mapping by variable from each block. If variables' names repeat, all get their block's name."""
        variables = [variable for mapping in mappings for variable in mapping]
        has_duplicates = len(set(variables)) < len(variables)
        return {
            f"{name}, {variable}" if has_duplicates else variable: value
            for name, mapping in zip(self.block_names or [None], mappings, strict=True)
            for variable, value in mapping.items()
        }

    def to_numeric_columns(self, rows: BlockRows) -> dict[Hashable, Array]:
        pairs = zip(self.without_covariates.models, rows, strict=False)
        return self.merge_by_variable([model.encoder.to_numeric_columns(block) for model, block in pairs])

    def find_empty_rows(self, rows: BlockRows) -> Array:
        """Whether each row is missing in every variable of every block. Covariates do not count."""
        row_count = len(rows[0])
        if any(isinstance(block, SparseRows) for block in rows):  # they have no missing values
            return np.zeros(row_count, bool)
        indices = np.arange(row_count)
        for model, block in zip(self.without_covariates.models, rows, strict=False):
            candidates = block if len(indices) == row_count else block[indices]
            is_missing = np.ones(len(indices), bool)
            for values in model.encoder.to_numeric_columns(candidates).values():
                is_missing &= np.isnan(values)
                if not is_missing.any():
                    return np.zeros(row_count, bool)
            indices = indices[is_missing]
        return np.isin(np.arange(row_count), indices)

    def compute_summary_statistics(self, rows: BlockRows, counts: Array) -> SummaryStatistics:
        pairs = zip(self.without_covariates.models, rows, strict=False)
        return self._merge_statistics(
            [model.encoder.compute_summary_statistics(block, counts) for model, block in pairs]
        )

    def find_fitted_statistics(self, rows: BlockRows, counts: Array) -> set[tuple[str, Hashable]]:
        """The keys of `compute_summary_statistics` that a fit reproduces by construction."""
        if self.noise is not None:
            return set()
        flags = [
            {
                key: isinstance(model, HasFittedStatistics) and model.is_fitted_statistic(*key)
                for key in model.encoder.compute_summary_statistics(block, counts)
            }
            for model, block in zip(self.without_covariates.models, rows, strict=False)
        ]
        return {key for key, is_fitted in self._merge_statistics(flags).items() if is_fitted}

    def _merge_statistics(self, block_statistics: Sequence[Mapping[tuple[str, Hashable], float]]) -> SummaryStatistics:
        grouped: list[dict[Hashable, dict[str, float]]] = [{} for _ in block_statistics]
        for by_variable, statistics in zip(grouped, block_statistics, strict=True):
            for (statistic, variable), value in statistics.items():
                by_variable.setdefault(variable, {})[statistic] = value
        merged = self.merge_by_variable(grouped)
        return {(statistic, name): value for name, values in merged.items() for statistic, value in values.items()}

    def get_block_params(self, param_batch: ParameterBatch) -> tuple[Params, ...]:
        """The parameters as each model takes them."""
        return param_batch.block_params

    def get_default_params(self, n_runs: int, n_clusters: int) -> ParameterBatch:
        cluster = ParameterBatch(np.array(1 / n_clusters), tuple(model.get_default_params() for model in self.models))
        return cluster.map(lambda array: np.full((n_runs, n_clusters, *array.shape), array))

    def count_params(self, param_batch: ParameterBatch) -> Array:
        """For each run, the number of free continuous parameters, mixing weights included."""
        return np.zeros(len(param_batch), int) + self._count_free_params(param_batch)

    def compute_complexity(self, param_batch: ParameterBatch) -> Array | int:
        """The complexity in EM's objective: `count_params` plus the models' penalties, for each run or for all."""
        complexity = self._count_free_params(param_batch)
        for index, model in self._penalized_models:
            complexity = complexity + model.compute_penalty(param_batch.block_params[index])
        return complexity

    @cached_property
    def _penalized_models(self) -> list[tuple[int, HasPenalty]]:
        return [(index, model) for index, model in enumerate(self.models) if isinstance(model, HasPenalty)]

    def _count_free_params(self, param_batch: ParameterBatch) -> Array | int:
        count: Array | int = param_batch.weights.shape[1] - (self.noise is None)
        for index, model in enumerate(self.models):
            count = count + model.count_params(param_batch.block_params[index])
        return count

    def compute_log_weights(self, rows: BlockRows, param_batch: ParameterBatch) -> Array:
        """Each row's log prior probabilities (row, cluster), under parameters that have no run axis."""
        return np.broadcast_to(np.log(param_batch.weights + 1e-300), (len(rows[0]), len(param_batch.weights)))

    def prepare_data(self, rows: BlockRows) -> list[Any]:
        return [model.prepare_data(block) for model, block in zip(self.models, rows, strict=True)]

    def create_e_steps(self, prepared_data: Sequence[Any], param_batch: ParameterBatch) -> list[EStep]:
        block_params = self.get_block_params(param_batch)
        return [model.create_e_step(prepared_data[i], block_params[i]) for i, model in enumerate(self.models)]

    def sample_observations(
        self, block_params: Sequence[Params], labels: Array, rng: np.random.Generator, design: Array | None = None
    ) -> BlockRows:
        """An encoded row from the cluster of each of `labels`, or from the noise for `NOISE_LABEL`.

        `design` is the result of `encode_design`, on which only parameters by group depend.
        """
        pairs, clusters = zip(self.models, block_params, strict=True), np.maximum(labels, 0)
        rows = tuple(model.sample_observations(params, clusters, rng) for model, params in pairs)
        return self._sample_noise(rows, labels, rng)

    def sample_replicate(
        self, rows: BlockRows, block_params: Sequence[Params], labels: Array, rng: np.random.Generator
    ) -> BlockRows:
        triples, clusters = zip(self.models, rows, block_params, strict=True), np.maximum(labels, 0)
        rows = tuple(model.sample_replicate(block, params, clusters, rng) for model, block, params in triples)
        return self._sample_noise(rows, labels, rng)

    def _sample_noise(self, rows: BlockRows, labels: Array, rng: np.random.Generator) -> BlockRows:
        return rows if self.noise is None else self.noise.replace_rows(self.encoders, rows, labels == NOISE_LABEL, rng)

    def get_prefixes(self) -> list[str]:
        """The prefix that makes the names of each block's parameters unique."""
        if self.block_names is None or (self.is_tabular and len(self.block_names) == 1):
            return [""]
        groups = [name if isinstance(name, tuple) else (name,) for name in self.block_names]
        names = ["_".join(map(str, group if len(group) <= 3 else (group[0], "to", group[-1]))) for group in groups]
        return [f"{name}_" if names.count(name) == 1 else f"{name}{index}_" for index, name in enumerate(names)]

    def params_to_dataset(self, datasets: Sequence[xr.Dataset | None]) -> xr.Dataset:
        """Merge a dataset from each model, skipping None, under the blocks' prefixes."""
        prefixed = []
        for prefix, dataset in zip(self.get_prefixes(), datasets, strict=True):
            if dataset is not None:
                names = {*dataset.variables, *dataset.dims} - {*self.shared_dims}
                prefixed.append(dataset.rename({name: f"{prefix}{name}" for name in names}) if prefix else dataset)
        return prefixed[0] if len(prefixed) == 1 else xr.merge(prefixed)

    def format_summary(self, block_params: Sequence[Params]) -> Iterator[tuple[str, list[str]]]:
        """The rows of the summary table: a heading, and a text for each cluster."""
        for name, model, params in zip_longest(self.block_names or [None], self.models, block_params):
            prefix = "" if name is None or is_variable_name(name, model) else f"{name}, "
            for heading, texts in model.format_summary(params).items():
                yield f"{prefix}{heading}", texts


def reject_argument(name: str, value: Any) -> None:
    """Raise `DataError` unless `value` is None, for the argument `name` that the model was fitted without."""
    if value is not None:
        raise DataError(t"This model was fitted without {name}; leave out {Argument(name)}.")


def is_variable_name(block_name: Hashable, model: ComponentModel) -> bool:
    """Whether `block_name` is one of the model's variables or the tuple of them all."""
    return block_name in (model.encoder.variables, *model.encoder.variables)
