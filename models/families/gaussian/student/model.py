"""The component model of `StudentT`."""

from collections.abc import Hashable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import expit, gammaincinv

from mixzoo.core.arrays import Array, Params
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.families.gaussian.e_steps import PackedRows
from mixzoo.models.families.gaussian.model import MAX_REPORTED_DIAGONAL_COLUMNS, GaussianModel
from mixzoo.models.families.gaussian.student import kernels
from mixzoo.models.families.gaussian.student.e_step import StudentTEStep
from mixzoo.models.families.gross_outliers import clip_to_fences
from mixzoo.models.families.numeric import standardize
from mixzoo.models.parameters.constraints import FIXED, Interval, Range
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs
from mixzoo.models.predictive_mixture import PredictiveMixture

INITIAL_DF = 10.0  # low enough that the first M step discounts a gross outlier
QUADRATURE_LOGITS = np.linspace(-12, 12, 25)  # of the quantiles of the precision weight, in a predictive distribution


@dataclass(frozen=True, eq=False)
class StudentTModel(GaussianModel, tag="student-t.model"):
    """`df` is as in `StudentT`. The parameter `covariance` or `variance` holds the scale matrix or its diagonal."""

    df: float | str | None = None

    create_prior = None  # type: ignore[assignment]

    @classmethod
    def from_gaussian(cls, model: GaussianModel, df: float | str | None) -> StudentTModel:
        return cls(*(getattr(model, field.name) for field in fields(GaussianModel)), df)  # type: ignore[call-arg]

    @cached_property
    def is_df_estimated(self) -> bool:
        return self.df in (None, "cluster")

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        constraint = Interval(kernels.MIN_DF, kernels.MAX_DF) if self.is_df_estimated else FIXED
        return {**super().parameter_specs, "df": ParameterSpec((), constraint, self.df != "cluster")}

    def is_fitted_statistic(self, statistic: str, variable: Hashable) -> bool:
        return False

    def compute_initialization_features(self, rows: Array) -> Array:
        return standardize(clip_to_fences(rows))

    def estimate_iteration_cost(self, prepared_data: PackedRows) -> float:
        return super().estimate_iteration_cost(prepared_data) + prepared_data.n_rows / 2

    def get_default_params(self) -> Params:
        return super().get_default_params() | {"df": np.array(INITIAL_DF if self.is_df_estimated else self.df, float)}

    def create_e_step(self, prepared_data: PackedRows, params: Params) -> StudentTEStep:
        return StudentTEStep(self.create_normal_e_step(prepared_data, params), params["df"])

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        sums, sizes, df = statistics[..., -kernels.STATISTIC_COUNT :].copy(), sizes.copy(), previous["df"].copy()
        if self.is_df_estimated:
            kernels.update_df(sums, sizes, self.df is None, df)
        means, scatter = self._center_statistics(statistics, sums[..., kernels.PRECISION_WEIGHT].copy())
        kernels.rescale_scatter(sums, sizes, df, len(self.columns), self.covariance_type[0] == "E", scatter)
        params = self._constrain_scatter(means, scatter, sizes, sums[..., kernels.SQUARED_MEMBERSHIP], previous)
        return params | {"df": df}

    def count_params(self, params: Params) -> int:
        return super().count_params(params) + self.parameter_specs["df"].count_free(params["df"].shape[1:])

    def compute_score(self, e_step: EStepResult) -> Params:
        params, sums = e_step.params, e_step.statistics[..., -kernels.STATISTIC_COUNT :]
        weight_sums, moments = sums[..., kernels.PRECISION_WEIGHT], e_step.statistics[..., : 1 - sums.shape[2]]
        score = super().compute_score(e_step._replace(statistics=moments, sizes=weight_sums))
        # The log-determinant is weighted by the memberships alone, not by their products with the precision weights.
        excess = (weight_sums - e_step.sizes)[..., np.newaxis] / 2
        if self.is_diagonal:
            score["variance"] += excess / params["variance"]
        else:
            score["covariance"] += excess[..., np.newaxis] * np.linalg.inv(params["covariance"])
        return score | {"df": sums[..., kernels.GRADIENT] / params["df"]}

    def convert_nested_params(self, model: ComponentModel, params: Params) -> Params | None:
        if not isinstance(model, StudentTModel):
            return None
        df = params["df"]
        if self.is_df_estimated:
            is_in_bounds = df.min() >= kernels.MIN_DF and df.max() <= kernels.MAX_DF
            is_nested = is_in_bounds and (self.df == "cluster" or model.df != "cluster")
        else:
            is_nested = model.df == self.df
        converted = super().convert_nested_params(model, params) if is_nested else None
        return converted and converted | {"df": df}

    def _sample_deviations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        df = params["df"][labels, np.newaxis]
        return np.asarray(super()._sample_deviations(params, labels, rng) * np.sqrt(df / rng.chisquare(df)))

    def predict_conditional(self, rows: Array, params: Params, memberships: Array, column: int) -> PredictiveMixture:
        """Each cluster's conditional t, as normal distributions at quadrature nodes of the precision weight."""
        normal = super().predict_conditional(rows, params, memberships, column)
        counts, count_indices = np.unique((~np.isnan(rows)).sum(axis=1), return_inverse=True)
        probabilities = expit(QUADRATURE_LOGITS)
        node_weights = probabilities * (1 - probabilities)
        shapes = (params["df"] + counts[:, np.newaxis])[..., np.newaxis] / 2
        rates = (params["df"] + self.compute_squared_distances(rows, params))[..., np.newaxis] / 2
        precision_weights = gammaincinv(shapes, probabilities)[count_indices] / rates  # (row, cluster, node)
        return PredictiveMixture(
            normal.values.repeat(len(probabilities), axis=1),
            (memberships[..., np.newaxis] * node_weights / node_weights.sum()).reshape(len(rows), -1),
            (normal.scales[..., np.newaxis] / np.sqrt(precision_weights)).reshape(len(rows), -1),
        )

    def get_degrees_of_freedom(self, params: Params) -> Array:
        return params["df"]

    def get_reported_ranges(self) -> dict[str, Range]:
        ranges, has_matrix = (
            super().get_reported_ranges(),
            not self.is_diagonal or len(self.columns) <= MAX_REPORTED_DIAGONAL_COLUMNS,
        )
        return {
            "scale": ranges["covariance" if has_matrix else "variance"],
            "df": self.parameter_specs["df"].constraint.get_range(),
        }

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        dataset = super().params_to_dataset(params)
        dataset = dataset.drop_vars("variance") if "covariance" in dataset else dataset
        name = "covariance" if "covariance" in dataset else "variance"
        return dataset.rename({name: "scale"}).assign(df=("cluster", params["df"]))

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        marginals = self.compute_marginal_moments(params)
        summary = self.format_column_summary({"mean": marginals["mean"], "spread": np.sqrt(marginals["variance"])})
        return summary | {"degrees of freedom": [f"{df:.3g}" for df in params["df"]]}
