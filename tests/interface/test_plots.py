"""Plots draw the expected values, keep their text inside the figure, and leave Matplotlib's state unchanged."""

from dataclasses import replace
from types import SimpleNamespace

import matplotlib as mpl
import nbclient
import nbformat
import numpy as np
import pandas as pd
import pytest
from cases import CASES
from markers import mark_slow
from matplotlib import pyplot
from matplotlib.collections import PolyCollection
from plot_checks import SPECIAL_NAMES, assert_legible, draw_all_kinds, extract_texts, fit_mixture
from scipy import stats

import mixzoo as mz
from mixzoo.plots import gallery
from mixzoo.plots.blocks import list_block_plots
from mixzoo.plots.blocks.rankings import compute_position_frequencies
from mixzoo.plots.data import PlotData
from mixzoo.plots.labels import truncate_labels
from mixzoo.plots.style import RC_PARAMS

pytestmark = pytest.mark.filterwarnings("ignore::mixzoo.MixzooWarning")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def faithful():
    data = mz.datasets.load_faithful()
    return fit_mixture(mz.Gaussian(), data), data


@pytest.mark.parametrize("name", mark_slow(CASES))
def test_every_family_is_plotted_with_and_without_data(name):
    fit = fit_mixture(CASES[name].family, CASES[name].create_data(60), max_iter=3)
    kind, _, figure = next(gallery(fit))
    assert_legible(figure)
    assert next(gallery(mz.Distribution(fit.blocks, fit.param_batch, fit.clusters)))[0] == kind


@pytest.mark.parametrize("name", ["Gaussian", "DSO", "ISR"])
def test_model_without_optional_capabilities_gets_numeric_plots(name):
    fit = fit_mixture(CASES[name].family, CASES[name].create_data(60), max_iter=3)
    (block,) = PlotData.from_result(fit).iterate_blocks()
    minimal_model = SimpleNamespace(
        parameter_specs=block.model.parameter_specs,
        encoder=block.model.encoder,
        sample_replicate=block.model.sample_replicate,
    )
    plots = list(list_block_plots(replace(block, model=minimal_model)))
    assert plots[0].kind == "margins"
    assert {plot.kind for plot in plots} <= {"margins", "means"}
    with mpl.rc_context(RC_PARAMS):
        for plot in plots:
            assert_legible(plot.draw())


def test_mixed_model_has_plots_for_every_block():
    kinds = draw_all_kinds(fit_mixture(CASES["mixed"].family, CASES["mixed"].create_data()))
    assert {"scatter", "margins:x, y", "margins:z", "profiles", "orderings", "ranks", "memberships"} <= set(kinds)


def test_kind_suffix_selects_the_block():
    data = {"film": CASES["ISR"].create_data(40), "book": CASES["ISR"].create_data(40, seed=1)}
    fit = fit_mixture(dict.fromkeys(data, mz.ISR()), data, max_iter=3)
    assert mz.plot(fit, "ranks:book").get_suptitle().endswith("book")
    assert mz.plot(fit, "ranks").get_suptitle().endswith("film")


def test_profile_bars_equal_weighted_level_proportions():
    data, weights = mz.datasets.load_aeres(), np.arange(1, 23)
    fit = fit_mixture(mz.DSO(), data, sample_weight=weights)
    (bars,) = (artist for artist in mz.plot(fit, data=data).axes[0].collections if isinstance(artist, PolyCollection))
    heights = np.array([np.ptp(path.vertices[:, 1]) for path in bars.get_paths()]).reshape(4, 2, 4)
    counts = np.array([(fit.memberships.T * weights) @ pd.get_dummies(data[name]).to_numpy(float) for name in data])
    np.testing.assert_allclose(
        heights / heights.sum(2, keepdims=True), counts / counts.sum(2, keepdims=True), atol=1e-9
    )


def test_ellipses_contain_95_percent(faithful):
    params = faithful[0].params
    ellipses = [line.get_xydata() for line in mz.plot(faithful[0]).axes[0].lines if line.get_marker() == "None"]
    for ellipse, mean, covariance in zip(ellipses, params["mean"].values, params["covariance"].values, strict=True):
        distances = np.vecdot(ellipse - mean, (ellipse - mean) @ np.linalg.inv(covariance))
        np.testing.assert_allclose(stats.chi2.cdf(distances, 2), 0.95)


