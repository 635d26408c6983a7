"""Gaussians with free variances in a subspace of each cluster, and one noise variance outside it.

With more columns than rows, the means and leading directions lie in the span of the training rows.
The model then works on each row's projection onto that span, and its squared distance from it.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import DataError
from mixzoo.core.simd import SIMD_WIDTH
from mixzoo.models.capabilities import EStepResult, Perturbation
from mixzoo.models.component import ComponentModel, EStep, MStepOptions
from mixzoo.models.e_steps.spurious import find_spurious_clusters
from mixzoo.models.families.gaussian.e_steps import PackedRows
from mixzoo.models.families.gaussian.kernels.eigen import refine_eigenpairs
from mixzoo.models.families.gaussian.model import ScaledModel
from mixzoo.models.families.gaussian.statistics import compute_normal_score
from mixzoo.models.families.gaussian.subspace.e_steps import LowRankEStep, ProjectedEStep, ProjectedRows
from mixzoo.models.families.gaussian.subspace.prior import SubspacePrior
from mixzoo.models.families.gaussian.subspace.spectral import compute_spectral_embedding
from mixzoo.models.families.gaussian.subspace.submodels import Submodel
from mixzoo.models.families.gaussian.subspace.transform import SubspaceTransform
from mixzoo.models.families.numeric import compute_location_and_scale
from mixzoo.models.parameters.constraints import DISCRETE, POSITIVE, Range
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs, ParameterTransform
from mixzoo.models.priors import Prior

MAX_COORDINATES = 2000  # the order of a dense covariance matrix
N_SURROGATE_COORDINATES = 32
MAX_SPECTRAL_ROWS = 5000  # with more rows, EM finds subspace clusters from any start
MAX_SURROGATE_MISSING_FRACTION = 0.2  # of cells, which the surrogate model imputes by their column's mean
MIN_LOW_RANK_COORDINATES = 64  # from which `LowRankEStep` is faster than factorizing the covariances
MIN_LOW_RANK_NOISE = 1e-7  # a smaller noise variance is lost in the cancellation error of `LowRankEStep`


def omit_rows(memberships: Array, rng: np.random.Generator) -> Array:
    """Omit random rows from the first M step. In high dimensions, a cluster overfits its rows and retains them."""
    return np.asarray(memberships * np.where(rng.random(memberships.shape[1]) < rng.uniform(0.15, 0.45), 1e-9, 1))


@dataclass(frozen=True, eq=False)
class SubspaceModel(ScaledModel, tag="hddc.model"):
    """The covariance is axes diag(variances) axes'. After the first `dimension`, the `variances` equal `noise`.

    A coordinate is a standardized column or, if `is_projected`, a score on one of the `principal_axes`.
    """

    submodel: Submodel
    ridge: float
    principal_axes: Array  # of the training rows (column, axis); empty if the columns are few
    is_projected: bool
    imputes_means: bool = field(default=False, kw_only=True, metadata={"saved": False})  # only a surrogate model

    @classmethod
    def from_values(
        cls,
        columns: tuple[Hashable, ...],
        values: Array,
        weights: Array,
        submodel: Submodel,
        ridge: float,
        **subclass_fields: Any,
    ) -> Self:
        """The model of the training `values` (row, column), with one scale that makes their total variance 1."""
        n_rows, n_columns = values.shape
        location, column_scales = compute_location_and_scale(values, weights)
        if not (column_scales > 1e-14 * abs(location)).any():
            raise DataError("The data are constant, so there is nothing to cluster.")
        if min(n_rows, n_columns) > MAX_COORDINATES:
            raise DataError(
                f"HDDC takes at most {MAX_COORDINATES:,} columns, unless the rows are fewer than that.", value=n_columns
            )
        scale = np.full(n_columns, np.linalg.norm(column_scales))
        principal_axes, is_projected = np.zeros((n_columns, 0)), False
        missing_fraction = np.isnan(values).mean()
        if n_columns > N_SURROGATE_COORDINATES and missing_fraction <= MAX_SURROGATE_MISSING_FRACTION:
            is_projected = bool(n_rows < n_columns and not missing_fraction)
            step, n_axes = (1, None) if is_projected else (1 + n_rows // 20_000, 2 * N_SURROGATE_COORDINATES)
            weighted = np.nan_to_num(values[::step] - location) / scale * np.sqrt(weights[::step, np.newaxis])
            principal_axes = np.linalg.svd(weighted, full_matrices=False)[2][:n_axes].T.copy()
        n_coordinates = principal_axes.shape[1] if is_projected else n_columns
        dimension = submodel.dimension if isinstance(submodel.dimension, int) else 1
        if n_coordinates <= dimension:
            raise DataError(
                f"A dimension of {dimension} needs more than {n_coordinates} columns, rows or basis functions.",
                parameter="dimension",
                value=dimension,
            )
        ridge = ridge / n_columns
        return cls(columns, location, scale, submodel, ridge, principal_axes, is_projected, **subclass_fields)

    @property
    def n_coordinates(self) -> int:
        return self.principal_axes.shape[1] if self.is_projected else len(self.location)

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        """`dimension` couples `axes`, `variances` and `noise`, so the count and the transform are overridden."""
        return {
            "mean": ParameterSpec(("coordinate",)),
            "axes": ParameterSpec(("coordinate", "axis")),
            "variances": ParameterSpec(("axis",), POSITIVE),
            "noise": ParameterSpec((), POSITIVE, is_shared=self.submodel.b == "B"),
            "dimension": ParameterSpec((), DISCRETE, is_shared=self.submodel.has_common_dimension),
        }

    def count_params(self, params: Params) -> Array:
        return self.submodel.count_params(params["dimension"], len(self.location))

    def create_transform(self, reference: Params) -> ParameterTransform:
        """The unconstrained parameterization at the dimensions of `reference`.

        The vector is shorter than `count_params` if `is_projected`, since the means and axes then stay in the span of
        `principal_axes`, or if a cluster has less than an inherited dimension.
        """
        return SubspaceTransform(self.submodel, reference)

    def get_default_params(self) -> Params:
        return {
            "mean": np.zeros(self.n_coordinates),
            "axes": np.eye(self.n_coordinates),
            "variances": np.ones(self.n_coordinates),
            "noise": np.array(1.0),
            "dimension": np.array(1),
        }

    def prepare_data(self, rows: Array) -> ProjectedRows:
        if self.imputes_means:
            rows = np.where(np.isnan(rows), self.location, rows)
        if not self.is_projected or np.isnan(rows.sum()):
            if len(self.location) > MAX_COORDINATES:
                raise DataError(
                    f"Missing values can be marginalized in at most {MAX_COORDINATES:,} columns; impute them first.",
                    value=len(self.location),
                )
            return ProjectedRows(PackedRows.from_rows(rows, self.location, self.scale), None)
        standardized, n_coordinates = (rows - self.location) / self.scale, self.n_coordinates
        projections = standardized @ self.principal_axes
        packed = PackedRows.from_rows(projections, np.zeros(n_coordinates), np.ones(n_coordinates))
        # The log-constants of all the columns are divided equally among the coordinates.
        log_constants = np.full(n_coordinates, -(np.log(self.scale) + np.log(2 * np.pi) / 2).sum() / n_coordinates)
        squared_distances = np.einsum("ij,ij->i", standardized, standardized) - (projections**2).sum(axis=1)
        return ProjectedRows(replace(packed, column_log_constants=log_constants), np.maximum(squared_distances, 0))

    def compute_initialization_features(self, rows: Array) -> Array:
        standardized = (rows - self.location) / self.scale
        if not self.principal_axes.size:
            return standardized
        return np.nan_to_num(standardized) @ self.principal_axes[:, :N_SURROGATE_COORDINATES]

    def compute_embeddings(self, rows: Array, counts: Array, n_clusters: int) -> dict[str, Array]:
        """In many columns, rows of a cluster can be far apart yet collinear."""
        if not self.principal_axes.size or len(rows) > MAX_SPECTRAL_ROWS:
            return {}
        return {"angles": compute_spectral_embedding(self.compute_initialization_features(rows), counts, n_clusters)}

    def get_perturbations(self) -> dict[str, Perturbation]:
        return {"subsample": omit_rows} if self.principal_axes.size else {}

    def estimate_iteration_cost(self, prepared_data: ProjectedRows) -> float:
        packed, n_coordinates = prepared_data.packed, self.n_coordinates
        row_cost = max(1, n_coordinates**2 / (25 if packed.has_missing_values else 100))
        return packed.n_rows * row_cost + 10 * n_coordinates**2 + n_coordinates**3 / 10

    def get_surrogate_model(self) -> ComponentModel:
        dimension = self.submodel.dimension if isinstance(self.submodel.dimension, int) else 0
        n_axes = max(N_SURROGATE_COORDINATES, 2 * dimension)
        if self.principal_axes.shape[1] <= n_axes:
            return self
        return replace(self, principal_axes=self.principal_axes[:, :n_axes], is_projected=True, imputes_means=True)

    def with_fixed_dimension(self, rows: Array, counts: Array, n_clusters: int) -> ComponentModel:
        """Every cluster gets the dimension that Cattell's rule gives the pooled data, if it has enough rows."""
        if self.submodel.dimension != "cattell":
            return self
        dimension = self._select_pooled_dimensions(rows, counts, n_clusters)[0]
        return replace(self, submodel=replace(self.submodel, dimension=dimension, is_dimension_inherited=True))

    def needs_fixed_dimension(self, rows: Array, counts: Array, n_clusters: int) -> bool:
        """Wrong partitions make Cattell's rule keep more directions, which improves BIC unless BIC selects fewer."""
        if self.submodel.dimension != "cattell":
            return False
        cattell_dimension, bic_dimension = self._select_pooled_dimensions(rows, counts, n_clusters)
        return bic_dimension >= cattell_dimension

    def _select_pooled_dimensions(self, rows: Array, counts: Array, n_clusters: int) -> list[int]:
        """The dimension of a cluster of mean size with the pooled covariance: by the submodel's rule, and by BIC."""
        step = 1 + len(rows) // 20_000
        weighted = np.nan_to_num((rows[::step] - self.location) / self.scale) * np.sqrt(counts[::step, np.newaxis])
        if self.principal_axes.size:
            weighted = weighted @ self.principal_axes
        eigenvalues = np.linalg.eigvalsh(weighted.T @ weighted)[np.newaxis, np.newaxis, ::-1]
        max_dimension = np.array([[max(len(rows) // (4 * n_clusters), 1)]])
        size = np.array([[counts.sum() / n_clusters]])
        with np.errstate(divide="ignore", invalid="ignore"):  # directions without variance are skipped
            return [
                submodel.select_dimensions(eigenvalues, 0 * size, size, max_dimension, len(self.location)).item()
                for submodel in (self.submodel, replace(self.submodel, dimension="bic"))
            ]

    def compute_moments(self, params: Params, in_all_columns: bool) -> tuple[Array, Array]:
        means, axes = params["mean"], params["axes"][..., : params["dimension"].max()]
        noise = params["noise"][..., np.newaxis, np.newaxis]
        if in_all_columns and self.is_projected:
            means, axes = means @ self.principal_axes.T, self.principal_axes @ axes
        excess_variances = params["variances"][..., np.newaxis, : axes.shape[-1]] - noise
        return means, axes * excess_variances @ axes.mT + noise * np.eye(means.shape[-1])

    def create_e_step(self, prepared_data: ProjectedRows, params: Params) -> EStep:
        means, covariances = self.compute_moments(params, prepared_data.has_all_columns)
        n_omitted = len(self.location) - self.n_coordinates
        is_low_rank = self.n_coordinates >= max(MIN_LOW_RANK_COORDINATES, 8 * params["dimension"].max())
        if is_low_rank and not prepared_data.packed.has_missing_values and params["noise"].min() > MIN_LOW_RANK_NOISE:
            return LowRankEStep(prepared_data, means, covariances, params, n_omitted)
        return ProjectedEStep(prepared_data, means, covariances, params["noise"], n_omitted)

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        n_coordinates, n_columns = self.n_coordinates, len(self.location)
        averages = statistics / sizes[..., np.newaxis]
        means = averages[..., :n_coordinates]
        second_moments = averages[..., n_coordinates:-2].reshape(*means.shape, n_coordinates)
        covariances = second_moments - means[..., np.newaxis] * means[..., np.newaxis, :]
        remainder = averages[..., -1] + self.ridge * (n_columns - n_coordinates)
        squared_sizes, dimensions = statistics[..., -2], previous["dimension"]
        effective_sizes = sizes**2 / squared_sizes
        if (
            options.is_generalized
            and n_coordinates > 12
            and dimensions.max() < SIMD_WIDTH - 2
            and effective_sizes.min() > SIMD_WIDTH + 1
        ):
            flat_shape = -1, n_coordinates, n_coordinates
            previous_axes = np.ascontiguousarray(previous["axes"]).reshape(flat_shape)
            eigenvalues, axes = refine_eigenpairs(covariances.reshape(flat_shape), previous_axes)
            eigenvalues, axes = eigenvalues.reshape(*sizes.shape, -1), axes.reshape(covariances.shape)
            remainder = remainder + covariances.trace(0, 2, 3) - eigenvalues.sum(axis=2)
            remainder += self.ridge * (n_coordinates - SIMD_WIDTH)
        else:
            eigenvalues, axes = np.linalg.eigh(covariances)
            eigenvalues, axes = eigenvalues[..., ::-1], axes[..., ::-1].copy()
        eigenvalues = eigenvalues + self.ridge
        if options.select_dimension:  # half of a cluster's rows are reserved for estimating its noise variance
            row_counts = np.maximum(effective_sizes, sizes * (sizes > 20 * effective_sizes))
            max_dimensions = np.maximum(row_counts - 1, 2) // 2
            dimensions = self.submodel.select_dimensions(eigenvalues, remainder, sizes, max_dimensions, n_columns)
        variances, noise = self.submodel.estimate_variances(eigenvalues, remainder, sizes, dimensions, n_columns)
        padding = np.repeat(noise[..., np.newaxis], n_coordinates - eigenvalues.shape[2], axis=2)
        variances = np.dstack([variances, padding])
        rounding_error = 1e-13 * (variances[..., 0] + (means**2).sum(axis=2))
        is_collapsed = ~(np.minimum(variances.min(axis=2), noise) > rounding_error)
        if not self.ridge and sizes.shape[1] > 1:
            is_collapsed |= effective_sizes < dimensions + 1.5
            is_collapsed |= self.submodel.has_dimension_rule & (np.maximum(effective_sizes, sizes) <= 2 * dimensions)
            is_collapsed |= find_spurious_clusters(noise[..., np.newaxis], sizes, squared_sizes, dimensions + 3)
        means = np.where(is_collapsed[..., np.newaxis], np.nan, means)
        return {"mean": means, "axes": axes, "variances": variances, "noise": noise.copy(), "dimension": dimensions}

    def compute_score(self, e_step: EStepResult) -> Params:
        """The covariance is taken as a function of `noise` and the leading `axes` and `variances`; the rest get 0."""
        params, statistics, sizes = e_step.params, e_step.statistics, e_step.sizes
        has_all_columns, noise = e_step.prepared_data.has_all_columns, params["noise"]
        means, covariances = self.compute_moments(params, has_all_columns)
        sums, product_sums = np.split(statistics[..., :-2], [means.shape[2]], axis=2)
        mean_score, covariance_score = compute_normal_score(means, covariances, sums, product_sums, sizes)
        n_omitted = len(self.location) - means.shape[2]
        noise_score = covariance_score.trace(0, 2, 3) + (statistics[..., -1] / noise - sizes * n_omitted) / (2 * noise)
        if has_all_columns and self.is_projected:
            mean_score = mean_score @ self.principal_axes
            covariance_score = self.principal_axes.T @ covariance_score @ self.principal_axes
        is_leading = np.arange(self.n_coordinates) < params["dimension"][..., np.newaxis]
        products = covariance_score @ params["axes"] * is_leading[..., np.newaxis, :]
        variance_score = np.vecdot(params["axes"].mT, products.mT)
        return {
            "mean": mean_score,
            "axes": 2 * products * (params["variances"] - noise[..., np.newaxis])[..., np.newaxis, :],
            "variances": variance_score,
            "noise": noise_score - variance_score.sum(axis=2),
        }

    def compute_principal_components(self, params: Params) -> tuple[Array, Array, Array]:
        """In all standardized columns: the means, the leading directions (cluster, j, column) and their variances.

        The last two are NaN after a cluster's dimension. Each direction's entry of largest magnitude is positive.
        """
        max_dimension = params["dimension"].max()
        means, axes = params["mean"], params["axes"][..., :max_dimension].mT
        if self.is_projected:
            means, axes = means @ self.principal_axes.T, axes @ self.principal_axes.T
        mask = np.where(np.arange(max_dimension) < params["dimension"][:, np.newaxis], 1, np.nan)
        signs = np.sign(np.take_along_axis(axes, abs(axes).argmax(axis=2, keepdims=True), axis=2))
        return means, axes * signs * mask[..., np.newaxis], params["variances"][:, :max_dimension] * mask

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        means, axes, variances = map(np.nan_to_num, self.compute_principal_components(params))
        rows = rng.standard_normal((len(labels), len(self.location)))
        for k, noise_sd in enumerate(np.sqrt(params["noise"])):
            normals = rows[labels == k]
            signal = normals @ axes[k].T * (np.sqrt(variances[k]) - noise_sd) @ axes[k]
            rows[labels == k] = means[k] + noise_sd * normals + signal
        return np.asarray(self.location + self.scale * rows)

    def create_prior(self, rows: Array, counts: Array, fitted: Params, weights: Array) -> Prior:
        dimension, total_variance = int(fitted["dimension"].max()), self.scale[0] ** 2
        a_scale = np.exp(weights @ np.log(fitted["variances"][:, dimension - 1])) * total_variance
        b_scale = np.exp(weights @ np.log(fitted["noise"])) * total_variance
        return SubspacePrior(self, self.scale[0], 3.0, a_scale, b_scale, dimension)

    def get_mean_coords(self) -> dict[str, Any]:
        """The xarray coordinates of one cluster's result of `decode_means`."""
        return {"column": create_index(self.columns)}

    def decode_means(self, means: Array) -> Array:
        """The reported form of `means` (..., column), which are in the units of the encoded rows."""
        return means

    def variances_to_dataset(self, params: Params) -> xr.Dataset:
        """`dimension`, and the variances `a` and `b` in the user's units."""
        total_variance = self.scale[0] ** 2
        signal_variances = self.compute_principal_components(params)[2] * total_variance
        variables = {
            "dimension": ("cluster", params["dimension"]),
            "a": (("cluster", "component"), signal_variances),
            "b": ("cluster", params["noise"] * total_variance),
        }
        return xr.Dataset(variables, {"component": np.arange(1, signal_variances.shape[1] + 1)})

    def get_reported_ranges(self) -> dict[str, Range]:
        return {"a": (0, np.inf), "b": (0, np.inf), "direction": (-1, 1)}

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        means, axes, _ = self.compute_principal_components(params)
        dataset = self.variances_to_dataset(params).assign(
            mean=(("cluster", "column"), self.location + self.scale * means),
            direction=(("cluster", "component", "column"), axes),
        )
        return dataset.assign_coords(column=create_index(self.columns))

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        variances = self.variances_to_dataset(params)
        summary: dict[Hashable, list[str]] = {
            "dimension": [str(dimension) for dimension in params["dimension"]],
            "leading variances (a)": [", ".join(f"{a:.3g}" for a in row[:3] if a > 0) for row in variances["a"].values],
        }
        if "b" in variances:
            summary["noise variance (b)"] = [f"{b:.3g}" for b in variances["b"].values]
        return summary
