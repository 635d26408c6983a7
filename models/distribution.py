"""A mixture with parameters: it scores, predicts, simulates and imputes."""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mixzoo.core.arrays import Array, Params
from mixzoo.core.errors import DataWarning, MixzooError
from mixzoo.core.formatting import format_values
from mixzoo.core.serialization import Saveable
from mixzoo.core.threads import map_in_threads
from mixzoo.core.unique_rows import find_unique_rows
from mixzoo.core.validation import RandomState, create_rng, validate_integer
from mixzoo.datasets.tables.blocks import align_to_rows
from mixzoo.datasets.tables.frames import create_cell_error
from mixzoo.datasets.tables.interchange import is_partitioned, restore_library
from mixzoo.datasets.tables.partitions import PartitionedTable
from mixzoo.datasets.tables.units import restore_rows
from mixzoo.models.blocks import BlockRows, IndependentBlocks
from mixzoo.models.capabilities import HasFunctions, HasPredictors
from mixzoo.models.component import LOG_ZERO
from mixzoo.models.conditioning import resample_given_predictors
from mixzoo.models.e_steps.scoring import LabelConstraints, score_chunks, split_segments
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.noise import NOISE_LABEL, compute_noise_weights
from mixzoo.models.parameters.batch import ParameterBatch
from mixzoo.models.parameters.labels import create_index


