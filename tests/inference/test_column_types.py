"""The families that are inferred for a table, on simulated columns of a known kind."""

import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app
from mixzoo.inference.column_types.columns import list_columns

INPUTS = Path(__file__).parents[1] / "inputs"
ROW_COUNT = 400
LABELS = np.arange(ROW_COUNT) % 2


def select_best(frame, max_clusters=4):
    return mz.select(None, frame, range(1, max_clusters + 1), n_init=8, random_state=0).best


def get_family_types(fit):
    blocks = {key if isinstance(key, tuple) else (key,): family for key, family in fit.model.family.items()}
    return {name: type(family) for names, family in blocks.items() for name in names}


def simulate_codes(rng):
    probabilities = np.array([[0.6, 0.05, 0.3, 0.05], [0.05, 0.35, 0.05, 0.55]])
    return (rng.random((ROW_COUNT, 5, 1)) > probabilities.cumsum(axis=1)[LABELS, np.newaxis]).sum(axis=2) + 1


def simulate_ratings(rng):
    model = mz.Mixture(mz.DSO(levels=range(1, 8)), 1)
    clusters = [model.with_params(mode=[[mode] * 5], precision=0.5).simulate(ROW_COUNT, rng) for mode in (2, 6)]
    return np.where(LABELS[:, np.newaxis], *(cluster.to_numpy(int) for cluster in clusters))


def simulate_correlated_measurements(rng):
    return np.rint(
        rng.multivariate_normal([8, 12, 30], 4 * (0.8 + 0.2 * np.eye(3)), ROW_COUNT) + 9 * LABELS[:, None] * [1, -1, 0]
    )


SIMULATORS = {
    mz.Categorical: simulate_codes,
    mz.DSO: simulate_ratings,
    mz.Poisson: lambda rng: rng.poisson(np.array([[1, 12, 3], [7, 2, 11]])[LABELS]),
    mz.NegativeBinomial: lambda rng: rng.negative_binomial(3, 3 / (3 + np.array([[6, 50, 8], [45, 7, 60]])[LABELS])),
    mz.Gaussian: simulate_correlated_measurements,
}


@pytest.mark.parametrize("family_type", SIMULATORS, ids=lambda family_type: family_type.__name__)
def test_integer_columns_get_the_family_that_generated_them(family_type):
    frame = pd.DataFrame(SIMULATORS[family_type](np.random.default_rng(1)))
    for fit in (select_best(frame), mz.fit(mz.Mixture(n_clusters=2), frame, n_init=8, random_state=0)):
        assert set(get_family_types(fit).values()) == {family_type}
        assert fit.n_clusters == 2
        assert adjusted_rand_score(LABELS, fit.labels) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("family_type", SIMULATORS, ids=lambda family_type: family_type.__name__)
def test_one_changed_cell_keeps_the_clusters(family_type):
    frame = pd.DataFrame(SIMULATORS[family_type](np.random.default_rng(2)))
    changed = frame.copy()
    changed.iloc[0, 0] = frame[0].max() + 1
    assert adjusted_rand_score(select_best(frame).labels, select_best(changed).labels) > 0.9


def test_coded_answers_are_latent_classes():
    fit = select_best(pd.read_csv(INPUTS / "coded_answers.csv"))
    assert (fit.n_clusters, round(fit.bic)) == (2, 5019)


def test_overdispersed_counts_are_one_population():
    fit = select_best(pd.read_csv(INPUTS / "overdispersed.csv"))
    assert (fit.n_clusters, round(fit.bic)) == (1, 10599)


@pytest.mark.slow
def test_minimum_age_does_not_change_the_clusters():
    first, second = (select_best(pd.read_csv(INPUTS / f"age_min{age}.csv")) for age in (10, 11))
    assert first.n_clusters == second.n_clusters == 2
    assert first.model == second.model
    np.testing.assert_array_equal(first.labels, second.labels)


