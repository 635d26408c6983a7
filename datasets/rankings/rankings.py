"""Rankings of named items: complete, tied, partial or missing."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NoReturn, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from mixzoo.core.errors import DataError
from mixzoo.core.formatting import format_values, to_python_scalar
from mixzoo.core.messages import Advice
from mixzoo.core.serialization.registry import Saveable
from mixzoo.datasets.rankings import statistics as rank_statistics
from mixzoo.datasets.rankings.codes import Codes, encode_ranks, select_rank_columns, validate_counts
from mixzoo.datasets.rankings.orderings import decode_ordering, encode_orderings, encode_presentation
from mixzoo.datasets.tables.blocks import parse_row_subscript
from mixzoo.datasets.tables.interchange import to_pandas

_ARRAY_DTYPES = {"codes": np.int16, "counts": np.float64, "presentation": np.int16, "probability": np.float64}
_MAX_PREVIEW_ROWS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Rankings(Saveable, tag="rankings"):
    """A ranking for each row. Build it with `from_ranks`, `from_orderings` or `read_preflib`, which validate it.

    Attributes
    ----------
    codes : int16 array, shape (rows, items)
        From 1, the lowest position of the item's tied group, among the row's items that are not -1.
        0: the item takes one of the unoccupied positions, which are not consecutive (otherwise they are a tie).
        -1: the item is unobserved and could be anywhere. No row has both 0 and -1.
    items : tuple
        The names of the items.
    index : Index, shape (rows,)
        The row labels.
    counts : float array, shape (rows,), or None
        How often each row occurs. A fit uses them as weights.
    presentation : int16 array, shape (rows, items), or None
        The step, from 0, at which each item was presented; a row of -1 where that is unknown.
    probability : float array, shape (rows,), or None
        After `impute`, the probability of each row's completion.
    """

    codes: Codes
    items: tuple[Hashable, ...]
    index: pd.Index = cast(pd.Index, None)  # noqa: RUF009
    counts: NDArray[np.float64] | None = None
    presentation: Codes | None = None
    probability: NDArray[np.float64] | None = None

    def __post_init__(self) -> None:
        for name, dtype in _ARRAY_DTYPES.items():
            if (value := getattr(self, name)) is not None:
                # A view, so that the caller's array stays writeable.
                array = np.ascontiguousarray(value, dtype).view()
                array.flags.writeable = False
                object.__setattr__(self, name, array)
        object.__setattr__(self, "items", tuple(map(to_python_scalar, self.items)))
        if not isinstance(self.index, pd.Index):
            object.__setattr__(self, "index", pd.RangeIndex(len(self)) if self.index is None else pd.Index(self.index))

    @classmethod
    def from_ranks(
        cls, table: Any, items: Any = None, counts: Any = None, presentation: Any = None, ties: str | None = None
    ) -> Rankings:
        """Rankings from a table whose cells give the position of their column's item, from 1.

        Parameters
        ----------
        table : DataFrame or array, shape (rows, items)
            An empty cell or 0 means that the item takes one of the unoccupied positions.
        items
            The columns to select, or else a name for each column. By default, the column labels.
        counts
            How often each row occurs.
        presentation
            The items in the order they were shown: one list, or one for each row with None where unknown.
        ties
            "min" for 1, 1, 3 or "average" for 1.5, 1.5, 3. Needed only if the table can be read both ways.
            "dense" for 1, 1, 2, which is never inferred.

        Examples
        --------
        ``Rankings.from_ranks([[3, 1, 2]], items=["a", "b", "c"])`` is b > c > a.
        """
        frame, names = select_rank_columns(to_pandas(table), items)
        codes, index = encode_ranks(frame, names, ties), frame.index
        return cls(codes, names, index, validate_counts(counts, index), encode_presentation(presentation, names, index))

    @classmethod
    def from_orderings(
        cls,
        lists: Any,
        items: Any = None,
        omitted: str | None = None,
        counts: Any = None,
        presentation: Any = None,
        *,
        clean_ballots: bool = False,
    ) -> Rankings:
        """Rankings from lists of items, best first.

        Parameters
        ----------
        lists : list of lists, array or DataFrame
            A nested list, tuple or set is a tie. None before a row's last item is a position whose item is
            unknown. An empty row is a missing ranking.
        items
            All the items, ranked or not. By default, those that occur, sorted.
        omitted
            Needed once a row omits an item: "last" if it is worse than those listed, "unknown" if it could be
            anywhere.
        counts, presentation
            As in `from_ranks`.
        clean_ballots
            Keep only the first mention of an item in a row, and remove skipped positions: empty cells,
            "undervote" and "skipped". A warning gives the number of rows changed.

        Examples
        --------
        ``Rankings.from_orderings([["b", "c", "a"], ["c"]], omitted="last")``
        """
        codes, names, index = encode_orderings(to_pandas(lists), items, omitted, clean_ballots)
        return cls(codes, names, index, validate_counts(counts, index), encode_presentation(presentation, names, index))

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def shape(self) -> tuple[int]:
        """(rows,): a ranking is one observation, which scikit-learn's splitters keep whole."""
        return (len(self),)

    def take(self, positions: Any) -> Rankings:
        """The rows at these positions, with their labels, counts and presentation orders."""
        return self[positions]

    def __getitem__(self, rows: Any) -> Rankings:
        """Rows by position: a number, a slice, a list or a mask. A mask that is a Series is matched by label."""
        rows = parse_row_subscript(rows, self.index, "Rankings", "For items, use to_ranks().")
        arrays = {name: array[rows] for name in _ARRAY_DTYPES if (array := getattr(self, name)) is not None}
        return Rankings(items=self.items, index=self.index[rows], **arrays)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Rankings):
            return NotImplemented
        pairs = [(getattr(self, name), getattr(other, name)) for name in _ARRAY_DTYPES]
        are_equal = (a is b if a is None or b is None else np.array_equal(a, b, equal_nan=True) for a, b in pairs)
        return self.items == other.items and self.index.equals(other.index) and all(are_equal)

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the constructor, so that a copy is read-only too.
        return Rankings, (self.codes, self.items, self.index, self.counts, self.presentation, self.probability)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise DataError(
            t"Rankings are not a table. Use a family for rankings, such as "
            t"{Advice('ISR, or take .to_ranks()', '--model isr')}."
        )

    @property
    def is_complete(self) -> NDArray[np.bool_]:
        """Whether each row gives every item a distinct position."""
        return (np.sort(self.codes, axis=1) == np.arange(1, len(self.items) + 1)).all(axis=1)

    def to_ranks(self) -> pd.DataFrame:
        """A column per item: its position (the lowest of a tie), 0 if unranked, NaN if unobserved.

        `from_ranks` reads NaN as unranked, so use `to_orderings` to keep rankings of a subset.
        """
        ranks = pd.DataFrame(self.codes.astype(np.int64), self.index, self._item_index)
        return ranks.where(self.codes >= 0)

    def to_orderings(self) -> list[list[Any]]:
        """Each row best first, with a tuple for a tie and None for an unknown item. Unobserved items are omitted."""
        return [decode_ordering(row, self.items) for row in self.codes.tolist()]

    def mean_ranks(self) -> pd.Series:
        """Each item's mean position, weighted by `counts`, over the rows in which it is observed.

        A partial row gives the mean over its completions: tied items get the average of their positions, and
        position r among k observed items of m becomes r (m + 1) / (k + 1).
        """
        return pd.Series(
            rank_statistics.compute_mean_ranks(self.codes, self._weights), self._item_index, name="mean_rank"
        )

    def pairwise(self) -> pd.DataFrame:
        """The proportion of rankings, weighted by `counts`, that put the row's item before the column's.

        Only rankings of both items count. A partial one gives the proportion of its completions, so a tie is 1/2.
        """
        return pd.DataFrame(
            rank_statistics.compute_pairwise_proportions(self.codes, self._weights), self._item_index, self._item_index
        )

    def kendall_distance(self, other: Any = None) -> pd.DataFrame | pd.Series:
        """The number of pairs of items that two rankings order differently.

        A pair adds the difference between the proportions of completions that order it one way, so a tie against a
        strict order adds 1/2. A missing ranking gives NaN. A row appears once, whatever its count.

        Parameters
        ----------
        other
            `Rankings` of the same items, by default these, for a DataFrame (rows, other rows); or one ordering
            of all the items, for a Series (rows,).
        """
        return self._tabulate_distances(other, rank_statistics.compute_kendall_distances, "kendall_distance")

    def spearman_distance(self, other: Any = None) -> pd.DataFrame | pd.Series:
        """The sum over items of the squared difference in position; `other` is as in `kendall_distance`.

        A partial row gives each item its mean position over the row's completions.
        """
        return self._tabulate_distances(other, rank_statistics.compute_spearman_distances, "spearman_distance")

    def _tabulate_distances(
        self, other: Any, metric: Callable[[Codes, Codes], Any], name: str
    ) -> pd.DataFrame | pd.Series:
        other = self if other is None else other
        if not isinstance(other, Rankings):
            target = Rankings.from_orderings([other], self.items)
            return pd.Series(metric(self.codes, target.codes)[:, 0], self.index, name=name)
        unmatched = [item for item in self.items + other.items if item not in self.items or item not in other.items]
        if unmatched:
            raise DataError(f"Only one of the two rankings has {format_values(unmatched)}. Give both the same items.")
        columns = [other.items.index(item) for item in self.items]
        return pd.DataFrame(metric(self.codes, other.codes[:, columns]), self.index, other.index, copy=False)

    @property
    def _weights(self) -> NDArray[np.float64]:
        return np.ones(len(self)) if self.counts is None else self.counts

    @property
    def _item_index(self) -> pd.Index:
        return pd.Index(self.items, tupleize_cols=False)

    def _format_preview(self) -> tuple[str, pd.DataFrame]:
        head = self[:_MAX_PREVIEW_ROWS]
        frame = pd.DataFrame({"ordering": [_format_ordering(row) for row in head.to_orderings()]}, head.index)
        if head.counts is not None:
            frame["count"] = [f"{count:.12g}" for count in head.counts]
        if head.probability is not None:
            frame["probability"] = head.probability
        rows = "1 row" if len(self) == 1 else f"{len(self):,} rows"
        title = f"Rankings of {len(self.items)} items: {rows}, {self.is_complete.sum():,} complete"
        return title + (f"; the first {len(head)}" if len(head) < len(self) else ""), frame

    def __repr__(self) -> str:
        title, frame = self._format_preview()
        return f"{title}\n{frame.to_string(max_colwidth=120)}" if len(self) else title

    def _repr_html_(self) -> str:
        title, frame = self._format_preview()
        return f"<p>{title}</p>\n{frame.to_html()}"


def _format_ordering(ordering: list[Any]) -> str:
    groups = (entry if isinstance(entry, tuple) else ("?" if entry is None else entry,) for entry in ordering)
    return " > ".join(" = ".join(map(str, group)) for group in groups) or "(missing)"
