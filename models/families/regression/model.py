"""The component model of a `Regression` whose observations are independent within a cluster."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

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
from mixzoo.models.families.regression.e_step import NormalEquations, Observations, RegressionEStep
from mixzoo.models.families.regression.encoder import Fields
from mixzoo.models.families.regression.m_step import add_threshold_barrier, limit_step, solve_newton_step
from mixzoo.models.families.regression.responses.base import Outcomes, TermSums
from mixzoo.models.families.regression.responses.levels import RankingResponse
from mixzoo.models.parameters.constraints import FIXED, Range
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs
from mixzoo.models.predictive_mixture import PredictiveMixture

MIN_VARIANCE = 1e-13  # of the standardized response; below, the residuals are rounding errors
CALL_COST = 1000  # of NumPy's overhead in an iteration, for each cluster of a typical batch of runs


@dataclass(frozen=True, eq=False)
class RegressionModel(BaseRegressionModel, tag="regression.model"):
    """The parameter `is_start` is 1 for placeholder coefficients, from which a Newton step would be poor."""

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        return {
            **self.layout.parameter_specs,
            **self.encoder.response.parameter_specs,
            "is_start": ParameterSpec((), FIXED),
        }

    def get_default_params(self) -> Params:
        defaults = self.encoder.response.default_params | {"is_start": 1.0}
        return self.layout.get_default_params() | {name: np.array(value) for name, value in defaults.items()}

    def prepare_data(self, rows: Array) -> Observations:
        fields, unit_sizes = self.split_observed(rows)
        values = np.ascontiguousarray(fields.responses.T) / self.response_scale
        constants = self.encoder.response.compute_constants(values, fields.trials) - np.log(self.response_scale)
        outcomes = Outcomes(values, fields.trials.copy(), self.standardize_offsets(fields.offsets), constants)
        return Observations(outcomes, self.layout.standardize_design(fields.design), unit_sizes)

    def estimate_iteration_cost(self, prepared_data: Observations) -> float:
        count = self.layout.expansion.shape[1]
        return (
            len(prepared_data.design) * (2 * self.layout.predictor_count**2 + count**2 / 100)
            + count**3 / 100
            + CALL_COST
        )

    def compute_initialization_features(self, rows: Array) -> Array:
        """Residuals separate parallel regressions, and their products with the terms those that cross."""
        observations = self.prepare_data(rows)
        outcomes, design = observations.outcomes, observations.design
        working = self.encoder.response.compute_start_predictors(outcomes)
        if working is None:
            values = np.nan_to_num(outcomes.values.T, nan=len(outcomes.values))
            is_nominal = self.encoder.response.levels is not None and not self.layout.has_thresholds
            working = 1.0 * (values == np.arange(self.layout.predictor_count + 1)) if is_nominal else values
        else:
            working = (working - outcomes.offsets)[:, np.newaxis]
        residuals = working - design @ np.linalg.lstsq(design.T @ design, design.T @ working)[0]
        slopes = design[:, ~self.layout.is_intercept & ~self.layout.is_shared]
        products = (residuals[:, :, np.newaxis] * slopes[:, np.newaxis]).reshape(len(design), -1)
        sums = observations.sum_by_unit(np.hstack([residuals, products]).T, slice(0, len(rows))).T
        features = standardize(
            sums / np.where(observations.unit_sizes > 0, observations.unit_sizes, np.nan)[:, np.newaxis]
        )
        features[:, residuals.shape[1] :] /= np.sqrt(max(slopes.shape[1], 1))
        return features

    def create_e_step(self, prepared_data: Observations, params: Params) -> RegressionEStep:
        return RegressionEStep(prepared_data, self.encoder.response, self.layout, params)

    def _differentiate(self, equations: NormalEquations, params: Params) -> tuple[Array, Array]:
        """The information and the gradient of the expected log-likelihood in the free coefficients."""
        gradient = equations.targets - np.matvec(equations.information, self.layout.join_coefficients(params))
        if (precisions := self.encoder.response.get_precisions(params)) is None:
            return equations.information.copy(), gradient
        return equations.information * precisions[..., np.newaxis, np.newaxis], gradient * precisions[..., np.newaxis]

    def run_m_step(
        self, prepared_data: Observations, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        layout, response, is_first = self.layout, self.encoder.response, previous["is_start"] > 0
        equations, coefficients = (
            NormalEquations.from_statistics(statistics, layout),
            layout.join_coefficients(previous),
        )
        information, gradient = self._differentiate(equations, previous)
        if self.penalty:
            curvatures = self.compute_penalty_curvatures(sizes)
            information, gradient = information + np.diag(curvatures), gradient - curvatures * coefficients
        if len(layout.threshold_indices) > 1:
            add_threshold_barrier(information, gradient, coefficients, layout.threshold_indices)
        step = solve_newton_step(information, gradient, layout.separate_count)
        if response.curvature_rate:
            step = limit_step(step, coefficients, layout, prepared_data.extent, response.curvature_rate * ~is_first)
        coefficients = coefficients + step
        params = layout.split_coefficients(coefficients) | {"is_start": np.zeros(sizes.shape)}
        if response.term_count:
            sums = TermSums(equations.sizes, equations.terms, equations.compute_quadratic(coefficients))
            params |= response.update_params(sums, previous, is_first)
        if (variances := response.get_variances(params)) is not None:
            params["is_start"][self._find_collapsed_clusters(variances, equations)] = np.nan
        return {name: params[name] for name in self.parameter_specs}

    def _find_collapsed_clusters(self, variances: Array, equations: NormalEquations) -> Array:
        """A few rows always lie near some plane, so a cluster needs twice as many as it has parameters, and one more.

        Rows of other clusters lie near it too. Their small memberships must not raise its effective size.
        """
        sizes, min_size = equations.sizes, 2 * (self.layout.separate_count + 1) + 1
        square_sums, rounding_variances = np.maximum(equations.square_sums, sizes), np.array([self.rounding_variance])
        is_spurious = find_spurious_clusters(
            variances[..., np.newaxis], sizes, square_sums, min_size, rounding_variances
        )
        return np.asarray(is_spurious | ~(variances > MIN_VARIANCE) | ((sizes < min_size) & (sizes.shape[1] > 1)))

    def is_degenerate(self, params: Params) -> Array:
        """The M step marks a collapsed cluster with an `is_start` of NaN."""
        return np.asarray(~np.isfinite(params["is_start"].sum(axis=1) + params["separate"].sum(axis=(1, 2))))

    def compute_score(self, e_step: EStepResult) -> Params:
        equations, params = NormalEquations.from_statistics(e_step.statistics, self.layout), e_step.params
        sums = TermSums(
            equations.sizes, equations.terms, equations.compute_quadratic(self.layout.join_coefficients(params))
        )
        score = self.layout.split_coefficients(self._differentiate(equations, params)[1])
        return score | self.encoder.response.compute_score(sums, params)

    def diagnose_fit(self, e_step: EStepResult) -> list[tuple[int | None, str]]:
        layout, count, design = self.layout, self.layout.separate_count, e_step.prepared_data.design
        information, _ = self._differentiate(NormalEquations.from_statistics(e_step.statistics, layout), e_step.params)
        information = information[0] + np.diag(self.compute_penalty_curvatures(e_step.sizes))
        moments = np.kron(np.eye(layout.predictor_count), design.T @ design / len(design))
        moments = layout.expansion @ moments @ layout.expansion.T
        # Shared coefficients are judged together with separate ones that move alike in all clusters.
        checks: list[tuple[int | None, Array]] = [(k, matrix[:count, :count]) for k, matrix in enumerate(information)]
        problems = []
        for cluster, matrix in checks + [(None, information.sum(axis=0))] * bool(layout.is_shared.any()):
            if len(indices := find_undetermined_coefficients(matrix, moments[: len(matrix), : len(matrix)])):
                problems.append((cluster, self._describe_undetermined_terms(np.unique(layout.term_indices[indices]))))
        return problems

    def _describe_undetermined_terms(self, indices: Iterable[int]) -> str:
        names = format_values(self.encoder.design.names[index] for index in indices)
        cause = "they predict some responses perfectly (separation), or " * self.encoder.is_discrete
        return (
            f"the coefficients of {names} are not determined: {cause}they do not vary in its rows. Their values are"
            " arbitrary; remove a term, use fewer clusters, or set a penalty such as 1."
        )

    def _select_params(self, params: Params, labels: Array) -> Params:
        return {name: params[name][labels] for name in self.encoder.response.parameter_specs}

    def sample_responses(self, rows: Array, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        units = self.encoder.split_units(rows).copy()
        all_fields = self.encoder.split_fields(units)
        is_known = ~np.isnan(all_fields.offsets)
        fields, labels = self.encoder.split_fields(units[is_known]), labels[is_known.nonzero()[0]]
        predictors = self.compute_predictors(fields, params)[np.arange(len(labels)), labels]
        values = self.encoder.response.sample(predictors, fields.trials, self._select_params(params, labels), rng)
        all_fields.responses[is_known] = self.response_scale * values
        return units.reshape(rows.shape)

    def predict_by_cluster(self, fields: Fields, params: Params) -> PredictiveMixture:
        return self.encoder.response.predict(self.compute_predictors(fields, params), fields.trials, params)

    def predict_missing(self, rows: Array, params: Params, memberships: Array) -> Array:
        """A mean, rounded for a count; the most probable level; or the unranked items by their mean worth."""
        units = self.encoder.split_units(rows)
        responses, response = self.encoder.split_fields(units).responses.copy(), self.encoder.response
        is_missing = np.isnan(responses).any(axis=2) & ~np.isnan(self.encoder.split_fields(units).offsets)
        if not is_missing.any():
            return responses
        fields, memberships = self.encoder.split_fields(units[is_missing]), memberships[is_missing.nonzero()[0]]
        if isinstance(response, RankingResponse):
            worths = np.vecmat(memberships, response.compute_probabilities(self.compute_predictors(fields, params)))
            keys = np.where(np.isnan(fields.responses), len(response.classes) + 1 - worths, fields.responses)
            responses[is_missing] = keys.argsort().argsort() + 1
            return responses
        atoms = self.mix_clusters(self.predict_by_cluster(fields, params), memberships)
        values = atoms.mean if response.levels is None else atoms.weights.argmax(axis=1)
        responses[is_missing, 0] = np.rint(values) if response.is_discrete else values
        return responses

    def get_reported_ranges(self) -> dict[str, Range]:
        return super().get_reported_ranges() | {"sd": (0, np.inf), "scale": (0, np.inf)}

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        reported = self.encoder.response.report_params(params, self.response_scale)
        return self.label_coefficients(params).assign({name: ("cluster", values) for name, values in reported.items()})
