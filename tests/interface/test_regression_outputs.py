"""The plots, tables and reports of regressions agree with statsmodels and SciPy."""

import html
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot
from numpy.testing import assert_allclose
from plot_checks import SPECIAL_NAMES, draw_all_kinds, extract_texts, fit_mixture
from scipy import stats

import mixzoo as mz
from mixzoo.exporting.tables import collect_tables
from mixzoo.plots.blocks.regression.data import RegressionData
from mixzoo.plots.blocks.regression.residuals import compute_quantile_residuals
from mixzoo.plots.data import MAX_POINTS, PlotData
from mixzoo.reporting.mixture_sections import describe_mixture
from mixzoo.reporting.regression_sections import check_residuals

pytestmark = pytest.mark.filterwarnings("ignore::mixzoo.MixzooWarning")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def simulate_visits(row_count=300, seed=0):
    rng, units = np.random.default_rng(seed), np.arange(row_count) // 5
    x, t = rng.uniform(-2, 2, row_count), rng.integers(1, 9, row_count)
    predictor = np.where(units % 3 == 0, 1 - x, x)
    return pd.DataFrame(
        {
            "id": units,
            "x": x,
            "t": t,
            "arm": np.where(units % 2, "drug", "placebo"),
            "y": rng.normal(predictor),
            "correlated": rng.normal(predictor, 0.4) + rng.normal(size=row_count)[units],
            "amount": rng.gamma(8, np.exp(predictor) / 8),
            "count": rng.poisson(t * np.exp(predictor)),
            "successes": rng.binomial(t, stats.logistic.cdf(predictor)),
            "level": np.digitize(rng.logistic(predictor), [-1, 1]),
        }
    )


def get_tables(fit):
    return {table.name: table for table in collect_tables(fit)}


@pytest.mark.parametrize(
    "family",
    [
        mz.Regression("y ~ x + arm", "student-t"),
        mz.Regression("successes ~ x", "binomial", trials="t", group="id"),
        mz.Regression("level ~ x", "ordinal", group="id"),
        mz.Regression("level ~ x + arm", "multinomial"),
    ],
    ids=lambda family: family.distribution,
)
def test_every_plot_is_legible(family):
    kinds = draw_all_kinds(fit_mixture(family, simulate_visits(), max_iter=10))
    expected = ["trajectories"] * (family.group is not None) + ["fitted", "coefficients", "residuals"]
    assert kinds[: len(expected)] == expected


def test_fitted_curve_and_points_are_at_the_median_exposure():
    data = simulate_visits()
    fit = fit_mixture(mz.Regression("count ~ x + offset(log(t))", "poisson"), data, 1)
    expected, exposure = smf.poisson("count ~ x", data, exposure=data["t"]).fit(disp=0), data["t"].median()
    (axes,) = mz.plot(fit, "fitted").axes
    x, y = axes.lines[-1].get_data()
    assert_allclose(y, exposure * np.exp(expected.params @ [np.ones(len(x)), x]), rtol=1e-4)
    assert_allclose(axes.lines[0].get_ydata(), data["count"] * exposure / data["t"])


def test_trajectory_band_includes_the_random_effects():
    data = simulate_visits()
    fit = fit_mixture(mz.Regression("correlated ~ x", group="id", random="~ 1"), data, 1)
    (axes,), params = mz.plot(fit, data=data).axes, fit.params
    x, y = axes.collections[0].get_paths()[0].vertices.T
    sd = np.sqrt(params["sd"].item() ** 2 + params["random_covariance"].item())
    assert_allclose(abs(y - np.polyval(params["beta"][0].values[::-1], x)), stats.norm.ppf(0.95) * sd, rtol=1e-6)
    assert len(axes.collections[1].get_segments()) == data["id"].nunique()


