"""The prior of subspace clusters, and its Gibbs step."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.models.component import EStep
from mixzoo.models.families.gaussian.kernels.augmentation import AugmentedEStep
from mixzoo.models.families.gaussian.kernels.rotations import sample_rotations
from mixzoo.models.families.gaussian.statistics import compute_scatter
from mixzoo.models.priors import (
    GibbsContext,
    Prior,
    Variable,
    compute_inverse_gamma_log_density,
    compute_normal_log_density,
)

# The axes of (run, cluster, direction) along which each part of a submodel's name ties a variance.
TIED_AXES = {"Akj": (), "Aj": (1,), "Ak": (2,), "A": (1, 2), "Bk": (), "B": (1,)}


@dataclass(frozen=True, eq=False)
class SubspacePrior(Prior, tag="hddc.prior"):
    """Every cluster has `dimension` directions, uniformly distributed in the model's coordinates.

    Its mean is normal about the data's mean, with standard deviation `mean_scale` in every coordinate.
    The variances a and b are inverse gamma with shape `df` / 2 and scales `a_scale` / 2 and
    `b_scale` / 2; those that the submodel ties are drawn once. The posterior reports a in descending order.
    """

    model: Any  # a SubspaceModel
    mean_scale: Any
    df: Any
    a_scale: Any
    b_scale: Any
    dimension: int

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {name: value for name, value in super().hyperparameters.items() if name != "dimension"}

    def build_params(self, means: Array, axes: Array, a: Array, b: Array) -> Params:
        """The model's parameters, with variances `a` (run, cluster, direction) and `b` (run, cluster)."""
        padding = np.repeat(b[..., np.newaxis], self.model.n_coordinates - self.dimension, axis=2)
        return {
            "mean": means,
            "axes": axes,
            "variances": np.dstack([a, padding]),
            "noise": b.copy(),
            "dimension": np.full(b.shape, self.dimension),
        }

    def sample_params(self, shape: tuple[int, int], rng: np.random.Generator) -> Params:
        zeros = np.zeros((*shape, self.model.n_coordinates))
        axes = np.linalg.qr(rng.standard_normal((*zeros.shape, self.model.n_coordinates)))[0]
        means = rng.standard_normal(zeros.shape) * self.mean_scale / self.model.scale[0]
        return self.build_params(means, axes, *self._sample_variances(zeros, zeros[..., 0], zeros[..., 0], rng))

    def compute_log_prior(self, params: Params) -> Array:
        """The density of the means and the distinct variances, and that of the axes relative to the uniform one."""
        unit, submodel = self.model.scale[0], self.model.submodel
        total = compute_normal_log_density(unit * params["mean"], 0, self.mean_scale).sum(axis=(1, 2))
        for values, scale, tied_axes in (
            (params["variances"][..., : self.dimension], self.a_scale, TIED_AXES[submodel.a]),
            (params["noise"][..., np.newaxis], self.b_scale, TIED_AXES[submodel.b]),
        ):
            distinct = unit**2 * values.mean(axis=tied_axes, keepdims=True)
            total = total + compute_inverse_gamma_log_density(distinct, self.df / 2, scale / 2).sum(axis=(1, 2))
        return np.asarray(total)

    def project_to_support(self, params: Params) -> Params:
        return params | {
            "axes": np.linalg.qr(params["axes"])[0],
            "dimension": np.full_like(params["dimension"], self.dimension),
        }

    def create_e_step(self, context: GibbsContext, params: Params) -> EStep:
        marginal_e_step = super().create_e_step(context, params)
        if not context.prepared_data.packed.has_missing_values:
            return marginal_e_step
        rows = (context.rows - self.model.location) / self.model.scale
        means, covariances = self.model.compute_moments(params, in_all_columns=False)
        return AugmentedEStep(marginal_e_step, rows, means, covariances, context.rng)

    def sample_conditional(self, context: GibbsContext, statistics: Array, sizes: Array, previous: Params) -> Params:
        sums, product_sums = np.split(statistics[..., :-2], [self.model.n_coordinates], axis=2)
        axes, variances, rng = previous["axes"].copy(), previous["variances"], context.rng
        # Along a cluster's axes, the coordinates of its mean are independent.
        precision = (self.model.scale[0] / self.mean_scale) ** 2 + sizes[..., np.newaxis] / variances
        data_term = np.einsum("skab,ska->skb", axes, sums) / variances
        rotated_means = (data_term + rng.standard_normal(data_term.shape) * np.sqrt(precision)) / precision
        means = np.einsum("skab,skb->ska", axes, rotated_means)
        rotated_scatter = axes.mT @ compute_scatter(means, sums, product_sums, sizes) @ axes
        sample_rotations(axes, rotated_scatter, 1 / variances, self.dimension, rng)
        a, b = self._sample_variances(rotated_scatter.diagonal(0, 2, 3), statistics[..., -1], sizes, rng)
        return self.build_params(means, axes, a, b)

    def _sample_variances(
        self, scatter: Array, distance_sums: Array, sizes: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """a and b, given the `scatter` along the axes and the rows' squared distances from their projections."""
        model, dimension = self.model, self.dimension

        def sample_tied(scale: float, squares: Array, counts: Array, tied_axes: tuple[int, ...]) -> Array:
            pooled_squares = squares.sum(axis=tied_axes, keepdims=True)
            pooled_counts = np.broadcast_to(counts, squares.shape).sum(axis=tied_axes, keepdims=True)
            posterior_scale = scale / model.scale[0] ** 2 + np.maximum(pooled_squares, 0)
            return np.broadcast_to(posterior_scale / rng.chisquare(self.df + pooled_counts), squares.shape)

        a = sample_tied(self.a_scale, scatter[..., :dimension], sizes[..., np.newaxis], TIED_AXES[model.submodel.a])
        noise_squares = scatter[..., dimension:].sum(axis=2) + distance_sums
        noise_counts = sizes * (len(model.location) - dimension)
        return a, sample_tied(self.b_scale, noise_squares, noise_counts, TIED_AXES[model.submodel.b])

    def get_variables(self, params: Params) -> dict[str, Variable]:
        model, total_variance = self.model, self.model.scale[0] ** 2
        means = params["mean"] @ model.principal_axes.T if model.is_projected else params["mean"]
        return {
            "mean": Variable(tuple(model.get_mean_coords()), model.decode_means(model.location + model.scale * means)),
            "a": Variable(("component",), -np.sort(-params["variances"][..., : self.dimension]) * total_variance),
            "b": Variable((), params["noise"] * total_variance),
        }

    def get_coords(self) -> dict[str, Any]:
        return {**self.model.get_mean_coords(), "component": np.arange(1, self.dimension + 1)}
