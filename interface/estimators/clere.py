"""Clusterwise effect regression as a scikit-learn regressor."""

from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from mixzoo.aggregation.predictive import Predictive
from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.messages import Argument
from mixzoo.core.validation import RandomState, resolve_seed, validate_integer
from mixzoo.datasets.tables.frames import as_frame, create_cell_error
from mixzoo.datasets.tables.interchange import to_pandas
from mixzoo.estimators.supervised import read_target
from mixzoo.estimators.validation import fill_masked_values
from mixzoo.inference.clere.fit import find_varying_columns, fit_clere
from mixzoo.inference.summary import Summary, format_table_head

MAX_SELECTED_GROUPS = 8
MAX_SUMMARY_COLUMNS = 15


class CLERERegressor(RegressorMixin, BaseEstimator):
    """Linear regression for more columns than rows, in which the coefficients follow a mixture of normals.

    Parameters
    ----------
    n_groups
        The number of groups of coefficients. By default BIC chooses it, from 1 to 8.
    sparse
        Whether to fix the mean of group 0 at zero.
    standardize
        Whether the groups are of effects per standard deviation of a column, instead of per unit.
        "auto" standardizes if that lowers the BIC of the one-group model. `coef_` is always per unit.
    n_iter
        The SEM-Gibbs iterations of each start. The likelihood estimate and the final chain grow in proportion.
    random_state
        As for `fit`.

    Attributes
    ----------
    coef_ : array, shape (column,)
        The posterior mean of the coefficients; 0 for a constant column.
    intercept_ : float
    n_groups_ : int
    means_, weights_ : array, shape (group,)
        Groups come largest first, after the zero group of `sparse`. The means are on the scale of `coef_ * scale_`.
    group_sd_, noise_sd_ : float
        The standard deviations of the coefficients within a group, and of the noise.
    memberships_ : DataFrame, shape (column, group)
        The posterior probability of each group; all 0 for a constant column.
    coefficients_ : DataFrame
        Each column's `coefficient`, most probable `group` (-1 if it is constant) and that group's `probability`.
    standardized_ : bool
    scale_ : array, shape (column,)
        The standard deviation of each varying column if `standardized_`, otherwise 1.
    criteria_ : DataFrame
        `loglik`, `n_params` and `bic` for each number of groups that was fitted.
    random_state_ : int
        The seed that reproduces the fit.
    """

    def __init__(
        self,
        n_groups: int | None = None,
        sparse: bool = False,
        *,
        standardize: bool | Literal["auto"] = "auto",
        n_iter: int = 600,
        random_state: RandomState = None,
    ) -> None:
        self.n_groups = n_groups
        self.sparse = sparse
        self.standardize = standardize
        self.n_iter = n_iter
        self.random_state = random_state

    def _validate_input(self, X: Any, reset: bool = False) -> tuple[Array, pd.DataFrame]:
        """The finite values of X, and X with its row and column labels."""
        if not reset:
            check_is_fitted(self, "coef_")
        X = fill_masked_values(to_pandas(X))
        if isinstance(X, pd.DataFrame):
            if not len(X):
                raise DataError("The data have no rows.")
            frame = as_frame(X, None if reset else self._columns)
            validate_data(self, frame, reset=reset, skip_check_array=True)
        else:
            dtype = object if isinstance(X, np.ndarray) and X.dtype.kind in "SU" else float
            frame = pd.DataFrame(validate_data(self, X, reset=reset, dtype=dtype, ensure_all_finite=False))
        is_numeric = all(dtype.kind in "biuf" for dtype in set(frame.dtypes))
        numbers = frame if is_numeric else frame.astype(object).apply(pd.to_numeric, errors="coerce")
        values = numbers.to_numpy(float, na_value=np.nan)
        if (is_invalid := ~np.isfinite(values)).any():
            index = is_invalid.any(axis=0).argmax()
            problem = "is not a finite number. Encode text as numbers, and impute or remove NaN and inf."
            raise create_cell_error(frame.iloc[:, index], is_invalid[:, index], problem)
        return values, frame

    def _list_group_counts(self, varying_count: int) -> range:
        if self.n_groups is None:
            return range(1, min(MAX_SELECTED_GROUPS, varying_count) + 1)
        if (count := validate_integer("n_groups", self.n_groups, 1)) > varying_count:
            message = t"{Argument('n_groups')} is {count}, but only {varying_count} columns vary. Use fewer groups."
            raise MixzooError(message, value=count)
        return range(count, count + 1)

    def _list_standardize_choices(self) -> tuple[bool, ...]:
        if isinstance(self.standardize, bool | np.bool_):
            return (bool(self.standardize),)
        if isinstance(self.standardize, str) and self.standardize == "auto":
            return False, True
        message = t"{Argument('standardize')} must be 'auto', True or False, not {self.standardize!r}."
        raise MixzooError(message, value=self.standardize)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the groups and the coefficients. Integer weights are frequencies; others are sampling weights."""
        if not isinstance(self.sparse, bool | np.bool_):
            raise MixzooError(t"{Argument('sparse')} must be True or False, not {self.sparse!r}.", value=self.sparse)
        choices, n_iter = self._list_standardize_choices(), validate_integer("n_iter", self.n_iter, 1)
        seed, (values, frame) = resolve_seed(self.random_state), self._validate_input(X, reset=True)
        response, weights = read_target(self, frame, y, sample_weight)
        values, response, weights = (array[weights > 0] for array in (values, response, weights))
        if len(values) < 2:
            # scikit-learn's estimator checks match "1 sample".
            raise DataError("CLERERegressor needs at least 2 rows of positive weight, but X has 1 sample.")
        if not (is_varying := find_varying_columns(values)).any():
            raise DataError(t"Every column of {Argument('X')} is constant. Give at least one column that varies.")
        group_counts, rng = self._list_group_counts(int(is_varying.sum())), np.random.default_rng(seed)
        result = fit_clere(values, response, weights, group_counts, bool(self.sparse), choices, n_iter, rng)

        self._columns, self._posterior, self.random_state_ = list(frame.columns), result.posterior, seed
        self.coef_ = result.posterior.mean
        self.intercept_ = float(result.posterior.predict_mean(np.zeros(len(self.coef_))))
        self.n_groups_, self.means_, self.weights_ = len(result.means), result.means, result.weights
        self.group_sd_, self.noise_sd_, self.criteria_ = result.group_sd, result.noise_sd, result.criteria
        self.standardized_, self.scale_ = result.is_standardized, result.column_scales
        self.memberships_ = pd.DataFrame(result.memberships, frame.columns).rename_axis(columns="group")
        groups = np.where(is_varying, result.memberships.argmax(axis=1), -1)
        table = {"coefficient": self.coef_, "group": groups, "probability": result.memberships.max(axis=1)}
        self.coefficients_ = pd.DataFrame(table, frame.columns)
        return self

    def predict(self, X: Any) -> Array:
        """The posterior mean of each row."""
        values, _ = self._validate_input(X)
        return self._posterior.predict_mean(values)

    def predictive(self, X: Any) -> Predictive:
        """The predictive distribution of each row, marginalized over the coefficients and their groups."""
        values, frame = self._validate_input(X)
        posterior, values = self._posterior, values.copy()  # the atoms are computed later, when X may have changed
        return Predictive(
            posterior.predict_mean(values), frame.index, lambda rows: posterior.predict_atoms(values[rows])
        )

    def predict_interval(self, X: Any, level: float = 0.9) -> Array:
        """A central prediction interval for each row, shaped (row, 2)."""
        return self.predictive(X).interval(level)

    def summary(self) -> Summary:
        """The groups, the largest coefficients and the comparison of the numbers of groups."""
        check_is_fitted(self, "coef_")
        labels = self.coefficients_["group"].to_numpy()
        sizes = np.bincount(labels[labels >= 0], minlength=self.n_groups_)
        groups = pd.DataFrame({"mean": self.means_, "weight": self.weights_}).map("{:.4g}".format)
        order = np.argsort(-np.abs(self.coef_ * self.scale_), kind="stable")
        largest = self.coefficients_.iloc[order].set_axis([str(self._columns[index]) for index in order])
        constant_note = [f"Constant columns, with coefficient 0: {(labels < 0).sum():,}."] if labels.min() < 0 else []
        return Summary(
            f"CLERE regression: {len(labels):,} coefficients in {self.n_groups_} group{'s' * (self.n_groups_ > 1)}",
            f"Intercept {self.intercept_:.4g}, noise sd {self.noise_sd_:.4g}, sd within a group {self.group_sd_:.4g}.",
            f"Group means are effects per {'standard deviation' if self.standardized_ else 'unit'} of a column.",
            *constant_note,
            groups.assign(columns=sizes).rename_axis("group").reset_index(),
            "The largest effects, with coefficients per unit:",
            *format_table_head(largest, "coefficients_", MAX_SUMMARY_COLUMNS),
            self.criteria_.round(1).reset_index(),
        )
