"""The input of plots: a mixture, the rows to draw with it, and subsets of bounded size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from matplotlib.figure import Figure

from mixzoo.core.arrays import Array, Params
from mixzoo.core.sparse import SparseRows, to_csr
from mixzoo.datasets.tables.interchange import is_partitioned
from mixzoo.datasets.weights import read_row_weights
from mixzoo.inference.bayes.posterior import Posterior
from mixzoo.inference.encoded_data import EncodedData
from mixzoo.inference.results import Fit
from mixzoo.models.blocks import BlockRows
from mixzoo.models.capabilities import HasDistinctiveTerms, HasHeavyTails
from mixzoo.models.distribution import Distribution
from mixzoo.models.encoders.base import Encoder
from mixzoo.models.groups.blocks import BlocksWithGroups
from mixzoo.models.groups.encoder import strip_groups
from mixzoo.models.groups.model import GroupedModel, select_group
from mixzoo.models.groups.weights import GroupWeights
from mixzoo.plots.labels import format_cluster_names

MAX_POINTS = 4000  # in a scatter plot
MAX_LABELS = 40  # along an axis or in a legend
MAX_DRAWS = 200  # posterior draws behind an interval
MAX_COSTLY_DRAWS = 40  # if each is drawn as a line, or needs a simulation
SUBSAMPLE_NOTE = "Rows are from a subsample of the partitions. "
INTERVAL_NOTE = "Fitted values are posterior means, with 95% credible intervals. "


class Plot(NamedTuple):
    """A plot that is available for a result. `draw` creates its figure."""

    kind: str
    caption: str
    draw: Callable[[], Figure]


class Estimate(NamedTuple):
    """A fitted quantity. Under a posterior it is the mean, and `interval` (2, ...) has the central 95% limits."""

    value: Array
    interval: Array | None = None

    @classmethod
    def from_draws(cls, values: Any) -> Estimate:
        """Summarize `values` (draw, ...). A single draw is a point estimate."""
        values = np.asarray(values)
        return cls(values.mean(axis=0), np.quantile(values, [0.025, 0.975], axis=0) if len(values) > 1 else None)

    def get_interval(self, *index: Any) -> Array | None:
        return None if self.interval is None else self.interval[:, *index]


@dataclass(frozen=True)
class PlotData:
    mixture: Distribution
    cluster_names: list[str]
    rows: BlockRows | None = None
    memberships: Array | None = None  # (row, cluster), multiplied by the row weights; any noise is a last column
    note: str = ""
    group_index: int | None = None  # if `rows` and `memberships` are those of one group
    draws: tuple[Distribution, ...] = ()  # of a posterior, whose `mixture` is its draw of highest likelihood

    @classmethod
    def from_result(cls, result: Distribution | Posterior, data: Any = None, labels: Any = None) -> PlotData:
        if isinstance(result, Fit) and result.is_partitioned:
            if is_partitioned(data):
                result, data = result.with_data(data, labels=labels), None
            plot_data = cls.from_result(result.subsample_fit or result.to_distribution(), data)
            return replace(plot_data, note=SUBSAMPLE_NOTE) if result.has_data and data is None else plot_data
        if isinstance(result, Fit) and result.training_data is None and data is not None:
            result, data = result.with_data(data, labels=labels), None
        draws: tuple[Distribution, ...] = ()
        if isinstance(result, Posterior):
            mixture, training_data, note = result.best_draw, result.draws.training_data, INTERVAL_NOTE
            batch = result.draws.select_evenly_spaced(MAX_DRAWS)
            draws = tuple(replace(mixture, param_batch=batch.take([index])) for index in range(len(batch)))
        else:
            mixture, training_data, note = result, result.training_data if isinstance(result, Fit) else None, ""
        names = format_cluster_names(result.clusters)
        if data is not None and not _is_training_data(data, training_data):
            data, index = mixture.blocks.align(data)
            memberships = result.predict_proba(data) * np.c_[read_row_weights(data, None, index)]
            return cls(mixture, names, mixture.blocks.encode(data), memberships, note, draws=draws)
        if isinstance(result, Fit | Posterior):
            rows = None if training_data is None else training_data.rows
            return cls(mixture, names, rows, result.memberships * np.c_[result.sample_weight], note, draws=draws)
        return cls(mixture, names)

    def list_draws(self, max_count: int = MAX_DRAWS) -> list[PlotData]:
        """A copy for each of at most `max_count` posterior draws; without a posterior, this alone."""
        draws = self.draws[:: 1 + (len(self.draws) - 1) // max_count] if self.draws else ()
        return [replace(self, mixture=draw, draws=()) for draw in draws] or [self]

    @cached_property
    def weights(self) -> Array:
        """The mixing weights, of the group if there is one; under a posterior, their means."""
        if self.draws:
            return np.asarray(np.mean([draw.weights for draw in self.list_draws()], axis=0))
        return self.mixture.weights if self.group_index is None else self.compute_group_weights()[:, self.group_index]

    @property
    def group_name(self) -> str:
        if self.group_index is None:
            return ""
        return f"{self._group_model.group_column}={self.mixture.groups[self.group_index]}"

    @property
    def _group_model(self) -> GroupWeights:
        return cast(GroupWeights, self.mixture.blocks.weight_model)

    def compute_group_weights(self) -> Array:
        """The mixing weights (cluster, group), with any covariates at their means."""
        return self._group_model.compute_group_weights(self.mixture.block_params[-1])

    def split_by_group(self) -> Iterator[PlotData]:
        """Each group's rows if some parameters differ by group; otherwise all rows together."""
        if not any(isinstance(model, GroupedModel) for model in self.mixture.blocks.models):
            yield self
            return
        codes = None if self.rows is None else self._group_model.decode_groups(self.rows[-1])
        for index in range(len(self.mixture.groups)):
            if self.rows is None or self.memberships is None or not (is_member := np.asarray(codes == index)).any():
                yield replace(self, rows=None, memberships=None, group_index=index)
            else:
                rows = tuple(block[is_member] for block in self.rows)
                yield replace(self, rows=rows, memberships=self.memberships[is_member], group_index=index)

    def iterate_blocks(self) -> Iterator[BlockData]:
        """The blocks, with the parameters of this group. Without a group, only those that are invariant."""
        blocks = self.mixture.blocks
        keys = blocks.block_names or [None]
        for j, key in enumerate(keys):  # the model of the mixing weights comes last and has no key
            name = ", ".join(map(str, key)) if isinstance(key, tuple) else str(key)
            name = ", ".join(filter(None, [name * (len(keys) > 1), self.group_name]))
            model, params, rows = (
                blocks.models[j],
                self.mixture.block_params[j],
                None if self.rows is None else self.rows[j],
            )
            if isinstance(model, GroupedModel):
                if self.group_index is None:
                    continue
                model, params = model.inner, select_group(params, self.group_index, 1)
                rows = None if rows is None else strip_groups(rows)
            if rows is not None and not isinstance(model, HasDistinctiveTerms):
                rows = np.asarray(rows)
            yield BlockData(self, name, model, params, rows, j)


