"""Reports describe each type of result, escape user text, and contain code that reproduces the result."""

import html
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from cases import CASES
from numpy.testing import assert_array_equal

import mixzoo as mz
from mixzoo.plots import gallery
from mixzoo.reporting.table_layout import create_table

pytestmark = pytest.mark.filterwarnings("ignore::mixzoo.ConvergenceWarning")
MARKUP_TEXT = '<script>alert("$x$")</script> & $\\frac'


class Page(HTMLParser):
    def __init__(self, result, directory, **options):
        super().__init__()
        mz.report(result, directory / "report.html", **options)
        self.source, self.tags, self.links, self.text = (directory / "report.html").read_text("utf-8"), [], [], ""
        self.feed(self.source)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    def run_code(self, **names):
        exec(html.unescape(re.search(r"<code>(.*)</code>", self.source, re.DOTALL)[1]), names)
        return names["result"]


def test_selection_report_has_all_sections_and_reproducible_code(tmp_path):
    grades = mz.datasets.load_aeres()
    selection = mz.select([mz.DSO(), mz.CUB()], grades, range(1, 3), n_init=5, sample_weight=np.arange(22))
    page = Page(selection, tmp_path)
    assert page.tags.count("img") >= 3
    assert all(link.startswith(("#", "data:image/png")) for link in page.links)
    for text in ("Comparison", "Cluster 0", "overall", "Search.", "numpy", f"{selection.best.bic:,.1f}"):
        assert text in page.text
    assert page.run_code(data=grades, sample_weight=np.arange(22)).table.equals(selection.table)


def test_user_text_is_escaped(tmp_path):
    groups = np.arange(60) % 2
    data = pd.DataFrame(
        {MARKUP_TEXT: np.random.default_rng(0).normal(8 * groups), "b": np.array([MARKUP_TEXT, "<b>"])[groups]}
    )
    fit = mz.fit(mz.Mixture(None, 2), data, labels=[MARKUP_TEXT, "<i>"] + [None] * 58, random_state=0)
    page = Page(fit, tmp_path, title=MARKUP_TEXT, code=MARKUP_TEXT)
    assert not {"script", "i"} & set(page.tags)
    assert f"b is {MARKUP_TEXT} for 100%, against 50% overall" in page.text


@pytest.mark.parametrize("name", ["mixed", "FunHDDC", "FunPCA", "SparseCurves"])
def test_loaded_fit_is_reported_with_or_without_data(name, tmp_path):
    data = CASES[name].create_data(60)
    fit = mz.fit(mz.Mixture(CASES[name].family, 2), data, n_init=2)
    fit.save(tmp_path / "fit.nc")
    assert "does not hold its data" in Page(mz.load(tmp_path / "fit.nc"), tmp_path).text
    page = Page(mz.load(tmp_path / "fit.nc"), tmp_path, data=data)
    assert "Margins." in page.text
    assert page.run_code(data=data).loglik == fit.loglik


def test_posterior_and_kfc_reports_have_reproducible_code(tmp_path):
    data = mz.datasets.load_faithful()
    result = mz.sample(mz.Mixture(mz.Gaussian(), 2), data, draws=50, priors={"mean_scale": np.array([3, 30])})
    page = Page(result, tmp_path)
    assert "R-hat" in page.text
    assert_array_equal(page.run_code(data=data).posterior["mean"], result.posterior["mean"])
    X, y = data[["eruptions"]], data["waiting"]
    page = Page(model := mz.KFCRegressor(2).fit(X, y), tmp_path, data=X, y=y)
    assert "Intervals." in page.text
    assert_array_equal(page.run_code(data=X, y=y).predict(X), model.predict(X))


def test_estimator_response_pairs_with_rows_by_position(tmp_path):
    table = mz.datasets.load_faithful()
    X, y = table.iloc[:, :1], table.iloc[:, 1]
    model = mz.KFCRegressor(2, generative=False, random_state=0).fit(X, y)
    low, high = model.predict_interval(X).T
    relabelled = y.set_axis(y.index[::-1])
    assert f"contain {y.between(low, high).mean():.0%} of these" in Page(model, tmp_path, data=X, y=relabelled).text


def test_ranking_clusters_are_described_by_their_central_ordering(tmp_path):
    votes = mz.Rankings.from_orderings([list("abc"), list("cba"), list("bac")], counts=[60, 40, 2])
    page = Page(mz.fit(mz.Mixture(mz.ISR(), 2), votes, n_init=2, random_state=0), tmp_path)
    assert "c comes first for 100%, against 39% overall. Its typical order is c, b, a." in page.text
    assert "mean rank" in page.text


def test_loo_selection_plots_use_the_posterior():
    options = {"criterion": "loo", "sampling": {"draws": 50, "chains": 1, "thin": 1}, "random_state": 0}
    selection = mz.select(mz.Gaussian(), mz.datasets.load_faithful(), [1, 2], **options)
    kinds = [kind for kind, _, _ in gallery(selection)]
    assert kinds[0] == "criteria"
    assert "traces" in kinds


def test_latent_class_report_has_all_results_and_reproduces_design_groups_and_names(tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(300) % 2
    data = pd.DataFrame((rng.random((300, 5)) < np.c_[0.15 + 0.7 * labels]).astype(int), columns=list("vwxyz"))
    arguments = {
        "design": mz.SurveyDesign(rng.uniform(1, 3, 300), psu=np.arange(300) // 5),
        "groups": rng.choice([MARKUP_TEXT, "<i>"], 300),
    }
    fit, general = (
        mz.fit(mz.Mixture(mz.Categorical(), 2), data, invariant=invariant, n_init=2, random_state=0, **arguments)
        for invariant in (True, False)
    )
    fit = fit.reorder_clusters([1, 0]).rename_clusters([MARKUP_TEXT, "<u>"])
    errors, invariance = mz.compute_standard_errors(fit), mz.compare_invariance(fit, general)
    page = Page([fit, errors, invariance], tmp_path)
    assert not {"script", "i", "u"} & set(page.tags)
    for text in ("60 primary sampling units", "Mixing weights by group", "Odds ratio", "(weights=..., psu=...)"):
        assert text in page.text
    assert f"{invariance['statistic'].iloc[1]:.2f}" in page.text
    assert all(f"{value:.3f}" in page.text for value in errors.table["se"] if value >= 0.01)
    reproduced = page.run_code(data=data, **arguments)
    assert reproduced.to_frame().equals(fit.to_frame())


def test_wide_table_is_split_with_its_row_labels_and_loses_no_cell():
    frame = pd.DataFrame(np.arange(500 * 40).reshape(500, 40), [f"row {i}" for i in range(500)])
    parts, note = create_table(frame).content
    assert len(parts) > 1
    assert not note
    assert all([row[0].text for row in rows] == list(frame.index) for _, rows in parts)
    assert_array_equal(np.hstack([[[int(cell.text) for cell in row[1:]] for row in rows] for _, rows in parts]), frame)
