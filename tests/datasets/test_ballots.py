"""Ballot cleaning and dense ranks."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import rankdata

from mixzoo.core.errors import DataError, DataWarning
from mixzoo.datasets import Rankings

INPUTS = Path(__file__).parents[1] / "inputs"


def clean_row(row):
    return list(dict.fromkeys(item for item in row if item not in (None, "undervote")))


def test_cast_vote_record_is_cleaned_and_counted():
    frame = pd.read_csv(INPUTS / "ballots.csv", index_col="ballot")
    with pytest.raises(DataError, match="clean_ballots=True"):
        Rankings.from_orderings(frame, omitted="last")
    with pytest.warns(DataWarning, match="Cleaned 2 of 60 ballots.*1 with a repeated item and 1 with a skipped"):
        ballots = Rankings.from_orderings(frame, omitted="unknown", clean_ballots=True)
    assert ballots.items == ("Ash", "Birch", "Cedar", "Dogwood")
    assert ballots.to_orderings() == [clean_row(row) for row in frame.to_numpy()]


@pytest.mark.parametrize("omitted", ["last", "unknown"])
def test_random_ballots_match_a_row_by_row_cleaning(omitted):
    rows = np.random.default_rng(0).choice(np.array([*"abcd", None], object), (200, 7)).tolist()
    with pytest.warns(DataWarning, match="Cleaned"):
        ballots = Rankings.from_orderings(rows, list("abcd"), omitted, clean_ballots=True)
    assert ballots == Rankings.from_orderings(list(map(clean_row, rows)), list("abcd"), omitted)


def test_cleaning_keeps_ties():
    with pytest.warns(DataWarning, match="Cleaned 1 of 1"):
        ballots = Rankings.from_orderings([["a", None, ["a", "b", "c"], "d"]], clean_ballots=True)
    assert ballots.to_orderings() == [["a", ("b", "c"), "d"]]


@pytest.mark.parametrize("rows", [[["a", "b", "blank", "blank"]] * 12, [["a", "overvote", "b"]]])
def test_unknown_mark_does_not_become_a_candidate(rows):
    with pytest.raises(DataError, match=r"'(blank|overvote)'.*missing value"):
        Rankings.from_orderings(rows, omitted="last", clean_ballots=True)


def test_dense_ranks_leave_unranked_items_last():
    frame = pd.read_csv(INPUTS / "dense_ranks_zero.csv")
    with pytest.raises(DataError, match="ties='dense'"):
        Rankings.from_ranks(frame)
    assert Rankings.from_ranks(frame, ties="dense").to_orderings() == [
        [("oak", "elm"), "fir", "yew"],
        ["elm", "oak", ("fir", "yew")],
        ["elm", ("fir", "yew"), "oak"],
        ["oak", "elm", "fir", "yew"],
    ]


def test_random_dense_ranks_equal_minimum_ranks():
    scores = np.random.default_rng(0).choice([1, 2, 3, 4, np.nan], (200, 6))
    dense, minimum = (rankdata(scores, method, axis=1, nan_policy="omit") for method in ("dense", "min"))
    assert Rankings.from_ranks(dense, ties="dense") == Rankings.from_ranks(minimum, ties="min")


@pytest.mark.parametrize("row", [[1, 1, 3], [1.5, 1.5, 3], [2, 3, 0]])
def test_dense_ties_reject_other_conventions(row):
    with pytest.raises(DataError, match=r"Row 0 .* does not hold dense ranks"):
        Rankings.from_ranks([row], ties="dense")
