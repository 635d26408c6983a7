"""Fixing the basis of the random terms on the training data, and checking that their variances are identified."""

from dataclasses import replace
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Argument
from mixzoo.models.families.regression.binding import MIN_EIGENVALUE, Binding
from mixzoo.models.families.regression.growth.cross_products import CrossProducts
from mixzoo.models.families.regression.growth.model import GrowthModel
from mixzoo.models.families.regression.model import MIN_VARIANCE

MAX_RANDOM_TERMS = 12  # the E step's statistics grow with the fourth power of their number
MAX_PRODUCT_COUNT = 400  # of random terms times fixed terms; the statistics grow with its square

_RANDOM = Argument("random")


def bind_growth_model(binding: Binding, data: Any, unit_weights: Array, separate_variances: bool) -> GrowthModel:
    encoder, names = binding.encoder, binding.encoder.random_design.names
    if len(names) > MAX_RANDOM_TERMS or len(names) * len(encoder.design.names) > MAX_PRODUCT_COUNT:
        raise DataError(
            t"{_RANDOM} has {len(names)} terms and the formula {len(encoder.design.names)}; the limits are"
            t" {MAX_RANDOM_TERMS} random terms, and {MAX_PRODUCT_COUNT} for the product of the two counts."
        )
    model = GrowthModel(*binding, np.eye(len(names)), separate_variances, 1.0)
    rows, weights = encoder.encode(data)[unit_weights > 0], unit_weights[unit_weights > 0]
    fields, sizes = model.split_observed(rows)
    if sizes.max() == 1:
        raise DataError(
            t"Every unit of {encoder.group!r} has one row with a response, so random effects cannot be separated from"
            t" the residuals. Pass a long table with a row for each visit, or remove {_RANDOM}.",
            column=encoder.group,
        )
    model = replace(model, random_basis=_create_random_basis(fields.random_design, weights.repeat(sizes), names))
    units = model.prepare_data(rows)
    _check_identification(units, names)
    if not (variance := _estimate_residual_variance(units, weights)) > MIN_VARIANCE:
        raise DataError(
            t"Within every unit of {encoder.group!r}, the terms determine {encoder.variables[0]!r} exactly, so its"
            t" residual variance is 0. If it was measured once for each unit, keep one row and remove {_RANDOM}.",
            column=encoder.variables[0],
        )
    return replace(model, initial_variance=variance)


def _create_random_basis(design: Array, weights: Array, names: tuple[str, ...]) -> Array:
    triangle = np.linalg.qr(design * np.sqrt(weights / weights.sum())[:, np.newaxis], mode="r")
    scales = np.linalg.norm(triangle, axis=0)
    _, singular_values, axes = np.linalg.svd(triangle / np.where(scales > 0, scales, 1))
    if len(triangle) < len(names) or singular_values[-1] < MIN_EIGENVALUE:
        dependent = [name for name, loading in zip(names, axes[-1], strict=True) if abs(loading) > 1e-4]
        raise DataError(
            t"The terms {format_values(dependent)} of {_RANDOM} are collinear, so their covariance is not determined."
            t" Remove one, or centre a variable before taking its powers."
        )
    return np.asarray(np.linalg.inv(triangle * np.sign(triangle.diagonal())[:, np.newaxis]))


def _check_identification(units: CrossProducts, names: tuple[str, ...]) -> None:
    """The units' covariances ZDZ' + s²I are linear in (D, s²), so the Gram matrix of that map must be nonsingular."""
    count, products = len(names), units.random_products
    gram = np.empty((count**2 + 1, count**2 + 1))
    gram[:-1, :-1] = (products @ products.T).reshape((count,) * 4).swapaxes(1, 2).reshape(count**2, count**2)
    gram[-1] = gram[:, -1] = np.r_[products.sum(axis=1), units.observation_counts.sum()]
    pairs = np.eye(count**2).reshape(count, count, -1)
    symmetric = (pairs + pairs.swapaxes(0, 1))[np.triu_indices(count)]
    basis = np.block([[symmetric, np.zeros((len(symmetric), 1))], [np.zeros(count**2), np.ones(1)]])
    eigenvalues = np.linalg.eigvalsh(basis @ gram @ basis.T)
    if eigenvalues[0] < MIN_EIGENVALUE * eigenvalues[-1]:
        raise DataError(
            t"The covariance of the terms {format_values(names)} of {_RANDOM} and the residual variance are not"
            t" identified: the units have too few distinct visits (at most {int(units.observation_counts.max())}"
            t" rows), or a term does not vary within units. Remove a random term."
        )


def _estimate_residual_variance(units: CrossProducts, weights: Array) -> float:
    """That of a regression with fixed effects by unit; or half the response's variance, if that has no residual."""
    count, size = units.factors.shape[:2]
    within = (units.within @ weights).reshape(size - count, -1)
    degrees = np.maximum(units.observation_counts - count, 0)
    if degrees.sum() < len(within):
        return 0.5
    ridge = 1e-15 * (units.observation_counts @ weights) * np.eye(len(within) - 1)  # for terms that Z spans
    residual = within[-1, -1] - within[-1, :-1] @ np.linalg.solve(within[:-1, :-1] + ridge, within[:-1, -1])
    return float(residual / (degrees @ weights))
