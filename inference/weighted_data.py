"""The input of every algorithm: unique encoded rows with their weights, and the component models."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.sparse import SparseRows
from mixzoo.core.unique_rows import find_unique_rows
from mixzoo.models.blocks import BlockRows, IndependentBlocks
from mixzoo.models.capabilities import (
    HasAdaptiveDimension,
    HasEmbeddings,
    HasEstimatedLikelihood,
    HasIterationCost,
    HasLatentVariables,
    HasPerturbations,
    HasPseudoLikelihood,
    HasSurrogate,
    Perturbation,
)
from mixzoo.models.component import ComponentModel
from mixzoo.models.e_steps.scoring import LabelConstraints
from mixzoo.models.encoders.base import DataKind
from mixzoo.models.families.gross_outliers import clip_to_fences
from mixzoo.models.families.numeric import compute_location_and_scale
from mixzoo.models.noise import NOISE_LABEL, compute_noise_weights
from mixzoo.models.parameters.batch import ParameterBatch

MAX_AUGMENTED_ROWS = 10_000
MIN_SEGMENT_ROWS, MAX_SEGMENTS = 4096, 16
MAX_TINY_CLUSTER_SIZE = 4.5  # rows, or a quarter of the mean size if that is less
EMBEDDING_PREFIX = "k-means:"  # of the kind of a start from a model's embedding


class SamplingUnits(NamedTuple):
    """The independent observations, in groups that have the same unique row and the same weight."""

    row_indices: Array
    weights: Array  # of one unit of the group
    counts: Array  # of units in the group


@dataclass(frozen=True, eq=False)
class WeightedData:
    """Encoded `rows` with positive `counts`, to be fitted with `n_clusters` clusters of the models in `blocks`.

    The `with_...` methods replace the component models. They return this same object if no model changes.
    """

    blocks: IndependentBlocks
    rows: BlockRows
    counts: Array
    n_clusters: int
    label_constraints: LabelConstraints | None = None
    sampling_units: SamplingUnits | None = None  # set if `counts` are sums of sampling weights
    rejects_tiny_clusters: bool = False  # whether a cluster of a few rows is degenerate, as outliers of the others

    is_partitioned: ClassVar[bool] = False  # whether `rows` are only a subsample of those in `sum_partitions`

    def __len__(self) -> int:
        return len(self.counts)

    def __sizeof__(self) -> int:
        # Dask would otherwise move partitions between workers as if that cost nothing.
        return self.counts.nbytes + sum(getattr(rows, "nbytes", 0) for rows in self.rows)

    def __reduce__(self) -> tuple[Any, ...]:
        # Workers recompute the cached properties, which can be larger than the rows.
        return WeightedData, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def prepared_data(self) -> list[Any]:
        return [
            (model.get_screening_model() if isinstance(model, HasEstimatedLikelihood) else model).prepare_data(rows)
            for model, rows in zip(self.blocks.models, self.rows, strict=True)
        ]

    @cached_property
    def total_weight(self) -> float:
        return float(self.counts.sum())

    @cached_property
    def min_cluster_size(self) -> float:
        """The weighted size at or below which a cluster counts as empty."""
        if self.rejects_tiny_clusters and self.label_constraints is None:
            return min(MAX_TINY_CLUSTER_SIZE, self.total_weight / (4 * self.n_clusters))
        return 1e-3 * min(1.0, float(self.counts.min()))

    @cached_property
    def is_discrete(self) -> bool:
        return all(model.encoder.is_discrete for model in self.blocks.models)

    @cached_property
    def has_pseudo_likelihood(self) -> bool:
        return self.with_selection_models() is not self

    @property
    def allowed_clusters(self) -> Array | None:
        """Whether the known labels allow each (cluster, row); None if every row can be in any of several clusters."""
        if (constraints := self.label_constraints) is not None:
            return constraints.allowed.T[:, constraints.classes]
        return np.ones((1, len(self)), bool) if self.n_clusters == 1 else None

    @cached_property
    def noise_log_density(self) -> Array | None:
        return self.blocks.compute_noise_log_density(self.rows)

    @cached_property
    def initialization_rows(self) -> BlockRows:
        """`rows`; with noise, their gross outliers are clipped, so that they do not determine the starts."""
        rows = list(self.rows)
        for index, encoder in enumerate(self.blocks.encoders if self.blocks.noise else []):
            if encoder.data_kind is DataKind.NUMERIC:
                values, extras = np.hsplit(rows[index], [len(encoder.variables)])
                rows[index] = np.hstack([clip_to_fences(values), extras])
        return tuple(rows)

    @cached_property
    def fence_distances(self) -> Array:
        """Each row's squared distance from its version in `initialization_rows`, in standard deviations of those."""
        distances = np.zeros(len(self))
        for rows, clipped in zip(self.rows, self.initialization_rows, strict=True):
            if clipped is not rows:
                scale = compute_location_and_scale(clipped, self.counts)[1]
                distances += np.nansum(((rows - clipped) / (scale + 1e-150)) ** 2, axis=1)
        return distances

    @cached_property
    def initialization_features(self) -> Array:
        """The centred features (row, feature) of all blocks, with 0 for missing values."""
        pairs = zip(self.blocks.models, self.initialization_rows, strict=True)
        features = np.hstack([model.compute_initialization_features(rows) for model, rows in pairs], dtype=float)
        is_missing = np.isnan(features)
        features[is_missing] = 0
        features -= self.counts @ features / np.maximum(self.counts @ ~is_missing, 1e-300)
        features[is_missing] = 0
        return features

    @cached_property
    def embeddings(self) -> dict[str, Array]:
        """The points (row, feature) that the models supply for further kinds of start."""
        pairs = zip(self.blocks.models, self.initialization_rows, strict=True)
        supplied = [
            model.compute_embeddings(rows, self.counts, self.n_clusters)
            for model, rows in pairs
            if isinstance(model, HasEmbeddings)
        ]
        return {
            EMBEDDING_PREFIX + name: np.hstack([points[name] for points in supplied if name in points])
            for name in dict.fromkeys(name for points in supplied for name in points)
        }

    @cached_property
    def perturbations(self) -> dict[str, Perturbation]:
        """The operators that the models supply, by kind."""
        models = [model for model in self.blocks.models if isinstance(model, HasPerturbations)]
        return {kind: operator for model in models for kind, operator in model.get_perturbations().items()}

    @property
    def iteration_cost(self) -> float:
        """The cost of one iteration of one run, in the units of `HasIterationCost`."""
        return self.n_clusters * self.cluster_cost

    @cached_property
    def cluster_cost(self) -> float:
        return sum(
            model.estimate_iteration_cost(prepared_data) if isinstance(model, HasIterationCost) else len(self)
            for model, prepared_data in zip(self.blocks.models, self.prepared_data, strict=True)
        )

    @cached_property
    def max_segment_count(self) -> int:
        """The most segments of rows, a power of 2, into which an E step is divided for threads."""
        if len(self) < 2 * MIN_SEGMENT_ROWS:
            return 1
        params = self.blocks.get_default_params(1, self.n_clusters)
        e_steps = self.blocks.create_e_steps(self.prepared_data, params)
        if not all(e_step.is_divisible for e_step in e_steps):
            return 1
        # Each segment has parameters and statistics of its own, which must cost little beside its rows.
        value_count = params.nbytes // 8 // self.n_clusters
        count = len(self) // max(MIN_SEGMENT_ROWS, 4 * value_count)
        return 1 << (min(max(count, 1), MAX_SEGMENTS).bit_length() - 1)

    def sum_partitions[Sums: tuple[Any, ...]](self, function: Callable[[WeightedData], Sums]) -> Sums:
        """The sum over the partitions of the rows of what `function` returns. Data in memory are one partition."""
        return function(self)

    def with_cluster_count(self, n_clusters: int, constraints: LabelConstraints | None) -> WeightedData:
        """The same rows with another number of clusters. What does not depend on that is computed only once."""
        problem = replace(self, n_clusters=n_clusters, label_constraints=constraints)
        shared_names = (
            "prepared_data",
            "initialization_features",
            "has_pseudo_likelihood",
            "cluster_cost",
            "is_discrete",
            "noise_log_density",
            "initialization_rows",
            "fence_distances",
        )
        vars(problem).update({name: getattr(self, name) for name in shared_names})
        return problem

    def with_dense_rows(self) -> WeightedData:
        """For algorithms that take only arrays. It raises `DataError` if sparse rows are too large to convert."""
        if not any(isinstance(block, SparseRows) for block in self.rows):
            return self
        return replace(self, rows=tuple(np.asarray(block) for block in self.rows))

    def with_models(self, models: Iterable[ComponentModel]) -> WeightedData:
        models = tuple(models)
        return self if models == self.blocks.models else replace(self, blocks=replace(self.blocks, models=models))

    def with_surrogate_models(self) -> WeightedData:
        return self.with_models(
            model.get_surrogate_model() if isinstance(model, HasSurrogate) else model for model in self.blocks.models
        )

    def with_selection_models(self) -> WeightedData:
        return self.with_models(
            model.get_selection_model() if isinstance(model, HasPseudoLikelihood) else model
            for model in self.blocks.models
        )

    def with_fixed_dimension(self) -> WeightedData:
        return self.with_models(
            model.with_fixed_dimension(rows, self.counts, self.n_clusters)
            if isinstance(model, HasAdaptiveDimension)
            else model
            for model, rows in zip(self.blocks.models, self.rows, strict=True)
        )

    def needs_fixed_dimension(self) -> bool:
        return any(
            isinstance(model, HasAdaptiveDimension) and model.needs_fixed_dimension(rows, self.counts, self.n_clusters)
            for model, rows in zip(self.blocks.models, self.rows, strict=True)
        )

    def with_augmented_models(self, rng: np.random.Generator) -> WeightedData:
        """Also expands repeated rows, up to `MAX_AUGMENTED_ROWS`, so that each copy has separate latent variables."""
        models = tuple(
            model.get_augmented_model(prepared_data, rng) if isinstance(model, HasLatentVariables) else model
            for model, prepared_data in zip(self.blocks.models, self.prepared_data, strict=True)
        )
        if models == self.blocks.models:
            return self
        return replace(self.expand_rows(MAX_AUGMENTED_ROWS), blocks=replace(self.blocks, models=models))

    def expand_rows(self, max_rows: float) -> WeightedData:
        """One row for each observation; if those exceed `max_rows`, about that many rows of the same total weight."""
        if (units := self.sampling_units) is not None and units.counts.sum() <= max_rows:
            return self.take(np.repeat(units.row_indices, units.counts), np.repeat(units.weights, units.counts))
        copy_counts = np.ceil(self.counts * min(1, max_rows / self.total_weight)).astype(int)
        indices = np.repeat(np.arange(len(self)), copy_counts)
        return self.take(indices, (self.counts / copy_counts)[indices])

    def merge_duplicate_rows(self) -> WeightedData:
        constraints = self.label_constraints
        keys = self.rows if constraints is None else (*self.rows, constraints.classes)
        unique_indices, inverse_indices = find_unique_rows(keys)
        if len(unique_indices) == len(self):
            return self
        return self.take(unique_indices, np.bincount(inverse_indices, self.counts))

    def get_sampling_units(self) -> SamplingUnits:
        """The units that a bootstrap resamples: the sampled rows, or each copy of a repeated row."""
        counts = np.ceil(self.counts).astype(np.int64)
        return self.sampling_units or SamplingUnits(np.arange(len(self)), self.counts / counts, counts)

    def simulate_replicate(self, params: ParameterBatch, rng: np.random.Generator) -> WeightedData:
        """Rows simulated from `params` (no run axis), with the missing values and known labels of these rows."""
        # The argmax of log-probabilities plus Gumbel noise is a categorical draw.
        logits, has_noise = self.blocks.compute_log_weights(self.rows, params), self.blocks.noise is not None
        if has_noise:
            logits = np.column_stack([logits, np.log(compute_noise_weights(params.weights)).repeat(len(self))])
        logits = logits + rng.gumbel(size=logits.shape)
        if (constraints := self.label_constraints) is not None:
            logits[~constraints.get_mask(slice(None), has_noise)] = -np.inf
        labels = logits.argmax(axis=1)
        labels[labels == len(params.weights)] = NOISE_LABEL
        return replace(self, rows=self.blocks.sample_replicate(self.rows, params.block_params, labels, rng))

    def take(self, indices: Array, counts: Array) -> WeightedData:
        """The rows at `indices`, with new `counts`."""
        constraints = self.label_constraints and self.label_constraints.take(indices)
        rows = tuple(block[indices] for block in self.rows)
        return replace(self, rows=rows, counts=counts, label_constraints=constraints, sampling_units=None)

    def subsample(self, size: int, rng: np.random.Generator) -> WeightedData:
        """A Poisson sample of about `size` rows with inverse-probability weights. Rare known labels are oversampled."""
        probabilities = self.counts * (size / self.total_weight)
        if (constraints := self.label_constraints) is not None:
            classes = constraints.classes + 1
            class_proportions = self.counts / np.bincount(classes, self.counts)[classes]
            probabilities = np.maximum(probabilities, class_proportions * size / (4 * len(constraints.allowed)))
        # Probability in excess of 1 is redistributed to the other rows.
        is_uncertain = probabilities < 1
        remaining_size = size - (~is_uncertain).sum()
        probabilities[is_uncertain] *= max(1.0, remaining_size / max(probabilities[is_uncertain].sum(), 1e-300))
        probabilities = np.minimum(probabilities, 1)
        indices = np.flatnonzero(rng.random(len(self)) < probabilities)
        counts = self.counts[indices] / probabilities[indices]
        return self.take(indices, counts * min(1.0, size / len(self)))
