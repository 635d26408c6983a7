"""`LatentTrait` with discrete columns, whose factors are integrated out by quadrature."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import gammaln

from mixzoo.core.arrays import Array, Params
from mixzoo.core.unique_rows import find_unique_rows
from mixzoo.datasets.tables.frames import fill_missing_values
from mixzoo.datasets.tables.levels import Levels
from mixzoo.models.capabilities import EStepResult, PriorHint
from mixzoo.models.component import MStepOptions
from mixzoo.models.e_steps.spurious import find_spurious_clusters
from mixzoo.models.families.latent_trait.analyzers import compute_min_size
from mixzoo.models.families.latent_trait.columns import CONTINUOUS, COUNT, TraitEncoder
from mixzoo.models.families.latent_trait.kernels.matrices import MIN_VARIANCE
from mixzoo.models.families.latent_trait.loadings import (
    MIN_UNIQUENESS,
    LoadingConstraint,
    align_loadings,
    format_loadings,
    label_loadings,
    list_heywood_cases,
)
from mixzoo.models.families.latent_trait.m_step import ResponseSums, find_bounded_loadings, run_newton_step
from mixzoo.models.families.latent_trait.quadrature import (
    TAIL_PROBABILITY,
    DensityTerms,
    FeatureRows,
    Grid,
    QuadratureEStep,
    Statistics,
    compute_posterior,
    compute_radius,
    create_grid,
)
from mixzoo.models.families.latent_trait.responses import (
    MAX_LOG_RATE,
    ContinuousResponse,
    CountResponse,
    OrdinalResponse,
    Response,
    ResponseParams,
)
from mixzoo.models.families.numeric import NumericModel
from mixzoo.models.identification import DiscreteStructure
from mixzoo.models.parameters.constraints import POSITIVE, Range
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs
from mixzoo.models.predictive_mixture import PredictiveMixture

QUADRATURE_TOLERANCE = 0.1  # on the log-likelihood of the data
MAX_NODE_COUNTS = {1: 2001, 2: 201, 3: 61}  # per factor, by number of factors
SURROGATE_TAIL_PROBABILITY, SURROGATE_SPACING_RATIO = 1e-3, 1.5  # of the grid on which starts are screened
MAX_POSTERIOR_SIZE = 2**22  # array elements in a batch of imputed rows


@dataclass(frozen=True, eq=False)
class LatentTraitModel(NumericModel, tag="latent-trait.model"):
    """Continuous columns are standardized by `location` and `scale`, which are 0 and 1 for the others.

    Attributes
    ----------
    rounding_variances
        The variance of each standardized continuous column's rounding error, which bounds its unique variance.
    initial_loadings
        Where EM starts, shaped (column, factor). Loadings of 0 would be a fixed point.
    n_nodes
        The number of quadrature nodes along each factor.
    tail_probability
        The probability that the factors lie outside the grid.
    """

    types: tuple[str, ...]
    levels: tuple[Levels, ...]
    location: Array
    scale: Array
    rounding_variances: Array
    initial_loadings: Array
    has_shared_loadings: bool
    n_nodes: int
    tail_probability: float = TAIL_PROBABILITY

    @cached_property
    def encoder(self) -> TraitEncoder:
        return TraitEncoder(self.columns, types=self.types, levels=self.levels)

    @property
    def n_factors(self) -> int:
        return int(self.initial_loadings.shape[1])

    @property
    def grid(self) -> Grid:
        return create_grid(self.n_factors, self.n_nodes, self.tail_probability)

    @cached_property
    def is_continuous(self) -> Array:
        return np.asarray(np.array(self.types) == CONTINUOUS)

    @cached_property
    def intercept_offsets(self) -> Array:
        """The index of each column's first intercept, then the number of intercepts."""
        return np.cumsum([0, *(max(len(levels) - 1, 1) for levels in self.levels)])

    @cached_property
    def responses(self) -> list[Response]:
        """The columns, grouped by their type and number of levels."""
        keys = list(zip(self.types, map(len, self.levels), strict=True))
        responses: list[Response] = []
        for kind, n_levels in dict.fromkeys(keys):
            columns = np.flatnonzero([key == (kind, n_levels) for key in keys])
            classes: dict[str, Any] = {CONTINUOUS: ContinuousResponse, COUNT: CountResponse}
            indices = self.intercept_offsets[columns, np.newaxis] + np.arange(max(n_levels - 1, 1))
            responses.append(classes.get(kind, OrdinalResponse)(columns, indices))
        return responses

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        specs = {
            "intercept": ParameterSpec(("term",)),
            "loading": ParameterSpec(("column", "factor"), LoadingConstraint(), self.has_shared_loadings),
        }
        if self.is_continuous.any():
            specs["unique_variance"] = ParameterSpec(("continuous_column",), POSITIVE)
        return specs

    def get_default_params(self) -> Params:
        params = {
            "intercept": np.zeros(self.intercept_offsets[-1]),
            "loading": self.initial_loadings.copy(),
            "unique_variance": np.ones(self.is_continuous.sum()),
        }
        return {name: params[name] for name in self.parameter_specs}

    def _select_params(self, response: Response, params: Params) -> ResponseParams:
        loadings = params["loading"][..., response.columns, :]
        is_continuous = isinstance(response, ContinuousResponse)
        variances = params["unique_variance"] if is_continuous else np.ones(loadings.shape[:-1])
        intercepts = params["intercept"][..., response.intercept_indices]
        return ResponseParams(intercepts, loadings, variances[..., np.newaxis])

    def prepare_data(self, rows: Array) -> FeatureRows:
        is_observed, n_intercepts = np.ascontiguousarray(~np.isnan(rows)), self.intercept_offsets[-1]
        values = np.where(is_observed, (rows - self.location) / self.scale, 0)
        features = np.empty((len(rows), n_intercepts + self.is_continuous.sum()))
        features[:, n_intercepts:] = values[:, self.is_continuous] ** 2
        for response in self.responses:
            features[:, response.intercept_indices] = response.compute_features(values[:, response.columns])
        log_factorials = np.nansum(gammaln(rows[:, np.array(self.types) == COUNT] + 1), axis=1)
        log_constants, observed = -log_factorials - is_observed @ np.log(self.scale), 1.0 * is_observed
        is_mostly_observed = 2 * observed.sum(axis=0) > len(rows)
        patterns = find_unique_rows([observed])[1]
        return FeatureRows(features, values, observed, patterns, is_mostly_observed, log_constants)

    def estimate_iteration_cost(self, prepared_data: FeatureRows) -> float:
        # For each node, a pattern of missing values costs about as much as 15 rows, and a feature as much as 15.
        n_rows, n_features = prepared_data.features.shape
        node_cost = (n_rows + 15 * (prepared_data.patterns.max() + 1 + n_features)) / 50
        return float(n_rows * (3 + n_features / 50) + len(self.grid.log_weights) * node_cost)

    def get_surrogate_model(self) -> LatentTraitModel:
        """The model on a smaller and coarser grid. With one factor, the nodes are a small part of the cost."""
        if self.n_factors == 1 or self.tail_probability == SURROGATE_TAIL_PROBABILITY:
            return self
        return self._with_grid(SURROGATE_TAIL_PROBABILITY, SURROGATE_SPACING_RATIO)

    def with_wider_grid(self) -> LatentTraitModel:
        return self._with_grid(self.tail_probability / 1000, 1.0)

    def with_finer_grid(self) -> LatentTraitModel:
        return replace(self, n_nodes=self.n_nodes * 3 // 2)

    def _with_grid(self, tail_probability: float, spacing_ratio: float) -> LatentTraitModel:
        spacing = spacing_ratio * (self.grid.axis[1] - self.grid.axis[0])
        n_nodes = 1 + math.ceil(2 * compute_radius(self.n_factors, tail_probability) / spacing)
        return replace(self, n_nodes=n_nodes, tail_probability=tail_probability)

    def _compute_terms(self, params: Params) -> DensityTerms:
        coefficients, loadings = params["intercept"].copy(), params["loading"].copy()
        log_normalizers = np.empty((*loadings.shape[:-1], len(self.grid.log_weights)))
        for response in self.responses:
            selected = self._select_params(response, params)
            coefficients[..., response.intercept_indices] /= selected.variances
            loadings[..., response.columns, :] /= selected.variances
            log_normalizers[..., response.columns, :] = response.compute_log_normalizers(
                selected, self.grid.coordinates
            )
        if "unique_variance" in params:
            coefficients = np.concatenate([coefficients, -0.5 / params["unique_variance"]], axis=-1)
        return DensityTerms(coefficients, loadings, log_normalizers)

    def create_e_step(self, prepared_data: FeatureRows, params: Params) -> QuadratureEStep:
        return QuadratureEStep(prepared_data, self._compute_terms(params), self.grid)

    def run_m_step(
        self, prepared_data: FeatureRows, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        params, coordinates = {name: values.copy() for name, values in previous.items()}, self.grid.coordinates
        parts, is_spurious = (
            Statistics.from_array(statistics, len(self.columns), self.grid),
            np.zeros(sizes.shape, bool),
        )
        for response in self.responses:
            sums, selected = ResponseSums.from_statistics(parts, response), self._select_params(response, previous)
            # From the default parameters, one step would not fit the clusters of the initial partition.
            for _ in range(1 if selected.intercepts.any(axis=(1, 2, 3)).all() else 5):
                selected = run_newton_step(response, sums, selected, coordinates, self.has_shared_loadings)
            params["intercept"][..., response.intercept_indices] = selected.intercepts
            params["loading"][..., response.columns, :] = loadings = selected.loadings
            if isinstance(response, ContinuousResponse):
                counts, variances = sums.masses.sum(axis=-1), previous["unique_variance"]
                square_sums = parts.feature_sums[..., self.intercept_offsets[-1] :]
                squares = sums.compute_residual_squares(selected, coordinates, square_sums)
                min_variances = np.maximum(self.rounding_variances, MIN_VARIANCE)
                variances = np.where(counts > 1e-9, squares / np.maximum(counts, 1e-9), variances)
                variances = params["unique_variance"] = np.maximum(variances, min_variances)
                total_variances = variances + np.vecdot(loadings, loadings)
                is_spurious |= (total_variances < 2 * min_variances).any(axis=-1)
                is_spurious |= find_spurious_clusters(
                    variances, sizes, parts.square_sums, compute_min_size(self.n_factors)
                )
        if self.n_factors > 1:
            # A rotation changes only the quadrature error, which EM would maximize over hundreds of iterations.
            params["loading"] = align_loadings(params["loading"], previous["loading"])
        params["intercept"][is_spurious] = np.nan
        return params

    def is_degenerate(self, params: Params) -> Array:
        """The M step marks a spurious cluster with intercepts of NaN."""
        return np.asarray(np.isnan(params["intercept"]).any(axis=(1, 2)))

    def compute_score(self, e_step: EStepResult) -> Params:
        score = {name: np.zeros(values.shape) for name, values in e_step.params.items()}
        parts, coordinates = (
            Statistics.from_array(e_step.statistics, len(self.columns), self.grid),
            self.grid.coordinates,
        )
        for response in self.responses:
            sums, params = ResponseSums.from_statistics(parts, response), self._select_params(response, e_step.params)
            gradient = sums.linear_sums / params.variances
            gradient -= response.compute_derivatives(params, coordinates, sums.masses).gradient
            score["intercept"][..., response.intercept_indices] = gradient[..., : -self.n_factors]
            score["loading"][..., response.columns, :] = gradient[..., -self.n_factors :]
            if isinstance(response, ContinuousResponse):
                square_sums, variances = parts.feature_sums[..., self.intercept_offsets[-1] :], params.variances[..., 0]
                squares = sums.compute_residual_squares(params, coordinates, square_sums)
                score["unique_variance"] = (squares / variances - sums.masses.sum(axis=-1)) / (2 * variances)
        return score

    def compare_grid(self, other: LatentTraitModel, rows: FeatureRows, params: Params, memberships: Array) -> float:
        """The absolute change in the log-likelihood of one run on the grid of `other`.

        `memberships` (1, cluster, row) include the rows' weights.
        """
        span = slice(0, len(rows.features))
        coarse, fine = (model.create_e_step(rows, params).compute_log_density(span)[0] for model in (self, other))
        weights = memberships[0].sum(axis=0)
        changes = (memberships[0] * np.expm1(np.clip(fine - coarse, -30, 30))).sum(axis=0)
        return abs(float(weights @ np.log1p(changes / np.maximum(weights, 1e-300))))

    def diagnose_fit(self, e_step: EStepResult) -> list[tuple[int | None, str]]:
        params = {name: values[0] for name, values in e_step.params.items()}
        loadings, variances = params["loading"], self._compute_noise_variances(params)
        is_heywood = (variances < MIN_UNIQUENESS * (variances + np.vecdot(loadings, loadings))) & self.is_continuous
        findings = list_heywood_cases(is_heywood | find_bounded_loadings(loadings), self.columns)
        return findings + [(None, clause) for clause in self._diagnose_quadrature(e_step)]

    def _diagnose_quadrature(self, e_step: EStepResult) -> list[str]:
        wider, arguments = self.with_wider_grid(), (e_step.prepared_data, e_step.params, e_step.memberships)
        if not (error := self.compare_grid(wider.with_finer_grid(), *arguments)) > QUADRATURE_TOLERANCE:
            return []
        clause = f"the quadrature error of the log-likelihood is {error:.2g}"
        if wider.compare_grid(wider.with_finer_grid(), *arguments) < error / 10:  # the spacing is not the cause
            return [f"{clause}, since some rows' factors lie outside the quadrature grid; check for outliers"]
        n_nodes = min(self.with_finer_grid().n_nodes, MAX_NODE_COUNTS[self.n_factors])
        advice = f"refit with n_nodes={n_nodes} (--nodes)" if n_nodes > self.n_nodes else "use fewer factors"
        return [f"{clause} with {self.n_nodes} nodes per factor; {advice}"]

    def get_discrete_structure(self, rows: Array, params: Params) -> DiscreteStructure:
        return DiscreteStructure(math.prod(float(len(levels)) or math.inf for levels in self.levels))

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        factors = rng.standard_normal((len(labels), self.n_factors, 1))
        rows = np.empty((len(labels), len(self.columns)))
        for response in self.responses:
            row_params = ResponseParams(*(values[labels] for values in self._select_params(response, params)))
            rows[:, response.columns] = response.sample_values(row_params, factors, rng)
        return np.asarray(self.location + self.scale * rows)

    def predict_conditional(self, rows: Array, params: Params, memberships: Array, column: int) -> PredictiveMixture:
        posterior = compute_posterior(self.prepare_data(rows), self._compute_terms(params), self.grid)
        weights = (posterior.swapaxes(0, 1) * memberships[..., np.newaxis]).reshape(len(rows), -1)
        response = next(response for response in self.responses if column in response.columns)
        selected = (values[:, response.columns == column] for values in self._select_params(response, params))
        result = response.predict(ResponseParams(*selected), self.grid.coordinates, weights)
        if not self.is_continuous[column]:
            return result
        scale = self.scale[column]
        return PredictiveMixture(self.location[column] + scale * result.values, weights, scale * result.scales)

    def impute(self, data: Any, rows: Array, params: Params, memberships: Array) -> Any:
        """The conditional mode of a column with levels, and the conditional mean of the others, rounded for a count."""
        imputed, step = rows.copy(), max(MAX_POSTERIOR_SIZE // (memberships.shape[1] * len(self.grid.log_weights)), 1)
        for column, is_missing in enumerate(np.isnan(rows).T):
            missing_indices = np.flatnonzero(is_missing)
            for start in range(0, len(missing_indices), step):
                indices = missing_indices[start : start + step]
                predictive = self.predict_conditional(rows[indices], params, memberships[indices], column)
                values = predictive.weights.argmax(axis=1) if self.levels[column] else predictive.mean
                imputed[indices, column] = values if self.is_continuous[column] else np.rint(values)
        return fill_missing_values(data, self.encoder.decode(imputed))

    def _compute_noise_variances(self, params: Params) -> Array:
        """The residual variances (cluster, column) on the scale of the linear predictor.

        That of a logit is π² / 3, and that of a count ln(1 + 1 / mean) (Nakagawa et al. 2017).
        """
        loadings = params["loading"]
        log_means = params["intercept"][:, self.intercept_offsets[:-1]] + np.vecdot(loadings, loadings) / 2
        count_variances = np.logaddexp(0, -np.minimum(log_means, MAX_LOG_RATE))
        variances = np.where(np.array(self.types) == COUNT, count_variances, np.pi**2 / 3)
        variances[:, self.is_continuous] = params.get("unique_variance", 0)
        return variances

    def get_prior_hints(self) -> dict[str, PriorHint]:
        return {
            "intercept": PriorHint("unconstrained_intercept", scale=3.0),
            "loading": PriorHint("unconstrained_loading", location=0.0, scale=1.5),
            "unique_variance": PriorHint("unconstrained_unique_variance", location=-1.0, scale=1.5),
        }

    def get_reported_ranges(self) -> dict[str, Range]:
        return {"unique_variance": (0, np.inf), "standardized_loading": (-1, 1)}

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        variances, offsets = self._compute_noise_variances(params), self.intercept_offsets
        dataset = label_loadings(params["loading"], variances, self.scale, self.columns, self.has_shared_loadings)
        # An ordinal intercept is reported as the log-odds of a level against the previous one.
        intercepts = np.diff(params["intercept"], prepend=0)
        intercepts[:, offsets[:-1]] = self.location + self.scale * params["intercept"][:, offsets[:-1]]
        terms = [
            term
            for name, levels in zip(self.columns, self.levels, strict=True)
            for term in [f"{name}={level}" for level in levels[1:]] or [str(name)]
        ]
        dataset["intercept"] = xr.DataArray(intercepts, {"term": create_index(terms)}, ("cluster", "term"))
        if self.is_continuous.any():
            coords = {"continuous_column": dataset.get_index("column")[self.is_continuous].rename(None)}
            unique_variances = (variances * self.scale**2)[:, self.is_continuous]
            dataset["unique_variance"] = xr.DataArray(unique_variances, coords, ("cluster", "continuous_column"))
        return dataset

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        summary: dict[Hashable, list[str]] = {}
        n_clusters = len(params["loading"])
        empty_rows = np.full((n_clusters, len(self.columns)), np.nan)
        for column, (name, levels) in enumerate(zip(self.columns, self.levels, strict=True)):
            marginal = self.predict_conditional(empty_rows, params, np.eye(n_clusters), column)
            if levels:
                cells = [f"{levels[masses.argmax()]} ({masses.max():.2f})" for masses in marginal.weights]
                summary[f"{name}: mode (probability)"] = cells
            else:
                summary[f"{name}: mean"] = [f"{mean:.4g}" for mean in marginal.mean]
        return summary | format_loadings(self.params_to_dataset(params))
