"""A curve's sufficient statistics for a linear model: the cross products of its values x and its design matrix B.

Many entries of [x B]'[x B] are the same for every curve: splines with disjoint supports give zeros, and B'B is
constant if all curves have the same times. Only the other entries are stored, as features.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.models.families.functional.basis import Basis, BSplineBasis
from mixzoo.models.families.functional.projection import evaluate_padded_design, iterate_chunks, orthonormalize_basis


class CrossProducts(NamedTuple):
    """A curve's [x B]'[x B] in channel c, with B orthonormal, is ``features[spans[c]] @ expansions[c]``.

    A channel's first two features are the constant 1 and the number of points.
    """

    features: Array  # (feature, curve)
    spans: list[slice]
    expansions: list[Array]  # (feature, (1 + function) x (1 + function))

    @classmethod
    def from_observations(
        cls, bases: Sequence[Basis], times: Array, values: Array, location: Array, scale: Array
    ) -> CrossProducts:
        """For `times` (curve, point) and x = (values - location) / scale, with `values` (curve, channel, point)."""
        layouts = [_ChannelLayout(basis, times, values[:, c]) for c, basis in enumerate(bases)]
        offsets = np.cumsum([0, *(layout.n_features for layout in layouts)])
        spans = [slice(*offsets[c : c + 2]) for c in range(len(bases))]
        features = np.ones((offsets[-1], len(times)))
        for c, layout in enumerate(layouts):
            for rows in iterate_chunks(len(times), 8 * layout.basis.n * max(layout.basis.n, times.shape[1])):
                standardized = (values[rows, c] - location[c]) / scale[c]
                features[spans[c], rows][1:] = layout.compute_features(times[rows], standardized).T
        return cls(features, spans, [layout.create_expansion() for layout in layouts])

    def expand_features(self, channel: int, features: Array) -> Array:
        """[x B]'[x B] for the `features` (..., feature) of curves, or for sums of them."""
        expansion, selected = self.expansions[channel], features[..., self.spans[channel]]
        matrices = selected.reshape(-1, len(expansion)) @ expansion
        return matrices.reshape(*selected.shape[:-1], -1, round(expansion.shape[1] ** 0.5))


class _ChannelLayout:
    """The entries of one channel's [x B]'[x B] that vary between curves."""

    def __init__(self, basis: Basis, times: Array, values: Array) -> None:
        self.basis, self.coefficients = basis, orthonormalize_basis(basis).coefficients
        # Splines are orthonormalized last, to keep their zeros. Other bases can be too ill-conditioned for that.
        self.has_local_support = isinstance(basis, BSplineBasis)
        is_observed = ~np.isnan(values)
        has_common_times = (
            len(values) > 0 and (is_observed == is_observed[0]).all() and ((times == times[0]) | ~is_observed).all()
        )
        self.common_design = (
            self._evaluate_design(np.where(is_observed[0], times[0], np.nan)) if has_common_times else None
        )
        is_varying = np.ones((basis.n + 1, basis.n + 1), bool)
        is_varying[1:, 1:] = False if has_common_times else (basis.gram() != 0) | (not self.has_local_support)
        self.rows, self.columns = np.nonzero(np.triu(is_varying))
        self.n_features = 2 + len(self.rows)

    def _evaluate_design(self, times: Array) -> Array:
        design = evaluate_padded_design(self.basis.evaluate, times)
        return design if self.has_local_support else design @ self.coefficients

    def compute_features(self, times: Array, values: Array) -> Array:
        """All features (curve, feature) except the constant: the number of points, x'x, x'B and the entries of B'B."""
        is_observed = ~np.isnan(values)
        values = np.where(is_observed, values, 0)
        point_counts, square_sums = is_observed.sum(axis=1), np.einsum("it,it->i", values, values)
        if self.common_design is not None:
            return np.column_stack([point_counts, square_sums, values @ self.common_design])
        design, is_gram_entry = self._evaluate_design(np.where(is_observed, times, np.nan)), self.rows > 0
        gram_entries = (design.mT @ design)[:, self.rows[is_gram_entry] - 1, self.columns[is_gram_entry] - 1]
        return np.column_stack([point_counts, square_sums, (values[:, np.newaxis] @ design)[:, 0], gram_entries])

    def create_expansion(self) -> Array:
        size, features = self.basis.n + 1, np.arange(2, self.n_features)
        expansion = np.zeros((self.n_features, size, size))
        expansion[features, self.rows, self.columns] = expansion[features, self.columns, self.rows] = 1
        if self.common_design is not None:
            expansion[0, 1:, 1:] = self.common_design.T @ self.common_design
        if self.has_local_support:
            expansion[:, :, 1:] = expansion[:, :, 1:] @ self.coefficients
            expansion[:, 1:] = self.coefficients.T @ expansion[:, 1:]
        return expansion.reshape(self.n_features, -1)
