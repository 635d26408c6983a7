"""The base classes of models that marginalize partial rankings over a lattice."""

from abc import abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import DataError
from mixzoo.core.formatting import to_python_scalar
from mixzoo.core.messages import Advice
from mixzoo.core.unique_rows import find_unique_rows
from mixzoo.datasets.rankings.rankings import Rankings
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.component import MStepOptions
from mixzoo.models.e_steps.tabulated import TabulatedEStep
from mixzoo.models.families.ranking.base import RankingModel
from mixzoo.models.families.ranking.completions import compute_mean_positions, count_orderings, group_by_shape
from mixzoo.models.families.ranking.encoder import RankingEncoder
from mixzoo.models.families.ranking.lattice.graph import build_graph, build_lattice
from mixzoo.models.families.ranking.lattice.paths import Paths, extract_paths
from mixzoo.models.identification import DiscreteStructure, Parameterization
from mixzoo.models.solvers.quasi_newton import maximize_bfgs

MIN_ROW_WEIGHT = 1e-13  # as a proportion of its cluster; smaller weights are set to 0, so that kernels skip the row


def normalize_row_weights(statistics: Array) -> Array:
    """The weights (case, unique row) in `statistics` (run, cluster, unique row), scaled to sum to 1."""
    weights = np.maximum(statistics.reshape(-1, statistics.shape[2]), 0, order="C")
    weights /= weights.sum(axis=1, keepdims=True) + 1e-300
    weights[weights < MIN_ROW_WEIGHT] = 0
    return weights


class LatticeData:
    """The `codes` of the unique rankings, and the lattice of those in `lattice_mask`."""

    def __init__(self, rows: Array, model: LatticeModel) -> None:
        unique_indices, self.inverse_indices = find_unique_rows([rows])
        self.codes = rows[unique_indices]
        self.lattice_mask = model.get_lattice_mask(self.codes)
        self.lattice = build_lattice(self.codes[self.lattice_mask], model.is_subset_consistent, model.max_state_count)
        self.n_edges = int(np.diff(self.lattice.spans[:, :2]).sum())

    @cached_property
    def mean_positions(self) -> Array:
        return compute_mean_positions(self.codes).astype(np.float32)

    @cached_property
    def paths(self) -> Paths:
        return extract_paths(self.lattice)


class LatticeModel(RankingModel):
    is_subset_consistent: ClassVar[bool] = False
    """Whether a ranking of a subset of the items follows the same model on that subset."""

    max_state_count: ClassVar[int] = 20_000
    """The limit on the size of one row's graph."""

    @cached_property
    def encoder(self) -> RankingEncoder:
        return RankingEncoder(self.items, validate_codes=self._validate_state_counts)

    def get_lattice_mask(self, codes: Array) -> Array:
        """For each row, whether its probability is computed on the lattice."""
        return np.ones(len(codes), bool)

    def _validate_state_counts(self, codes: Array, rankings: Rankings) -> None:
        if 2 ** len(self.items) <= self.max_state_count:
            return
        partial_rows = np.flatnonzero(self.get_lattice_mask(codes) & ~rankings.is_complete)
        for shape, rows in group_by_shape(codes[partial_rows]) if len(partial_rows) else ():
            if build_graph(shape, self.is_subset_consistent, self.max_state_count) is None:
                row = to_python_scalar(rankings.index[partial_rows[rows[0]]])
                kinds = "tied or unranked" if self.is_subset_consistent else "tied, unobserved or unranked"
                raise DataError(
                    t"Row {row!r} has too many items that are {kinds} for {type(self).__name__.removesuffix('Model')}:"
                    t" its exact likelihood sums over more than {self.max_state_count:,} subsets of items, which is"
                    t" about {self.max_state_count.bit_length() - 1} items of unknown order above the last positions."
                    t" Use {Advice('ISR', '--model isr')}, which can estimate the sum.",
                    row=row,
                )

    def prepare_data(self, rows: Array) -> LatticeData:
        return LatticeData(rows, self)


class ContinuousModel(LatticeModel):
    """A cluster's parameters are one vector of coefficients, stored under the key ``"score"``.

    The M step maximizes the weighted observed-data likelihood by a quasi-Newton method.
    """

    @abstractmethod
    def compute_logp_and_gradient(
        self, prepared_data: LatticeData, coefficients: Array, weights: Array, is_approximate: bool = False
    ) -> tuple[Array, Array]:
        """Log-probabilities (case, row), and the gradient (case, coefficient) of their sum under `weights` (case, row).

        Rows of weight 0 may be skipped. Empty `weights` request every log-probability and no gradient.
        With `is_approximate`, the result may have fewer correct digits.
        """

    @abstractmethod
    def approximate_information(self, prepared_data: LatticeData, coefficients: Array, weights: Array) -> Array:
        """An approximation to the negative Hessian of that sum, for `weights` that sum to 1."""

    @abstractmethod
    def project_coefficients(self, coefficients: Array) -> Array:
        """`coefficients` (case, coefficient), normalized and bounded so that a boundary optimum is finite."""

    def get_discrete_structure(self, rows: Array, params: Params) -> DiscreteStructure:
        size = params["score"].shape[-1]

        def to_params(coordinates: Array) -> Params:
            return {"score": self.project_coefficients(coordinates.reshape(-1, size) / 2).reshape(coordinates.shape)}

        return DiscreteStructure(count_orderings(len(self.items)), Parameterization(size, to_params))

    def create_e_step(self, prepared_data: LatticeData, params: Params) -> TabulatedEStep:
        coefficients = _flatten_cases(params["score"])

        def compute_logp() -> tuple[Array, None]:
            return self.compute_logp_and_gradient(prepared_data, coefficients, np.empty((0, 0)))[0], None

        shape = (*params["score"].shape[:2], len(prepared_data.codes))
        return TabulatedEStep(prepared_data.inverse_indices, shape, compute_logp)

    def run_m_step(
        self, prepared_data: LatticeData, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        weights, initial = normalize_row_weights(statistics), _flatten_cases(previous["score"])

        def compute_objective(cases: Array, coefficients: Array) -> tuple[Array, Array]:
            case_weights = weights[cases]
            logp, gradient = self.compute_logp_and_gradient(
                prepared_data, coefficients, case_weights, options.is_generalized
            )
            return np.einsum("cr,cr->c", logp, case_weights), gradient

        information = self.approximate_information(prepared_data, initial, weights)
        optimum = maximize_bfgs(
            compute_objective, initial, information, self.project_coefficients, options.is_generalized
        )
        return {"score": optimum.reshape(*sizes.shape, -1)}

    def compute_score(self, e_step: EStepResult) -> Params:
        coefficients, weights = _flatten_cases(e_step.params["score"]), _flatten_cases(e_step.statistics)
        gradient = self.compute_logp_and_gradient(e_step.prepared_data, coefficients, weights)[1]
        return {"score": gradient.reshape(e_step.params["score"].shape)}


def _flatten_cases(values: Array) -> Array:
    """A C-ordered copy (case, n) of `values` (run, cluster, n)."""
    return np.array(values.reshape(-1, values.shape[2]), order="C")
