"""The component model of `DSO` with a constant precision and no step limit."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.component import MStepOptions
from mixzoo.models.families.levels import LevelModel
from mixzoo.models.families.ordinal.dso_kernels import evaluate_polynomials, maximize_params
from mixzoo.models.families.ordinal.dso_prior import DSOPrior
from mixzoo.models.families.ordinal.dso_table import get_polynomial_table
from mixzoo.models.families.ordinal.family import label_modes
from mixzoo.models.identification import Parameterization
from mixzoo.models.parameters.constraints import DISCRETE, MIN_POSITIVE, PROBABILITY
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs, label_params
from mixzoo.models.priors import Prior


class DSOModel(LevelModel, tag="dso.model"):
    """The parameter `mode` is an index into the column's levels."""

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        return {"mode": ParameterSpec(("column",), DISCRETE), "precision": ParameterSpec(("column",), PROBABILITY)}

    def get_default_params(self) -> Params:
        return {"mode": np.zeros(len(self.columns), int), "precision": np.zeros(len(self.columns))}

    def compute_probabilities(self, params: Params) -> Array:
        return self._evaluate_cells(params, is_derivative=False)

    def _evaluate_cells(self, params: Params, *, is_derivative: bool) -> Array:
        """The probability (..., cluster, cell) of each cell, or its derivative in the column's precision."""
        batch_shape = params["mode"].shape[:-1]
        out = np.empty((*batch_shape, self.spans[-1].stop))
        for n_levels, columns, cells in self.column_groups:
            table = get_polynomial_table(n_levels)
            modes, precisions = params["mode"][..., columns].flatten(), params["precision"][..., columns].flatten()
            values = evaluate_polynomials(table.first_derivative if is_derivative else table.value, modes, precisions)
            out[..., cells] = values.reshape(*batch_shape, -1)
        return out

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        mode, precision = previous["mode"].copy(), previous["precision"].copy()
        for n_levels, columns, cells in self.column_groups:
            counts = np.maximum(statistics[..., cells], 0, order="C").reshape(-1, n_levels)
            modes, precisions = mode[..., columns].flatten(), precision[..., columns].flatten()
            maximize_params(counts, modes, precisions, options.search_level > 0, *get_polynomial_table(n_levels))
            mode[..., columns] = modes.reshape(*sizes.shape, -1)
            precision[..., columns] = precisions.reshape(*sizes.shape, -1)
        return {"mode": mode, "precision": precision}

    def compute_score(self, e_step: EStepResult) -> Params:
        ratios = e_step.statistics / np.maximum(self.compute_probabilities(e_step.params), MIN_POSITIVE)
        return {"precision": self.sum_by_column(ratios * self._evaluate_cells(e_step.params, is_derivative=True))}

    def get_parameterization(self, params: Params) -> Parameterization:
        def to_params(coordinates: Array) -> Params:
            return {"mode": np.broadcast_to(params["mode"], coordinates.shape), "precision": 0.5 + coordinates / 5}

        return Parameterization(len(self.columns), to_params)

    def create_prior(self, rows: Array, counts: Array, fitted: Params, weights: Array) -> Prior:
        return DSOPrior(self)

    def label_reported_params(self, params: Params) -> dict[Hashable, Any]:
        precision = label_params(self.parameter_specs, params, {})["precision"]
        return {"mode": label_modes(self, params["mode"]), "precision": precision}

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        columns = zip(self.columns, self.get_level_names(params["mode"]).T, params["precision"].T, strict=True)
        return {
            f"{name}: mode (precision)": [
                f"{mode} ({precision:.2f})" for mode, precision in zip(modes, precisions, strict=True)
            ]
            for name, modes, precisions in columns
        }
