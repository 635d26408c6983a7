"""The data arguments of `fit`, aligned and validated once for any number of models."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.datasets.tables.blocks import align_blocks, align_to_rows
from mixzoo.datasets.tables.units import collect_units
from mixzoo.datasets.weights import RowWeights, SurveyDesign, read_weighted_data, split_column
from mixzoo.models.covariates import split_covariates
from mixzoo.models.groups.arguments import Invariance, categorize_groups, has_column, read_groups, validate_invariant
from mixzoo.models.mixture import Mixture


class Inputs(NamedTuple):
    data: Any  # without the columns of weights, covariates and groups
    row_index: pd.Index
    row_weights: RowWeights
    labels: pd.Series | None = None
    covariates: pd.DataFrame | None = None
    has_sample_weight: bool = False
    has_design: bool = False
    groups: pd.Series | None = None  # categorical
    invariant: Invariance = True
    is_subsample: bool = False  # of partitions, so that a group's rows are not all here

    @classmethod
    def read(
        cls,
        data: Any,
        sample_weight: Any = None,
        labels: Any = None,
        covariates: Any = None,
        design: SurveyDesign | None = None,
        groups: Any = None,
        invariant: Any = True,
        mixtures: Sequence[Mixture] = (),
    ) -> Inputs:
        """`mixtures` are the models to fit. If they have units of several rows, the result has a row for each unit."""
        if (unit_column := find_unit_column(mixtures)) is not None:
            fields = vars(design) if isinstance(design, SurveyDesign) else {}
            arguments = {"sample_weight": sample_weight, "labels": labels, "covariates": covariates, "groups": groups}
            data, arguments = collect_units(data, unit_column, **arguments, **fields)
            sample_weight, labels, covariates, groups, *field_values = arguments.values()
            design = SurveyDesign(*field_values) if fields else design
        invariant = validate_invariant(invariant, groups is not None)
        if groups is not None:
            data, groups = _split_groups(data, groups, design)
            if groups.name in _list_names(covariates):
                raise DataError(t"Column {groups.name!r} gives the groups; remove it from {Argument('covariates')}.")
        data, index, row_weights = read_weighted_data(data, sample_weight, design)
        has_design = design is not None and any(values is not None for values in vars(design).values())
        if covariates is not None:
            remaining_data, covariates = split_covariates(data, covariates)
            if not _get_predictors(mixtures) & set(covariates.columns):  # a column can be both
                data = remaining_data
        aligned_labels = None if labels is None else align_to_rows("labels", labels, index).copy()
        has_sample_weight = sample_weight is not None or has_design
        return cls(
            data, index, row_weights, aligned_labels, covariates, has_sample_weight, has_design, groups, invariant
        )


def find_unit_column(mixtures: Sequence[Mixture]) -> Hashable | None:
    columns = list(dict.fromkeys(column for mixture in mixtures for column in mixture.list_unit_columns()))
    if len(columns) > 1:
        raise MixzooError(t"All families must have the same {Argument('group')}, not {format_values(columns)}.")
    return columns[0] if columns else None


def _get_predictors(mixtures: Sequence[Mixture]) -> set[Hashable]:
    return {column for mixture in mixtures for family in mixture.list_families() for column in family.extra_columns}


def _list_names(covariates: Any) -> list[Any]:
    """The column names that `covariates` gives or has."""
    if hasattr(covariates, "columns"):
        return list(covariates.columns)
    names = covariates if isinstance(covariates, list | tuple) else [getattr(covariates, "name", covariates)]
    return [name for name in names if np.isscalar(name)]


def _split_groups(data: Any, groups: Any, design: SurveyDesign | None) -> tuple[Any, pd.Series]:
    """The data without the column that holds `groups`, and the groups. A column that `design` names is left to it."""
    data, index = align_blocks(data)
    values = read_groups(data, index, groups)
    design_columns = [field for field in getattr(design, "__dict__", {}).values() if np.isscalar(field)]
    if has_column(data, values.name) and values.name not in design_columns:
        remaining_data, column = split_column(data, values.name, index, "groups")
        data = remaining_data if column.equals(values) else data
    return data, categorize_groups(values)
