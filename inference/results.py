"""The result of a maximum-likelihood fit."""

import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Message
from mixzoo.core.serialization import write_archive
from mixzoo.core.validation import validate_choice
from mixzoo.datasets.survey import SampleStructure
from mixzoo.inference import cluster_names
from mixzoo.inference.classification import tabulate_classification
from mixzoo.inference.clustered import Clustered
from mixzoo.inference.criteria import CRITERIA, compute_penalty
from mixzoo.inference.em.runs import find_independent_starts
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.fit_summary import resolve_standard_errors, summarize_fit
from mixzoo.inference.outliers import find_distant_rows, is_robust
from mixzoo.inference.restore import restore_training_data
from mixzoo.inference.standard_errors.result import StandardErrors
from mixzoo.inference.summary import Summarized, Summary
from mixzoo.inference.uncertainty.absolute_fit import AbsoluteFit, compute_absolute_fit
from mixzoo.inference.uncertainty.identification import Identification
from mixzoo.models.distribution import Distribution
from mixzoo.models.families.gross_outliers import ROBUST_MODELS
from mixzoo.models.mixture import Mixture


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(
    Summarized,
    Distribution,
    Clustered,
    tag="fit",
    keys={"model": "mixture", "ranked_loglik": "selection_loglik"},
):
    """A fitted mixture. It is immutable, and has every method of a `Distribution`.

    Attributes
    ----------
    loglik
        The log-likelihood of what was observed, constants included.
    loglik_se
        Its Monte Carlo standard error: 0 when it is exact.
    ranked_loglik
        The log-likelihood in the criteria: `loglik`, unless that is a pseudo-likelihood.
    memberships
        The probability of each cluster for each training row, shaped (row, cluster). Any noise is a last column.
    n_iter, converged
        The iterations of the best run, and whether it met `tol`.
    random_state
        The seed that reproduces the fit, also when none was given.
    weight_kind
        How the weights were interpreted: ``"frequency"``, ``"sampling"``, or None if there were none.
    design_effect
        Kish's design effect of sampling weights, times that of any strata and primary sampling units; otherwise 1.
    identification
        For a discrete model, its degrees of freedom and the rank of its Jacobian; otherwise None.
    explanation
        If `fit` chose among several models, why it chose this one, and the next best.
    """

    model: Mixture
    method: str
    random_state: int
    loglik: float
    loglik_se: float
    ranked_loglik: float
    n_iter: int
    converged: bool
    memberships: Array
    index: pd.Index
    sample_weight: Array
    run_history: Mapping[str, Array]  # the columns of `starts`
    options: dict[str, Any]  # of the call that reproduces it; True stands for an array argument
    restarts_disagree: bool = False
    weight_kind: str | None = None
    design_effect: float = 1.0
    structure: SampleStructure | None = None  # the strata and primary sampling units
    identification: Identification | None = None
    explanation: str = ""
    problems: tuple[tuple[int | None, str], ...] = ()  # as from `HasDiagnostics`
    cluster_order: tuple[int, ...] | None = None  # after `reorder_clusters`, each cluster's index as it was fitted
    # Set on saving, since computing them needs the data.
    stored_outlier_indices: Array | None = None
    stored_absolute_fit: AbsoluteFit | None = None
    stored_standard_errors: StandardErrors | str | None = None
    # Not saved, so that a file does not disclose the data.
    training_data: EncodedData | None = field(default=None, metadata={"saved": False})

    is_partitioned: ClassVar[bool] = False  # whether it is a `PartitionedFit`

    def __post_init__(self) -> None:
        super().__post_init__()
        self.memberships.flags.writeable = self.sample_weight.flags.writeable = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__post_init__()

    @property
    def n_obs(self) -> float:
        """The number of rows that have an observed value, each counted by its frequency."""
        return float(round(self.total_weight)) if self.weight_kind == "sampling" else self.total_weight

    @property
    def has_data(self) -> bool:
        """Whether the training data are attached. A loaded fit has none until `with_data`."""
        return self.training_data is not None

    @property
    def subsample_fit(self) -> Fit | None:
        """The fit whose rows plots and reports describe: this one."""
        return self

    @property
    def is_identified(self) -> bool | None:
        """Whether a discrete model is locally identified; None if that was not checked."""
        return None if self.identification is None else self.identification.is_identified

    @property
    def aic(self) -> float:
        """-2 loglik + 2 n_params; lower is better."""
        return self._compute_criterion("aic")

    @property
    def bic(self) -> float:
        """-2 loglik + n_params ln n; lower is better."""
        return self._compute_criterion("bic")

    @property
    def sabic(self) -> float:
        """The sample-size adjusted BIC, -2 loglik + n_params ln((n + 2) / 24); lower is better."""
        return self._compute_criterion("sabic")

    @property
    def caic(self) -> float:
        """The consistent AIC, -2 loglik + n_params (ln n + 1); lower is better."""
        return self._compute_criterion("caic")

    def _compute_criterion(self, criterion: str) -> float:
        return -2 * self.ranked_loglik + compute_penalty(criterion, self.n_params, self.n_obs)

    @property
    def icl(self) -> float:
        """BIC minus twice the log-probability of the most probable labels; lower is better."""
        return self.bic - 2 * self.membership_sums.assigned_log_probability

    @property
    def entropy(self) -> float:
        """The relative entropy: 1 when every row's cluster is certain, 0 when all memberships are uniform."""
        mean_entropy, component_count = self.membership_sums.entropy / self.n_obs, self.component_count
        return 1 - float(mean_entropy / np.log(component_count)) if component_count > 1 else np.nan

    @property
    def classification(self) -> pd.DataFrame:
        """The classification table, with a row for each assigned cluster. Rows count by their weights.

        The columns are the `count` and `proportion` of rows assigned, the mixing `weight`, those rows' average
        posterior probability of each cluster (``p_<name>``), and the odds of correct classification, `occ`.
        """
        return tabulate_classification(self)

    @cached_property
    def absolute_fit(self) -> AbsoluteFit | None:
        """The degrees of freedom, G² and X²; None unless the sample space is finite."""
        data = self.training_data
        return self.stored_absolute_fit if data is None else compute_absolute_fit(self, data)

    @cached_property
    def quick_standard_errors(self) -> StandardErrors | str:
        return resolve_standard_errors(self)

    @property
    def outliers(self) -> pd.Index | None:
        """The labels of the outlying training rows; None for partitions, or a file that predates them.

        With noise, they are the rows labelled -1. Otherwise they are those whose Mahalanobis distance from their
        `Gaussian` or `StudentT` cluster is beyond the chi-square quantile at 1 - 0.05 / `n_obs`.
        """
        return None if self._outlier_indices is None else self.index[self._outlier_indices]

    @cached_property
    def _outlier_indices(self) -> Array | None:
        if self.is_partitioned:
            return None
        components = self.memberships.argmax(axis=1)
        if self.model.noise:
            return np.flatnonzero((components == self.n_clusters) & (self.sample_weight > 0))
        if self.training_data is None:
            return self.stored_outlier_indices
        return find_distant_rows(self, self.training_data, components)

    def with_stored_results(self, has_standard_errors: bool = True) -> Fit:
        errors = self.quick_standard_errors if has_standard_errors else self.stored_standard_errors
        stored = replace(self, stored_outlier_indices=self._outlier_indices, stored_absolute_fit=self.absolute_fit)
        return replace(stored, stored_standard_errors=errors)

    def describe_outliers(self) -> str:
        """A sentence that names the first of `outliers`; empty if there are none."""
        if (outliers := self.outliers) is None or outliers.empty:
            return ""
        text = f"{len(outliers):,} outlying row{'s' * (len(outliers) > 1)}: {format_values(outliers, 10)}."
        if is_robust(self.blocks):
            return text
        return Message(t"{text} Outliers distort Gaussian clusters; compare with {ROBUST_MODELS}.")

    def count_rows(self) -> Array:
        """The weighted number of training rows that have each cluster's label, then that of any noise."""
        return self.membership_sums.counts.copy()

    def permute_rows(self, components: list[int]) -> dict[str, Any]:
        """The fields that describe the rows, with the components in this order."""
        return {"memberships": self.memberships[:, components]}

    def compute_design_criterion(self, criterion: str = "bic") -> float:
        """An information criterion with the log-likelihood divided by `design_effect`, as in `select`."""
        validate_choice("criterion", criterion, CRITERIA)
        penalty = compute_penalty(criterion, self.n_params, self.n_obs)
        return float((getattr(self, criterion) - penalty) / self.design_effect + penalty)

    def count_independent_starts(self) -> tuple[int, int]:
        """How many independent starts reached the best value, and how many were made. Perturbations do not count."""
        reached_best = self.run_history["reached_best"][find_independent_starts(self.run_history["kind"])]
        return int(reached_best.sum()), len(reached_best)

    def with_data(self, data: Any, *, labels: Any = None, covariates: Any = None, groups: Any = None) -> Fit:
        """A copy of a loaded fit with its training data attached, for the bootstrap, plots and reports."""
        training_data = restore_training_data(
            cluster_names.restore_fitted_order(self), data, labels, covariates, groups
        )
        return replace(self, training_data=cluster_names.apply_cluster_order(training_data, self.cluster_order))

    def rename_clusters(self, names: Sequence[Hashable] | Mapping[Hashable, Hashable]) -> Fit:
        """A copy with a new name for each cluster, or for those that a mapping from the current names has."""
        return cluster_names.rename_clusters(self, cluster_names.resolve_cluster_names(self, names))

    def reorder_clusters(self, order: Sequence[Hashable]) -> Fit:
        """A copy with the clusters in the `order` of their names, which they keep. The first is the reference."""
        return cluster_names.permute_clusters(self, cluster_names.resolve_cluster_order(self, order))

    @property
    def starts(self) -> pd.DataFrame:
        """Every run of the search: its kind of start or perturbation, its final status, and its log-likelihood."""
        return pd.DataFrame(self.run_history, copy=True).rename_axis("start")

    @property
    def disputed(self) -> bool:
        """Whether independent restarts of the search disagreed, so that another seed may find a higher optimum."""
        return self.restarts_disagree

    def summary(self) -> Summary:
        """The model, its fit, the outcome of the search, the clusters, and all parameters with standard errors."""
        return summarize_fit(self, is_complete=True)

    def format_overview(self) -> Summary:
        return summarize_fit(self, is_complete=False)

    @property
    def diagnostics(self) -> list[str]:
        """A sentence on each estimate that the data do not determine, as under separation."""
        return [
            f"In {'every cluster' if index is None else f'cluster {self.clusters[index]!r}'}, {clause}"
            for index, clause in self.problems
        ]

    def describe_noise(self) -> list[str]:
        if not self.model.noise:
            return []
        size = self.count_rows()[-1].round(1)
        return [
            f"The noise has weight {self.noise_weight:.3f} and {size:,.10g} row{'s' * int(size != 1)}, labelled -1."
        ]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to a netCDF file, atomically. It holds row labels and memberships, not the data."""
        write_archive(self.with_stored_results(), path)
