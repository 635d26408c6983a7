"""The assignment of families to columns that has the lowest BIC given cluster memberships."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.inference.column_types.columns import GAUSSIAN, Column
from mixzoo.models.families.gaussian.gaussian import MAX_FULL_COLUMNS, Gaussian
from mixzoo.models.families.lognormal import LogNormal
from mixzoo.models.family import Family

# The difference in BIC that Kass and Raftery (1995) call very strong evidence. An item needs it to get a different
# family from the others on its scale, and a column to be read as skewed.
STRONG_EVIDENCE = 10.0


class Assignment(NamedTuple):
    """A family for each column. The Gaussian columns form one block, with a full or a diagonal covariance."""

    families: tuple[Family, ...]
    is_full_covariance: bool
    log_columns: tuple[Hashable, ...] = ()  # the Gaussian columns whose logarithms are modelled

    def to_blocks(self, columns: Sequence[Column]) -> dict[Hashable, Family]:
        """The families as `Mixture` takes them: keyed by a column, or by a tuple of the columns that share one."""
        names: defaultdict[Family, list[Hashable]] = defaultdict(list)
        for column, family in zip(columns, self.families, strict=True):
            names[family].append(column.name)
        is_diagonal = not self.is_full_covariance and len(names.get(GAUSSIAN, ())) > 1
        covariance = "VVI" if is_diagonal else "VVV"
        log_columns = None if len(self.log_columns) == len(names.get(GAUSSIAN, ())) else self.log_columns
        measurements = LogNormal(covariance, log_columns) if self.log_columns else Gaussian(covariance)
        return {
            tuple(block) if len(block) > 1 else block[0]: measurements if family == GAUSSIAN else family
            for family, block in names.items()
        }


class GaussianBlock:
    """Within-cluster moments of the columns that may be Gaussian, from `values` (row, column) with NaN."""

    def __init__(self, columns: Sequence[Column], values: Array, memberships: Array) -> None:
        self.cluster_sizes = memberships.sum(axis=1)
        self.sizes = memberships @ ~np.isnan(values) + 1e-12  # (cluster, column)
        logs = np.log(np.where([column.may_be_skewed for column in columns], values, np.nan))
        jacobians = 2 * memberships.sum(axis=0) @ np.nan_to_num(logs)
        gains = self._compute_deviances(values, memberships) - self._compute_deviances(logs, memberships) - jacobians
        gains = np.where([column.may_be_skewed for column in columns], gains, 0)
        # Once one column is clearly skewed, any that gains at all is transformed, so that correlations stay linear.
        self.is_logged = (gains > 0) & (gains > STRONG_EVIDENCE).any()
        values = np.where(self.is_logged, logs, values)
        means = memberships @ np.nan_to_num(values) / self.sizes
        self.has_correlations = len(columns) <= MAX_FULL_COLUMNS
        variances, correlations = [], []
        for cluster, mean in zip(memberships, means, strict=True):
            residuals = np.nan_to_num(values - mean) * np.sqrt(cluster)[:, np.newaxis]
            variances.append(np.vecdot(residuals.T, residuals.T) + 1e-300)
            if self.has_correlations:
                residuals /= np.sqrt(variances[-1])
                correlations.append(residuals.T @ residuals + 1e-9 * np.eye(len(columns)))
        self.variances, self.correlations = np.array(variances) / self.sizes, np.array(correlations)
        units = np.array([column.unit if column.is_integer else 0 for column in columns])
        self.units = units * np.exp(-means * self.is_logged)  # (cluster, column), on the scale of `values`
        self.penalty = len(memberships) * np.log(memberships.sum())  # of one parameter in every cluster
        offsets = [
            column.get_bic_offset(GAUSSIAN, size) for column, size in zip(columns, self.sizes.sum(axis=0), strict=True)
        ]
        deviances = (self.sizes * (1 + np.log(2 * np.pi * self.variances))).sum(axis=0)
        self.marginal_bics = deviances + 2 * self.penalty + offsets + jacobians * self.is_logged

    def _compute_deviances(self, values: Array, memberships: Array) -> Array:
        """-2 times each column's normal log-likelihood, up to a constant."""
        means = memberships @ np.nan_to_num(values) / self.sizes
        scatter = [
            cluster @ np.nan_to_num(values - mean) ** 2 for cluster, mean in zip(memberships, means, strict=True)
        ]
        return np.asarray((self.sizes * np.log(scatter / self.sizes + 1e-300)).sum(axis=0))

    def compute_bics(self, members: Array, is_full: bool) -> tuple[float, Array]:
        """The BIC of the block of the columns `members`, and that of each column given the others.

        A column's is infinite if its density does not approximate a mass: in some cluster its standard deviation
        is below the rounding unit, or, given the other columns, below half of it.
        """
        bics, variances, units = self.marginal_bics[members], self.variances[:, members], self.units[:, members]
        total, is_valid = bics.sum(), variances >= units**2
        if is_full and len(members) > 1:
            correlations, sizes = self.correlations[:, members][:, :, members], self.sizes[:, members]
            inflations = np.linalg.inv(correlations).diagonal(0, 1, 2)
            bics = bics - (sizes * np.log(inflations)).sum(axis=0) + (len(members) - 1) * self.penalty
            total += sizes.mean(axis=1) @ np.linalg.slogdet(correlations)[1]
            total += len(members) * (len(members) - 1) / 2 * self.penalty
            # Exactly dependent columns, such as items and their total, stay for `Gaussian` to name in its error.
            is_valid &= (variances / inflations >= units**2 / 4) | (inflations > 1e7).all(axis=0)
        return float(total), np.where(is_valid.all(axis=0), bics, np.inf)

    def select_members(self, alternative_bics: Array, is_full: bool) -> tuple[float, Array]:
        """Backward elimination of the columns that have a lower BIC outside the block: the total BIC and members."""
        members = np.arange(len(alternative_bics))
        while True:
            total, bics = self.compute_bics(members, is_full)
            gains = np.where(np.isfinite(alternative_bics[members]), bics - alternative_bics[members], 0)
            if not (gains > 0).any():
                break
            # Removing a column changes the others' gains, so only the largest tenth are removed at once.
            removed = np.argsort(-gains, kind="stable")[: 1 + (gains > 0).sum() // 10]
            members = np.delete(members, removed)
        if is_full and len(members) > 1 and self.cluster_sizes.min() < 2 * len(members) + 3:
            total = np.inf
        return total + np.delete(alternative_bics, members).sum(), members


def assign_families(
    columns: Sequence[Column], numeric_values: Array, rows: Array, memberships: Array, current: Assignment | None = None
) -> tuple[Assignment, bool]:
    """The best assignment, and whether the Gaussian block of `current` approximates a mass on its integer columns.

    `numeric_values` (row, column) holds the columns that may be Gaussian, and `memberships` (cluster, row) are those of
    `rows`, multiplied by their weights.
    """
    bics = {column: column.compute_discrete_bics(rows, memberships) for column in columns if len(column.families) > 1}
    _favor_shared_families(bics)
    families = [
        min(bics[column], key=bics[column].__getitem__) if column in bics else column.families[0] for column in columns
    ]
    indices = np.array([index for index, column in enumerate(columns) if GAUSSIAN in column.families], int)
    block = GaussianBlock([columns[index] for index in indices], numeric_values[rows], memberships)
    alternative_bics = np.array([min(bics.get(columns[index], {}).values(), default=np.inf) for index in indices])
    selections = {
        is_full: block.select_members(alternative_bics, is_full) for is_full in {False, block.has_correlations}
    }
    is_full = min(selections, key=lambda shape: selections[shape][0])
    for index in indices[selections[is_full][1]]:
        families[index] = GAUSSIAN
    is_valid = True
    if current is not None:
        members = np.flatnonzero([current.families[index] == GAUSSIAN for index in indices])
        is_valid = bool(np.isfinite(block.compute_bics(members, current.is_full_covariance)[1]).all())
    log_columns = tuple(columns[indices[j]].name for j in selections[is_full][1] if block.is_logged[j])
    return Assignment(tuple(families), is_full and families.count(GAUSSIAN) > 1, log_columns), is_valid


def _favor_shared_families(bics: dict[Column, dict[Family, float]]) -> None:
    """Lower, in place, the BIC of the family that best fits all the items of a scale together."""
    items_by_scale: defaultdict[tuple[int, ...], list[dict[Family, float]]] = defaultdict(list)
    for column, by_family in bics.items():
        if column.scale:
            items_by_scale[column.scale].append(by_family)
    for items in items_by_scale.values():
        if len(items) > 1:
            totals = {family: sum(item.get(family, np.inf) for item in items) for family in items[0]}
            best = min(totals, key=totals.__getitem__)
            for item in items:
                item[best] -= STRONG_EVIDENCE
