"""Tables for a paper, as xlsx and LaTeX."""

import shutil
import subprocess

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixzoo as mz
from mixzoo.exporting.latex_text import escape_latex
from mixzoo.exporting.tables import collect_tables

LEVELS = ["=1+1", "007", "https://example.com/a_b", "<r>x</r>", "[a] *b", "*c \\d {e} $5 & 10% #1 ^~|\"'`--"]
ITEMS = ["[first]", "*second", "âge ≥ 18, Łódź ễ β", "年齢 Возраст 😀", "a_very_long_name_" * 6]
NAMES = ["=SUM(A1)", "[50%] & more"]


def simulate_answers(row_count=300):
    rng = np.random.default_rng(0)
    classes = rng.integers(2, size=row_count)
    codes = rng.binomial(5, 0.25 + 0.5 * classes[:, np.newaxis], (row_count, len(ITEMS)))
    return pd.DataFrame(codes, columns=ITEMS), pd.DataFrame({"age": rng.normal(size=row_count) + classes})


def get_frames(results):
    return {table.name: table.frame for table in collect_tables(results)}


@pytest.fixture(scope="module")
def selection():
    codes, covariates = simulate_answers()
    data = codes.map(LEVELS.__getitem__)
    result = mz.select(mz.Categorical(), data, [1, 2], covariates=covariates, n_init=2, random_state=0)
    return result.rename_clusters(NAMES)


def test_workbook_keeps_numbers_and_text(selection, tmp_path):
    mz.export_tables([selection, selection.best], tmp_path / "tables.xlsx")
    workbook = openpyxl.load_workbook(tmp_path / "tables.xlsx", rich_text=False)
    names = ["Class sizes", "Classification", "Item probabilities", "Parameters", "Covariates"]
    assert workbook.sheetnames == ["Enumeration", *names, *(f"{name} 2" for name in names)]
    cells = [cell for sheet in workbook for row in sheet.iter_rows() for cell in row]
    assert {cell.data_type for cell in cells} == {"s", "n"}
    assert not any(cell.hyperlink for cell in cells)
    headings, *rows = workbook["Item probabilities"].iter_rows(min_row=3, values_only=True)
    assert list(headings) == ["Item", "Level", *NAMES]
    assert {row[:2] for row in rows} == {(item, level) for item in ITEMS for level in LEVELS}
    for item, level, *values in rows:
        assert_allclose(values, selection.best.params["probability"].sel(column=item, level=level))


def test_covariate_table_matches_the_standard_errors(selection):
    row = get_frames(selection)["Covariates"].loc[NAMES[1], "age"]
    expected = mz.compute_standard_errors(selection.best).odds_ratios.iloc[0]
    assert_allclose(row[["Odds ratio", "OR 95% low", "OR 95% high", "p"]].astype(float), expected)


def test_given_results_replace_the_default_tables(selection):
    errors = mz.compute_standard_errors(selection.best, "sandwich")
    tables = collect_tables([selection.enumerate_classes(2), selection, errors])
    assert len({table.name for table in tables}) == len(tables)
    assert "p (BLRT)" in tables[0].frame
    assert "sandwich" in tables[-1].notes[0]


@pytest.mark.parametrize(
    "family", [mz.DSO(), mz.CUB(), mz.LatentGaussian(), mz.UnimodalMultinomial(), mz.Bernoulli()], ids=repr
)
def test_item_probabilities_match_the_likelihood(family):
    data = simulate_answers()[0].iloc[:, :3]
    data = (data > 2).astype(int) if isinstance(family, mz.Bernoulli) else data
    fit = mz.fit(mz.Mixture(family, 2), data, n_init=1, tol=0.01, random_state=0)
    table = get_frames(fit)["Item probabilities"]
    assert len(table) == data.nunique().sum()
    rows = pd.DataFrame([{item: level} for item, level in table.index])
    assert_allclose(table.to_numpy() @ fit.weights, np.exp(fit.logp(rows)))


def test_central_ordering_is_tabulated():
    rankings = mz.Rankings.from_orderings([list("bca")] * 20 + [list("cba"), list("bac")] * 3)
    fit = mz.fit(mz.Mixture(mz.Mallows(), 1), rankings)
    assert "b > c > a" in get_frames(fit)["Discrete parameters"]["Class 0"].tolist()
    assert "b > c > a" in get_frames(mz.bootstrap(fit, 3, random_state=0))["Bootstrap frequencies"]["Value"].tolist()


def test_fit_without_standard_errors_has_its_estimates():
    fit = mz.fit(mz.Mixture(mz.Gaussian(), 2), mz.datasets.load_faithful(), method="cem", n_init=1, random_state=0)
    table = collect_tables(fit)[-1]
    assert_allclose(table.frame["Estimate"].xs("weight"), fit.weights)
    assert "CEM" in table.notes[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[a]*", "{[}a{]}{*}"),
        ("a_b & 5%\n#1", r"a\_b \& 5\% \#1"),
        ("<|>", r"\textless{}\textbar{}\textgreater{}"),
        ("é λ ≤", r"\'{e} $\lambda$ $\leq$"),
        ("年", r"\unicodechar{5E74}"),
    ],
)
def test_latex_escapes(text, expected):
    assert escape_latex(text) == expected


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_and_fits_the_page(selection, tmp_path):
    wide = mz.fit(mz.Mixture(mz.DSO(), 9), simulate_answers()[0], n_init=1, tol=1, random_state=0)
    wide = wide.rename_clusters([f"WORKING-CLASS households of type {index}" for index in range(9)])
    mz.export_tables([selection, wide], tmp_path / "tables.tex")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "tables.tex"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    log = (tmp_path / "tables.log").read_text("latin-1")
    assert "Overfull \\hbox" not in log
    assert "Missing character" not in log
    assert "(part 2 of" in (tmp_path / "tables.tex").read_text("ascii")


@pytest.mark.parametrize(("results", "name"), [([], "a.xlsx"), ("text", "a.tex"), (None, "a.csv")])
def test_invalid_argument_leaves_the_file_unchanged(results, name, tmp_path):
    (tmp_path / name).write_text("previous")
    with pytest.raises(mz.MixzooError, match=r"results|path must end"):
        mz.export_tables(results, tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous"]
