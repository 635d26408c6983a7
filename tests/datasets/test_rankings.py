import pickle
from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest

from mixzoo.core.errors import DataError, MixzooError
from mixzoo.core.messages import Argument
from mixzoo.core.serialization import read_archive, write_archive
from mixzoo.datasets import Rankings
from mixzoo.datasets.tables.blocks import align_blocks

ITEMS = list("abcde")


def enumerate_completions(codes):
    """Every vector of ranks that agrees with a coded row."""
    completions = []
    for ranks in map(np.array, permutations(range(1, len(codes) + 1))):
        is_observed = codes >= 0
        relative_ranks, observed_codes = ranks[is_observed].argsort().argsort() + 1, codes[is_observed]
        if all(
            c == 0 or c <= r < c + (observed_codes == c).sum()
            for c, r in zip(observed_codes, relative_ranks, strict=True)
        ):
            completions.append(ranks)
    return np.array(completions)


def assert_valid_codes(rankings):
    for row in rankings.codes:
        occupied = [first + i for first in set(row[row > 0]) for i in range((row == first).sum())]
        unoccupied = sorted(set(range(1, (row >= 0).sum() + 1)) - set(occupied))
        assert len(occupied) == len(set(occupied))
        assert len(unoccupied) == (row == 0).sum()
        assert not unoccupied or (unoccupied[-1] - unoccupied[0] >= len(unoccupied) and row.min() == 0)


@pytest.fixture
def mixed_rankings():
    rows = [[3, 1, 2, 5, 4], [3, 3, 1, 3, 2], [0, 2, 0, 4, 0], [0, 2, 2, 0, 0], [2, -1, 1, 2, -1], [-1] * 5]
    return Rankings(np.array(rows), ITEMS, list("uvwxyz"), np.array([1, 2, 3, 0.5, 4, 7]))


def test_ranks_and_orderings_are_inverse_permutations():
    rankings = Rankings.from_orderings([[2, 3, 1], [1, 3, 2]])
    assert rankings.codes.tolist() == [[3, 1, 2], [1, 3, 2]]
    assert rankings == Rankings.from_ranks([[3, 1, 2], [1, 3, 2]], items=[1, 2, 3])
    assert rankings.kendall_distance().iloc[0, 1] == 3
    assert Rankings.from_ranks([[2, 3, 1], [1, 3, 2]]).kendall_distance().iloc[0, 1] == 1


@pytest.mark.parametrize(
    ("ranks", "codes"),
    [
        ([2, 0, 1, None, 0], [2, 3, 1, 3, 3]),
        ([2, 0, 1, 5, 4], [2, 3, 1, 5, 4]),
        ([0, 0, 5, 0, 0], [1, 1, 5, 1, 1]),
        ([0, 3, 1, 0, 0], [0, 3, 1, 0, 0]),
        ([4, 2, 2, 1, 5], [4, 2, 2, 1, 5]),
        ([4, 2.5, 2.5, 1, 5], [4, 2, 2, 1, 5]),
        ([3, 3, 3, 1, 5], [2, 2, 2, 1, 5]),
        (["2", " ", "1", pd.NA, "0"], [2, 3, 1, 3, 3]),
        ([0, 0, np.nan, 0, 0], [-1] * 5),
    ],
)
def test_ranks_are_normalised(ranks, codes):
    assert Rankings.from_ranks([ranks]).codes.tolist() == [codes]


def test_tie_convention_is_inferred_from_all_rows():
    ambiguous = [2, 2, 2, 0, 0]
    with pytest.raises(DataError, match=r"Row 0 \(2, 2, 2, 0, 0\).*ties=.min."):
        Rankings.from_ranks([ambiguous])
    assert Rankings.from_ranks([ambiguous], ties="min").codes.tolist() == [ambiguous]
    assert Rankings.from_ranks([ambiguous, [1.5, 1.5, 3, 4, 5]]).codes[0].tolist() == [1, 1, 1, 4, 4]
    assert Rankings.from_ranks([ambiguous, [1, 1, 3, 4, 5]]).codes[0].tolist() == ambiguous


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[1, 2, 3], [1, 1, 2]], r"Row 'y' \(1, 1, 2\).*'c'.*dense"),
        ([[1, 2, 3], [1, 3, 3]], r"Row 'y' \(1, 3, 3\) is not a ranking"),
        ([[1, 1, 3], [1.5, 1.5, 3]], "Row 'x'.*lowest.*row 'y'.*average"),
        *(([[1, 2, 3], [1, cell, 3]], f"Column 'b', row 'y': '?{cell}") for cell in (4, -1, 2.2, 0.5, np.inf, "two")),
    ],
)
def test_invalid_ranks_error_names_the_row(rows, message):
    with pytest.raises(DataError, match=message):
        Rankings.from_ranks(pd.DataFrame(rows, ["x", "y"], ["a", "b", "c"]))


