"""The exact likelihood of linear mixed models, and their expected statistics.

A unit has the covariance V = ZLL'Z' + s²I, where s² is the residual variance, and the residuals Yc for the contrast
c = (-β, 1). Its random effects are Lu, where u is standard normal; given the responses, u has mean L'Z'V⁻¹Yc and
covariance I - L'Z'V⁻¹ZL.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.models.component import EStep
from mixzoo.models.families.regression.growth.cross_products import CrossProducts


class MixedParams(NamedTuple):
    """Arrays (run, cluster, ...). If the clusters share `factors` and `variances`, that axis has length 1."""

    contrasts: Array  # c
    factors: Array  # L
    variances: Array  # s²


class MixedStatistics(NamedTuple):
    """Sums (run, cluster, ...) over the units, weighted by their memberships.

    The last three are the E step's parameters times the cluster size, so that acceleration extrapolates them too.
    """

    observation_counts: Array
    square_sums: Array  # of the observations' memberships
    products: Array  # Y'V⁻¹Y
    score_products: Array  # (random term, column, random term, column): Z'V⁻¹Y times itself
    random_information: Array  # Z'V⁻¹Z
    curvatures: Array  # (random term, random term, effect, effect): Z'Z times E[uu']
    contrasts: Array
    factors: Array
    variances: Array

    @classmethod
    def from_array(cls, statistics: Array, random_count: int, column_count: int) -> MixedStatistics:
        q, m = random_count, column_count
        shapes = (), (), (m, m), (q, m, q, m), (q, q), (q, q, q, q), (m,), (q, q), ()
        arrays, start = [], 0
        for shape, size in zip(shapes, (1, 1, m * m, (q * m) ** 2, q * q, q**4, m, q * q, 1), strict=True):
            arrays.append(statistics[..., start : start + size].reshape(statistics.shape[:2] + shape))
            start += size
        return cls(*arrays)

    def sum_score_products(self, contrasts: Array) -> Array:
        """The sum (run, cluster, random term, random term) of the outer products of Z'V⁻¹Yc."""
        partial = np.vecdot(self.score_products, contrasts[:, :, np.newaxis, np.newaxis, np.newaxis])
        return np.asarray(np.vecmat(contrasts[:, :, np.newaxis], partial))

    def sum_quadratic_forms(self, contrasts: Array) -> Array:
        """The sum (run, cluster) of c'Y'V⁻¹Yc."""
        return np.asarray(np.vecdot(np.matvec(self.products, contrasts), contrasts))


