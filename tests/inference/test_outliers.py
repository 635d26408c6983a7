"""Gross outliers: robust fits, the rows that are named, and the errors under `Gaussian`."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from typer.testing import CliRunner

import mixzoo as mz
from mixzoo.cli.app import app

PATH = Path(__file__).parents[1] / "inputs" / "one_outlier.csv"
ROBUST_MODELS = {"t": mz.Mixture(mz.StudentT(), 2), "noise": mz.Mixture(mz.Gaussian(), 2, noise=True)}


def read_heights(outlier=1730):
    table = pd.read_csv(PATH).rename(index="p{}".format)
    table.loc["p5", "h"] = outlier
    return table


@pytest.mark.parametrize("outlier", [1730, 1e6, 1e12, -1e12])
@pytest.mark.parametrize("name", ROBUST_MODELS)
def test_robust_model_finds_the_clusters_and_names_the_row(name, outlier):
    fit = mz.fit(ROBUST_MODELS[name], read_heights(outlier), random_state=0)
    assert_allclose(np.sort(fit.params["mean"].sel(column="h")), [163, 178], atol=0.6)
    assert list(fit.outliers) == ["p5"]
    assert "'p5'" in fit.summary()


def test_outliers_match_scipy_distances_in_observed_columns():
    rng = np.random.default_rng(0)
    values = rng.standard_t(4, (400, 3)) + 12 * (np.arange(400) % 2)[:, np.newaxis]
    values[:, 1:][rng.random((400, 2)) < 0.2] = np.nan
    for family, name in ((mz.Gaussian("EEI"), "covariance"), (mz.StudentT(), "scale")):
        fit, expected = mz.fit(mz.Mixture(family, 2), values, n_init=3, random_state=0), []
        means, matrices = fit.params["mean"].to_numpy(), fit.params[name].to_numpy()
        if "df" in fit.params:
            matrices = matrices * 3 * stats.f.median(3, fit.params["df"][0]) / stats.chi2.median(3)
        for index, (row, k) in enumerate(zip(values, fit.labels, strict=True)):
            mask = ~np.isnan(row)
            deviation = (row - means[k])[mask]
            distance = deviation @ np.linalg.solve(matrices[k][mask][:, mask], deviation)
            expected += [index] * int(stats.chi2.sf(distance, mask.sum()) < 0.05 / 400)
        assert expected
        assert list(fit.outliers) == expected


def test_clean_normal_data_rarely_have_outliers():
    samples = np.random.default_rng(0).normal(size=(40, 150, 3))
    assert sum(len(mz.fit(mz.Mixture(mz.Gaussian(), 1), values).outliers) > 0 for values in samples) <= 5


@pytest.mark.parametrize("covariance", ["VVV", "EEE"])
def test_gaussian_summary_names_an_outlier_even_in_a_singleton_cluster(covariance):
    fit = mz.fit(mz.Mixture(mz.Gaussian(covariance), 2), read_heights(), random_state=0)
    assert "_outlier_indices" not in vars(fit)
    assert list(fit.outliers) == ["p5"]
    assert "1 outlying row: 'p5'. Outliers distort" in fit.summary()


def test_row_of_weight_zero_is_not_an_outlier():
    for model in (mz.Mixture(mz.Gaussian(), 2), ROBUST_MODELS["noise"]):
        assert "p5" not in mz.fit(model, read_heights(), sample_weight=np.arange(200) != 5, random_state=0).outliers


@pytest.mark.parametrize("outlier", [1e6, 1e12])
def test_gaussian_error_names_the_outlier_that_collapses_the_fit(outlier):
    message = r"Column 'h', row 'p5': 10+ is so far.*StudentT\(\) or noise=True"
    with pytest.raises(mz.DataError, match=message):
        mz.fit(mz.Mixture(mz.Gaussian(), 2), read_heights(outlier), random_state=0)
    with pytest.raises(mz.DataError, match=message):
        mz.select(mz.Gaussian(), read_heights(outlier), [1, 2, 3], random_state=0)
    selection = mz.select([mz.Gaussian(), mz.StudentT()], read_heights(outlier), [1, 2], random_state=0)
    assert selection.best.model == ROBUST_MODELS["t"]


def test_dependent_columns_are_reported_despite_an_outlier():
    with pytest.raises(mz.DataError, match="linearly dependent"):
        mz.fit(mz.Mixture(mz.Gaussian(), 2), read_heights().assign(total=lambda table: table.h + table.w))


def test_loaded_fit_keeps_its_outliers(tmp_path):
    selection = mz.select(mz.StudentT(), read_heights(), 2, random_state=0)
    selection.save(tmp_path / "selection.nc")
    loaded = mz.load(tmp_path / "selection.nc").best
    assert list(loaded.outliers) == ["p5"]
    older = replace(loaded, stored_outlier_indices=None)
    assert older.outliers is None
    assert "outlying" not in older.summary()
    assert list(older.with_data(read_heights()).outliers) == ["p5"]


@pytest.mark.parametrize("has_data", [True, False])
@pytest.mark.parametrize("name", ROBUST_MODELS)
def test_report_names_the_outlier(name, has_data, tmp_path):
    table = read_heights(1e12).assign(age=np.random.default_rng(0).normal(40, 5, 200))
    table.iloc[[5, 9], 1] = np.nan
    fit = mz.fit(ROBUST_MODELS[name], table, random_state=0)
    fit.save(tmp_path / "fit.nc")
    mz.report(fit if has_data else mz.load(tmp_path / "fit.nc"), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "outlying row" in page
    assert "p5" in page


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--model gaussian --noise", "Gaussian(VVV) + noise mixture"),
        ("--noise", "+ noise mixture"),
        ("--model student-t --df 3,cluster,shared", "StudentT(VVV, df=cluster)"),
    ],
)
def test_command_line_fits_robust_models(options, expected, tmp_path):
    arguments = ["fit", str(PATH), "--clusters", "2", "--seed", "0", "--no-report", "--out", str(tmp_path)]
    result = CliRunner().invoke(app, [*arguments, *options.split()])
    assert result.exit_code == 0, result.output
    assert expected in result.output
    assert re.search(r"outlying rows?: 7\b", result.output)
    predictions = CliRunner().invoke(app, ["predict", str(tmp_path / "fit.nc"), str(PATH)]).stdout
    assert ("p_noise" in predictions) == ("--noise" in options)
