"""Chooses the columns' families by BIC, alternating short mixture fits with a new assignment given their clusters."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mixzoo.core.arrays import Array
from mixzoo.core.messages import Advice
from mixzoo.datasets.tables.frames import as_frame, create_cell_error, reject_empty_columns
from mixzoo.datasets.tables.sparse import check_sparse_columns
from mixzoo.inference.column_types.assignment import Assignment, assign_families
from mixzoo.inference.column_types.columns import GAUSSIAN, list_columns
from mixzoo.inference.em.em import EM
from mixzoo.inference.em.runs import Runs
from mixzoo.inference.em.steps import compute_memberships
from mixzoo.inference.parallel import numeric_context
from mixzoo.inference.search.initialization import Initializer
from mixzoo.inference.search.local_search import LocalSearch
from mixzoo.inference.weighted_data import WeightedData
from mixzoo.models.families.defaults import get_default_family
from mixzoo.models.families.exponential.categorical import Categorical
from mixzoo.models.families.exponential.counts import Poisson
from mixzoo.models.families.exponential.negative_binomial import NegativeBinomial
from mixzoo.models.families.gross_outliers import exclude_gross_outliers
from mixzoo.models.families.ordinal.dso import DSO
from mixzoo.models.family import Family
from mixzoo.models.mixture import Mixture

MAX_PILOT_ROWS = 3000
PILOT_START_COUNT = 8
MAX_REASSIGNMENTS = 2
MAX_FRESH_CLUSTER_COUNTS = 4  # after this many numbers of clusters, only the best assignment is continued
MAX_NO_IMPROVEMENT = 2  # consecutive numbers of clusters that do not lower the BIC
_PILOT_SEARCH = LocalSearch(EM(max_iter=100, tol=0.1))


def infer_readings(
    data: Any, weights: Array, cluster_counts: Iterable[int], classes: Array | None = None, is_bayesian: bool = False
) -> list[Family | dict[Hashable, Family]]:
    """Values of `Mixture.family` for aligned `data`: the best at `cluster_counts`, then any others worth comparing.

    `classes`, if given, are each row's known cluster from 0, or -1, and replace the pilot fits.
    If `is_bayesian`, every family has a prior. The result does not depend on a random state.
    """
    if family := get_default_family(data, weights, is_bayesian):
        return [family]
    if not isinstance(data, Mapping):
        check_sparse_columns(frame := as_frame(data))
        return [*infer_table_readings(frame, weights, cluster_counts, classes, is_bayesian)]
    families: dict[Hashable, Family] = {}
    for key, block in data.items():
        inferred = infer_readings(block, weights, cluster_counts, classes, is_bayesian)[0]
        if isinstance(inferred, Family):
            families[key] = inferred
        else:
            families |= inferred if len(inferred) > 1 else {key: next(iter(inferred.values()))}
    return [families]


def infer_table_readings(
    frame: pd.DataFrame,
    weights: Array,
    cluster_counts: Iterable[int],
    classes: Array | None = None,
    is_bayesian: bool = False,
) -> list[dict[Hashable, Family]]:
    """Families keyed by a column of `frame`, or by a tuple of the columns that share one.

    The second reading, if there is one, has `DSO` for all the discrete columns that may be rating scales.
    """
    reject_empty_columns(frame, weights)
    is_included = (weights > 0) & frame.notna().any(axis=1).to_numpy()
    with numeric_context():
        search = AssignmentSearch(frame if is_included.all() else frame[is_included], weights[is_included], is_bayesian)
        assignment = search.run(sorted(cluster_counts), None if classes is None else classes[is_included])
    for column, family in zip(search.columns, assignment.families, strict=True):
        if column.excludes_minimum(family):
            replacement = Advice("replace it by NaN", f"declare it with --missing {column.values[0]:.0f}")
            declaration = Advice("in the Mixture", "with --family")
            reason = (
                t"is the only negative value in a column of counts. If it is a code for a missing value, {replacement}."
                t" If not, name its family {declaration}."
            )
            raise create_cell_error(frame[column.name], frame[column.name].isin(column.values[:1]), reason)
    ordinal_families = tuple(
        column.families[-1] if isinstance(column.families[-1], DSO) and family != GAUSSIAN else family
        for column, family in zip(search.columns, assignment.families, strict=True)
    )
    assignments = dict.fromkeys([assignment, assignment._replace(families=ordinal_families)])
    return [assignment.to_blocks(search.columns) for assignment in assignments]


class PilotFit(NamedTuple):
    bic: float
    assignment: Assignment
    memberships: Array  # (cluster, row), multiplied by the rows' weights


class AssignmentSearch:
    """The search on one table whose rows have positive `weights`. Pilot fits use a sample of the rows."""

    def __init__(self, frame: pd.DataFrame, weights: Array, is_bayesian: bool) -> None:
        self.frame, self.weights, self.rng = frame, weights, np.random.default_rng(0)
        self.pilot_problems: dict[Assignment, WeightedData] = {}
        self.columns = list_columns(frame, weights, is_bayesian)
        numeric_names = [column.name for column in self.columns if GAUSSIAN in column.families]
        self.numeric_values = frame[numeric_names].to_numpy(float, na_value=np.nan)
        # Gross outliers would decide the families, so they are left to the robust models of the comparison.
        can_exclude = len(numeric_names) > 0 and not np.isinf(self.numeric_values).any() and not is_bayesian
        self.rows = np.flatnonzero(exclude_gross_outliers(self.numeric_values, weights, "") if can_exclude else weights)
        self.sample_indices = np.sort(self.rng.permutation(self.rows)[:MAX_PILOT_ROWS])
        # A sample must not leave a sparse column without values.
        is_unobserved = ~frame.iloc[self.sample_indices].notna().to_numpy().any(axis=0)
        extra_rows = np.flatnonzero(frame.loc[:, is_unobserved].notna().any(axis=1))
        self.sample_indices, self.rows = np.union1d(self.sample_indices, extra_rows), np.union1d(self.rows, extra_rows)

    def run(self, cluster_counts: list[int], classes: Array | None) -> Assignment:
        all_rows, weights = self.rows, self.weights[self.rows]
        fallback = Assignment(tuple(column.families[0] for column in self.columns), False)
        has_choice = self.numeric_values.shape[1] > 0 or any(len(column.families) > 1 for column in self.columns)
        if not has_choice or np.isinf(self.numeric_values).any():
            return fallback
        if classes is not None:
            memberships = (classes == np.unique(classes[classes >= 0])[:, np.newaxis]) * self.weights
            return assign_families(self.columns, self.numeric_values, np.arange(len(classes)), memberships)[0]
        pooled = assign_families(self.columns, self.numeric_values, all_rows, weights[np.newaxis])[0]
        best_pilot, no_improvement = PilotFit(np.inf, pooled, self.weights[np.newaxis, self.sample_indices]), 0
        for index, n_clusters in enumerate(cluster_counts):
            others = self.list_initial_assignments(n_clusters) if index < MAX_FRESH_CLUSTER_COUNTS else []
            fit = self.find_best_pilot(n_clusters, [best_pilot.assignment, *others])
            best_pilot, no_improvement = (
                (fit, 0) if fit and fit.bic < best_pilot.bic else (best_pilot, no_improvement + 1)
            )
            if no_improvement == MAX_NO_IMPROVEMENT:
                break
        if len(self.sample_indices) >= len(all_rows) or np.isinf(best_pilot.bic):
            return best_pilot.assignment
        # All the rows can reject a family that the sample could not.
        problem = self.create_problem(best_pilot.assignment, len(best_pilot.memberships), all_rows)
        sample = problem.take(all_rows.searchsorted(self.sample_indices), self.weights[self.sample_indices])
        runs = self.run_em(sample, best_pilot.memberships[np.newaxis])
        memberships = compute_memberships(problem, runs.param_batch)[0][0] * weights
        return assign_families(self.columns, self.numeric_values, all_rows, memberships)[0]

    def find_best_pilot(self, n_clusters: int, initial_assignments: list[Assignment]) -> PilotFit | None:
        """The best pilot fit with `n_clusters`, or None if every one is degenerate."""
        fits: list[PilotFit] = []
        visited: set[Assignment] = set()
        for assignment in initial_assignments:
            memberships = None
            for _ in range(MAX_REASSIGNMENTS + 1):
                if assignment in visited:
                    break
                visited.add(assignment)
                best_fit = min(fits, key=lambda fit: fit.bic, default=None)
                if (fit := self.fit_pilot(assignment, n_clusters, memberships, best_fit)) is None:
                    break
                memberships = fit.memberships
                assignment, is_valid = assign_families(
                    self.columns, self.numeric_values, self.sample_indices, memberships, assignment
                )
                fits += [fit] if is_valid else []
        return min(fits, key=lambda fit: fit.bic, default=None)

    def list_initial_assignments(self, n_clusters: int) -> list[Assignment]:
        """Every integer column as codes, as a count and as a measurement, where it can be.

        With one cluster the memberships are known, and the incumbent is already the best assignment.
        """
        if n_clusters == 1:
            return []
        preferences = [(Categorical(), NegativeBinomial()), (Poisson(),), ()]
        assignments = []
        for preferred in preferences:
            families = tuple(
                next((family for family in preferred if family in column.families), column.families[0])
                for column in self.columns
            )
            assignments.append(Assignment(families, False))
        return assignments

    def create_problem(self, assignment: Assignment, n_clusters: int, rows: Array) -> WeightedData:
        frame, weights = self.frame.iloc[rows], self.weights[rows]
        for column, family in zip(self.columns, assignment.families, strict=True):
            if column.excludes_minimum(family):
                frame[column.name] = column.mask_excluded(frame[column.name], family)
        blocks = Mixture(assignment.to_blocks(self.columns), n_clusters).bind(frame, weights)
        return WeightedData(blocks, blocks.encode(frame), weights, n_clusters)

    def run_em(self, problem: WeightedData, memberships: Array, threshold: float = -np.inf) -> Runs:
        kind = np.full(len(memberships), "pilot")
        return _PILOT_SEARCH.run_from_memberships(problem, memberships, None, kind, threshold, self.rng)

    def fit_pilot(
        self, assignment: Assignment, n_clusters: int, previous: Array | None, best_fit: PilotFit | None
    ) -> PilotFit | None:
        """Short runs from the `previous` memberships, or else from random starts and those of `best_fit`."""
        if assignment not in self.pilot_problems:
            self.pilot_problems[assignment] = self.create_problem(assignment, 1, self.sample_indices)
        problem = self.pilot_problems[assignment].with_cluster_count(n_clusters, None)
        if n_clusters > len(problem):
            return None
        starts = problem.counts[np.newaxis, np.newaxis]
        if previous is not None:
            starts = Initializer(problem, self.rng).finalize_memberships(previous[np.newaxis] / problem.counts)
        elif n_clusters > 1:
            count = PILOT_START_COUNT // 4 if best_fit else PILOT_START_COUNT
            starts = Initializer(problem, self.rng).sample_starts(count)[0]
            starts = np.concatenate([starts, best_fit.memberships[np.newaxis]]) if best_fit else starts
        offset = sum(
            column.get_bic_offset(family, problem.counts[column.codes[self.sample_indices] >= 0].sum())
            for column, family in zip(self.columns, assignment.families, strict=True)
            if column.is_integer
        )
        runs = self.run_em(problem, starts, (offset - best_fit.bic) / 2 if best_fit else -np.inf)
        if np.isinf(runs.best_objective):
            return None
        memberships = compute_memberships(problem, runs.get_best_params())[0][0] * problem.counts
        return PilotFit(-2 * runs.best_objective + offset, assignment, memberships)
