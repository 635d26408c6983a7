"""Formulas: what they may contain, and that their transforms are fixed at fit time and saved."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import mixzoo as mz

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {"x": RNG.uniform(1, 5, 90), "my age": RNG.normal(size=90), "g": np.arange(90) % 3, "h": np.resize(["u", "v"], 90)}
).assign(y=lambda table: np.exp(table["x"] / 2 + RNG.normal(size=90)), **{"own.pc": np.arange(90) % 5 == 0})


@pytest.mark.parametrize(
    ("formula", "equivalent"),
    [
        ("y ~ poly(x, 2) + C(g) * h", "y ~ x + I(x**2) + C(g) * h"),
        ("y ~ bs(x, df=5) + scale(`my age`)", "y ~ bs(x, df=5) + Q('my age')"),
        ("y ~ cr(x, df=4) - 1", "y ~ cr(x, df=4) - 1"),
        ("log(y) ~ np.sqrt(x) + I(x > 3) + own.pc", "np.log(y) ~ np.sqrt(x) + I(x > 3) + Q('own.pc')"),
        ("y ~ C(h, Treatment('v')) + C(g, Sum()) + g:center(x)", "y ~ h + C(g) + g:center(x)"),
        ("y ~ (x + g + h)**2 + {abs(x - 3)}", "y ~ (x + g + h)**2 + I(abs(x - 3))"),
    ],
)
def test_saved_formula_predicts_single_rows_like_statsmodels(formula, equivalent, tmp_path):
    mz.fit(mz.Mixture(mz.Regression(formula), 1), DATA).save(tmp_path / "fit.nc")
    fit = mz.load(tmp_path / "fit.nc")
    predictor = mz.Conditional(fit, formula.split()[0])
    predictions = [predictor.predict(DATA.iloc[[row]].drop(columns="y"))[0] for row in range(4)]
    assert_allclose(predictions, smf.ols(equivalent, DATA).fit().fittedvalues[:4], rtol=1e-6)
    assert np.isfinite(fit.logp(fit.simulate(20, 0))).all()


@pytest.mark.parametrize(
    "term",
    [
        "__import__('os').getcwd()",
        "I(x.mean())",
        "np.load(x)",
        "open('data.txt')",
        "I([row for row in x])",
        "{(lambda: x)()}",
        "I(x[0])",
        "I(x + 9**9**9)",
        "I(x * 'text')",
        "poly(x, 1000000)",
        "bs(x, df=10*1000)",
        "scale(x, _state=x)",
        "C(x, contrasts=print())",
        "log(x, x)",
        "I(f'{x}')",
        "cbind(x, g)",
    ],
)
def test_other_code_is_rejected(term):
    for options in (
        {"formula": f"y ~ {term}"},
        {"formula": f"{term} ~ g"},
        {"formula": "y ~ 1", "shared": f"~ {term}"},
    ):
        with pytest.raises(mz.MixzooError, match=r"not allowed|not a valid formula"):
            mz.Regression(**options)


def test_name_of_a_function_is_only_a_column():
    with pytest.raises(mz.DataError, match="lack the column 'print'"):
        mz.fit(mz.Mixture(mz.Regression("y ~ C(g, print)"), 1), DATA)


def test_edited_file_cannot_run_code(tmp_path, capsys):
    fit = mz.fit(mz.Mixture(mz.Regression("y ~ log(x)"), 1), DATA)
    model, terms = fit.blocks.models[0], ((), (("print(x)", True),))
    encoder = dataclasses.replace(model.encoder, design=dataclasses.replace(model.encoder.design, terms=terms))
    blocks = dataclasses.replace(fit.blocks, models=(dataclasses.replace(model, regression_encoder=encoder),))
    dataclasses.replace(fit, blocks=blocks, training_data=None).save(tmp_path / "fit.nc")
    with pytest.raises(mz.MixzooError, match="calls print"):
        mz.load(tmp_path / "fit.nc").predict(DATA)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formula": "x + g"}, "must have the form"),
        ({"formula": "y ~ ."}, "list the predictors"),
        ({"formula": "y ~ x +"}, "not a valid formula"),
        ({"formula": "y ~ x | g"}, "use group="),
        ({"formula": "y ~ x + (1 | g)"}, "use group="),
        ({"formula": "y ~ x", "shared": "~ x"}, "also in shared"),
        ({"formula": "y ~ y"}, "both response and predictor"),
        ({"formula": "y + x ~ g"}, "must be one column"),
        ({"formula": "y ~ x", "random": "~ 1"}, "needs group"),
        ({"formula": "y ~ x", "distribution": "normal"}, "gaussian"),
        ({"formula": "y ~ (a + b + c + d)**20"}, "too large"),
        ({"formula": "y ~ " + " * ".join("abcdefghijklmnopqrst")}, "too large"),
    ],
)
def test_invalid_formula_is_rejected(options, message):
    with pytest.raises(mz.MixzooError, match=message):
        mz.Regression(**options)


def test_unseen_level_is_rejected():
    fit = mz.fit(mz.Mixture(mz.Regression("y ~ C(g) + h"), 1), DATA)
    for change in ({"g": 7}, {"h": "w"}):
        with pytest.raises(mz.DataError, match="none of the training levels"):
            fit.logp(DATA.assign(**change))


def test_spline_extends_beyond_rows_that_have_a_response():
    data = DATA.assign(y=DATA["x"].where(DATA["x"] < 4) ** 3 + 1e-3 * DATA["my age"])
    imputed = mz.fit(mz.Mixture(mz.Regression("y ~ bs(x, df=4)"), 1), data).impute(data)
    assert_allclose(imputed["y"], DATA["x"] ** 3, rtol=0.01)
