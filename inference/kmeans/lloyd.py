"""Bregman k-means on plain arrays: Lloyd's algorithm from greedy k-means++ seeds.

Under every Bregman divergence the optimal centre of a cluster is its mean, so only the assignment differs.
"""

import dataclasses
import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError, FitError, MixzooError
from mixzoo.core.messages import Advice, Argument
from mixzoo.core.sparse import SparseRows, is_high_dimensional, to_csr, with_values
from mixzoo.core.validation import RandomState, create_rng, validate_choice, validate_integer
from mixzoo.datasets.tables.sparse import find_invalid_column
from mixzoo.inference.kmeans import kernels
from mixzoo.inference.kmeans.points import prepare_points
from mixzoo.models.divergences import (
    EUCLIDEAN,
    Divergence,
    Mahalanobis,
    Quadratic,
    iterate_row_slices,
    reject_invalid_cells,
)
from mixzoo.models.families.exponential.counts import Bernoulli, Poisson
from mixzoo.models.families.exponential.positive import Exponential
from mixzoo.models.families.terms.embedding import compute_principal_scores, embed_counts
from mixzoo.models.families.terms.model import DEFAULT_FLOOR_COUNT, compute_floor_counts
from mixzoo.models.families.terms.refinement import PartitionRefiner, get_count_unit
from mixzoo.models.family import Family

MAX_SEEDING_ROWS = 30_000  # of high-dimensional data
DIVERGENCES: dict[str, Any] = {
    "euclidean": EUCLIDEAN,
    "gkl": Poisson(),
    "logistic": Bernoulli(),
    "itakura_saito": Exponential(),
    "mahalanobis": Mahalanobis(),
}


def resolve_divergence(choice: Any) -> Divergence | Mahalanobis:
    """The divergence of a name, a family or a generator function."""
    if isinstance(choice, str):
        return resolve_divergence(DIVERGENCES[validate_choice("divergence", choice, DIVERGENCES)])
    if isinstance(choice, Divergence | Mahalanobis):
        return choice
    if isinstance(choice, Family):
        return choice.divergence()
    if callable(choice) and not isinstance(choice, type):
        return Divergence(choice)
    raise MixzooError(
        f"divergence takes a name, a family such as Poisson(), a Divergence, Mahalanobis() or a convex function,"
        f" not {choice!r}.",
        parameter="divergence",
        value=choice,
    )


@dataclasses.dataclass(frozen=True, eq=False)
class KMeansResult:
    """`centers` (cluster, column), largest cluster first, and in `labels` each row's nearest centre."""

    divergence: Divergence
    origin: Array  # subtracted from rows and centres, for accuracy
    centers: Array
    labels: Array
    sizes: Array  # sums of weights; 0 only if there are fewer distinct rows than clusters
    inertia: float  # the weighted sum of the rows' divergences from their centres
    n_iter: int
    converged: bool

    def predict(self, rows: Array, source: Any = None) -> Array:
        """The nearest centre of each row."""
        points, origin = self._encode(rows, source)
        tangents = self.divergence.tangents(self.centers - origin)
        scores, labels = prepare_points(points, origin).find_nearest_centers(*tangents)
        if not np.isfinite(scores).all():
            # Raises an error that names the cell.
            _compute_potentials(self.divergence, points, origin, rows, source)
        return labels

    def compute_distances(self, rows: Array, source: Any = None) -> Array:
        """The divergence (row, cluster) of each row from each centre."""
        points, origin = self._encode(rows, source)
        potentials = _compute_potentials(self.divergence, points, origin, rows, source)
        gradients, intercepts = self.divergence.tangents(self.centers - origin)
        products = (points.matrix if isinstance(points, SparseRows) else points - origin) @ gradients.T
        return np.maximum(potentials[:, None] - products - intercepts, 0)

    def _encode(self, rows: Array, source: Any) -> tuple[Any, Array]:
        """The points, and the origin to subtract from them."""
        rows = _validate_rows(rows, self.divergence)
        if rows.shape[1] != len(self.origin):
            raise DataError(f"The data have {rows.shape[1]} columns; the centres have {len(self.origin)}.")
        origin = np.zeros_like(self.origin) if isinstance(rows, SparseRows) else self.origin
        return _encode_points(self.divergence, rows, source), origin


