import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import mixzoo as mz

DISTRIBUTIONS = [
    (mz.Poisson(), {"rate": 3.5}, stats.poisson(3.5)),
    (mz.Bernoulli(), {"probability": 0.3}, stats.bernoulli(0.3)),
    (mz.Binomial(12), {"probability": 0.8}, stats.binom(12, 0.8)),
    (mz.Geometric(), {"probability": 0.2}, stats.geom(0.2, loc=-1)),
    (mz.NegativeBinomial(), {"mean": 6, "shape": 2}, stats.nbinom(2, 0.25)),
    (mz.Exponential(), {"rate": 0.1}, stats.expon(scale=10)),
    (mz.Gamma(), {"shape": 0.4, "rate": 3}, stats.gamma(0.4, scale=1 / 3)),
]


def fit_mixture(family, data, n_clusters=1, **options):
    return mz.fit(mz.Mixture(family, n_clusters), data, random_state=0, **options)


@pytest.mark.parametrize(
    ("family", "params", "distribution"), DISTRIBUTIONS, ids=lambda x: x.name if isinstance(x, mz.Family) else ""
)
def test_densities_samples_and_estimates_match_scipy(family, params, distribution):
    model = mz.Mixture(family, 1).with_params(**{name: [value] for name, value in params.items()})
    x = model.simulate(20_000, 0).to_numpy()[:, 0]
    assert_allclose(
        model.logp(x),
        distribution.logpmf(x) if hasattr(distribution, "pmf") else distribution.logpdf(x),
        rtol=1e-10,
        atol=1e-11,
    )
    assert_allclose([x.mean(), x.var()], distribution.stats(), rtol=0.08)
    fit = fit_mixture(family, x)
    estimates = {name: fit.params[name].item() for name in params}
    for name in params:
        for factor in (0.9999, 1.0001):
            perturbed = mz.Mixture(family, 1).with_params(
                **{k: [v * factor ** (k == name)] for k, v in estimates.items()}
            )
            assert perturbed.logp(x).sum() < fit.loglik


def test_exposures_and_trials_are_read_from_column():
    table = pd.DataFrame({"n": [4, 10, 0, 7], "x": [1, 6, 0, np.nan], "other": list("abab")})
    poisson, binomial = (fit_mixture({"x": family}, table) for family in (mz.Poisson("n"), mz.Binomial("n")))
    assert_allclose(poisson.logp(table), [*stats.poisson([2, 5, 0]).logpmf([1, 6, 0]), 0], atol=1e-12)
    assert_allclose(binomial.logp(table), [*stats.binom([4, 10, 0], 0.5).logpmf([1, 6, 0]), 0], atol=1e-12)
    assert poisson.impute(table).x[3] == 4
    with pytest.raises(mz.DataError, match=r"'x', row 1: 6 .*trials"):
        fit_mixture({"x": mz.Binomial(5)}, table)


def test_simulated_exposures_respect_sample_weights():
    table = pd.DataFrame({"n": [1, 100, 7], "x": [2, 190, 9]})
    simulated = fit_mixture(mz.Poisson("n"), table, sample_weight=[15, 1, 0]).simulate(4000, 0)
    assert_allclose(simulated.n.value_counts(normalize=True).sort_index(), [15 / 16, 1 / 16], atol=0.015)


def test_incomplete_multinomial_row_is_conditional_on_observed_total():
    rows = np.array([[3, 1, 0], [2, np.nan, 5], [1, 4, np.nan], [0, 2, 2]])

    def compute_logp(p):
        return [
            stats.multinomial(row[is_observed].sum(), p[is_observed] / p[is_observed].sum()).logpmf(row[is_observed])
            for row, is_observed in zip(rows, ~np.isnan(rows), strict=True)
        ]

    fit = fit_mixture(mz.Multinomial(), rows)
    assert_allclose(fit.logp(rows), compute_logp(fit.params.probability.values[0]))
    assert_allclose(fit.loglik, -optimize.minimize(lambda t: -sum(compute_logp(np.exp(t))), np.zeros(3)).fun, atol=1e-5)


def test_categorical_reaches_best_known_loglik():
    best_known = json.loads((Path(__file__).parents[1] / "reference/best_known.json").read_text())["categorical"]
    assert fit_mixture(mz.Categorical(), mz.datasets.load_bfi(), 3).loglik > best_known["bfi A1..O5"]["3"] - 0.01


