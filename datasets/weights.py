"""Row weights: frequencies, or the sampling weights of a survey."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.messages import Argument
from mixzoo.datasets.rankings.rankings import Rankings
from mixzoo.datasets.survey import SampleStructure, compute_total_covariance, estimate_variance_ratio
from mixzoo.datasets.tables.blocks import align_blocks, align_to_rows, select_block, validate_weights
from mixzoo.datasets.tables.frames import as_frame


@dataclass(frozen=True, eq=False)
class SurveyDesign:
    """How the rows were sampled, for the `design` argument of `fit`, `select` and `sample`.

    Each field is a Series matched by row label, an array, or the name of a column, which is then not clustered.

    Parameters
    ----------
    weights
        Sampling weights, even if they are integers. They are scaled to sum to the number of rows.
    strata
        The stratum of each row. Each stratum needs at least two sampling units.
    psu
        The primary sampling unit of each row, such as its school. Identifiers may repeat across strata.
    """

    weights: Any = None
    strata: Any = None
    psu: Any = None


class RowWeights(NamedTuple):
    """The weight of each row. `unit_counts` is None for frequencies.

    For sampling weights it holds the number of sampled units in each row: 1, or the count of a ranking.
    """

    values: Array
    unit_counts: Array | None = None
    structure: SampleStructure | None = None  # only with sampling weights

    def normalize(self) -> RowWeights:
        """Scale sampling weights to sum to the number of units of positive weight. Frequencies are unchanged."""
        if self.unit_counts is None:
            return self
        unit_counts = np.where(self.values > 0, self.unit_counts, 0)
        relative = self.values / self.values.max()
        return RowWeights(relative * (unit_counts.sum() / relative.sum()), unit_counts, self.structure)

    def compute_design_effect(self) -> float:
        """Kish's n Σw² / (Σw)² over the sampled units, times the effect of any strata and PSUs; 1 for frequencies."""
        if self.unit_counts is None:
            return 1.0
        is_positive = self.values > 0
        values, unit_counts = self.values[is_positive], self.unit_counts[is_positive]
        variance_ratio = 1.0 if self.structure is None else self.structure.variance_ratio
        return float(variance_ratio * unit_counts.sum() * np.sum(values**2 / unit_counts) / values.sum() ** 2)

    def compute_total_covariance(self, scores: Array, score_indices: Array | None = None) -> Array:
        """The sampling covariance of Σ w s, for `scores` (row of positive weight, score).

        Rows may share a row of `scores`; `score_indices` then gives its index for each.
        """
        unit_counts = self.values if self.unit_counts is None else self.unit_counts
        indices = np.arange(len(scores)) if score_indices is None else score_indices
        return compute_total_covariance(scores, indices, self.values, unit_counts, self.structure)

    def count_degrees_of_freedom(self) -> float:
        """Those of t and F distributions: the units minus the strata of a `structure`, and otherwise infinity."""
        if self.structure is None or self.unit_counts is None:
            return np.inf
        return self.structure.count_degrees_of_freedom(self.unit_counts)

    def compute_effective_weights(self) -> Array:
        """The weights divided by the design effect, under which a likelihood ratio is not inflated."""
        return self.values / self.compute_design_effect()


def read_weighted_data(data: Any, sample_weight: Any, design: SurveyDesign | None) -> tuple[Any, pd.Index, RowWeights]:
    """The aligned data without the columns of `design`, their row labels, and their normalized weights."""
    data, index = align_blocks(data)
    if design is not None and not isinstance(design, SurveyDesign):
        raise MixzooError(f"design must be a SurveyDesign(weights=...), not {type(design).__name__}.")
    columns = {name: values for name, values in vars(design or SurveyDesign()).items() if values is not None}
    if columns and sample_weight is not None:
        raise MixzooError("sample_weight and design are both given. Pass the weights only as SurveyDesign(weights=).")
    source = data
    for name, values in columns.items():
        if np.isscalar(values):
            columns[name] = split_column(source, values, index, name)[1]
            data = _drop_column(data, values)
        elif name != "weights":
            columns[name] = align_to_rows(name, values, index)
    weights = read_row_weights(data, columns.get("weights", sample_weight), index)
    weights, unit_counts, _ = classify_weights(data, weights, bool(columns)).normalize()
    if unit_counts is None or columns.keys() <= {"weights"}:
        return data, index, RowWeights(weights, unit_counts)
    structure = SampleStructure.from_columns(columns.get("strata"), columns.get("psu"), unit_counts)
    structure = replace(structure, variance_ratio=estimate_variance_ratio(data, weights, unit_counts, structure))
    return data, index, RowWeights(weights, unit_counts, structure)


def read_row_weights(data: Any, sample_weight: Any, index: pd.Index) -> Array:
    """The validated `sample_weight`, times any counts that rankings carry."""
    if len(index) == 0:
        raise DataError("The data have no rows.")
    weights = validate_weights(sample_weight, index) * _get_ranking_counts(data)
    if not weights.any():
        raise DataError(t"Every weight is zero; check {Argument('sample_weight')}.")
    return weights


def classify_weights(data: Any, weights: Array, is_declared: bool) -> RowWeights:
    """Sampling weights if `is_declared` or if any unit's weight is not an integer; otherwise frequencies."""
    counts = _get_ranking_counts(data)
    unit_counts = np.ones(len(weights), np.int64)
    if not np.any(counts % 1):
        unit_counts *= np.maximum(counts, 1).astype(np.int64)
    is_sampling = is_declared or bool(np.any(weights % unit_counts))
    return RowWeights(weights, unit_counts if is_sampling else None)


def describe_weights(
    weight_kind: str | None, row_count: float, design_effect: float, structure: SampleStructure | None = None
) -> str:
    """A sentence on how the weights were read; empty if `weight_kind` is None."""
    if structure is not None and structure.describe():
        return (
            f"The survey has {structure.describe()}, and sampling weights that sum to the {row_count:,.12g} rows;"
            f" its design effect is {design_effect:.2f}."
        )
    if weight_kind == "sampling":
        return (
            f"The weights were read as sampling weights, scaled to sum to the {row_count:,.12g} rows;"
            f" their design effect is {design_effect:.2f}."
        )
    if weight_kind == "frequency":
        return "The weights are integers and were read as frequencies: a weight of 3 is the row three times."
    return ""


def _get_ranking_counts(data: Any) -> Array:
    blocks = data.values() if isinstance(data, Mapping) else [data]
    counts = [block.counts for block in blocks if isinstance(block, Rankings) and block.counts is not None]
    if any(not np.array_equal(block_counts, counts[0]) for block_counts in counts):
        raise DataError("The rankings of a row have different counts; a row has one frequency.")
    return np.asarray(counts[0] if counts else 1)


def split_column(data: Any, name: Hashable, index: pd.Index, parameter: str) -> tuple[Any, pd.Series]:
    """The data without the column or entry `name`, which the argument `parameter` gave, and that column."""
    if not isinstance(data, Mapping | pd.DataFrame):
        raise DataError(f"{parameter}={name!r} names a column, but {type(data).__name__} has none. Pass the values.")
    return _drop_column(data, name), as_frame(select_block(data, name)).iloc[:, 0].set_axis(index)


def _drop_column(data: Any, name: Hashable) -> Any:
    if not isinstance(data, Mapping):
        return data.drop(columns=name, errors="ignore")
    if name in data:
        return {key: block for key, block in data.items() if key != name}
    tables = {key: block for key, block in data.items() if isinstance(block, pd.DataFrame)}
    return {**data, **{key: table.drop(columns=name, errors="ignore") for key, table in tables.items()}}
