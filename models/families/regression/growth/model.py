"""The component model of a `Regression` with random effects (Verbeke and Lesaffre 1996; Muthén and Shedden 1999).

A unit of cluster k has the responses y = Xβ_k + Zb + e, where b ~ N(0, D) and e ~ N(0, s²I).
"""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.core.formatting import format_values
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.component import MStepOptions
from mixzoo.models.e_steps.spurious import find_spurious_clusters
from mixzoo.models.families.numeric import standardize
from mixzoo.models.families.regression.base import BaseRegressionModel
from mixzoo.models.families.regression.diagnostics import find_undetermined_coefficients
from mixzoo.models.families.regression.encoder import Fields
from mixzoo.models.families.regression.growth.constraint import CovarianceFactor
from mixzoo.models.families.regression.growth.cross_products import CrossProducts
from mixzoo.models.families.regression.growth.e_step import GrowthEStep, MixedParams, MixedStatistics, WhitenedUnits
from mixzoo.models.families.regression.growth.m_step import compute_variance_scores, update_variances
from mixzoo.models.families.regression.m_step import solve_newton_step
from mixzoo.models.families.regression.model import MIN_VARIANCE
from mixzoo.models.parameters.constraints import POSITIVE, Range, get_covariance_range
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs
from mixzoo.models.predictive_mixture import PredictiveMixture


