"""Errors carry their location as fields, and keep the parts of their text."""

import pickle

import pandas as pd
import pytest

import mixzoo as mz
from mixzoo.cli.messages import format_message
from mixzoo.core.errors import prefix_data_errors
from mixzoo.core.messages import Advice, Argument


def test_cell_error_has_column_row_and_value():
    with pytest.raises(mz.DataError) as error:
        mz.fit(mz.Mixture(mz.Poisson()), pd.DataFrame({"visits": [1, -4, 2]}, index=list("abc")))
    assert (error.value.column, error.value.row, error.value.value) == ("visits", "b", -4)


def test_argument_error_has_parameter_and_value():
    with pytest.raises(mz.MixzooError) as error:
        mz.Mixture(mz.Poisson(), 0)
    assert (error.value.parameter, error.value.value) == ("n_clusters", 0)


def test_parts_survive_prefixing_and_pickling_and_user_text_is_unchanged():
    name = "covariance='diag'"
    with pytest.raises(mz.DataError) as error, prefix_data_errors("a.csv"):
        raise mz.DataError(t"{name}: use {Argument('covariance', 'diag')}{Advice(' in fit', '')}.", row=3)
    restored = pickle.loads(pickle.dumps(error.value))
    assert str(restored) == "a.csv: covariance='diag': use covariance='diag' in fit."
    assert format_message(restored.message) == "a.csv: covariance='diag': use --covariance diag."
    assert restored.row == 3
