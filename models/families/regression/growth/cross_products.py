"""Each unit's observations, reduced to arrays whose size does not depend on their number.

Let Y = [X y] hold a unit's terms and response, and let Z = QR be its random terms. The covariance ZDZ' + s²I is
RDR' + s²I on the columns of Q and s²I on their complement, so the likelihood needs only R, Q'Y and Y'(I - QQ')Y.
"""

from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array


class CrossProducts(NamedTuple):
    """Units are along the last axis. A column is one of Y."""

    factors: Array  # (random term, random term + column, unit): [R Q'Y]
    within: Array  # (column * column, unit): Y'(I - QQ')Y
    random_products: Array  # (random term * random term, unit): Z'Z
    observation_counts: Array

    @classmethod
    def from_columns(cls, columns: Array, random_count: int) -> CrossProducts:
        """`columns` (unit, observation, column) is [Z X y]. An observation that has a NaN is left out."""
        is_observed, count = ~np.isnan(columns).any(axis=2), random_count
        columns = np.where(is_observed[..., np.newaxis], columns, 0)
        triangles = np.linalg.qr(np.pad(columns, [(0, 0), (0, max(count - columns.shape[1], 0)), (0, 0)]), mode="r")
        random, complement = triangles[:, :count, :count], triangles[:, count:, count:]
        within, random_products = (
            (matrix.mT @ matrix).reshape(len(matrix), matrix.shape[2] ** 2).T.copy() for matrix in (complement, random)
        )
        factors = np.moveaxis(triangles[:, :count], 0, 2).copy()
        return cls(factors, within, random_products, is_observed.sum(axis=1, dtype=float))

    def take(self, span: slice) -> CrossProducts:
        return CrossProducts(*(array[..., span] for array in self))