@dataclass(frozen=True, eq=False)
class GrowthModel(BaseRegressionModel, tag="regression.growth"):
    """The parameter `random_factor` is a square root of D, for the standardized response and random terms.

    Attributes
    ----------
    random_basis
        The random design times this matrix has orthonormal columns, in the mean over the training observations.
    separate_variances
        Whether each cluster has its own D and s².
    initial_variance
        The standardized s² under which the first M step's statistics are computed.
    """

    random_basis: Array
    separate_variances: bool
    initial_variance: float

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        is_shared = not self.separate_variances
        return {
            **self.layout.parameter_specs,
            "random_factor": ParameterSpec(("random_term", "random_term2"), CovarianceFactor(), is_shared),
            "variance": ParameterSpec((), POSITIVE, is_shared),
        }

    def get_default_params(self) -> Params:
        count = len(self.random_basis)
        variances = {"random_factor": np.eye(count) / np.sqrt(count), "variance": np.array(self.initial_variance)}
        return self.layout.get_default_params() | variances

    def prepare_data(self, rows: Array) -> CrossProducts:
        fields = self.encoder.split_fields(self.encoder.split_units(rows))
        design = self.layout.standardize_design(fields.design)[..., self.layout.term_indices]
        responses = fields.responses / self.response_scale - self.standardize_offsets(fields.offsets)[..., np.newaxis]
        columns = np.concatenate([fields.random_design @ self.random_basis, design, responses], axis=2)
        return CrossProducts.from_columns(columns, len(self.random_basis))

    def estimate_iteration_cost(self, prepared_data: CrossProducts) -> float:
        count, column_count, unit_count = prepared_data.factors.shape
        return unit_count * (2 + (count * column_count) ** 2 / 100) + column_count**3 / 100

    def _convert_params(self, params: Params) -> MixedParams:
        coefficients, clusters = self.layout.join_coefficients(params), slice(None if self.separate_variances else 1)
        contrasts = np.concatenate([-coefficients, np.ones((*coefficients.shape[:2], 1))], axis=2)
        return MixedParams(contrasts, params["random_factor"][:, clusters], params["variance"][:, clusters])

    def _split_statistics(self, statistics: Array) -> MixedStatistics:
        return MixedStatistics.from_array(statistics, len(self.random_basis), len(self.layout.scale) + 1)

    def compute_initialization_features(self, rows: Array) -> Array:
        """Each unit's ridge coefficients of the random and cluster-specific terms, on the pooled fit's residuals."""
        units, count = self.prepare_data(rows), len(self.random_basis)
        size = count + len(self.layout.scale) + 1
        products = np.einsum("jai,jbi->iab", units.factors, units.factors)
        products[:, count:, count:] += units.within.T.reshape(len(rows), size - count, size - count)
        totals = products.sum(axis=0) / units.observation_counts.sum()
        contrast = np.r_[np.zeros(count), -np.linalg.lstsq(totals[count:-1, count:-1], totals[count:-1, -1])[0], 1]
        stop = count + self.layout.separate_count
        eigenvalues, axes = np.linalg.eigh(totals[:stop, :stop])
        is_independent = eigenvalues > 1e-9 * eigenvalues[-1]
        basis = axes[:, is_independent] / np.sqrt(eigenvalues[is_independent])
        prior_variance = max(contrast @ totals @ contrast, self.initial_variance) / basis.shape[1]
        ridge = self.initial_variance / prior_variance * np.eye(basis.shape[1])
        targets = (products[:, :stop] @ contrast) @ basis
        deviations = np.linalg.solve(basis.T @ products[:, :stop, :stop] @ basis + ridge, targets[..., np.newaxis])[
            ..., 0
        ]
        # Principal components of equal variance: clusters often differ in a slope that varies less than the level.
        components = deviations @ np.linalg.eigh(deviations.T @ deviations)[1]
        return standardize(np.where(units.observation_counts[:, np.newaxis] > 0, components, np.nan))

    def create_e_step(self, prepared_data: CrossProducts, params: Params) -> GrowthEStep:
        return GrowthEStep(prepared_data, self._convert_params(params), np.log(self.response_scale))

    def run_m_step(
        self, prepared_data: CrossProducts, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        sums, count = self._split_statistics(statistics), len(self.random_basis)
        contrasts, step = sums.contrasts / sizes[..., np.newaxis], np.zeros(sums.contrasts.shape)
        factors, variances = sums.factors / sizes[..., np.newaxis, np.newaxis], sums.variances / sizes
        # Extrapolation changes a shared parameter differently in each cluster.
        shares, start = sizes / sizes.sum(axis=1, keepdims=True), self.layout.separate_count
        contrasts[..., start:] = shares[:, np.newaxis] @ contrasts[..., start:]
        if not self.separate_variances:
            factors = np.einsum("rk,rkab->rab", shares, factors)[:, np.newaxis]
            variances = np.vecdot(shares, variances)[:, np.newaxis]
        information, gradient = sums.products[..., :-1, :-1], np.matvec(sums.products[..., :-1, :], contrasts)
        if self.penalty:
            curvatures = self.compute_penalty_curvatures(sizes)
            information, gradient = information + np.diag(curvatures), gradient + curvatures * contrasts[..., :-1]
        step[..., :-1] = -solve_newton_step(information, gradient, self.layout.separate_count)
        contrasts += step
        max_product = prepared_data.random_products[:: count + 1].sum(axis=0).max()
        factors, variances = update_variances(
            sums, sizes, MixedParams(contrasts, factors, variances), step, max_product
        )
        is_valid = variances > MIN_VARIANCE
        if self.separate_variances:
            is_valid &= ~find_spurious_clusters(
                variances[..., np.newaxis],
                sums.observation_counts,
                sums.square_sums,
                2 * self.layout.separate_count + count * (count + 1) + 3,
                np.array([self.rounding_variance]),
            )
        repeat_count = sizes.shape[1] // variances.shape[1]
        return self.layout.split_coefficients(-contrasts[..., :-1]) | {
            "random_factor": factors.repeat(repeat_count, axis=1),
            "variance": np.where(is_valid, variances, np.nan).repeat(repeat_count, axis=1),
        }

    def is_degenerate(self, params: Params) -> Array:
        """The M step marks a collapsed cluster with a `variance` of NaN."""
        return np.asarray(~np.isfinite(params["variance"].sum(axis=1) + params["random_factor"].sum(axis=(1, 2, 3))))

    def compute_score(self, e_step: EStepResult) -> Params:
        sums, params = self._split_statistics(e_step.statistics), self._convert_params(e_step.params)
        factor_scores, variance_scores = compute_variance_scores(sums, params)
        scores = {"random_factor": factor_scores, "variance": variance_scores / (2 * params.variances)}
        return self.layout.split_coefficients(np.matvec(sums.products[..., :-1, :], params.contrasts)) | scores

    def diagnose_fit(self, e_step: EStepResult) -> list[tuple[int | None, str]]:
        """Terms that vary in the data, but not among the units of a cluster."""
        count, units, problems = self.layout.separate_count, e_step.prepared_data, list[tuple[int | None, str]]()
        information = self._split_statistics(e_step.statistics).products[0, :, :count, :count]
        information = information + np.diag(self.compute_penalty_curvatures(e_step.sizes)[:count])
        terms = units.factors[:, len(self.random_basis) :]
        moments = (terms @ terms.mT).sum(axis=0) + units.within.sum(axis=1).reshape(terms.shape[1], -1)
        moments = moments[:count, :count] / units.observation_counts.sum()
        for cluster, matrix in enumerate(information):
            if len(indices := self.layout.term_indices[find_undetermined_coefficients(matrix, moments)]):
                clause = (
                    f"the coefficients of {format_values(self.encoder.design.names[index] for index in indices)} are"
                    " not determined: they do not vary among its units. Make a term shared, or use fewer clusters."
                )
                problems.append((cluster, clause))
        return problems

    def _restore_factors(self, params: Params) -> Array:
        """Square roots (cluster, random term, effect) of D, for the scaled response and the random design's units."""
        return np.asarray(self.random_basis @ params["random_factor"])

    def sample_responses(self, rows: Array, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        units = self.encoder.split_units(rows).copy()
        fields = self.encoder.split_fields(units)
        effects = np.matvec(
            self._restore_factors(params)[labels], rng.normal(size=(len(units), len(self.random_basis)))
        )
        means = self.compute_predictors(fields, params)[np.arange(len(units)), :, labels, 0]
        errors = np.sqrt(params["variance"])[labels, np.newaxis] * rng.normal(size=means.shape)
        fields.responses[..., 0] = self.response_scale * (means + np.matvec(fields.random_design, effects) + errors)
        return units.reshape(rows.shape)

    def predict_by_cluster(self, fields: Fields, params: Params) -> PredictiveMixture:
        """The marginal distribution, over the random effects, of an observation of a new unit."""
        variances = np.square(fields.random_design @ self._restore_factors(params)).sum(axis=2).T + params["variance"]
        means = self.compute_predictors(fields, params)
        return PredictiveMixture(means, np.ones(1), np.sqrt(variances)[..., np.newaxis])

    def predict_random_effects(self, rows: Array, params: Params) -> Array:
        """The conditional means (unit, cluster, random term) given the responses and the cluster, unscaled."""
        batch = self._convert_params({name: values[np.newaxis] for name, values in params.items()})
        effects = WhitenedUnits(self.prepare_data(rows), batch).predict_standardized_effects()[0]
        return np.moveaxis(self.response_scale * self._restore_factors(params) @ effects, 2, 0)

    def predict_missing(self, rows: Array, params: Params, memberships: Array) -> Array:
        """The conditional mean, which includes the unit's predicted random effects."""
        fields = self.encoder.split_fields(self.encoder.split_units(rows))
        means = self.response_scale * self.compute_predictors(fields, params)[..., 0]
        means += fields.random_design @ self.predict_random_effects(rows, params).mT
        return np.where(np.isnan(fields.responses), means @ memberships[..., np.newaxis], fields.responses)

    def get_reported_ranges(self) -> dict[str, Range]:
        return {"sd": (0, np.inf), "random_covariance": get_covariance_range(len(self.random_basis))}

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        factors, terms = self.response_scale * self._restore_factors(params), self.encoder.random_design.names
        dims = "random_term", "random_term2"
        dataset = self.label_coefficients(params).assign(
            sd=("cluster", self.response_scale * np.sqrt(params["variance"])),
            random_covariance=(("cluster", *dims), factors @ factors.mT),
        )
        return dataset.assign_coords(dict.fromkeys(dims, create_index(terms)))

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        dataset, names = self.params_to_dataset(params), self.encoder.random_design.names
        covariances = dataset["random_covariance"].to_numpy()
        rows = [
            *zip(self.encoder.design.names, dataset["beta"].to_numpy().T, strict=True),
            *((f"var({name})", covariances[:, j, j]) for j, name in enumerate(names)),
            *((f"cov({names[i]}, {names[j]})", covariances[:, i, j]) for i, j in combinations(range(len(names)), 2)),
            ("sd", dataset["sd"].to_numpy()),
        ]
        return {f"{self.encoder.variables[0]}: {name}": [f"{x:.4g}" for x in values] for name, values in rows}
