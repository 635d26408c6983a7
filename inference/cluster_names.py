"""Renaming and reordering the clusters of a fit."""

import numbers
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mixzoo.core.errors import MixzooError
from mixzoo.core.formatting import format_values, to_python_scalar
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.standard_errors.result import LOG_ODDS_PARAMETER, StandardErrors
from mixzoo.models.e_steps.scoring import LabelConstraints
from mixzoo.models.noise import NOISE_LABEL

if TYPE_CHECKING:
    from mixzoo.inference.results import Fit


@dataclass(frozen=True, eq=False)
class ReorderedData(EncodedData):
    """Training data whose known labels refer to clusters that are now in `cluster_order`."""

    cluster_order: tuple[int, ...] = ()

    def get_label_constraints(self, n_clusters: int) -> LabelConstraints | None:
        constraints = super().get_label_constraints(n_clusters)
        if constraints is None or n_clusters != len(self.cluster_order):
            return constraints
        return LabelConstraints(constraints.classes, np.take(constraints.allowed, self.cluster_order, axis=1))


def resolve_cluster_names(fit: "Fit", names: Any) -> tuple[Hashable, ...]:  # noqa: UP037
    """The validated new name of each cluster, from a list of all or a mapping of some."""
    if isinstance(names, Mapping):
        indices = _find_cluster_indices(fit.clusters, list(names), "names")
        replacements = dict(zip(indices, names.values(), strict=True))
        new_names = {index: to_python_scalar(name) for index, name in replacements.items()}
    else:
        new_names = dict(enumerate(_read_list("names", names, fit.n_clusters)))
    for name in new_names.values():
        if not (name.strip() if isinstance(name, str) else isinstance(name, numbers.Integral)):
            raise MixzooError(f"names has {name!r}; use nonblank text or an integer.", parameter="names", value=name)
        if name == NOISE_LABEL or (fit.model.noise and name in ("noise", str(NOISE_LABEL))):
            raise MixzooError(
                f"names has {name!r}, which is reserved for noise and unknown labels; use another name.",
                parameter="names",
                value=name,
            )
    clusters = tuple(new_names.get(index, name) for index, name in enumerate(fit.clusters))
    # Outputs compare names both by value and as text.
    if duplicates := _find_duplicates(clusters) or _find_duplicates([str(name) for name in clusters]):
        raise MixzooError(
            f"names gives several clusters the name {format_values(duplicates)}; each needs a distinct name.",
            parameter="names",
        )
    return clusters


def resolve_cluster_order(fit: "Fit", order: Any) -> list[int]:  # noqa: UP037
    """The index of each cluster that `order` names, validated to be a permutation."""
    names = _read_list("order", order, fit.n_clusters)
    indices = _find_cluster_indices(fit.clusters, names, "order")
    if duplicates := _find_duplicates(names):
        raise MixzooError(
            f"order repeats {format_values(duplicates)}; list each of {format_values(fit.clusters)} once.",
            parameter="order",
        )
    return indices


def rename_clusters(fit: "Fit", clusters: tuple[Hashable, ...]) -> "Fit":  # noqa: UP037
    errors = fit.stored_standard_errors
    if isinstance(errors, StandardErrors):
        names = dict(zip(fit.clusters, clusters, strict=True))
        errors = replace(errors, keys=errors.keys.assign(cluster=[names[name] for name in errors.keys["cluster"]]))
    return replace(fit, clusters=clusters, stored_standard_errors=errors)


def permute_clusters(fit: "Fit", indices: Sequence[int]) -> "Fit":  # noqa: UP037
    """A copy of `fit` whose cluster k is the cluster at `indices[k]`. Any noise stays last."""
    clusters = tuple(fit.clusters[index] for index in indices)
    cluster_order = tuple(int(index) for index in np.take(fit.cluster_order or range(fit.n_clusters), indices))
    training_data, errors = fit.training_data, fit.stored_standard_errors
    if training_data is not None:
        training_data = apply_cluster_order(training_data, cluster_order)
    if isinstance(errors, StandardErrors):
        errors = _sort_standard_errors(errors, clusters, has_new_reference=indices[0] != 0)
    return replace(
        fit,
        clusters=clusters,
        cluster_order=cluster_order,
        param_batch=fit.param_batch.reorder(np.array([indices])),
        **fit.permute_rows([*indices, *range(fit.n_clusters, fit.component_count)]),
        training_data=training_data,
        stored_standard_errors=errors,
        problems=tuple((None if k is None else indices.index(k), clause) for k, clause in fit.problems),
    )


def _sort_standard_errors(
    errors: StandardErrors, clusters: tuple[Hashable, ...], has_new_reference: bool
) -> StandardErrors | None:
    """`errors` with each parameter's rows in the order of `clusters`; None if its log-odds no longer apply."""
    if has_new_reference and (errors.keys["parameter"] == LOG_ODDS_PARAMETER).any():
        return None
    positions = {name: index for index, name in enumerate(clusters)}
    parameter_indices = pd.factorize(errors.keys["parameter"])[0]
    rows = np.lexsort([[positions[name] for name in errors.keys["cluster"]], parameter_indices])
    return replace(
        errors,
        keys=errors.keys.iloc[rows].reset_index(drop=True),
        estimates=errors.estimates[rows],
        factor=errors.factor[rows],
        ranges=errors.ranges[:, rows],
        statuses=errors.statuses[rows],
    )


def restore_fitted_order(fit: "Fit") -> "Fit":  # noqa: UP037
    """`fit` with its clusters in the order in which they were fitted, to which known labels refer."""
    return fit if fit.cluster_order is None else permute_clusters(fit, np.argsort(fit.cluster_order).tolist())


def apply_cluster_order(training_data: EncodedData, cluster_order: tuple[int, ...] | None) -> EncodedData:
    """`training_data` for a fit that has this `cluster_order`."""
    if cluster_order is None or training_data.labels is None:
        return training_data
    values = {field.name: getattr(training_data, field.name) for field in fields(EncodedData)}
    return ReorderedData(**values, cluster_order=cluster_order)


def _read_list(parameter: str, values: Any, expected_count: int) -> list[Any]:
    if not pd.api.types.is_list_like(values) or isinstance(values, Set | Mapping):
        raise MixzooError(f"{parameter} must be a list of cluster names, not {values!r}.", parameter=parameter)
    entries = [to_python_scalar(value) for value in values]
    if len(entries) != expected_count:
        raise MixzooError(
            f"{parameter} has {len(entries)} entries; give one for each of the {expected_count} clusters.",
            parameter=parameter,
        )
    return entries


def _find_cluster_indices(clusters: tuple[Hashable, ...], names: list[Any], parameter: str) -> list[int]:
    indices = {name: index for index, name in enumerate(clusters)}
    for name in names:
        if not isinstance(name, Hashable) or name not in indices:
            raise MixzooError(
                f"{parameter} has {to_python_scalar(name)!r}, which is not one of the clusters"
                f" {format_values(clusters)}.",
                parameter=parameter,
                value=name,
            )
    return [indices[name] for name in names]


def _find_duplicates(values: Sequence[Hashable]) -> list[Hashable]:
    return [value for value, count in Counter(values).items() if count > 1]
