"""The prior of any component model that has none of its own, derived from its parameter specifications."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import MixzooError
from mixzoo.core.messages import Advice
from mixzoo.models.capabilities import (
    HasPrior,
    HasPriorHints,
    HasPseudoLikelihood,
    HasScore,
    HasUnidentifiedVariables,
    PriorHint,
)
from mixzoo.models.component import ComponentModel, EStep
from mixzoo.models.generic_kernel import LabelEStep, sample_vectors
from mixzoo.models.parameters.specs import ParameterTransform
from mixzoo.models.prior_scaling import (
    NONLINEAR_SCALE,
    PooledLikelihood,
    find_layout,
    fit_pooled_params,
    repeat_clusters,
)
from mixzoo.models.priors import GibbsContext, Prior, Variable, compute_normal_log_density

ROUND_TRIP_DRAWS = 64  # on which a transform is tested for being one-to-one


def create_default_prior(model: ComponentModel, rows: Array, counts: Array, fitted: Params, weights: Array) -> Prior:
    """The prior that `model` defines, or else a `GenericPrior`. The arguments are those of `HasPrior`."""
    if isinstance(model, HasPrior):
        return model.create_prior(rows, counts, fitted, weights)
    return GenericPrior.from_rows(model, rows, counts, len(weights))


def get_prior_hints(model: ComponentModel) -> dict[str, PriorHint]:
    return model.get_prior_hints() if isinstance(model, HasPriorHints) else {}


@dataclass(frozen=True, eq=False)
class GenericPrior(Prior, tag="generic.prior"):
    """Independent normals of means `location` and standard deviations `scale` on the unconstrained vector.

    The vector is that of the model's transform around `reference`, which is the same in every cluster, so that
    clusters with equal hyperparameters are exchangeable. A cluster's local coordinates are its own, then the shared.

    Attributes
    ----------
    reference
        The parameters of one cluster, without the run and cluster axes.
    cluster_indices, shared_indices
        The coordinates (cluster, coordinate) that change one cluster only, and those that change all.
    parameter_names
        The parameter that each local coordinate changes.
    """

    model: Any  # a ComponentModel, with whichever capabilities it has
    location: Array
    scale: Array
    reference: Params
    cluster_indices: Array
    shared_indices: Array
    parameter_names: tuple[str, ...]

    @classmethod
    def from_rows(cls, model: ComponentModel, rows: Array, counts: Array, n_clusters: int) -> GenericPrior:
        """A weak prior around the one-cluster fit to the encoded `rows`."""
        _validate_model(model)
        prepared_data, hints = model.prepare_data(rows), get_prior_hints(model)
        reference = fit_pooled_params(model, prepared_data, counts)

        def to_vector(transform: ParameterTransform, params: Params, count: int) -> Array:
            return transform.to_unconstrained(repeat_clusters(repeat_clusters(params, count), 1))[0]

        single = model.create_transform(repeat_clusters(reference, 1))
        likelihood = PooledLikelihood(model, prepared_data, counts, single)
        center = likelihood.shrink_estimate(*(to_vector(single, p, 1) for p in (reference, model.get_default_params())))
        single_layout, single_scale = find_layout(single, center), np.full(len(center), NONLINEAR_SCALE)
        hinted_scales = {name: hint.scale for name, hint in hints.items() if hint.scale is not None}
        indices = np.flatnonzero(single_layout.is_linear & ~np.isin(single_layout.names, list(hinted_scales)))
        single_scale[indices] = likelihood.find_scales(center, indices)

        transform = model.create_transform(repeat_clusters(reference, n_clusters))
        center_params = {name: values[0, 0] for name, values in single.from_unconstrained(center[np.newaxis]).items()}
        location = to_vector(transform, center_params, n_clusters)
        layout, scale = find_layout(transform, location), np.full(len(location), NONLINEAR_SCALE)
        # With one cluster, nothing distinguishes the shared coordinates, and nothing needs to.
        cluster_indices = np.array([np.flatnonzero(layout.clusters == cluster) for cluster in range(n_clusters)])
        shared_indices = np.flatnonzero(layout.clusters < 0)
        for name in np.unique(layout.names):
            is_named, hint = layout.names == name, hints.get(name, PriorHint(name))
            linear_scales = single_scale[single_layout.is_linear & (single_layout.names == name)]
            for cluster in range(n_clusters):
                is_local = is_named & np.isin(layout.clusters, (cluster, -1))
                if hint.scale is not None:
                    scale[is_local] = hint.scale
                elif (is_local & layout.is_linear).sum() == len(linear_scales):
                    scale[is_local & layout.is_linear] = linear_scales
            if hint.location is not None:
                location[is_named] = hint.location
        names = tuple(layout.names[np.r_[cluster_indices[0], shared_indices]].tolist())
        return cls(model, location, scale, reference, cluster_indices, shared_indices, names)

    @cached_property
    def transform(self) -> ParameterTransform:
        transform: ParameterTransform = self.model.create_transform(
            repeat_clusters(self.reference, len(self.cluster_indices))
        )
        return transform

    @cached_property
    def has_score(self) -> bool:
        return isinstance(self.model, HasScore)

    @cached_property
    def local_indices(self) -> Array:
        """The coordinates (cluster, local coordinate) on which each cluster depends."""
        return np.hstack([self.cluster_indices, np.tile(self.shared_indices, (len(self.cluster_indices), 1))])

    @cached_property
    def local_directions(self) -> Array:
        """Offsets (local coordinate, free parameter) of one `scale` along a local coordinate of every cluster."""
        directions = np.zeros((self.local_indices.shape[1], len(self.scale)))
        directions[np.arange(len(directions)), self.local_indices] = self.scale[self.local_indices]
        return directions

    @cached_property
    def independent_groups(self) -> Array:
        """The coordinates (group, coordinate) of the groups that are independent given the labels."""
        return np.arange(len(self.scale))[np.newaxis] if len(self.shared_indices) else self.cluster_indices

    def to_vector(self, params: Params) -> Array:
        """The unconstrained vectors (run, free parameter) of `params`."""
        return self.transform.to_unconstrained(params)

    def to_params(self, vector: Array) -> Params:
        """The parameters (run, cluster, ...) at `vector` (run, free parameter)."""
        params = self.transform.from_unconstrained(vector)
        return {name: np.ascontiguousarray(params[name]) for name in self.reference}

    def z_scores_to_vectors(self, z_scores: Array) -> Array:
        """The vectors at `z_scores` (run, group, coordinate), which follow `independent_groups`."""
        vectors, groups = np.empty((len(z_scores), len(self.scale))), self.independent_groups
        vectors[:, groups] = self.location[groups] + self.scale[groups] * z_scores
        return vectors

    @cached_property
    def is_one_to_one(self) -> bool:
        """False if several vectors give the same parameters, as when they differ in the sign or order of axes."""
        noise = np.random.default_rng(0).standard_normal((ROUND_TRIP_DRAWS, len(self.scale)))
        vectors = self.location + self.scale * noise
        try:
            return bool((abs(self.to_vector(self.to_params(vectors)) - vectors) < 1e-3 * self.scale).all())
        except np.linalg.LinAlgError:
            return False

    @cached_property
    def _named_coordinates(self) -> dict[str, tuple[Array, PriorHint]]:
        """The coordinates of each pair of hyperparameters: (cluster, coordinate), or (coordinate,) if shared."""
        hints, separate_count, result = get_prior_hints(self.model), self.cluster_indices.shape[1], {}
        for name in dict.fromkeys(self.parameter_names):
            hint, is_named = hints.get(name, PriorHint(f"unconstrained_{name}")), np.equal(self.parameter_names, name)
            separate, shared = (
                self.cluster_indices[:, is_named[:separate_count]],
                self.shared_indices[is_named[separate_count:]],
            )
            if separate.size:
                result[hint.name] = separate, hint
            if shared.size:
                result[f"shared_{hint.name}" if separate.size else hint.name] = shared, hint
        return result

    @property
    def hyperparameters(self) -> dict[str, Any]:
        result = {}
        for name, (indices, hint) in self._named_coordinates.items():
            result[f"{name}_location"] = hint.offset + hint.factor * self.location[indices]
            result[f"{name}_scale"] = hint.factor * self.scale[indices]
        return {name: v[0] if v.ndim == 2 and (v == v[0]).all() else v for name, v in result.items()}

    def get_hyperparameter_shape(self, name: str) -> tuple[int, ...]:
        return self._named_coordinates[name.rpartition("_")[0]][0].shape[-1:]

    def is_shared_hyperparameter(self, name: str) -> bool:
        return self._named_coordinates[name.rpartition("_")[0]][0].ndim == 1

    def with_hyperparameters(self, values: dict[str, Any]) -> Self:
        self.validate_cluster_count(len(self.cluster_indices), values)
        location, scale = self.location.copy(), self.scale.copy()
        for name, (indices, hint) in self._named_coordinates.items():
            location[indices] = (values[f"{name}_location"] - hint.offset) / hint.factor
            scale[indices] = values[f"{name}_scale"] / hint.factor
        return replace(self, location=location, scale=scale)

    def sample_params(self, shape: tuple[int, int], rng: np.random.Generator) -> Params:
        return self.to_params(rng.normal(self.location, self.scale, (shape[0], len(self.scale))))

    def compute_log_prior(self, params: Params) -> Array:
        """The density of the unconstrained vector."""
        return compute_normal_log_density(self.to_vector(params), self.location, self.scale).sum(axis=1)

    def project_to_support(self, params: Params) -> Params:
        """An estimate on the boundary of its range, where a coordinate is infinite, moves into the prior's bulk."""
        vectors = self.to_vector(params)
        z_scores = (vectors - self.location) / self.scale
        moved = np.where(abs(z_scores) < 8, vectors, self.location + 3 * self.scale * np.sign(np.nan_to_num(z_scores)))
        return self.to_params(moved)

    def create_e_step(self, context: GibbsContext, params: Params) -> EStep:
        shape = *next(iter(params.values())).shape[:2], len(context.counts)
        return LabelEStep(super().create_e_step(context, params), shape)

    def sample_conditional(self, context: GibbsContext, statistics: Array, sizes: Array, previous: Params) -> Params:
        """The chain's state is the vector, which `previous` need not determine, so the last one is stored."""
        vectors = context.adaptation_state.get("vectors")
        if vectors is None:
            vectors = self.to_vector(previous)
        else:
            pairs = [(previous[name], values) for name, values in self.to_params(vectors).items()]
            is_moved = np.any([(a != b).reshape(len(a), -1).any(axis=1) for a, b in pairs], axis=0)
            if is_moved.any():  # by a restart or a Metropolis step
                vectors = vectors.copy()
                vectors[is_moved] = self.to_vector({name: values[is_moved] for name, values in previous.items()})
        vectors = context.adaptation_state["vectors"] = sample_vectors(self, context, statistics.copy(), vectors)
        return self.to_params(vectors)

    def to_unconstrained(self, params: Params) -> Array | None:
        return self.to_vector(params) if self.is_one_to_one else None

    def from_unconstrained(self, vector: Array, n_clusters: int) -> tuple[Params, Array]:
        return self.to_params(vector), compute_normal_log_density(vector, self.location, self.scale).sum(axis=1)

    def _report_params(self, params: Params) -> xr.Dataset:
        """The identified continuous variables of `params_to_dataset`, for `params` (cluster, ...)."""
        model, dataset = self.model, self.model.params_to_dataset(params)
        excluded = model.list_unidentified_variables() if isinstance(model, HasUnidentifiedVariables) else ()
        names = [
            name
            for name, variable in dataset.data_vars.items()
            if variable.dtype.kind == "f" and "cluster" in variable.dims and name not in excluded
        ]
        reported: xr.Dataset = dataset[names].transpose("cluster", ...)
        return reported

    def get_variables(self, params: Params) -> dict[str, Variable]:
        # One call reports every draw, as further clusters, unless the model's report relates the clusters.
        name, n_clusters = next(iter(self.reference)), len(self.cluster_indices)
        shape = params[name].shape[: params[name].ndim - np.ndim(self.reference[name])]
        flat = {key: values.reshape(np.prod(shape), *values.shape[len(shape) :]) for key, values in params.items()}

        def report_draw(start: int) -> xr.Dataset:
            return self._report_params({key: values[start : start + n_clusters] for key, values in flat.items()})

        starts = range(0, int(np.prod(shape)), n_clusters)
        dataset, last = self._report_params(flat), report_draw(starts[-1])
        if not all(np.allclose(dataset[key].values[starts[-1] :], last[key].values, equal_nan=True) for key in last):
            dataset = xr.concat(list(map(report_draw, starts)), "cluster")
        return {
            str(key): Variable(tuple(map(str, array.dims[1:])), array.to_numpy().reshape(*shape, *array.shape[1:]))
            for key, array in dataset.data_vars.items()
        }

    def get_coords(self) -> dict[str, Any]:
        dataset = self._report_params(repeat_clusters(self.reference, 1))
        return {str(dim): dataset.get_index(dim) for dim in dataset.dims if dim != "cluster"}


def _validate_model(model: ComponentModel) -> None:
    name, advice = type(model).__name__.removesuffix("Model"), Advice("mz.fit", "mixzoo fit")
    if isinstance(model, HasPseudoLikelihood):
        raise MixzooError(t"{name} has no Bayesian variant, since it has no true likelihood; use {advice}.")
    for key, values in model.get_default_params().items():
        is_discrete = getattr(model.parameter_specs[key].constraint, "is_discrete", False)
        if is_discrete or np.asarray(values).dtype.kind != "f":
            raise MixzooError(
                t"{name} has no Bayesian variant, since its parameter {key!r} is discrete and it defines no"
                t" `create_prior`; use {advice}."
            )