def test_categorical_counts_parameters_and_warns_of_unknown_levels():
    rng = np.random.default_rng(0)
    fit = fit_mixture(
        mz.Categorical(), pd.DataFrame({"a": rng.choice(["x", "y"], 99), "b": rng.integers(4, size=99)}), 3
    )
    assert fit.n_params == 14
    with pytest.warns(mz.DataWarning, match="'a', row 0: 'z' was not seen"):
        assert_allclose(fit.predict_proba(pd.DataFrame({"a": ["z"], "b": [1]})).sum(), 1)


def test_boundary_parameters_and_extreme_counts_give_exact_probabilities():
    fit = fit_mixture(mz.Poisson(), [0] * 80 + [5] * 20, 2)
    assert_allclose(fit.params.rate[:, 0], [0, 4.965], atol=2e-3)
    assert mz.Mixture(mz.Poisson(), 1).with_params(rate=[0]).logp([0, 1]).tolist() == [0, -np.inf]
    assert mz.Mixture(mz.Bernoulli(), 1).with_params(probability=[1]).logp([1, 0]).tolist() == [0, -np.inf]
    model = mz.Mixture(mz.Poisson(), 2).with_params(rate=[1, 5])
    assert_allclose(model.logp([100_000]), stats.poisson(5).logpmf(100_000) + np.log(0.5))
    assert_array_equal(model.predict_proba([100_000]), [[0, 1]])
    single_cluster = fit_mixture(mz.Poisson(), [0, 1, 2, 3])
    assert_allclose([single_cluster.loglik, single_cluster.bic], [-6.0521, 13.4905], atol=1e-4)


@pytest.mark.parametrize(
    ("family", "value"),
    [(mz.Poisson(), -1), (mz.Poisson(), 1.5), (mz.Gamma(), 0), (mz.Gaussian(), "two")]
    + [(family, np.inf) for family in (mz.Gaussian(), mz.Categorical(), mz.Multinomial(), mz.Exponential(), None)],
)
def test_error_names_value_outside_support(family, value):
    with pytest.raises(mz.DataError, match=rf"'b', row 'q': '?{value}"):
        fit_mixture(family, pd.DataFrame({"a": [1, 2, 4], "b": [1, value, 3]}, index=list("pqr")))


def test_mixed_model_recovers_parameters():
    from cases import mask_rankings, mask_table

    families = {("u", "v"): mz.Gaussian(), "n": mz.Poisson(), "pain": mz.DSO(range(5)), "vote": mz.ISR()}
    parts = {
        ("u", "v"): {"mean": [[0, 0], [1, 2]], "covariance": [[[1, 0.6], [0.6, 1]], [[2, 0], [0, 0.5]]]},
        "n": {"rate": [2, 4]},
        "pain": {"mode": [1, 4], "precision": [0.6, 0.4]},
        "vote": {"center": [list("bdaec"), list("caebd")], "precision": [0.8, 0.7]},
    }
    truth, rng = mz.Mixture(families, 2).with_params([0.65, 0.35], parts), np.random.default_rng(0)
    data = {key: (mask_rankings if key == "vote" else mask_table)(x, rng) for key, x in truth.simulate(8000, 0).items()}
    estimates = fit_mixture(families, data, 2).params
    for name, values in truth.params.items():
        if values.dtype.kind == "f":
            assert_allclose(estimates[name], values, atol=0.03, rtol=0.05)
        else:
            assert_array_equal(estimates[name], values)


def test_families_are_inferred_and_listed_in_summary():
    rng = np.random.default_rng(0)
    table = mz.datasets.load_penguins().assign(
        eggs=rng.poisson(2, 344), ringed=rng.random(344) < 0.5, mood=pd.cut(rng.random(344), 3)
    )
    fit = fit_mixture(None, table, 3)
    columns_by_family = {type(family).__name__: key for key, family in fit.model.family.items()}
    measurements = columns_by_family.get("Gaussian") or columns_by_family["LogNormal"]
    assert measurements == ("bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g")
    assert (columns_by_family["Poisson"], columns_by_family["Bernoulli"], columns_by_family["DSO"]) == (
        "eggs",
        "ringed",
        "mood",
    )
    assert "Categorical: 'species', 'island', 'sex', 'year'" in str(fit)
    assert pd.crosstab(fit.labels, table.species).max(axis=1).sum() > 335
    for identifier in (range(344), [f"bird {i}" for i in range(344)]):
        with pytest.raises(mz.DataError, match=r"'id'.*identifier"):
            fit_mixture(None, table.assign(id=identifier))
