"""The priors of Gaussian and subspace clusters in PyMC. Random variables are in the models' standardized units."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from mixzoo.core.arrays import Array, Params
from mixzoo.inference.pymc.block import PyMCBlock, Scope, build_block
from mixzoo.models.capabilities import EStepResult
from mixzoo.models.families.gaussian.prior import GaussianPrior
from mixzoo.models.families.gaussian.subspace.prior import SubspacePrior
from mixzoo.models.families.lognormal import LogNormalPrior


def _create_variance(name: str, df: Any, scale: Any, shape: tuple[int, ...]) -> Any:
    return pm.InverseGamma(name, alpha=df / 2, beta=scale / 2, shape=shape)


def _select_untied(values: Array, variable: Any) -> Array:
    """`values` cut to the shape of `variable`, which has length 1 along the axes that it ties."""
    return values[tuple(map(slice, variable.type.shape))]


@build_block.register
def build_gaussian_block(prior: GaussianPrior, scope: Scope) -> PyMCBlock:
    model = prior.model
    location = (scope.get_by_cluster(prior, "mean_location") - model.location) / model.scale
    scale = scope.get_by_cluster(prior, "mean_scale") / model.scale
    mean = pm.Normal(scope.qualify_name("standard_mean"), location, scale, dims=scope.qualify_dims("column"))
    scope.add_deterministic("mean", model.location + model.scale * mean, "column")
    n_covariances = 1 if prior.is_tied else scope.n_clusters
    return (_build_diagonal_block if model.is_diagonal else _build_full_block)(prior, scope, mean, n_covariances)


class _LogScope(Scope):
    def add_deterministic(self, name: str, tensor: Any, *dims: str) -> Any:
        return super().add_deterministic(f"log_{name}", tensor, *dims)


@build_block.register
def build_lognormal_block(prior: LogNormalPrior, scope: Scope) -> PyMCBlock:
    return build_gaussian_block(prior, _LogScope(**vars(scope)))


def _build_diagonal_block(prior: GaussianPrior, scope: Scope, mean: Any, n_covariances: int) -> PyMCBlock:
    model, scale = prior.model, scope.get_by_cluster(prior, "covariance_scale") / prior.model.scale**2
    scale = scale.mean(axis=1, keepdims=True) if prior.is_spherical else scale
    df, shape = (
        scope.get_by_cluster(prior, "covariance_df"),
        (n_covariances, 1 if prior.is_spherical else len(model.columns)),
    )
    variance = _create_variance(scope.qualify_name("standard_variance"), df, scale, shape)
    scope.add_deterministic("variance", variance * model.scale**2, "column")

    def to_params(means: Array, variances: Array) -> Params:
        return {"mean": means, "variance": variances}

    def compute_gradients(e_step: EStepResult, means: Array, variances: Array) -> list[Array]:
        score = model.compute_score(e_step)
        return [score["mean"], score["variance"]]

    def to_variable_values(params: Params) -> dict[Any, Array]:
        return {mean: params["mean"], variance: _select_untied(params["variance"], variance)}

    inputs = [mean, pt.broadcast_to(variance, scope.fitted_params["mean"].shape)]
    return PyMCBlock(inputs, to_params, compute_gradients, to_variable_values)


def _build_full_block(prior: GaussianPrior, scope: Scope, mean: Any, n_covariances: int) -> PyMCBlock:
    """By Bartlett's decomposition, the precision matrix is R R' for a triangular factor R of independent entries."""
    model, n_columns = prior.model, len(prior.model.columns)
    row_scales = (pt.sqrt(scope.get_by_cluster(prior, "covariance_scale")) / model.scale)[..., np.newaxis]
    lower_indices = np.tril_indices(n_columns, -1)
    df = scope.get_by_cluster(prior, "covariance_df") + np.arange(n_columns)[::-1]
    diagonal = pm.ChiSquared(scope.qualify_name("bartlett_diagonal"), df, shape=(n_covariances, n_columns))
    factor = pt.sqrt(diagonal)[..., np.newaxis] * np.eye(n_columns)
    if n_columns > 1:
        lower = pm.Normal(scope.qualify_name("bartlett_lower"), shape=(n_covariances, len(lower_indices[0])))
        factor = pt.inc_subtensor(factor[:, *lower_indices], lower)
    factor = pt.broadcast_to(factor / row_scales, scope.fitted_params["covariance"].shape)
    inverse: Any = pt.linalg.inv(factor)
    scope.add_deterministic(
        "covariance", inverse.mT @ inverse * np.outer(model.scale, model.scale), "column", "column2"
    )

    def to_params(means: Array, factors: Array) -> Params:
        inverses = np.linalg.inv(factors)
        return {"mean": means, "covariance": inverses.mT @ inverses}

    def compute_gradients(e_step: EStepResult, means: Array, factors: Array) -> list[Array]:
        score, covariances = model.compute_score(e_step), e_step.params["covariance"]
        precision_score = -covariances @ score["covariance"] @ covariances
        return [score["mean"], 2 * precision_score @ factors]

    def to_variable_values(params: Params) -> dict[Any, Array]:
        factors = np.linalg.cholesky(np.linalg.inv(params["covariance"][:n_covariances]))
        factors *= (np.sqrt(prior.covariance_scale) / model.scale)[..., np.newaxis]
        values = {mean: params["mean"], diagonal: factors.diagonal(0, 1, 2) ** 2}
        return values | ({lower: factors[:, *lower_indices]} if n_columns > 1 else {})

    return PyMCBlock([mean, factor], to_params, compute_gradients, to_variable_values)


@build_block.register
def build_subspace_block(prior: SubspacePrior, scope: Scope) -> PyMCBlock:
    """The leading axes are the Gram-Schmidt basis of standard normal vectors, and so are uniformly distributed.

    Those vectors and the means are expressed along the axes of the best optimum. That leaves their prior
    unchanged, and aligns the posterior with the diagonal mass matrix of NUTS.
    """
    model, dimension, n_clusters = prior.model, prior.dimension, scope.n_clusters
    n_coordinates, total_variance, frame = model.n_coordinates, model.scale[0] ** 2, scope.fitted_params["axes"]
    mean_scale, df, a_scale, b_scale = (
        scope.get_by_cluster(prior, name) for name in ("mean_scale", "df", "a_scale", "b_scale")
    )
    rotated_mean = pm.Normal(
        scope.qualify_name("standard_mean"), 0, mean_scale / model.scale[0], shape=(n_clusters, n_coordinates)
    )
    vectors = pm.Normal(scope.qualify_name("direction_vectors"), shape=(n_clusters, n_coordinates, dimension))
    a_shape = n_clusters if "k" in model.submodel.a else 1, dimension if "j" in model.submodel.a else 1
    b_shape = (n_clusters if "k" in model.submodel.b else 1,)
    a = _create_variance(scope.qualify_name("standard_a"), df, a_scale / total_variance, a_shape)
    b = _create_variance(scope.qualify_name("standard_b"), df[:, 0], b_scale[:, 0] / total_variance, b_shape)
    mean = (frame * rotated_mean[:, np.newaxis]).sum(axis=2)
    # The reported mean is affine in the stored one, so its values at 0 and at the unit vectors determine the map.
    reported = prior.get_variables(scope.fitted_params | {"mean": np.eye(n_coordinates + 1, n_coordinates, -1)})["mean"]
    intercept, coefficients = reported.values[0], reported.values[1:] - reported.values[0]
    scope.add_deterministic("mean", intercept + pt.tensordot(mean, coefficients, 1), *reported.dims)
    scope.add_deterministic("a", -pt.sort(-a) * total_variance, "component")
    scope.add_deterministic("b", b * total_variance)

    def to_params(means: Array, vector_values: Array, a_values: Array, b_values: Array) -> Params:
        return prior.build_params(means, frame @ np.linalg.qr(vector_values, "complete")[0], a_values, b_values)

    def compute_gradients(e_step: EStepResult, means: Array, vector_values: Array, *variances: Array) -> list[Array]:
        score, axes = model.compute_score(e_step), e_step.params["axes"]
        # The chain rule through the QR decomposition: moving a vector rotates its axis towards the later axes only.
        rotated_score = axes.mT @ score["axes"]
        angle_score = np.tril(rotated_score - rotated_score.mT, -1)[..., :dimension]
        q_factor = frame.mT @ axes
        r_factor = q_factor[..., :dimension].mT @ vector_values
        vector_score = q_factor @ angle_score @ np.linalg.inv(r_factor).mT
        return [score["mean"], vector_score, score["variances"][..., :dimension], score["noise"]]

    def to_variable_values(params: Params) -> dict[Any, Array]:
        return {
            rotated_mean: np.einsum("kab,ka->kb", frame, params["mean"]),
            vectors: frame.mT @ params["axes"][..., :dimension] * np.sqrt(n_coordinates),
            a: _select_untied(params["variances"], a),
            b: _select_untied(params["noise"], b),
        }

    inputs = [mean, vectors, pt.broadcast_to(a, (n_clusters, dimension)), pt.broadcast_to(b, (n_clusters,))]
    return PyMCBlock(inputs, to_params, compute_gradients, to_variable_values)