def run_kmeans(
    rows: Array | SparseRows,
    n_clusters: int,
    divergence: Any = "euclidean",
    *,
    weights: Array | None = None,
    init: Any = "k-means++",
    n_init: int = 10,
    max_iter: int = 300,
    tol: float = 1e-6,
    random_state: RandomState = None,
    source: Any = None,
) -> KMeansResult:
    """Cluster rows (row, column), an array or `SparseRows`; `BregmanKMeans` describes the options.

    The caller validates `weights`. Errors use the row and column labels of a DataFrame `source`.
    """
    choice = resolve_divergence(divergence)
    rows = _validate_rows(rows, choice)
    n_clusters, n_init = validate_integer("n_clusters", n_clusters, 1), validate_integer("n_init", n_init, 1)
    max_iter, rng = validate_integer("max_iter", max_iter, 1), create_rng(random_state)
    if not isinstance(tol, numbers.Real) or not 0 <= float(tol) < np.inf:
        raise MixzooError(t"{Argument('tol')} must be a non-negative number, not {tol!r}.", value=tol)
    if len(rows) < n_clusters:
        row_count = Advice(f"n_samples={len(rows)}", str(len(rows)))  # scikit-learn's checks expect `n_samples=`
        raise FitError(
            t"{row_count} rows cannot fill {n_clusters} clusters; reduce {Argument('n_clusters')}.", value=n_clusters
        )
    weights = np.ones(len(rows)) if weights is None else np.array(weights, float)
    solver = _LloydSolver(choice, rows, weights, source)
    if isinstance(init, str):
        validate_choice("init", init, ["k-means++"])
        initial_centers = solver.create_starts(n_clusters, n_init, rng)
    else:
        initial_centers = [solver.validate_centers(init, n_clusters)]
    best = solver.run_iterations(initial_centers[0], max_iter, tol)
    for centers in initial_centers[1:]:
        run = solver.run_iterations(centers, max_iter, tol)
        if run.inertia < best.inertia - 1e-10 * abs(best.inertia):  # rounding error must not break a tie
            best = run
    result = solver.build_result(best)
    return result if weights.all() else dataclasses.replace(result, labels=result.predict(rows))


def keeps_sparse(choice: Divergence | Mahalanobis) -> bool:
    """Whether the divergence of a row can be computed from its nonzero cells."""
    return isinstance(choice, Divergence) and choice.is_elementwise and not choice.statistic and bool(choice.allows(0))


def _encode_points(divergence: Divergence, rows: Any, source: Any) -> Any:
    if not isinstance(rows, SparseRows):
        return divergence.encode(rows, source)
    _check_sparse_cells(rows, lambda values: ~divergence.allows(values), divergence.encode, source)
    return rows


def _check_sparse_cells(
    rows: SparseRows, is_invalid: Callable[[Array], Array], check_dense: Callable[[Array, Any], Any], source: Any
) -> None:
    """Raise the error of `check_dense`, which takes rows and their source, on a column that has an invalid cell."""
    if invalid := find_invalid_column(rows, is_invalid, source):
        check_dense(np.c_[invalid[0]], invalid[0].to_frame())


def _validate_rows(rows: Any, choice: Divergence | Mahalanobis) -> Any:
    if isinstance(rows, SparseRows) and keeps_sparse(choice) and len(rows):
        return rows
    rows = np.ascontiguousarray(rows, float)
    if rows.ndim != 2 or rows.size == 0:
        raise DataError(f"k-means takes a table with rows and columns, not the shape {rows.shape}.")
    return rows


def _compute_potentials(divergence: Divergence, points: Array, origin: Array, rows: Array, source: Any) -> Array:
    """The generator of each row of `points - origin`. If one is not finite, the error names its cell in `rows`."""
    if isinstance(points, SparseRows):
        return _compute_sparse_potentials(divergence, points, source)
    is_shifted, potentials = origin.any(), np.empty(len(points))
    for row_slice in iterate_row_slices(points):
        potentials[row_slice] = divergence.potential(points[row_slice] - origin if is_shifted else points[row_slice])
    if not np.isfinite(potentials).all():
        is_invalid = ~np.isfinite(divergence.values(points - origin))
        reason = f"gives {divergence!r} no finite value; rescale the column, or define the generator there."
        if is_invalid.shape != rows.shape or not is_invalid.any():  # only the row is known: report its largest cell
            is_invalid = ~np.isfinite(potentials)[:, None] & (np.abs(rows) == np.abs(rows).max(axis=1, keepdims=True))
            reason = f"is in a row that {reason}"
        reject_invalid_cells(rows, is_invalid, reason, source)
    return potentials


