"""The E and M steps of `SparseCurves`.

A curve is x = B Θ u + noise, where B is the basis at its times, Θ holds a cluster's mean and loadings, and the
terms are u = (1, z) with z standard normal. The joint log-density of x and z is -u'Qu / 2, where the quadratic form
Q is linear in the curve's `CrossProducts`. So an E step is a matrix product, a small kernel and another product.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from mixzoo.core.arrays import Array, Params
from mixzoo.models.component import EStep
from mixzoo.models.families.functional.sparse_curves.cross_products import CrossProducts
from mixzoo.models.families.functional.sparse_curves.kernels import (
    compute_weighted_moments,
    solve_loadings,
    sweep_forms,
)
from mixzoo.models.families.functional.sparse_curves.penalty import estimate_expansion


@cache
def _get_packed_indices(n_terms: int) -> tuple[Array, Array, Array]:
    """The row and the column of each packed entry, and the packed index of each (row, column)."""
    rows, columns = np.tril_indices(n_terms)
    entries = np.empty((n_terms, n_terms), int)
    entries[rows, columns] = entries[columns, rows] = np.arange(len(rows))
    return rows, columns, entries


class SparseCurvesEStep(EStep):
    """The statistics are the packed second moments of u, times each feature. `spans` are the channels' coordinates."""

    def __init__(self, products: CrossProducts, spans: Sequence[slice], params: Params, scale: Array) -> None:
        self.features, self.batch_shape = products.features, params["noise"].shape[:2]
        self.n_terms = params["loadings"].shape[3]
        noise = params["noise"].reshape(-1, len(spans))
        n_components = len(noise)
        loadings = params["loadings"].reshape(n_components, -1, self.n_terms)
        rows, columns, entries = _get_packed_indices(self.n_terms)
        coefficients = np.empty((n_components, len(rows), len(self.features)))  # of each feature in each entry of Q
        for c, (span, features, expansion) in enumerate(zip(spans, products.spans, products.expansions, strict=True)):
            weights = np.zeros((n_components, self.n_terms, 1 + span.stop - span.start))  # of [x B] in the residual
            weights[:, 0, 0], weights[..., 1:] = -1, loadings[:, span].mT
            outer = np.einsum("cea,ceb->ceab", weights[:, rows] / noise[:, c, None, None], weights[:, columns])
            flat_coefficients = outer.reshape(-1, expansion.shape[1]) @ expansion.T
            coefficients[..., features] = flat_coefficients.reshape(n_components, len(rows), -1)
            coefficients[:, 0, features.start + 1] = np.log(2 * np.pi * noise[:, c] * scale[c] ** 2)  # per point
        coefficients[:, entries.diagonal()[1:], 0] += 1  # the prior of z
        self.coefficients = coefficients.reshape(-1, len(self.features))
        self.sums = np.zeros(self.coefficients.shape)
        self._cached_span: slice | None = None
        self._swept_forms: Array = np.empty(0)

    def compute_log_density(self, span: slice) -> Array:
        features = self.features[:, span]
        n_components, n_rows = self.batch_shape[0] * self.batch_shape[1], features.shape[1]
        forms = (self.coefficients @ features).reshape(n_components, -1, n_rows)
        determinants = np.empty((n_components, n_rows))
        sweep_forms(forms, self.n_terms, determinants)
        self._cached_span, self._swept_forms = span, forms
        log_density = np.log(determinants, out=determinants)
        log_density += forms[:, 0]
        log_density *= -0.5
        return log_density.reshape(*self.batch_shape, -1)

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        if self._cached_span != span:
            self.compute_log_density(span)
        moments = self._swept_forms
        self._cached_span, self._swept_forms = None, np.empty(0)  # the kernel overwrites the forms
        compute_weighted_moments(moments, self.n_terms, memberships.reshape(len(moments), -1))
        self.sums += moments.reshape(len(self.sums), -1) @ self.features[:, span].T

    def get_statistics(self) -> Array:
        return self.sums.reshape(*self.batch_shape, -1)


def estimate_params(
    products: CrossProducts, spans: Sequence[slice], penalties: Sequence[Array], statistics: Array, previous: Params
) -> Params:
    """Increase the expected log-likelihood minus tr(Θ'PΘ) / 2, with each channel's P in `penalties`."""
    batch_shape, n_terms = statistics.shape[:2], previous["loadings"].shape[3]
    sums = statistics.reshape(batch_shape[0] * batch_shape[1], -1, len(products.features))
    previous_loadings = previous["loadings"].reshape(len(sums), -1, n_terms)
    loadings, noise, rss = np.empty(previous_loadings.shape), np.empty(previous["noise"].shape), np.empty(len(sums))
    entries, penalty_forms = _get_packed_indices(n_terms)[2], np.zeros((len(sums), n_terms, n_terms))
    for c, (span, features, penalty) in enumerate(zip(spans, products.spans, penalties, strict=True)):
        point_counts, previous_noise = sums[:, 0, features.start + 1].copy(), previous["noise"][..., c].ravel()
        matrices = products.expand_features(c, sums)
        matrices[:, entries.diagonal(), 1:, 1:] += np.multiply.outer(previous_noise, penalty)[:, np.newaxis]
        loadings[:, span] = solve_loadings(matrices, point_counts, previous_loadings[:, span].copy(), rss)
        channel_forms = loadings[:, span].mT @ penalty @ loadings[:, span]
        penalty_forms += channel_forms
        rss -= previous_noise * channel_forms.trace(0, 1, 2)
        pooled_noise = rss.reshape(batch_shape).sum(axis=1) / point_counts.reshape(batch_shape).sum(axis=1)
        noise[..., c] = pooled_noise[:, np.newaxis]
    # Parameter expansion: absorbing the mean and covariance of z into the loadings speeds up convergence greatly.
    shape, sizes = (*batch_shape, n_terms, n_terms), sums[:, :1, :1]
    expansion = estimate_expansion((sums[:, entries, 0] / sizes).reshape(shape), (penalty_forms / sizes).reshape(shape))
    return {
        "loadings": loadings.reshape(*batch_shape, -1, n_terms) @ expansion,
        "noise": np.where(noise < 0, np.nan, noise.clip(1e-8)),
    }


def compute_score(products: CrossProducts, spans: Sequence[slice], statistics: Array, params: Params) -> Params:
    """The gradient of the expected log-likelihood, without the penalty."""
    batch_shape, n_terms = statistics.shape[:2], params["loadings"].shape[3]
    sums, entries = statistics.reshape(*batch_shape, -1, len(products.features)), _get_packed_indices(n_terms)[2]
    score = {name: np.empty(values.shape) for name, values in params.items()}
    for c, (span, features) in enumerate(zip(spans, products.spans, strict=True)):
        weights = np.zeros((*batch_shape, n_terms, 1 + span.stop - span.start))  # of [x B] in the residual
        weights[..., 0, 0], weights[..., 1:] = -1, params["loadings"][:, :, span].mT
        residual_moments = np.einsum("rkijab,rkjb->rkia", products.expand_features(c, sums)[:, :, entries], weights)
        noise, rss = params["noise"][..., c], (residual_moments * weights).sum(axis=(2, 3))
        score["loadings"][:, :, span] = -residual_moments[..., 1:].mT / noise[..., np.newaxis, np.newaxis]
        score["noise"][..., c] = (rss / noise - sums[:, :, 0, features.start + 1]) / (2 * noise)
    return score
