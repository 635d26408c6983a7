"""The sums of a fit's memberships over its rows, and its classification table."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import entr

from mixzoo.core.arrays import Array
from mixzoo.core.serialization import Saveable
from mixzoo.models.distribution import get_component_labels
from mixzoo.models.parameters.labels import create_index

if TYPE_CHECKING:
    from mixzoo.inference.results import Fit

CONFIDENT_PROBABILITY = 0.8


@dataclass(frozen=True, eq=False)
class MembershipSums(Saveable, tag="membership-sums"):
    """Weighted sums over rows. A row is assigned to its most probable component, of which any noise is the last."""

    counts: Array  # (assigned component,)
    totals: Array  # (assigned component, component): of the memberships
    entropy: float
    assigned_log_probability: float
    confident_count: float  # of the rows whose largest membership exceeds `CONFIDENT_PROBABILITY`

    @classmethod
    def from_rows(cls, memberships: Array, weights: Array) -> MembershipSums:
        assigned, component_count = memberships.argmax(axis=1), memberships.shape[1]
        largest = memberships[np.arange(len(assigned)), assigned]
        return cls(
            np.bincount(assigned, weights, component_count),
            np.column_stack([np.bincount(assigned, weights * column, component_count) for column in memberships.T]),
            float(weights @ entr(memberships).sum(axis=1)),
            float(weights @ np.log(largest)),
            float(weights @ (largest > CONFIDENT_PROBABILITY)),
        )

    def __add__(self, other: MembershipSums) -> MembershipSums:
        return MembershipSums(*(value + getattr(other, name) for name, value in vars(self).items()))

    def take(self, components: list[int]) -> MembershipSums:
        return replace(self, counts=self.counts[components], totals=self.totals[np.ix_(components, components)])


def tabulate_classification(fit: "Fit") -> pd.DataFrame:  # noqa: UP037
    """A row for each assigned cluster, then one for any noise. The columns are those of `Fit.classification`."""
    component_count, counts, totals = fit.component_count, fit.count_rows(), fit.membership_sums.totals
    weights, is_diagonal = fit.blocks.get_component_weights(fit.weights), np.eye(component_count, dtype=bool)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # a cluster can be empty or certain
        averages = totals / counts[:, np.newaxis]
        odds = totals.diagonal() / np.where(is_diagonal, 0, totals).sum(axis=1)
        odds_ratios = odds * (1 - weights) / weights if component_count > 1 else np.nan
    names = (*fit.clusters, "noise")[:component_count]
    columns = {
        "count": counts,
        "proportion": counts / counts.sum(),
        "weight": weights,
        **{f"p_{name}": column for name, column in zip(names, averages.T, strict=True)},
        "occ": odds_ratios,
    }
    labels = get_component_labels(fit.clusters, component_count > fit.n_clusters)
    return pd.DataFrame(columns, create_index(labels).rename("assigned"))
