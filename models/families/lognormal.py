"""The log-normal family: a Gaussian model of the logarithms, with the Jacobian of the transform."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, ndtri

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Advice, Argument
from mixzoo.datasets.tables.frames import as_frame, create_cell_error
from mixzoo.datasets.tables.numbers import Support, as_numbers
from mixzoo.models.capabilities import EStepResult, PriorHint
from mixzoo.models.component import ComponentModel, EStep, MStepOptions
from mixzoo.models.encoders.numeric import NumericEncoder
from mixzoo.models.families.gaussian.e_steps import PackedRows
from mixzoo.models.families.gaussian.gaussian import Gaussian
from mixzoo.models.families.gaussian.model import GaussianModel
from mixzoo.models.families.gaussian.prior import CONJUGATE_TYPES, GaussianPrior
from mixzoo.models.families.numeric import NumericModel
from mixzoo.models.family import Family
from mixzoo.models.generic_prior import GenericPrior
from mixzoo.models.parameters.constraints import Range
from mixzoo.models.parameters.labels import DERIVED, resolve_column_names, validate_parameter
from mixzoo.models.parameters.specs import ParameterSpecs
from mixzoo.models.predictive_mixture import PredictiveMixture
from mixzoo.models.priors import GibbsContext, Prior, Variable

PREDICTIVE_BIN_COUNT = 200  # bins of equal probability that represent one cluster's predictive distribution


@dataclass(frozen=True, repr=False)
class LogNormal(Family, tag="lognormal"):
    """Positive numbers whose logarithms in cluster k are drawn from ``N(log_mean[k], log_covariance[k])``.

    The likelihood is a density of the values themselves, so it is comparable with that of `Gaussian` or `Gamma`.

    Parameters
    ----------
    covariance, ridge
        As for `Gaussian`, on the logarithms. By default the columns are independent within a cluster.
    log_columns
        The columns to transform; by default all. The others are normal, and their parameters are on their own scale.
    """

    covariance: str = "VVI"
    log_columns: Sequence[Hashable] | None = None
    ridge: float = 0.0

    description = "positive, right-skewed amounts"

    def __post_init__(self) -> None:
        object.__setattr__(self, "covariance", self._gaussian.covariance)
        if (names := self.log_columns) is not None:
            is_single_name = isinstance(names, str) or not isinstance(names, Iterable)
            object.__setattr__(self, "log_columns", (names,) if is_single_name else tuple(names))
            if not self.log_columns:
                message = t"{Argument('log_columns')} is empty. Name at least one column, or use Gaussian."
                raise MixzooError(message, parameter="log_columns")

    @property
    def _gaussian(self) -> Gaussian:
        return Gaussian(self.covariance, self.ridge)

    @property
    def name(self) -> str:
        names = self.log_columns or ()
        columns = f", log of {names[0] if len(names) == 1 else f'{len(names)} columns'}" * bool(names)
        return f"LogNormal({self.covariance}{columns}{f', ridge={self.ridge:g}' if self.ridge else ''})"

    def describe_assumptions(self) -> str:
        return f"skew; {self._gaussian.describe_assumptions()}"

    def regularized(self) -> Family:
        return replace(self, ridge=self._gaussian.regularized().ridge)

    def bind(self, data: Any, weights: Array) -> ComponentModel:
        return self._wrap_model(self._gaussian.bind(self._transform_data(data), weights))

    def bind_robustly(self, data: Any, weights: Array) -> ComponentModel:
        return self._wrap_model(self._gaussian.bind_robustly(self._transform_data(data), weights))

    def _transform_data(self, data: Any) -> pd.DataFrame:
        frame = as_frame(data)
        encoder = _create_encoder(tuple(frame.columns), self._get_log_mask(tuple(frame.columns)))
        return pd.DataFrame(encoder.apply_log(encoder.encode(frame)), frame.index, frame.columns)

    def declare(  # type: ignore[override]
        self,
        *,
        log_mean: Any,
        log_covariance: Any = None,
        log_variance: Any = None,
        columns: Sequence[Hashable] | None = None,
    ) -> tuple[ComponentModel, Params]:
        """Give `log_covariance` (cluster, column, column), or `log_variance` (cluster, column) if independent."""
        names = resolve_column_names(log_mean, columns)
        means = validate_parameter("log_mean", log_mean, (len(log_mean), len(names)))
        if log_covariance is None:
            log_variance = validate_parameter("log_variance", log_variance, means.shape, 0)
        model, params = self._gaussian.declare(
            mean=means, covariance=log_covariance, variance=log_variance, columns=names
        )
        return self._wrap_model(model), params

    def _wrap_model(self, normal_model: Any) -> LogNormalModel:
        return LogNormalModel(normal_model.columns, normal_model, self._get_log_mask(normal_model.columns))

    def _get_log_mask(self, columns: tuple[Hashable, ...]) -> Array:
        names = columns if self.log_columns is None else self.log_columns
        if unknown_names := [name for name in names if name not in columns]:
            raise DataError(
                t"{Argument('log_columns')} names {format_values(unknown_names)},"
                t" but the columns are {format_values(columns)}.",
                parameter="log_columns",
            )
        return np.array([name in names for name in columns])


@dataclass(frozen=True, eq=False)
class LogEncoder(NumericEncoder):
    """Encoded rows are in the user's units. The columns of `log_mask` must be positive."""

    log_mask: Array = field(kw_only=True)

    def encode(self, data: Any) -> Array:
        frame = as_frame(data, self.columns)
        rows = as_numbers(frame, Support(), self.family_name)
        if (is_invalid := (rows <= 0) & self.log_mask).any():
            index = is_invalid.any(axis=0).argmax()
            hurdle = Advice("ZeroInflated(LogNormal())", "zero-inflated-lognormal")
            problem = (
                t"is not positive, as LogNormal needs. For exact zeros, use {hurdle}."
                t" Otherwise correct it, make it missing, or choose another family."
            )
            raise create_cell_error(frame.iloc[:, index], is_invalid[:, index], problem)
        return rows

    def check_training_data(self, rows: Array) -> None:
        """No warning is needed: `bind` rejects constant columns unless the model tolerates them."""

    def apply_log(self, rows: Array) -> Array:
        return np.log(rows, out=np.array(rows, float), where=self.log_mask)

    def apply_exp(self, rows: Array) -> Array:
        return np.exp(rows, out=np.array(rows, float), where=self.log_mask)


