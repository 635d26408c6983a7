"""Gaussian component models. Parameters are stored for standardized columns and reported in the user's units."""

import math
from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.models.capabilities import EStepResult, PriorHint
from mixzoo.models.component import ComponentModel, EStep, MStepOptions
from mixzoo.models.e_steps.scoring import split_rows
from mixzoo.models.encoders.base import Encoder
from mixzoo.models.encoders.numeric import NumericEncoder
from mixzoo.models.families.gaussian.constraints import CovarianceConstraint, count_by_factor
from mixzoo.models.families.gaussian.covariance_types import estimate_covariances, estimate_variances
from mixzoo.models.families.gaussian.e_steps import DiagonalEStep, FullEStep, PackedRows
from mixzoo.models.families.gaussian.kernels.cholesky import compute_inverse_factors
from mixzoo.models.families.gaussian.kernels.scatter import center_statistics, mark_collapsed_clusters
from mixzoo.models.families.gaussian.prior import CONJUGATE_TYPES, GaussianPrior
from mixzoo.models.families.gaussian.statistics import compute_diagonal_scatter, compute_normal_score
from mixzoo.models.families.numeric import NumericModel, compute_location_and_scale, standardize
from mixzoo.models.generic_prior import GenericPrior
from mixzoo.models.parameters.constraints import FIXED, Range, get_covariance_range
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs
from mixzoo.models.predictive_mixture import PredictiveMixture
from mixzoo.models.priors import Prior

MAX_REPORTED_DIAGONAL_COLUMNS = 500  # above this, a diagonal covariance is not reported as a matrix too


class _GaussianEncoder(NumericEncoder):
    def check_training_data(self, rows: Array) -> None:
        """No warning is needed: `bind` rejects constant columns unless the model tolerates them."""


@dataclass(frozen=True, eq=False)
class ScaledModel(NumericModel):
    """A normal distribution of the standardized columns (x - location) / scale."""

    location: Array
    scale: Array

    @cached_property
    def encoder(self) -> Encoder:
        return _GaussianEncoder(self.columns, family_name="a Gaussian")

    def prepare_data(self, rows: Array) -> Any:
        return PackedRows.from_rows(rows, self.location, self.scale)

    def compute_initialization_features(self, rows: Array) -> Array:
        return standardize(rows)

    def is_degenerate(self, params: Params) -> Array | bool:
        """The M step marks a collapsed cluster with a mean of NaN."""
        means = params["mean"]
        # The maximum is NaN if any entry is, and `argmax` has less overhead than a reduction.
        return np.asarray(np.isnan(means).any(axis=(1, 2))) if math.isnan(means.item(means.argmax())) else False

    def is_fitted_statistic(self, statistic: str, variable: Hashable) -> bool:
        return statistic == "mean"

    @abstractmethod
    def compute_moments(self, params: Params, in_all_columns: bool) -> tuple[Array, Array]:
        """The means and covariance matrices of the standardized columns.

        A model that works on a projection of the columns returns those of the projection, unless `in_all_columns`.
        """

    def predict_conditional(self, rows: Array, params: Params, memberships: Array, column: int) -> PredictiveMixture:
        means, covariances = self.compute_moments(params, in_all_columns=True)
        standardized = (rows - self.location) / self.scale
        predictions, variances = np.empty((2, *memberships.shape))
        patterns, pattern_indices = np.unique(~np.isnan(rows), axis=0, return_inverse=True)
        for index, is_observed in enumerate(patterns):
            has_pattern = pattern_indices.ravel() == index
            cross_covariances = covariances[:, is_observed, column]
            observed_covariances = covariances[:, is_observed][..., is_observed]
            coefficients = np.linalg.solve(observed_covariances, cross_covariances[..., np.newaxis])[..., 0]
            predictions[has_pattern] = (
                standardized[has_pattern][:, is_observed] @ coefficients.T
                + means[:, column]
                - np.vecdot(coefficients, means[:, is_observed])
            )
            variances[has_pattern] = covariances[:, column, column] - np.vecdot(coefficients, cross_covariances)
        scale = self.scale[column]
        return PredictiveMixture(self.location[column] + scale * predictions, memberships, scale * variances**0.5)

    def compute_imputed_values(self, rows: Array, params: Params, memberships: Array) -> Array:
        means, covariances = self.compute_moments(params, in_all_columns=True)
        e_step = FullEStep(PackedRows.from_rows(rows, self.location, self.scale), means[np.newaxis], covariances)
        imputed = memberships @ means
        for span in split_rows(len(rows), len(means)):
            _, row_indices, column_indices, interleaved = e_step.compute_imputations(span)[0]
            deviations = np.hstack(list(interleaved))[:, : len(means)]  # (missing value, cluster)
            imputed[span][row_indices, column_indices] += np.vecdot(memberships[span][row_indices], deviations)
        return np.asarray(self.location + self.scale * imputed)


