"""The component model of `SparseCurves`."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.datasets.curves.curves import Curves
from mixzoo.models.capabilities import EStepResult, PriorHint
from mixzoo.models.component import ComponentModel, MStepOptions
from mixzoo.models.families.functional.encoders import ObservationEncoder
from mixzoo.models.families.functional.imputation import impute_from_mixture
from mixzoo.models.families.functional.projection import evaluate_padded_design, iterate_chunks
from mixzoo.models.families.functional.smoothing import Smoother
from mixzoo.models.families.functional.sparse_curves.cross_products import CrossProducts
from mixzoo.models.families.functional.sparse_curves.penalty import compute_roughness_matrix
from mixzoo.models.families.functional.sparse_curves.steps import SparseCurvesEStep, compute_score, estimate_params
from mixzoo.models.parameters.constraints import POSITIVE, Constraint, Range
from mixzoo.models.parameters.specs import ParameterSpec, ParameterSpecs


class LoadingsConstraint(Constraint):
    """Matrices (function, 1 + dimension) of a mean and of factor loadings, which are identified up to a rotation.

    In the frame of the reference's left singular vectors, the loadings are rotated to be lower triangular with a
    positive diagonal. The vector holds each cluster's mean and that triangle.
    """

    def count_free(self, shape: tuple[int, ...]) -> int:
        n_clusters, n_functions, n_terms = shape
        return n_clusters * (n_functions * n_terms - (n_terms - 1) * (n_terms - 2) // 2)

    def to_unconstrained(self, values: Array, reference: Array) -> Array:
        rotated = np.linalg.svd(reference[..., 1:])[0].mT @ values
        dimension = reference.shape[2] - 1
        rotation, triangle = np.linalg.qr(rotated[..., :dimension, 1:].mT)
        signs = np.where(triangle.diagonal(0, 2, 3) < 0, -1, 1)
        rotated[..., 1:] = rotated[..., 1:] @ rotation * signs[..., np.newaxis, :]
        return rotated[..., self._create_free_mask(reference.shape)].reshape(len(values), -1)

    def from_unconstrained(self, vector: Array, reference: Array) -> Array:
        rotated = np.zeros((len(vector), *reference.shape))
        rotated[..., self._create_free_mask(reference.shape)] = vector.reshape(*rotated.shape[:2], -1)
        return np.asarray(np.linalg.svd(reference[..., 1:])[0] @ rotated)

    @staticmethod
    def _create_free_mask(shape: tuple[int, ...]) -> Array:
        return np.tri(shape[1], shape[2], 1, bool)


@dataclass(frozen=True, eq=False)
class SparseCurvesModel(ComponentModel, tag="sparsecurves.model"):
    """The parameters describe the standardized channels (x - location) / scale.

    The first column of `loadings` holds the coordinates of the mean, and the others those of the factors.
    """

    smoother: Smoother
    location: Array
    scale: Array
    dimension: int
    penalty: float = 0.0

    @cached_property
    def encoder(self) -> ObservationEncoder:
        return ObservationEncoder(self.smoother)

    @cached_property
    def parameter_specs(self) -> ParameterSpecs:
        return {
            "loadings": ParameterSpec(("function", "term"), LoadingsConstraint()),
            "noise": ParameterSpec(("channel",), POSITIVE, is_shared=True),
        }

    @cached_property
    def duration(self) -> float:
        return float(np.ptp(self.smoother.grid))

    @cached_property
    def penalty_matrices(self) -> list[Array]:
        """For each channel, the P such that a column θ of its `loadings` has the penalty θ'Pθ."""
        return [self.penalty * compute_roughness_matrix(basis, self.duration) for basis in self.smoother.bases]

    def compute_penalty(self, params: Params) -> Array:
        loadings = (params["loadings"][:, :, span] for span in self.smoother.spans)
        pairs = zip(self.penalty_matrices, loadings, strict=True)
        return np.sum([(matrix @ columns * columns).sum(axis=(1, 2, 3)) for matrix, columns in pairs], axis=0)

    def _evaluate_design(self, channel: int, times: Array, derivative: int = 0) -> Array:
        """Basis functions with a mean square of about 1, whatever the unit of time."""
        return self.smoother.evaluate_design(channel, times, derivative) * np.sqrt(self.duration)

    def _evaluate_curves(self, coordinates: Array, times: Array, derivative: int = 0) -> Array:
        """The curves (..., time, channel) with `coordinates`, in the user's units but without `location`."""
        channels = [
            coordinates[..., span] @ self._evaluate_design(c, times, derivative).T
            for c, span in enumerate(self.smoother.spans)
        ]
        return np.asarray(np.stack(channels, axis=-1) * self.scale)

    def prepare_data(self, rows: Array) -> CrossProducts:
        times, values = self.encoder.split_rows(rows)
        products = CrossProducts.from_observations(self.smoother.bases, times, values, self.location, self.scale)
        for expansion, basis in zip(products.expansions, self.smoother.bases, strict=True):
            multipliers = np.r_[1, np.full(basis.n, np.sqrt(self.duration))]  # as in `_evaluate_design`
            expansion *= np.outer(multipliers, multipliers).ravel()
        return products

    def estimate_iteration_cost(self, prepared_data: CrossProducts) -> float:
        n_features, n_rows = prepared_data.features.shape
        n_terms = self.dimension + 1
        m_step_cost = sum((n_terms * basis.n) ** 3 for basis in self.smoother.bases) / 200
        return n_rows * (0.5 + n_features * n_terms**2 / 300) + m_step_cost

    def compute_initialization_features(self, rows: Array) -> Array:
        """The coordinates of each curve's deviation from the overall mean, by ridge regression with a smooth prior."""
        products, deviations = self.prepare_data(rows), np.empty((len(rows), self.smoother.n_coordinates))
        for c, span in enumerate(self.smoother.spans):
            pooled = products.expand_features(c, products.features.sum(axis=1))
            axes, variances = self._compute_process_components(c)
            mean = np.linalg.solve(pooled[1:, 1:] + 1e-3 * np.eye(len(axes)), pooled[1:, 0])
            penalty = 0.1 * (axes / variances) @ axes.T
            for chunk in iterate_chunks(len(rows), 4 * pooled.size):
                matrices = products.expand_features(c, products.features[:, chunk].T)[:, 1:]  # [B'x B'B]
                right_sides = matrices @ np.r_[1, -mean][:, np.newaxis]
                deviations[chunk, span] = np.linalg.solve(matrices[..., 1:] + penalty, right_sides)[..., 0]
        return 2 * deviations

    def _compute_process_components(self, channel: int) -> tuple[Array, Array]:
        """The eigenfunctions (function, component) and eigenvalues of an Ornstein-Uhlenbeck process on the domain."""
        times = np.linspace(self.smoother.grid[0], self.smoother.grid[-1], 128)
        design, lags = self._evaluate_design(channel, times), np.subtract.outer(times, times) / self.duration
        variances, axes = np.linalg.eigh(design.T @ np.exp(-2 * abs(lags)) @ design / len(times) ** 2)
        return axes[:, ::-1], np.maximum(variances[::-1], 1e-9)

    @cached_property
    def _default_loadings(self) -> Array:
        loadings, factors = np.zeros((self.smoother.n_coordinates, 1 + self.dimension)), np.arange(self.dimension)
        for c, span in enumerate(self.smoother.spans):
            axes, variances = self._compute_process_components(c)
            # A multiplier that depends on the channel keeps factors that reuse a component linearly independent.
            loadings[span, 1:] = (axes * np.sqrt(variances))[:, factors % len(variances)] * (1 + c * factors / 7)
        return loadings

    def get_default_params(self) -> Params:
        return {"loadings": self._default_loadings, "noise": np.full(len(self.scale), 0.3)}

    def create_e_step(self, prepared_data: CrossProducts, params: Params) -> SparseCurvesEStep:
        return SparseCurvesEStep(prepared_data, self.smoother.spans, params, self.scale)

    def run_m_step(
        self, prepared_data: CrossProducts, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        log_size = np.log(max(sizes[0].sum(), 1))
        penalties = [log_size * matrix for matrix in self.penalty_matrices]
        return estimate_params(prepared_data, self.smoother.spans, penalties, statistics, previous)

    def compute_score(self, e_step: EStepResult) -> Params:
        return compute_score(e_step.prepared_data, self.smoother.spans, e_step.statistics, e_step.params)

    def is_degenerate(self, params: Params) -> Array:
        return np.asarray(~np.isfinite(params["loadings"].sum(axis=(1, 2, 3)) + params["noise"].sum(axis=(1, 2))))

    def _sample_coordinates(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        terms = np.c_[np.ones(len(labels)), rng.standard_normal((len(labels), self.dimension))]
        return np.asarray(np.einsum("ifj,ij->if", params["loadings"][labels], terms))

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        grid = self.smoother.grid
        values = self._evaluate_curves(self._sample_coordinates(params, labels, rng), grid) + self.location
        values += rng.standard_normal(values.shape) * np.sqrt(params["noise"][0]) * self.scale
        return np.hstack([np.tile(grid, (len(labels), 1)), values.mT.reshape(len(labels), -1)])

    def sample_replicate(self, rows: Array, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        times, observed = self.encoder.split_rows(rows)
        coordinates, channels = self._sample_coordinates(params, labels, rng), []
        for c, span in enumerate(self.smoother.spans):
            design = evaluate_padded_design(partial(self._evaluate_design, c), times)
            signal = np.einsum("itf,if->it", design, coordinates[:, span])
            values = signal + rng.standard_normal(signal.shape) * np.sqrt(params["noise"][0, c])
            channels.append(np.where(np.isnan(observed[:, c]), np.nan, self.location[c] + self.scale[c] * values))
        return np.hstack([times, *channels])

    def impute(self, data: Any, rows: Array, params: Params, memberships: Array) -> Curves:
        means, factors = params["loadings"][..., 0], params["loadings"][..., 1:]
        values = impute_from_mixture(
            self.smoother.align_curves(data),
            lambda channel, times: self._evaluate_design(channel, times) * self.scale[channel],
            self.smoother.spans,
            params["noise"][0] * self.scale**2,
            means,
            factors @ factors.mT,
            memberships,
            self.location,
        )
        return self.smoother.restore_channel_order(data, values)

    def _compute_principal_components(self, params: Params) -> tuple[Array, Array]:
        """The coordinates of the eigenfunctions (cluster, component, function), and the eigenvalues."""
        norm = np.sqrt(self.duration) * (self.scale[0] if len(self.scale) == 1 else 1)
        axes, singular_values, _ = np.linalg.svd(params["loadings"][..., 1:], full_matrices=False)
        axes = axes * np.sign(np.take_along_axis(axes, abs(axes).argmax(axis=1, keepdims=True), axis=1))
        return axes.mT / norm, (singular_values * norm) ** 2

    def evaluate_functions(self, params: Params, times: Any, derivative: int) -> xr.Dataset:
        times = self.encoder.resolve_times(times)
        means = self._evaluate_curves(params["loadings"][..., 0], times, derivative) + self.location * (derivative == 0)
        eigenfunctions = self._evaluate_curves(self._compute_principal_components(params)[0], times, derivative)
        return self.encoder.functions_to_dataset(means, eigenfunctions, times)

    def get_prior_hints(self) -> dict[str, PriorHint]:
        """A location of 0 makes the prior invariant to the signs of the factors."""
        return {
            "loadings": PriorHint("loadings", location=0.0, scale=1.0),
            "noise": PriorHint("log_noise_variance", 2 * np.log(self.scale)),
        }

    def list_unidentified_variables(self) -> tuple[str, ...]:
        return ("eigenfunction",)

    def get_reported_ranges(self) -> dict[str, Range]:
        return {"a": (0, np.inf), "noise_variance": (0, np.inf)}

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        return self.evaluate_functions(params, None, 0).assign(
            a=(("cluster", "component"), self._compute_principal_components(params)[1]),
            noise_variance=(("cluster", "channel"), params["noise"] * self.scale**2),
        )

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        eigenvalues = self._compute_principal_components(params)[1]
        summary: dict[Hashable, list[str]] = {
            "leading variances (a)": [", ".join(f"{a:.3g}" for a in row[:3]) for row in eigenvalues]
        }
        for name, variances in zip(self.encoder.variables, (params["noise"] * self.scale**2).T, strict=True):
            summary[f"{name}: noise variance"] = [f"{variance:.3g}" for variance in variances]
        return summary
