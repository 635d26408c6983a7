"""The mixture of factor analysers: `LatentTrait` on continuous columns, a normal of covariance Λ Λ' + Ψ."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.models.capabilities import EStepResult, PriorHint
from mixzoo.models.component import EStep, MStepOptions
from mixzoo.models.e_steps.spurious import find_spurious_clusters
from mixzoo.models.families.gaussian.e_steps import FullEStep, PackedRows
from mixzoo.models.families.gaussian.kernels.cholesky import compute_inverse_factors
from mixzoo.models.families.gaussian.model import GaussianModel, ScaledModel
from mixzoo.models.families.latent_trait.factor_analysis import (
    compute_covariances,
    fit_separate_loadings,
    fit_shared_loadings,
)
from mixzoo.models.families.latent_trait.kernels.matrices import MIN_VARIANCE, fill_sample_moments
from mixzoo.models.families.latent_trait.loadings import (
    MIN_UNIQUENESS,
    LoadingConstraint,
    format_loadings,
    label_loadings,
    list_heywood_cases,
)
from mixzoo.models.parameters.constraints import POSITIVE, Range
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs


@dataclass(frozen=True, eq=False)
class FactorAnalyzerModel(ScaledModel, tag="latent-trait.analyzer"):
    """Parameters are stored for standardized columns, with the loadings in an arbitrary orientation."""

    n_factors: int
    has_shared_loadings: bool
    rounding_variances: Array  # of each standardized column's rounding error

    @cached_property
    def _gaussian(self) -> GaussianModel:
        return GaussianModel(self.columns, self.location, self.scale, "VVV", 0.0, self.rounding_variances)

    def _to_gaussian_params(self, params: Params) -> Params:
        return {"mean": params["mean"], "covariance": compute_covariances(params["loading"], params["unique_variance"])}

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        return {
            "mean": ParameterSpec(("column",)),
            "loading": ParameterSpec(("column", "factor"), LoadingConstraint(), self.has_shared_loadings),
            "unique_variance": ParameterSpec(("column",), POSITIVE),
        }

    def get_default_params(self) -> Params:
        size = len(self.columns)
        return {"mean": np.zeros(size), "loading": np.zeros((size, self.n_factors)), "unique_variance": np.ones(size)}

    def estimate_iteration_cost(self, prepared_data: PackedRows) -> float:
        # The M step's eigendecompositions cost about as much as 50 rows for each column.
        return self._gaussian.estimate_iteration_cost(prepared_data) + 50 * len(self.columns)

    def compute_moments(self, params: Params, in_all_columns: bool) -> tuple[Array, Array]:
        return params["mean"], compute_covariances(params["loading"], params["unique_variance"])

    def create_e_step(self, prepared_data: PackedRows, params: Params) -> EStep:
        return FullEStep(prepared_data, *self.compute_moments(params, in_all_columns=True))

    def run_m_step(
        self, prepared_data: PackedRows, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        shape, size = previous["mean"].shape, len(self.columns)
        means, covariances, is_invalid = np.empty(shape), np.empty((*shape, size)), np.empty(sizes.shape, bool)
        min_size = self.n_factors + 2  # the factors alone fit n_factors + 1 rows exactly
        fill_sample_moments(statistics.copy(), sizes.copy(), min_size, means, covariances, is_invalid)
        loadings, variances = self._fit_covariances(covariances, sizes, previous, options.is_generalized)
        # In a Heywood case a unique variance vanishes, but the variances given the other columns do not.
        fitted = compute_covariances(loadings, variances).reshape(-1, size, size)
        conditional_variances = compute_inverse_factors(fitted)[2].reshape(shape)
        is_invalid |= ~(conditional_variances.min(axis=-1) >= 10 * MIN_VARIANCE)
        is_invalid |= find_spurious_clusters(
            conditional_variances, sizes, statistics[..., -1], compute_min_size(self.n_factors), self.rounding_variances
        )
        means[is_invalid] = np.nan
        return {"mean": means, "loading": loadings, "unique_variance": variances}

    def _fit_covariances(
        self, covariances: Array, sizes: Array, previous: Params, is_generalized: bool
    ) -> tuple[Array, Array]:
        loadings, variances = previous["loading"], previous["unique_variance"]
        is_initial = ~loadings.any(axis=(1, 2, 3))
        if has_initial := is_initial.any():
            initial_variances = np.maximum(covariances.diagonal(0, -2, -1) / 2, MIN_VARIANCE)
            variances = np.where(is_initial[:, np.newaxis, np.newaxis], initial_variances, variances)
        if not self.has_shared_loadings:
            return fit_separate_loadings(covariances, variances, self.n_factors, 1 if is_generalized else 4)
        shared, proportions = loadings[:, 0].copy(), np.ascontiguousarray(sizes / sizes.sum(axis=1, keepdims=True))
        if has_initial:  # loadings of 0 are a fixed point of ECM
            pooled = np.einsum("rk,rkij->rij", proportions, covariances)[is_initial]
            shared[is_initial] = fit_separate_loadings(pooled, pooled.diagonal(0, 1, 2) / 2, self.n_factors, 4)[0]
        shared, variances = fit_shared_loadings(covariances, proportions, shared, variances, 1 if is_generalized else 2)
        return shared[:, np.newaxis].repeat(sizes.shape[1], axis=1), variances

    def compute_score(self, e_step: EStepResult) -> Params:
        score = self._gaussian.compute_score(e_step._replace(params=self._to_gaussian_params(e_step.params)))
        return {
            "mean": score["mean"],
            "loading": 2 * score["covariance"] @ e_step.params["loading"],
            "unique_variance": score["covariance"].diagonal(0, -2, -1).copy(),
        }

    def diagnose_fit(self, e_step: EStepResult) -> list[tuple[int | None, str]]:
        loadings, variances = e_step.params["loading"][0], e_step.params["unique_variance"][0]
        uniquenesses = variances / (variances + np.vecdot(loadings, loadings))
        return list_heywood_cases(uniquenesses < MIN_UNIQUENESS, self.columns)

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        return self._gaussian.sample_observations(self._to_gaussian_params(params), labels, rng)

    def compute_squared_distances(self, rows: Array, params: Params) -> Array:
        return self._gaussian.compute_squared_distances(rows, self._to_gaussian_params(params))

    def get_prior_hints(self) -> dict[str, PriorHint]:
        return {
            "mean": self._gaussian.get_prior_hints()["mean"],
            "loading": PriorHint("unconstrained_loading", location=0.0, scale=1.0),
            "unique_variance": PriorHint("unconstrained_unique_variance", location=-1.0, scale=1.5),
        }

    def get_reported_ranges(self) -> dict[str, Range]:
        return {"unique_variance": (0, np.inf), "standardized_loading": (-1, 1)}

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        variances, dims = params["unique_variance"], ("cluster", "column")
        return label_loadings(params["loading"], variances, self.scale, self.columns, self.has_shared_loadings).assign(
            mean=(dims, self.location + self.scale * params["mean"]), unique_variance=(dims, variances * self.scale**2)
        )

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        summary = self._gaussian.format_summary(self._to_gaussian_params(params))
        return summary | format_loadings(self.params_to_dataset(params))


def compute_min_size(n_factors: int) -> int:
    """The size below which a cluster of small variance is spurious: `Gaussian`'s for `n_factors` + 1 columns."""
    return 2 * (n_factors + 1) + 3