def test_rank_error_has_fields_and_command_line_wording():
    with pytest.raises(DataError, match="ties='dense'") as error:
        Rankings.from_ranks(pd.DataFrame([[1, 2, 3], [1, 1, 2]], ["x", "y"], ["a", "b", "c"]))
    assert (error.value.row, error.value.column, error.value.value) == ("y", "c", 2)
    assert Argument("ties", "dense") in error.value.message.parts


def test_items_select_or_rename_columns():
    table = pd.DataFrame({"a": [3], "b": [1], "c": [2]})
    assert Rankings.from_ranks(table.assign(age=40), ["c", "a", "b"]).to_orderings() == [["b", "c", "a"]]
    assert Rankings.from_ranks(table, ["x", "y", "z"]).to_orderings() == [["y", "z", "x"]]
    with pytest.raises(DataError, match="names 'z'"):
        Rankings.from_ranks(table, ["a", "b", "z"])


@pytest.mark.parametrize(
    ("ordering", "omitted", "codes"),
    [
        (["c", "a"], "last", [2, 3, 1, 3, 3]),
        (["c", "a", None, ""], "unknown", [2, -1, 1, -1, -1]),
        (["c", None, "a"], "last", [3, 0, 1, 0, 0]),
        (["c", None, "a", "e", "b"], None, [3, 5, 1, 2, 4]),
        (["c", None, "a", None, "b"], "unknown", [3, 5, 1, 0, 0]),
        ([{"c", "e"}, "a", ["b", "d"]], None, [3, 4, 1, 4, 1]),
        ([("c", "e"), "a"], "unknown", [3, -1, 1, -1, 1]),
        ([], None, [-1] * 5),
        (None, "last", [-1] * 5),
    ],
)
def test_orderings_round_trip_through_codes(ordering, omitted, codes):
    rankings = Rankings.from_orderings([ordering], ITEMS, omitted)
    assert rankings.codes.tolist() == [codes]
    assert Rankings.from_orderings(rankings.to_orderings(), ITEMS, omitted) == rankings


def test_from_orderings_accepts_all_container_types():
    rows = [[20, 30, 10], [30, None, None]]
    expected = Rankings.from_orderings([[20, 30, 10], [30]], omitted="last")
    for lists in (rows, iter(rows), pd.DataFrame(rows), pd.DataFrame(rows, dtype="Int64"), np.array(rows, float)):
        rankings = Rankings.from_orderings(lists, omitted="last")
        assert rankings == expected
        assert repr(rankings.items) == "(10, 20, 30)"


@pytest.mark.parametrize(
    ("lists", "options", "message"),
    [
        ([["a", "b", "c"], ["b"]], {}, "Row 1 omits 'a', 'c'.*omitted="),
        ([["a", "b"], ["b", "b"]], {}, "Row 1 lists 'b' more than once"),
        ([["a", "z"]], {"items": ["a", "b"]}, "Row 0: 'z' is not one of"),
        ([["a", None, "b"]], {}, "fills position 3"),
        ([["a", None, "b"]], {"items": ITEMS, "omitted": "unknown"}, "Remove the empty position"),
        ([["a", ["b", ["c"]]]], {}, "flat list"),
        (["a", "b"], {}, "not a list of items"),
        ([{"a", "b"}], {}, "not a list of items"),
        ([range(201)], {}, "limit is 200"),
        ([[1, 2]], {"items": range(10**12)}, "limit is 200"),
        ([[1, 2]], {"items": [1, 2, 1]}, "More than one item"),
        ([[1, 2]], {"omitted": "first"}, "must be one of"),
        ([[1, 2]], {"counts": [-1]}, "row 0: -1 is not a count"),
        ([[1, 2]], {"counts": [1, 1]}, "one value for each"),
        ([[1, 2]], {"presentation": [1]}, "In presentation: .*each of 1, 2 once"),
        ([[1, 2]], {"presentation": [[1, 2], [2, 1]]}, "2 orders for 1 rows"),
    ],
)
def test_from_orderings_rejects_invalid_input(lists, options, message):
    with pytest.raises(MixzooError, match=message):
        Rankings.from_orderings(lists, **options)


def test_presentation_and_counts_align_by_label():
    table = pd.DataFrame([[1, 2, 3], [3, 1, 2]], ["x", "y"], ["a", "b", "c"])
    assert Rankings.from_ranks(table, presentation=["b", "c", "a"]).presentation.tolist() == [[2, 0, 1]] * 2
    presentation, counts = pd.Series({"y": ["b", "c", "a"], "x": None}), pd.Series({"y": 5, "x": 10**9})
    rankings = Rankings.from_ranks(table, counts=counts, presentation=presentation)
    assert rankings.presentation.tolist() == [[-1, -1, -1], [2, 0, 1]]
    assert rankings.counts.tolist() == [10**9, 5]
    assert align_blocks({"first": rankings, "second": rankings[::-1]})[0]["second"] == rankings


