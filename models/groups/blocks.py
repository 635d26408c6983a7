"""Blocks whose mixing weights, and possibly whose parameters, differ by group."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.datasets.tables.blocks import align_blocks
from mixzoo.datasets.tables.frames import as_frame
from mixzoo.models.blocks import BlockRows, IndependentBlocks, reject_argument
from mixzoo.models.covariates import BlocksWithCovariates
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.groups.arguments import has_column, read_groups
from mixzoo.models.groups.encoder import strip_groups
from mixzoo.models.groups.model import GroupedModel, get_inner_model, iterate_groups
from mixzoo.models.groups.weights import GroupWeights


@dataclass(frozen=True, eq=False)
class BlocksWithGroups(BlocksWithCovariates, tag="blocks-with-groups"):
    """The weight model is a `GroupWeights`, and each block that is not invariant is a `GroupedModel`."""

    shared_dims = ("cluster", "group")

    @classmethod
    def from_groups(
        cls,
        blocks: IndependentBlocks,
        is_invariant: Sequence[bool],
        groups: pd.Series,
        covariates: pd.DataFrame | None,
        weights: Array,
    ) -> BlocksWithGroups:
        """`groups` is categorical, and `is_invariant` has an entry for each model of `blocks`."""
        weight_model = cast(GroupWeights, GroupWeights.from_frame(_join_columns(groups, covariates), weights))
        models = [
            model if is_shared else GroupedModel(model, groups.name, weight_model.groups)
            for model, is_shared in zip(blocks.models, is_invariant, strict=True)
        ]
        return cls((*models, weight_model), blocks.block_names, blocks.is_tabular, blocks.noise)

    @property
    def weight_model(self) -> GroupWeights:
        return cast(GroupWeights, self.models[-1])

    @property
    def groups(self) -> tuple[Hashable, ...]:
        return self.weight_model.groups

    @property
    def grouped_indices(self) -> list[int]:
        """The indices of the blocks whose parameters differ by group."""
        return [index for index, model in enumerate(self.models) if isinstance(model, GroupedModel)]

    @property
    def invariant(self) -> bool | list[Hashable]:
        """The argument of `fit` that gives these blocks."""
        indices, keys = self.grouped_indices, self.block_names or [None]
        if len(indices) in (0, len(keys)):
            return not indices
        shared_keys = [key for index, key in enumerate(keys) if index not in indices]
        return [name for key in shared_keys for name in (key if isinstance(key, tuple) else [key])]

    def to_invariant(self, rows: BlockRows) -> tuple[BlocksWithGroups, BlockRows]:
        """These blocks with every parameter invariant, and `rows` as they encode them."""
        indices = self.grouped_indices
        rows = tuple(strip_groups(block) if index in indices else block for index, block in enumerate(rows))
        return replace(self, models=tuple(map(get_inner_model, self.models))), rows

    def encode(self, data: Any, covariates: Any = None, groups: Any = None) -> BlockRows:
        (data, index), (name, *columns) = align_blocks(data), self.weight_model.columns
        if groups is None and (name in self.columns or not has_column(data, name)):
            raise self._create_missing_groups_error()
        group_values = read_groups(data, index, name if groups is None else groups).rename(name)
        frame = self.read_covariates(data, covariates, columns) if columns else covariates
        design = self.encode_design(frame, group_values)
        rows, codes = self.without_covariates.encode(data), self.weight_model.decode_groups(design)
        for block_index in self.grouped_indices:
            rows[block_index][:, -1] = codes
        return (*rows, design)

    def encode_design(self, covariates: Any, groups: Any = None) -> Array:
        """`groups` has a value for each row of `covariates`, or is one group; by default it is their column."""
        name, *columns = self.weight_model.columns
        if groups is None and not has_column(covariates, name):
            raise self._create_missing_groups_error()
        if columns and covariates is None:
            raise DataError(t"This fit needs {Argument('covariates')} with {format_values(columns)}.")
        if not columns and groups is not None:
            reject_argument("covariates", covariates)
        frame = as_frame(covariates, columns) if columns else None
        groups = covariates[name] if groups is None else groups
        if np.ndim(groups) == 0:
            groups = [groups] * (1 if frame is None else len(frame))
        if frame is not None and len(frame) == 1 < len(groups):
            frame = frame.iloc[[0] * len(groups)].set_axis(align_blocks(groups)[1])
        values = read_groups(None, align_blocks(groups if frame is None else frame)[1], groups).rename(name)
        self.weight_model.encode_groups(values)
        return self.weight_model.encoder.encode(_join_columns(values, frame))

    def _create_missing_groups_error(self) -> DataError:
        return DataError(
            t"This fit needs the group of each row ({format_values(self.groups)}): pass {Argument('groups')}, or"
            t" include the column {self.weight_model.group_column!r}.",
            parameter="groups",
        )

    def check_observed_columns(self, rows: BlockRows) -> None:
        """Raise `DataError` if a column whose parameters differ by group is missing in all `rows` of a group."""
        for index in self.grouped_indices:
            model, encoder = self.models[index], get_inner_model(self.models[index]).encoder
            if encoder.data_kind in (DataKind.CURVES, DataKind.RANKING, DataKind.SEQUENCES):
                continue
            for group, (_, group_rows, _) in zip(self.groups, iterate_groups(model, rows[index], {}), strict=True):
                for name, values in encoder.to_numeric_columns(group_rows).items():
                    if np.isnan(values).all():
                        raise DataError(
                            t"Column {name!r} has no value in group {group!r}, so its parameters cannot differ by"
                            t" group. Name it in {Argument('invariant')}, or leave it out.",
                            column=name,
                        )

    def sample_observations(
        self, block_params: Sequence[Params], labels: Array, rng: np.random.Generator, design: Array | None = None
    ) -> BlockRows:
        """Without a `design`, each row's group is drawn given its cluster, with any covariates at their means."""
        weight_model, clusters = self.weight_model, np.maximum(labels, 0)
        if design is None:
            joint = weight_model.compute_group_weights(block_params[-1]) * weight_model.group_proportions
            codes = (np.log(joint + 1e-300)[clusters] + rng.gumbel(size=(len(labels), len(self.groups)))).argmax(axis=1)
            design = weight_model.create_group_design()[codes]
        design = np.broadcast_to(design, (len(labels), design.shape[1])).copy()
        codes = weight_model.decode_groups(design)
        rows = [
            model.sample_observations(params, clusters, rng, codes)
            if isinstance(model, GroupedModel)
            else model.sample_observations(params, clusters, rng)
            for model, params in zip(self.models[:-1], block_params, strict=False)
        ]
        return self._sample_noise((*rows, design), labels, rng)

    def format_summary(self, block_params: Sequence[Params]) -> Iterator[tuple[str, list[str]]]:
        """The groups' weights come first, beside the overall ones."""
        for heading, texts in self.weight_model.format_summary(block_params[-1]).items():
            yield str(heading), texts
        yield from self.without_covariates.format_summary(block_params[:-1])


def _join_columns(groups: pd.Series, covariates: pd.DataFrame | None) -> pd.DataFrame:
    return groups.to_frame() if covariates is None else pd.concat([groups, covariates.set_axis(groups.index)], axis=1)