@dataclass(frozen=True, eq=False, repr=False)
class Distribution(Saveable, tag="distribution"):
    """A mixture with parameters, from `Mixture.with_params` or as part of a `Fit`."""

    blocks: IndependentBlocks
    param_batch: ParameterBatch  # of one run
    clusters: tuple[Hashable, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "param_batch", self.param_batch.map(np.ascontiguousarray))

    @property
    def n_clusters(self) -> int:
        return len(self.clusters)

    @property
    def component_count(self) -> int:
        """The number of clusters, plus 1 for any noise."""
        return self.n_clusters + (self.blocks.noise is not None)

    def to_distribution(self) -> Distribution:
        """The parameters alone, without what a fit holds about its rows."""
        return Distribution(self.blocks, self.param_batch, self.clusters)

    @cached_property
    def n_params(self) -> int:
        """The number of free continuous parameters."""
        return int(self.blocks.count_params(self.param_batch)[0])

    @property
    def weights(self) -> Array:
        """The mixing weights of the clusters. They sum to 1 minus `noise_weight`."""
        return self.param_batch.weights[0].copy()

    @property
    def noise_weight(self) -> float:
        """The mixing weight of the noise component: 0 if there is none."""
        return 0.0 if self.blocks.noise is None else float(compute_noise_weights(self.weights)[0])

    @property
    def block_params(self) -> tuple[Params, ...]:
        return self.blocks.get_block_params(self.param_batch.map(lambda array: array[0].copy()))

    @property
    def columns(self) -> list[Hashable]:
        """The columns, items or channels that the model describes."""
        return self.blocks.columns

    @property
    def groups(self) -> tuple[Hashable, ...]:
        """The groups of a fit with `groups`, in the order of the `group` dimension of `params`; otherwise empty."""
        return self.blocks.groups

    @property
    def params(self) -> xr.Dataset:
        """The parameters, in the data's own names and units."""
        pairs = zip(self.blocks.models, self.block_params, strict=True)
        dataset = self.blocks.params_to_dataset([model.params_to_dataset(params) for model, params in pairs])
        noise = {"noise_weight": ("cluster", [self.noise_weight] * self.n_clusters)} if self.blocks.noise else {}
        variables: dict[Any, Any] = {"weight": ("cluster", self.weights), **noise, **dataset.data_vars.variables}
        return xr.Dataset(variables, dataset.coords).assign_coords(cluster=create_index(self.clusters))

    def functions(self, times: Any = None, derivative: int = 0) -> xr.Dataset:
        """For curves: each cluster's mean and eigenfunctions, or their derivatives, at any times."""
        order = validate_integer("derivative", derivative, 0)
        datasets = [
            model.evaluate_functions(params, times, order) if isinstance(model, HasFunctions) else None
            for model, params in zip(self.blocks.models, self.block_params, strict=True)
        ]
        if all(dataset is None for dataset in datasets):
            raise MixzooError("This model describes no curves.")
        return self.blocks.params_to_dataset(datasets).assign_coords(cluster=create_index(self.clusters))

    def score_rows(
        self, rows: BlockRows, known: LabelConstraints | None, prepared_data: Any = None, max_segment_count: int = 1
    ) -> tuple[Array, Array, Array]:
        """`evaluate` without merging duplicates. `max_segment_count` is as for `split_segments`."""
        n_rows, weights = len(rows[0]), self.blocks.get_component_weights(self.param_batch.weights)
        logp, variances, memberships = np.empty(n_rows), np.zeros(n_rows), np.empty((n_rows, weights.size))
        prepared_data, counts = prepared_data or self.blocks.prepare_data(rows), np.ones(n_rows)
        noise_log_density = self.blocks.compute_noise_log_density(rows)

        def score_segment(spans: Sequence[slice]) -> None:
            e_steps, sizes = self.blocks.create_e_steps(prepared_data, self.param_batch), np.zeros(weights.shape)
            for chunk in score_chunks(e_steps, weights, counts, known, sizes, None, noise_log_density, spans):
                logp[chunk.span], memberships[chunk.span] = chunk.logp[0], chunk.memberships[0].T
                for e_step in e_steps:
                    if (variance := e_step.compute_variance(chunk.span)) is not None:
                        squares = chunk.memberships[0, : self.n_clusters] ** 2
                        variances[chunk.span] += (squares * variance[0]).sum(axis=0)

        map_in_threads(score_segment, split_segments(n_rows, weights.size, max_segment_count))
        if self.blocks.has_masses:
            logp[logp < LOG_ZERO / 2] = -np.inf
        return logp, memberships, variances

    def evaluate(self, rows: BlockRows, known: LabelConstraints | None = None) -> tuple[Array, Array, Array]:
        """Log-densities (row), memberships (row, cluster) and Monte Carlo variances (row) of encoded rows."""
        unique_indices, inverse_indices = find_unique_rows(rows if known is None else (*rows, known.classes))
        if len(unique_indices) == len(inverse_indices):
            return self.score_rows(rows, known)
        unique_rows = tuple(block[unique_indices] for block in rows)
        logp, memberships, variances = self.score_rows(unique_rows, known and known.take(unique_indices))
        return logp[inverse_indices], memberships[inverse_indices], variances[inverse_indices]

    def _compute_memberships(self, rows: BlockRows, index: pd.Index) -> Array:
        logp, memberships, _ = self.evaluate(rows)
        if (is_impossible := np.isneginf(logp)).any():
            warnings.warn(
                f"No cluster can produce row {format_values(index[is_impossible])}. Such a row goes to the clusters"
                " that rule out the fewest of its values.",
                DataWarning,
                stacklevel=3,
            )
        return memberships

    def _map_partitions(self, method: Callable[..., Array], template: Array, data: Any, **arguments: Any) -> Any:
        """A lazy Dask array of the results of `method` on each partition. `template` is its result for no rows."""
        table = PartitionedTable.read(data, self.blocks.unit_column, **arguments)
        lengths = table.row_counts if self.blocks.unit_column is None else None
        return table.map_to_array(partial(method, self.to_distribution()), template, lengths)

    def logp(self, data: Any, labels: Any = None, *, covariates: Any = None, groups: Any = None) -> Array:
        """The log-density of each row; with `labels`, jointly with the row's label where it is known."""
        if is_partitioned(data):
            arguments = {"labels": labels, "covariates": covariates, "groups": groups}
            return self._map_partitions(Distribution.logp, np.empty(0), data, **arguments)
        data, index, covariates, groups, labels = self.blocks.align(data, covariates, groups, labels)
        known = (
            None if labels is None else create_label_constraints(align_to_rows("labels", labels, index), self.clusters)
        )
        return self.evaluate(self.blocks.encode(data, covariates, groups), known)[0]

    def logp_se(self, data: Any, *, covariates: Any = None, groups: Any = None) -> Array:
        """The Monte Carlo standard error of each row's `logp`: 0 where it is exact."""
        data, _, covariates, groups = self.blocks.align(data, covariates, groups)
        return np.sqrt(self.evaluate(self.blocks.encode(data, covariates, groups))[2])

    def predict_proba(self, data: Any, *, covariates: Any = None, groups: Any = None) -> Array:
        """The probability of each cluster for each row, shaped (row, cluster). Any noise is a last column.

        For Dask data this, `predict` and `logp` return lazy Dask arrays.
        """
        if is_partitioned(data):
            template = np.empty((0, self.component_count))
            return self._map_partitions(
                Distribution.predict_proba, template, data, covariates=covariates, groups=groups
            )
        data, index, covariates, groups = self.blocks.align(data, covariates, groups)
        return self._compute_memberships(self.blocks.encode(data, covariates, groups), index)

    def predict(self, data: Any, *, covariates: Any = None, groups: Any = None) -> Array:
        """The most probable cluster of each row, or -1 for noise."""
        if is_partitioned(data):
            template = self.name_clusters(np.arange(0))
            return self._map_partitions(Distribution.predict, template, data, covariates=covariates, groups=groups)
        return self.name_clusters(self.predict_proba(data, covariates=covariates, groups=groups).argmax(axis=1))

    def prior_proba(self, covariates: Any = None, *, groups: Any = None) -> Array:
        """Each cluster's probability (row, cluster) given the covariates and groups alone, then any noise's."""
        return self._compute_prior_probabilities(self.blocks.encode_design(covariates, groups))

    def _compute_prior_probabilities(self, design: Array) -> Array:
        probabilities = np.exp(self.blocks.compute_log_weights((design,), self.param_batch.take(0)))
        return self.blocks.get_component_weights(probabilities)

    def name_clusters(self, indices: Array) -> Array:
        return get_component_labels(self.clusters, self.blocks.noise is not None)[indices]

    def simulate(
        self,
        n: int,
        random_state: RandomState = None,
        return_labels: bool = False,
        *,
        covariates: Any = None,
        groups: Any = None,
    ) -> Any:
        """Draw `n` new rows, in the form that the model takes; with `return_labels`, their clusters too.

        A fit with groups needs `groups`: one group, or one for each row. A regression takes its predictors from
        `covariates`; those that are not given are uniform over their training ranges.
        """
        rng = create_rng(random_state)
        weights = self.blocks.get_component_weights(self.weights)
        labels = rng.choice(len(weights), validate_integer("n", n, 1), p=weights)
        has_predictors, design = any(isinstance(model, HasPredictors) for model in self.blocks.models), None
        if covariates is not None and self.blocks.unit_column in getattr(covariates, "columns", ()):
            covariates = self.blocks.align(covariates)[0]
        predictors = covariates
        if has_predictors and not set(getattr(self.blocks.weight_model, "columns", ())) & set(
            getattr(covariates, "columns", ())
        ):
            covariates = None
        if covariates is not None or groups is not None or self.groups:
            design = self.blocks.encode_design(covariates, groups)
            cumulative = self._compute_prior_probabilities(design).cumsum(axis=1)[:, :-1]
            if len(cumulative) not in (1, n):
                raise MixzooError(
                    f"Give one {'group' if self.groups else 'row of covariates'}, or {n}, not {len(design)}."
                )
            labels = (rng.random((n, 1)) >= cumulative).sum(axis=1)
        labels[labels == self.n_clusters] = NOISE_LABEL
        rows = self.blocks.sample_observations(self.block_params, labels, rng, design)
        if has_predictors:
            rows = resample_given_predictors(self.blocks, self.block_params, rows, labels, predictors, rng)
        data = self.blocks.decode(rows)
        return (data, self.name_clusters(labels)) if return_labels else data

    def impute(self, data: Any, *, covariates: Any = None, groups: Any = None) -> Any:
        """A copy of the data in which each missing value is predicted from the rest of the row."""
        return restore_library(data, self._impute_aligned(data, *self.blocks.align(data, covariates, groups)))

    def condition_on_clusters(self, rows: BlockRows, memberships: Array) -> tuple[BlockRows, Array]:
        """The rows and memberships (row, cluster) from which the clusters alone predict missing values.

        The noise takes no part, since one outlier can put its mean far from all other rows. The values of a row
        that is noise say nothing about the clusters, so it is predicted as if it were empty.
        """
        if self.blocks.noise is None:
            return rows, memberships
        is_noise, masked_rows = memberships.argmax(axis=1) == self.n_clusters, list(rows)
        for index, encoder in enumerate(self.blocks.encoders):
            if encoder.data_kind is DataKind.NUMERIC:  # levels are independent within a cluster
                masked_rows[index] = rows[index].copy()
                masked_rows[index][is_noise, : len(encoder.variables)] = np.nan
        memberships = np.where(is_noise[:, np.newaxis], self.weights, memberships[:, :-1])
        return tuple(masked_rows), memberships / memberships.sum(axis=1, keepdims=True)

    def _impute_aligned(self, source: Any, data: Any, index: pd.Index, covariates: Any, groups: Any) -> Any:
        rows = self.blocks.encode(data, covariates, groups)
        rows, memberships = self.condition_on_clusters(rows, self._compute_memberships(rows, index))
        blocks = zip(self.blocks.models, self.blocks.split_data(data), rows, self.block_params, strict=True)
        parts = [model.impute(block, block_rows, params, memberships) for model, block, block_rows, params in blocks]
        if self.blocks.unit_column is not None:
            pairs = zip(parts, self.blocks.encoders, strict=False)
            return restore_rows(source, self.blocks.unit_column, [part[list(e.variables)] for part, e in pairs])
        imputed = self.blocks.join_data(parts)
        if not self.blocks.is_tabular or isinstance(data, Mapping):
            return imputed
        frame = pd.DataFrame(data).copy()
        for name, column in imputed.items():
            frame[name] = column.array
        return frame if isinstance(data, pd.DataFrame) else frame.to_numpy()

    def profile(self) -> pd.DataFrame:
        """The summary table: a column for each cluster, and a row for each variable."""
        rows = [
            ("weight", [f"{weight:.3f}" for weight in self.weights]),
            *self.blocks.format_summary(self.block_params),
        ]
        headings, texts = zip(*rows, strict=True)
        return pd.DataFrame(texts, index=headings, columns=create_index(self.clusters).rename("cluster"))

    def __repr__(self) -> str:
        noise = f"\nThe noise has weight {self.noise_weight:.3f}." if self.blocks.noise else ""
        return self.profile().to_string() + noise


def get_component_labels(clusters: tuple[Hashable, ...], has_noise: bool) -> Array:
    """The label of each column of the memberships."""
    return create_index((*clusters, NOISE_LABEL) if has_noise else clusters).to_numpy()


def is_unlabelled(labels: pd.Series) -> Array:
    return labels.isna().to_numpy() | labels.isin([-1]).to_numpy()


def create_label_constraints(labels: pd.Series, clusters: tuple[Hashable, ...]) -> LabelConstraints:
    """Constrain each labelled row to the cluster of that name. A missing value or -1 is an unknown label."""
    classes = create_index(clusters).astype(object).get_indexer(labels.astype(object))
    if (is_unknown := (classes < 0) & ~is_unlabelled(labels)).any():
        raise create_cell_error(labels, is_unknown, f"is not one of the clusters {format_values(clusters)}.")
    return LabelConstraints(classes, np.vstack([np.eye(len(clusters), dtype=bool), np.ones(len(clusters), bool)]))