def test_indexing_by_position_or_mask(mixed_rankings):
    assert (
        mixed_rankings[-1]
        == mixed_rankings[5:]
        == mixed_rankings.take([5])
        == mixed_rankings[mixed_rankings.counts == 7]
    )
    assert mixed_rankings[mixed_rankings.is_complete].index.tolist() == ["u"]
    assert mixed_rankings[0] != mixed_rankings[1]
    assert len(mixed_rankings[[]]) == 0
    with pytest.raises(TypeError, match="to_ranks"):
        mixed_rankings["a"]


def test_copies_are_equal_and_read_only(mixed_rankings, tmp_path):
    write_archive(mixed_rankings, tmp_path / "rankings.nc")
    for copy in (pickle.loads(pickle.dumps(mixed_rankings)), read_archive(tmp_path / "rankings.nc")):
        assert copy == mixed_rankings
        assert not copy.codes.flags.writeable


def test_repr_formats_ties_and_escapes_html(mixed_rankings):
    assert "c > e > a = b = d" in repr(mixed_rankings)
    assert "? > b > ? > d" in repr(mixed_rankings)
    assert "<script>" not in Rankings.from_orderings([["<script>", "a"]])._repr_html_()
    np.testing.assert_array_equal(mixed_rankings.to_ranks().loc["y"], [2, np.nan, 1, 2, np.nan])


def test_statistics_average_over_completions(mixed_rankings):
    completions = [enumerate_completions(row) for row in mixed_rankings.codes]
    means = np.array([ranks.mean(axis=0) for ranks in completions])
    precedence = np.array([(ranks[:, :, None] < ranks[:, None, :]).mean(axis=0) for ranks in completions])
    is_observed, counts = mixed_rankings.codes >= 0, mixed_rankings.counts
    np.testing.assert_allclose(mixed_rankings.mean_ranks(), np.average(means, 0, is_observed * counts[:, None]))
    expected = np.average(precedence, 0, is_observed[:, :, None] * is_observed[:, None, :] * counts[:, None, None])
    np.fill_diagonal(expected, np.nan)
    np.testing.assert_allclose(mixed_rankings.pairwise(), expected)
    kendall, spearman = mixed_rankings.kendall_distance(), mixed_rankings.spearman_distance()
    for i, j in combinations(range(5), 2):
        assert kendall.iloc[i, j] == pytest.approx(abs(precedence[i] - precedence[j]).sum() / 2)
        assert spearman.iloc[i, j] == pytest.approx(((means[i] - means[j]) ** 2).sum())
    assert kendall["z"].isna().all()


def test_distances_match_items_by_name(mixed_rankings):
    ordering = list("bcaed")
    other = Rankings.from_orderings([ordering], items=list("cdeab"))
    assert mixed_rankings.kendall_distance(ordering)["u"] == 0
    np.testing.assert_allclose(mixed_rankings.spearman_distance(other)[0], mixed_rankings.spearman_distance()["u"])
    with pytest.raises(DataError, match="same items"):
        mixed_rankings.kendall_distance(Rankings.from_orderings([["a", "b"]]))
    with pytest.raises(DataError, match="too many"):
        mixed_rankings.take(np.zeros(20_000, int)).kendall_distance()


def test_counts_equal_repeated_rows():
    rows, counts = np.random.default_rng(0).random((3, 60)).argsort(axis=1) + 1, [400, 1, 299]
    weighted, repeated = Rankings.from_ranks(rows, counts=counts), Rankings.from_ranks(rows.repeat(counts, axis=0))
    np.testing.assert_allclose(weighted.mean_ranks(), repeated.mean_ranks())
    np.testing.assert_allclose(weighted.pairwise(), repeated.pairwise())


@pytest.mark.parametrize("reader", ["ranks", "last", "unknown"])
def test_random_cells_give_valid_codes_or_data_error(reader):
    rng = np.random.default_rng(1)
    cell_values = [
        0,
        1,
        2,
        3,
        None,
        2.5,
        -1,
        1e308,
        10**400,
        np.nan,
        -np.inf,
        "x",
        "",
        (1, 2),
        [3],
        [],
        {4},
        {1: 2},
        1j,
        b"1",
    ]
    accepted_count = 0
    for _ in range(600):
        rows = [(rng.permutation(4) + 1).tolist() for _ in range(2)]
        for _ in range(rng.integers(1, 3)):
            rows[rng.integers(2)][rng.integers(4)] = cell_values[rng.integers(len(cell_values))]
        try:
            rankings = Rankings.from_ranks(rows) if reader == "ranks" else Rankings.from_orderings(rows, omitted=reader)
        except DataError:
            continue
        assert_valid_codes(rankings)
        accepted_count += 1
    assert 30 < accepted_count < 570
