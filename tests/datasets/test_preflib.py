import os
from pathlib import Path

import numpy as np
import pytest

from mixzoo.core.errors import DataError
from mixzoo.datasets import read_preflib

HEADER = """# TITLE:
# NUMBER ALTERNATIVES: 4
# NUMBER VOTERS: 1000000002
# ALTERNATIVE NAME 1: Tea: green
# ALTERNATIVE NAME 2: Café
# ALTERNATIVE NAME 3: Milk
# ALTERNATIVE NAME 4: Water
1000000000: 2,3,4,1
"""
TOI = HEADER + "2: 3, {1, 4}\n"


@pytest.fixture
def read(tmp_path):
    def read_text(text, suffix="toi", omitted="last"):
        path = tmp_path / f"votes.{suffix}"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_preflib(path, omitted)

    return read_text


@pytest.mark.parametrize(
    ("suffix", "order", "omitted", "codes"),
    [
        ("soc", "3,1,4,2", None, [2, 4, 1, 3]),
        ("toc", "3, { 1 , 4 },2", None, [2, 4, 1, 2]),
        ("soi", "3,1", "last", [2, 3, 1, 3]),
        ("soi", "3,1", "unknown", [2, -1, 1, -1]),
        ("toi", "{3,4},1", "unknown", [3, -1, 1, 1]),
        ("toi", "", None, [-1] * 4),
    ],
)
def test_order_types_give_the_expected_codes(read, suffix, order, omitted, codes):
    rankings = read(f"{HEADER}2: {order}\n", suffix, omitted)
    assert rankings.items == ("Tea: green", "Café", "Milk", "Water")
    assert rankings.codes.tolist() == [[4, 1, 2, 3], codes]
    assert rankings.counts.tolist() == [10**9, 2]
    assert rankings.index.tolist() == [8, 9]


def test_byte_order_mark_and_crlf_are_ignored(read):
    assert read("\ufeff" + TOI.replace("\n", "\r\n") + "\r\n") == read(TOI)


def test_duplicate_or_absent_names_use_the_alternative_number(read):
    assert read(TOI.replace("Milk", "Water")).items[2:] == ("Water (3)", "Water (4)")
    assert read("# NUMBER ALTERNATIVES: 3\n1: 2,3,1").items == (1, 2, 3)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (TOI, {"omitted": None}, "line 9.*omitted"),
        (TOI, {"suffix": "soi"}, "line 9.*has a tie"),
        (TOI, {"suffix": "toc"}, "line 9.*omits an item"),
        (HEADER, {}, "truncated"),
        (HEADER + "2: 3,{1", {}, "line 9.*not a count and an order"),
        (HEADER + "-2: 3", {}, "line 9.*not a count and an order"),
        (HEADER + "9" * 5000 + ": 3", {}, "line 9.*not a count and an order"),
        (HEADER + "2: 3,5", {}, "line 9.*lists 5"),
        (HEADER + "2: 3,{1,3}", {}, "line 9.*3 more than once"),
        (TOI.replace("ALTERNATIVES: 4", "ALTERNATIVES: 99999999999"), {}, "limit is 200"),
        (TOI.replace("ALTERNATIVES: 4", "ALTERNATIVES: four"), {}, "must be an integer"),
        (TOI + TOI.replace("Milk", "Juice"), {}, "second value"),
        ("# DATA TYPE: wmd\n" + TOI, {}, "'wmd'"),
        ("", {}, "NUMBER ALTERNATIVES"),
        (TOI.encode("cp1252"), {}, "specify encoding"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_malformed_file_raises_an_error_with_its_cause(read, text, options, message):
    with pytest.raises(DataError, match=f"votes.*{message}"):
        read(text, **options)


def test_random_corruption_gives_valid_rankings_or_a_data_error(read):
    rng = np.random.default_rng(2)
    replacements = [b"", b"\xff", *(char.encode() for char in "0149{},:#- \n\0\x1c²٣")]
    accepted_count = 0
    for _ in range(600):
        content = bytearray(TOI.encode())
        for offset in rng.integers(len(content), size=rng.integers(1, 4)):
            content[offset : offset + rng.integers(3)] = replacements[rng.integers(len(replacements))]
        try:
            rankings = read(bytes(content))
        except DataError:
            continue
        assert (rankings.counts >= 0).all()
        assert rankings.codes.max() <= len(rankings.items)
        accepted_count += 1
    assert 30 < accepted_count < 570


@pytest.mark.parametrize(
    ("name", "voters", "first"),
    [
        ("00004-00000006.soc", 940, [2, 1, 3]),
        ("00002-00000001.soi", 475, [2, 3, 1, 4]),
        ("00002-00000006.toc", 436, [1, 2, 4, 3, 5]),
        ("00023-00000001.toi", 204, [3, 2, 1, 4]),
    ],
)
def test_published_files(name, voters, first):
    path = Path(os.environ.get("MIXZOO_DATA", ""), "preflib", name)
    if not path.is_file():
        pytest.skip(f"MIXZOO_DATA lacks preflib/{name}")
    rankings = read_preflib(path, "last")
    assert rankings.counts.sum() == voters
    assert rankings.codes[0].tolist() == first