class WhitenedUnits:
    """Units under a batch of parameters. Arrays are shaped (run, cluster, ..., unit), as in `MixedParams`."""

    def __init__(self, units: CrossProducts, params: MixedParams) -> None:
        self.units, self.params, count = units, params, len(units.factors)
        loadings = params.factors.mT[:, :, np.newaxis] @ units.factors[:, :count]  # RL
        covariances = np.einsum("rkaji,rkbji->rkabi", loadings, loadings)
        whitened = np.empty((*params.variances.shape, *units.factors.shape))
        whitened[:], variances = units.factors, params.variances[..., np.newaxis]
        self.log_determinants = (units.observation_counts - count) * np.log(variances)
        # Cholesky's elimination for all units at once, which is faster than a LAPACK call for each small matrix.
        for j in range(count):
            pivots = np.maximum(covariances[:, :, j, j], 0) + variances
            self.log_determinants += np.log(pivots)
            for row in range(j + 1, count):
                multipliers = (covariances[:, :, row, j] / pivots)[:, :, np.newaxis]
                covariances[:, :, row] -= multipliers * covariances[:, :, j]
                whitened[:, :, row] -= multipliers * whitened[:, :, j]
            whitened[:, :, j] *= (1 / np.sqrt(pivots))[:, :, np.newaxis]
        self.whitened, self.columns = whitened, whitened[:, :, :, count:]
        self.residuals = (params.contrasts[:, :, np.newaxis, np.newaxis] @ self.columns)[:, :, :, 0]

    def compute_log_density(self) -> Array:
        contrasts = self.params.contrasts
        outer = contrasts[..., np.newaxis] * (contrasts / self.params.variances[..., np.newaxis])[:, :, np.newaxis]
        values = outer.reshape(*contrasts.shape[:2], -1) @ self.units.within
        values += np.einsum("rkji,rkji->rki", self.residuals, self.residuals)
        values += self.log_determinants + np.log(2 * np.pi) * self.units.observation_counts
        return np.asarray(-0.5 * values)

    @cached_property
    def random_products(self) -> Array:
        """Z'V⁻¹[Z Y], shaped (run, cluster, random term, random term + column, unit)."""
        return np.asarray(
            np.einsum("rkjai,rkjbi->rkabi", self.whitened[:, :, :, : len(self.units.factors)], self.whitened)
        )

    def predict_standardized_effects(self) -> Array:
        """The conditional means (run, cluster, effect, unit) of u."""
        products = self.random_products[:, :, :, len(self.units.factors) :]
        scores = (self.params.contrasts[:, :, np.newaxis, np.newaxis] @ products)[:, :, :, 0]
        return np.asarray(self.params.factors.mT @ scores)

    def sum_statistics(self, memberships: Array) -> MixedStatistics:
        """The matrices may be flattened."""
        units, (contrasts, factors, variances), count = self.units, self.params, len(self.units.factors)
        shape, size, weights = memberships.shape[:2], memberships.shape[2], memberships[:, :, np.newaxis]
        products = (memberships @ units.within.T).reshape(*shape, contrasts.shape[2], -1)
        products /= variances[..., np.newaxis, np.newaxis]
        for j in range(count):
            products += (self.columns[:, :, j] * weights) @ self.columns[:, :, j].mT
        information = self.random_products[:, :, :, :count].reshape(*variances.shape, -1, size)
        scores = self.random_products[:, :, :, count:].reshape(*variances.shape, -1, size)
        effects, weighted = self.predict_standardized_effects(), units.random_products * weights
        squares = (effects[:, :, np.newaxis] * effects[:, :, :, np.newaxis]).reshape(*shape, -1, size)
        curvatures, explained = ((weighted @ x.mT).reshape(*shape, -1, count, count) for x in (squares, information))
        curvatures += (memberships @ units.random_products.T)[..., np.newaxis, np.newaxis] * np.eye(count)
        curvatures -= factors.mT[:, :, np.newaxis] @ explained @ factors[:, :, np.newaxis]
        sizes = memberships.sum(axis=2)
        return MixedStatistics(
            memberships @ units.observation_counts,
            np.square(memberships) @ units.observation_counts,
            products,
            (scores * weights) @ scores.mT,
            np.matvec(information, memberships),
            curvatures,
            sizes[..., np.newaxis] * contrasts,
            sizes[..., np.newaxis, np.newaxis] * factors,
            sizes * variances,
        )


class GrowthEStep(EStep):
    """`log_scale` is the logarithm of the number by which the response was divided."""

    is_divisible = True

    def __init__(self, units: CrossProducts, params: MixedParams, log_scale: float) -> None:
        self.units, self.params, self.log_scale = units, params, log_scale
        self._chunk: tuple[slice, WhitenedUnits] | None = None
        self._statistics: Array | float = 0.0

    def _whiten_units(self, span: slice) -> WhitenedUnits:
        if self._chunk is None or self._chunk[0] != span:
            self._chunk = span, WhitenedUnits(self.units.take(span), self.params)
        return self._chunk[1]

    def compute_log_density(self, span: slice) -> Array:
        values = self._whiten_units(span).compute_log_density()
        values -= self.log_scale * self.units.observation_counts[span]
        return values

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        sums = self._whiten_units(span).sum_statistics(memberships)
        self._statistics += np.concatenate([array.reshape(*array.shape[:2], -1) for array in sums], axis=2)

    def get_statistics(self) -> Array:
        return np.asarray(self._statistics)
