"""The encoder of rankings."""

import itertools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mixzoo.core.arrays import Array
from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values
from mixzoo.core.messages import Advice
from mixzoo.datasets.rankings.rankings import Rankings
from mixzoo.models.encoders.base import DataKind, Encoder
from mixzoo.models.encoders.statistics import SummaryStatistics, compute_proportion
from mixzoo.models.families.ranking.completions import compute_mean_positions


def validate_rankings(data: Any) -> Rankings:
    if not isinstance(data, Rankings):
        advice = Advice(
            "Use mz.Rankings.from_ranks(table) or mz.Rankings.from_orderings(lists).", "Use --ranks or --orderings."
        )
        raise DataError(
            t"This family takes Rankings, not {type(data).__name__}, since a table could hold ranks or orderings."
            t" {advice}"
        )
    return data


def validate_training_items(data: Any, weights: Array) -> tuple[Hashable, ...]:
    """The items of `data`, provided that a row of positive weight orders two of them."""
    rankings = validate_rankings(data)
    if not _is_informative(rankings.codes)[weights > 0].any():
        raise DataError(f"No row puts any two of {format_values(rankings.items)} in order; leave this ranking out.")
    return rankings.items


def _is_informative(codes: Array) -> Array:
    """For each row, whether it orders at least one pair of items."""
    return ((codes >= 0) & (codes < codes.max(axis=1, keepdims=True))).any(axis=1)


@dataclass(frozen=True, eq=False)
class RankingEncoder(Encoder):
    """An encoded row starts with the `Rankings.codes` of `items`. A row that orders no pair is all -1.

    Attributes
    ----------
    includes_presentation
        Whether the codes are followed by the step at which each item was presented, if the data have those steps.
    validate_codes
        Called with the codes (row, item) and the data; raises for a row that the model cannot evaluate.
    """

    items: tuple[Hashable, ...]
    includes_presentation: bool = False
    validate_codes: Callable[[Array, Rankings], None] | None = None

    @property
    def data_kind(self) -> DataKind:
        return DataKind.RANKING

    @property
    def is_discrete(self) -> bool:
        return True

    @property
    def variables(self) -> tuple[Hashable, ...]:
        return self.items

    def get_sample_space(self) -> set[Hashable]:
        return {("ranking", frozenset(self.items))}

    def get_item_indices(self, rankings: Rankings) -> list[int]:
        """The index in `rankings.items` of each of `items`."""
        if set(rankings.items) != set(self.items):
            advice = Advice("Build the Rankings with the model's items.", "Give a file with the model's items.")
            raise DataError(
                t"The model ranks {format_values(self.items)}, and the data {format_values(rankings.items)}. {advice}"
            )
        return [rankings.items.index(item) for item in self.items]

    def encode(self, data: Any) -> Array:
        rankings = validate_rankings(data)
        item_indices = self.get_item_indices(rankings)
        codes = np.ascontiguousarray(rankings.codes[:, item_indices])
        codes[~_is_informative(codes)] = -1
        if self.validate_codes is not None:
            self.validate_codes(codes, rankings)
        if self.includes_presentation and rankings.presentation is not None:
            return np.hstack([codes, rankings.presentation[:, item_indices]])
        return codes

    def decode(self, rows: Array) -> Rankings:
        return Rankings(np.array(rows[:, : len(self.items)], np.int16), self.items)

    def to_numeric_columns(self, rows: Array) -> dict[Hashable, Array]:
        """Each item's position, averaged over the completions."""
        return dict(zip(self.items, compute_mean_positions(rows[:, : len(self.items)]).T, strict=True))

    def compute_summary_statistics(self, rows: Array, counts: Array) -> SummaryStatistics:
        statistics: SummaryStatistics = {}
        for item, codes in zip(self.items, rows.T, strict=False):
            statistics["first choice", item] = compute_proportion(codes == 1, codes >= 0, counts)
        columns = self.to_numeric_columns(rows).items()
        for (item, positions), (other_item, other_positions) in itertools.combinations(columns, 2):
            is_preferred, is_ordered = positions < other_positions, abs(positions - other_positions) > 0
            statistics[f"preferred to {other_item}", item] = compute_proportion(is_preferred, is_ordered, counts)
        return statistics


def split_encoded_rows(rows: Array, n_items: int) -> tuple[Array, Array]:
    """The codes (row, item), and the presentation steps (row, item), which are -1 if unknown."""
    codes = np.array(rows[:, :n_items], order="C")
    return codes, np.array(rows[:, n_items:], order="C") if rows.shape[1] > n_items else np.full_like(codes, -1)