@pytest.mark.skipif("MIXZOO_DATA" not in os.environ, reason="the election data are not bundled")
def test_election_items_fit_as_well_as_categorical():
    items = pd.read_csv(Path(os.environ["MIXZOO_DATA"]) / "surveys" / "election.csv").iloc[:, :12]
    assert mz.select(None, items, random_state=0).best.bic < 42195.5


def test_values_rounded_to_tens_are_measurements():
    pressures = np.random.default_rng(3).normal(np.array([[120, 80], [170, 130]])[LABELS], 13).round(-1)
    fit = select_best(pd.DataFrame(pressures))
    assert (fit.n_clusters, set(get_family_types(fit).values())) == (2, {mz.Gaussian})


@pytest.mark.slow
@pytest.mark.parametrize(("correlation", "covariance"), [(0.0, "VVI"), (0.8, "VVV")])
def test_covariance_shape_follows_the_correlation(correlation, covariance):
    matrix = correlation + (1 - correlation) * np.eye(6)
    fit = select_best(pd.DataFrame(np.random.default_rng(4).multivariate_normal(np.zeros(6), matrix, 120)), 3)
    assert (fit.n_clusters, list(fit.model.family.values())) == (1, [mz.Gaussian(covariance)])


def test_rows_beyond_the_pilot_sample_reveal_mild_overdispersion():
    counts = np.random.default_rng(5).negative_binomial(80, 80 / 84, (60_000, 2))
    assert set(get_family_types(mz.fit(mz.Mixture(n_clusters=1), counts)).values()) == {mz.NegativeBinomial}


def test_frequency_table_equals_its_expanded_rows():
    counts = pd.Series(np.random.default_rng(6).poisson(np.array([6, 22])[LABELS]), name="visits")
    table = counts.value_counts().sort_index()
    weighted = mz.fit(mz.Mixture(n_clusters=2), table.index.to_frame(), sample_weight=table, random_state=0)
    expanded = mz.fit(mz.Mixture(n_clusters=2), counts, random_state=0)
    assert weighted.model == expanded.model
    assert weighted.bic == pytest.approx(expanded.bic, abs=1e-3)


def test_poisson_bic_of_a_column_matches_scipy():
    counts = np.random.default_rng(7).poisson(np.array([2, 6])[LABELS])
    (column,) = list_columns(pd.DataFrame(counts), np.ones(ROW_COUNT))
    bics = column.compute_discrete_bics(np.arange(ROW_COUNT), np.eye(2)[:, LABELS])
    rates = np.bincount(LABELS, counts) / np.bincount(LABELS)
    expected = -2 * stats.poisson.logpmf(counts, rates[LABELS]).sum() + 2 * np.log(ROW_COUNT)
    assert bics[mz.Poisson()] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("code_9999", r"9999 is far from .* --missing 9999"),
        ("iso_dates", "'date' holds dates"),
        ("patient_id", "'patient_id' .* identifier"),
        ("postal_codes", "'zip' .* identifier"),
    ],
)
def test_sample_files_name_the_faulty_column(name, message):
    with pytest.raises(mz.DataError, match=message):
        mz.select(None, pd.read_csv(INPUTS / f"{name}.csv"))


def insert_codes(values, codes):
    return np.r_[codes, values[len(codes) :]]


DAYS = pd.date_range("2020-01-01", periods=40).repeat(10)
FAULTY_COLUMNS = {
    "rating 99": (lambda rng: insert_codes(rng.integers(1, 6, ROW_COUNT), [99]), "--missing 99"),
    "rating -9": (lambda rng: insert_codes(rng.integers(1, 6, ROW_COUNT), [-9]), "--missing -9"),
    "rating 8, 9": (lambda rng: insert_codes(rng.integers(1, 6, ROW_COUNT), [8, 9, 9, 8]), "--missing 8,9"),
    "age 98, 99": (lambda rng: insert_codes(rng.integers(18, 80, ROW_COUNT), [98, 99] * 3), "--missing 98,99"),
    "count -1": (lambda rng: insert_codes(rng.negative_binomial(1, 0.1, ROW_COUNT), [-1]), "-1 is the only negative"),
    "real -999": (lambda rng: insert_codes(rng.normal(size=ROW_COUNT), [-999]), "--missing -999"),
    "day first": (lambda rng: DAYS.strftime("%d.%m.%Y"), "dates"),
    "month name": (lambda rng: DAYS.strftime("%b %d, %Y"), "dates"),
    "timestamp": (lambda rng: DAYS.strftime("%Y-%m-%dT08:30:00Z"), "dates"),
    "compact date": (lambda rng: DAYS.strftime("%Y%m%d").astype(int), "dates"),
    "row number": (lambda rng: rng.permutation(ROW_COUNT), "identifier"),
    "sparse number": (lambda rng: 70_000 + rng.choice(5000, ROW_COUNT, replace=False), "identifier"),
    "padded code": (lambda rng: rng.choice(["007", "042", "310"], ROW_COUNT), "zero-padded"),
}