def _create_encoder(columns: tuple[Hashable, ...], log_mask: Array) -> LogEncoder:
    return LogEncoder(
        columns, Support(0, closed=False) if log_mask.all() else Support(), "LogNormal", log_mask=log_mask
    )


@dataclass(frozen=True, eq=False)
class PackedLogRows(PackedRows):
    """The transformed rows, and for each the log Jacobian: minus the sum of its observed logarithms."""

    log_jacobians: Array = field(kw_only=True)


class JacobianEStep(EStep):
    """Converts the log-density of transformed rows into that of the original ones."""

    def __init__(self, inner: EStep, log_jacobians: Array) -> None:
        self.inner, self.log_jacobians, self.is_divisible = inner, log_jacobians, inner.is_divisible

    def compute_log_density(self, span: slice) -> Array:
        log_density = self.inner.compute_log_density(span)
        log_density += self.log_jacobians[span]
        return log_density

    def accumulate_statistics(self, span: slice, memberships: Array) -> None:
        self.inner.accumulate_statistics(span, memberships)

    def get_statistics(self) -> Array:
        return self.inner.get_statistics()


@dataclass(frozen=True, eq=False)
class LogNormalModel(NumericModel, tag="lognormal.model"):
    """The parameters and statistics are those of `normal_model`, which describes the transformed columns."""

    normal_model: GaussianModel
    log_mask: Array  # (column,): whether it is transformed

    @cached_property
    def encoder(self) -> LogEncoder:
        return _create_encoder(self.columns, self.log_mask)

    @property
    def parameter_specs(self) -> ParameterSpecs:
        return self.normal_model.parameter_specs

    def prepare_data(self, rows: Array) -> PackedLogRows:
        transformed = self.encoder.apply_log(rows)
        log_jacobians = -np.nansum(transformed[:, self.log_mask], axis=1)
        return PackedLogRows(**vars(self.normal_model.prepare_data(transformed)), log_jacobians=log_jacobians)

    def compute_initialization_features(self, rows: Array) -> Array:
        return self.normal_model.compute_initialization_features(self.encoder.apply_log(rows))

    def estimate_iteration_cost(self, prepared_data: PackedLogRows) -> float:
        return self.normal_model.estimate_iteration_cost(prepared_data)

    def get_default_params(self) -> Params:
        return self.normal_model.get_default_params()

    def create_e_step(self, prepared_data: PackedLogRows, params: Params) -> EStep:
        return JacobianEStep(self.normal_model.create_e_step(prepared_data, params), prepared_data.log_jacobians)

    def run_m_step(
        self, prepared_data: Any, statistics: Array, sizes: Array, previous: Params, options: MStepOptions
    ) -> Params:
        return self.normal_model.run_m_step(prepared_data, statistics, sizes, previous, options)

    def is_degenerate(self, params: Params) -> Array | bool:
        return self.normal_model.is_degenerate(params)

    def count_params(self, params: Params) -> int:
        return self.normal_model.count_params(params)

    def compute_score(self, e_step: EStepResult) -> Params:
        return self.normal_model.compute_score(e_step)

    def is_fitted_statistic(self, statistic: str, variable: Hashable) -> bool:
        is_transformed = self.log_mask[self.columns.index(variable)]
        return not is_transformed and self.normal_model.is_fitted_statistic(statistic, variable)

    def convert_nested_params(self, model: ComponentModel, params: Params) -> Params | None:
        if not isinstance(model, LogNormalModel) or not np.array_equal(model.log_mask, self.log_mask):
            return None
        return self.normal_model.convert_nested_params(model.normal_model, params)

    def sample_observations(self, params: Params, labels: Array, rng: np.random.Generator) -> Array:
        return self.encoder.apply_exp(self.normal_model.sample_observations(params, labels, rng))

    def compute_imputed_values(self, rows: Array, params: Params, memberships: Array) -> Array:
        transformed = self.encoder.apply_log(rows)
        imputed = self.normal_model.compute_imputed_values(transformed, params, memberships)
        for column in np.flatnonzero(self.log_mask & np.isnan(rows).any(axis=0)):
            is_missing = np.isnan(rows[:, column])
            means, weights, scales = self.normal_model.predict_conditional(
                transformed[is_missing], params, memberships[is_missing], int(column)
            )
            imputed[is_missing, column] = np.vecdot(weights, np.exp(means + scales**2 / 2))
        return imputed

    def predict_conditional(self, rows: Array, params: Params, memberships: Array, column: int) -> PredictiveMixture:
        """For a transformed column, point masses at the means of bins of equal probability. The mean is exact."""
        normal = self.normal_model.predict_conditional(self.encoder.apply_log(rows), params, memberships, column)
        if not self.log_mask[column]:
            return normal
        means, weights, scales = (array[..., np.newaxis] for array in normal.broadcast_fields())
        edges = ndtri(np.linspace(0, 1, PREDICTIVE_BIN_COUNT + 1))
        values = np.exp(means + scales**2 / 2) * np.diff(ndtr(edges - scales)) * PREDICTIVE_BIN_COUNT
        masses = np.broadcast_to(weights / PREDICTIVE_BIN_COUNT, values.shape)
        return PredictiveMixture(values.reshape(len(rows), -1), masses.reshape(len(rows), -1))

    def get_prior_hints(self) -> dict[str, PriorHint]:
        return self.normal_model.get_prior_hints()

    def create_prior(self, rows: Array, counts: Array, fitted: Params, weights: Array) -> Prior:
        if self.normal_model.covariance_type not in CONJUGATE_TYPES:
            return GenericPrior.from_rows(self, rows, counts, len(weights))
        prior = self.normal_model.create_prior(self.encoder.apply_log(rows), counts, fitted, weights)
        return LogNormalPrior(self.normal_model, **prior.hyperparameters, log_mask=self.log_mask)

    def get_reported_ranges(self) -> dict[str, Range]:
        ranges = {f"log_{name}": limits for name, limits in self.normal_model.get_reported_ranges().items()}
        return ranges | {"median": (0, np.inf)}

    def params_to_dataset(self, params: Params) -> xr.Dataset:
        dataset = self.normal_model.params_to_dataset(params)
        medians = ("cluster", "column"), self.encoder.apply_exp(dataset["mean"].to_numpy()), {DERIVED: 1}
        return dataset.rename({name: f"log_{name}" for name in dataset.data_vars}).assign(median=medians)

    def format_summary(self, params: Params) -> dict[Hashable, list[str]]:
        marginals = self.normal_model.compute_marginal_moments(params)
        medians, sds = self.encoder.apply_exp(marginals["mean"]), np.sqrt(marginals["variance"])
        log_rows = self.format_column_summary({"median": medians, "sd of log": sds}).items()
        normal_rows = self.normal_model.format_summary(params).items()
        triples = zip(self.log_mask, log_rows, normal_rows, strict=True)
        return dict(log_row if is_transformed else normal_row for is_transformed, log_row, normal_row in triples)


@dataclass(frozen=True, eq=False)
class LogNormalPrior(GaussianPrior, tag="lognormal.prior"):
    """The prior of `Gaussian` on the transformed columns. `model` is the Gaussian model of those."""

    log_mask: Array = field(kw_only=True)

    @property
    def hyperparameters(self) -> dict[str, Any]:
        return {name: value for name, value in super().hyperparameters.items() if name != "log_mask"}

    def create_e_step(self, context: GibbsContext, params: Params) -> EStep:
        if context.prepared_data.has_missing_values:  # only then are the rows read
            context = context._replace(rows=_create_encoder(self.model.columns, self.log_mask).apply_log(context.rows))
        return JacobianEStep(super().create_e_step(context, params), context.prepared_data.log_jacobians)

    def get_variables(self, params: Params) -> dict[str, Variable]:
        return {f"log_{name}": variable for name, variable in super().get_variables(params).items()}
