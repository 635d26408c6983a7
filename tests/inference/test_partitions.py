"""Fits to Dask partitions equal those in memory, although the search sees only a subsample."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from cases import CASES
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import mixzoo as mz
from mixzoo.inference.partitioned import subsample
from mixzoo.inference.partitioned.source import TABLE_KINDS

SAMPLE_ROWS = 150
QUICK_CASES = ("Gaussian", "NegativeBinomial", "DSO", "Regression")
TABLE_CASES = [
    name
    for name, case in CASES.items()
    if all(family.data_kind in TABLE_KINDS for family in mz.Mixture(case.family).list_families())
]


@pytest.fixture(autouse=True)
def use_small_subsample(monkeypatch):
    monkeypatch.setattr(subsample, "MAX_SAMPLE_ROWS", SAMPLE_ROWS)
    monkeypatch.setattr(subsample, "MIN_SAMPLE_ROWS", SAMPLE_ROWS)
    with dask.config.set(scheduler="synchronous"):
        yield


def partition(frame, count=3):
    return dd.from_pandas(frame, count, sort=False)


def simulate_table(row_count=1200, seed=0):
    """Rows sorted by cluster, with a covariate of the clusters."""
    rng = np.random.default_rng(seed)
    age = rng.normal(size=row_count)
    labels = (rng.logistic(size=row_count) < age - 0.5).astype(int)
    table = pd.DataFrame(rng.normal(size=(row_count, 2)) + np.outer(labels, [4, -2]), columns=["x", "y"])
    table = table.assign(age=age, label=labels, weight=rng.integers(4, size=row_count))
    table["region"] = rng.choice(["north", "south", "west"], row_count)
    table.loc[rng.random(row_count) < 0.05, "x"] = np.nan
    table.loc[:4, ["x", "y"]] = np.nan
    return table.sort_values("label", kind="stable", ignore_index=True)


TABLE, MODEL = simulate_table(), mz.Mixture(mz.Gaussian("VVV"), 2)
POINTS = TABLE[["x", "y"]]


def assert_same_fit(actual, expected, tolerance=1e-6):
    assert actual.loglik == pytest.approx(expected.loglik, abs=tolerance)
    assert (actual.n_obs, actual.n_params, actual.weight_kind) == (
        expected.n_obs,
        expected.n_params,
        expected.weight_kind,
    )
    for name in ("bic", "icl", "entropy", "design_effect"):
        assert getattr(actual, name) == pytest.approx(getattr(expected, name), rel=1e-4)
    assert_allclose(actual.memberships.compute(), expected.memberships, atol=2e-3)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK_CASES else pytest.mark.slow) for name in TABLE_CASES]
)
def test_same_start_gives_the_loglik_of_a_fit_in_memory(name):
    case, rng = CASES[name], np.random.default_rng(1)
    labels = np.arange(400) // 260  # so the partitions are sorted by cluster
    data = case.mask(case.simulate(labels, rng), rng)
    expected = case.fit_to(data, init=labels, tol=1e-8)
    assert_same_fit(case.fit_to(partition(data, 2), init=labels, tol=1e-8), expected)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"sample_weight": TABLE["weight"]},
        {"sample_weight": TABLE["weight"] + 0.5},
        {"design": mz.SurveyDesign(TABLE["weight"].to_numpy())},
        {"labels": TABLE["label"].map({0: "low", 1: "high"}).where(TABLE.index % 9 == 0)},
        {"covariates": TABLE[["age", "region"]]},
        {"covariates": TABLE["age"], "sample_weight": TABLE["weight"] + 0.5},
        {"groups": TABLE["region"]},
        {"groups": TABLE["region"], "invariant": False, "covariates": TABLE["age"]},
    ],
    ids=lambda arguments: "-".join(arguments),
)
def test_search_and_standard_errors_equal_those_in_memory(arguments):
    expected = mz.fit(MODEL, POINTS, **arguments, tol=1e-9, random_state=0)
    actual = mz.fit(MODEL, partition(POINTS), **arguments, tol=1e-9, random_state=0)
    assert_same_fit(actual, expected)
    assert_frame_equal(actual.classification, expected.classification, rtol=1e-3)
    assert_allclose(actual.sample_weight.compute(), expected.sample_weight)
    for method in (None, "sandwich"):
        tables = [mz.compute_standard_errors(fit, method).table for fit in (actual, expected)]
        # With covariates, a group's weights are reported at their means, which come from the subsample.
        names = ["group_weight"] if len(arguments) == 3 else []
        assert_frame_equal(*(table.drop(names, level=0) for table in tables), rtol=2e-3, atol=1e-4)


def test_arguments_may_be_columns_or_dask_collections():
    data, weights = partition(TABLE[["x", "y", "age", "weight"]]), TABLE["weight"].to_numpy()
    expected = mz.fit(MODEL, POINTS, sample_weight=weights, covariates=TABLE["age"], random_state=0)
    assert_same_fit(mz.fit(MODEL, data, sample_weight="weight", covariates="age", random_state=0), expected, 1e-5)
    for values in (data["weight"], da.from_array(weights, 500)):
        fit = mz.fit(MODEL, data[["x", "y"]], sample_weight=values, covariates=data[["age"]], random_state=0)
        assert_same_fit(fit, expected, 1e-5)


def test_array_in_blocks_equals_the_array():
    values = POINTS.to_numpy()
    array = da.from_array(values, (500, 1))
    fit = mz.fit(MODEL, array, random_state=0)
    assert_same_fit(fit, mz.fit(MODEL, values, random_state=0), 1e-5)
    assert fit.predict(array).shape == (len(values),)
    assert_array_equal(fit.predict(array).compute(), fit.predict(values))
    assert_array_equal(fit.labels.compute(), fit.predict(values))


def test_predictions_are_lazy_and_skip_empty_partitions():
    fit = mz.fit(MODEL, POINTS, random_state=0).rename_clusters(["a", "b"])
    data = partition(POINTS, 4)
    data, expected_rows = data[data["y"] < -2.9], POINTS[POINTS["y"] < -2.9]
    assert 0 in data.map_partitions(len).compute().tolist()
    for method in (fit.predict, fit.predict_proba, fit.logp):
        assert_array_equal(method(data).compute(), method(expected_rows))
    assert_frame_equal(fit.to_frame(data).compute(), fit.to_frame(expected_rows), check_dtype=False)


def test_rare_levels_and_extremes_outside_the_subsample_are_in_the_model():
    table = TABLE[["x", "y", "region"]].copy()
    table.loc[700, "region"], table.loc[30, "y"] = "island", 40.0
    model = mz.Mixture({("x", "y"): mz.Gaussian("VVV"), "region": mz.Categorical()}, 2, noise=True)
    assert_same_fit(mz.fit(model, partition(table), random_state=0), mz.fit(model, table, random_state=0), 1e-4)


def test_probability_that_is_zero_on_the_subsample_is_estimated():
    rng, labels = np.random.default_rng(0), np.arange(3000) % 2
    table = pd.DataFrame({"x": rng.normal(9 * labels), "level": np.where(labels, "rare", "common")})
    table.loc[[1000, 2000], "level"] = "rare"
    model = mz.Mixture({"x": mz.Gaussian("VVV"), "level": mz.Categorical()}, 2)
    fit = mz.fit(model, partition(table), random_state=0)
    assert fit.loglik == pytest.approx(mz.fit(model, table, init=labels).loglik, abs=1e-4)


@pytest.mark.parametrize("random", [None, "~ 1"])
def test_units_of_several_rows(random):
    rng, units = np.random.default_rng(0), np.arange(900) // 3
    time = rng.normal(size=900)
    response = np.where(units % 3, time, 4 - time) + rng.normal(size=300)[units] / 2 + rng.normal(size=900) / 2
    table = pd.DataFrame({"id": units, "t": time, "y": response})
    model = mz.Mixture(mz.Regression("y ~ t", group="id", random=random), 2)
    fit, expected = mz.fit(model, partition(table), random_state=0), mz.fit(model, table, random_state=0)
    assert_same_fit(fit, expected, 1e-4)
    assert_frame_equal(fit.to_frame().compute(), expected.to_frame(), atol=1e-3)
    with pytest.raises(mz.DataError, match="are in several partitions"):
        mz.fit(model, partition(table, 7))


def test_penalty_has_the_strength_that_it_has_in_memory():
    table = TABLE.dropna()[["x", "y", "age"]]
    model = mz.Mixture(mz.Regression("y ~ x + age", penalty=200.0), 1)
    fit = mz.fit(model, partition(table), random_state=0)
    # The penalty applies to terms that are standardized on the subsample.
    assert_allclose(fit.params["beta"], mz.fit(model, table).params["beta"], atol=0.02)
    assert fit.blocks.models[0].penalty == pytest.approx(200 / np.log(len(table)))


def test_select_ranks_by_the_criterion_of_all_rows():
    """The third cluster is too small to be chosen on the subsample."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(rng.choice([0, 9, 11.6], 6000, p=[0.6, 0.2, 0.2]))})
    selection = mz.select(mz.Gaussian("VVI"), partition(table), range(1, 5), random_state=0)
    expected = mz.select(mz.Gaussian("VVI"), table, range(1, 5), random_state=0)
    assert selection.best.n_clusters == expected.best.n_clusters == 3
    assert_allclose(selection.table["bic"][[0, 2]], expected.table["bic"][[0, 2]], atol=1e-2)
    assert_allclose(selection.table["bic"], expected.table["bic"], rtol=1e-3)
    assert len(selection.enumerate_classes().dropna(subset="bic")) == 4


