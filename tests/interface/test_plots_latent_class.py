"""The profile plot, and the plots of groups, standard errors and three-step results, draw the fitted values."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from plot_checks import SPECIAL_NAMES, assert_legible, draw_all_kinds, extract_texts, fit_mixture

import mixzoo as mz

pytestmark = pytest.mark.filterwarnings("ignore::mixzoo.MixzooWarning")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def get_profiles(figure, n_clusters=2):
    """The marks (cluster, mark) of all panels, in order."""
    values = np.hstack([[line.get_ydata() for line in axes.lines[:n_clusters]] for axes in figure.axes])
    return values[:, ~np.isnan(values[0])]


def compute_class_proportions(indicators, labels):
    return indicators.groupby(labels).mean().to_numpy()


@pytest.mark.parametrize("item_count", [2, 13, 45])
def test_profile_plot_has_every_level_of_every_item(item_count):
    rng, labels = np.random.default_rng(item_count), np.arange(200) % 2
    data = pd.DataFrame({f"item {j}": rng.choice(list("abcde")[: 3 + j % 3], 200) for j in range(item_count)})
    figure = mz.plot(fit_mixture(mz.Categorical(), data, labels=labels), "items")
    assert_legible(figure)
    assert_allclose(get_profiles(figure), compute_class_proportions(pd.get_dummies(data), labels), atol=1e-6)
    assert set(data) <= set(extract_texts(figure))


@pytest.mark.parametrize("family", [mz.Bernoulli(), mz.Categorical()])
def test_profile_plot_has_one_probability_for_a_binary_item(family):
    labels = np.arange(100) % 2
    data = pd.DataFrame(np.random.default_rng(0).integers(2, size=(100, 5)), columns=SPECIAL_NAMES)
    figure = mz.plot(fit_mixture(family, data, labels=labels), "items")
    assert_allclose(get_profiles(figure), compute_class_proportions(data, labels), atol=1e-6)
    assert {f"{name} = 1" for name in SPECIAL_NAMES} <= set(extract_texts(figure))


def test_profile_plot_of_a_mixed_table_has_a_panel_for_each_scale():
    rng, labels = np.random.default_rng(0), np.arange(300) % 2
    data = pd.DataFrame(
        {
            "grade": rng.binomial(4, 0.3 + 0.4 * labels),
            "x": rng.normal(3 * labels),
            "kind": rng.choice(list("abc"), 300),
        }
    )
    fit = fit_mixture({"grade": mz.DSO(), "x": mz.Gaussian(), "kind": mz.Categorical()}, data, labels=labels)
    figure = mz.plot(fit, "items")
    assert_legible(figure)
    assert [axes.get_ylabel() for axes in figure.axes] == [
        "mean level",
        "standardized mean",
        "probability of the level",
    ]
    z_scores = (data[["x"]] - data["x"].mean()) / data["x"].std(ddof=0)
    assert_allclose(get_profiles(figure)[:, [1]], compute_class_proportions(z_scores, labels), atol=1e-6)


@pytest.fixture(scope="module")
def survey():
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    groups = np.where(rng.random(400) < 0.3 + 0.4 * labels, "$a$", "b")
    items = pd.DataFrame((rng.random((400, 5)) < np.c_[0.15 + 0.7 * labels]).astype(int), columns=list("vwxyz"))
    return items, labels, pd.Series(groups, name="site"), pd.DataFrame({"age": rng.normal(labels)})


def test_parameters_by_group_are_plotted_for_each_group(survey):
    items, labels, groups, _ = survey
    fit = fit_mixture(mz.Categorical(), items, labels=labels, groups=groups, invariant=False)
    assert {"profiles:site=$a$", "items:site=b", "groups"} <= set(draw_all_kinds(fit, items))
    is_member = (groups == "b").to_numpy()
    expected = compute_class_proportions(items[is_member], labels[is_member])
    assert_allclose(get_profiles(mz.plot(fit, "items:site=b")), expected, atol=1e-6)
    widths = [bar.get_width() for bar in mz.plot(fit, "groups").axes[0].patches]
    assert_allclose(widths, pd.crosstab(labels, groups, normalize="columns").to_numpy().ravel(), atol=1e-6)


def test_covariate_plot_omits_the_groups(survey):
    items, _, groups, covariates = survey
    fit = fit_mixture(mz.Bernoulli(), items, groups=groups, covariates=covariates, invariant=["v", "w"])
    assert "covariates" in draw_all_kinds(fit)
    assert [axes.get_xlabel() for axes in mz.plot(fit, "covariates").axes] == ["age"]


def test_odds_ratios_are_plotted_against_the_named_reference(survey):
    items, _, _, covariates = survey
    fit = fit_mixture(mz.Categorical(), items, covariates=covariates).rename_clusters(["$x$", "_first"])
    errors = mz.compute_standard_errors(fit, reference="_first")
    assert draw_all_kinds(errors) == ["intervals", "odds"]
    figure = mz.plot(errors, "odds")
    assert figure.get_suptitle() == "Odds ratios against _first"
    assert_allclose(figure.axes[0].lines[0].get_xdata(), errors.odds_ratios["odds_ratio"])


def test_three_step_plots_have_the_cluster_names(survey):
    items, _labels, groups, covariates = survey
    fit = fit_mixture(mz.Categorical(), items).rename_clusters(["$x$", "_first"])
    result = mz.fit_three_step(fit, groups, covariates)
    assert draw_all_kinds(result) == ["outcomes", "odds"]
    assert {"$x$", "_first"} <= set(extract_texts(mz.plot(result)))
