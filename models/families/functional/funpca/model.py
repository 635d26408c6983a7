"""The component model of `FunPCA`."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.datasets.curves.curves import Curves
from mixzoo.models.capabilities import EStepResult, PriorHint
from mixzoo.models.component import ComponentModel, EStep, MStepOptions
from mixzoo.models.families.functional.encoders import CoordinateEncoder
from mixzoo.models.families.functional.funpca.e_step import FunPCAEStep, ScoredRows
from mixzoo.models.families.functional.principal_axes import PrincipalAxes
from mixzoo.models.families.functional.smoothing import Smoother
from mixzoo.models.families.gaussian.model import GaussianModel
from mixzoo.models.parameters.constraints import Range, get_covariance_range
from mixzoo.models.parameters.specs import ParameterSpecs

MIN_REPORTED_MODES = 2
MAX_SUMMARY_SCORES = 3


@dataclass(frozen=True, eq=False)
class FunPCAModel(ComponentModel, tag="funpca.model"):
    """The parameters are those of `score_model`. The scores after its columns follow `pooled` in every cluster."""

    smoother: Smoother
    pooled: PrincipalAxes
    score_model: GaussianModel

    @cached_property
    def encoder(self) -> CoordinateEncoder:
        return CoordinateEncoder(self.smoother)

    @property
    def n_components(self) -> int:
        return len(self.score_model.columns)

    @property
    def parameter_specs(self) -> ParameterSpecs:
        return self.score_model.parameter_specs

    def list_plug_in_variables(self) -> tuple[str, ...]:
        return "mean", "eigenfunction", "a"

    def count_plug_in_params(self) -> int:
        """The parameters of `pooled`, less those that a one-cluster `score_model` estimates again.

        They are the regression of the other scores on the leading ones, whose maximum-likelihood intercepts and
        slopes are 0, and its residual covariance. A diagonal covariance also takes its axes from `pooled`.
        """
        size, rank, count = len(self.pooled.center), self.pooled.rank, self.n_components
        pooled_count = size + rank * size - rank * (rank - 1) // 2
        has_pooled_axes = self.score_model.is_diagonal and self.score_model.covariance_type[1] != "I"
        return pooled_count - count * (count + 3) // 2 + has_pooled_axes * count * (count - 1) // 2

    def count_params(self, params: Params) -> int:
        return self.score_model.count_params(params) + self.count_plug_in_params()

    def get_default_params(self) -> Params:
        return self.score_model.get_default_params()

    def prepare_data(self, rows: Array) -> ScoredRows:
        return ScoredRows.from_coordinates(rows, self.pooled, self.score_model)

    def estimate_iteration_cost(self, prepared_data: ScoredRows) -> float:
        measurement_cost = sum(200 + 2 * group.values.size for group in prepared_data.measurements)
        return self.score_model.estimate_iteration_cost(prepared_data.packed) + measurement_cost

    def compute_initialization_features(self, rows: Array) -> Array:
        """The leading scores, each with variance 1. A missing channel takes its mean."""
        count = self.n_components
        whitening = self.pooled.axes[:count].T / np.sqrt(self.pooled.variances[:count])
        return np.asarray(np.nan_to_num(rows - self.pooled.center, copy=False) @ whitening)

    def compute_embeddings(self, rows: Array, counts: Array, n_clusters: int) -> dict[str, Array]:
        """The scores on one scale, so that the distance between two curves is their L2 distance."""
        variances = self.pooled.variances[: self.n_components]
        return {"scores": self.compute_initialization_features(rows) * np.sqrt(variances / variances.mean())}

    def create_e_step(self, prepared_data: ScoredRows, params: Params) -> EStep:
        return FunPCAEStep(prepared_data, self.score_model, params)

    def run_m_step(
        self, prepared_data: ScoredRows, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        if sizes.shape[1] > 1 and sizes.min() < self._min_cluster_size:
            statistics, sizes = self._add_pseudo_observations(statistics, sizes)
        return self.score_model.run_m_step(prepared_data.packed, statistics, sizes, previous, options)

    def _add_pseudo_observations(self, statistics: Array, sizes: Array) -> tuple[Array, Array]:
        """Raise each size to `_min_cluster_size`, by curves with the cluster's mean and the pooled covariance."""
        count, sizes = self.n_components, sizes[..., np.newaxis]
        means = statistics[..., :count] / sizes
        outer = (means[..., np.newaxis] * means[..., np.newaxis, :]).reshape(*sizes.shape[:2], -1)
        scatter = (statistics[..., count:-1] - sizes * outer).sum(axis=1, keepdims=True)
        unit_statistics = np.dstack([means, outer + scatter / sizes.sum(axis=1, keepdims=True), np.ones(sizes.shape)])
        added_sizes = np.maximum(self._min_cluster_size - sizes, 0)
        return statistics + added_sizes * unit_statistics, (sizes + added_sizes)[..., 0]

    @cached_property
    def _min_cluster_size(self) -> int:
        """The size below which a cluster's own covariance is shrunk, since it would fit so few curves too closely."""
        model = self.score_model
        return 2 * self.n_components + 3 if model.covariance_type[2] == "V" and not model.ridge else 0

    def is_degenerate(self, params: Params) -> Array | bool:
        return self.score_model.is_degenerate(params)

    def is_fitted_statistic(self, statistic: str, variable: Hashable) -> bool:
        return statistic == "mean" or self.score_model.is_fitted_statistic(statistic, variable)

    def compute_score(self, e_step: EStepResult) -> Params:
        return self.score_model.compute_score(e_step._replace(prepared_data=e_step.prepared_data.packed))

    def convert_nested_params(self, model: ComponentModel, params: Params) -> Params | None:
        if not isinstance(model, FunPCAModel) or not np.array_equal(model.pooled.axes, self.pooled.axes):
            return None
        return self.score_model.convert_nested_params(model.score_model, params)

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        scores = rng.standard_normal((len(labels), len(self.pooled.center))) * np.sqrt(self.pooled.variances)
        scores[:, : self.n_components] = self.score_model.sample_observations(params, labels, rng)
        return np.asarray(self.pooled.center + scores @ self.pooled.axes)

    def _compute_score_moments(self, params: Params) -> tuple[Array, Array]:
        """The means (cluster, score) and covariances of the leading scores, not standardized."""
        model = self.score_model
        means, covariances = model.compute_moments(params, in_all_columns=True)
        return model.location + model.scale * means, covariances * np.outer(model.scale, model.scale)

    def _compute_moments(self, params: Params) -> tuple[Array, Array]:
        """The means (cluster, coordinate) and covariances of the coordinates."""
        means, covariances = self._compute_score_moments(params)
        leading_axes, other_axes = np.split(self.pooled.axes, [self.n_components])
        shared_covariance = other_axes.T * self.pooled.variances[self.n_components :] @ other_axes
        return (
            self.pooled.center + means @ leading_axes,
            leading_axes.T @ covariances @ leading_axes + shared_covariance,
        )

    def _compute_modes(self, params: Params) -> tuple[Array, Array]:
        """The leading eigenvectors (cluster, component, coordinate) and eigenvalues of each cluster's covariance."""
        count = min(max(self.n_components, MIN_REPORTED_MODES), self.pooled.rank)
        eigenvalues, eigenvectors = np.linalg.eigh(self._compute_moments(params)[1])
        modes = eigenvectors.mT[:, ::-1][:, :count]
        signs = np.sign(np.take_along_axis(modes, abs(modes).round(8).argmax(axis=2, keepdims=True), axis=2))
        return modes * signs, eigenvalues[:, ::-1][:, :count]

    def impute(self, data: Any, rows: Array, params: Params, memberships: Array) -> Curves:
        return self.smoother.impute(data, *self._compute_moments(params), memberships)

    def evaluate_functions(self, params: Params, times: Any, derivative: int) -> xr.Dataset:
        times = self.encoder.resolve_times(times)
        means = self.smoother.evaluate(self._compute_moments(params)[0], times, derivative)
        eigenfunctions = self.smoother.evaluate(self._compute_modes(params)[0], times, derivative)
        return self.encoder.functions_to_dataset(means, eigenfunctions, times)

    def get_prior_hints(self) -> dict[str, PriorHint]:
        hints = self.score_model.get_prior_hints()
        return hints | {"mean": hints["mean"]._replace(name="score_mean")}

    def list_unidentified_variables(self) -> tuple[str, ...]:
        return ("eigenfunction",)

    def get_reported_ranges(self) -> dict[str, Range]:
        return {"a": (0, np.inf), "score_covariance": get_covariance_range(self.n_components)}

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        means, covariances = self._compute_score_moments(params)
        numbers = np.arange(1, self.n_components + 1)
        dataset = self.evaluate_functions(params, None, 0).assign(
            a=(("cluster", "component"), self._compute_modes(params)[1]),
            score_mean=(("cluster", "score"), means),
            score_covariance=(("cluster", "score", "score2"), covariances),
        )
        return dataset.assign_coords(score=numbers, score2=numbers)

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        summary = dict(list(self.score_model.format_summary(params).items())[:MAX_SUMMARY_SCORES])
        eigenvalues = self._compute_modes(params)[1]
        return summary | {"leading variances (a)": [", ".join(f"{a:.3g}" for a in row[:3]) for row in eigenvalues]}