@pytest.mark.parametrize("kind", FAULTY_COLUMNS)
def test_dates_identifiers_and_missing_codes_are_rejected(kind):
    rng, (simulate, message) = np.random.default_rng(8), FAULTY_COLUMNS[kind]
    with pytest.raises(mz.DataError, match=f"'second'.*{message}"):
        mz.fit(mz.Mixture(), pd.DataFrame({"first": rng.normal(size=ROW_COUNT), "second": simulate(rng)}))


@pytest.mark.parametrize("seed", range(20))
def test_ordinary_integer_columns_are_not_rejected(seed):
    rng = np.random.default_rng(seed)
    columns = {
        "count": rng.poisson(2.5, ROW_COUNT),
        "overdispersed": rng.negative_binomial(1, 0.3, ROW_COUNT),
        "phone_calls": rng.integers(1, 100, ROW_COUNT),
        "signed": rng.normal(0, 3, ROW_COUNT).round(),
        "zip_income": rng.lognormal(10.5, 0.5, ROW_COUNT).round(),
    }
    assert [column.name for column in list_columns(pd.DataFrame(columns), np.ones(ROW_COUNT))] == list(columns)


def test_items_with_their_total_are_rejected():
    items = pd.DataFrame(np.random.default_rng(9).poisson(20, (ROW_COUNT, 2)), columns=["a", "b"])
    with pytest.raises(mz.DataError, match="'a', 'b', 'total' are linearly dependent"):
        mz.select(None, items.assign(total=items.sum(axis=1)))


@pytest.mark.parametrize("name", ["code_9999", "iso_dates", "patient_id", "postal_codes"])
def test_command_line_rejects_the_sample_files(name, tmp_path):
    result = CliRunner().invoke(app, ["fit", str(INPUTS / f"{name}.csv"), "--out", str(tmp_path)])
    assert result.exit_code == 1
    assert re.search(r"Column '(item1|date|patient_id|zip)'", result.output)


def test_command_line_advises_its_options_for_a_negative_count(tmp_path):
    counts = FAULTY_COLUMNS["count -1"][0](np.random.default_rng(8))
    pd.DataFrame({"visits": counts}).to_csv(tmp_path / "data.csv", index=False)
    result = CliRunner().invoke(app, ["fit", str(tmp_path / "data.csv"), "--clusters", "1", "--out", str(tmp_path)])
    assert result.exit_code == 1
    assert "declare it with --missing -1" in result.output


def test_command_line_finds_the_latent_classes(tmp_path):
    result = CliRunner().invoke(app, ["fit", str(INPUTS / "coded_answers.csv"), "--no-report", "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    fit = mz.load(tmp_path / "fit.nc")
    assert (fit.n_clusters, round(fit.bic)) == (2, 5019)


@pytest.mark.parametrize("name", ["householdID", "id_family", "Serial No", "ZIP code"])
def test_repeated_integers_named_like_an_identifier_are_rejected(name):
    rng = np.random.default_rng(10)
    frame = pd.DataFrame({"x": rng.normal(size=ROW_COUNT), name: rng.integers(5000, 5100, ROW_COUNT)})
    with pytest.raises(mz.DataError, match="is named like") as error:
        mz.select(None, frame)
    assert error.value.column == name