@dataclass(frozen=True, eq=False)
class GaussianModel(ScaledModel, tag="gaussian.model"):
    """The model of `Gaussian`. `covariance_type` is its three-letter name."""

    covariance_type: str
    ridge: float
    rounding_variances: Array  # of each standardized column's rounding error

    @cached_property
    def is_diagonal(self) -> bool:
        return self.covariance_type[2] == "I"

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        specs, constraint = {"mean": ParameterSpec(("column",))}, CovarianceConstraint(self.covariance_type)
        is_shared = "V" not in self.covariance_type
        if self.is_diagonal:
            specs["variance"] = ParameterSpec(("column",), constraint, is_shared)
        else:
            specs["covariance"] = ParameterSpec(("column", "column2"), constraint, is_shared)
        if self.covariance_type in ("EVE", "VVE"):  # the common eigenvectors, from which the next M step starts
            specs["axes"] = ParameterSpec(("column", "axis"), FIXED, is_shared=True)
        return specs

    def is_fitted_statistic(self, statistic: str, variable: Hashable) -> bool:
        has_free_variances = self.covariance_type in ("EEI", "VVI", "EEE", "VVV") or len(self.columns) == 1
        return statistic == "mean" or (statistic == "sd" and has_free_variances)

    def estimate_iteration_cost(self, prepared_data: PackedRows) -> float:
        n_columns = len(self.columns)
        full_row_cost = n_columns**2 / (25 if prepared_data.has_missing_values else 100)
        m_step_cost = 0 if self.is_diagonal else n_columns**2 * min(n_columns, 20) / 8
        return prepared_data.n_rows * max(1, n_columns / 20 if self.is_diagonal else full_row_cost) + m_step_cost

    def get_default_params(self) -> Params:
        n_columns = len(self.columns)
        if self.is_diagonal:
            return {"mean": np.zeros(n_columns), "variance": np.ones(n_columns)}
        params = {"mean": np.zeros(n_columns), "covariance": np.eye(n_columns)}
        return params | {"axes": np.zeros((n_columns, n_columns))} if "axes" in self.parameter_specs else params

    def create_e_step(self, prepared_data: PackedRows, params: Params) -> EStep:
        return self.create_normal_e_step(prepared_data, params)

    def create_normal_e_step(self, prepared_data: PackedRows, params: Params) -> DiagonalEStep | FullEStep:
        if self.is_diagonal:
            return DiagonalEStep(prepared_data, params["mean"], params["variance"])
        return FullEStep(prepared_data, params["mean"], params["covariance"])

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        sizes = sizes.copy()
        return self._constrain_scatter(
            *self._center_statistics(statistics, sizes), sizes, statistics[..., -1], previous
        )

    def _center_statistics(self, statistics: Array, sizes: Array) -> tuple[Array, Array]:
        """The means, and the scatter (run, cluster, entry) about them. `sizes` must be contiguous."""
        n_columns, batch_shape = len(self.columns), sizes.shape
        means, scatter = (
            np.empty((*batch_shape, n_columns)),
            np.empty((*batch_shape, n_columns if self.is_diagonal else n_columns**2)),
        )
        center_statistics(np.ascontiguousarray(statistics), sizes, float(self.ridge), means, scatter)
        return means, scatter

    def _constrain_scatter(
        self, means: Array, scatter: Array, sizes: Array, square_sums: Array, previous: Params
    ) -> Params:
        """The parameters under the covariance type, with a mean of NaN for each collapsed or spurious cluster."""
        n_columns, batch_shape = len(self.columns), sizes.shape
        if self.is_diagonal:
            conditional_variances = estimate_variances(self.covariance_type, scatter, sizes)
            params = {"mean": means, "variance": conditional_variances}
        else:
            scatter = scatter.reshape(*batch_shape, n_columns, n_columns)
            covariances, axes = estimate_covariances(self.covariance_type, scatter, sizes, previous.get("axes"))
            params = {"mean": means, "covariance": covariances}
            if axes is not None:
                params["axes"] = axes
            matrices = covariances.reshape(-1, n_columns, n_columns)
            conditional_variances = compute_inverse_factors(matrices)[2].reshape(means.shape)
        min_size = 0.0 if self.ridge else 2.0 * n_columns + 3 if self.covariance_type[1:] in ("VV", "VE") else 5.0
        square_sums, is_spurious = square_sums.copy(), np.zeros(batch_shape, bool)
        mark_collapsed_clusters(
            conditional_variances, sizes, square_sums, min_size, self.rounding_variances.copy(), is_spurious, means
        )
        return params

    def count_params(self, params: Params) -> int:
        n_clusters, n_columns = params["mean"].shape[1:]
        return n_clusters * n_columns + sum(count_by_factor(self.covariance_type, n_clusters, n_columns))

    def compute_score(self, e_step: EStepResult) -> Params:
        params, n_columns = e_step.params, len(self.columns)
        sums, product_sums = e_step.statistics[..., :n_columns], e_step.statistics[..., n_columns:-1]
        if self.is_diagonal:
            means, variances, sizes = params["mean"], params["variance"], e_step.sizes[..., np.newaxis]
            scatter = compute_diagonal_scatter(means, sums, product_sums, e_step.sizes)
            return {
                "mean": (sums - sizes * means) / variances,
                "variance": (scatter / variances - sizes) / (2 * variances),
            }
        mean_score, covariance_score = compute_normal_score(
            params["mean"], params["covariance"], sums, product_sums, e_step.sizes
        )
        score = {"mean": mean_score, "covariance": covariance_score}
        return score | {"axes": np.zeros_like(params["axes"])} if "axes" in params else score

    def convert_nested_params(self, model: ComponentModel, params: Params) -> Params | None:
        if not isinstance(model, GaussianModel) or type(model) is not type(self) or model.columns != self.columns:
            return None
        letter_pairs = zip(model.covariance_type, self.covariance_type, strict=True)
        if any("IEV".index(source) > "IEV".index(target) for source, target in letter_pairs):
            return None
        means, covariances = model.compute_moments(params, in_all_columns=True)
        scale_ratios = model.scale / self.scale
        covariances = covariances * np.outer(scale_ratios, scale_ratios)
        converted = {
            "mean": (model.location - self.location) / self.scale + means * scale_ratios,
            "variance": covariances.diagonal(0, -2, -1).copy(),
            "covariance": covariances,
            "axes": np.zeros_like(covariances),
        }
        return {name: values for name, values in converted.items() if name in self.parameter_specs}

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        deviations = self._sample_deviations(params, labels, rng)
        return np.asarray(self.location + self.scale * (params["mean"][labels] + deviations))

    def _sample_deviations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((len(labels), len(self.columns)))
        if self.is_diagonal:
            noise *= np.sqrt(params["variance"])[labels]
        else:
            for cluster, factor in enumerate(np.linalg.cholesky(params["covariance"])):
                noise[labels == cluster] = noise[labels == cluster] @ factor.T
        return noise

    def compute_squared_distances(self, rows: Array, params: Params) -> Array:
        """The squared Mahalanobis distances (row, cluster), in each row's observed columns."""
        batch = {name: values[np.newaxis] for name, values in params.items()}
        e_step = self.create_normal_e_step(self.prepare_data(rows), batch)
        spans = split_rows(len(rows), len(params["mean"]))
        halves = [e_step.compute_log_normalizers(span) - e_step.compute_log_density(span)[0] for span in spans]
        return np.maximum(2 * np.hstack(halves).T, 0)

    def compute_imputed_values(self, rows: Array, params: Params, memberships: Array) -> Array:
        if self.is_diagonal:
            return np.asarray(self.location + self.scale * (memberships @ params["mean"]))
        return super().compute_imputed_values(rows, params, memberships)

    def compute_moments(self, params: Params, in_all_columns: bool) -> tuple[Array, Array]:
        if self.is_diagonal:
            return params["mean"], params["variance"][..., np.newaxis] * np.eye(len(self.columns))
        return params["mean"], params["covariance"]

    def get_prior_hints(self) -> dict[str, PriorHint]:
        return {
            "mean": PriorHint("mean", self.location, self.scale, location=0.0, scale=2.0),
            "variance": PriorHint("unconstrained_variance", scale=1.0),
            "covariance": PriorHint("unconstrained_covariance", scale=1.0),
        }

    def create_prior(self, rows: Array, counts: Array, fitted: Params, weights: Array) -> Prior:
        if self.covariance_type not in CONJUGATE_TYPES:
            return GenericPrior.from_rows(self, rows, counts, len(weights))
        location, scale = compute_location_and_scale(rows, counts)
        within_variances = np.exp(weights @ np.log(self.compute_marginal_moments(fitted)["variance"]))
        return GaussianPrior(self, location, 2 * np.where(scale > 0, scale, self.scale), 3.0, within_variances)

    def compute_marginal_moments(self, params: Params) -> Params:
        """The `mean` and `variance` (..., cluster, column) in the user's units."""
        variances = params["variance"] if self.is_diagonal else params["covariance"].diagonal(0, -2, -1)
        return {"mean": self.location + self.scale * params["mean"], "variance": variances * self.scale**2}

    def get_reported_ranges(self) -> dict[str, Range]:
        return {"variance": (0, np.inf), "covariance": get_covariance_range(len(self.columns))}

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        marginals = self.compute_marginal_moments(params)
        variables: dict[str, Any] = {name: (("cluster", "column"), values) for name, values in marginals.items()}
        coords = {"column": create_index(self.columns)}
        if not self.is_diagonal or len(self.columns) <= MAX_REPORTED_DIAGONAL_COLUMNS:
            covariances = self.compute_moments(params, in_all_columns=True)[1] * np.outer(self.scale, self.scale)
            variables["covariance"] = ("cluster", "column", "column2"), covariances
            coords["column2"] = coords["column"]
        return xr.Dataset(variables, coords)

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        marginals = self.compute_marginal_moments(params)
        return self.format_column_summary({"mean": marginals["mean"], "sd": np.sqrt(marginals["variance"])})
