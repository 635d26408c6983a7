"""CUB: an ordinal response from a mixture of a shifted binomial and a uniform distribution."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Advice, Argument
from mixzoo.datasets.tables.levels import Levels, match_levels
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.e_steps.lookup import compute_safe_log
from mixzoo.models.families.exponential.priors import Marginal, MarginalPrior
from mixzoo.models.families.levels import LevelModel
from mixzoo.models.families.ordinal.cub_kernels import compute_gradients, compute_masses, maximize_params
from mixzoo.models.families.ordinal.family import OrdinalFamily
from mixzoo.models.identification import Parameterization
from mixzoo.models.parameters.constraints import PROBABILITY
from mixzoo.models.parameters.labels import resolve_column_names, validate_parameter
from mixzoo.models.parameters.partially_fixed import PartiallyFixed
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs, label_params
from mixzoo.models.priors import GibbsContext, Prior

PARAMETER_NAMES = ("feeling", "uncertainty", "shelter")
GRID_DENSITIES = (0, 6, 60)  # of the grid of feelings, by `MStepOptions.search_level`


@dataclass(frozen=True, repr=False)
class CUB(OrdinalFamily, tag="cub"):
    """A combination of a uniform and a shifted binomial (D'Elia and Piccolo 2005).

    With probability `uncertainty` (1 - π) a respondent picks one of the m levels uniformly. Otherwise
    the response lies Binomial(m - 1, `feeling`) steps above the lowest level; the feeling is 1 - ξ.
    Columns are independent within a cluster.

    Parameters
    ----------
    levels
        As for `DSO`.
    shelter
        A level, or a mapping from every column to one, that has an additional point mass of probability
        `shelter` (δ), so that p(x) = δ [x = level] + (1 - δ) (π binomial(x) + (1 - π) / m).
    """

    shelter: Any = None

    description = "ordinal answers, with a feeling and an uncertainty for each column"

    @property
    def name(self) -> str:
        return "CUB" if self.shelter is None else f"CUB(shelter={self.shelter!r})"

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        return self._create_model(*self._find_scales(data, weights))

    def declare(  # type: ignore[override]
        self, *, feeling: Any, uncertainty: Any, shelter: Any = None, columns: Sequence[Hashable] | None = None
    ) -> tuple[ComponentModel, Params]:
        if (shelter is None) != (self.shelter is None):
            level_usage, probability_usage = Advice(", as CUB(shelter=...),", ""), Advice(", as shelter=", "")
            raise MixzooError(
                t"A shelter needs both its level{level_usage} and its probability{probability_usage}.",
                parameter="shelter",
            )
        names = resolve_column_names(feeling, columns)
        model = self._create_model(names, self._get_declared_levels(names))
        shape = len(pd.DataFrame(feeling)), len(names)
        arguments = zip(model.parameter_names, (feeling, uncertainty, shelter), strict=False)
        return model, {name: validate_parameter(name, values, shape, 0, 1) for name, values in arguments}

    def _create_model(self, columns: tuple[Hashable, ...], levels: tuple[Levels, ...]) -> CUBModel:
        return CUBModel(columns, levels, tuple(map(self._find_shelter_code, columns, levels, strict=True)))

    def _find_shelter_code(self, column: Hashable, levels: Levels) -> int:
        if self.shelter is None:
            return -1
        level = self.shelter.get(column) if isinstance(self.shelter, Mapping) else self.shelter
        code = int(match_levels(pd.Series([level]), levels)[0]) if pd.api.types.is_scalar(level) else -1
        if code < 0:
            raise MixzooError(
                t"The {Argument('shelter')} of column {column!r} must be one of {format_values(levels)},"
                t" not {level!r}.",
                column=column,
                value=level,
            )
        return code


@dataclass(frozen=True, eq=False)
class CUBModel(LevelModel, tag="cub.model"):
    shelter_codes: tuple[int, ...]  # the index of each column's shelter level; all -1 without a shelter

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return PARAMETER_NAMES if self.shelter_codes[0] >= 0 else PARAMETER_NAMES[:2]

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        """A column of m levels identifies at most m - 1 parameters, so only the first m - 1 are free."""
        specs = {}
        for index, name in enumerate(self.parameter_names):
            free_columns = tuple(np.flatnonzero(index < self.n_levels - 1).tolist())
            specs[name] = ParameterSpec(("column",), PartiallyFixed(PROBABILITY, free_columns))
        return specs

    def get_default_params(self) -> Params:
        defaults = {"feeling": 0.5, "uncertainty": 1.0, "shelter": 0.0}
        return {name: np.full(len(self.columns), defaults[name]) for name in self.parameter_names}

    def compute_probabilities(self, params: Params) -> Array:
        values = np.array(_list_params(params)).reshape(3, -1, len(self.columns))
        masses = compute_masses(*values, np.array(self.shelter_codes), self.n_levels)
        return masses.reshape(*params["feeling"].shape[:-1], -1)

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        counts = np.maximum(statistics, 0, order="C").reshape(sizes.size, -1)
        values = self._pack_params(previous)
        grid_density = GRID_DENSITIES[options.search_level]
        maximize_params(counts, values, np.array(self.shelter_codes), self.n_levels, grid_density)
        return self._unpack_params(values, sizes.shape)

    def compute_score(self, e_step: EStepResult) -> Params:
        counts, values = e_step.statistics.reshape(e_step.sizes.size, -1).copy(), self._pack_params(e_step.params)
        gradients = compute_gradients(counts, values, np.array(self.shelter_codes), self.n_levels)
        return self._unpack_params(gradients, e_step.sizes.shape)

    def _pack_params(self, params: Params) -> Array:
        """A new array (case, column, parameter), the layout of the kernels."""
        return np.ascontiguousarray(np.stack(_list_params(params), axis=-1)).reshape(-1, len(self.columns), 3)

    def _unpack_params(self, values: Array, batch_shape: tuple[int, ...]) -> Params:
        return {name: values[..., i].reshape(*batch_shape, -1).copy() for i, name in enumerate(self.parameter_names)}

    def get_parameterization(self, params: Params) -> Parameterization:
        names = self.parameter_names

        def to_params(coordinates: Array) -> Params:
            return dict(zip(names, np.split(0.5 + coordinates / 5, len(names), axis=-1), strict=True))

        return Parameterization(len(names) * len(self.columns), to_params)

    def convert_nested_params(self, model: ComponentModel, params: Params) -> Params | None:
        if not isinstance(model, CUBModel) or (model.columns, model.levels) != (self.columns, self.levels):
            return None
        is_nested = "shelter" not in params or model.shelter_codes == self.shelter_codes
        return dict(zip(self.parameter_names, _list_params(params), strict=False)) if is_nested else None

    def create_prior(self, rows: Array, counts: Array, fitted: Params, weights: Array) -> Prior:
        return CUBPrior(self, {name: Marginal("beta", 1.0, 1.0) for name in self.parameter_names})

    def label_reported_params(self, params: Params) -> dict[Hashable, Any]:
        return dict(label_params(self.parameter_specs, {name: params[name] for name in self.parameter_names}, {}))

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        heading = f"feeling ({', '.join(self.parameter_names[1:])})"
        values = np.stack([params[name].T for name in self.parameter_names], axis=-1)
        return {
            f"{column}: {heading}": [
                f"{feeling:.2f} ({', '.join(f'{weight:.2f}' for weight in weights)})" for feeling, *weights in clusters
            ]
            for column, clusters in zip(self.columns, values, strict=True)
        }


def _list_params(params: Params) -> list[Array]:
    """The feeling, the uncertainty and the shelter, which is 0 if the model has none."""
    return [params[name] if name in params else np.zeros(params["feeling"].shape) for name in PARAMETER_NAMES]


class CUBPrior(MarginalPrior, tag="cub.prior"):
    """Independent beta distributions for the feeling, the uncertainty and any shelter."""

    model: Any  # a CUBModel

    def project_to_support(self, params: Params) -> Params:
        return {name: np.clip(values, 0.01, 0.99) for name, values in params.items()}

    def sample_conditional(self, sweep: GibbsContext, statistics: Array, sizes: Array, previous: Params) -> Params:
        # The logit of a weight near 0 has a wide posterior at any cluster size. Sizes of 0 select the widest slices.
        return super().sample_conditional(sweep, statistics, np.zeros_like(sizes), previous)

    def compute_log_likelihood(self, prepared_data: Any, statistics: Array, values: Params) -> Array:
        return self.model.sum_by_column(statistics * compute_safe_log(self.model.compute_probabilities(values)))
