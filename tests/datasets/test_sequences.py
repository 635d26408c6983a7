"""Reading state sequences from long and wide tables."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import mixzoo as mz

CHANGES = pd.DataFrame({"id": list("qpqp"), "t": [3, 0, 0, 2], "s": list("babb"), "stop": [4, 3, 4, 3]})
CHANGES.loc[2, "s"] = "a"


def read_long(frame=CHANGES, **options):
    return mz.StateSequences.from_long(frame, id="id", time="t", state="s", **options)


@pytest.mark.parametrize(
    ("timing", "expected"),
    [
        ("discrete", [[0, -1, -1, 1], [0, -1, 1, -1]]),
        ("spells", [[0, 0, 0, 1], [0, 0, 1, -1]]),
        ("continuous", [[0, 1], [0, 1]]),
        ("panel", [[0, 1], [0, 1]]),
    ],
)
def test_timing_determines_states_between_rows(timing, expected):
    sequences = read_long(timing=timing)
    assert (list(sequences.index), sequences.states) == (["q", "p"], ("a", "b"))
    assert_array_equal(sequences.codes, expected)
    restored = mz.StateSequences.from_long(
        sequences.to_long(), id="id", time="time", state="state", timing=sequences.timing
    )
    assert_array_equal(restored.codes, expected)
    assert_array_equal(restored.times, sequences.times)


@pytest.mark.parametrize(("end", "expected"), [(5, [5, 5]), ("stop", [4, 3]), ("t", [3, 2])])
def test_end_extends_last_spell(end, expected):
    assert_array_equal(np.nanmax(read_long(timing="continuous", end=end).times, axis=1), expected)


def test_wide_columns_are_sorted_by_time():
    frame = pd.DataFrame({2010: [2, np.nan], 2000: [1, 1], 2005: [10, 2]})
    sequences = mz.StateSequences.from_wide(frame, step=5)
    assert sequences.states == (1, 2, 10)
    assert_array_equal(sequences.codes, [[0, 2, 1], [0, 1, -1]])


def test_dates_count_days():
    frame = CHANGES.assign(t=pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * CHANGES.t, "D"))
    sequences = read_long(frame, timing="spells", step=7, end="2024-01-29")
    assert_array_equal(sequences.codes, [[0, 0, 0, 1, 1], [0, 0, 1, 1, 1]])
    assert sequences.to_long()["time"].max() == pd.Timestamp("2024-01-29")


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {}, "Sequence 'q' .* 3 apart.* timing"),
        ({"t": [3, 0, 3, 2]}, {"timing": "panel"}, "Column 't', row 2: 3 occurs twice"),
        ({"t": [3, 0, None, 2]}, {"timing": "panel"}, "Column 't', row 2"),
        ({"id": ["q", None, "q", "p"]}, {}, "Column 'id', row 1"),
        ({"t": [2.5, 0, 0, 2]}, {"timing": "spells"}, "not a multiple of 1"),
        ({"t": [1e12, 0, 0, 2]}, {"timing": "spells"}, "exceed the limit"),
        ({"s": list("bbaa")}, {"timing": "continuous"}, "last spell of sequence 'p' has no end"),
        ({}, {"timing": "continuous", "end": 2}, "before the last time of sequence 'q'"),
        ({}, {"timing": "panel", "end": 9}, "end needs timing"),
        ({}, {"timing": "panel", "step": 2}, "step does not apply"),
        ({}, {"timing": "panel", "states": ["a"]}, "Column 's', row 0 .*'b' is none of the states"),
        ({}, {"timing": "weekly"}, "timing must be"),
    ],
)
def test_invalid_or_ambiguous_table_is_rejected(changes, options, message):
    with pytest.raises(mz.MixzooError, match=message):
        read_long(CHANGES.assign(**changes), **options)


def test_wide_table_without_times_is_rejected():
    with pytest.raises(mz.DataError, match="time of each column"):
        mz.StateSequences.from_wide(pd.DataFrame({"before": ["a"], "after": ["b"]}))
