"""The arguments of `fit` and `select` when the data are a Dask collection."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.errors import DataWarning, MixzooError
from mixzoo.core.messages import Advice, Argument
from mixzoo.datasets.tables.interchange import is_partitioned
from mixzoo.datasets.tables.partitions import PartitionedTable
from mixzoo.datasets.weights import SurveyDesign
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.fitter import Fitter
from mixzoo.inference.inputs import Inputs, find_unit_column
from mixzoo.inference.partitioned.subsample import draw_subsample
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.mixture import Mixture

TABLE_KINDS = (DataKind.NUMERIC, DataKind.CATEGORICAL, DataKind.ORDINAL, DataKind.REGRESSION)
IN_MEMORY_ADVICE = Advice("pass data.compute(), or a sample of the rows", "give one file")


@dataclass(frozen=True, eq=False)
class PartitionedSource:
    """All the rows, and `sample`, a subsample whose first `support_count` observations are its support."""

    table: PartitionedTable
    sample: Inputs
    support_count: int
    observation_counts: tuple[int, ...]  # of each partition
    expansion_factor: float  # the observations for each of the subsample, by weight
    sample_init: pd.Series | None = None  # the subsample's values of `init`

    @property
    def has_sampling_weights(self) -> bool:
        return self.sample.row_weights.unit_counts is not None

    @classmethod
    def read(
        cls,
        data: Any,
        mixtures: Sequence[Mixture],
        seed: int,
        *,
        design: SurveyDesign | None = None,
        invariant: Any = True,
        **arguments: Any,
    ) -> PartitionedSource:
        """`arguments` are those of `fit` that have a value for each row."""
        for family in (family for mixture in mixtures for family in mixture.list_families()):
            if family.data_kind not in TABLE_KINDS:
                raise create_unsupported_error(family.name)
        has_design = isinstance(design, SurveyDesign) and design.weights is not None
        if isinstance(design, SurveyDesign) and (design.strata is not None or design.psu is not None):
            raise create_unsupported_error("A design with strata or primary sampling units")
        if design is not None and has_design and arguments.get("sample_weight") is None:
            arguments, design = arguments | {"sample_weight": design.weights}, None
        unit_column = find_unit_column(mixtures)
        table = PartitionedTable.read(data, unit_column, **arguments)
        weight_column = next(iter(table.arguments.keys.get("sample_weight", [None])))
        subsample = draw_subsample(table, unit_column, weight_column, np.random.default_rng([seed, 1]))
        frame, values = table.arguments.split(subsample.frame)
        init = values.pop("init", None)
        if isinstance(arguments.get("covariates"), str | list | tuple):
            values["covariates"] = arguments["covariates"]
        if has_design and design is None:
            design = SurveyDesign(values.pop("sample_weight"))
        sample = Inputs.read(frame, **values, design=design, invariant=invariant, mixtures=mixtures)
        row_weights = sample.row_weights._replace(values=sample.row_weights.values * subsample.weights).normalize()
        sample = sample._replace(row_weights=row_weights, is_subsample=True)
        expansion_factor = sum(subsample.observation_counts) / float(subsample.weights.sum())
        return cls(table, sample, subsample.support_count, subsample.observation_counts, expansion_factor, init)

    def bind_to_all_rows(self, dataset: EncodedData) -> EncodedData:
        """`dataset`, the encoded subsample, with the weight of all rows, on which penalties and floors depend."""
        row_weights = self.sample.row_weights
        inputs = self.sample._replace(
            row_weights=row_weights._replace(values=row_weights.values * self.expansion_factor)
        )
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # `dataset` has given them
            expanded = EncodedData.from_inputs(dataset.mixture, inputs)
        return expanded.with_same_rows(rejects_tiny_clusters=dataset.rejects_tiny_clusters)


def read_inputs(
    data: Any, mixtures: Sequence[Mixture], fitter: Fitter, init: Any = None, **arguments: Any
) -> tuple[Inputs, PartitionedSource | None]:
    """The inputs of the search; if `data` are partitioned, they are a subsample, and come with its source."""
    if not is_partitioned(data):
        return Inputs.read(data, **arguments, mixtures=mixtures), None
    if fitter.method == "sem":
        raise create_unsupported_error(t"{Argument('method', 'sem')}")
    source = PartitionedSource.read(data, mixtures, fitter.seed, init=init, **arguments)
    return source.sample, source


def create_unsupported_error(subject: Any) -> MixzooError:
    return MixzooError(t"{subject} needs all the rows in memory; {IN_MEMORY_ADVICE}.")
