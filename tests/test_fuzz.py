"""The readers respond to any input with a valid result or a `MixzooError`."""

import contextlib
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import netcdf_file

import mixzoo as mz
from mixzoo.core.serialization.netcdf import compute_checksum
from mixzoo.models.families.ranking.completions import count_completions

pytestmark = pytest.mark.filterwarnings("ignore::mixzoo.MixzooWarning")
seeded = settings(max_examples=250, derandomize=True, deadline=None, database=None)

PREFLIB = (
    "# FILE NAME: x.toi\n# DATA TYPE: toi\n# NUMBER ALTERNATIVES: 4\n# NUMBER VOTERS: 9\n"
    + "".join(f"# ALTERNATIVE NAME {i}: item {i}\n" for i in range(1, 5))
    + "5: 3,1,{2,4}\n3: 2\n1: {1,2},4\n"
)
TOKENS = ["", "{", "}", ",", ":", "\n", "#", "-", "0", "7", "1e999", "9" * 30, "\0", "²", "nan", " ", "٣"]
CELLS = st.sampled_from([1, 2, 3, 4, 1, 2, 3, 0, None, np.nan, 1.5, 2.5, -1, 1e300, np.inf, "2", "a", "", True, 2**70])


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def check_uniform_probability(rankings):
    """Under the uniform distribution, a valid row has the proportion of the orderings that agree with it."""
    items = list(rankings.items)
    uniform = mz.Mixture(mz.ISR(), 1).with_params(center=[items], precision=0.5, items=items)
    counts = [count_completions(tuple(sorted(row))) for row in rankings.codes.tolist()]
    assert np.allclose(np.exp(uniform.logp(rankings)), np.array(counts) / np.prod(np.arange(1.0, len(items) + 1)))


@seeded
@given(
    st.lists(st.tuples(st.integers(0, len(PREFLIB)), st.integers(0, 3), st.sampled_from(TOKENS)), max_size=3),
    st.booleans(),
)
def test_preflib(directory, edits, is_omitted_last):
    text = PREFLIB
    for index, width, token in edits:
        text = text[:index] + token + text[index + width :]
    (directory / "x.toi").write_text(text, "utf-8")
    with contextlib.suppress(mz.MixzooError):
        rankings = mz.read_preflib(directory / "x.toi", omitted="last" if is_omitted_last else "unknown")
        assert np.isfinite(rankings.counts).all()
        check_uniform_probability(rankings[:3]) if len(rankings.items) < 9 else None


@seeded
@given(st.lists(st.lists(CELLS, max_size=4), max_size=3), st.sampled_from([None, "min", "average"]))
def test_from_ranks(table, ties):
    with contextlib.suppress(mz.MixzooError):
        check_uniform_probability(mz.Rankings.from_ranks(table, ties=ties))


@seeded
@given(st.lists(st.lists(CELLS | st.lists(CELLS, max_size=2), max_size=3) | CELLS, max_size=3), st.booleans())
def test_from_orderings(lists, is_omitted_last):
    with contextlib.suppress(mz.MixzooError):
        rankings = mz.Rankings.from_orderings(lists, omitted="last" if is_omitted_last else "unknown")
        check_uniform_probability(rankings) if len(rankings.items) < 9 else None


@pytest.fixture(scope="module")
def fit():
    return mz.fit(mz.Mixture(mz.DSO(), 2), mz.datasets.load_aeres(), n_init=1, random_state=0)


@seeded
@given(st.floats(0, 1), st.binary(max_size=4), st.booleans())
def test_load_rejects_or_ignores_damaged_bytes(directory, fit, index, noise, is_truncated):
    fit.save(directory / "fit.nc")
    content = (directory / "fit.nc").read_bytes()
    offset = int(index**3 * len(content))  # mostly in the header, which no checksum guards
    (directory / "fit.nc").write_bytes(
        content[:offset] + noise + (b"" if is_truncated else content[offset + len(noise) :])
    )
    with contextlib.suppress(mz.DataError):
        assert mz.load(directory / "fit.nc").summary() == fit.summary()


@pytest.mark.parametrize("manifest", [[], {"class": ["os.system", {}]}, {"class": ["Fit", {}]}, {"tuple": [1]}])
def test_load_rejects_valid_container_without_result(directory, manifest):
    arrays = {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.int8)}
    with netcdf_file(directory / "other.nc", "w") as file:
        file.mixzoo_format_version, file.sha256 = 1, compute_checksum(arrays)
        file.createDimension("n", len(arrays["manifest"]))
        file.createVariable("manifest", np.int8, ["n"])[:] = arrays["manifest"]
    with pytest.raises(mz.DataError):
        mz.load(directory / "other.nc")
