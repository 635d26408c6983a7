"""Links for Gaussian and Student t clusters (Biernacki, Beninel and Bretagnolle 2002).

A new row of cluster k is distributed as m + D_k (X - m) + b_k, where X is a source row of that cluster and D_k is
diagonal and positive. Scaling about the source's mean m makes every link independent of the columns' origins.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.inference.adaptation.base import LinkedModel, Objective
from mixzoo.models.component import MStepOptions
from mixzoo.models.families.gaussian.model import GaussianModel
from mixzoo.models.families.gaussian.statistics import compute_scatter
from mixzoo.models.families.gaussian.student import kernels
from mixzoo.models.families.gaussian.student.model import StudentTModel
from mixzoo.models.families.gross_outliers import clip_to_fences
from mixzoo.models.families.numeric import compute_location_and_scale
from mixzoo.models.parameters.labels import create_index

MIN_CLUSTER_SIZE = 5.0  # rows of a cluster that has scales of its own, as for `Gaussian`
MIN_SCALE = 1e-6  # below, the squares of the standardized deviations approach rounding error


@dataclass(frozen=True, eq=False)
class LinkedGaussianModel(LinkedModel, GaussianModel, tag="adaptation.gaussian"):
    """`source_location` is a cluster's mean minus m, `source_center`. `source_spread` is its covariance or variance."""

    @classmethod
    def from_source(cls, model: GaussianModel, params: Params, sizes: Array) -> tuple[LinkedModel, Params]:
        linked = cls.from_model(model, covariance_type="VVI" if model.is_diagonal else "VVV")
        center = np.broadcast_to(sizes @ params["mean"] / sizes.sum(), params["mean"].shape)
        source = {name: values for name, values in params.items() if name in linked.parameter_specs}
        return linked, source | {
            "source_center": center,
            "source_location": params["mean"] - center,
            "source_spread": params[linked.spread_name],
        }

    @property
    def spread_name(self) -> str:
        return "variance" if self.is_diagonal else "covariance"

    @cached_property
    def is_scale(self) -> Array:
        return np.repeat([True, False], len(self.columns))

    def _split_entries(self, entries: Array) -> tuple[Array, Array]:
        return entries[..., : len(self.columns)], entries[..., len(self.columns) :]

    def apply_link(self, params: Params, entries: Array) -> Params:
        log_scales, shifts = self._split_entries(entries)
        scales = np.exp(log_scales)
        factors = scales**2 if self.is_diagonal else scales[..., np.newaxis] * scales[..., np.newaxis, :]
        means = params["source_center"] + scales * params["source_location"] + shifts
        return params | {"link": entries, "mean": means, self.spread_name: factors * params["source_spread"]}

    def get_weight_sums(self, statistics: Array, sizes: Array) -> Array:
        """The sum (run, cluster) of the weights under which the moments were accumulated."""
        return sizes

    def create_objective(self, prepared_data: Any, statistics: Array, sizes: Array, params: Params) -> Objective:
        """With v = (x - m - b) / D, a row contributes -ln |D| - (v - location)' precision (v - location) / 2."""
        count, identity, locations = len(self.columns), np.eye(len(self.columns)), params["source_location"]
        sums, weight_sums = statistics[..., :count], self.get_weight_sums(statistics, sizes)
        if self.is_diagonal:
            products = statistics[..., count : 2 * count, np.newaxis] * identity
            precisions = identity / params["source_spread"][..., np.newaxis]
        else:
            products, precisions = statistics[..., count : count * (count + 1)], np.linalg.inv(params["source_spread"])
        natural_means = np.matvec(precisions, locations)

        def compute_moments(entries: Array) -> tuple[Array, Array, Array]:
            """1 / D, the sums of v, and the entrywise product of the precision and the sums of v v'."""
            log_scales, shifts = self._split_entries(entries)
            factors, origins = np.exp(-log_scales), params["source_center"] + shifts
            scatter = compute_scatter(origins, sums, products, weight_sums)
            squares = precisions * scatter * factors[..., np.newaxis] * factors[..., np.newaxis, :]
            return factors, factors * (sums - weight_sums[..., np.newaxis] * origins), squares

        def evaluate(entries: Array) -> Array:
            _, totals, squares = compute_moments(entries)
            terms = totals * natural_means - squares.sum(axis=3) / 2 - sizes[..., np.newaxis] * entries[..., :count]
            return np.asarray(terms.sum(axis=(1, 2)))

        factors, totals, squares = compute_moments(params["link"])
        scale_gradient = squares.sum(axis=3) - totals * natural_means - sizes[..., np.newaxis]
        shift_gradient = factors * (np.matvec(precisions, totals) - weight_sums[..., np.newaxis] * natural_means)
        information, scaled = np.empty((*sizes.shape, 2 * count, 2 * count)), precisions * factors[..., np.newaxis, :]
        information[..., :count, :count] = squares + sizes[..., np.newaxis, np.newaxis] * identity
        information[..., :count, count:] = totals[..., np.newaxis] * scaled
        information[..., count:, :count] = information[..., :count, count:].mT
        information[..., count:, count:] = (weight_sums[..., np.newaxis] * factors)[..., np.newaxis] * scaled
        return Objective(evaluate, np.concatenate([scale_gradient, shift_gradient], axis=2), information)

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        params = super().run_m_step(prepared_data, statistics, sizes, previous, options)
        is_collapsed = self._split_entries(params["link"])[0].min(axis=2) < np.log(MIN_SCALE)
        if self.link.has_cluster_scales:
            is_collapsed |= sizes < MIN_CLUSTER_SIZE
        return params | {"link": np.where(is_collapsed[..., np.newaxis], np.nan, params["link"])}

    def _compute_deviations(self, params: Params, weights: Array) -> Array:
        """The mixture's standard deviation in each standardized column."""
        variances = params["variance"] if self.is_diagonal else params["covariance"].diagonal(0, -2, -1)
        return np.asarray(np.sqrt(weights @ (variances + (params["mean"] - weights @ params["mean"]) ** 2)))

    def match_moments(self, rows: Array, counts: Array, source: Params, weights: Array) -> Array:
        means, deviations = compute_location_and_scale(clip_to_fences((rows - self.location) / self.scale), counts)
        ratios = np.where(deviations > 0, deviations / self._compute_deviations(source, weights), 1)
        shifts = np.where(np.isnan(rows).all(axis=0), 0, means - source["source_center"][0])
        return np.concatenate([np.log(ratios), shifts])

    def compute_centers(self, params: Params, weights: Array) -> Array:
        return np.asarray(params["mean"] / self._compute_deviations(params, weights))

    def label_link(self, scales: Array, shifts: Array) -> xr.Dataset:
        dims, coords = ("cluster", "column"), {"column": create_index(self.columns)}
        return xr.Dataset({"link_scale": (dims, scales), "link_shift": (dims, shifts * self.scale)}, coords)


@dataclass(frozen=True, eq=False)
class LinkedStudentTModel(LinkedGaussianModel, StudentTModel, tag="adaptation.student-t"):
    """The degrees of freedom are the source's, since an affine map does not change them."""

    def get_weight_sums(self, statistics: Array, sizes: Array) -> Array:
        return statistics[..., kernels.PRECISION_WEIGHT - kernels.STATISTIC_COUNT]
