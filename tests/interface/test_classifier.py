import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import parametrize_with_checks

import mixzoo as mz

X, Y = load_iris(return_X_y=True)


@pytest.mark.filterwarnings("ignore::mixzoo.DataWarning")
@parametrize_with_checks(
    [mz.MixtureClassifier(), mz.MixtureClassifier(mz.Gaussian()), mz.MixtureClassifier([mz.Gaussian("VVI")], n_init=1)]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("covariance", "reference"),
    [
        ("full", QuadraticDiscriminantAnalysis()),
        ("diag", GaussianNB(var_smoothing=0)),
        ("tied", LinearDiscriminantAnalysis(solver="lsqr")),
    ],
)
def test_one_gaussian_per_class_matches_discriminant_analysis(covariance, reference):
    model = mz.MixtureClassifier(mz.Gaussian(covariance)).fit(X[20:], Y[20:])
    # Some releases of scikit-learn divide QDA's covariances by n - 1.
    tolerance = 0.02 if covariance == "full" else 1e-8
    np.testing.assert_allclose(model.predict_proba(X), reference.fit(X[20:], Y[20:]).predict_proba(X), atol=tolerance)


def test_missing_values_are_marginalized():
    rows = X.copy()
    rows[:, 2:] = np.nan
    distributions = [multivariate_normal(X[c == Y, :2].mean(0), np.cov(X[c == Y, :2].T, ddof=0)) for c in range(3)]
    joint = np.column_stack([distribution.pdf(X[:, :2]) for distribution in distributions])
    proba = mz.MixtureClassifier().fit(X, Y).predict_proba(rows)
    np.testing.assert_allclose(proba, joint / joint.sum(1, keepdims=True), atol=1e-8)


@pytest.mark.parametrize(
    ("names", "unknown_label"), [([0, 1], -1), ([0, 1], np.nan), (["a", "b"], None), (["a", "b"], -1)]
)
def test_unlabelled_rows_shift_the_decision_boundary(names, unknown_label):
    rng = np.random.default_rng(0)
    rows = np.r_[0.5, 1, 1.5, 6.5, 7, 7.5, rng.normal(0, 1, 200), rng.normal(6, 1, 200)][:, None]
    labels = [names[0]] * 3 + [names[1]] * 3 + [unknown_label] * 400
    model = mz.MixtureClassifier(random_state=0).fit(rows, labels)
    assert model.classes_.tolist() == names
    assert model.predict([[2.5], [3.5]]).tolist() == names  # the labelled rows alone put the boundary at 4
    assert model.score(rows, labels) == 1


def test_minus_one_is_a_class_when_labels_are_signs():
    model = mz.MixtureClassifier().fit(X, np.where(Y == 0, -1, 1))
    assert model.classes_.tolist() == [-1, 1]
    assert model.score(X[[0, 149]], [-1, -1]) == 0.5


def test_n_components_mapping_sets_clusters_per_class():
    rng = np.random.default_rng(0)
    rows = rng.normal(np.repeat([-6, 6, 0], 60))[:, None]
    labels = np.repeat(["outer", "outer", "inner"], 60)
    model = mz.MixtureClassifier(n_components={"outer": 2, "inner": 1}, random_state=0).fit(rows, labels)
    assert model.component_classes_.tolist() == ["inner", "outer", "outer"]
    assert model.predict([[-6], [0], [6]]).tolist() == ["outer", "inner", "outer"]
    with pytest.raises(mz.MixzooError, match="'inner'"):
        model.set_params(n_components={"outer": 2}).fit(rows, labels)


def test_label_series_pairs_with_rows_by_position():
    penguins = mz.datasets.load_penguins()
    species = penguins.pop("species")
    relabelled = species.set_axis(species.index[::-1])
    model = mz.MixtureClassifier(random_state=0).fit(penguins, relabelled)
    assert (model.predict(penguins) == species).mean() == model.score(penguins, relabelled) > 0.98
    assert mz.MixtureClassifier().fit(X, pd.Series(Y, np.arange(150)[::-1])).score(X, Y) == 0.98