def _compute_sparse_potentials(divergence: Divergence, points: SparseRows, source: Any) -> Array:
    def evaluate_cells(values: Array) -> Array:
        chunks = np.array_split(values[:, np.newaxis], 1 + len(values) // 16_000)
        return np.concatenate([divergence.potential(chunk) for chunk in chunks]) if len(values) else values

    def check_column(column: Array, column_source: Any) -> Array:
        return _compute_potentials(divergence, column, np.zeros(1), column, column_source)

    zero_potential = evaluate_cells(np.zeros(1))[0]
    excesses = with_values(points.matrix, evaluate_cells(points.matrix.data) - zero_potential).sum(axis=1)
    if not np.isfinite(excesses).all():
        _check_sparse_cells(points, lambda values: ~np.isfinite(evaluate_cells(values)), check_column, source)
        raise DataError(f"The generator of {divergence!r} overflows in the sum over a row; rescale the data.")
    return np.asarray(excesses + points.shape[1] * zero_potential)


class _LloydRun(NamedTuple):
    centers: Array
    labels: Array
    sums: Array
    inertia: float
    n_iter: int
    changed_count: int  # labels that changed in the last iteration
    converged: bool


class _LloydSolver:
    """Lloyd's algorithm on the rows of positive weight, packed once. Centres are relative to `origin`."""

    def __init__(self, choice: Divergence | Mahalanobis, rows: Array, weights: Array, source: Any) -> None:
        points = _encode_points(EUCLIDEAN if isinstance(choice, Mahalanobis) else choice, rows, source)
        self.divergence = choice.bind(points, weights) if isinstance(choice, Mahalanobis) else choice
        self.is_quadratic = isinstance(self.divergence, Quadratic)
        self.is_centered = self.is_quadratic and not isinstance(points, SparseRows)
        self.origin = weights / weights.sum() @ points if self.is_centered else np.zeros(points.shape[1])
        selection = slice(None) if weights.all() else weights > 0
        self.points, self.weights = points if weights.all() else points[selection], weights[selection]
        self.matrix = self.points.matrix if isinstance(self.points, SparseRows) else self.points
        self.is_high_dimensional = keeps_sparse(choice) and is_high_dimensional(self.points)
        self._selection, self._potential_args = selection, (points, self.origin, rows, source)
        self.prepared = prepare_points(self.points, self.origin)
        # Binding to these rows has already given their mean divergence, which saves a pass.
        is_bound_here = self.divergence is not choice
        if is_bound_here and isinstance(self.divergence, Quadratic) and self.divergence.mean_divergence:
            self.total_potential = float(self.divergence.mean_divergence * weights.sum())
        else:
            self.total_potential = float(self.weights @ self.potentials)
        # Means are clipped, so that rounding error cannot move them out of the domain.
        self.bounds = (-np.inf, np.inf) if self.is_quadratic else (self.matrix.min(), self.matrix.max())
        self.has_term_counts = self.is_high_dimensional and self.divergence.low == 0 and self.bounds[1] > 0
        if self.has_term_counts:  # a centre with a 0 would be infinitely far from nearly every new row
            floor_counts = compute_floor_counts(self.points, DEFAULT_FLOOR_COUNT)
            floor = get_count_unit(to_csr(self.points)) * floor_counts / (weights.sum() + 2 * DEFAULT_FLOOR_COUNT)
            self.bounds = floor, self.divergence.high - floor

    @functools.cached_property
    def potentials(self) -> Array:
        """The generator of each row. Given their total, only seeding and empty clusters need them."""
        return _compute_potentials(self.divergence, *self._potential_args)[self._selection]

    @functools.cached_property
    def sorted_indices(self) -> Array:
        """The rows sorted by a fixed projection, so that seeds do not depend on row order or duplication."""
        return np.argsort(self.matrix @ np.cos(np.arange(1.0, self.points.shape[1] + 1)))

    @functools.cached_property
    def mean(self) -> Array:
        return (self.weights / self.weights.sum() @ self.matrix - self.origin).clip(*self.bounds)

    def validate_centers(self, init: Any, n_clusters: int) -> Array:
        shape = (n_clusters, len(self.origin))
        if np.shape(init) != shape:
            raise MixzooError(
                f"init must be 'k-means++' or centres shaped {shape}, not {np.shape(init)}.", parameter="init"
            )
        centers = np.array(init, float, order="C")
        is_allowed = np.isfinite(centers) if self.divergence.statistic else self.divergence.allows(centers)
        reject_invalid_cells(centers, ~is_allowed, f"in init is outside the domain of {self.divergence!r}.")
        return centers - self.origin

    def create_starts(self, n_clusters: int, n_init: int, rng: np.random.Generator) -> list[Array]:
        """Initial centres. In high dimensions a single row says little, so they are the means of partitions."""
        if not self.is_high_dimensional or n_clusters == 1:
            return [self.select_seeds(n_clusters, rng) for _ in range(n_init)]
        indices = self.sorted_indices
        if len(indices) > (sample_size := max(MAX_SEEDING_ROWS, 400 * n_clusters)):
            indices = indices[np.sort(rng.choice(len(indices), sample_size, replace=False))]
        matrix, weights = to_csr(self.points[indices]), self.weights[indices]
        if len(indices) < len(self.points) and not self.has_term_counts:
            options: dict[str, Any] = {"weights": weights, "n_init": n_init, "tol": 1e-4, "random_state": rng}
            return [run_kmeans(SparseRows(matrix), n_clusters, self.divergence, **options).centers - self.origin]
        features = (embed_counts if self.has_term_counts else compute_principal_scores)(matrix, weights)

        def find_partition(count: int, start_count: int) -> Array:
            result = run_kmeans(features, count, weights=weights, n_init=start_count, tol=1e-4, random_state=rng)
            return np.asarray(1.0 * (result.labels == np.arange(count)[:, np.newaxis]))

        if self.has_term_counts:  # the least inertia would belong to a spurious partition, so there is one start
            memberships = find_partition(min(2 * n_clusters, len(indices)), n_init)
            partitions = [PartitionRefiner(matrix, weights, True).refine(memberships, n_clusters, None)[0] * weights]
        else:
            partitions = [find_partition(n_clusters, 1) * weights for _ in range(n_init)]
        means = [partition @ matrix / (partition.sum(axis=1, keepdims=True) + 1e-300) for partition in partitions]
        return [np.ascontiguousarray(centers.clip(*self.bounds) - self.origin) for centers in means]

    def _take_rows(self, indices: Any) -> Array:
        """The points at `indices`, relative to `origin`."""
        rows = self.matrix[indices]
        return np.asarray((rows.toarray() if issparse(rows) else rows) - self.origin)

    def select_seeds(self, n_clusters: int, rng: np.random.Generator) -> Array:
        """Greedy k-means++: each seed is the best of a few rows, sampled in proportion to their divergence."""
        centers, distances = np.empty((n_clusters, len(self.origin))), np.full(len(self.points), np.inf)
        for k in range(n_clusters):
            cumulative_mass = (self.weights * distances if k else self.weights)[self.sorted_indices].cumsum()
            thresholds = rng.random(2 + int(np.log(n_clusters)) if k else 1) * cumulative_mass[-1]
            indices = self.sorted_indices[cumulative_mass[:-1].searchsorted(thresholds, "right")]
            candidates = self._take_rows(indices)
            if not self.is_quadratic:  # a seed on the boundary of the domain is infinitely far from most rows
                is_on_boundary = np.isinf(self.divergence.slopes(candidates))
                candidates = np.where(is_on_boundary, 0.75 * candidates + 0.25 * self.mean, candidates)
            tangents = self.divergence.tangents(candidates)
            best_index = self.prepared.select_best_candidate(self.weights, self.potentials, *tangents, distances)
            centers[k] = candidates[best_index]
        return centers

    def run_iterations(self, centers: Array, max_iter: int, tol: float) -> _LloydRun:
        """Lloyd's iterations, until no label changes or the relative decrease in inertia is at most `tol`."""
        labels, sums, inertia = self._assign_rows(centers)
        peaks, n_iter, changed_count, converged = np.abs(sums), 0, 0, False
        while n_iter < max_iter and not converged:
            centers, previous_inertia = self._compute_means(sums, centers), inertia
            tangents = self.divergence.tangents(centers)
            changed_count = self.prepared.reassign_rows(self.weights, *tangents, labels, sums)
            if kernels.has_cancellation(sums, peaks):  # as when a cluster empties
                labels, sums, inertia = self._assign_rows(centers)
                peaks = np.abs(sums)
            else:
                inertia = self._compute_inertia(sums, *tangents)
            n_iter += 1
            converged = changed_count == 0 or (tol > 0 and previous_inertia - inertia <= tol * inertia)
        return _LloydRun(centers, labels, sums, inertia, n_iter, changed_count, converged)

    def build_result(self, run: _LloydRun) -> KMeansResult:
        """Sort the clusters by size, and recompute what the iterations kept as running sums."""
        centers, sums = run.centers, run.sums
        if run.changed_count == 0:
            sums = self._assign_rows(centers)[1]
            centers = self._compute_means(sums, centers)
        sizes = sums[:, -1].tolist()  # equal ones are ordered by their centres
        keys = [(-size, centers[k].tolist() if sizes.count(size) > 1 else []) for k, size in enumerate(sizes)]
        centers = centers[sorted(range(len(keys)), key=keys.__getitem__)]
        packed_labels, sums, inertia = self._assign_rows(centers)
        labels = packed_labels.ravel()[: len(self.points)].astype(np.intp)
        if self.is_centered and inertia < 1e-6 * self.total_potential:  # catastrophic cancellation
            inertia = float(self.weights @ self.divergence.potential(self.points - self.origin - centers[labels]))
        if inertia < 0 and inertia < -1e-6 * (self.weights @ (np.abs(self.potentials) + 1e-3)):
            raise MixzooError(
                f"{self.divergence!r} is negative: its generator is not convex, or its gradient is wrong."
            )
        outcome = (labels, sums[:, -1], max(inertia, 0.0), run.n_iter, run.converged)
        return KMeansResult(self.divergence, self.origin, centers + self.origin, *outcome)

    def _compute_means(self, sums: Array, previous: Array) -> Array:
        means = np.divide(sums[:, :-1], sums[:, -1:], out=previous.copy(), where=sums[:, -1:] > 0)
        return means if self.is_quadratic else means.clip(*self.bounds)

    def _compute_inertia(self, sums: Array, gradients: Array, intercepts: Array) -> float:
        return self.total_potential - float(np.vdot(gradients, sums[:, :-1]) + intercepts @ sums[:, -1])

    def _assign_rows(self, centers: Array) -> tuple[Array, Array, float]:
        """Labels, sums and inertia from scratch. The centre of an empty cluster is relocated in `centers`."""
        for attempts_left in range(3 * len(centers), -1, -1):
            tangents = self.divergence.tangents(centers)
            labels, sums = self.prepared.create_labels(), np.zeros((len(centers), len(self.origin) + 1))
            self.prepared.reassign_rows(self.weights, *tangents, labels, sums)
            if sums[:, -1].all() or not attempts_left:
                break
            if (row := self._find_farthest_row(centers, tangents)) is None:
                break
            centers[sums[:, -1].argmin()] = row
        return labels, sums, self._compute_inertia(sums, *tangents)

    def _find_farthest_row(self, centers: Array, tangents: tuple[Array, Array]) -> Array | None:
        """The row farthest from its centre, or None if every row is a centre."""
        scores, labels = self.prepared.find_nearest_centers(*tangents)
        farthest_index = np.argmax(self.potentials - scores)
        row = self._take_rows([farthest_index])[0].clip(*self.bounds)
        return None if np.allclose(row, centers[labels[farthest_index]], rtol=1e-10, atol=0) else row
