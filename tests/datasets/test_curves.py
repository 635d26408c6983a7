import pickle
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import train_test_split

from mixzoo.core.errors import DataError
from mixzoo.datasets import Curves, load_canadian_weather, load_game, load_growth
from mixzoo.datasets.curves.times import as_times, from_times

nan = np.nan
VALUES = np.arange(12.0).reshape(2, 3, 2)
LONG = pd.DataFrame({"who": ["b", "a", "b"], "t": [2, 1, 1], "y": [5.0, 6, 7]})
DAYS = [19753, 19754]  # 31 January and 1 February 2024


def read_long_table(frame):
    return Curves.from_long(frame, id="who", time="t")


@pytest.mark.parametrize(
    "dates",
    [
        ["2024-01-31", "2024-02-01"],
        ["2024/1/31", "2024/2/1"],
        ["31.01.2024", "01.02.2024"],
        ["1/31/2024 00:00", "2/1/2024 00:00"],
        ["31 Jan 2024", "February 1, 2024"],
        ["2024-01-31T01:00+01:00", "2024-02-01T00:00Z"],
        pd.date_range("2024-01-31 09:00", periods=2, tz="Asia/Tokyo"),
        pd.date_range("2024-01-31", periods=2).date,
        pd.period_range("2024-01-31", periods=2),
    ],
)
def test_dates_convert_to_days_since_epoch(dates):
    curves = Curves(pd.DataFrame([[1, 2]], columns=dates))
    assert curves.dated
    assert curves.times.tolist() == DAYS


def test_time_conversion_round_trips():
    timestamps = np.array(["2024-01-31T08:30:01.007", "NaT", "1800-01-01"], "datetime64[ms]")
    assert_array_equal(from_times(*as_times(timestamps)), timestamps)
    assert as_times("2024-01-31") == (DAYS[0], True)
    assert_allclose(as_times(["6:00", "18:00:00"])[0], [0.25, 0.75])


def test_points_are_sorted_and_input_is_copied():
    values = VALUES.copy()
    curves, default_grid_curves = Curves(values, [3, 1, 2]), Curves(values)
    values[:] = 0
    assert_array_equal(curves.values, VALUES[:, [1, 2, 0]])
    assert_array_equal(default_grid_curves.values, VALUES)
    assert not pickle.loads(pickle.dumps(curves)).values.flags.writeable
    ragged = Curves([[1, 2, 3], [4]], [[5, 0, 2], [1]])
    assert_array_equal(ragged.times, [[0, 2, 5], [1, nan, nan]])
    assert_array_equal(ragged.values[..., 0], [[2, 3, 1], [4, nan, nan]])
    assert_array_equal(ragged.with_values(np.ones((2, 3))).values[1, :, 0], [1, nan, nan])
    assert_array_equal(Curves([[1, nan, 2]], [[4, nan, 3]]).times, [[3, 4, nan]])


def test_from_long_orders_curves_by_first_appearance():
    assert read_long_table(LONG) == read_long_table(LONG.set_index(["who", "t"]))
    assert read_long_table(LONG) == Curves([[7, 5], [6, nan]], [1, 2], channels="y", index=["b", "a"])


@pytest.mark.parametrize("shape", [(4,), (5, 4)])
@pytest.mark.parametrize("dated", [False, True])
def test_long_and_xarray_conversions_round_trip(shape, dated):
    rng = np.random.default_rng(0)
    times = rng.permutation(np.prod(shape)).reshape(shape)
    curves = Curves(rng.normal(size=(5, 4, 2)), times, channels=["u", "v"], index=list("edcba"), dated=dated)
    assert Curves.from_long(curves.to_long(), id="id", time="time") == curves
    assert Curves(curves.to_xarray().T) == curves
    assert Curves(curves.to_xarray().to_dataset("channel")) == curves
    assert_array_equal(curves.take([3, 0]).values, curves.values[[3, 0]])


def test_constructor_accepts_fdatagrid():
    grid = SimpleNamespace(
        data_matrix=VALUES, grid_points=(np.array([0, 1, 4]),), coordinate_names=("u", "v"), sample_names=(None, None)
    )
    assert Curves(grid) == Curves(VALUES, [0, 1, 4], channels=["u", "v"])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Curves([1, 2]), "single curve"),
        (lambda: Curves(VALUES, [1, 2]), "transpose"),
        (lambda: Curves(VALUES, [1, 2, 1]), "time 1 twice"),
        (lambda: Curves(VALUES, [[1, 2, 3], [1, nan, 3]]), "Curve 1 has the time nan"),
        (lambda: Curves(VALUES, channels=["u", "u"]), "different name"),
        (lambda: Curves([[1, np.inf]], [3, 4], index=["a"]), "Curve 'a', time 4, channel 'value': inf"),
        (lambda: Curves([[1, 2], [3]]), "a grid each"),
        (lambda: Curves([[1, 2]], ["01/02/2024", "02/02/2024"]), "day or the month first"),
        (lambda: Curves([[1, 2]], ["01/02/24", "13/02/24"]), "is not a time"),
        (lambda: Curves(pd.DataFrame({"name": ["a"], "1": [2]})), "'name' is not a time"),
        (lambda: read_long_table(LONG.assign(t=1)), "Curve 'b' has the time 1 twice, in rows 0, 2"),
        (lambda: read_long_table(LONG.assign(t=[1, nan, 2])), "Column 't', row 1"),
        (lambda: read_long_table(LONG.assign(who=["a", "b", None])), "Column 'who', row 2"),
        (lambda: read_long_table(LONG.assign(y=[1, -np.inf, 2])), "Column 'y', row 1: -inf"),
    ],
)
def test_invalid_input_raises_data_error(build, message):
    with pytest.raises(DataError, match=message):
        build()


@pytest.mark.parametrize("load", [load_growth, load_game])
def test_train_test_split_preserves_container_type(load):
    data = load()
    train, _, rows, _ = train_test_split(data, np.arange(len(data)), random_state=0)
    assert train == data.take(rows)


def test_constructor_copies_values_once():
    values = np.zeros((5000, 200))
    tracemalloc.start()
    Curves(values)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * values.nbytes


def test_bundled_curves_have_expected_shapes_and_labels():
    growth, sex = load_growth(labels=True)
    assert repr(growth) == "Curves: 93 of 'height', at 31 common times from 1 to 18"
    assert sex.index.equals(growth.index)
    assert sex.value_counts().to_dict() == {"F": 54, "M": 39}
    weather, stations = load_canadian_weather(stations=True)
    assert weather.values.shape == (35, 365, 2)
    assert weather.index[weather.values[..., 0].mean(axis=1).argmin()] == stations.latitude.idxmax() == "Resolute"
    assert (stations.longitude < 0).all()