def test_rankings_are_cross_validated_and_joined_with_other_blocks():
    rng = np.random.default_rng(0)
    labels = pd.Series(np.tile([0, 1], 30))
    scores = np.where(labels.to_numpy()[:, None], 1, -1) * np.arange(4) + rng.normal(size=(60, 4))
    rankings = mz.datasets.Rankings.from_ranks(pd.DataFrame(scores, columns=list("abcd")).rank(axis=1))
    assert cross_val_score(mz.MixtureClassifier(mz.ISR(), random_state=0), rankings, labels, cv=3).min() >= 0.9
    blocks = {"taste": rankings, "visits": pd.Series(rng.poisson(1 + 4 * labels))[::-1]}
    model = mz.MixtureClassifier({"taste": mz.ISR(), "visits": mz.Poisson()}, random_state=0)
    assert model.fit(blocks, labels).score(blocks, labels) > 0.95


@pytest.mark.parametrize(("rows", "labels"), [(X[:102], Y[:102]), (np.c_[X, np.ones(150)], Y)])
def test_small_class_or_constant_column_is_regularized_with_a_warning(rows, labels):
    with pytest.warns(mz.DataWarning, match="ridge"):
        model = mz.MixtureClassifier().fit(rows, labels)
    assert model.score(rows, labels) > 0.95


def test_fit_raises_on_invalid_data_despite_regularization():
    with pytest.raises(mz.DataError, match=r"5\.1"):
        mz.MixtureClassifier(mz.Poisson()).fit(X, Y)
    with pytest.raises(mz.DataError, match="No row has"):
        mz.MixtureClassifier().fit(X, [None] * 150)


def test_covariance_type_and_component_count_are_selected_per_class():
    rng = np.random.default_rng(0)
    spheres = rng.normal(np.repeat([[-8, 0], [0, 8], [8, 0]], 60, axis=0))
    diagonal = rng.multivariate_normal([0, 0], [[4, 3.6], [3.6, 4]], 90)
    rows, labels = np.r_[spheres, diagonal], ["spheres"] * 180 + ["diagonal"] * 90
    model = mz.MixtureClassifier(mz.Gaussian.grid(covariance=["EII", "VVV"]), "auto", random_state=0).fit(rows, labels)
    assert model.component_classes_.tolist() == ["diagonal"] + ["spheres"] * 3
    assert [fit.model.family.covariance for fit in model.class_mixtures_.values()] == ["VVV", "EII"]
    expected = mz.fit(mz.Mixture(mz.Gaussian("EII"), 3), spheres, random_state=0)
    np.testing.assert_allclose(model.class_mixtures_["spheres"].bic, expected.bic, atol=1e-3)
    normal = multivariate_normal(diagonal.mean(axis=0), np.cov(diagonal.T, ddof=0))
    joint = np.c_[normal.pdf(rows), 2 * np.exp(expected.logp(rows))]
    np.testing.assert_allclose(model.predict_proba(rows), joint / joint.sum(axis=1, keepdims=True), atol=1e-4)


def test_level_absent_from_a_class_rules_it_out_under_selection():
    table = pd.DataFrame({"colour": list("rgrgrggbgbgb")})
    model = mz.MixtureClassifier([mz.Categorical()]).fit(table, [0] * 6 + [1] * 6)
    np.testing.assert_allclose(model.predict_proba(table.iloc[[0, 1, 7]]), [[1, 0], [0.5, 0.5], [0, 1]])


def test_selection_regularizes_only_the_small_class():
    with pytest.warns(mz.DataWarning, match="ridge"):
        model = mz.MixtureClassifier(mz.Gaussian(), {0: 1, 1: [1, 2], 2: 1}, random_state=0).fit(X[:102], Y[:102])
    assert [fit.model.family.ridge > 0 for fit in model.class_mixtures_.values()] == [False, False, True]


@pytest.mark.parametrize("n_components", ["best", [], [0, 1]])
def test_invalid_component_candidates_are_rejected(n_components):
    with pytest.raises(mz.MixzooError, match="n_components"):
        mz.MixtureClassifier(n_components=n_components).fit(X, Y)
