"""The behaviour that count models share on high-dimensional data."""

import numbers
from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.special import rel_entr

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Argument
from mixzoo.core.sparse import SparseRows, find_used_columns, to_csr
from mixzoo.models.capabilities import DistinctiveTerms, Refinement
from mixzoo.models.e_steps.sparse import SparseFeatures
from mixzoo.models.families.terms.embedding import embed_counts
from mixzoo.models.families.terms.refinement import PartitionRefiner

DEFAULT_FLOOR_COUNT = 2.0
SUMMARY_TERM_COUNT = 10
MAX_SIMULATED_CELLS = 50_000_000


def validate_floor_count(floor_count: Any) -> None:
    if not isinstance(floor_count, numbers.Real) or not 0 <= float(floor_count) < np.inf:
        message = t"{Argument('floor_count')} must be a number, 0 or more, not {floor_count!r}."
        raise MixzooError(message, value=floor_count)


def compute_floor_counts(rows: Array | SparseRows, floor_count: float) -> Array:
    """`floor_count` for each term of the training `rows`. The terms that never occur share one, to waste no mass."""
    is_used = find_used_columns(to_csr(rows))
    return np.where(is_used, floor_count, floor_count / max(int(np.count_nonzero(~is_used)), 1))


@dataclass(frozen=True, eq=False, kw_only=True)
class TermModelMixin:
    """For a count model whose training rows are high-dimensional. Its columns are called terms.

    Most terms are absent from some cluster, so the unconstrained estimate would rule out nearly every new row.
    The likelihood is therefore maximized subject to a lower bound, `floor`, on every probability or rate.
    """

    floor: Array  # (term)

    models_totals: ClassVar[bool] = True  # False if the likelihood is conditional on each row's total

    if TYPE_CHECKING:

        @property
        def columns(self) -> tuple[Hashable, ...]: ...

    @abstractmethod
    def get_term_values(self, params: Params) -> tuple[str, Array]:
        """The name of the parameter that each term has, and its values (cluster, term)."""

    def estimate_iteration_cost(self, prepared_data: Any) -> float:
        if isinstance(prepared_data, SparseFeatures):
            row_count, cell_count = len(prepared_data.log_base), prepared_data.values.nnz
        else:  # a dense product is faster for each cell
            row_count = len(self.get_dense_rows(prepared_data))
            cell_count = row_count * len(self.columns) / 10
        return float(row_count + cell_count / 10 + len(self.columns))

    def get_dense_rows(self, prepared_data: Any) -> Array:
        return np.asarray(prepared_data.rows)

    def check_sample_size(self, row_count: int) -> None:
        if row_count * len(self.columns) > MAX_SIMULATED_CELLS:
            raise MixzooError(
                f"Simulated rows are dense, and {row_count:,} rows of {len(self.columns):,} columns exceed the limit of"
                f" {MAX_SIMULATED_CELLS:,} cells. Simulate fewer rows at a time."
            )

    def create_refinement(self, rows: Array, counts: Array) -> Refinement:
        return PartitionRefiner(to_csr(rows), counts, self.models_totals).refine

    def compute_initialization_features(self, rows: Array) -> Array:
        return 4 * embed_counts(to_csr(rows), np.ones(len(rows)))

    def find_distinctive_terms(self, params: Params, count: int) -> DistinctiveTerms:
        """They contribute most to the generalized Kullback-Leibler divergence of a cluster from the clusters' mean."""
        name, values = self.get_term_values(params)
        reference = values.mean(axis=0)
        scores = np.sign(values - reference) * (rel_entr(values, reference) - values + reference)
        indices = np.argsort(-(scores if len(values) > 1 else values), axis=1, kind="stable")[:, :count]
        terms = [[self.columns[j] for j in cluster_indices] for cluster_indices in indices]
        return DistinctiveTerms(name, terms, np.take_along_axis(values, indices, axis=1), reference[indices])

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        name, terms, values, _ = self.find_distinctive_terms(params, SUMMARY_TERM_COUNT)
        return {
            f"term {rank + 1} ({name})": [f"{terms[k][rank]} ({value:.2g})" for k, value in enumerate(rank_values)]
            for rank, rank_values in enumerate(values.T)
        }
