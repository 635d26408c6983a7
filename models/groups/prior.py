"""The prior of a block whose parameters differ by group."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.models.groups.e_step import GroupData, GroupedEStep
from mixzoo.models.groups.encoder import strip_groups
from mixzoo.models.groups.params import select_group, stack_groups
from mixzoo.models.priors import GibbsContext, Prior, Variable


@dataclass(frozen=True, eq=False)
class GroupedPrior(Prior, tag="grouped.prior"):
    """The parameters of the groups are independent, and each group's have the prior `inner`."""

    model: Any  # a GroupedModel
    inner: Prior

    @property
    def has_collapsed_step(self) -> bool:  # type: ignore[override]
        return self.inner.has_collapsed_step

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return self.inner.hyperparameters

    def get_hyperparameter_shape(self, name: str) -> tuple[int, ...]:
        return self.inner.get_hyperparameter_shape(name)

    def override_hyperparameters(self, overrides: Mapping[str, Any]) -> Self:
        return replace(self, inner=self.inner.override_hyperparameters(overrides))

    def with_hyperparameters(self, values: dict[str, Any]) -> Self:
        return replace(self, inner=self.inner.with_hyperparameters(values))

    def sample_params(self, shape: tuple[int, int], rng: np.random.Generator) -> Params:
        return stack_groups([self.inner.sample_params(shape, rng) for _ in self.model.groups])

    def compute_log_prior(self, params: Params) -> Array:
        return np.asarray(sum(map(self.inner.compute_log_prior, self.model.split_params(params))))

    def project_to_support(self, params: Params) -> Params:
        return stack_groups(list(map(self.inner.project_to_support, self.model.split_params(params))))

    def _iterate_contexts(self, context: GibbsContext) -> Iterator[tuple[GroupData, GibbsContext]]:
        for part in context.prepared_data.parts:
            group_context = context._replace(
                prepared_data=part.prepared_data,
                rows=strip_groups(context.rows[part.row_indices]),
                counts=context.counts[part.row_indices],
                adaptation_state=context.adaptation_state.setdefault(f"group {part.group_index}", {}),
            )
            yield part, group_context

    def create_e_step(self, context: GibbsContext, params: Params) -> GroupedEStep:
        e_steps = [
            self.inner.create_e_step(group_context, select_group(params, part.group_index))
            for part, group_context in self._iterate_contexts(context)
        ]
        return GroupedEStep(context.prepared_data, e_steps, next(iter(params.values())).shape[:2])

    def sample_conditional(self, context: GibbsContext, statistics: Array, sizes: Array, previous: Params) -> Params:
        group_params = self.model.split_params(previous)
        group_statistics = self.model.split_statistics(context.prepared_data, statistics, previous)
        for (part, group_context), (_, values) in zip(self._iterate_contexts(context), group_statistics, strict=True):
            group_params[part.group_index] = self.inner.sample_conditional(
                group_context, values[..., 1:], values[..., 0], group_params[part.group_index]
            )
        return stack_groups(group_params)

    def run_collapsed_step(self, context: GibbsContext, params: Params, memberships: Array) -> Params:
        group_params = self.model.split_params(params)
        for part, group_context in self._iterate_contexts(context):
            index, group_memberships = part.group_index, memberships.take(part.row_indices, axis=2)
            group_params[index] = self.inner.run_collapsed_step(group_context, group_params[index], group_memberships)
            memberships[..., part.row_indices] = group_memberships
        return stack_groups(group_params)

    def get_variables(self, params: Params) -> dict[str, Variable]:
        name, default = next(iter(self.model.get_default_params().items()))
        group_axis = params[name].ndim - default.ndim
        by_group = list(map(self.inner.get_variables, self.model.split_params(params, group_axis)))
        return {
            name: Variable(("group", *dims), np.stack([group[name].values for group in by_group], group_axis), flag)
            for name, (dims, _, flag) in by_group[0].items()
        }

    def get_coords(self) -> dict[str, Any]:
        """Those of the group dimension come from the prior of the weight model."""
        return self.inner.get_coords()

    def compute_discrete_probabilities(self, params: Params) -> xr.Dataset | None:
        datasets = list(map(self.inner.compute_discrete_probabilities, self.model.split_params(params)))
        return None if datasets[0] is None else self.model.concatenate_datasets(datasets)