@pytest.mark.parametrize(
    ("formula", "distribution"), [("y ~ x", "gaussian"), ("amount ~ x", "gamma"), ("level ~ x", "ordinal")]
)
def test_quantile_residuals_are_standard_normal_for_overlapping_clusters(formula, distribution):
    fit = fit_mixture(mz.Regression(formula, distribution), simulate_visits(4200), max_iter=15)
    (block,) = PlotData.from_result(fit).iterate_blocks()
    residuals = compute_quantile_residuals(RegressionData(block)).values
    assert len(residuals) == MAX_POINTS
    assert stats.kstest(residuals, "norm").pvalue > 0.01


@pytest.mark.slow
@pytest.mark.parametrize(("response", "expected_counts"), [("y", range(3)), ("correlated", [10])])
def test_dependence_check_has_its_size_and_power(response, expected_counts):
    family = mz.Regression(f"{response} ~ x", group="id")
    checks = [next(check_residuals(fit_mixture(family, simulate_visits(seed=seed)))) for seed in range(10)]
    assert sum(check[:2] == ("warning", "Dependence within units.") for check in checks) in expected_counts


def test_coefficient_table_matches_statsmodels():
    data = simulate_visits()
    frame = get_tables(fit_mixture(mz.Regression("level ~ x", "multinomial"), data, 1))["Coefficients"].frame
    expected = smf.mnlogit("level ~ x", data).fit(disp=0)
    for heading, values in {"Estimate": expected.params, "SE": expected.bse, "p": expected.pvalues}.items():
        assert_allclose(frame[heading], np.ravel(values), atol=1e-4)
    assert_allclose(frame["Odds ratio"], [np.nan, np.nan, *np.exp(expected.params.loc["x"])], rtol=1e-4)


def test_shared_parameters_are_tabulated_once():
    fit = fit_mixture(mz.Regression("correlated ~ x", shared="~ t", group="id", random="~ 1 + x"), simulate_visits())
    tables, covariance = get_tables(fit), fit.params["random_covariance"].values[0]
    assert tables["Coefficients"].frame.index.get_level_values("Class").tolist() == [0, 0, 1, 1, "All"]
    frame = tables["Random effects"].frame
    assert_allclose(frame["Covariance"], covariance[np.triu_indices(2)])
    assert frame["Correlation"].iloc[1] == pytest.approx(covariance[0, 1] / np.sqrt(covariance.diagonal().prod()))


def test_level_names_are_drawn_literally():
    data = simulate_visits().assign(arm=np.resize(SPECIAL_NAMES, 300))
    assert set(SPECIAL_NAMES) <= set(extract_texts(mz.plot(fit_mixture(mz.Regression("y ~ arm"), data, 1))))


def test_report_names_units_and_diagnostics_and_reproduces_the_fit(tmp_path):
    data = simulate_visits().assign(event=lambda frame: frame["x"] > 0)
    fit = fit_mixture(mz.Regression("event ~ x", "binomial", group="id"), data, 1)
    mz.report(fit, tmp_path / "report.html")
    page = html.unescape((tmp_path / "report.html").read_text("utf-8"))
    assert "300 rows in 60 units (id)" in page
    assert fit.diagnostics[0] in page
    exec(re.findall(r"<code>(.*?)</code>", page, re.DOTALL)[-1], namespace := {"data": data})
    assert namespace["result"].loglik == fit.loglik


def test_sections_of_a_fit_with_other_blocks_and_groups(tmp_path):
    data = simulate_visits()[["y", "x", "count", "arm"]]
    family = {"y": mz.Regression("y ~ x"), "count": mz.Poisson()}
    fit = fit_mixture(family, data, groups="arm", invariant=["count"], max_iter=20)
    fit.save(tmp_path / "fit.nc")
    for result in fit, mz.load(tmp_path / "fit.nc"):
        assert "(arm=drug)" in str(describe_mixture(result, None, [])[1]["Clusters"])
    assert get_tables(fit)["Coefficients"].frame.index.names == ["Class", "Group", "Term"]