def test_simulated_counts_match_the_fitted_distribution():
    fit = fit_mixture(mz.Poisson(), CASES["Poisson"].create_data()[["x"]])
    counts, plotted = mz.plot(fit).axes[0].lines[0].get_data()
    np.testing.assert_allclose(plotted, np.exp(fit.logp(pd.DataFrame({"x": counts}))), atol=0.01)


def test_position_frequencies_average_over_completions():
    codes = mz.Rankings.from_ranks(pd.DataFrame([[1, 2, 2, 4], [np.nan, 1, np.nan, 3]])).codes
    tie, partial = compute_position_frequencies(codes, np.eye(2))
    np.testing.assert_allclose(2 * tie, [[2, 0, 0, 0], [0, 1, 1, 0], [0, 1, 1, 0], [0, 0, 0, 2]])
    np.testing.assert_allclose(2 * partial, [[0, 1, 0, 1], [2, 0, 0, 0], [0, 1, 0, 1], [0, 0, 2, 0]])


def test_weights_against_covariates_are_the_prior_probabilities(faithful):
    rng, data = np.random.default_rng(0), faithful[1]
    groups = np.where(data["waiting"] + rng.normal(0, 15, len(data)) > 70, "$late$", "_soon")
    fit = fit_mixture(mz.Gaussian(), data[["eruptions"]], covariates=pd.DataFrame({"group": groups}))
    figure = mz.plot(fit, "covariates")
    expected = fit.prior_proba(pd.DataFrame({"group": ["$late$", "_soon"]}))
    np.testing.assert_allclose([line.get_ydata() for line in figure.axes[0].lines], expected.T)
    assert "$late$" in extract_texts(figure)


def test_loaded_fit_is_plotted_alone_or_with_training_data(faithful, tmp_path):
    fit, data = faithful
    fit.save(tmp_path / "fit.nc")
    loaded = mz.load(tmp_path / "fit.nc")
    plotted = [sum(len(line.get_xdata()) for line in mz.plot(loaded, data=rows).axes[0].lines) for rows in (None, data)]
    assert plotted[1] - plotted[0] == len(data)
    with pytest.raises(mz.DataError, match="not the rows"):
        mz.plot(loaded, data=data[:50])


def test_every_result_type_has_expected_plot_kinds(faithful):
    fit, data = faithful
    selection = mz.select(mz.Gaussian.grid(covariance=["EEE", "VVV"]), data, [1, 2], n_init=2, random_state=0)
    np.testing.assert_allclose(mz.plot(selection).axes[0].lines[1].get_ydata(), selection.table["bic"][2:])
    assert draw_all_kinds(selection) == ["criteria", "scatter", "margins", "memberships", "starts"]
    assert draw_all_kinds(mz.average(selection)) == ["weights"]
    assert draw_all_kinds(mz.bootstrap(fit, 5, random_state=0)) == ["intervals", "stability"]
    assert draw_all_kinds(mz.lr_test(fit, 3, random_state=0)) == ["ratio"]
    assert draw_all_kinds(mz.goodness_of_fit(fit, 5, random_state=0)) == ["residuals", "dependence"]
    assert draw_all_kinds(mz.fpca(mz.datasets.load_growth(), 2)) == ["modes", "variance", "scores"]
    draws = mz.sample(mz.Mixture(mz.DSO(), 2), mz.datasets.load_aeres(), draws=30, tune=10, random_state=0)
    assert draw_all_kinds(draws) == ["profiles", "means", "items", "memberships", "intervals", "traces", "predictive"]


def test_every_estimator_has_expected_plots(faithful):
    data = faithful[1]
    X, y, classes = data[["waiting"]], data["eruptions"], np.where(data["eruptions"] > 3, "$long$", "_short")
    kfc = mz.KFCRegressor(2, divergences="euclidean", generative=False, random_state=0).fit(X, y)
    assert draw_all_kinds(kfc, X, y) == ["candidates", "predictions"]
    np.testing.assert_allclose(
        mz.plot(kfc.predictive(X[:50])).axes[0].lines[0].get_ydata(), np.sort(kfc.predict(X[:50]))
    )
    assert draw_all_kinds(mz.BregmanKMeans(2, random_state=0).fit(data), data) == ["scatter", "means"]
    votes = np.c_[data["waiting"] > 65, data["waiting"] > 70].astype(int)
    cobra = mz.CobraClassifier("precomputed", random_state=0).fit(votes, observed := (y > 3).to_numpy(int))
    assert draw_all_kinds(cobra, votes, observed) == ["candidates", "probabilities", "confusion"]
    classifier = mz.MixtureClassifier(random_state=0).fit(X, classes)
    assert {"$long$", "_short"} <= set(extract_texts(mz.plot(classifier)))
    counts = [int(text.get_text()) for text in mz.plot(classifier, "confusion", X, classes).axes[0].texts]
    assert counts == pd.crosstab(classes, classifier.predict(X)).to_numpy().ravel().tolist()


