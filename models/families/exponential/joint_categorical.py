"""A block of dependent categorical items, with a free probability for each combination of their levels."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse

from mixzoo.core.arrays import Array, Params
from mixzoo.core.unique_rows import find_unique_rows
from mixzoo.datasets.tables.frames import fill_missing_values
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.e_steps.lookup import compute_safe_log
from mixzoo.models.e_steps.tabulated import TabulatedEStep
from mixzoo.models.families.levels import LevelModel
from mixzoo.models.identification import DiscreteStructure, Parameterization
from mixzoo.models.parameters.constraints import MIN_POSITIVE, Simplex
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs
from mixzoo.models.predictive_mixture import PredictiveMixture

JOINT = "joint_probability"


class Patterns(NamedTuple):
    """The distinct rows, each with the combinations that agree with its observed values."""

    agreement: sparse.csr_array  # (pattern, combination)
    inverse_indices: Array


class JointEStep(TabulatedEStep):
    """The statistics are the expected counts of the combinations."""

    def __init__(self, patterns: Patterns, probabilities: Array) -> None:
        self.agreement, self.probabilities = patterns.agreement, probabilities
        self.masses = probabilities.reshape(-1, probabilities.shape[2]) @ patterns.agreement.T
        shape = (*probabilities.shape[:2], self.masses.shape[1])
        super().__init__(patterns.inverse_indices, shape, lambda: (compute_safe_log(self.masses), None))

    def get_statistics(self) -> Array:
        ratios = self.weights.reshape(self.masses.shape) / np.maximum(self.masses, 1e-280)
        return np.asarray(self.probabilities * (ratios @ self.agreement).reshape(self.probabilities.shape))


@dataclass(frozen=True, eq=False)
class JointCategoricalModel(LevelModel, tag="joint-categorical.model"):
    """The probabilities of the cells are the margins of the joint ones."""

    is_ordered, has_independent_columns = False, False

    @cached_property
    def combinations(self) -> Array:
        """The level indices (combination, column)."""
        return np.indices(tuple(self.n_levels), np.int16).reshape(len(self.columns), -1).T

    @cached_property
    def _cell_indicators(self) -> Array:
        return self._encode_cells(self.combinations)

    def _encode_cells(self, rows: Array) -> Array:
        return 1.0 * np.hstack([rows[:, [j]] == np.arange(count) for j, count in enumerate(self.n_levels)])

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        return {JOINT: ParameterSpec(("combination",), Simplex())}

    def get_default_params(self) -> Params:
        return {JOINT: np.full(len(self.combinations), 1 / len(self.combinations))}

    def compute_probabilities(self, params: Params) -> Array:
        return np.asarray(params[JOINT] @ self._cell_indicators)

    def prepare_data(self, rows: Array) -> Patterns:  # type: ignore[override]
        unique_indices, inverse_indices = find_unique_rows([rows])
        cells, indicators = self._encode_cells(rows[unique_indices]), self._cell_indicators
        chunks = np.array_split(cells, 1 + len(cells) // 1000)
        agreement = [sparse.csr_array(chunk @ indicators.T == chunk.sum(axis=1, keepdims=True)) for chunk in chunks]
        return Patterns(sparse.vstack(agreement, "csr", float), inverse_indices)

    def compute_initialization_features(self, rows: Array) -> Array:
        return np.where(np.repeat(rows < 0, self.n_levels, axis=1), np.nan, 1.3 * self._encode_cells(rows))

    def create_e_step(self, prepared_data: Patterns, params: Params) -> JointEStep:  # type: ignore[override]
        return JointEStep(prepared_data, params[JOINT])

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        # An extrapolated count can be negative. It is not clipped, because a probability of 0 is a fixed point of EM.
        counts = np.where(statistics < 0, 0.1 * previous[JOINT] * sizes[..., np.newaxis], statistics)
        return {JOINT: counts / counts.sum(axis=2, keepdims=True)}

    def compute_score(self, e_step: EStepResult) -> Params:
        return {JOINT: e_step.statistics / np.maximum(e_step.params[JOINT], MIN_POSITIVE)}

    def convert_nested_params(self, model: ComponentModel, params: Params) -> Params | None:
        if not isinstance(model, LevelModel) or (model.columns, model.levels) != (self.columns, self.levels):
            return None
        if not model.has_independent_columns:
            return params if isinstance(model, JointCategoricalModel) else None
        cells = self.combinations + [span.start for span in self.spans]
        return {JOINT: model.compute_probabilities(params)[..., cells].prod(axis=-1)}

    def is_fitted_statistic(self, statistic: str, variable: Hashable) -> bool:
        return True

    def get_discrete_structure(self, rows: Array, params: Params) -> DiscreteStructure:
        def to_params(coordinates: Array) -> Params:
            odds = np.exp(coordinates / 2)
            return {JOINT: odds / odds.sum(axis=-1, keepdims=True)}

        count = len(self.combinations)
        return DiscreteStructure(count, Parameterization(count, to_params), (rows >= 0).all(axis=1, keepdims=True))

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        indices = np.empty(len(labels), np.intp)
        for cluster, probabilities in enumerate(params[JOINT]):
            indices[labels == cluster] = rng.choice(len(probabilities), np.sum(labels == cluster), p=probabilities)
        return np.asarray(self.combinations[indices])

    def _condition_on_rows(self, rows: Array, params: Params, memberships: Array) -> Array:
        """The probabilities (row, combination) given each row's observed values."""
        agreement, inverse_indices = self.prepare_data(rows)
        masses = (agreement @ params[JOINT].T)[inverse_indices]
        joint = (memberships / np.maximum(masses, 1e-280)) @ params[JOINT] + 1e-300
        joint *= agreement[inverse_indices].toarray()
        return np.asarray(joint / joint.sum(axis=1, keepdims=True))

    def impute(self, data: Any, rows: Array, params: Params, memberships: Array) -> Any:
        imputed_rows, incomplete_indices = rows.copy(), np.flatnonzero((rows < 0).any(axis=1))
        for start in range(0, len(incomplete_indices), 1000):
            indices = incomplete_indices[start : start + 1000]
            probabilities = self._condition_on_rows(rows[indices], params, memberships[indices])
            imputed_rows[indices] = self.combinations[probabilities.argmax(axis=1)]
        return fill_missing_values(data, self.encoder.decode(imputed_rows))

    def predict_conditional(self, rows: Array, params: Params, memberships: Array, column: int) -> PredictiveMixture:
        probabilities = (
            self._condition_on_rows(rows, params, memberships) @ self._cell_indicators[:, self.spans[column]]
        )
        return PredictiveMixture(np.arange(self.n_levels[column]), probabilities)

    def label_reported_params(self, params: Params) -> dict[Hashable, Any]:
        cells = [
            [f"{name}={level}" for level in levels] for name, levels in zip(self.columns, self.levels, strict=True)
        ]
        names = create_index(map(" & ".join, itertools.product(*cells)))
        return {JOINT: xr.DataArray(params[JOINT], {"combination": names}, ("cluster", "combination"))}
