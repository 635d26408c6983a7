"""Data frames of other libraries give the results of the equivalent pandas frame."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LinearRegression

import mixzoo as mz
from mixzoo.datasets.tables.frames import as_frame

LEVELS = ["low", "unused", "high"]


@pytest.fixture(params=["polars", "pyarrow"])
def convert(request):
    """A function from a pandas frame to a frame of the other library."""

    def convert_frame(frame):
        table = pa.table(frame.reset_index(drop=True))
        if request.param == "pyarrow":
            return table
        enums = [pl.col("grade").cast(pl.String).cast(pl.Enum(LEVELS))] if "grade" in frame else []
        return pl.from_arrow(table).with_columns(enums)

    return convert_frame


def create_table():
    rng, labels = np.random.default_rng(0), np.arange(60) % 2
    table = pd.DataFrame({"x": rng.normal(4 * labels), "y": rng.normal(50 - 9 * labels, 3)})
    table["grade"] = pd.Categorical.from_codes(2 * (labels ^ (rng.random(60) < 0.2)), LEVELS, ordered=True)
    table["site"] = np.where(rng.random(60) < 0.2 + 0.6 * labels, "north", "south")
    return table.mask(rng.random(table.shape) < 0.1)


def test_reordered_columns_are_read_by_name(convert):
    data = mz.datasets.load_faithful()
    model, reordered = mz.Mixture(mz.Gaussian(), 2), convert(data.iloc[:, ::-1])
    expected = mz.fit(model, data, random_state=0)
    for fit in (expected, mz.fit(model, convert(data), random_state=0)):
        assert fit.columns == list(data.columns)
        assert_allclose(fit.logp(reordered).sum(), -1130.264, atol=0.01)
        assert_array_equal(fit.predict(reordered), expected.labels)
        with pytest.raises(mz.DataError, match="lack the column 'waiting'"):
            fit.logp(convert(data.rename(columns={"waiting": "other"})))


def test_conversion_preserves_dtypes_and_nulls():
    frame = pl.DataFrame(
        {
            "enum": pl.Series(["high", None, "low"], dtype=pl.Enum(LEVELS)),
            "category": pl.Series(["b", None, "a"], dtype=pl.Categorical),
            "integer": [1, None, 3],
            "boolean": [True, None, False],
            "decimal": [decimal.Decimal("1.5"), None, decimal.Decimal("2.5")],
            "date": [datetime.date(2020, 1, 1), None, datetime.date(2020, 1, 2)],
        }
    )
    for source in (frame, frame.lazy(), frame.to_arrow()):
        table = as_frame(source)
        assert_array_equal(table.isna(), np.tile([[False], [True], [False]], 6))
        assert table["enum"].dtype == pd.CategoricalDtype(LEVELS, ordered=True)
        assert not table["category"].cat.ordered
        assert "".join(dtype.kind for dtype in table.dtypes.iloc[2:]) == "fbfM"
    assert as_frame(frame.to_arrow()["enum"]).iloc[:, 0].cat.codes.tolist() == [2, -1, 0]


def test_select_and_impute_match_pandas(convert):
    table = create_table()
    source = convert(table)
    expected, selection = (mz.select(None, data, [1, 2], random_state=0) for data in (table, source))
    assert_allclose(selection.table["bic"], expected.table["bic"])
    imputed = selection.best.impute(source)
    assert type(imputed) is type(source)
    pd.testing.assert_frame_equal(as_frame(imputed), expected.best.impute(table))


def test_impute_preserves_boolean_dtype(convert):
    source = convert(pd.DataFrame({"flag": [True, None, True, False]}))
    imputed = mz.fit(mz.Mixture(mz.Bernoulli(), 1), source).impute(source)
    pd.testing.assert_frame_equal(as_frame(imputed), pd.DataFrame({"flag": [True, True, True, False]}))


def test_weights_labels_and_covariates_align_by_position(convert):
    rng = np.random.default_rng(0)
    data = create_table()[["x", "y"]].dropna().sample(frac=1, random_state=0)
    row_metadata = pd.DataFrame({"z": rng.normal(size=len(data)), "weight": rng.integers(1, 4, len(data))}, data.index)
    row_metadata["label"] = pd.Series(np.where(data["x"] > 2, "right", "left"), data.index).mask(row_metadata["z"] > 0)
    model, converted_metadata = mz.Mixture(mz.Gaussian(), 2), convert(row_metadata)

    def fit_model(rows, table, covariates):
        options = {"sample_weight": table["weight"], "labels": table["label"], "covariates": covariates}
        return mz.fit(model, rows, random_state=0, **options)

    expected = fit_model(data, row_metadata, row_metadata[["z"]])
    assert_allclose(fit_model(data, converted_metadata, convert(row_metadata[["z"]])).loglik, expected.loglik)
    assert_allclose(
        fit_model(convert(data.assign(z=row_metadata["z"])), converted_metadata, ["z"]).loglik, expected.loglik
    )
    assert_allclose(expected.prior_proba(convert(row_metadata[["weight", "z"]])), expected.prior_proba(row_metadata))


def test_blocks_align_by_position(convert):
    table = create_table().dropna().sample(frac=1, random_state=0)
    model = mz.Mixture({"first": mz.Gaussian(), "second": mz.Gaussian()}, 2)
    expected = mz.fit(model, {"first": table[["x"]], "second": table[["y"]]}, random_state=0)
    fit = mz.fit(model, {"first": convert(table[["x"]]), "second": table[["y"]]}, random_state=0)
    assert_allclose(fit.loglik, expected.loglik)
    assert fit.index.equals(table.index)


@pytest.mark.filterwarnings("ignore::mixzoo.ConvergenceWarning")
def test_posterior_and_conditional_match_pandas(convert):
    data, options = create_table()[["x", "y"]], {"draws": 8, "tune": 4, "thin": 1, "random_state": 0}
    model, reordered = mz.Mixture(mz.Gaussian(), 2), convert(data[["y", "x"]])
    expected, posterior = (mz.Posterior(mz.sample(model, rows, **options)) for rows in (data, convert(data)))
    assert_allclose(posterior.logp(reordered), expected.logp(data), atol=1e-12)  # a blank row has 0
    assert_allclose(
        mz.Conditional(posterior, "y").predict(reordered), mz.Conditional(expected, "y").predict(data), atol=1e-12
    )


def test_curves_match_pandas(convert):
    wide = pd.DataFrame([[1.0, np.nan, 3.0], [4.0, 5.0, 6.0]], columns=["10", "30", "20"])
    expected = mz.Curves([[1, 3, np.nan], [4, 6, 5]], [10, 20, 30])
    assert mz.Curves(convert(wide)) == expected
    assert mz.Curves.from_long(convert(expected.to_long().iloc[:, ::-1]), id="id", time="time") == expected


@pytest.mark.parametrize(
    ("estimator", "columns", "target"),
    [
        (mz.MixtureClassifier(random_state=0), ["x", "y", "grade"], "site"),
        (mz.KFCRegressor(2, generative=False, random_state=0), ["x", "grade", "site"], "y"),
        (mz.CobraRegressor([LinearRegression()], n_folds=2, random_state=0), ["x"], "y"),
        (mz.BregmanKMeans(2, random_state=0), ["x", "y"], "site"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_estimators_match_pandas(convert, estimator, columns, target):
    table = create_table().dropna()
    X, y = convert(table[columns]), convert(table)[target]
    expected, fitted = clone(estimator).fit(table[columns], table[target]), clone(estimator).fit(X, y)
    assert list(fitted.feature_names_in_) == columns
    assert_array_equal(fitted.predict(X), expected.predict(table[columns]))
    assert_allclose(fitted.score(X, y), expected.score(table[columns], table[target]))


def test_rankings_match_pandas(convert):
    ranks = pd.DataFrame({"c": [3, 1], "a": [1, 2], "b": [2, 3]})
    orderings = pd.DataFrame({"first": ["a", "c"], "second": ["b", "a"], "third": [None, "b"]})
    expected = mz.Rankings.from_orderings([["a", "b", "c"], ["c", "a", "b"]])
    assert mz.Rankings.from_ranks(convert(ranks), items=["a", "b", "c"]) == expected
    assert mz.Rankings.from_orderings(convert(orderings), omitted="last") == expected
