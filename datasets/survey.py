"""The strata and primary sampling units (PSUs) of a survey, and the variance of a total under them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values
from mixzoo.core.serialization import Saveable
from mixzoo.core.sparse import must_stay_sparse
from mixzoo.datasets.curves.curves import Curves
from mixzoo.datasets.rankings.rankings import Rankings
from mixzoo.datasets.sequences.sequences import StateSequences
from mixzoo.datasets.tables.frames import as_frame, create_cell_error
from mixzoo.datasets.tables.sparse import read_sparse_rows

MAX_DESIGN_FEATURES = 100  # from which the design effect of strata and PSUs is estimated
OUTER_PRODUCT_ROWS = 8192  # at a time, so that the scores are never copied whole


@dataclass(frozen=True, eq=False)
class SampleStructure(Saveable, tag="sample-structure"):
    """PSUs drawn with replacement within strata. Rows of weight 0 belong to it, as in a subpopulation analysis.

    Attributes
    ----------
    strata
        The stratum index of each row.
    psu
        The PSU index of each row, unique across strata; None if the respondents were sampled directly.
    variance_ratio
        The factor by which strata and PSUs change the variance of the data's means, beyond the weights.
    """

    strata: Array
    psu: Array | None = None
    variance_ratio: float = 1.0

    @classmethod
    def from_columns(cls, strata: pd.Series | None, psu: pd.Series | None, unit_counts: Array) -> SampleStructure:
        """Encode the identifiers. A PSU's identifier need be unique only within its stratum."""
        for column in (strata, psu):
            if column is not None and column.isna().any():
                raise create_cell_error(column, column.isna(), "is missing. The design needs a value in every row.")
        stratum_indices, names = pd.factorize(pd.Series(0, range(len(unit_counts))) if strata is None else strata)
        psu_indices = None if psu is None else pd.factorize(stratum_indices * len(psu) + pd.factorize(psu)[0])[0]
        structure = cls(stratum_indices, psu_indices)
        if (is_single := structure.count_units(unit_counts) < 2).any():
            if strata is None:
                raise DataError("Every row has the same psu; a variance needs at least two.", parameter="psu")
            raise DataError(
                f"Stratum {format_values(names[is_single])} has only one sampling unit, so its variance cannot be"
                " estimated. Merge it with a similar stratum. To analyse a subpopulation, keep the other rows and"
                " give them weight 0.",
                parameter="strata",
            )
        return structure

    @property
    def psu_strata(self) -> Array:
        """The stratum index of each PSU."""
        assert self.psu is not None
        return self.strata[np.unique(self.psu, return_index=True)[1]]

    def count_units(self, unit_counts: Array) -> Array:
        """The number of independent units in each stratum: PSUs, or else the `unit_counts` of its rows."""
        if self.psu is None:
            return np.bincount(self.strata, np.maximum(unit_counts, 1))
        return np.bincount(self.psu_strata)

    def count_degrees_of_freedom(self, unit_counts: Array) -> int:
        """The number of units minus the number of strata, among those that have a positive `unit_counts`."""
        is_included = unit_counts > 0
        unit_count = unit_counts.sum() if self.psu is None else len(np.unique(self.psu[is_included]))
        return max(int(unit_count) - len(np.unique(self.strata[is_included])), 1)

    def sample_multipliers(self, unit_counts: Array, rng: np.random.Generator) -> Array:
        """The factor of each row's weight in a bootstrap replicate (Rao and Wu 1988).

        From a stratum of n units it draws n - 1 with replacement, and scales them by n / (n - 1).
        """
        unit_counts = np.maximum(unit_counts, 1)
        if self.psu is None:
            groups, group_count = np.arange(len(unit_counts)).repeat(unit_counts), len(unit_counts)
            strata = self.strata[groups]
        else:
            strata = self.psu_strata
            groups, group_count = np.arange(len(strata)), len(strata)
        sizes = np.bincount(strata)
        draw_strata = np.arange(len(sizes)).repeat(sizes - 1)
        positions = (sizes.cumsum() - sizes)[draw_strata] + rng.integers(sizes[draw_strata])
        draws = groups[np.argsort(strata, kind="stable")[positions]]
        totals = np.bincount(draws, (sizes / (sizes - 1))[draw_strata], group_count)
        return np.asarray(totals / unit_counts if self.psu is None else totals[self.psu])

    def describe(self) -> str:
        counts = {"strata": self.strata, "primary sampling units": self.psu}
        return " and ".join(
            f"{indices.max() + 1:,} {name}" for name, indices in counts.items() if indices is not None and indices.any()
        )


