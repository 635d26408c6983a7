"""`adapt_fit`: likelihoods against SciPy, recovery of links, invariances and the result's methods."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit, logsumexp, ndtr, ndtri

import mixzoo as mz

MEANS = np.array([[8.0, -2.0, 3.0], [12.0, 1.0, 0.0]])
FACTOR = np.array([[1.0, 0.4, 0.0], [0.0, 1.0, 0.3], [0.0, 0.0, 0.8]])
PROBITS = np.outer([1, -1], [0.9, -0.7, 0.8, 0.6, -1.0, 0.7])
SLOPES = np.array([2.0, -1.0, 1.5, 0.5])
FORMULA = "y ~ a + b + c + d"
DIAGONAL = {"scale": "diagonal", "shift": "shared", "weights": "fixed"}
SCALAR = {"scale": "scalar", "shift": "shared", "weights": "fixed"}


def simulate_gaussian(row_count, seed, scale=1.0, shift=0.0, weight=0.6):
    rng = np.random.default_rng(seed)
    labels = (rng.random(row_count) > weight).astype(int)
    values = MEANS[labels] + rng.normal(size=(row_count, 3)) @ FACTOR
    return pd.DataFrame(scale * values + np.broadcast_to(shift, (2, 3))[labels], columns=list("abc")), labels


def simulate_binary(row_count, seed, shift=0.0):
    rng = np.random.default_rng(seed)
    probits = PROBITS[(rng.random(row_count) > 0.6).astype(int)] + shift
    return pd.DataFrame(1 * (rng.random(probits.shape) < ndtr(probits)), columns=list("abcdef"))


def simulate_regression(row_count, seed, scale=1.0, shift=0.0, noise=1.0):
    rng = np.random.default_rng(seed)
    terms = rng.normal(size=(row_count, 4))
    response = shift + terms @ (scale * SLOPES) + noise * rng.normal(size=row_count)
    return pd.DataFrame(terms, columns=list("abcd")).assign(y=response)


def fit_source(family, data, n_clusters=2, **options):
    return mz.fit(mz.Mixture(family, n_clusters), data, random_state=0, **options)


@pytest.fixture(scope="module")
def source():
    return fit_source(mz.Gaussian(), simulate_gaussian(2000, 0)[0]).rename_clusters(["low", "high"])


@pytest.fixture(scope="module")
def regression():
    return fit_source(mz.Regression(FORMULA), simulate_regression(1000, 0), 1)


@pytest.mark.parametrize(
    "family", [mz.Gaussian("EII"), mz.Gaussian("VVE"), mz.StudentT(df=4), mz.StudentT("VVI", df=4)], ids=repr
)
def test_numeric_link_maximizes_scipy_likelihood(family):
    source = fit_source(family, simulate_gaussian(300, 0)[0], n_init=2)
    rows = simulate_gaussian(150, 1, np.array([2, 0.5, 1]), [3, -4, 1])[0]
    rows.iloc[:30, 0] = np.nan
    adapted, is_student = mz.adapt_fit(source, rows, link=DIAGONAL), isinstance(family, mz.StudentT)
    means, matrices = source.params["mean"].values, source.params["scale" if is_student else "covariance"].values
    center, values = source.weights @ means, rows.to_numpy()
    distribution, options = (stats.multivariate_t, {"df": 4}) if is_student else (stats.multivariate_normal, {})

    def compute_loglik(vector):
        scale, shift = np.split(vector, 2)
        new_means, new_matrices = center + scale * (means - center) + shift, matrices * np.outer(scale, scale)
        densities = [
            np.r_[
                distribution.logpdf(values[:30, 1:], mean[1:], matrix[1:, 1:], **options),
                distribution.logpdf(values[30:], mean, matrix, **options),
            ]
            for mean, matrix in zip(new_means, new_matrices, strict=True)
        ]
        return logsumexp(densities, axis=0, b=source.weights[:, np.newaxis]).sum()

    estimate = np.r_[adapted.params["link_scale"][0], adapted.params["link_shift"][0]]
    assert adapted.loglik == pytest.approx(compute_loglik(estimate), abs=1e-8)
    assert adapted.loglik == pytest.approx(-optimize.minimize(lambda v: -compute_loglik(v), estimate).fun, abs=1e-4)
    assert adapted.bic == pytest.approx(-2 * adapted.loglik + 6 * np.log(150))


@pytest.mark.parametrize("family", [mz.Bernoulli(), mz.Categorical()], ids=repr)
def test_binary_link_is_recovered_with_scipy_likelihood(family):
    source, rows = fit_source(family, simulate_binary(5000, 0)), simulate_binary(2000, 1, shift=0.5)
    adapted = mz.adapt_fit(source, rows)
    assert str(adapted.link) == "shift=shared"
    np.testing.assert_allclose(adapted.params["link_shift"], 0.5, atol=0.15)
    probabilities = source.params["probability"].values.reshape(2, 6, -1)[..., -1]
    probabilities = ndtr(ndtri(probabilities) + adapted.params["link_shift"].values)
    densities = stats.bernoulli.logpmf(rows.to_numpy()[:, np.newaxis], probabilities).sum(axis=2)
    assert adapted.loglik == pytest.approx(logsumexp(densities, axis=1, b=source.weights).sum())


def test_regression_link_equals_least_squares_on_source_predictor(regression):
    rows = simulate_regression(200, 1, scale=1.5, shift=2, noise=3)
    adapted = mz.adapt_fit(regression, rows)
    assert str(adapted.link) == "scale=scalar, shift=shared, dispersion=free"
    predictor = rows[list("abcd")].to_numpy() @ regression.params["beta"].values[0, 1:]
    line = stats.linregress(predictor, rows["y"])
    residuals = rows["y"] - line.intercept - line.slope * predictor
    assert adapted.loglik == pytest.approx(stats.norm.logpdf(residuals, scale=residuals.std(ddof=0)).sum())
    errors = mz.compute_standard_errors(adapted).table.loc["link_scale"].iloc[0]
    assert errors["estimate"] == pytest.approx(line.slope, rel=1e-4)
    assert errors["se"] == pytest.approx(line.stderr * np.sqrt(198 / 200), rel=1e-3)


def test_logistic_link_maximizes_scipy_likelihood():
    old, new = simulate_regression(1000, 0, 0.5), simulate_regression(300, 1, 0.25, 1)
    old, new = (table.assign(y=1 * (table["y"] > 0)) for table in (old, new))
    source = fit_source(mz.Regression(FORMULA, distribution="binomial"), old, 1)
    predictor = new[list("abcd")].to_numpy() @ source.params["beta"].values[0, 1:]
    optimum = optimize.minimize(
        lambda v: -stats.bernoulli.logpmf(new["y"], expit(v[0] + v[1] * predictor)).sum(), [0, 0]
    )
    assert mz.adapt_fit(source, new, link=SCALAR).loglik == pytest.approx(-optimum.fun, abs=1e-4)


def test_regression_on_ten_rows_predicts_better_than_source_and_refit(regression):
    test_rows, errors = simulate_regression(500, 99, 1.5, 2), []
    for seed in range(1, 6):
        rows = simulate_regression(10, seed, 1.5, 2)
        fits = mz.adapt_fit(regression, rows), regression, mz.fit(regression.model, rows)
        errors.append(
            [np.mean((mz.Conditional(f, "y").predictive(test_rows).mean - test_rows["y"]) ** 2) for f in fits]
        )
    assert np.mean(errors, axis=0).argmin() == 0


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, "identity"),
        ({"weight": 0.2}, "weights=free"),
        ({"weight": 1.0}, "weights=free"),
        ({"shift": [20, 15, -15]}, "shift=shared"),
        ({"shift": [[4, 3, -3], [6, 2, -5]]}, "shift=cluster"),
        ({"scale": np.array([3, 0.5, 1])}, "scale=diagonal, shift=shared"),
    ],
)
def test_gaussian_link_is_recovered_without_swapping_clusters(source, change, expected):
    rows, labels = simulate_gaussian(400, 2, **change)
    adapted = mz.adapt_fit(source, rows)
    assert str(adapted.link) == expected
    assert adapted.clusters == source.clusters
    assert np.mean(adapted.labels == np.array(source.clusters)[labels]) > 0.97
    np.testing.assert_allclose(adapted.params.get("link_scale", 1) / change.get("scale", 1), 1, atol=0.1)


@pytest.mark.parametrize(
    ("family", "n_clusters", "simulate"),
    [(mz.Bernoulli(), 2, simulate_binary), (mz.Regression(FORMULA), 1, simulate_regression)],
)
def test_unchanged_population_keeps_identity_link(family, n_clusters, simulate):
    source = fit_source(family, simulate(300, 0), n_clusters)
    adapted = mz.adapt_fit(source, rows := simulate(300, 1))
    assert adapted.n_params == 0
    assert adapted.loglik == pytest.approx(source.logp(rows).sum())


def test_link_that_empties_cluster_is_not_chosen():
    species = dict(iter(mz.datasets.load_penguins().dropna().groupby("species")))
    old, new = (species[name].select_dtypes("number") for name in ("Chinstrap", "Adelie"))
    source = fit_source(mz.Gaussian("EEE"), old, labels=species["Chinstrap"]["sex"])
    adapted = mz.adapt_fit(source, new, link={"scale": "scalar", "shift": "shared"})
    assert adapted.links["bic"].idxmin() == 1
    assert adapted.links["note"].tolist() == ["", "no better than one cluster"]
    assert np.mean(adapted.labels == species["Adelie"]["sex"]) > 0.8
    assert "One unconstrained cluster" in repr(adapted)


def test_labels_can_exchange_cluster_positions(source):
    rows, labels = simulate_gaussian(200, 3, shift=MEANS[::-1] - MEANS)
    names = np.array(source.clusters, object)[labels]
    adapted = mz.adapt_fit(source, rows, np.where(np.arange(200) < 100, names, None))
    assert np.mean(adapted.labels == names) > 0.97


def test_result_does_not_depend_on_units():
    old, new = simulate_gaussian(300, 0)[0], simulate_gaussian(150, 1, 1.5, 2)[0]
    first, second = (
        mz.adapt_fit(fit_source(mz.Gaussian(), old * scale + origin), new * scale + origin)
        for scale, origin in [(1, 0), (np.array([1e4, 1e-3, 7]), np.array([-50, 273, 0]))]
    )
    assert first.link == second.link
    np.testing.assert_allclose(first.memberships, second.memberships, atol=1e-4)


def test_integer_weights_equal_repeated_rows(source):
    rows, counts = simulate_gaussian(60, 4, 1.5)[0], np.arange(60) % 3
    weighted = mz.adapt_fit(source, rows, link=SCALAR, sample_weight=counts)
    repeated = mz.adapt_fit(source, rows.to_numpy().repeat(counts, axis=0), link=SCALAR)
    assert weighted.bic == pytest.approx(repeated.bic)


def test_loaded_fit_adapts_and_round_trips(source, tmp_path):
    rows, labels = simulate_gaussian(150, 5, 1.5, 2)
    labels = np.where(np.arange(150) < 10, np.array(source.clusters, object)[labels], None)
    source.save(tmp_path / "source.nc")
    original = mz.adapt_fit(mz.load(tmp_path / "source.nc"), rows, labels, SCALAR)
    adapted = original.reorder_clusters(["high", "low"])
    np.testing.assert_allclose(adapted.predict_proba(rows), original.predict_proba(rows)[:, ::-1])
    adapted.save(tmp_path / "adapted.nc")
    loaded = mz.load(tmp_path / "adapted.nc")
    assert loaded.summary() == adapted.summary()
    assert "link_scale" in loaded.summary()
    assert loaded.logp(rows, labels).sum() == pytest.approx(adapted.loglik)
    assert mz.plot(loaded.with_data(rows, labels=labels)).axes
    with pytest.raises(mz.DataError, match="not the 150 rows"):
        loaded.with_data(rows + 1)


def test_product_has_link_parameters_in_each_block():
    old, new = (
        simulate_gaussian(400, seed, shift=shift)[0].assign(flag=np.arange(400) % 4 <= shift)
        for seed, shift in [(0, 0), (1, 2)]
    )
    source = fit_source({("a", "b", "c"): mz.Gaussian(), "flag": mz.Bernoulli()}, old)
    adapted = mz.adapt_fit(source, new, link={"scale": "identity"})
    np.testing.assert_allclose(adapted.params["a_b_c_link_shift"], 2, atol=0.3)
    np.testing.assert_allclose(adapted.params["flag_link_shift"], ndtri(0.75) - ndtri(0.25), atol=0.1)


@pytest.mark.parametrize("n_components", [1, [1, 2]])
def test_classifier_adapts_without_changing_source(n_components):
    old, old_labels = simulate_gaussian(300, 0)
    rows, labels = simulate_gaussian(200, 1, shift=[4, 3, -3])
    classifier = mz.MixtureClassifier(mz.Gaussian(), n_components, random_state=0).fit(old, 2 * old_labels - 1)
    known = np.where(np.arange(200) < 5, 2 * labels - 1, np.nan)
    adapted = pickle.loads(pickle.dumps(mz.adapt_fit(classifier, rows, known, {"scale": "identity"})))
    assert adapted.score(rows, 2 * labels - 1) > 0.97
    assert classifier.score(rows, 2 * labels - 1) < 0.7
    with pytest.raises(mz.DataError, match="not one of the classes"):
        mz.adapt_fit(classifier, rows, labels)


def test_penguin_sex_transfers_between_species_without_labels():
    species = dict(iter(mz.datasets.load_penguins().dropna().groupby("species")))
    accuracies = []
    for pair in [("Adelie", "Gentoo"), ("Adelie", "Chinstrap"), ("Gentoo", "Adelie")]:
        old, new = ((species[name].select_dtypes("number"), species[name]["sex"]) for name in pair)
        accuracies.append(mz.adapt_fit(mz.MixtureClassifier(mz.Gaussian("EEE")).fit(*old), new[0]).score(*new))
    assert np.mean(accuracies) >= 0.9


def test_invalid_arguments_raise_clear_errors(source):
    rows, binary = simulate_gaussian(50, 1)[0], simulate_binary(200, 0)
    with pytest.raises(mz.MixzooError, match="no link for Poisson"):
        mz.adapt_fit(fit_source(mz.Poisson(), binary, 1), binary)
    with pytest.raises(mz.MixzooError, match="noise=True"):
        mz.adapt_fit(mz.fit(mz.Mixture(mz.Gaussian(), 1, noise=True), rows), rows)
    with pytest.raises(mz.MixzooError, match="fitted MixtureClassifier"):
        mz.adapt_fit(mz.MixtureClassifier(), rows)
    with pytest.raises(mz.MixzooError, match="cluster-diagonal"):
        mz.adapt_fit(source, rows, link={"scale": "full"})
    with pytest.raises(mz.DataError, match="not one of the clusters"):
        mz.adapt_fit(source, rows, ["middle"] * 50)
    with pytest.raises(mz.FitError, match="not identified"):
        mz.adapt_fit(fit_source(mz.Bernoulli(), binary, 1), binary, link=DIAGONAL)


def test_fixed_weights_have_no_uncertainty_and_fit_loads_in_new_process(tmp_path):
    data = mz.datasets.load_faithful()
    adapted = mz.adapt_fit(mz.fit(mz.Mixture(mz.Gaussian(), 2), data, random_state=0), data + 3)
    assert adapted.link.weights == "fixed"
    assert set(mz.compute_standard_errors(adapted).status["weight"]) == {"fixed"}
    assert_allclose(mz.bootstrap(adapted, 5, random_state=0).table.loc["weight"]["se"], 0, atol=1e-12)
    adapted.save(path := tmp_path / "adapted.nc")
    code = "import sys, mixzoo as mz; print(mz.load(sys.argv[1]).link)"
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).strip() == str(adapted.link)