def test_estimator_response_pairs_with_rows_by_position(faithful):
    X, y = faithful[1][["waiting"]][::-1], faithful[1]["eruptions"][::-1]
    classes = (y > 3).astype(int)
    options = {"divergences": "euclidean", "generative": False, "random_state": 0}
    for estimator, response, kind in [
        (mz.KFCRegressor(2, **options), y, "predictions"),
        (mz.KFCClassifier(2, **options), classes, "confusion"),
        (mz.MixtureClassifier(random_state=0), classes, "confusion"),
    ]:
        estimator.fit(X, response)
        expected = extract_texts(mz.plot(estimator, kind, X, response.to_numpy()))
        relabelled = pd.Series(response.to_numpy(), X.index[::-1])
        assert extract_texts(mz.plot(estimator, kind, X, relabelled)) == expected


def test_user_text_is_rendered_literally():
    rng = np.random.default_rng(0)
    labels, numbers = rng.choice(SPECIAL_NAMES, 100), pd.DataFrame(rng.normal(size=(100, 5)), columns=SPECIAL_NAMES)
    answers = pd.DataFrame(
        {name: pd.Categorical(rng.choice(SPECIAL_NAMES, 100), SPECIAL_NAMES, True) for name in SPECIAL_NAMES}
    )
    votes = mz.Rankings.from_ranks(numbers.rank(axis=1))
    for family, data in [(mz.Gaussian("VVI"), numbers), (mz.DSO(), answers), (mz.ISR(), votes)]:
        fit = fit_mixture(family, data, 5, labels=labels)
        with mpl.rc_context({"text.usetex": True}):
            figures = [mz.plot(fit), mz.plot(fit, "memberships")]
        for figure in figures:
            assert set(SPECIAL_NAMES) <= set(extract_texts(figure))


def test_layout_is_legible_with_many_clusters_and_long_names():
    rng = np.random.default_rng(0)
    labels, names = rng.integers(10, size=5000), [f"{'WIDE name ' * 20}{j}" for j in range(30)]
    data = pd.DataFrame(rng.normal(size=(10, 30))[labels] + rng.normal(size=(5000, 30)), columns=names)
    fit = fit_mixture(mz.Gaussian("VVI"), data, 10, labels=np.array(names)[labels])
    assert draw_all_kinds(fit)[:5] == ["scatter", "pairs", "margins", "means", "memberships"]
    assert "A random 4,000 of 5,000 rows" in " ".join(extract_texts(mz.plot(fit)))
    with mpl.rc_context(RC_PARAMS):
        assert len(set(truncate_labels([f"{'a' * 50}{j}{'z' * 50}" for j in range(12)]))) == 12


def test_invalid_kind_or_result_raises_error(faithful):
    with pytest.raises(mz.MixzooError, match=r"'scatter', 'margins', 'memberships'.* not 'pie'"):
        mz.plot(faithful[0], "pie")
    with pytest.raises(mz.MixzooError, match="not DataFrame"):
        mz.plot(faithful[1])
    with pytest.raises(mz.MixzooError, match="fitted estimator"):
        mz.plot(mz.KFCRegressor())
    assert pyplot.get_fignums() == []


def test_plot_registers_figure_and_preserves_rc_params(faithful):
    pyplot.figure()
    before = dict(mpl.rcParams)
    assert mz.plot(faithful[0]) is pyplot.gcf()
    assert dict(mpl.rcParams) == before


def test_notebook_shows_plot_once_and_gallery_does_not_import_pyplot(monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    cells = [
        "import sys, numpy as np, pandas as pd, mixzoo as mz\nfrom mixzoo.plots import gallery\n"
        "one = mz.Predictive(np.eye(2), pd.RangeIndex(2), classes=np.arange(2))\n"
        "assert list(gallery(one)) and 'matplotlib.pyplot' not in sys.modules\nmz.plot(one)",
        "figure = mz.plot(one)",
        "import matplotlib.pyplot as plt\nmz.plot(one)\nplt.show()",
        "figure",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.NotebookClient(notebook, timeout=120).execute()
    assert [sum("image/png" in output.get("data", {}) for output in cell.outputs) for cell in notebook.cells] == [1] * 4