def test_saved_fit_has_no_rows_and_takes_its_data_again(tmp_path):
    data = partition(TABLE[["x", "y", "weight"]])
    fit = mz.fit(MODEL, data, sample_weight="weight", random_state=0).reorder_clusters([1, 0])
    fit.save(tmp_path / "fit.nc")
    loaded = mz.load(tmp_path / "fit.nc")
    assert str(loaded) == str(fit)
    assert_frame_equal(loaded.classification, fit.classification)
    with pytest.raises(mz.MixzooError, match="with_data"):
        loaded.to_frame()
    restored = loaded.with_data(data, sample_weight="weight")
    assert_array_equal(restored.labels.compute(), fit.predict(POINTS))
    with pytest.raises(mz.DataError, match="not the rows that were fitted"):
        loaded.with_data(data[["x", "y"]])


def test_report_describes_all_rows_and_names_the_subsample(tmp_path):
    selection = mz.select(None, partition(TABLE[["x", "y", "region"]]), [1, 2], random_state=0)
    mz.report(selection, tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text("utf-8")
    assert "describes 1,200 rows" in text
    assert "weighted subsample" in text


def test_invalid_value_outside_the_subsample_is_named():
    table = pd.DataFrame({"count": np.arange(1000) % 7, "other": np.arange(1000) % 3})
    table.loc[777, "count"] = -1
    with pytest.raises(mz.DataError, match="Column 'count', row 777"):
        mz.fit(mz.Mixture(mz.Poisson(), 2), partition(table))


@pytest.mark.parametrize(
    "call",
    [
        lambda data: mz.fit(MODEL, data, method="sem"),
        lambda data: mz.fit(MODEL, data, design=mz.SurveyDesign(psu="x")),
        lambda data: mz.fit(mz.Mixture(mz.ISR(), 2), data),
        lambda data: mz.fit(MODEL, {"table": data}),
        lambda data: mz.select(mz.Gaussian(), data, criterion="cv"),
        lambda data: mz.sample(MODEL, data),
        lambda data: mz.bootstrap(mz.fit(MODEL, data, n_init=1)),
        lambda data: mz.goodness_of_fit(mz.fit(MODEL, data, n_init=1)),
        lambda data: mz.lr_test(mz.fit(MODEL, data, n_init=1)),
        lambda data: mz.fit_three_step(mz.fit(MODEL, data, n_init=1), outcome=TABLE["age"]),
    ],
)
def test_what_needs_all_rows_is_refused(call):
    with pytest.raises(mz.MixzooError, match="rows in memory"):
        call(partition(POINTS))


def test_argument_with_other_rows_is_refused():
    with pytest.raises(mz.DataError, match="one value for each of the 1200 rows"):
        mz.fit(MODEL, partition(POINTS), sample_weight=np.ones(5))
    with pytest.raises(mz.DataError, match="does not have the rows"):
        mz.fit(MODEL, partition(POINTS), sample_weight=TABLE["weight"].sample(frac=1, random_state=0))
