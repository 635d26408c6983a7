"""What the regression models have in common: their encoder, their coefficients and their units."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import DataError
from mixzoo.datasets.tables.frames import fill_missing_values
from mixzoo.models.capabilities import PriorHint
from mixzoo.models.component import ComponentModel
from mixzoo.models.families.regression.coefficients import CoefficientLayout
from mixzoo.models.families.regression.encoder import Fields, RegressionEncoder, find_observed, read_observations
from mixzoo.models.families.regression.responses.levels import MultinomialResponse
from mixzoo.models.parameters.labels import create_index
from mixzoo.models.predictive_mixture import PredictiveMixture

COEFFICIENT_PRIOR_SCALE = 2.5  # for standardized terms, and a standardized response or its link
VARIANCE_PRIOR_SCALE = 2.0  # of its logarithm: 1 for that of a standard deviation, as in `Gaussian`


@dataclass(frozen=True, eq=False)
class BaseRegressionModel(ComponentModel):
    """The linear predictors describe (response - `response_location`) / `response_scale`.

    Attributes
    ----------
    unit_size
        The number of observations in a simulated unit.
    penalty
        The ridge penalty on the standardized slopes, divided by the logarithm of the number of training units.
    rounding_variance
        That of the standardized response's rounding error.
    """

    regression_encoder: RegressionEncoder
    layout: CoefficientLayout
    response_location: float
    response_scale: float
    unit_size: int
    penalty: float
    rounding_variance: float

    @property
    def encoder(self) -> RegressionEncoder:
        return self.regression_encoder

    def standardize_offsets(self, offsets: Array) -> Array:
        return (offsets + self.response_location) / self.response_scale

    def compute_predictors(self, fields: Fields, params: Params) -> Array:
        """The linear predictors (..., cluster, predictor) of observations (...), for the scaled response."""
        coefficients = self.layout.expand_coefficients(self.layout.join_coefficients(params))
        predictors = np.tensordot(self.layout.standardize_design(fields.design), coefficients, (-1, -1))
        offsets = self.encoder.response.slope_sign * self.standardize_offsets(fields.offsets)
        return np.asarray(predictors + offsets[..., np.newaxis, np.newaxis])

    @abstractmethod
    def sample_responses(self, rows: Array, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        """A copy of `rows` in which every observation whose predictors are known has a new response."""

    @abstractmethod
    def predict_by_cluster(self, fields: Fields, params: Params) -> PredictiveMixture:
        """Atoms (observation, cluster, atom) of the scaled response of observations that are units of their own."""

    @abstractmethod
    def predict_missing(self, rows: Array, params: Params, memberships: Array) -> Array:
        """The predicted responses (unit, observation, response column), given each unit's observed ones."""

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        count = len(labels) * self.unit_size
        observations = self.encoder.encode_predictors(
            self.encoder.predictors.sample_codes(count, rng), pd.RangeIndex(count)
        )
        return self.sample_responses(observations.reshape(len(labels), -1), params, labels, rng)

    def replace_predictors(self, rows: Array, table: pd.DataFrame) -> Array:
        """A unit table gives its units' own rows. Otherwise each row of `table` applies to a whole unit."""
        frame, sizes = read_observations(table, self.encoder.group)
        if sizes is None:
            simulated = self.encoder.decode(rows)
            frame = table.take(np.arange(len(table)).repeat(self.unit_size)).reset_index(drop=True)
            frame = frame.join(simulated.drop(columns=frame.columns, errors="ignore"))
            sizes = np.full(len(table), self.unit_size)
        return self.encoder.pad_units(
            self.encoder.encode_observations(frame.assign(**dict.fromkeys(map(str, self.encoder.variables), np.nan))),
            sizes,
        )

    def sample_replicate(self, rows: Array, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        replicate = self.sample_responses(rows, params, labels, rng)
        original, sampled = (self.encoder.split_fields(self.encoder.split_units(array)) for array in (rows, replicate))
        observed_counts = (~np.isnan(original.responses)).sum(axis=2, keepdims=True)
        # A ranking keeps as many of its first ranks as were observed.
        ranks = sampled.responses if len(self.encoder.variables) > 1 else 1
        sampled.responses[np.broadcast_to(ranks > observed_counts, sampled.responses.shape)] = np.nan
        return replicate

    def predict_conditional(self, rows: Array, params: Params, memberships: Array, column: int) -> PredictiveMixture:
        fields = self.encoder.split_fields(rows)
        if (is_missing := np.isnan(fields.predictors).any(axis=0)).any():
            name = self.encoder.predictors.columns[is_missing.argmax()]
            raise DataError(
                f"The predictor {name!r} has missing values, so those rows have no prediction.", column=name
            )
        return self.mix_clusters(self.predict_by_cluster(fields, params), memberships)

    def mix_clusters(self, atoms: PredictiveMixture, memberships: Array) -> PredictiveMixture:
        """The mixture (observation, atom) in the user's units of `atoms` (observation, cluster, atom)."""
        values, weights, scales = np.broadcast_arrays(
            atoms.values, atoms.weights * memberships[..., np.newaxis], atoms.scales
        )
        if self.encoder.response.levels is not None:
            return PredictiveMixture(values[:, 0], weights.sum(axis=1))
        arrays = self.response_scale * values, weights, self.response_scale * scales
        return PredictiveMixture(*(array.reshape(len(memberships), -1) for array in arrays))

    def impute(self, data: Any, rows: Array, params: Params, memberships: Array) -> pd.DataFrame:
        """For a unit table, the result is the long table of its units."""
        frame, _ = read_observations(data, self.encoder.group)
        is_present = ~np.isnan(self.encoder.split_fields(self.encoder.split_units(rows)).trials)
        columns = self.encoder.response.decode(self.predict_missing(rows, params, memberships)[is_present])
        if self.encoder.variables[0] not in frame.columns:  # a transformed response gets a column of its own
            frame = frame.assign(**{str(self.encoder.variables[0]): self.encoder.decode(rows).iloc[:, 0].to_numpy()})
        return fill_missing_values(frame, pd.DataFrame(dict(zip(self.encoder.variables, columns, strict=True))))

    def get_prior_hints(self) -> dict[str, PriorHint]:
        """Slopes are in the user's units, and an intercept is the linear predictor at the terms' means."""
        layout = self.layout
        units = layout.split_coefficients(
            np.array(
                [self.response_location * ~layout.is_slope, self.response_scale / layout.scale[layout.term_indices]]
            )
        )
        return {
            key: PriorHint(name, units[key][0], units[key][1], scale=COEFFICIENT_PRIOR_SCALE)
            for key, name in (("separate", "beta"), ("shared", "shared_beta"))
        } | {"variance": PriorHint("log_variance", 2 * np.log(self.response_scale), scale=VARIANCE_PRIOR_SCALE)}

    def compute_penalty(self, params: Params) -> Array:
        squares = np.square(self.layout.join_coefficients(params))[..., self.layout.is_slope]
        return np.asarray(
            self.penalty * (squares @ self._get_penalty_shares(squares.shape[1])[self.layout.is_slope]).sum(axis=1)
        )

    def _get_penalty_shares(self, n_clusters: int) -> Array:
        """The part of each coefficient's penalty that a cluster bears."""
        return self.layout.is_slope / np.where(self.layout.is_shared[self.layout.term_indices], n_clusters, 1)

    def compute_penalty_curvatures(self, sizes: Array) -> Array:
        """The second derivative of the penalty in each coefficient of a cluster, for clusters of `sizes`."""
        return np.asarray(self.penalty * np.log(max(sizes[0].sum(), 1)) * self._get_penalty_shares(sizes.shape[1]))

    def label_coefficients(self, params: Params) -> xr.Dataset:
        """`beta` (cluster, term), with a last dimension for a multinomial's levels or a ranking's items."""
        coefficients = self.response_scale * self.layout.restore_units(params)
        coefficients += self.response_location * self.layout.is_intercept
        terms, classes = create_index(self.encoder.design.names), getattr(self.encoder.response, "classes", ())
        if self.layout.has_thresholds:
            thresholds = xr.DataArray(
                coefficients[..., 0], dims=("cluster", "level"), coords={"level": create_index(classes[:-1])}
            )
            return xr.Dataset(
                {"beta": (("cluster", "term"), -coefficients[:, 0, 1:]), "threshold": thresholds}, {"term": terms[1:]}
            )
        if not isinstance(self.encoder.response, MultinomialResponse):
            return xr.Dataset({"beta": (("cluster", "term"), coefficients[:, 0])}, {"term": terms})
        dim = "item" if self.encoder.response.levels is None else "level"
        beta = ("cluster", "term", dim), np.insert(coefficients, 0, 0, axis=1).mT
        return xr.Dataset({"beta": beta}, {"term": terms, dim: create_index(classes)})

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        summary: dict[Hashable, list[str]] = {}
        for name, variable in self.params_to_dataset(params).data_vars.items():
            for indices in np.ndindex(variable.shape[1:]):
                labels = [str(variable[dim].values[i]) for dim, i in zip(variable.dims[1:], indices, strict=True)]
                if (values := variable.to_numpy()[:, *indices]).any():
                    heading = ", ".join(labels if name == "beta" else [str(name), *labels])
                    summary[
                        f"{self.encoder.variables[0]}: {heading}" if len(self.encoder.variables) == 1 else heading
                    ] = [f"{value:.4g}" for value in values]
        return summary

    def split_observed(self, rows: Array) -> tuple[Fields, Array]:
        """The fields of the observations that have a response, and their number in each unit."""
        units = self.encoder.split_units(rows)
        is_observed = find_observed(self.encoder.split_fields(units))
        observations = units.reshape(-1, units.shape[2]) if is_observed.all() else units[is_observed]
        return self.encoder.split_fields(observations), is_observed.sum(axis=1)
