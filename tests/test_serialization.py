import os

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mixzoo as mz
from mixzoo.core.serialization import netcdf


@pytest.fixture(scope="module")
def fit():
    return mz.fit(mz.Mixture(mz.DSO(), 2), mz.datasets.load_aeres(), random_state=0)


def test_saved_file_opens_with_xarray(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    with xr.open_dataset(tmp_path / "fit.nc") as saved:
        assert saved.attrs["mixzoo_format_version"] == netcdf.FORMAT_VERSION
        np.testing.assert_array_equal(saved["fit_memberships"], fit.memberships)


def test_load_rejects_newer_format_version(fit, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(netcdf, "FORMAT_VERSION", 99)
        fit.save(tmp_path / "fit.nc")
    with pytest.raises(mz.DataError, match=r"version 99.*Upgrade"):
        mz.load(tmp_path / "fit.nc")


def test_corrupted_file_raises_or_loads_unchanged(fit, tmp_path):
    path, rng = tmp_path / "fit.nc", np.random.default_rng(0)
    fit.save(path)
    original_bytes, rejection_count = path.read_bytes(), 0
    for trial in range(300):
        corrupted_bytes, offset = bytearray(original_bytes), rng.integers(len(original_bytes) if trial % 2 else 900)
        corrupted_bytes[offset] ^= 1 + int(rng.integers(255))
        path.write_bytes(corrupted_bytes[:offset] if trial % 5 == 0 else corrupted_bytes)
        try:
            assert mz.load(path).to_frame().equals(fit.to_frame())
        except mz.DataError:
            rejection_count += 1
    assert rejection_count > 250


def test_failed_save_preserves_existing_file(fit, tmp_path, monkeypatch):
    fit.save(tmp_path / "fit.nc")
    original_bytes = (tmp_path / "fit.nc").read_bytes()

    def raise_disk_full(_):
        raise OSError("No space left")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        fit.save(tmp_path / "fit.nc")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [original_bytes]


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020-01-01", periods=6, name="day"),
        pd.MultiIndex.from_product([["é", "007"], [1, 2, 3]], names=["a", None]),
        pd.Index([2**60 + i for i in range(6)]),
        pd.period_range("2020-01", periods=6, freq="M"),
    ],
)
def test_round_trip_preserves_index_and_column_labels(index, tmp_path):
    data = pd.DataFrame({"a/b": pd.cut([1, 2, 3, 7, 8, 9], 3), 5: [True, False] * 3}).set_axis(index)
    selection = mz.select(mz.DSO(), data, [1, 9], random_state=0)
    selection.save(tmp_path / "choice.nc")
    loaded = mz.load(tmp_path / "choice.nc")
    assert loaded.table.equals(selection.table)
    assert loaded.best.index.equals(index)
    assert loaded.best.params.identical(selection.best.params)
    assert loaded.best.logp(data).sum() == pytest.approx(selection.best.loglik)


TIMES = pd.date_range("2024-03-25", periods=12, tz="Europe/Paris", name="day")  # daylight saving time starts in it


@pytest.mark.parametrize(
    "index",
    [
        TIMES,
        TIMES.tz_convert("Asia/Kolkata").as_unit("s"),
        TIMES.tz_convert("UTC"),
        TIMES.tz_convert("-03:30"),
        TIMES[:-1].insert(3, pd.NaT),
        pd.MultiIndex.from_arrays([range(12), TIMES]),
    ],
    ids=["daylight saving", "seconds", "utc", "offset", "missing", "multi-index"],
)
def test_round_trip_preserves_index_time_zone(index, tmp_path):
    mz.fit(mz.Mixture(mz.Poisson(), 1), pd.DataFrame({"count": range(12)}, index)).save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(mz.load(tmp_path / "fit.nc").index.to_frame(index=False), index.to_frame(index=False))
