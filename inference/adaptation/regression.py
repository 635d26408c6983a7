"""Links for regressions (Bouveyron and Jacques 2010).

The scales multiply the slopes, and the shift is added to the linear predictor at the source's mean of the terms, so
no link depends on the origins of the terms or of the response.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.inference.adaptation.base import LinkedModel, Objective
from mixzoo.models.component import MStepOptions
from mixzoo.models.families.regression.e_step import NormalEquations, Observations
from mixzoo.models.families.regression.m_step import limit_step
from mixzoo.models.families.regression.model import MIN_VARIANCE, RegressionModel
from mixzoo.models.families.regression.responses.base import TermSums
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.parameters.specs import ParameterSpecs

MIN_RESIDUAL_COUNT = 3  # of a cluster whose dispersion is estimated: its rows minus its share of the link's parameters


@dataclass(frozen=True, eq=False)
class LinkedRegressionModel(LinkedModel, RegressionModel, tag="adaptation.regression"):
    """`source_location` holds the source's free coefficients. A slope term has one scale in all linear predictors."""

    diagnose_fit = None  # type: ignore[assignment]  # the source determines what the new rows do not
    format_summary = RegressionModel.format_summary  # which lists every reported variable

    @classmethod
    def from_source(cls, model: RegressionModel, params: Params, sizes: Array) -> tuple[LinkedModel, Params]:
        return cls.from_model(model, penalty=0.0), params | {"source_location": model.layout.join_coefficients(params)}

    @cached_property
    def _incidence(self) -> Array:
        """Whether each entry of the link acts on each free coefficient. Thresholds have one shift."""
        layout = self.layout
        scales = np.flatnonzero(~layout.is_intercept)[:, np.newaxis] == layout.term_indices
        shifts = np.diag(~layout.is_slope)[~layout.is_slope]
        return np.vstack([scales, shifts.any(axis=0) if layout.has_thresholds else shifts])

    @cached_property
    def is_scale(self) -> Array:
        return self._incidence @ self.layout.is_slope

    @cached_property
    def is_shared(self) -> Array:
        return np.asarray(self._incidence @ self.layout.is_shared[self.layout.term_indices])

    @property
    def dispersion_specs(self) -> ParameterSpecs:
        return self.encoder.response.parameter_specs if self.link.dispersion == "free" else {}

    def _compute_coefficients(self, params: Params, entries: Array) -> Array:
        changes, source = entries @ self._incidence, params["source_location"]
        return np.where(self.layout.is_slope, source * np.exp(changes * self.layout.is_slope), source + changes)

    def apply_link(self, params: Params, entries: Array) -> Params:
        return params | {"link": entries} | self.layout.split_coefficients(self._compute_coefficients(params, entries))

    def create_objective(
        self, prepared_data: Observations, statistics: Array, sizes: Array, params: Params
    ) -> Objective:
        """The quadratic approximation of the M step of `RegressionModel`, within the same limit on the step."""
        layout, curvature_rate = self.layout, self.encoder.response.curvature_rate
        information, gradient = self._differentiate(NormalEquations.from_statistics(statistics, layout), params)
        current = layout.join_coefficients(params)

        def evaluate(entries: Array) -> Array:
            step = self._compute_coefficients(params, entries) - current
            gains = np.vecdot(step, gradient - np.matvec(information, step) / 2).sum(axis=1)
            if curvature_rate:
                limited = limit_step(step, current, layout, prepared_data.extent, np.full(sizes.shape, curvature_rate))
                gains[(limited != step).any(axis=(1, 2))] = -np.inf
            return np.asarray(gains)

        jacobian = self._incidence * np.where(layout.is_slope, current, 1)[..., np.newaxis, :]
        return Objective(evaluate, np.matvec(jacobian, gradient), jacobian @ information @ jacobian.mT)

    def run_m_step(
        self, prepared_data: Observations, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        params = super().run_m_step(prepared_data, statistics, sizes, previous, options)
        if not self.dispersion_specs:
            return params
        equations, response = NormalEquations.from_statistics(statistics, self.layout), self.encoder.response
        quadratic = equations.compute_quadratic(self.layout.join_coefficients(params))
        sums = TermSums(equations.sizes, equations.terms, quadratic)
        params |= response.update_params(sums, previous, np.zeros(sizes.shape, bool))
        is_collapsed = equations.sizes < self.get_basis(sizes.shape[1]).any(axis=1).sum(axis=1) + MIN_RESIDUAL_COUNT
        if (variances := response.get_variances(params)) is not None:
            is_collapsed |= ~(variances > MIN_VARIANCE)
        return params | {"link": np.where(is_collapsed[..., np.newaxis], np.nan, params["link"])}

    def match_moments(self, rows: Array, counts: Array, source: Params, weights: Array) -> Array:
        """The shift is the mean residual, if the response has a value on the scale of the linear predictor."""
        observations = self.prepare_data(rows)
        working = self.encoder.response.compute_start_predictors(observations.outcomes)
        if working is None:
            return np.zeros(len(self.is_scale))
        coefficients = self.layout.expand_coefficients(weights @ source["source_location"])[0]
        residuals = working - observations.outcomes.offsets - observations.design @ coefficients
        row_weights = counts.repeat(observations.unit_sizes)
        return np.where(self.is_scale, 0, row_weights @ residuals / row_weights.sum())

    def compute_centers(self, params: Params, weights: Array) -> Array:
        return self.layout.join_coefficients(params)

    def label_link(self, scales: Array, shifts: Array) -> xr.Dataset:
        slopes = [self.encoder.design.names[index] for index in np.flatnonzero(~self.layout.is_intercept)]
        dataset = xr.Dataset({"link_scale": (("cluster", "slope"), scales)}, {"slope": create_index(slopes)})
        if shifts.shape[1] <= 1:
            return dataset.assign(link_shift=("cluster", self.response_scale * shifts.sum(axis=1)))
        contrasts = create_index(self.encoder.response.classes[1:])  # type: ignore[attr-defined]
        return dataset.assign(link_shift=(("cluster", "contrast"), shifts)).assign_coords(contrast=contrasts)