def sum_outer_products(scores: Array, weights: Array) -> Array:
    """Σ w s s' over the rows s of `scores` (row, score)."""
    total = np.zeros((scores.shape[1],) * 2)
    for start in range(0, len(scores), OUTER_PRODUCT_ROWS):
        span = slice(start, start + OUTER_PRODUCT_ROWS)
        scaled = scores[span] * np.sqrt(weights[span, np.newaxis])
        total += scaled.T @ scaled
    return total


def compute_total_covariance(
    scores: Array, score_indices: Array, weights: Array, unit_counts: Array, structure: SampleStructure | None
) -> Array:
    """The sampling covariance of Σ w s, from totals by unit that are centred within strata.

    `weights` and `unit_counts` have an entry for every row. `score_indices` gives the row of `scores` (any, score)
    for each row of positive weight.
    """
    is_included = weights > 0

    def sum_by(groups: Array) -> Array:
        entries = weights[is_included], (groups[is_included], score_indices)
        return np.asarray(sparse.csr_array(entries, (groups.max() + 1, len(scores))) @ scores)

    strata = np.zeros(len(weights), int) if structure is None else structure.strata
    sizes = np.array([unit_counts.sum()]) if structure is None else structure.count_units(unit_counts)
    corrections = sizes / np.maximum(sizes - 1, 1)
    if structure is None or structure.psu is None:
        squares = (corrections[strata] * weights**2)[is_included] / unit_counts[is_included]
        products = sum_outer_products(scores, np.bincount(score_indices, squares, len(scores)))
    else:
        products = sum_outer_products(sum_by(structure.psu), corrections[structure.psu_strata])
    return products - sum_outer_products(sum_by(strata), corrections / sizes)


def estimate_variance_ratio(data: Any, weights: Array, unit_counts: Array, structure: SampleStructure) -> float:
    """The mean generalized design effect (Rao and Scott 1981) of the data's means, relative to the weights alone.

    It depends on no model, so that all candidates of a selection share it.
    """
    blocks = data.values() if isinstance(data, Mapping) else [data]
    features = np.hstack([_to_features(block) for block in blocks])[weights > 0]
    features = features[:, :: -(-features.shape[1] // MAX_DESIGN_FEATURES)]
    is_observed, included_weights = np.isfinite(features), weights[weights > 0]
    features = np.where(is_observed, features, 0)
    means = included_weights @ features / (included_weights @ is_observed + 1e-300)
    deviations = (features - means) * is_observed
    scale = np.sqrt(np.mean(deviations**2, axis=0))
    deviations /= np.where(scale > 1e-12 * abs(means), scale, np.inf)
    independent, structured = (
        compute_total_covariance(deviations, np.arange(len(deviations)), weights, unit_counts, option)
        for option in (None, structure)
    )
    eigenvalues, eigenvectors = np.linalg.eigh(independent)
    is_positive = eigenvalues > 1e-9 * eigenvalues[-1]
    ratios = np.vecdot(eigenvectors.T @ structured, eigenvectors.T)[is_positive] / eigenvalues[is_positive]
    return float(ratios.mean()) if ratios.sum() > 1e-9 else 1.0


def _to_features(block: Any) -> Array:
    """Numbers (row, feature) with NaN for missing values: numeric columns, indicators of levels, ranks or curves."""
    if isinstance(block, Curves):
        return np.asarray(block.values).reshape(len(block), -1)
    if isinstance(block, StateSequences):
        return block._compute_time_proportions()
    if must_stay_sparse(rows := read_sparse_rows(block)):  # only its most frequent columns
        assert rows is not None
        frequencies = np.bincount(rows.matrix.indices, minlength=rows.shape[1])
        return np.asarray(
            rows.matrix[:, np.sort(np.argsort(-frequencies, kind="stable")[:MAX_DESIGN_FEATURES])].toarray()
        )
    features = []
    for _, column in (block.to_ranks() if isinstance(block, Rankings) else as_frame(block)).items():
        if column.dtype.kind in "biuf":
            features.append(column.to_numpy(float, na_value=np.nan))
            continue
        codes = pd.factorize(column)[0]
        features += [np.where(codes < 0, np.nan, codes == code) for code in range(min(codes.max() + 1, 20))]
    return np.column_stack(features or [np.zeros(len(block))])
