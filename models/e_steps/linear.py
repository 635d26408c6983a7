"""The E step of any model whose log-density is linear in features of the row."""

from collections.abc import Callable

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.threads import map_in_threads
from mixzoo.models.component import EStep

MAX_CACHED_VALUES = 2**22
CHUNK_ROWS = 8192  # of a large table, whose features are computed at once


class FeatureCache:
    """The features (row, feature) that `compute_features` derives from `rows`, indexed by a slice of rows.

    They are computed once if they fit in `MAX_CACHED_VALUES` or three times the size of `rows`, else on each access.
    """

    def __init__(self, rows: Array, compute_features: Callable[[Array], Array], width: int) -> None:
        self.rows, self.compute_features, self.n_features = rows, compute_features, width
        is_cacheable = len(rows) * width <= max(MAX_CACHED_VALUES, 3 * rows.size)
        self._cached = self._compute_all() if is_cacheable else None

    def _compute_all(self) -> Array:
        if len(self.rows) <= 2 * CHUNK_ROWS:
            return self.compute_features(self.rows)
        features = np.empty((len(self.rows), self.n_features))

        def fill_chunk(start: int) -> None:
            features[start : start + CHUNK_ROWS] = self.compute_features(self.rows[start : start + CHUNK_ROWS])

        map_in_threads(fill_chunk, range(0, len(self.rows), CHUNK_ROWS))
        return features

    def __getitem__(self, span: slice) -> Array:
        return self.compute_features(self.rows[span]) if self._cached is None else self._cached[span]


class LinearEStep(EStep):
    """The log-density is `coefficients` (run, cluster, feature) times the features. Their sums are the statistics."""

    is_divisible = True

    def __init__(self, features: FeatureCache, coefficients: Array) -> None:
        self.features, self.shape = features, coefficients.shape
        self.coefficients = coefficients.reshape(-1, self.shape[2])
        self.sums = np.zeros(self.coefficients.shape)
        self._last_chunk: tuple[slice, Array] | None = None

    def get_features(self, span: slice) -> Array:
        """The features of the rows in `span`, which are retained between the density and the statistics."""
        if self._last_chunk is None or self._last_chunk[0] != span:
            self._last_chunk = span, self.features[span]
        return self._last_chunk[1]

    def compute_log_density(self, span: slice) -> Array:
        return (self.coefficients @ self.get_features(span).T).reshape(*self.shape[:2], -1)

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        # For a small result, `@` holds the interpreter lock and `np.dot` does not.
        self.sums += np.dot(memberships.reshape(len(self.sums), -1), self.get_features(span))

    def get_statistics(self) -> Array:
        return self.sums.reshape(self.shape)