def _is_training_data(data: Any, training_data: EncodedData | None) -> bool:
    """Whether `data` encodes to the training rows, whose weights, labels and covariates then still apply."""
    if training_data is None:
        return False
    blocks, rows = training_data.blocks, training_data.rows
    if isinstance(blocks, BlocksWithGroups):
        blocks, rows = blocks.to_invariant(rows)
    pairs = zip(blocks.without_covariates.encode(blocks.align(data)[0]), rows, strict=False)
    return all(_is_equal(block, training_rows) for block, training_rows in pairs)


def _is_equal(first: Array, second: Array) -> bool:
    if isinstance(first, SparseRows) or isinstance(second, SparseRows):
        return first.shape == second.shape and (to_csr(first) != to_csr(second)).nnz == 0
    return np.array_equal(first, second, equal_nan=True)


@dataclass(frozen=True)
class BlockData:
    """One block of a `PlotData`: its component model, its parameters (cluster, ...) and its encoded rows."""

    parent: PlotData
    name: str
    model: Any  # a ComponentModel, with whichever capabilities the plot requires
    params: Params
    rows: Array | None
    index: int = 0

    @property
    def encoder(self) -> Encoder:
        encoder: Encoder = self.model.encoder
        return encoder

    @property
    def cluster_names(self) -> list[str]:
        return self.parent.cluster_names

    @property
    def n_clusters(self) -> int:
        return len(self.cluster_names)

    @property
    def weights(self) -> Array:
        """The clusters' weights among the rows that are not noise."""
        return np.asarray(self.parent.weights / self.parent.weights.sum())

    @property
    def memberships(self) -> Array:
        return self.component_memberships[:, : self.n_clusters]

    @property
    def component_memberships(self) -> Array:
        """`memberships`, and a last column for any noise."""
        assert self.parent.memberships is not None
        return self.parent.memberships

    @property
    def note(self) -> str:
        return self.parent.note

    @property
    def degrees_of_freedom(self) -> Array | None:
        """Those of each cluster, if the clusters are t distributions."""
        return self.model.get_degrees_of_freedom(self.params) if isinstance(self.model, HasHeavyTails) else None

    def list_draws(self, max_count: int = MAX_DRAWS) -> list[BlockData]:
        """A copy for each of at most `max_count` posterior draws; without a posterior, this alone."""
        if not self.parent.draws:
            return [self]
        blocks, group_index = [], self.parent.group_index
        for parent in self.parent.list_draws(max_count):
            params = parent.mixture.param_batch.take(0).block_params[self.index]
            if group_index is not None and isinstance(parent.mixture.blocks.models[self.index], GroupedModel):
                params = select_group(params, group_index, 1)
            blocks.append(replace(self, parent=parent, params=params))
        return blocks

    def estimate(self, function: Callable[[BlockData], Any], max_draws: int = MAX_DRAWS) -> Estimate:
        """The array that `function` computes from the parameters, summarized over any posterior draws."""
        return Estimate.from_draws(list(map(function, self.list_draws(max_draws))))

    def compute_noise_density(self, column: int, x: Array) -> Array | None:
        """The noise's weight times its marginal density at the values `x` of `column`; None if there is no noise."""
        if (noise := self.parent.mixture.blocks.noise) is None:
            return None
        bounds = np.array([noise.lower[self.index], noise.upper[self.index]])
        low, high = list(self.encoder.to_numeric_columns(bounds).values())[column]
        width = noise.compute_widths(self.index, self.encoder)[column]
        return np.asarray(((low <= x) & (x <= high)) * self.parent.mixture.noise_weight / width)

    def format_title(self, text: str) -> str:
        return f"{text}: {self.name}" if self.name else text

    def simulate_clusters(self, row_count: int, seed: int = 0) -> Array:
        """Encoded rows (cluster, `row_count`, ...), with the missing values and exposures of each cluster's data."""
        rng, labels = np.random.default_rng(seed), np.repeat(np.arange(self.n_clusters), row_count)
        if self.rows is None:
            rows = self.model.sample_observations(self.params, labels, rng)
        else:
            indices = [
                rng.choice(len(weights), row_count, p=weights / weights.sum())
                for weights in self.memberships.T + 1e-200
            ]
            rows = self.model.sample_replicate(self.rows[np.concatenate(indices)], self.params, labels, rng)
        return np.asarray(rows).reshape(self.n_clusters, row_count, -1)


def compute_proportions(totals: Array) -> Array:
    """`totals` normalized along the last axis; 0 where their sum is 0."""
    return np.asarray(totals / np.maximum(totals.sum(axis=-1, keepdims=True), 1e-300))


def subsample_rows(weights: Array, max_count: int, description: str = "rows") -> tuple[Array, str]:
    """The indices of a reproducible sample of the rows of positive weight, and a note if any are omitted."""
    indices = np.flatnonzero(weights > 0)
    if len(indices) <= max_count:
        return indices, ""
    sample = np.random.default_rng(0).choice(indices, max_count, replace=False)
    return np.sort(sample), f"A random {max_count:,} of {len(indices):,} {description} are drawn. "


def select_largest(
    scores: Array, max_count: int, description: str = "variables that best separate the clusters"
) -> tuple[Array, str]:
    """The sorted indices of the `max_count` largest `scores`, and a note if any are omitted."""
    indices = np.sort(np.argsort(-np.nan_to_num(scores), kind="stable")[:max_count])
    if len(scores) <= max_count:
        return indices, ""
    return indices, f"Only the {max_count} {description} are drawn, of {len(scores):,}. "
