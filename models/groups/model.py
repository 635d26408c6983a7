"""A component model with a copy of another model's parameters for each group."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mixzoo.core.arrays import Array, Params, stack_padded
from mixzoo.datasets.curves.curves import Curves
from mixzoo.datasets.sequences.sequences import StateSequences
from mixzoo.models.capabilities import EStepResult, HasIterationCost, HasNestedModels, HasPlugInParams
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.generic_prior import create_default_prior
from mixzoo.models.groups.e_step import GroupData, GroupedData, GroupedEStep
from mixzoo.models.groups.encoder import GroupedEncoder, append_groups, strip_groups
from mixzoo.models.groups.params import GroupedConstraint, GroupedTransform, select_group, stack_groups
from mixzoo.models.groups.prior import GroupedPrior
from mixzoo.models.identification import DiscreteStructure, Parameterization
from mixzoo.models.parameters.constraints import Range
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.parameters.specs import ParameterSpecs

MIN_CLUSTER_PROPORTION = 1e-12  # of a group; a smaller cluster is absent from it, and takes its pooled statistics
# The methods of the optional capabilities that the wrapper has only if the inner model has them.
FORWARDED_METHODS = (
    "compute_score",
    "compute_penalty",
    "count_plug_in_params",
    "evaluate_functions",
    "get_augmented_model",
    "get_discrete_structure",
    "get_screening_model",
    "get_selection_model",
    "get_surrogate_model",
    "needs_fixed_dimension",
    "with_fixed_dimension",
)


def get_inner_model(model: ComponentModel) -> ComponentModel:
    return model.inner if isinstance(model, GroupedModel) else model


def iterate_groups(model: ComponentModel, rows: Array, params: Params) -> Iterator[tuple[Any, Array, Params]]:
    """The row indices, rows and `params` (cluster, ...) of `get_inner_model(model)`, for each group that has rows."""
    if not isinstance(model, GroupedModel):
        yield slice(None), rows, params
        return
    for group_index, row_indices, group_rows in _split_by_group(rows):
        yield row_indices, group_rows, select_group(params, group_index, 1)


def _split_by_group(rows: Array) -> Iterator[tuple[int, Array, Array]]:
    order = np.argsort(rows[:, -1], kind="stable")
    codes, starts = np.unique(rows[order, -1], return_index=True)
    for code, row_indices in zip(codes, np.split(order, starts[1:]), strict=False):
        yield int(code), row_indices, strip_groups(rows[row_indices])


@dataclass(frozen=True, eq=False)
class GroupedModel(ComponentModel, tag="grouped.model"):
    """The parameters of `inner` with a group axis after the cluster axis. An encoded row ends with its group index."""

    inner: Any  # a ComponentModel, with whichever capabilities it has
    group_column: Hashable
    groups: tuple[Hashable, ...]

    def __post_init__(self) -> None:
        names = [name for name in FORWARDED_METHODS if getattr(self.inner, name, None) is not None]
        vars(self).update({name: getattr(self, f"_{name}") for name in names})

    def __reduce__(self) -> tuple[Any, ...]:
        return GroupedModel, (self.inner, self.group_column, self.groups)

    @cached_property
    def encoder(self) -> GroupedEncoder:
        return GroupedEncoder(self.inner.encoder)

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        return {
            name: replace(spec, dims=("group", *spec.dims), constraint=GroupedConstraint(spec.constraint))
            for name, spec in self.inner.parameter_specs.items()
        }

    def split_params(self, params: Params, axis: int = 2) -> list[Params]:
        return [select_group(params, index, axis) for index in range(len(self.groups))]

    def prepare_data(self, rows: Array) -> GroupedData:
        parts = [GroupData(code, index, self.inner.prepare_data(part)) for code, index, part in _split_by_group(rows)]
        return GroupedData(parts, len(rows))

    def _estimate_part_cost(self, part: GroupData) -> float:
        has_cost = isinstance(self.inner, HasIterationCost)
        return self.inner.estimate_iteration_cost(part.prepared_data) if has_cost else len(part.row_indices)

    def estimate_iteration_cost(self, prepared_data: GroupedData) -> float:
        return sum(map(self._estimate_part_cost, prepared_data.parts))

    def compute_initialization_features(self, rows: Array) -> Array:
        return np.asarray(self.inner.compute_initialization_features(strip_groups(rows)))

    def get_default_params(self) -> Params:
        return stack_groups([self.inner.get_default_params()] * len(self.groups), 0)

    def create_e_step(self, prepared_data: GroupedData, params: Params) -> GroupedEStep:
        e_steps = [
            self.inner.create_e_step(part.prepared_data, select_group(params, part.group_index))
            for part in prepared_data.parts
        ]
        return GroupedEStep(prepared_data, e_steps, next(iter(params.values())).shape[:2])

    def split_statistics(
        self, data: GroupedData, statistics: Array, params: Params
    ) -> Iterable[tuple[GroupData, Array]]:
        """Each part of `data` with its sizes and statistics (run, cluster, 1 + statistic)."""
        if data.statistic_counts is None:  # another model computed `statistics`
            e_step = self.create_e_step(data, params)
            e_step.accumulate_statistics(slice(None), np.ones(e_step.shape))
            e_step.get_statistics()
        stops = np.cumsum(1 + np.array(data.statistic_counts))
        return zip(data.parts, np.split(statistics, stops[:-1], axis=2), strict=True)

    def run_m_step(
        self, prepared_data: GroupedData, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        group_params = self.split_params(previous)
        for part, values in self.split_statistics(prepared_data, statistics, previous):
            pooled = MIN_CLUSTER_PROPORTION * values.sum(axis=1, keepdims=True)
            values = np.where(values[..., :1] < pooled[..., :1], pooled, values)
            group_params[part.group_index] = self.inner.run_m_step(
                part.prepared_data, values[..., 1:], values[..., 0], group_params[part.group_index], options
            )
        return stack_groups(group_params)

    def is_degenerate(self, params: Params) -> Array | bool:
        is_degenerate: Array | bool = False
        for group_params in self.split_params(params):
            is_degenerate = is_degenerate | self.inner.is_degenerate(group_params)
        return is_degenerate

    def count_params(self, params: Params) -> Array | int:
        """Plug-in parameters are estimated once for all groups."""
        shared_count = self.inner.count_plug_in_params() if isinstance(self.inner, HasPlugInParams) else 0
        count: Array | int = sum(map(self.inner.count_params, self.split_params(params)))
        return count - (len(self.groups) - 1) * shared_count

    def create_transform(self, reference: Params) -> GroupedTransform:
        transforms, lengths = [], []
        for params in self.split_params(reference, 1):
            transforms.append(self.inner.create_transform(params))
            batch = {name: values[np.newaxis] for name, values in params.items()}
            lengths.append(transforms[-1].to_unconstrained(batch).shape[1])
        return GroupedTransform(transforms, np.cumsum(lengths))

    def create_prior(self, rows: Array, counts: Array, fitted: Params, weights: Array) -> GroupedPrior:
        """Every group gets the inner model's prior for all rows, scaled to the largest group's `fitted` parameters."""
        params = select_group(fitted, int(np.bincount(rows[:, -1].astype(int), counts).argmax()), 1)
        return GroupedPrior(self, create_default_prior(self.inner, strip_groups(rows), counts, params, weights))

    def convert_nested_params(self, model: ComponentModel, params: Params) -> Params | None:
        if not (isinstance(model, GroupedModel) and isinstance(self.inner, HasNestedModels)):
            return None
        converted = [self.inner.convert_nested_params(model.inner, values) for values in self.split_params(params)]
        valid = [values for values in converted if values is not None]
        return stack_groups(valid) if len(valid) == len(converted) else None

    def sample_observations(
        self, params: Params, labels: Array, rng: np.random.Generator, codes: Array | None = None
    ) -> Array:
        """`codes` are the rows' group indices; by default they are drawn uniformly."""
        codes = rng.integers(len(self.groups), size=len(labels)) if codes is None else codes
        parts = [
            self.inner.sample_observations(select_group(params, code, 1), labels[codes == code], rng)
            for code in np.unique(codes)
        ]
        return _merge_rows(parts, codes)

    def sample_replicate(self, rows: Array, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        parts = [
            self.inner.sample_replicate(group_rows, group_params, labels[row_indices], rng)
            for row_indices, group_rows, group_params in iterate_groups(self, rows, params)
        ]
        return _merge_rows(parts, rows[:, -1])

    def impute(self, data: Any, rows: Array, params: Params, memberships: Array) -> Any:
        imputed, inner_rows = None, strip_groups(rows)
        for code in np.unique(rows[:, -1]).astype(int):
            values = self.inner.impute(data, inner_rows, select_group(params, code, 1), memberships)
            imputed = values if imputed is None else _replace_rows(imputed, rows[:, -1] == code, values)
        return imputed

    def concatenate_datasets(self, datasets: list[xr.Dataset]) -> xr.Dataset:
        dataset = xr.concat(datasets, "group", data_vars="all", coords="minimal", compat="override", join="outer")
        return dataset.assign_coords(group=create_index(self.groups)).transpose("cluster", "group", ...)

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        return self.concatenate_datasets(list(map(self.inner.params_to_dataset, self.split_params(params, 1))))

    def get_reported_ranges(self) -> dict[str, Range]:
        return dict(self.inner.get_reported_ranges())

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        """Each row of the inner model's summary, for one group after another."""
        summaries = list(map(self.inner.format_summary, self.split_params(params, 1)))
        return {
            f"{heading}, {self.group_column}={group}": summary[heading]
            for heading in dict.fromkeys(heading for summary in summaries for heading in summary)
            for group, summary in zip(self.groups, summaries, strict=True)
            if heading in summary
        }

    def is_fitted_statistic(self, statistic: str, variable: Hashable) -> bool:
        method = getattr(self.inner, "is_fitted_statistic", None)
        return method is not None and bool(method(statistic, variable))

    def _with_inner(self, inner: ComponentModel) -> GroupedModel:
        return self if inner is self.inner else replace(self, inner=inner)

    def _compute_score(self, e_step: EStepResult) -> Params:
        scores: Params = {}
        for part, values in self.split_statistics(e_step.prepared_data, e_step.statistics, e_step.params):
            params = select_group(e_step.params, part.group_index)
            memberships = e_step.memberships.take(part.row_indices, axis=2)
            result = EStepResult(part.prepared_data, params, values[..., 1:], values[..., 0], memberships)
            for name, score in self.inner.compute_score(result).items():
                scores.setdefault(name, np.zeros(e_step.params[name].shape))[:, :, part.group_index] = score
        return scores

    def _compute_penalty(self, params: Params) -> Array:
        return np.asarray(sum(map(self.inner.compute_penalty, self.split_params(params))))

    def _count_plug_in_params(self) -> int:
        return int(self.inner.count_plug_in_params())

    def _evaluate_functions(self, params: Params, times: Any, derivative: int) -> xr.Dataset:
        return self.concatenate_datasets(
            [self.inner.evaluate_functions(values, times, derivative) for values in self.split_params(params, 1)]
        )

    def _get_augmented_model(self, prepared_data: GroupedData, rng: np.random.Generator) -> ComponentModel:
        costliest = max(prepared_data.parts, key=self._estimate_part_cost)
        return self._with_inner(self.inner.get_augmented_model(costliest.prepared_data, rng))

    def _get_screening_model(self) -> ComponentModel:
        return self._with_inner(self.inner.get_screening_model())

    def _get_selection_model(self) -> ComponentModel:
        return self._with_inner(self.inner.get_selection_model())

    def _get_surrogate_model(self) -> ComponentModel:
        return self._with_inner(self.inner.get_surrogate_model())

    def _with_fixed_dimension(self, rows: Array, counts: Array, n_clusters: int) -> ComponentModel:
        return self._with_inner(self.inner.with_fixed_dimension(strip_groups(rows), counts, n_clusters))

    def _needs_fixed_dimension(self, rows: Array, counts: Array, n_clusters: int) -> bool:
        return bool(self.inner.needs_fixed_dimension(strip_groups(rows), counts, n_clusters))

    def _get_discrete_structure(self, rows: Array, params: Params) -> DiscreteStructure:
        inner_rows, is_in_group = strip_groups(rows), rows[:, -1:] == np.arange(len(self.groups))
        structures = [self.inner.get_discrete_structure(inner_rows, values) for values in self.split_params(params, 1)]
        mask, parts = structures[0].informative_mask, [structure.parameterization for structure in structures]
        return DiscreteStructure(
            structures[0].outcome_count,
            _join_parameterizations(parts) if all(parts) else None,
            None if mask is None else (is_in_group[..., np.newaxis] & mask[:, np.newaxis]).reshape(len(rows), -1),
            all(structure.identifies_mixture for structure in structures),
        )


def _join_parameterizations(parts: list[Parameterization]) -> Parameterization:
    """The coordinates are each group's coordinates by cluster, then each group's shared coordinates."""
    is_shared = np.concatenate([np.arange(size) >= size - shared_count for size, _, shared_count in parts])
    ranks = np.argsort(np.argsort(is_shared, kind="stable"))
    indices = np.split(ranks, np.cumsum([part.coordinate_count for part in parts])[:-1])

    def to_params(coordinates: Array) -> Params:
        pairs = zip(parts, indices, strict=True)
        return stack_groups([part.to_params(coordinates.take(index, axis=-1)) for part, index in pairs])

    return Parameterization(len(is_shared), to_params, int(is_shared.sum()))


def _merge_rows(parts: list[Array], codes: Array) -> Array:
    """The encoded rows whose group indices are `codes`, from `parts` for each group in increasing order."""
    ranks = np.argsort(np.argsort(codes, kind="stable"))
    return append_groups(stack_padded(parts)[ranks], codes)


def _replace_rows(data: Any, mask: Array, other: Any) -> Any:
    """Imputed `data` with the rows of `other`, an imputation of the same input, where `mask` is set."""
    if isinstance(data, pd.DataFrame | pd.Series):
        return pd.concat([data, other]).take(np.arange(len(mask)) + len(mask) * mask)
    if isinstance(data, np.ndarray):
        return np.where(mask, other.T, data.T).T
    if isinstance(data, Curves):
        return data.with_values(_replace_rows(data.values, mask, other.values))
    if isinstance(data, StateSequences):
        indices = np.arange(len(mask)) + len(mask) * mask
        times, codes = stack_padded([data.times, other.times]), stack_padded([data.codes, other.codes], -1)
        return replace(data, times=times[indices], codes=codes[indices])
    probability = _replace_rows(data.probability, mask, other.probability)  # of imputed rankings
    return replace(data, codes=_replace_rows(data.codes, mask, other.codes), probability=probability)
