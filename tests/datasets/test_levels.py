import numpy as np
import pandas as pd
import pytest

import mixzoo as mz


def fit_dso(data, levels=None):
    return mz.fit(mz.Mixture(mz.DSO(levels), 1), data)


def test_unobserved_declared_levels_are_retained():
    params = fit_dso(pd.DataFrame({"q": [1, 2, 4, 4, 4]}), range(1, 6)).params
    assert params.level.values.tolist() == [1, 2, 3, 4, 5]
    assert params["mode"].item() == 4
    assert params.probability.sum() == pytest.approx(1)


@pytest.mark.parametrize("dtype", [object, "category"])
def test_fit_rejects_unordered_text_without_levels(dtype):
    with pytest.raises(mz.DataError, match=r"'q'.*no stated order.*levels="):
        fit_dso(pd.DataFrame({"q": ["low", "mid", "high"]}, dtype=dtype))


def test_unequal_ranges_error_lists_column_ranges():
    with pytest.raises(mz.DataError, match=r"1 to 5 in 'a'; 1 to 4 in 'b'.*levels="):
        fit_dso(pd.DataFrame({"a": [1, 3, 5], "b": [1, 2, 4]}))


@pytest.mark.parametrize("levels", [None, range(1, 6)])
@pytest.mark.parametrize("code", [99, -9, 9, -1, 999])
def test_missing_value_code_error_reports_column_and_row(code, levels):
    data = pd.DataFrame({"a": [1, 2, 3, 4, 5, code], "b": [code, 1, 2, 3, 4, 5]}, index=list("uvwxyz"))
    with pytest.raises(mz.DataError, match=rf"'a', row 'z': {code} .*make it missing"):
        fit_dso(data, levels)


@pytest.mark.parametrize("value", [1.5, np.inf])
def test_non_integer_error_reports_column_and_row(value):
    with pytest.raises(mz.DataError, match=rf"'a', row 1: {value}"):
        fit_dso(pd.DataFrame({"a": [1, value, 3]}))


def test_level_specifications_give_equal_loglik():
    numeric_data = pd.DataFrame({"a": [1, 2, 3, 3, None], "b": [3, 1, 1, 2, 2]})
    text_data = numeric_data.map({1: " Low", 2: "MID", 3: "high "}.get)
    expected = fit_dso(numeric_data).loglik
    level_names = ["low", "mid", "high"]
    for levels in (level_names, [level_names, level_names], {"a": level_names, "b": level_names}):
        assert fit_dso(text_data, levels).loglik == expected
    assert fit_dso(numeric_data.to_numpy()).loglik == expected
    assert fit_dso(numeric_data.astype("Int64")).loglik == expected
    assert fit_dso(numeric_data.astype(pd.CategoricalDtype([1, 2, 3], True))).loglik == expected
    assert fit_dso(numeric_data, ["1", "2", "3"]).loglik == expected


def test_empty_column_raises_and_constant_column_warns():
    with pytest.raises(mz.DataError, match="'b' is wholly empty"):
        fit_dso(pd.DataFrame({"a": [1, 2], "b": np.nan}))
    with pytest.warns(mz.DataWarning, match="'b' is constant"):
        fit_dso(pd.DataFrame({"a": [1, 2], "b": 1}), [1, 2])


@pytest.mark.parametrize("levels", ["ABC", [1], [1, 1, 2], {1, 2}, {"z": [1, 2]}, range(10**6), 5])
def test_fit_rejects_invalid_levels(levels):
    with pytest.raises(mz.DataError, match="level"):
        fit_dso(pd.DataFrame({"a": [1, 2]}), levels)
