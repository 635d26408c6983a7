"""The prior of Gaussian clusters, and its Gibbs step."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import gammaln

from mixzoo.core.arrays import Array, Params
from mixzoo.models.component import EStep
from mixzoo.models.families.gaussian.constraints import build_cholesky_factors
from mixzoo.models.families.gaussian.kernels.augmentation import AugmentedEStep
from mixzoo.models.families.gaussian.statistics import compute_diagonal_scatter, compute_scatter
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.priors import (
    GibbsContext,
    Prior,
    Variable,
    compute_inverse_gamma_log_density,
    compute_normal_log_density,
)

CONJUGATE_TYPES = ("VVV", "EEE", "VVI", "EEI", "VII", "EII")


@dataclass(frozen=True, eq=False)
class GaussianPrior(Prior, tag="gaussian.prior"):
    """Means are independent normals, of standard deviation `mean_scale` about `mean_location`.

    A full covariance in d columns is inverse Wishart, with `covariance_df` + d - 1 degrees of freedom and
    the scale matrix diag(`covariance_scale`). Each variance is then inverse gamma with shape
    `covariance_df` / 2 and scale `covariance_scale` / 2, which is also the prior of a diagonal covariance;
    a spherical one takes the mean of `covariance_scale`. Types that start with E have one covariance for all clusters.
    """

    model: Any  # a GaussianModel
    mean_location: Array
    mean_scale: Array
    covariance_df: Any
    covariance_scale: Array

    @property
    def is_tied(self) -> bool:
        return bool(self.model.covariance_type[0] == "E")

    @property
    def is_spherical(self) -> bool:
        return bool(self.model.covariance_type[1] == "I")

    def get_hyperparameter_shape(self, name: str) -> tuple[int, ...]:
        return () if name == "covariance_df" else (len(self.model.columns),)

    def is_shared_hyperparameter(self, name: str) -> bool:
        return self.is_tied and name.startswith("covariance")

    @property
    def _column_df(self) -> Array:
        """`covariance_df`, with a last axis that broadcasts over the columns."""
        return np.asarray(self.covariance_df)[..., np.newaxis]

    def compute_log_prior(self, params: Params) -> Array:
        """The density of the means and of the distinct variances or covariances, in the user's units."""
        model, clusters, scale = self.model, slice(1 if self.is_tied else None), self.covariance_scale
        moments, n_columns = model.compute_marginal_moments(params), len(model.columns)
        mean_terms = compute_normal_log_density(moments["mean"], self.mean_location, self.mean_scale)
        if model.is_diagonal:
            variances = moments["variance"][:, clusters, : 1 if self.is_spherical else None]
            scale = scale.mean(axis=-1, keepdims=True) if self.is_spherical else scale
            terms = compute_inverse_gamma_log_density(variances, self._column_df / 2, scale / 2)
        else:  # the inverse Wishart density, as a sum over the columns
            factors = np.linalg.cholesky(params["covariance"][:, clusters])
            df, log_diagonals = self._column_df + n_columns - 1, np.log(factors.diagonal(0, 2, 3) * model.scale)
            log_constants = df / 2 * np.log(scale / 2) - gammaln((df - np.arange(n_columns)) / 2)
            traces = scale / model.scale**2 * np.square(np.linalg.inv(factors)).sum(axis=2)
            terms = (
                log_constants - (n_columns - 1) / 4 * np.log(np.pi) - (df + n_columns + 1) * log_diagonals - traces / 2
            )
        return np.asarray(mean_terms.sum(axis=(1, 2)) + terms.sum(axis=(1, 2)))

    def sample_params(self, shape: tuple[int, int], rng: np.random.Generator) -> Params:
        n_columns, sizes = len(self.model.columns), np.zeros(shape)
        sums = np.zeros((*shape, n_columns))
        scatter = np.zeros(sums.shape if self.model.is_diagonal else (*sums.shape, n_columns))
        params = self._sample_covariances(scatter, sizes, rng)
        return {"mean": self._sample_means(params, sums, sizes, rng), **params}

    def create_e_step(self, context: GibbsContext, params: Params) -> EStep:
        marginal_e_step = super().create_e_step(context, params)
        if not context.prepared_data.has_missing_values:
            return marginal_e_step
        rows = (context.rows - self.model.location) / self.model.scale
        covariances = params["variance" if self.model.is_diagonal else "covariance"]
        return AugmentedEStep(marginal_e_step, rows, params["mean"], covariances, context.rng)

    def sample_conditional(self, context: GibbsContext, statistics: Array, sizes: Array, previous: Params) -> Params:
        sums, product_sums = np.split(statistics[..., :-1], [len(self.model.columns)], axis=2)
        means = self._sample_means(previous, sums, sizes, context.rng)
        if self.model.is_diagonal:
            scatter = compute_diagonal_scatter(means, sums, product_sums, sizes)
        else:
            scatter = compute_scatter(means, sums, product_sums, sizes)
        return {"mean": means, **self._sample_covariances(scatter, sizes, context.rng)}

    def _sample_covariances(self, scatter: Array, sizes: Array, rng: np.random.Generator) -> Params:
        """The `variance` or `covariance`, given the `scatter` about the means."""
        result_shape, n_columns = scatter.shape, scatter.shape[2]
        scale = self.covariance_scale / self.model.scale**2
        if self.is_tied:
            scatter, sizes = scatter.sum(axis=1, keepdims=True), sizes.sum(axis=1, keepdims=True)
        df = self._column_df + sizes[..., np.newaxis]
        if self.is_spherical:
            scatter, scale = scatter.sum(axis=2, keepdims=True), scale.mean(axis=-1, keepdims=True)
            df = df + sizes[..., np.newaxis] * (n_columns - 1)
        if self.model.is_diagonal:
            variances = (scale + np.maximum(scatter, 0)) / rng.chisquare(df, scatter.shape)
            return {"variance": np.broadcast_to(variances, result_shape).copy()}
        bartlett = rng.standard_normal(scatter.shape) * np.tri(n_columns, k=-1)
        bartlett += np.sqrt(rng.chisquare(df + np.arange(n_columns)[::-1]))[..., np.newaxis] * np.eye(n_columns)
        factors = np.linalg.solve(bartlett, np.linalg.cholesky(scatter + scale[..., np.newaxis] * np.eye(n_columns)).mT)
        return {"covariance": np.broadcast_to(factors.mT @ factors, result_shape).copy()}

    def _sample_means(self, params: Params, sums: Array, sizes: Array, rng: np.random.Generator) -> Array:
        """The means, given the `variance` or `covariance` in `params` and the `sums` of the rows."""
        prior_precision = (self.model.scale / self.mean_scale) ** 2
        prior_term = prior_precision * (self.mean_location - self.model.location) / self.model.scale
        noise = rng.standard_normal(sums.shape)
        if self.model.is_diagonal:
            precision = prior_precision + sizes[..., np.newaxis] / params["variance"]
            return np.asarray((prior_term + sums / params["variance"] + noise * np.sqrt(precision)) / precision)
        row_precision = np.linalg.inv(params["covariance"])
        prior_matrix = prior_precision[..., np.newaxis] * np.eye(sums.shape[2])
        precision = prior_matrix + sizes[..., np.newaxis, np.newaxis] * row_precision
        right_side = row_precision @ sums[..., np.newaxis] + np.linalg.cholesky(precision) @ noise[..., np.newaxis]
        return np.asarray(np.linalg.solve(precision, right_side + prior_term[..., np.newaxis])[..., 0])

    def to_unconstrained(self, params: Params) -> Array:
        """The model's vector: the means, then the Cholesky factors with their diagonals as logarithms."""
        reference = {name: values[0] for name, values in params.items()}
        return np.asarray(self.model.create_transform(reference).to_unconstrained(params))

    def from_unconstrained(self, vector: Array, n_clusters: int) -> tuple[Params, Array]:
        # The density needs the Cholesky factors, which the model's transform does not return.
        model, n_runs, n_columns = self.model, len(vector), len(self.model.columns)
        means = vector[:, : n_clusters * n_columns].reshape(n_runs, n_clusters, n_columns)
        entries = vector[:, n_clusters * n_columns :].reshape(n_runs, 1 if self.is_tied else n_clusters, -1)
        log_diagonals, scale = entries[..., :n_columns], self.covariance_scale / model.scale**2
        if model.is_diagonal:
            precision_diagonals, powers = np.exp(-2 * log_diagonals), self._column_df
            params = {"variance": np.broadcast_to(1 / precision_diagonals, means.shape).copy()}
        else:
            factors = build_cholesky_factors(log_diagonals, entries[..., n_columns:])
            precision_diagonals = np.square(np.linalg.inv(factors)).sum(axis=2)
            # The exponents in the inverse Wishart density, minus those in the Jacobian.
            powers = self._column_df + n_columns - 1 + np.arange(n_columns)
            params = {"covariance": np.broadcast_to(factors @ factors.mT, (*means.shape, n_columns)).copy()}
        trace_terms = (scale.mean(axis=-1, keepdims=True) if self.is_spherical else scale) * precision_diagonals / 2
        covariance_log_prior = -(powers * log_diagonals + trace_terms).sum(axis=(1, 2))
        z_scores = (model.location + model.scale * means - self.mean_location) / self.mean_scale
        return {"mean": means.copy(), **params}, covariance_log_prior - np.square(z_scores).sum(axis=(1, 2)) / 2

    def get_variables(self, params: Params) -> dict[str, Variable]:
        marginals = self.model.compute_marginal_moments(params)
        if self.model.is_diagonal:
            return {name: Variable(("column",), values) for name, values in marginals.items()}
        covariances = params["covariance"] * np.outer(self.model.scale, self.model.scale)
        return {
            "mean": Variable(("column",), marginals["mean"]),
            "covariance": Variable(("column", "column2"), covariances),
        }

    def get_coords(self) -> dict[str, Any]:
        dims = ["column"] if self.model.is_diagonal else ["column", "column2"]
        return dict.fromkeys(dims, create_index(self.model.columns))
